"""Labels chosen by the review page's ranking against labels chosen at random. Both rows use true labels."""

import argparse
import itertools
from pathlib import Path

import numpy as np

from edgetailor.evaluating.replay import Stream, read_stream
from edgetailor.messages import GalleryQuestion
from edgetailor_models.bundle import Bundle
from edgetailor_models.runtime.scores import Scores, score
from tables import print_markdown
from trials import start_replay

LABELS = 50
SITTINGS = 5


def play(bundle: Bundle, images: np.ndarray, labels: np.ndarray, sittings: list[int], choice: str) -> np.ndarray:
    """At each sitting the operator takes the top of the page, or frames drawn from those since the last sitting."""
    replay, rng, answers, earliest = start_replay(bundle), np.random.default_rng(0), [], 0
    for index, frame in enumerate(images):
        answers.append(replay.step(frame).class_id)
        if index in sittings and choice != "none":
            (gallery,) = replay.learner.report([GalleryQuestion("replay")]).answers
            ranked = [each.sample.frame_id for each in gallery if each.worth is not None]
            drawn, earliest = rng.permutation(np.arange(earliest, index)).tolist(), index
            for frame_id in (ranked if choice == "ranked" else drawn)[: LABELS // len(sittings)]:
                replay.correct(frame_id, bundle.manifest.classes[labels[frame_id]])
    return np.array(answers)


def one_sitting(bundle: Bundle, stream: Stream, choice: str) -> Scores:
    """The first half of each condition plays, the operator labels, and the second halves are scored."""
    halves = [np.array_split(np.flatnonzero(stream.condition == each), 2) for each in np.unique(stream.condition)]
    before, after = map(np.concatenate, zip(*halves, strict=True))
    order = np.r_[before, after]
    answers = play(bundle, stream.images[order], stream.labels[order], [len(before)], choice)
    return score(answers[len(before) :], stream.labels[after])


def five_sittings(bundle: Bundle, stream: Stream, choice: str) -> Scores:
    """At even intervals, with the whole stream scored."""
    sittings = [round(len(stream.images) * (number + 0.25) / SITTINGS) for number in range(SITTINGS)]
    return score(play(bundle, stream.images, stream.labels, sittings, choice), stream.labels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("streams", type=Path, nargs="+")
    parser.add_argument("--choices", nargs="+", default=["none", "random", "ranked"])
    options = parser.parse_args()
    bundle, rows = Bundle.open(options.bundle), []
    streams = [read_stream(file, bundle.manifest.classes) for file in options.streams]
    for plan, choice in itertools.product((one_sitting, five_sittings), options.choices):
        found = np.array([plan(bundle, stream, choice)[:2] for stream in streams])
        by_stream = ", ".join(f"{each:.1f}" for each in found[:, 0])
        rows.append([plan.__name__.replace("_", " "), choice, *found.mean(0).tolist(), by_stream])
    print_markdown(f"{LABELS} labels", ["Given in", "Chosen", "Top-1", "Mean recall", "Top-1 by stream"], rows)


if __name__ == "__main__":
    main()
