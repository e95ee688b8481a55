"""The wire format, as docs/protocol.md specifies it."""

from typing import Any, NamedTuple

import msgpack

from edgetailor_client.errors import BadMessage, EdgetailorError, TooLarge, error_for

VERSION = 1

MAX_HEADER_BYTES = 4096
MAX_PAYLOAD_BYTES = 128 * 2**20
LARGEST_DIRECT = 400_000  # a whole message; Linux allows a little more by default
MAX_PIXELS = 64_000_000
MAX_CAMERA_NAME = 128

Message = dict[str, Any]


class Result(NamedTuple):
    frame_id: int
    label: str
    class_id: int
    confidence: float
    exit: int
    model_version: int
    steady_label: str
    steady_class_id: int
    unknown: bool
    cut_short: bool
    reused: bool  # the frame showed no change, so this is the answer to the camera's frame before

    @classmethod
    def of(cls, fields: Message) -> "Result":
        return cls._make(map(fields.get, cls._fields))


class Notice(NamedTuple):
    """An item of the results feed."""

    camera: str
    result: Result
    captured: float | None
    changed: bool  # `steady_label` differs from that of the camera's frame before
    rare: bool  # `label` is a class that this camera seldom sees
    missed: int  # notices lost before this one, because the subscriber fell behind


class Event(NamedTuple):
    """A stay of one label on one camera."""

    id: int
    camera: str
    label: str
    start: float  # Unix time
    end: float | None  # None while it goes on
    confidence: float
    model_version: int
    snapshot: str | None  # a path on the daemon's machine
    answered: str  # the model's own label, which differs once an operator has corrected it

    @classmethod
    def of(cls, fields: Message) -> "Event":
        return cls._make(map(fields.get, cls._fields))


def pack_request(request_id: int, op: str, fields: Message) -> bytes:
    return msgpack.packb({"v": VERSION, "id": request_id, "op": op, **fields})


def pack_reply(request_id: int | None, result: Message) -> bytes:
    return msgpack.packb({"v": VERSION, "id": request_id, "result": result})


def pack_error(request_id: int | None, error: EdgetailorError) -> bytes:
    return msgpack.packb({"v": VERSION, "id": request_id, "error": describe(error)})


def describe(error: EdgetailorError) -> Message:
    return {"code": error.code, "message": str(error).encode(errors="backslashreplace").decode()}


def unpack(data: bytes | memoryview) -> Message:
    try:
        message = msgpack.unpackb(data)
    except (ValueError, TypeError, msgpack.UnpackException) as error:
        raise BadMessage("the header is not valid msgpack") from error
    if type(message) is not dict:
        raise BadMessage("the header must be a msgpack map")
    return message


def result_of(reply: Message) -> Message:
    if "error" in reply:
        raise error_for(reply["error"]["code"], reply["error"]["message"])
    return reply["result"]


def check_payload_size(size: int) -> None:
    if size > MAX_PAYLOAD_BYTES:
        raise TooLarge(f"the frame takes {size:,} bytes, and the limit is {MAX_PAYLOAD_BYTES:,}")
