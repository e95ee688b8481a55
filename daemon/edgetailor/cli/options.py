"""Arguments that several commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from edgetailor.method import EngineName, Method
from edgetailor_client import Client
from edgetailor_models.data.layout import Layout
from edgetailor_models.errors import UserError

if TYPE_CHECKING:
    from edgetailor_client.publisher.sources import Source
    from edgetailor_client.publisher.zones import Zones

BundlePath = Annotated[Path, Argument(metavar="BUNDLE", help="A folder made by train or import.")]
DataPath = Annotated[Path, Argument(metavar="DATA", help="A folder that holds one folder of images a class.")]
OutPath = Annotated[Path, Option(metavar="BUNDLE", help="The bundle folder to make.")]
ARCH_HELP = "mafdnet-photo, mafdnet, mafdnet-fast, resnet20, series, mobilenetv3, vit, or any timm model."
Epochs = Annotated[int | None, Option(min=1, help="Passes over the images.")]
Size = Annotated[int | None, Option(min=16, max=1024, help="The side that images are squashed to, in pixels.")]
TeacherSource = Annotated[str, Option(metavar="hub|PATH", help="The weights of DINOv2-S, which guides adapting.")]
NoTeacher = Annotated[bool, Option("--no-teacher", help="Leave the teacher out: a smaller bundle, that adapts less.")]
LayoutChoice = Annotated[Layout | None, Option(help="What an array's axes mean.", show_default="told from the data")]
ConfigPath = Annotated[Path | None, Option(metavar="FILE", help="Settings, in TOML.")]
Endpoint = Annotated[
    str | None, Option(help="ipc://PATH or tcp://HOST:PORT.", show_default="a socket in ~/.edgetailor")
]
EngineChoice = Annotated[EngineName | None, Option(help="What runs the model.", show_default="auto")]
MethodChoice = Annotated[Method | None, Option(help="How to adapt.", show_default="default")]
StatePath = Annotated[
    Path | None,
    Option(metavar="DIR", help="Where labels and adapted weights are kept.", show_default="beside the socket"),
]
KeyPath = Annotated[Path | None, Option(metavar="FILE", help="An operator's key, for a daemon on the network.")]
ZoneTexts = Annotated[list[str] | None, Option(metavar="NAME=X,Y,W,H", help="A region, in pixels. May be repeated.")]
CameraName = Annotated[str | None, Option(metavar="NAME", help="One camera.", show_default="all")]


def connect(endpoint: str | None, key: Path | None, timeout: float) -> Client:
    try:
        return Client(endpoint, timeout, key)
    except ValueError as error:
        raise UserError(str(error)) from error


@contextmanager
def open_source(address: str, camera: str, zones: list[str] | None) -> Iterator[tuple["Source", "Zones"]]:
    from edgetailor_client.publisher.command import warn
    from edgetailor_client.publisher.sources import Source, SourceError
    from edgetailor_client.publisher.zones import OutsideFrame, parse_zones

    try:
        regions = parse_zones(camera, zones or [])
    except ValueError as error:
        raise UserError(str(error)) from error
    try:
        yield Source(address, warn), regions
    except (SourceError, OutsideFrame) as error:
        raise UserError(str(error)) from error
