"""What the page asks of whatever it is labelling: a running daemon, or a folder."""

from typing import Protocol

from pydantic import BaseModel, ConfigDict

from edgetailor_client.protocol import Message


class Change(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")

    id: str
    label: str | None  # None removes it
    was: str | None  # as the page last saw it; if that is out of date, the change is refused
    new: bool = False


class Desk(Protocol):
    def state(self) -> Message:
        """The classes, the views, the cameras, and a line of summary."""

    def items(self, view: str, camera: str, after: str) -> Message:
        """`groups`, each a `title` and its `items`; and `next`, to give as `after` for more."""

    def picture(self, item_id: str) -> bytes:
        """A JPEG."""

    def change(self, change: Change) -> None:
        """Making the same one twice is harmless."""
