"""Trains each backbone of the EdgeTailor paper, then replays one stream frozen and with each method."""

import argparse
import json
import time
from pathlib import Path

import numpy as np

from edgetailor.evaluating.replay import read_stream
from edgetailor.method import Method
from edgetailor_models.bundle import Bundle
from edgetailor_models.data.folders import training_files
from edgetailor_models.data.reading import read_files
from edgetailor_models.data.splits import hold_out
from edgetailor_models.data.survey import survey
from edgetailor_models.runtime.scores import score
from edgetailor_models.training.building import train_bundle
from edgetailor_models.training.recipe import choose_recipe
from tables import print_markdown
from trials import start_replay

BACKBONES = ["resnet20", "vit", "mobilenetv3", "regnet", "efficientnet"]


def train(arch: str, options: argparse.Namespace, out: Path) -> None:
    files = training_files(options.data)[0]
    files = {name: group[: options.images // len(files)] for name, group in files.items()}
    size, epochs = (32, options.scratch_epochs) if arch == "resnet20" else (options.size, options.epochs)
    recipe = choose_recipe(found := survey(files), options.images, arch, size, epochs, mirror=True)
    splits = hold_out(read_files(files, framing := found.framing(size), list(files)))
    train_bundle(splits, framing, recipe, out, lambda *_: None)


def measure(arch: str, options: argparse.Namespace) -> list[object]:
    started = time.process_time()
    if not (out := options.work / arch).exists():
        train(arch, options, out)
    seconds, bundle = time.process_time() - started, Bundle.open(out)
    stream, cells = read_stream(options.stream, bundle.manifest.classes), []
    rows = np.concatenate(
        [np.flatnonzero(stream.condition == each)[: options.frames] for each in np.unique(stream.condition)]
    )
    for method in Method:
        replay = start_replay(bundle, method)
        top1, recall, _ = score(
            np.array([replay.step(frame).class_id for frame in stream.images[rows]]), stream.labels[rows]
        )
        cells.append(f"{top1:.1f} / {recall:.1f}")
    return [
        arch,
        round(seconds),
        round(bundle.manifest.full_macs / 1e6),
        100 * bundle.manifest.ladder[0].accuracy,
        *cells,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("stream", type=Path)
    parser.add_argument("--work", type=Path, required=True, help="for bundles and finished rows")
    parser.add_argument("--archs", nargs="+", default=BACKBONES)
    parser.add_argument("--images", type=int, default=50_000)
    parser.add_argument("--size", type=int, default=64)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--scratch-epochs", type=int, default=6, help="for ResNet-20, which has no pretrained weights")
    parser.add_argument("--frames", type=int, default=2800, help="of each condition")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    for arch in options.archs:
        if not (file := options.work / f"{arch}.json").exists():
            file.write_text(json.dumps(measure(arch, options)))
    rows = [json.loads((options.work / f"{arch}.json").read_text()) for arch in options.archs]
    header = ["Backbone", "Training, CPU s", "M multiply-adds", "Clean top-1", *(method.value for method in Method)]
    print_markdown("Top-1 / mean recall", header, rows)


if __name__ == "__main__":
    main()
