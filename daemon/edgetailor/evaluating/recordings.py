"""A recording to replay, as moments: a stream file, a video or a folder, with whatever labels it has."""

import csv
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edgetailor.evaluating.replay import DEFAULT_FPS, NO_LABEL, Stream
from edgetailor_client.pictures import natural_key
from edgetailor_client.publisher.sources import Source
from edgetailor_client.publisher.zones import Zones, as_pixels, cut_zones
from edgetailor_models.data.reading import READING_ERRORS, read_example
from edgetailor_models.errors import UserError

SPAN_FORM = "write each line as START,END,LABEL or START,END,LABEL,ZONE, in seconds or as MM:SS"


class Moment(NamedTuple):
    camera: str
    seconds: float
    pixels: np.ndarray
    label: int = NO_LABEL  # for scoring only
    condition: int | None = None


class Span(NamedTuple):
    start: float
    end: float
    label: int
    zone: str


def stream_moments(stream: Stream, zones: Zones, fps: float | None) -> Iterator[Moment]:
    for index, image in enumerate(stream.images):
        label = NO_LABEL if stream.labels is None else int(stream.labels[index])
        condition = None if stream.condition is None else int(stream.condition[index])
        for camera, frame in cut_zones(image, zones).items():
            yield Moment(camera, (index + 1) / (fps or DEFAULT_FPS), as_pixels(frame), label, condition)


def folder_moments(
    source: Source, zones: Zones, fps: float | None, classes: list[str], say: Callable[[str], None]
) -> Iterator[Moment]:
    """A picture in a folder that is named for a class has that label. Those folders are merged, by file name."""

    def label_of(file: Path) -> int:
        return classes.index(file.parent.name) if file.parent.name in classes else NO_LABEL

    files = source.files()
    if any(label_of(file) != NO_LABEL for file in files):
        files.sort(key=lambda file: natural_key(file.name))
    for index, file in enumerate(files):
        try:
            pixels = as_pixels(read_example(file))
        except READING_ERRORS as error:
            say(f"skipping {file}: {error}")
            continue
        for camera, frame in cut_zones(pixels, zones).items():
            yield Moment(camera, (index + 1) / (fps or DEFAULT_FPS), as_pixels(frame), label_of(file))


def video_moments(source: Source, zones: Zones, fps: float | None) -> Iterator[Moment]:
    due = 0.0
    for shot in source.shots(paced=False):
        if (seconds := float(shot.name)) >= due - 1e-3:
            due = max(due + 1 / fps, seconds) if fps else 0.0
            for camera, frame in cut_zones(shot.develop(), zones).items():
                yield Moment(camera, seconds, as_pixels(frame))


def with_spans(moments: Iterator[Moment], spans: list[Span]) -> Iterator[Moment]:
    for moment in moments:
        zone = moment.camera.partition("/")[2]
        labels = [span.label for span in spans if span.start <= moment.seconds <= span.end and span.zone in ("", zone)]
        yield moment._replace(label=labels[-1]) if labels else moment


def read_spans(file: Path, classes: list[str], zones: Zones) -> list[Span]:
    try:
        lines = file.read_text("utf-8-sig").splitlines()
    except UnicodeError as error:
        raise UserError(f"{file} is not UTF-8 text; save it as UTF-8") from error
    spans, names = list[Span](), {"", *(camera.partition("/")[2] for camera in zones)}
    for number, row in enumerate(csv.reader(lines), 1):
        cells = [cell.strip() for cell in row]
        if not any(cells) or (not spans and cells[0].lower() == "start"):
            continue
        start, end, label, zone, *rest = [*cells, "", "", ""]
        if any(rest) or not all(re.fullmatch(r"(\d+:){0,2}\d+(\.\d*)?", each) for each in (start, end)):
            raise UserError(f"{file}, line {number}: {SPAN_FORM}")
        if label not in classes or zone not in names:
            raise UserError(
                f"{file}, line {number}: there is no {f'zone {zone!r}' if label in classes else f'class {label!r}'}"
            )
        spans.append(Span(_seconds(start), _seconds(end), classes.index(label), zone))
    return spans


def _seconds(text: str) -> float:
    return sum(float(part) * 60**place for place, part in enumerate(reversed(text.split(":"))))
