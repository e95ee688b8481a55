"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from edgetailor.method import Method

BundlePath = Annotated[Path, Argument(metavar="BUNDLE", help="A folder made by train or import.")]
DataPath = Annotated[Path, Argument(metavar="DATA", help="A folder that holds one folder of images a class.")]
OutPath = Annotated[Path, Option(metavar="BUNDLE", help="The bundle folder to make.")]
Arch = Annotated[str, Option(metavar="NAME", help="mafdnet, mafdnet-tiny or resnet20.")]
ConfigPath = Annotated[Path | None, Option(metavar="FILE", help="Settings, in TOML.")]
Endpoint = Annotated[
    str | None, Option(help="ipc://PATH or tcp://HOST:PORT.", show_default="a socket in ~/.edgetailor")
]
MethodChoice = Annotated[Method | None, Option(help="How to adapt.", show_default="default")]
