"""What the learner costs a device that is left alone: processor time, memory, and writes."""

import argparse
import itertools
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from edgetailor.config import State
from edgetailor.evaluating.replay import Stream, read_stream
from edgetailor.launch import paced, running_daemon
from edgetailor.messages import Decision, Report
from edgetailor.method import Method
from edgetailor.state.checkpointer import Checkpointer
from edgetailor.state.checkpoints import CheckpointStore
from edgetailor_models.bundle import Bundle
from tables import print_markdown
from trials import start_replay

LIVE_FPS = 5
STEADY_FPS = 10
STEADY_SECONDS = 60
SETTLING_PASSES = 4
CAMERAS = 32
TICK_SECONDS = 20


def live(bundle: Bundle, stream: Stream) -> None:
    """The real daemon at a camera's pace. Once it has settled, the same camera goes on at ten frames a second."""
    with running_daemon(bundle.path) as client:
        learner, results, memory = psutil.Process(client.status()["learner"]["pid"]), [], []
        for frame in paced(stream.images, LIVE_FPS):
            results.append(client.classify(frame))
            memory.append(learner.memory_info().rss / 1e6)
        for _ in range(SETTLING_PASSES):
            list(client.stream(paced(stream.images, 200)))
        spent = None
        while spent != (spent := client.status()["learner"]["macs"]):
            time.sleep(2)
        before = sum(learner.cpu_times()[:2])
        for frame in paced(itertools.islice(itertools.cycle(stream.images), STEADY_FPS * STEADY_SECONDS), STEADY_FPS):
            client.classify(frame)
        steady = (sum(learner.cpu_times()[:2]) - before) / STEADY_SECONDS
    right = np.array([result.class_id for result in results]) == stream.labels
    first = np.argmax([result.model_version > 0 for result in results]) / LIVE_FPS
    row = [100 * right[len(right) // 2 :].mean(), first, round(max(memory)), f"{steady:.1%}"]
    print_markdown(
        "Live", ["Top-1, second half", "First update, s", "Learner, peak MB resident", "Steady, of a core"], [row]
    )


def day(bundle: Bundle, stream: Stream) -> None:
    """On a simulated clock. Each camera gets a version an hour, all at once, of the size that the learner makes."""
    taught = start_replay(bundle, fps=LIVE_FPS)
    for frame in stream.images[:250]:
        taught.step(frame)
    weights, replay = taught.pipeline.registry.newest("replay").version.weights, start_replay(bundle, Method.FROZEN)
    cameras, registry, waits = [str(number) for number in range(CAMERAS)], replay.pipeline.registry, []
    registry._engine.compile = lambda changes: registry.initial.backbone.stages  # nothing is served
    with tempfile.TemporaryDirectory() as folder:
        checkpointer = Checkpointer(store := CheckpointStore(Path(folder)), replay.exchange, State())
        checkpointer.restore()
        for hour in range(24):
            for number, camera in enumerate(cameras):
                replay.step(stream.images[0], camera)
                own = {name: value * (1 + (hour * CAMERAS + number) / 500) for name, value in weights.items()}
                replay.exchange.apply(Report([Decision(camera, "updated", "", own)]))
            for second in range(0, 3600, TICK_SECONDS):
                checkpointer.save(3600 * hour + second)
                stored = {each["camera"]: each["history"][-1]["number"] for each in store.histories(CAMERAS)}
                if all(stored.get(camera) == registry.newest(camera).version.number for camera in cameras):
                    break
            waits.append(second)
        written = checkpointer.status()["bytes_written"] / 24e6
    row = [f"{sum(value.nbytes for value in weights.values()) / 1e6:.2f}", written, max(waits)]
    print_markdown(f"A day of {CAMERAS} cameras", ["A version, MB", "Written, MB an hour", "Longest wait, s"], [row])


def main() -> None:
    checks = {check.__name__: check for check in (live, day)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=checks)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("stream", type=Path)
    options = parser.parse_args()
    bundle = Bundle.open(options.bundle)
    checks[options.check](bundle, read_stream(options.stream, bundle.manifest.classes))


if __name__ == "__main__":
    main()
