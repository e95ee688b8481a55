"""The publisher's command line, and its loop."""

import argparse
import json
import math
import os
import sys
import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from edgetailor_client.client import Client
from edgetailor_client.errors import Dropped, EdgetailorError, Forbidden, Timeout
from edgetailor_client.protocol import MAX_CAMERA_NAME, Result
from edgetailor_client.publisher.newest import Newest
from edgetailor_client.publisher.sources import Shot, Source, SourceError, pixels_of_file
from edgetailor_client.text import printable

TIMEOUT_SECONDS = 5.0
LINES_AN_HOUR = 30
SOURCE_HELP = "0 or /dev/video0, csi:0, rtsp://..., a video or a folder; else $EDGETAILOR_SOURCE, which ps can't see"


class Region(NamedTuple):
    left: int
    top: int
    width: int
    height: int

    def cut(self, frame: np.ndarray | bytes) -> np.ndarray:
        pixels = pixels_of_file(frame) if isinstance(frame, bytes) else frame
        part = np.atleast_2d(pixels)[self.top : self.top + self.height, self.left : self.left + self.width]
        if part.shape[:2] != (self.height, self.width):
            raise SourceError(f"--roi reaches outside the frame, which is {'x'.join(map(str, pixels.shape[1::-1]))}")
        return part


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
                print(printable(trouble or self._recovery), file=sys.stderr, flush=True)


def main(arguments: list[str], program: str) -> None:
    options = _parse(arguments, program)
    try:
        with Client(options.endpoint, TIMEOUT_SECONDS, options.key) as client:
            sys.exit(_publish(Source(options.source), client, options))
    except (KeyboardInterrupt, BrokenPipeError):
        os._exit(0)  # the reading thread may be deep in FFmpeg
    except (SourceError, EdgetailorError, OSError, ValueError) as error:
        sys.exit(f"{program}: {printable(str(error))}")


def _publish(source: Source, client: Client, options: argparse.Namespace) -> int:
    """Returns 1 if any file was refused."""
    every = source.is_folder or (options.every_frame and not source.is_live)
    shots = source.shots(paced=False) if every else Newest(source, Trouble(f"{source.name} is back"))
    trouble, failed = Trouble("the daemon is answering again"), False
    for shot in _capped(shots, options.fps):
        try:
            frame = shot.develop()
            result = client.classify(
                options.roi.cut(frame) if options.roi else frame, options.camera, captured=shot.captured
            )
        except (Timeout, Dropped, Forbidden) as error:
            if not source.is_live and not isinstance(error, Dropped):
                raise
            trouble(str(error))
        except Exception as error:  # Pillow and NumPy raise many kinds on a damaged file
            if not source.is_folder:
                raise
            print(printable(f"{shot.name}: {error}"), file=sys.stderr)
            failed = True
        else:
            trouble(None)
            if not options.quiet:
                print(_line(shot, result, options), flush=True)
    return int(failed)


def _capped(shots: Iterator[Shot], fps: float) -> Iterator[Shot]:
    """It waits before taking a frame, not after, so the frame is the newest."""
    due = time.monotonic()
    for shot in shots:
        yield shot
        due = max(due + 1 / fps, time.monotonic())
        time.sleep(max(0.0, due - time.monotonic()))


def _line(shot: Shot, result: Result, options: argparse.Namespace) -> str:
    if options.json:
        place = {"file" if isinstance(shot.name, str) else "seconds": shot.name}
        return json.dumps({"camera": options.camera, **place, "captured": shot.captured, **result._asdict()})
    where = shot.name if isinstance(shot.name, str) else f"{shot.name:8.2f} s"
    return printable(f"{where}  {result.label}  {result.confidence:.0%}{'  unknown' * result.unknown}")


def _parse(arguments: list[str], program: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(program, description="Send frames to an edgetailor daemon, and print the results.")
    add, environment = parser.add_argument, os.environ.get
    add("source", metavar="SOURCE", nargs="?", default=environment("EDGETAILOR_SOURCE"), help=SOURCE_HELP)
    add("--endpoint", metavar="E", help="the daemon's; else $EDGETAILOR_ENDPOINT, else its default socket")
    add("--key", metavar="FILE", help="for a daemon on the network; else $EDGETAILOR_KEY")
    add("--camera", metavar="NAME", default="default", help="each name adapts on its own")
    add("--fps", type=float, default=math.inf, help="send at most this many frames a second")
    add("--roi", metavar="X,Y,W,H", type=_region, help="send only this region, in pixels from the top left")
    add("--every-frame", action="store_true", help="for a video file: skip none, and go as fast as the daemon can")
    add("--json", action="store_true", help="print a JSON object a line")
    add("--quiet", action="store_true", help="print no results")
    options, strays = parser.parse_known_args(arguments)
    if strays:  # argparse would quote them, and one may be an address
        parser.error(f"{len(strays)} of the arguments are not understood; put a SOURCE that has spaces in quotes")
    if not options.source:
        parser.error("give a SOURCE")
    if not options.fps > 0:
        parser.error("--fps must be above 0")
    if not 0 < len(options.camera) <= MAX_CAMERA_NAME:
        parser.error(f"--camera must have 1 to {MAX_CAMERA_NAME} characters")
    return options


def _region(text: str) -> Region:
    numbers = [part.strip() for part in text.split(",")]
    if len(numbers) != 4 or not all(map(str.isdecimal, numbers)) or not all(map(int, numbers[2:])):
        raise argparse.ArgumentTypeError("write it as X,Y,WIDTH,HEIGHT, in whole pixels")
    return Region(*map(int, numbers))
