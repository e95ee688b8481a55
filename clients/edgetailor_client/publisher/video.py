"""The one reader for video: every frame that can be decoded, on a clock that only goes forward."""

from collections.abc import Callable, Iterator
from typing import Any

import av
import numpy as np

LONGEST_STEP = 10.0  # seconds; past that, the file's clock has jumped
USUAL_RATE = 25
MISSING_SECONDS = 1.0


def timed_frames(container: Any, is_live: bool, say: Callable[[str], None]) -> Iterator[tuple[float, Any]]:
    """Each with its seconds since the first. `say` is told of whatever was skipped."""
    stream = container.streams.best("video")
    if not is_live:
        stream.thread_type = "AUTO"  # it holds frames back, which a live source can't afford
    usual = 1 / float(stream.guessed_rate or stream.average_rate or USUAL_RATE)
    seconds, before, count, damage = 0.0, None, 0, list[str]()
    for frame in _frames(container, stream, is_live, damage):
        step = None if frame.time is None or before is None else frame.time - before
        if count:
            seconds += step if step is not None and 0 < step <= max(LONGEST_STEP, 2 * usual) else usual
        before, count = frame.time, count + 1
        yield seconds, frame
    promised = (stream.duration or 0) * (stream.time_base or 0) or (container.duration or 0) / av.time_base
    is_cut_off = stream.frames > count and promised > seconds + usual + min(MISSING_SECONDS, promised / 10)
    if (
        count
        and not is_live
        and (is_cut_off or container.format.name.startswith("matroska") * promised > 1.1 * seconds + 2)
    ):
        say(f"is cut off: {count:,} frames could be read, which is {seconds:.1f} s of {float(promised):.1f}")
    elif count and damage and not is_live:
        say(f"is damaged in {len(damage):,} places ({damage[0]}), which were skipped")


def upright_pixels(frame: Any) -> np.ndarray:
    return np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))


def _frames(container: Any, stream: Any, is_live: bool, damage: list[str]) -> Iterator[Any]:
    def decoded(packet: Any) -> list[Any]:
        try:
            return stream.decode(packet)
        except av.FFmpegError as error:  # one spoilt packet doesn't end a video
            damage.extend([error.strerror or ""] * (not is_live))
            return []

    try:
        for packet in container.demux(stream):
            yield from decoded(packet)
    except av.FFmpegError as error:
        if is_live:
            raise
        damage.append(error.strerror or "")
        yield from decoded(None)
