from typing import Any

from edgetailor_client.errors import BadMessage
from edgetailor_client.protocol import Message

REQUIRED = object()
TYPE_NAMES = {int: "an integer", str: "a string", bool: "a boolean", dict: "a map"}


def field(header: Message, name: str, kind: type, default: Any = REQUIRED) -> Any:
    value = header.get(name)
    if value is None and default is not REQUIRED:
        return default
    if type(value) is not kind:
        raise BadMessage(f"{name} must be {TYPE_NAMES[kind]}")
    return value
