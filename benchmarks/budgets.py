"""Whether the live daemon keeps its budgets, and what it costs to have around."""

import argparse
import itertools
import subprocess
import tempfile
import time
from collections import deque
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import psutil

from edgetailor.config import Budget, Config, Learning
from edgetailor.evaluating.replay import Replay, Stream, columns, read_stream
from edgetailor.launch import paced, running_daemon
from edgetailor_client import Client, Dropped, Result
from edgetailor_models.bundle import Bundle
from tables import print_markdown

FPS = 200
TURN_FRAMES = 200
BUSY_TURNS = 24
BUDGET = {"mean_macs": 22e6, "learner_macs_per_second": 4e9, "latency_ms": 10}
OVERLOAD_SECONDS = 12


def round_trips(client: Client, frames, fps: float = FPS, camera: str = "default") -> tuple[np.ndarray, list[Result]]:
    times, results = [], []
    for frame in paced(frames, fps):
        sent = time.perf_counter()
        results.append(client.classify(frame, camera))
        times.append(1000 * (time.perf_counter() - sent))
    return np.array(times), results


def learner(bundle: Bundle, stream: Stream) -> None:
    """Each turn is a new camera in a new condition, so the learner is never short of work."""
    conditions, rows = np.split(stream.images, len(np.unique(stream.condition))), []
    with running_daemon(bundle.path) as client:
        times: dict[str, list] = {"resume": [], "pause": []}
        busy_seconds = 0.0
        process = psutil.Process(client.status()["learner"]["pid"])
        for turn in range(BUSY_TURNS):
            frames = conditions[turn % len(conditions)][turn // len(conditions) * TURN_FRAMES :][:TURN_FRAMES]
            client.command("resume")
            before = sum(process.cpu_times()[:2])
            times["resume"].append(round_trips(client, frames, camera=str(turn))[0])
            busy_seconds += sum(process.cpu_times()[:2]) - before
            client.command("pause")
            process.suspend()
            times["pause"].append(round_trips(client, frames, camera=f"{turn}")[0])
            process.resume()
        status = client.status()["learner"]
    busy, off = (np.concatenate(times[state]) for state in ("resume", "pause"))
    quantiles = [f"{np.quantile(each, share):.2f}" for each in (off, busy) for share in (0.5, 0.99)]
    ratio, share = np.quantile(busy, 0.99) / np.quantile(off, 0.99), busy_seconds / (len(busy) / FPS)
    rows.append(
        [bundle.manifest.arch, *quantiles, f"{ratio:.2f}", f"{share:.0%}", status["event_counts"].get("updated", 0)]
    )
    header = ["Model", "Off: p50", "p99", "Busy: p50", "p99", "Ratio of p99", "Learner's use of a core", "Swaps"]
    print_markdown("Round trip in ms, with the learner off and busy", header, rows)


def holding(bundle: Bundle, stream: Stream) -> None:
    macs, rows = np.array([stage.macs for stage in bundle.manifest.stages]), []
    unadapted = Replay(bundle, Config(learning=Learning(method="frozen"), budget=Budget(**BUDGET)))
    frozen = columns(map(unadapted.step, stream.images))["class_id"] == stream.labels
    with running_daemon(
        bundle.path, settings="[budget]\n" + "\n".join(f"{name} = {value}" for name, value in BUDGET.items())
    ) as client:
        for condition in np.unique(stream.condition):
            during, started, before = stream.condition == condition, time.monotonic(), client.status()["learner"]
            times, results = round_trips(client, stream.images[during])
            after, answers = client.status()["learner"], columns(results)
            rate = (after["macs"] - before["macs"]) / (time.monotonic() - started)
            shares = [
                macs[answers["exit"] - 1].mean() / BUDGET["mean_macs"],
                rate / BUDGET["learner_macs_per_second"],
                np.mean(times <= BUDGET["latency_ms"]),
            ]
            top1 = 100 * np.mean(answers["class_id"] == stream.labels[during])
            rows.append(
                [
                    condition + 1,
                    *(f"{share:.1%}" for share in shares),
                    top1,
                    100 * frozen[during].mean(),
                    after["event_counts"].get("updated", 0) - before["event_counts"].get("updated", 0),
                ]
            )
    header = ["Condition", "Cost, of budget", "Learner, of budget", "Frames in time", "Top-1", "Frozen", "Updates"]
    print_markdown(f"Under {BUDGET}", header, rows)


def recall(bundle: Bundle, stream: Stream) -> None:
    by_share, rows = np.argsort(-np.bincount(stream.labels)), []
    for ceiling in (None, 18e6, 16e6, 14.5e6, bundle.manifest.stages[0].macs):
        replay = Replay(
            bundle, Config(learning=Learning(method="frozen"), budget=Budget(mean_macs=ceiling and float(ceiling)))
        )
        right = columns(map(replay.step, stream.images))["class_id"] == stream.labels
        recalls = [100 * right[stream.labels == label].mean() for label in by_share]
        cost = replay.status()["mean_macs"] / 1e6
        rows.append(
            [
                ceiling / 1e6 if ceiling else "none",
                cost,
                100 * right.mean(),
                np.mean(recalls[:3]),
                np.mean(recalls[-3:]),
                " ".join(f"{each:.0f}" for each in recalls),
            ]
        )
    print_markdown(
        "Recall against budget", ["Ceiling, M", "Cost, M", "Top-1", "Head", "Tail", "By class, commonest first"], rows
    )


def flood(endpoint: str, frames: np.ndarray, fps: float) -> list[tuple[float, float | None]]:
    """When each frame was due, and how old its result was; None if it was dropped."""
    record, waiting, count = [], deque(), int(fps * OVERLOAD_SECONDS)
    with Client(endpoint) as client:
        start = time.monotonic()
        for number, frame in enumerate(paced(itertools.islice(itertools.cycle(frames), count), fps)):
            waiting.append((number / fps, client.submit(frame, "flood")))
            while waiting and (number == count - 1 or waiting[0][1].done()):
                due, pending = waiting.popleft()
                record.append((due, None if isinstance(pending.outcome(), Dropped) else time.monotonic() - start - due))
    return record


def overload(bundle: Bundle, stream: Stream) -> None:
    """On the slow torch engine, so that a sender on the same two cores can outrun it threefold."""
    frames, rows = stream.images[:500], []
    for target in (None, 50):
        settings = f'[serving]\nengine = "torch"\n[budget]\n{f"latency_ms = {target}" if target else ""}'
        with (
            running_daemon(bundle.path, settings=settings) as client,
            ProcessPoolExecutor(1, get_context("spawn")) as pool,
        ):
            started = time.monotonic()
            answered = sum(isinstance(each, Result) for each in client.stream(stream.images[:1500]))
            capacity = answered / (time.monotonic() - started)
            pool.submit(time.sleep, 0).result()
            sending, quiet, memory = pool.submit(flood, client.endpoint, frames, 3 * capacity), [], []
            while not sending.done():
                quiet.extend(round_trips(client, frames[:10], 10, "quiet")[0])
                memory.append(client.status()["memory_mb"]["serving"])
            due, age = np.array(sending.result(), float).T
            ages = [
                1000 * np.nanquantile(age[part], 0.99)
                for part in (due < OVERLOAD_SECONDS / 2, due >= OVERLOAD_SECONDS / 2)
            ]
            counted = client.status()["cameras"]["flood"]["dropped_frames"]
        rows.append(
            [
                target or "default",
                round(3 * capacity),
                *ages,
                f"{np.isnan(age).sum():,} ({counted:,})",
                max(quiet),
                f"{memory[2]:.0f}, {memory[-1]:.0f}",
            ]
        )
    header = [
        "Target, ms",
        "Sent a second",
        "p99 age, first half",
        "Second half",
        "Told dropped (counted)",
        "Quiet camera, worst ms",
        "MB at 3 s, at the end",
    ]
    print_markdown("At three times capacity", header, rows)


def cameras(bundle: Bundle, stream: Stream) -> None:
    """Every camera has first adapted, so each has weights of its own."""
    frames, counts = stream.images[stream.condition == 0], (1, 4, 16)
    with running_daemon(bundle.path) as client:
        for camera in range(max(counts)):
            for frame in frames[100 * camera :][:40]:
                client.classify(frame, str(camera))
            deadline = time.monotonic() + 5
            while not client.status()["cameras"][str(camera)]["model_version"] and time.monotonic() < deadline:
                time.sleep(0.05)
        client.command("pause")
        time.sleep(2)
        status, seconds = client.status(), dict.fromkeys(counts, 0.0)
        for turn, count in itertools.product(np.array_split(frames, 10), counts):
            started = time.perf_counter()
            for number, frame in enumerate(turn):
                client.classify(frame, str(number % count))
            seconds[count] += time.perf_counter() - started
        adapted, resident = (
            sum(each["model_version"] > 0 for each in status["cameras"].values()),
            psutil.Process(status["pid"]).memory_info().rss / 1e6,
        )
    row = [
        bundle.manifest.arch,
        *(f"{1000 * each / len(frames):.2f}" for each in seconds.values()),
        adapted,
        round(resident),
    ]
    print_markdown(
        "Mean round trip in ms, by number of cameras", ["Model", *map(str, counts), "Cameras adapted", "MB"], [row]
    )


def footprint(bundle: Bundle, stream: Stream) -> None:
    with tempfile.TemporaryDirectory() as folder, Client(endpoint := f"ipc://{folder}/s") as client:
        started, daemon = (
            time.monotonic(),
            psutil.Popen(["edgetailor", "serve", bundle.path, "--endpoint", endpoint], stderr=subprocess.DEVNULL),
        )
        try:
            client.classify(stream.images[0])
            first = time.monotonic() - started
            while client.status()["learner"]["state"] != "running":
                time.sleep(0.2)
            round_trips(client, stream.images[:1500])
            resident, learning = daemon.memory_info().rss / 1e6, client.status()["memory_mb"]["learner"]
            spent = None
            while spent != (spent := client.status()["learner"]["macs"]):
                time.sleep(6)
            family = [daemon, *daemon.children()]
            before = sum(sum(each.cpu_times()[:2]) for each in family)
            time.sleep(10)
            idle, asked = (sum(sum(each.cpu_times()[:2]) for each in family) - before) / 10, []
            for _ in range(7):
                started = time.monotonic()
                subprocess.run(["edgetailor", "status", "--endpoint", endpoint], check=True, capture_output=True)
                asked.append(time.monotonic() - started)
        finally:
            daemon.terminate()
            daemon.wait()
    row = [
        bundle.manifest.arch,
        f"{first:.2f}",
        round(resident),
        round(learning),
        f"{idle:.1%}",
        f"{np.median(asked):.2f}",
    ]
    print_markdown(
        "Footprint",
        ["Model", "First answer, s", "Serving, MB resident", "Learner, MB private", "Idle, of a core", "`status`, s"],
        [row],
    )


def main() -> None:
    checks = {check.__name__: check for check in (learner, holding, recall, overload, cameras, footprint)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=checks)
    parser.add_argument("stream", type=Path)
    parser.add_argument("bundles", type=Path, nargs="+")
    options = parser.parse_args()
    for bundle in map(Bundle.open, options.bundles):
        checks[options.check](bundle, read_stream(options.stream, bundle.manifest.classes))


if __name__ == "__main__":
    main()
