"""A class is left out of training. How often is it `unknown`, and how well is it learned from ten true labels?"""

import argparse
import subprocess
from pathlib import Path

import numpy as np

from edgetailor.evaluating.replay import columns
from edgetailor.method import Method
from edgetailor_models.bundle import Bundle
from field import FPS
from tables import print_markdown
from trials import prepare_worker, start_replay

LABELS = 10


def bundle_without(name: str, data: Path, work: Path) -> Bundle:
    source, out = work / f"without-{name}", work / f"without-{name}.bundle"
    if not out.exists():
        source.mkdir(parents=True)
        for folder in data.iterdir():
            if folder.name != name:
                (source / folder.name).symlink_to(folder.absolute())
        subprocess.run(["edgetailor", "train", source, "--out", out], check=True)
    return Bundle.open(out)


def play(bundle: Bundle, images: np.ndarray, method: Method, labels: dict[int, str]) -> dict[str, np.ndarray]:
    replay, results = start_replay(bundle, method, FPS), []
    for index, frame in enumerate(images):
        results.append(replay.step(frame))
        if index in labels:
            replay.correct(results[-1].frame_id, labels[index], new=True)
    return columns(results)


def figures(bundle: Bundle, file: Path, name: str) -> list[float]:
    """The first frames of the class are labelled as they come."""
    stream = dict(np.load(file))
    truth = stream["classes"][stream["labels"]]
    late, labels = np.arange(len(truth)) >= len(truth) // 2, dict.fromkeys(np.flatnonzero(truth == name)[:LABELS], name)
    plans = [(Method.FROZEN, {}), (Method.DEFAULT, {}), (Method.DEFAULT, labels)]
    frozen, adapting, taught = (play(bundle, stream["images"], *plan) for plan in plans)
    own, others = late & (truth == name), late & (truth != name)
    shares = [
        frozen["unknown"][own],
        adapting["unknown"][own],
        adapting["unknown"][late & (adapting["label"] == truth)],
    ]
    shares += [(each["label"] == truth)[part] for each, part in [(taught, own), (adapting, others), (taught, others)]]
    return [100 * each.mean() for each in shares]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("streams", type=Path, nargs="+")
    parser.add_argument("--leave-out", nargs="+", required=True, help="class names, each for a model of its own")
    parser.add_argument("--work", type=Path, required=True)
    options = parser.parse_args()
    bundles = {name: bundle_without(name, options.data, options.work) for name in options.leave_out}
    prepare_worker(options.work)
    rows = [
        [name, *np.mean([figures(bundle, file, name) for file in options.streams], 0).tolist()]
        for name, bundle in bundles.items()
    ]
    header = ["Left out", "`unknown`, frozen", "Adapting", "Right answers marked"]
    print_markdown("Second halves", [*header, "Recall, with labels", "The others' top-1", "With labels"], rows)


if __name__ == "__main__":
    main()
