"""Accuracy on the path that users take: `train` with no flags, then `replay --fps 5` over the field streams."""

import argparse
from pathlib import Path

import numpy as np

from edgetailor.method import Method
from tables import print_markdown
from trials import Outcome, Trial, run_all

REAL = ["office-webcam", "meters-iskra", "meters-techem", "meters-emeter", "meters-dark", "sky-thermal", "parking"]
SIMULATED = ["things-night", "things-infrared", "things-fogged", "things-dirty"]
ROOM = ["day", "dusk", "infrared", "day again"]
STREAMS = [*REAL, *SIMULATED, "things-clean", "room"]
FPS = 5
CONFIDENCE_BINS = 10
HEADER = ["Stream", "Top-1", "Mean recall", "Worst seed", "`unknown`", "Calibration error", "Listed", "First update, s"]


def calibration_error(outcome: Outcome) -> float:
    confidence = outcome.answers["confidence"]
    bins = np.minimum(confidence * CONFIDENCE_BINS, CONFIDENCE_BINS - 1).astype(int)
    return 100 * np.abs(np.bincount(bins, confidence - outcome.right)).sum() / len(bins)


def figures(outcome: Outcome) -> list[float]:
    return [*outcome.scores()[:2], 100 * outcome.answers["unknown"][outcome.right].mean(), calibration_error(outcome)]


def trial(options: argparse.Namespace, name: str, folder: Path, method: Method, without: tuple = ()) -> Trial:
    with np.load(stream := folder / f"{name}.npz") as arrays:
        return Trial(options.bundles / str(arrays["source"]).split("/")[0], stream, method, FPS, without)


def table(options: argparse.Namespace, without: tuple = ()) -> None:
    """Each cell is frozen, then adapting, on the second half, as the mean over the folders of streams."""
    trials = {
        name: [
            (trial(options, name, folder, Method.FROZEN), trial(options, name, folder, Method.DEFAULT, without))
            for folder in options.streams
        ]
        for name in options.only
    }
    done = run_all([each for pairs in trials.values() for pair in pairs for each in pair], options.cache, options.jobs)
    rows, means = [], {}
    for name, pairs in trials.items():
        updated = [done[adapting].answers["model_version"] > 0 for _, adapting in pairs]
        first = f"{max(np.argmax(each) for each in updated) / FPS:.0f}" if all(map(np.any, updated)) else ""
        for condition, title in enumerate([f"room, {each}" for each in ROOM] if name == "room" else [name]):
            halves = [[done[each].second_half(condition) for each in pair] for pair in pairs]
            found = np.array([[figures(each) for each in pair] for pair in halves])
            means[title], scored = found.mean(0), int(name == "room")
            top1, recall, unknown, error = (f"{before:.1f}, {after:.1f}" for before, after in means[title].T)
            worst = f"{np.min(found[:, 1, scored] - found[:, 0, scored]):+.1f}"
            listed = f"{np.mean([pair[1].listed.mean() for pair in halves]):.0%}"
            rows.append([f"`{title}`", top1, recall, worst, unknown, error, listed, "" if condition else first])
    for title, names in [("real shifts", REAL), ("simulated conditions", SIMULATED)]:
        if present := [means[name] for name in names if name in means]:
            top1, recall, unknown, error = (f"{before:.1f}, {after:.1f}" for before, after in np.mean(present, 0).T)
            rows.append([f"**{len(present)} {title}**", top1, recall, "", unknown, error, "", ""])
    print_markdown(f"Frozen, then adapting{''.join(f' without {each}' for each in without)}", HEADER, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bundles", type=Path, required=True, help="a folder with a bundle named for each data set")
    parser.add_argument("--streams", type=Path, nargs="+", required=True, help="a folder of streams for each seed")
    parser.add_argument("--only", nargs="+", choices=STREAMS, default=STREAMS)
    parser.add_argument("--without", nargs="+", default=[""], help="a table for each: stages or `teacher`, with commas")
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    for without in options.without:
        table(options, tuple(filter(None, without.split(","))))


if __name__ == "__main__":
    main()
