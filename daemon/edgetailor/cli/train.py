from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from edgetailor.cli.options import Arch, DataPath, OutPath
from edgetailor.cli.output import millions, say

if TYPE_CHECKING:
    from edgetailor_models.bundle import Bundle
    from edgetailor_models.folders import Labelled
    from edgetailor_models.training import Recipe


def train(
    data: DataPath,
    out: OutPath,
    arch: Arch = "mafdnet",
    epochs: Annotated[int, Option(min=1, help="Passes over the images.")] = 12,
    mirror: Annotated[bool, Option(help="Flip images at random. Wrong for text and road signs.")] = False,
    seed: Annotated[int, Option(min=0, max=2**32)] = 0,
) -> None:
    """Train a network on image folders. Repeat the command to resume an interrupted run."""
    from edgetailor_models.architectures import INPUT_SIZE, check_architecture
    from edgetailor_models.bundle import check_destination
    from edgetailor_models.folders import read_folder
    from edgetailor_models.training import Recipe

    check_architecture(arch)
    check_destination(out)
    announce(train_with_progress(read_folder(data, INPUT_SIZE), arch, Recipe(epochs, mirror, seed), out))


def train_with_progress(data: "Labelled", arch: str, recipe: "Recipe", out: Path) -> "Bundle":
    from rich.progress import Progress

    from edgetailor_models.building import train_bundle

    say(f"Training {arch} on {len(data.labels):,} images of {len(data.classes)} classes.")
    with Progress() as progress:
        task = progress.add_task("starting", total=recipe.epochs)

        def show(epochs_done: float, loss: float) -> None:
            description = f"epoch {epochs_done:.1f} of {recipe.epochs}, loss {loss:.2f}"
            progress.update(task, completed=epochs_done, description=description)

        return train_bundle(data, arch, recipe, out, show)


def announce(bundle: "Bundle") -> None:
    point = bundle.manifest.ladder[0]
    say(
        f"Wrote {bundle.path}: {point.accuracy:.1%} on the tenth of the images used to calibrate, "
        f"at {millions(point.mean_macs)} multiply-adds a frame (full depth: {millions(bundle.manifest.full_macs)})."
    )
