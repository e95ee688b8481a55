"""The format of every state file: a line that names it, a SHA-256, then msgpack in which arrays are an extension."""

import hashlib
import io
from typing import Any

import msgpack
import numpy as np

MAGIC = b"edgetailor state "
FORMAT = 2
ARRAY = 1
DIGEST_BYTES = 32


class Damaged(ValueError):
    pass


class Newer(ValueError):
    pass


def pack_record(content: Any) -> bytes:
    body = msgpack.packb(content, default=_pack_array)
    digest = hashlib.sha256(_first_line(FORMAT))
    digest.update(body)
    return b"".join([_first_line(FORMAT), digest.digest(), body])


def format_of(record: bytes) -> int:
    line = record[:64].partition(b"\n")
    version = line[0].removeprefix(MAGIC)
    if not (record.startswith(MAGIC) and line[1] and version.isdigit()):
        raise Damaged("is damaged")
    if int(version) > FORMAT:
        raise Newer(f"has format {version.decode()}, from a later release")
    return int(version)


def unpack_record(record: bytes) -> Any:
    first_line = _first_line(format_of(record))
    body = memoryview(record)[len(first_line) + DIGEST_BYTES :]
    # Format 1's digest left the first line out.
    digest = hashlib.sha256(b"" if format_of(record) == 1 else first_line)
    digest.update(body)
    if not record.startswith(first_line + digest.digest()):
        raise Damaged("is damaged")
    return msgpack.unpackb(body, ext_hook=lambda _, data: np.lib.format.read_array(io.BytesIO(data)))


def _first_line(version: int) -> bytes:
    return b"%s%d\n" % (MAGIC, version)


def _pack_array(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    np.lib.format.write_array(stream := io.BytesIO(), value, allow_pickle=False)
    return msgpack.ExtType(ARRAY, stream.getvalue())
