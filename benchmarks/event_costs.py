"""What events and zones cost: a day of 32 cameras, queries over a million events, and sixteen zones of one stream."""

import argparse
import itertools
import resource
import subprocess
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import av
import numpy as np

from edgetailor.config import State
from edgetailor.events.recorder import Recorder
from edgetailor.events.store import EventStore
from edgetailor.launch import running_daemon
from edgetailor.serving.visits import Visit
from edgetailor_client import Result
from edgetailor_models.bundle import Bundle
from peers import connect_edgetailor
from photo_speed import video_frames
from round_trip import race
from tables import print_markdown

CAMERAS = 32
SECONDS_BETWEEN_EVENTS = 120  # on each camera
BOUND_MB = 200
FROZEN = ("--method", "frozen")


def day(bundle: Bundle, video: Path) -> None:
    """The store is filled on a simulated clock. Then a daemon on it races one on an empty store, as events go on."""
    frames, spec = video_frames(video), bundle.manifest.input
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        recorder = Recorder(store := EventStore(Path(folder)), itertools.count(), State(max_events_mb=BOUND_MB))
        result, pictures = Result(0, "a", 0, 1, 1, 0, "a", 0, False, False, False), itertools.cycle(frames[::50])
        for number, second in enumerate(np.arange(0, 86400, SECONDS_BETWEEN_EVENTS / CAMERAS)):
            picture = spec.from_array(frame := next(pictures)), frame
            recorder.note_visit(
                Visit(str(number % CAMERAS), "a", second, second, result, picture, True, has_ended=True), spec
            )
            recorder.save(second)
        store.close()
        size = sum(file.stat().st_size for file in Path(folder).rglob("*") if file.is_file()) / 1e6
        settings = f"[state]\nmax_events_mb = {BOUND_MB}"
        clients = {
            "fresh": stack.enter_context(running_daemon(bundle.path, *FROZEN)),
            "full": stack.enter_context(running_daemon(bundle.path, *FROZEN, "--state", folder, settings=settings)),
        }
        times = race({name: partial(connect_edgetailor, each.endpoint) for name, each in clients.items()}, frames * 5)
    fresh, full = (times[name][0].mean() for name in clients)
    header = ["Events", "Store, MB", "Its bound", "Round trip on an empty store, ms", "On this one", "Ratio"]
    print_markdown(
        "A day", header, [[number + 1, size, BOUND_MB, f"{fresh:.3f}", f"{full:.3f}", f"{full / fresh:.2f}"]]
    )


def queries(bundle: Bundle, video: Path) -> None:
    rng, now, count = np.random.default_rng(0), time.time(), 1_000_000
    labels = rng.choice(["empty", "car", "person", "fox"], count, p=[0.5, 0.3, 0.1999, 0.0001]).tolist()
    starts, rows = np.linspace(now - 20 * 86400, now, count).tolist(), []
    with tempfile.TemporaryDirectory() as folder:
        events = [
            {"id": n, "camera": str(n % CAMERAS), "label": labels[n], "start": at, "end": at, "seen": at}
            | {"confidence": 1, "model_version": 0}
            for n, at in enumerate(starts)
        ]
        (store := EventStore(Path(folder))).write(events, [], {})
        store.close()
        with running_daemon(bundle.path, *FROZEN, "--state", folder) as client:
            for flags in (
                "--since 1h",
                "--label fox",
                "--camera 7 --label fox",
                "--camera 7 --since 1d",
                "--label dog",
            ):
                began, command = time.perf_counter(), ["edgetailor", "events", "--endpoint", client.endpoint, "--json"]
                lines = subprocess.check_output([*command, *flags.split()]).count(b"\n")
                rows.append([f"`{flags}`", lines, f"{time.perf_counter() - began:.2f}"])
    print_markdown("`edgetailor events` over a million", ["Flags", "Events", "Seconds, start-up included"], rows)


def zones(bundle: Bundle, video: Path) -> None:
    regions = [f"{left},{top},480,270" for left in range(0, 1920, 480) for top in range(0, 1080, 270)]
    with tempfile.TemporaryDirectory() as folder, running_daemon(bundle.path, *FROZEN) as client:
        with av.open(video) as source, av.open(large := f"{folder}/large.mp4", "w") as container:
            stream = container.add_stream(
                "libx264", 25, {"preset": "veryfast"}, width=1920, height=1080, bit_rate=4_000_000
            )
            for frame in itertools.islice(source.decode(video=0), 500):
                container.mux(
                    stream.encode(
                        av.VideoFrame.from_ndarray(frame.to_ndarray(width=1920, height=1080, format="rgb24"), "rgb24")
                    )
                )
            container.mux(stream.encode())

        def cpu_seconds(*flags: list[str]) -> float:
            before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            for each in flags:
                subprocess.run(
                    ["edgetailor", "publish", large, "--endpoint", client.endpoint, "--every-frame", "--quiet", *each],
                    check=True,
                )
            return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before

        together = cpu_seconds([f"--zone={number}={region}" for number, region in enumerate(regions)])
        apart = cpu_seconds(*(["--roi", region] for region in regions))
    header = ["One `publish` with 16 zones", "16 with `--roi`", "Ratio"]
    print_markdown("CPU seconds for 500 frames of 1080p", header, [[together, apart, f"{together / apart:.2f}"]])


def main() -> None:
    checks = {check.__name__: check for check in (day, queries, zones)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=checks)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("video", type=Path)
    options = parser.parse_args()
    checks[options.check](Bundle.open(options.bundle), options.video)


if __name__ == "__main__":
    main()
