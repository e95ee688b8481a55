"""Images a second in training, with the networks taking turns."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

from edgetailor_models.data.labelled import Labelled
from edgetailor_models.data.preprocess import Framing, InputSpec
from edgetailor_models.training.building import new_network
from edgetailor_models.training.loop import LARGEST_BATCH, Trainer
from edgetailor_models.training.recipe import Recipe
from tables import print_markdown

STEPS = 16
TURNS = 2


def step_seconds(arch: str, data: Labelled) -> list[float]:
    recipe, framing, moments = Recipe(arch, 1, exits=False), Framing.rgb(32), []
    trainer = Trainer(new_network(recipe, 10, framing), data, InputSpec.fitted_to(framing, data.images), recipe)
    with tempfile.TemporaryDirectory() as folder:
        trainer.run(Path(folder, "checkpoint"), lambda *_: moments.append(time.perf_counter()))
    return np.diff(moments).tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archs", nargs="*", default=["resnet20", "mafdnet", "mafdnet-fast"])
    archs, rng = parser.parse_args().archs, np.random.default_rng(0)
    count = STEPS * LARGEST_BATCH
    data = Labelled(
        rng.integers(256, size=(count, 32, 32, 3), dtype=np.uint8), rng.integers(10, size=count), [*"0123456789"]
    )
    rates = LARGEST_BATCH / np.median([[step_seconds(arch, data) for arch in archs] for _ in range(TURNS)], (0, 2))
    rows = [[arch, round(rate), f"{rate / rates[0]:.2f}"] for arch, rate in zip(archs, rates, strict=True)]
    print_markdown("Training", ["Network", "Images a second", "Of the first's"], rows)


if __name__ == "__main__":
    main()
