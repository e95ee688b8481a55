import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from edgetailor.cli.options import ARCH_HELP, DataPath, Epochs, LayoutChoice, NoTeacher, OutPath, Size, TeacherSource
from edgetailor.cli.output import millions, say
from edgetailor_models.errors import UserError

if TYPE_CHECKING:
    from edgetailor_models.bundle import Bundle
    from edgetailor_models.training.loop import OnStep
    from edgetailor_models.training.recipe import Recipe

CHOSEN = "chosen to suit the data"
ENOUGH_HELD_OUT = 50


def train(
    data: DataPath,
    out: OutPath,
    arch: Annotated[str | None, Option(metavar="NAME", help=ARCH_HELP, show_default=CHOSEN)] = None,
    epochs: Epochs = None,
    size: Size = None,
    layout: LayoutChoice = None,
    pretrained: Annotated[
        str | None,
        Option(metavar="hub|none|PATH", help="The first weights, or a bundle to go on from.", show_default="hub"),
    ] = None,
    teacher: TeacherSource = "hub",
    no_teacher: NoTeacher = False,
    mirror: Annotated[bool, Option(help="Flip images at random. Wrong for text and road signs.")] = False,
    exits: Annotated[bool, Option(help="Attach early exits to a backbone. MAFDNet always has its own.")] = True,
    distillation: Annotated[bool, Option(help="Early exits also learn from the last.")] = False,
    fusion_loss: Annotated[bool, Option(help="MAFDNet's eq. 5.")] = True,
    content_loss: Annotated[bool, Option(help="MAFDNet's eq. 6 to 8.")] = True,
    seed: Annotated[int, Option(min=0, max=2**32)] = 0,
) -> None:
    """Train a network on folders of images or sensor arrays. Repeat the command to resume an interrupted run."""
    from edgetailor_models.bundle import Bundle, check_destination
    from edgetailor_models.data.folders import training_files
    from edgetailor_models.data.survey import survey
    from edgetailor_models.training.building import continue_bundle, read_splits, train_bundle
    from edgetailor_models.training.recipe import choose_recipe, is_bundle

    check_destination(out)
    earlier = Bundle.open(Path(pretrained or "")) if is_bundle(pretrained) else None
    if earlier:
        if arch or size or layout:
            raise UserError("a bundle has its own --arch, --size and --layout; leave them out")
        arch, size, layout = earlier.manifest.arch, earlier.manifest.input.height, earlier.manifest.input.layout
    files, held_out = training_files(data, fewest_classes=1 if earlier else 2)
    found, count = survey(files, layout), sum(map(len, files.values()))
    losses = {"distillation": distillation, "fusion_loss": fusion_loss, "content_loss": content_loss}
    given = {"mirror": mirror, "exits": exits, "seed": seed, "teacher": None if no_teacher else teacher}
    recipe = choose_recipe(found, count, arch, size, epochs, pretrained, **given, **losses)
    framing = earlier.manifest.input if earlier else found.framing(recipe.size)
    if _is_first_process():
        say(f"Found {count:,} examples of {len(files)} classes, with the layout {found.layout.value}.")
        say(f"Classes: {', '.join(f'{name} ({len(group):,})' for name, group in files.items())}")
        shape = framing.layout.describe(framing.shape) if found.layout.is_series else f"{recipe.size} px"
        say(f"Training {recipe.arch} at {shape}, {_describe(recipe)}.")
    splits = read_splits(files, held_out, framing)
    with progress_bar(recipe.epochs) as show:
        bundle = (
            continue_bundle(earlier, splits, recipe, out, show)
            if earlier
            else train_bundle(splits, framing, recipe, out, show)
        )
    announce(bundle)


@contextmanager
def progress_bar(epochs: int) -> Iterator["OnStep"]:
    from rich.progress import Progress

    with Progress(disable=not _is_first_process(), transient=True) as progress:
        task = progress.add_task("preparing", total=epochs)

        def show(epochs_done: float, loss: float) -> None:
            description = f"epoch {epochs_done:.1f} of {epochs}, loss {loss:.2f}"
            progress.update(task, completed=epochs_done, description=description)

        yield show


def announce(bundle: "Bundle | None") -> None:
    if bundle:
        manifest = bundle.manifest
        point, count = manifest.ladder[0], manifest.held_out_images
        if not manifest.has_samples:
            say(f"Wrote {bundle.path}. It is served frozen; to adapt, import it again with --data.")
            return
        if not count:
            say(f"Wrote {bundle.path}. Its accuracy is unknown: only near-copies were left to score it on.")
            return
        say(
            f"Wrote {bundle.path}: {point.accuracy:.1%} on the images held out, of which there are {count:,}, "
            f"at {millions(point.mean_macs)} multiply-adds a frame (full depth: {millions(manifest.full_macs)})."
        )
        if count < ENOUGH_HELD_OUT:
            say("That is a rough figure. Near-copies are never held out, so more scenes or days would firm it up.")


def _describe(recipe: "Recipe") -> str:
    start = "pretrained weights" if recipe.pretrained else "scratch"
    mirroring = "and mirroring" if recipe.mirror else "but no mirroring"
    return f"from {start}, for {recipe.epochs} epochs, with random {recipe.augmentation} {mirroring}"


def _is_first_process() -> bool:
    return os.environ.get("RANK", "0") == "0"
