"""A client's CURVE key file, as `edgetailor key` writes it."""

import json
import os
from pathlib import Path
from typing import NamedTuple

KEY_CHARACTERS = 40


class Key(NamedTuple):
    server: str  # the daemon's public key
    public: str
    secret: str

    @classmethod
    def read(cls, file: str | os.PathLike[str]) -> "Key":
        """Raises OSError or ValueError."""
        try:
            key = cls(**json.loads(Path(file).read_bytes()))
            if {len(part.encode()) for part in key} == {KEY_CHARACTERS}:
                return key
        except (TypeError, ValueError, AttributeError):
            pass
        raise ValueError(f"{file} is not a key file; make one with `edgetailor key`")

    def __repr__(self) -> str:
        return f"Key(public={self.public!r})"
