"""The edgetailor SDK."""

from edgetailor_client.client import Client, Pending
from edgetailor_client.errors import (
    BadFrame,
    BadMessage,
    EdgetailorError,
    FrameExpired,
    InternalError,
    Timeout,
    TooLarge,
    UndecodableImage,
    UnknownLabel,
    UnsupportedVersion,
)
from edgetailor_client.protocol import Result

__all__ = [
    "BadFrame",
    "BadMessage",
    "Client",
    "EdgetailorError",
    "FrameExpired",
    "InternalError",
    "Pending",
    "Result",
    "Timeout",
    "TooLarge",
    "UndecodableImage",
    "UnknownLabel",
    "UnsupportedVersion",
]
