"""Writes that survive a power cut, and locks."""

import fcntl
import os
from contextlib import ExitStack
from pathlib import Path

from edgetailor_models.errors import UserError


def write_durably(file: Path, content: bytes, keep_as: Path | None = None) -> None:
    """Whole or not at all, and readable only by this user. What was there before moves to `keep_as`."""
    partial = file.with_name(f"{file.name}.partial")
    try:
        with os.fdopen(os.open(partial, os.O_CREAT | os.O_WRONLY | os.O_TRUNC, 0o600), "wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
    except OSError:
        partial.unlink(missing_ok=True)
        raise
    if keep_as and file.exists():
        file.replace(keep_as)
    partial.replace(file)
    sync_folder(file.parent)


def make_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
        sync_folder(folder.parent)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def hold_lock(stack: ExitStack, file: Path, refusal: str) -> None:
    """Held until the stack closes or the process dies."""
    descriptor = os.open(file, os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW, 0o600)
    stack.callback(os.close, descriptor)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise UserError(refusal) from None
