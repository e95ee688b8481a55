"""How often `unknown` flags a class that was left out of training, and how often it flags the others."""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from edgetailor.method import Method
from edgetailor_models.data.folders import read_folder
from edgetailor_models.data.labelled import Labelled
from edgetailor_models.data.preprocess import Framing
from edgetailor_models.training.building import train_bundle
from edgetailor_models.training.recipe import Recipe
from tables import print_markdown
from trials import start_replay

FRAMING = Framing.rgb(32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("--leave-out", nargs="+", required=True, help="class names, each for a model of its own")
    parser.add_argument("--arch", default="resnet20")
    parser.add_argument("--epochs", type=int, default=2)
    options = parser.parse_args()
    train = read_folder(options.train, FRAMING)
    test = read_folder(options.test, FRAMING, train.classes)
    noise = np.random.default_rng(0).integers(256, size=(200, *test.images.shape[1:]), dtype=np.uint8)
    rows = []
    for name in options.leave_out:
        absent = train.classes.index(name)
        kept = train.subset(np.flatnonzero(train.labels != absent))
        kept = Labelled(kept.images, kept.labels - (kept.labels > absent), [c for c in train.classes if c != name])
        with tempfile.TemporaryDirectory() as folder:
            bundle = train_bundle(
                kept.hold_out(),
                FRAMING,
                Recipe(options.arch, options.epochs, exits=False),
                Path(folder, "bundle"),
                lambda *_: None,
            )
            replay = start_replay(bundle, Method.FROZEN)
        groups = [test.images[test.labels == absent], test.images[test.labels != absent], noise]
        rows.append([name, *(100 * float(np.mean([replay.step(frame).unknown for frame in g])) for g in groups)])
    print_markdown("Flagged unknown, %", ["Left out", "That class", "Other classes", "Noise"], rows)


if __name__ == "__main__":
    main()
