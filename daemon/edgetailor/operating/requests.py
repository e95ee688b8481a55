"""The fields of each command on the control socket."""

from collections.abc import Callable
from typing import Any, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from edgetailor.messages import GalleryKind
from edgetailor_client.errors import BadMessage
from edgetailor_client.protocol import MAX_CAMERA_NAME, Message
from edgetailor_models.errors import first_problem


class Request(BaseModel):
    model_config = ConfigDict(strict=True, defer_build=True)


class ForCamera(Request):
    camera: str | None = None


class ForFrame(Request):
    frame_id: int = Field(ge=0, lt=2**63)
    was: str | None = None  # if given, the change is refused unless this is the frame's label now; nil for none


class Correct(ForFrame):
    label: str
    new: bool = False
    # A caller that still has a frame which the daemon has let go may send it along.
    camera: str = Field(default="default", min_length=1, max_length=MAX_CAMERA_NAME)
    answered: str = ""
    payload: bytes | None = None  # an .npy file


class ListEvents(ForCamera):
    label: str | None = None
    since: float | None = None
    past: list[float] | None = Field(default=None, min_length=2, max_length=2)
    newest_first: bool = False
    changed_after: int | None = Field(default=None, ge=0, lt=2**63)
    limit: int = Field(default=1000, ge=0, le=5000)


class Gallery(Request):
    camera: str
    kind: GalleryKind = "worth"
    limit: int = Field(default=200, ge=0)


class ListLabels(ForCamera):
    before: int | None = None


class Reload(Request):
    bundle: str | None = None


class SetBudget(Request):
    set: dict[str, Any] | None = None


class Purge(Request):
    labels: bool | None = None


def checked(command: Callable[[Any], Message]) -> Callable[[Message], Message]:
    """Gives a command the header as the type that its `request` is declared to have."""

    def run(header: Message) -> Message:
        try:
            request = get_type_hints(command)["request"].model_validate(header)
        except ValidationError as error:
            raise BadMessage(first_problem(error)) from error
        return command(request)

    return run
