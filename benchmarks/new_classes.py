"""A class that was left out of training is added to the running model with ten labels. This uses true labels."""

import argparse
from pathlib import Path

import numpy as np

from edgetailor_models.bundle import Bundle
from field import FPS
from tables import print_markdown
from trials import prepare_worker, start_replay
from unknown import bundle_without

LABELS = 10


def play(bundle: Bundle, images: np.ndarray, truth: np.ndarray, name: str, labels: int) -> tuple[np.ndarray, float]:
    """The first frames of the class are labelled as they come. Also gives the seconds until it is first served."""
    replay, answers, given, served = start_replay(bundle, fps=FPS), [], [], []
    for index, frame in enumerate(images):
        answers.append((result := replay.step(frame)).label)
        if truth[index] == name and len(given) < labels:
            replay.correct(result.frame_id, name, new=True)
            given.append(index)
        served.append(name in replay.pipeline.classes)
    return np.array(answers), (np.argmax(served) - given[0]) / FPS if given else 0.0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("streams", type=Path, nargs="+")
    parser.add_argument("--leave-out", nargs="+", required=True, help="class names, each for a model of its own")
    parser.add_argument("--work", type=Path, required=True)
    options, rows = parser.parse_args(), []
    bundles = {name: bundle_without(name, options.data, options.work) for name in options.leave_out}
    prepare_worker(options.work)
    for name, bundle in bundles.items():
        found = []
        for stream in (dict(np.load(file)) for file in options.streams):
            truth = stream["classes"][stream["labels"]]
            late = np.arange(len(truth)) >= len(truth) // 2
            (before, _), (after, wait) = (play(bundle, stream["images"], truth, name, count) for count in (0, LABELS))
            parts = [(after, truth == name), (before, truth != name), (after, truth != name)]
            found.append([*(100 * np.mean((answers == truth)[late & part]) for answers, part in parts), wait])
        rows.append([name, *np.mean(found, 0).tolist()])
    header = ["Left out", "Its recall", "The others' top-1, without it", "With it", "First answered after, s"]
    print_markdown("On the second half of each stream", header, rows)


if __name__ == "__main__":
    main()
