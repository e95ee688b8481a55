"""The edgetailor SDK. The asyncio client is in `edgetailor_client.aio`."""

from edgetailor_client.client import Client, Pending
from edgetailor_client.errors import (
    BadFrame,
    BadMessage,
    Dropped,
    EdgetailorError,
    Forbidden,
    FrameExpired,
    InternalError,
    Refused,
    Timeout,
    TooLarge,
    UndecodableImage,
    UnknownLabel,
    UnsupportedVersion,
)
from edgetailor_client.feed import Feed
from edgetailor_client.protocol import Event, Notice, Result

__all__ = [
    "BadFrame",
    "BadMessage",
    "Client",
    "Dropped",
    "EdgetailorError",
    "Event",
    "Feed",
    "Forbidden",
    "FrameExpired",
    "InternalError",
    "Notice",
    "Pending",
    "Refused",
    "Result",
    "Timeout",
    "TooLarge",
    "UndecodableImage",
    "UnknownLabel",
    "UnsupportedVersion",
]
