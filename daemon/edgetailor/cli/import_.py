from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from edgetailor.cli.options import Arch, OutPath
from edgetailor.cli.train import announce
from edgetailor_models.errors import UserError

PER_CHANNEL = "on the 0 to 1 scale: one number, or R,G,B."


def import_(
    weights: Annotated[Path, Argument(metavar="WEIGHTS", help="A .safetensors file or a PyTorch state dict.")],
    arch: Arch,
    data: Annotated[Path, Option(help="The images it was trained on, one folder a class, sorted as its outputs are.")],
    mean: Annotated[str, Option(help=f"The mean subtracted in training, {PER_CHANNEL}")],
    std: Annotated[str, Option(help=f"The deviation divided by in training, {PER_CHANNEL}")],
    out: OutPath,
) -> None:
    """Make a bundle from trained weights."""
    from edgetailor_models.architectures import INPUT_SIZE, check_architecture
    from edgetailor_models.building import import_bundle
    from edgetailor_models.bundle import check_destination
    from edgetailor_models.folders import read_folder
    from edgetailor_models.preprocess import InputSpec

    check_architecture(arch)
    try:
        spec = InputSpec(size=INPUT_SIZE, mean=_per_channel(mean), std=_per_channel(std))
    except ValueError as error:
        raise UserError(f"give --mean, and --std above 0, {PER_CHANNEL}") from error
    check_destination(out)
    announce(import_bundle(weights, read_folder(data, spec.size), arch, spec, out))


def _per_channel(text: str) -> Any:
    values = [float(value) for value in text.split(",")]
    if not all(0 <= value <= 1 for value in values):
        raise ValueError(text)
    return values * 3 if len(values) == 1 else values
