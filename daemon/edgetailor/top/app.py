"""`edgetailor top`."""

import threading
from collections import deque
from typing import ClassVar

from rich.text import Text
from textual.app import App, ComposeResult
from textual.binding import BindingType
from textual.containers import Horizontal, VerticalScroll
from textual.message import Message as Post
from textual.widgets import Static

from edgetailor.top import panels
from edgetailor_client import Client, EdgetailorError
from edgetailor_client.protocol import Message
from edgetailor_client.text import printable

REFRESH_SECONDS = 1.0
RATE_HISTORY = 60
TITLES = {
    "budgets": "budgets",
    "board": "board",
    "exits": "exits",
    "cameras": "cameras",
    "classes": "classes seen · tail buffer",
    "events": "learner",
}


class Polled(Post):
    def __init__(self, outcome: Message | EdgetailorError) -> None:
        super().__init__()
        self.outcome = outcome


class Top(App[None]):
    ENABLE_COMMAND_PALETTE = False
    AUTO_FOCUS = None
    BINDINGS: ClassVar[list[BindingType]] = [("q", "quit"), ("ctrl+c", "quit")]
    CSS = """
    Screen { background: #101214; }
    VerticalScroll { border: round #4a5560; border-title-color: #76b900; border-title-style: bold;
                     scrollbar-size-vertical: 1; scrollbar-color: #4a5560; scrollbar-background: #101214; }
    VerticalScroll:focus { border: round #76b900; }
    #headline, #footer { height: 1; text-wrap: nowrap; text-overflow: ellipsis; }
    #gauges { height: 6; }
    #budgets-box { width: 5fr; } #board-box { width: 4fr; } #exits-box { width: 3fr; }
    #cameras-box { height: auto; min-height: 4; max-height: 35%; }
    #lower { height: 1fr; }
    #classes-box { width: 4fr; } #events-box { width: 5fr; }
    .absent VerticalScroll { opacity: 45%; }
    """

    def __init__(self, client: Client) -> None:
        super().__init__()
        self._client, self._stopping = client, threading.Event()
        self._poller = threading.Thread(target=self._poll, daemon=True)
        self._rates: dict[str, deque[float]] = {}

    def compose(self) -> ComposeResult:
        yield Static(id="headline")
        yield Horizontal(_box("budgets"), _box("board"), _box("exits"), id="gauges")
        yield _box("cameras")
        yield Horizontal(_box("classes"), _box("events"), id="lower")
        yield Static(id="footer")

    def on_mount(self) -> None:
        self._poller.start()

    def on_unmount(self) -> None:
        self._stopping.set()
        self._poller.join()

    def on_polled(self, polled: Polled) -> None:
        status = polled.outcome
        self.screen.set_class(isinstance(status, EdgetailorError), "absent")
        if isinstance(status, EdgetailorError):
            self._panel("footer").update(Text(printable(f" Waiting: {status}"), panels.WARM))
            return
        self._rates = {name: self._rates.get(name, deque(maxlen=RATE_HISTORY)) for name in status["cameras"]}
        for name, camera in status["cameras"].items():
            self._rates[name].append(camera["fps"])
        width = {name: self._panel(name).size.width for name in TITLES}
        trouble = Text(printable(f" {'; '.join(status['problems'])}"), f"bold {panels.BAD}")
        for name, content in {
            "headline": panels.headline(status),
            "budgets": panels.budgets(status, width["budgets"]),
            "board": panels.board(status, width["board"]),
            "exits": panels.exits(status, width["exits"], 4),
            "cameras": panels.cameras(status, dict(self._rates), width["cameras"]),
            "classes": panels.classes(status, width["classes"]),
            "events": panels.events(status),
            "footer": trouble
            if status["problems"]
            else Text(" No problems.   tab: next panel   ↑↓: scroll   q: quit", panels.DIM),
        }.items():
            self._panel(name).update(content)  # type: ignore[arg-type]

    def _poll(self) -> None:
        while not self._stopping.is_set():
            try:
                self.post_message(Polled(self._client.status()))
            except EdgetailorError as error:
                self.post_message(Polled(error))
            self._stopping.wait(REFRESH_SECONDS)

    def _panel(self, name: str) -> Static:
        return self.query_one(f"#{name}", Static)


def _box(name: str) -> VerticalScroll:
    box = VerticalScroll(Static(id=name), id=f"{name}-box")
    box.border_title = TITLES[name]
    return box
