"""The fields of each command on the control socket."""

from collections.abc import Callable
from typing import Any, get_type_hints

from pydantic import BaseModel, ConfigDict, ValidationError

from edgetailor_client.errors import BadMessage
from edgetailor_client.protocol import Message
from edgetailor_models.errors import first_problem


class Request(BaseModel):
    model_config = ConfigDict(strict=True, defer_build=True)


class ForCamera(Request):
    camera: str | None = None


class ForFrame(Request):
    frame_id: int


class Correct(ForFrame):
    label: str


class Gallery(Request):
    camera: str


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
