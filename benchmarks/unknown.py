"""How often `unknown` marks a class that was left out of training, and how often it marks right answers."""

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


def bundle_without(name: str, data: Path, work: Path) -> Bundle:
    source, out = work / f"without-{name}", work / f"without-{name}.bundle"
    if not out.exists():
        source.mkdir(parents=True)
        for folder in data.iterdir():
            if folder.name != name:
                (source / folder.name).symlink_to(folder.absolute())
        subprocess.run(["edgetailor", "train", source, "--out", out], check=True)
    return Bundle.open(out)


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
        for file in options.streams:
            stream, marked = dict(np.load(file)), []
            truth = stream["classes"][stream["labels"]]
            late = np.arange(len(truth)) >= len(truth) // 2
            for method in (Method.FROZEN, Method.DEFAULT):
                answers = columns(map(start_replay(bundle, method, FPS).step, stream["images"]))
                groups = truth == name, truth == answers["label"]
                marked.append([100 * answers["unknown"][late & group].mean() for group in groups])
            rows.append([name, file.stem, *(f"{before:.0f}, {after:.0f}" for before, after in np.transpose(marked))])
    print_markdown(
        "Marked unknown in %, frozen then adapting", ["Left out", "Stream", "That class", "Right answers"], rows
    )


if __name__ == "__main__":
    main()
