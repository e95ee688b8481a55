"""Terminal output in which users' text stays text."""

import sys
import time
from collections.abc import Iterable
from typing import TypeVar
from unicodedata import combining, east_asian_width

from edgetailor_client.text import printable

Item = TypeVar("Item")


def say(text: str = "") -> None:
    print(printable(text), flush=True)


def tracked(items: Iterable[Item], description: str) -> Iterable[Item]:
    if not sys.stderr.isatty():
        return items
    from rich.console import Console
    from rich.progress import track

    return track(items, description, console=Console(stderr=True), transient=True)


def print_table(header: list[str], rows: Iterable[Iterable[object]], text_columns: int = 1) -> None:
    """Without rich, which would take a sixth of the time that `status` may."""
    lines = [
        [f"{cell:.1f}" if isinstance(cell, float) else printable(str(cell)) for cell in row] for row in (header, *rows)
    ]
    widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]
    print()
    for line in (lines[0], ["-" * width for width in widths], *lines[1:]):
        gaps = [" " * (width - _width(cell)) for cell, width in zip(line, widths, strict=True)]
        cells = enumerate(zip(line, gaps, strict=True))
        print("  ".join(cell + gap if index < text_columns else gap + cell for index, (cell, gap) in cells).rstrip())
    print()


def _width(text: str) -> int:
    return sum(2 if east_asian_width(character) in "WF" else not combining(character) for character in text)


def clock(moment: float) -> str:
    """A camera chooses its frames' times, so they may be anything."""
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(min(max(moment, 0), 1e11)))


def millions(macs: float) -> str:
    return f"{macs / 1e6:.1f} M"


def shares(counts: list[int]) -> str:
    return " ".join(f"{count / max(1, sum(counts)):.0%}" for count in counts)
