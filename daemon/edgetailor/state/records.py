"""The format of every state file: a line that names it, a SHA-256, then msgpack in which arrays are an extension."""

import hashlib
import io
from typing import Any

import msgpack
import numpy as np

MAGIC = b"edgetailor state "
FORMAT = b"1"
ARRAY = 1
DIGEST_BYTES = 32


class Damaged(ValueError):
    pass


class Newer(ValueError):
    pass


def pack_record(content: Any) -> bytes:
    body = msgpack.packb(content, default=_pack_array)
    return b"".join([MAGIC, FORMAT, b"\n", hashlib.sha256(body).digest(), body])


def check_record(record: bytes) -> memoryview:
    start = record.find(b"\n", 0, 64) + 1
    version = record[len(MAGIC) : max(0, start - 1)]
    if not record.startswith(MAGIC) or not version.isdigit():
        raise Damaged("is damaged")
    if version != FORMAT:
        raise Newer(f"has format {version.decode()}, from a later release")
    body = memoryview(record)[start + DIGEST_BYTES :]
    if hashlib.sha256(body).digest() != record[start : start + DIGEST_BYTES]:
        raise Damaged("is damaged")
    return body


def unpack_record(record: bytes) -> Any:
    return msgpack.unpackb(check_record(record), ext_hook=lambda _, data: np.lib.format.read_array(io.BytesIO(data)))


def _pack_array(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    np.lib.format.write_array(stream := io.BytesIO(), value, allow_pickle=False)
    return msgpack.ExtType(ARRAY, stream.getvalue())
