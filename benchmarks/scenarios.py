"""The default method beyond a single replay: cameras side by side, long runs, lock-in and quick changes."""

import argparse
import io
from pathlib import Path

import numpy as np
import psutil
from PIL import Image
from scipy import ndimage

from edgetailor.evaluating.replay import Stream, read_stream
from edgetailor.method import Method
from edgetailor_models.bundle import Bundle
from edgetailor_models.runtime.scores import score
from make_streams import night, to_bytes
from tables import print_markdown
from trials import start_replay

PASSES = 20
FIRST_NIGHT = 600
RUN_OF_ONE_CLASS = 150


def jpeg(frame: np.ndarray) -> np.ndarray:
    Image.fromarray(frame.astype(np.uint8)).save(file := io.BytesIO(), "JPEG", quality=12)
    return np.asarray(Image.open(file))


# None of these is in the streams that the method was tuned on.
SHIFTS = {
    "sodium lamp": lambda x, rng: 255 * (x / 255) ** 0.8 * [1.1, 0.7, 0.25],
    "infrared": lambda x, rng: (0.7 * x.mean(-1, keepdims=True) + rng.normal(20, 10, (*x.shape[:3], 1))).repeat(3, -1),
    "glare": lambda x, rng: 1.5 * x + 50,
    "banding": lambda x, rng: x + rng.normal(0, 22, (*x.shape[:2], 1, 1)),
    "shake": lambda x, rng: ndimage.uniform_filter1d(x, 6, axis=1),
    "low bit rate": lambda x, rng: np.array([jpeg(frame) for frame in x]),
    "snow": lambda x, rng: np.where(rng.random((*x.shape[:3], 1)) < 0.06, 255, 0.8 * x + 30),
    "negative": lambda x, rng: 255 - x,
    "clean again": lambda x, rng: x,
}


def answers(bundle: Bundle, frames: np.ndarray, method: Method = Method.DEFAULT, **settings) -> np.ndarray:
    replay = start_replay(bundle, method, **settings)
    return np.array([replay.step(frame).class_id for frame in frames])


def cameras(bundle: Bundle, stream: Stream) -> None:
    """The stream's halves, which share no condition, as two cameras."""
    halves, labels = np.split(stream.images, 2), np.split(stream.labels, 2)
    replay = start_replay(bundle)
    pairs = zip(*halves, strict=True)
    together = np.array([[replay.step(a, "first").class_id, replay.step(b, "second").class_id] for a, b in pairs]).T
    rows = [
        [f"camera {n + 1}", score(answers(bundle, halves[n]), labels[n]).top1, score(together[n], labels[n]).top1]
        for n in range(2)
    ]
    print_markdown("Two cameras, top-1", ["", "Alone", "Interleaved"], rows)


def passes(bundle: Bundle, stream: Stream) -> None:
    replay, rows, spent = start_replay(bundle), [], 0
    for number in range(1, PASSES + 1):
        scores = score(np.array([replay.step(frame).class_id for frame in stream.images]), stream.labels)
        spent, before = replay.status()["learner"]["macs"], spent
        learning = (spent - before) / bundle.manifest.full_macs / len(stream.images)
        rows.append([number, *scores, f"{learning:.2f}", psutil.Process().memory_info().rss // 2**20])
    print_markdown("Repeated passes", ["Pass", "Top-1", "Mean recall", "Tail recall", "Learning", "Memory, MB"], rows)


def shifts(bundle: Bundle, stream: Stream) -> None:
    """Bait for lock-in: each shift is abrupt, opens on a long run of one class, and has a new head class."""
    rng = np.random.default_rng(0)
    classes = len(bundle.manifest.classes)
    frames, labels = [], []
    for shift in SHIFTS.values():
        shares = rng.permutation(50.0 ** -np.linspace(0, 1, classes)) / np.bincount(stream.labels)
        order = rng.choice(len(stream.labels), 1500, p=shares[stream.labels] / shares[stream.labels].sum())
        order[:RUN_OF_ONE_CLASS] = rng.choice(np.flatnonzero(stream.labels == rng.integers(classes)), RUN_OF_ONE_CLASS)
        frames.append(shift(stream.images[order].astype(float), rng).clip(0, 255).round().astype(np.uint8))
        labels.append(stream.labels[order])
    runs = [np.split(answers(bundle, np.concatenate(frames), m), len(SHIFTS)) for m in (Method.FROZEN, Method.DEFAULT)]
    rows = [[name, *(score(run[n], labels[n]).top1 for run in runs)] for n, name in enumerate(SHIFTS)]
    print_markdown("Further shifts, top-1", ["Shift", "frozen", "default"], rows)


def flips(bundle: Bundle, stream: Stream) -> None:
    """Day and night in turn, 30 frames each, which is about twice what it takes to identify a condition."""
    by_day, frames = np.arange(len(stream.images)) // 30 % 2 == 1, stream.images.copy()
    by_day[:FIRST_NIGHT] = False
    frames[~by_day] = to_bytes(night(frames[~by_day] / 255, np.random.default_rng(0)))
    rights = [answers(bundle, frames, method) == stream.labels for method in (Method.FROZEN, Method.DEFAULT)]
    rows = [
        [name, *(100 * right[when].mean() for right in rights)] for name, when in [("day", by_day), ("night", ~by_day)]
    ]
    print_markdown("Quick changes, top-1", ["", "frozen", "default"], rows)


def main() -> None:
    scenarios = {scenario.__name__: scenario for scenario in (cameras, passes, shifts, flips)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario", choices=scenarios)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("stream", type=Path)
    options = parser.parse_args()
    bundle = Bundle.open(options.bundle)
    scenarios[options.scenario](bundle, read_stream(options.stream, bundle.manifest.classes))


if __name__ == "__main__":
    main()
