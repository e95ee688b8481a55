from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from edgetailor.cli.options import ARCH_HELP, Epochs, LayoutChoice, NoTeacher, OutPath, Size, TeacherSource
from edgetailor.cli.train import announce, progress_bar
from edgetailor_models.data.layout import Layout
from edgetailor_models.errors import UserError

if TYPE_CHECKING:
    from edgetailor_models.data.preprocess import Framing, InputSpec

PER_CHANNEL = "as one number or one a channel: on the 0 to 1 scale for pictures, and in a sensor's own units."
EXIT_EPOCHS = 4


def import_(
    weights: Annotated[Path, Argument(metavar="WEIGHTS", help="A .safetensors file or a PyTorch state dict.")],
    arch: Annotated[str, Option(metavar="NAME", help=ARCH_HELP)],
    data: Annotated[Path, Option(help="The images it was trained on, one folder a class, sorted as its outputs are.")],
    mean: Annotated[str, Option(help=f"The mean subtracted in training, {PER_CHANNEL}")],
    std: Annotated[str, Option(help=f"The deviation divided by in training, {PER_CHANNEL}")],
    out: OutPath,
    size: Size = None,
    layout: LayoutChoice = None,
    exits: Annotated[bool, Option(help="Attach and train early exits. The backbone stays as it is.")] = False,
    epochs: Epochs = None,
    teacher: TeacherSource = "hub",
    no_teacher: NoTeacher = False,
) -> None:
    """Make a bundle from trained weights."""
    from edgetailor_models.bundle import check_destination
    from edgetailor_models.data.folders import training_files
    from edgetailor_models.data.survey import survey
    from edgetailor_models.networks.architectures import usual_size
    from edgetailor_models.training.building import import_bundle, read_splits
    from edgetailor_models.training.recipe import choose_recipe

    size = size or usual_size(arch)
    check_destination(out)
    files, held_out = training_files(data)
    found, count = survey(files, layout), sum(map(len, files.values()))
    recipe = choose_recipe(
        found, count, arch, size, epochs or EXIT_EPOCHS, "none", exits=exits, teacher=None if no_teacher else teacher
    )
    spec = _input_spec(found.framing(size), mean, std)
    splits = read_splits(files, held_out, spec)
    with progress_bar(recipe.epochs) as show:
        bundle = import_bundle(weights, splits, spec, recipe, out, show)
    announce(bundle)


def _input_spec(framing: "Framing", mean: str, std: str) -> "InputSpec":
    import numpy as np

    from edgetailor_models.data.preprocess import InputSpec

    try:
        centre, spread = (np.broadcast_to(np.array(text.split(","), float), len(framing.low)) for text in (mean, std))
        if framing.layout is not Layout.RGB:
            span = np.subtract(framing.high, framing.low)
            centre, spread = (centre - framing.low) / span, spread / span
        elif min(centre) < 0 or max(*centre, *spread) > 1:
            raise ValueError("off the scale")
        return InputSpec(**framing.model_dump(), mean=tuple(centre), std=tuple(spread))
    except ValueError as error:
        raise UserError(f"give --mean, and --std above 0, {PER_CHANNEL}") from error
