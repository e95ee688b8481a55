"""Turns a status into the lines of each panel. All is `Text`, so a user's name is never read as markup."""

import math
import time
from collections.abc import Sequence

from rich.table import Table
from rich.text import Text

from edgetailor_client.protocol import Message
from edgetailor_client.text import printable

GOOD, WARM, BAD, ACCENT, DIM = "#76b900", "#e5b000", "#f05050", "#3fb5e0", "#808890"
EVENT_COLOURS = {"updated": GOOD, "restored": GOOD, "drift": WARM, "recalled": ACCENT, "rolled back": BAD, "reset": BAD}
SPARKS = "▁▂▃▄▅"
HOT_C = 99.0  # where an Orin starts to throttle


def headline(status: Message) -> Text:
    model, learner, (minutes, _) = status["model"], status["learner"], divmod(int(status["uptime_seconds"]), 60)
    state = "paused" if learner["paused"] else learner["state"]
    return Text.assemble(
        (" edgetailor ", f"bold black on {GOOD}"),
        f" {printable(model['arch'])} {model['id'][:8]} {model['engine']}",
        (f"  up {minutes // 1440}d {minutes // 60 % 24:02}:{minutes % 60:02}  ", DIM),
        f"{short(status['frames'])} frames  {learner['method']}{' shadow' * learner['shadow']} ",
        (state, GOOD if state in ("running", "off") else WARM),
    )


def budgets(status: Message, width: int) -> Text:
    budget, p99, memory = status["budget"], status["latency_ms"]["p99"], sum(status["memory_mb"].values())
    ceiling, learning = budget["mean_macs"] or status["model"]["macs"], status["learner"]["macs_per_second"]
    return _lines(
        gauge("p99", p99, budget["latency_ms"], f"{p99:.1f}/{budget['latency_ms']:.4g}ms", width),
        gauge("cost", status["recent_macs"], ceiling, f"{short(status['recent_macs'])}/{short(ceiling)}", width),
        gauge(
            "learn",
            learning,
            budget["learner_macs_per_second"],
            f"{short(learning)}/{short(budget['learner_macs_per_second'])}/s",
            width,
        ),
        gauge("mem", memory, budget["memory_mb"], f"{short(memory * 1e6)}/{short(budget['memory_mb'] * 1e6)}B", width),
    )


def board(status: Message, width: int) -> Text:
    readings, budget = status["telemetry"], status["budget"]
    rows = [
        ("CPU", readings["cpu_percent"], 100, "%"),
        ("GPU", readings["gpu_percent"], 100, "%"),
        ("temp", readings["temperature_c"], budget["temperature_c"] or HOT_C, "°C"),
        ("power", readings["power_w"], budget["power_w"] or 60, "W"),
    ]
    absent = "stale" if readings["stale"] else "no sensor"
    return _lines(
        *(
            gauge(name, value or 0, full, absent if value is None else f"{value:.1f}{unit}", width)
            for name, value, full, unit in rows
        )
    )


def exits(status: Message, width: int, height: int) -> Text:
    counts = status["recent_exits"]
    rows = [(str(number), count) for number, count in enumerate(counts, 1)]
    if len(rows) > height:
        rows[height - 1 :] = [(f"{height}+", sum(counts[height - 1 :]))]
    total = max(1, sum(counts))
    return _lines(*(gauge(name, count, total, f"{count / total:.0%}", width, ACCENT, 2) for name, count in rows))


def cameras(status: Message, rates: dict[str, Sequence[float]], width: int) -> Table:
    table = Table(box=None, expand=True, pad_edge=False, header_style=DIM)
    table.add_column("camera", ratio=1, no_wrap=True, overflow="ellipsis")
    table.add_column("label", no_wrap=True, overflow="ellipsis", max_width=width // 6)
    for title in ("", "fps", "p99 ms", "drops", "unknown", "condition", "ver"):
        table.add_column(title, justify="right", no_wrap=True)
    for name, camera in status["cameras"].items():
        condition, dropped = camera.get("condition", "-"), camera["dropped_frames"]
        table.add_row(
            Text(printable(name), "bold"),
            Text(printable(camera["label"] or "-"), ACCENT),
            Text(sparkline(rates[name], width // 12), ACCENT),
            f"{camera['fps']:.1f}",
            f"{camera['latency_ms']['p99']:.1f}",
            Text(short(dropped), BAD if dropped else DIM),
            f"{camera['unknown_frames'] / max(1, camera['frames']):.0%}",
            Text(condition, WARM if condition.startswith("drift") else GOOD),
            str(camera["model_version"]),
        )
    return table


def classes(status: Message, width: int) -> Text:
    names = status["model"]["classes"]
    # A class that has just been added is in no buffer, nor yet in every camera's counts.
    seen = [sum(sum(c["class_counts"][n : n + 1]) for c in status["cameras"].values()) for n in range(len(names))]
    held, room = status["learner"].get("buffer", []) + [0] * len(names), (width - 19) // 2
    most_seen, most_held, total = max(*seen, 1), max(*held, 1), max(1, sum(seen))
    return _lines(
        *(
            Text.assemble(
                _fitted(names[index], 9),
                bar(seen[index] / most_seen, room, ACCENT),
                (f"{seen[index] / total:4.0%}  ", DIM),
                bar(held[index] / most_held, room, GOOD),
                (f"{held[index]:3}", DIM),
            )
            for index in sorted(range(len(names)), key=lambda index: -seen[index])
        )
    )


def events(status: Message) -> Text:
    lines = [
        Text.assemble(
            (time.strftime("%H:%M:%S ", time.localtime(event["time"])), DIM),
            f"{printable(event['camera'] or 'all')[:16]} ",
            (event["kind"], EVENT_COLOURS.get(event["kind"], DIM)),
            (f" {printable(event['reason'])}", "#b0b8c0"),
        )
        for event in reversed(status["learner"]["events"])
    ]
    return Text("\n").join(lines) if lines else Text("No drift so far.", DIM)


def gauge(
    name: str, value: float, full: float, label: str, width: int, colour: str | None = None, indent: int = 6
) -> Text:
    share, room = value / full, max(len(label) + 1, width - indent - 2)
    colour = colour or (GOOD if share < 0.7 else WARM if share <= 1.03 else BAD)
    filled = min(round(share * room), room)
    inside = Text(("|" * filled).ljust(room)[: room - len(label)] + label)
    inside.stylize(colour, 0, filled)
    return Text.assemble((name.ljust(indent), "bold"), ("[", DIM), inside, ("]", DIM))


def bar(share: float, width: int, colour: str) -> Text:
    return Text.assemble(("■" * (filled := math.ceil(share * width)), colour), ("·" * (width - filled), "#303840"))


def sparkline(values: Sequence[float], width: int) -> str:
    shown = list(values)[-width:]
    return "".join(SPARKS[round(value / max(*shown, 1e-9) * (len(SPARKS) - 1))] for value in shown).rjust(width)


def short(number: float) -> str:
    for unit in ("", "k", "M", "G"):
        if number < 999.5:
            return f"{number:.3g}{unit}" if number >= 1 else "0"
        number /= 1000
    return f"{number:.3g}T"


def _fitted(name: str, cells: int) -> Text:
    text = Text(printable(name))
    text.truncate(cells, overflow="ellipsis", pad=True)
    return text + " "


def _lines(*lines: Text) -> Text:
    return Text("\n", no_wrap=True).join(lines)
