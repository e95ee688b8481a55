import unicodedata
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from edgetailor.cli.options import ARCH_HELP, Epochs, LayoutChoice, NoTeacher, OutPath, Size, TeacherSource
from edgetailor.cli.output import say
from edgetailor.cli.train import announce, progress_bar
from edgetailor_models.data.layout import Layout
from edgetailor_models.errors import UserError

if TYPE_CHECKING:
    from edgetailor_models.data.preprocess import Framing, InputSpec

PER_CHANNEL = "as one number or one a channel: on the 0 to 1 scale for pictures, and in a sensor's own units."
EXIT_EPOCHS = 4


def import_(
    weights: Annotated[Path, Argument(metavar="WEIGHTS", help="An .onnx or .safetensors file, or a torch checkpoint.")],
    mean: Annotated[str, Option(help=f"The mean subtracted in training, {PER_CHANNEL}")],
    std: Annotated[str, Option(help=f"The deviation divided by in training, {PER_CHANNEL}")],
    out: OutPath,
    arch: Annotated[str | None, Option(metavar="NAME", help=f"{ARCH_HELP} Or torchvision's. None for ONNX.")] = None,
    data: Annotated[Path | None, Option(help="The images it was trained on. Without them, it can't adapt.")] = None,
    classes: Annotated[
        str | None, Option(metavar="A,B|FILE", help="In the order of its outputs; a file has one a line.")
    ] = None,
    size: Size = None,
    layout: LayoutChoice = None,
    exits: Annotated[bool, Option(help="Attach and train early exits. The backbone stays as it is.")] = False,
    epochs: Epochs = None,
    teacher: TeacherSource = "hub",
    no_teacher: NoTeacher = False,
) -> None:
    """Make a bundle from trained weights."""
    from edgetailor_models.bundle import ONNX_ARCH, check_destination
    from edgetailor_models.data.folders import training_files
    from edgetailor_models.data.survey import Survey, survey
    from edgetailor_models.export.foreign import OnnxFile
    from edgetailor_models.export.packing import pack_frozen
    from edgetailor_models.networks.architectures import usual_size
    from edgetailor_models.training.building import read_splits
    from edgetailor_models.training.importing import import_bundle, libraries_with, load_model
    from edgetailor_models.training.recipe import choose_recipe

    check_destination(out)
    if not (arch := ONNX_ARCH if weights.suffix.lower() == ".onnx" else arch):
        raise UserError("give --arch, the network's name in timm or torchvision")
    if not (data or classes):
        raise UserError("give --data, the images that it was trained on; or only --classes, to serve it frozen")
    if (exits and (arch == ONNX_ARCH or not data)) or (layout not in (None, Layout.RGB) and not data):
        raise UserError("--exits needs a checkpoint and --data, and a sensor's --layout needs --data")
    names = _class_names(classes) if classes else None
    files, held_out = training_files(data) if data else ({}, None)
    if names and files:
        if odd := set(names) ^ files.keys():
            raise UserError(f"--classes and the folders of --data differ in {min(odd)!r}")
        files = {name: files[name] for name in names}
    first, fixed = libraries_with(arch)[0], OnnxFile(weights).size if arch == ONNX_ARCH else None
    found = survey(files, layout) if files else Survey(Layout.RGB, 0)
    framing = found.framing(size := size or usual_size(first))
    spec = _input_spec(
        framing.model_copy(update={"height": fixed[0], "width": fixed[1]}) if fixed else framing, mean, std
    )
    model = load_model(weights, arch, spec, len(names or files), exits)
    if not files:
        return announce(pack_frozen(model.network, model.arch, spec, names or [], out, model.head))
    count, source = sum(map(len, files.values())), None if no_teacher else teacher
    recipe = choose_recipe(found, count, model.arch, size, epochs or EXIT_EPOCHS, "none", exits=exits, teacher=source)
    with progress_bar(recipe.epochs) as show:
        bundle = import_bundle(model, read_splits(files, held_out, spec), spec, recipe, out, show, bool(names))
    if bundle:
        say(f"Classes, in the order of its outputs: {', '.join(bundle.manifest.classes)}")
    announce(bundle)


def _class_names(text: str) -> list[str]:
    try:
        listed = Path(text).read_text("utf-8-sig").splitlines() if "," not in text else text.split(",")
    except (OSError, UnicodeError) as error:
        raise UserError(f"cannot read {text} as UTF-8 text; give --classes as A,B or a file of names") from error
    names = [unicodedata.normalize("NFC", name.strip()) for name in listed if name.strip()]
    if len(names) < 2 or len(set(names)) < len(names):
        raise UserError("--classes needs at least two names, each once")
    return names


def _input_spec(framing: "Framing", mean: str, std: str) -> "InputSpec":
    import numpy as np

    from edgetailor_models.data.preprocess import InputSpec

    try:
        centre, spread = (np.broadcast_to(np.array(text.split(","), float), len(framing.low)) for text in (mean, std))
        if framing.layout is not Layout.RGB:
            span = np.subtract(framing.high, framing.low)
            centre, spread = (centre - framing.low) / span, spread / span
        elif min(centre) < 0 or max(*centre, *spread) > 1:  # for a model that takes 0 to 255, --std is 0.003922
            raise ValueError("off the scale")
        return InputSpec(**framing.model_dump(), mean=tuple(centre), std=tuple(spread))
    except ValueError as error:
        raise UserError(f"give --mean, and --std above 0, {PER_CHANNEL}") from error
