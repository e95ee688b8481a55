import math
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

from typer import Argument, Option

from edgetailor.cli.options import ZoneTexts, open_source
from edgetailor.cli.output import say
from edgetailor_models.errors import UserError

LONGEST_SIDE = 640
QUALITY = 92


def collect(
    source: Annotated[str, Argument(metavar="SOURCE", envvar="EDGETAILOR_SOURCE", help="Anything that publish takes.")],
    out: Annotated[Path, Option(metavar="DIR", help="Pictures are added to DIR/unsorted.")],
    zone: ZoneTexts = None,
    most: Annotated[int, Option(min=1, help="Stop after this many pictures.")] = 2000,
    minutes: Annotated[float, Option(min=0, help="Stop after this long.", show_default="Ctrl-C")] = math.inf,
) -> None:
    """Keep the varied frames of a video or a camera, to label with `review DIR`."""
    from PIL import Image

    from edgetailor_client.publisher.command import Trouble
    from edgetailor_client.publisher.newest import Newest
    from edgetailor_client.publisher.zones import as_pixels, cut_zones
    from edgetailor_models.data.collecting import Varied
    from edgetailor_models.data.folders import UNSORTED
    from edgetailor_models.data.preprocess import as_bytes

    with open_source(source, "", zone) as (opened, zones):
        choosers, kept, seen, folder = {name: Varied() for name in zones}, 0, 0, out / UNSORTED
        shots = Newest(opened, Trouble(f"{opened.name} is back")) if opened.is_live else opened.shots(paced=False)
        folder.mkdir(parents=True, exist_ok=True)
        began, first = time.time(), None
        with suppress(KeyboardInterrupt):
            for seen, shot in enumerate(shots, 1):
                moment = began + seen if opened.is_folder else shot.captured
                if kept >= most or moment - (first := first or moment) > 60 * minutes:
                    break
                if not any(chooser.wants(moment) for chooser in choosers.values()):
                    continue
                for name, frame in cut_zones(shot.develop(), zones).items():
                    pixels = as_bytes(as_pixels(frame))
                    if choosers[name].wants(moment) and choosers[name].keeps(pixels, moment):
                        (image := Image.fromarray(pixels)).thumbnail((LONGEST_SIDE, LONGEST_SIDE))
                        image.save(_free_file(out, folder, moment, name), quality=QUALITY)
                        kept += 1
    if not kept:
        raise UserError(f"{opened.name} gave no picture")
    say(f"Kept {kept:,} pictures of {seen:,} frames, in {folder}. Label them with: edgetailor review {out}")


def _free_file(out: Path, folder: Path, moment: float, zone: str) -> Path:
    """Named by its time, in UTC, so that `train` finds a class's pictures in order and can hold out a stretch."""
    while True:
        stamp = f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime(moment))}.{int(moment % 1 * 1000):03}"
        name = f"{stamp}{quote(zone.replace('/', '_', 1), safe='')[:100]}.jpg"
        if not any(out.glob(f"*/{name}")):
            return folder / name
        moment += 0.001
