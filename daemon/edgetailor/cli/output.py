"""Terminal output in which users' text stays text."""

from collections.abc import Iterable

from edgetailor_client.text import printable


def say(text: str = "") -> None:
    print(printable(text), flush=True)


def print_table(header: list[str], rows: Iterable[Iterable[object]], text_columns: int = 1) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for index, title in enumerate(header):
        table.add_column(printable(title), justify="left" if index < text_columns else "right", overflow="fold")
    for row in rows:
        table.add_row(*(f"{cell:.1f}" if isinstance(cell, float) else printable(str(cell)) for cell in row))
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 200
    console.print(table)


def millions(macs: float) -> str:
    return f"{macs / 1e6:.1f} M"


def shares(counts: list[int]) -> str:
    return " ".join(f"{count / max(1, sum(counts)):.0%}" for count in counts)
