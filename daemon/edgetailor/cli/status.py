import json
from typing import Annotated, Any

from typer import Option

from edgetailor.cli.options import Endpoint, KeyPath, connect
from edgetailor.cli.output import millions, print_table, say, shares

TIMEOUT_SECONDS = 3.0
EVENTS_SHOWN = 8


def status(
    endpoint: Endpoint = None,
    key: KeyPath = None,
    as_json: Annotated[bool, Option("--json", help="Print everything, as JSON.")] = False,
) -> None:
    """Show what a running daemon is doing."""
    with connect(endpoint, key, TIMEOUT_SECONDS) as client:
        report = client.status()
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        print_status(report)


def print_status(report: dict[str, Any]) -> None:
    model, latency, budget, learner = (report[key] for key in ("model", "latency_ms", "budget", "learner"))
    ceiling = millions(budget["mean_macs"]) if budget["mean_macs"] else "none"
    for problem in report["problems"]:
        say(f"PROBLEM  {problem}")
    say(f"model    {model['arch']} on {model['engine']}, {len(model['classes'])} classes, from {model['bundle']}")
    say(f"id       {model['id']}")
    say(f"up       {report['uptime_seconds']:,.0f} s, in {sum(report['memory_mb'].values()):,.0f} MB")
    say(
        f"frames   {report['frames']:,} answered, {report['reused_frames']:,} of them unchanged; "
        f"refused: {_counts(report['refused'])}"
    )
    if report["untracked_frames"]:
        say(f"         {report['untracked_frames']:,} came from cameras past max_cameras, and taught nothing")
    say(f"latency  p50 {latency['p50']:.2f} ms, p99 {latency['p99']:.2f} ms; target {budget['latency_ms']:.4g} ms")
    say(f"cost     {millions(report['mean_macs'])} of {millions(model['macs'])} multiply-adds; ceiling {ceiling}")
    say(f"exits    {shares(report['exits'])}")
    method = learner["method"] + " in shadow" * learner["shadow"]
    say(f"learner  {method}, {learner['state']}{', paused' * learner['paused']}")
    if "steps" in learner:
        say(f"steps    {learner['steps']:,}, taking {millions(learner['macs'] / max(1, report['frames']))} a frame")
        held = dict(zip(model["classes"], learner["buffer"], strict=False))
        say(f"buffer   {sum(held.values())} frames; by class: {_counts(held)}")
    if report["cameras"]:
        header = [
            "camera",
            "label",
            "condition",
            "frames",
            "unknown",
            "version",
            "disagrees",
            "labels",
            "adapted",
            "frozen",
        ]
        print_table(header, (_camera_row(name, camera) for name, camera in report["cameras"].items()), text_columns=3)
        for name, camera in report["cameras"].items():
            if camera.get("health") and camera["trusted"] is not False:  # those are among the problems
                say(f"{name}: {camera['health']}")
    for event in learner["events"][-EVENTS_SHOWN:]:
        version = "" if event["model_version"] is None else f" to version {event['model_version']}"
        say(
            f"frame {event['frame']:,}, {event['camera'] or 'all cameras'}: {event['kind']}{version}: {event['reason']}"
        )


def _camera_row(name: str, camera: dict[str, Any]) -> list[object]:
    def percent(key: str) -> str:
        return "-" if camera.get(key) is None else f"{camera[key]:.0%}"

    seen = [name, camera["label"] or "-", camera.get("condition", "-"), camera["frames"], camera["unknown_frames"]]
    labelled = [camera.get("corrections", "-"), percent("adapted_accuracy"), percent("frozen_accuracy")]
    return [*seen, camera["model_version"], percent("disagreement"), *labelled]


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.items() if count) or "none"
