"""The publisher's command line, and its loop."""

import argparse
import json
import math
import os
import sys
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

from edgetailor_client.client import Client
from edgetailor_client.errors import Dropped, EdgetailorError, Forbidden, Timeout
from edgetailor_client.protocol import Result
from edgetailor_client.publisher.newest import Newest
from edgetailor_client.publisher.sources import Shot, Source, SourceError
from edgetailor_client.publisher.zones import Frame, Region, cut_zones, parse_zones
from edgetailor_client.text import printable

TIMEOUT_SECONDS = 5.0
LINES_AN_HOUR = 30
SOURCE_HELP = (
    "0 or /dev/video0, csi:0, rtsp://..., http://..., a video or a folder; else $EDGETAILOR_SOURCE, which ps can't see"
)


class Once(argparse.Action):
    def __call__(
        self, parser: argparse.ArgumentParser, options: argparse.Namespace, value: Any, flag: str | None = None
    ) -> None:
        if self.dest in (given := vars(options).setdefault("given", set())):
            parser.error(f"{flag} is given more than once{'; for several regions, use --zone' * (flag == '--roi')}")
        given.add(self.dest)
        setattr(options, self.dest, value)


class Trouble:
    """Says when a trouble starts and ends, rather than at every frame."""

    def __init__(self, recovery: str) -> None:
        self._recovery = recovery
        self._current: str | None = None
        self._hour, self._lines = 0, 0

    def __call__(self, trouble: str | None) -> None:
        if trouble != self._current:
            hour, self._current = int(time.monotonic() / 3600), trouble
            self._hour, self._lines = hour, self._lines + 1 if hour == self._hour else 1
            if self._lines <= LINES_AN_HOUR:
                warn(trouble or self._recovery)


def warn(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def main(arguments: list[str], program: str) -> None:
    options = _parse(arguments, program)
    try:
        with Client(options.endpoint, TIMEOUT_SECONDS, options.key) as client:
            sys.exit(_publish(Source(options.source, warn), client, options))
    except (KeyboardInterrupt, BrokenPipeError):
        os._exit(0)  # the reading thread may be deep in FFmpeg
    except (SourceError, EdgetailorError, OSError, ValueError) as error:
        sys.exit(f"{program}: {printable(str(error))}")


def _publish(source: Source, client: Client, options: argparse.Namespace) -> int:
    """Returns 1 if any file was refused."""
    every = source.is_folder or (options.every_frame and not source.is_live)
    shots = source.shots(paced=False) if every else Newest(source, Trouble(f"{source.name} is back"), options.fps)
    trouble, failed = Trouble("the daemon is answering again"), False
    for shot in _capped(shots, options.fps):
        try:
            results = _classify(client, cut_zones(shot.develop(), options.zones), shot.captured)
        except (Timeout, Dropped, Forbidden) as error:
            if not source.is_live and not isinstance(error, Dropped):
                raise
            trouble(str(error))
        except Exception as error:  # Pillow and NumPy raise many kinds on a damaged file
            if not source.is_folder:
                raise
            warn(f"{shot.name}: {error}")
            failed = True
        else:
            trouble(None)
            if not options.quiet:
                print(*(_line(shot, *each, options) for each in results.items()), sep="\n", flush=True)
    return int(failed)


def _classify(client: Client, frames: dict[str, Frame], captured: float) -> dict[str, Result]:
    """Zones are in flight together, so the daemon can take them as a batch."""
    *others, (last, frame) = frames.items()
    pending = {camera: client.submit(each, camera, captured=captured) for camera, each in others}
    result = client.classify(frame, last, captured=captured)
    return {camera: each.result() for camera, each in pending.items()} | {last: result}


def _capped(shots: Iterator[Shot], fps: float) -> Iterator[Shot]:
    """It waits before taking a frame, not after, so the frame is the newest."""
    due = time.monotonic()
    for shot in shots:
        yield shot
        due = max(due + 1 / fps, time.monotonic())
        time.sleep(max(0.0, due - time.monotonic()))


def _line(shot: Shot, camera: str, result: Result, options: argparse.Namespace) -> str:
    if options.json:
        place = {"file" if isinstance(shot.name, str) else "seconds": shot.name}
        return json.dumps({"camera": camera, **place, "captured": shot.captured, **result._asdict()})
    where = shot.name if isinstance(shot.name, str) else f"{shot.name:8.2f} s"
    return printable(
        f"{where}{f'  {camera}' * bool(options.zone)}  "
        f"{result.label}  {result.confidence:.0%}{'  unknown' * result.unknown}"
    )


def _parse(arguments: list[str], program: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(program, description="Send frames to an edgetailor daemon, and print the results.")
    add, flag, environment = partial(parser.add_argument, action=Once), parser.add_argument, os.environ.get
    flag("source", metavar="SOURCE", nargs="?", default=environment("EDGETAILOR_SOURCE"), help=SOURCE_HELP)
    add("--endpoint", metavar="E", help="the daemon's; else $EDGETAILOR_ENDPOINT, else its default socket")
    add("--key", metavar="FILE", help="for a daemon on the network; else $EDGETAILOR_KEY")
    add("--camera", metavar="NAME", default="default", help="each name adapts on its own")
    add("--fps", type=float, default=math.inf, help="send at most this many frames a second")
    add("--roi", metavar="X,Y,W,H", help="send only this region, in pixels from the top left")
    flag("--zone", metavar="NAME=X,Y,W,H", action="append", default=[], help="a region, as the camera CAMERA/NAME")
    flag("--every-frame", action="store_true", help="for a video file: skip none, and go as fast as the daemon can")
    flag("--json", action="store_true", help="print a JSON object a line")
    flag("--quiet", action="store_true", help="print no results")
    options, strays = parser.parse_known_args(arguments)
    if strays:  # argparse would quote them, and one may be an address
        parser.error(f"{len(strays)} of the arguments are not understood; put a SOURCE that has spaces in quotes")
    if not options.source:
        parser.error("give a SOURCE")
    if not options.fps > 0:
        parser.error("--fps must be above 0")
    if not options.camera:
        parser.error("--camera needs a name")
    if options.roi and options.zone:
        parser.error("give either --roi or --zone")
    try:
        options.zones = parse_zones(options.camera, options.zone, Region.parse(options.roi) if options.roi else None)
    except ValueError as error:
        parser.error(printable(str(error)))
    return options
