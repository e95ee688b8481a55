"""Operators' labels on disk, one file each."""

import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edgetailor.state.records import pack_record, unpack_record
from edgetailor_client.errors import Refused
from edgetailor_models.runtime.files import make_folder, sync_folder, write_durably

PROBE_BYTES = 4096


class Label(NamedTuple):
    """The class goes by name and the frame in its sensor's units, so it outlives the bundle it was given under."""

    frame_id: int
    camera: str
    label: str
    answered: str  # what the model had said
    values: np.ndarray
    given: float  # Unix time
    is_added: bool = False  # an operator made the class, so a bundle that lacks it is to learn it


class LabelStore:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        make_folder(folder)
        self._delete_unfinished()
        files = [file for file in folder.iterdir() if file.suffix == ".label" and file.stem.isdigit()]
        self._sizes = {int(file.stem): file.stat().st_size for file in files}
        self._unreadable: dict[int, str] = {}
        self._write_error: str | None = None

    def __len__(self) -> int:
        return len(self._sizes)

    def __contains__(self, frame_id: int) -> bool:
        return frame_id in self._sizes

    def ids(self) -> frozenset[int]:
        return frozenset(self._sizes.copy())

    @property
    def first_free_id(self) -> int:
        """From the clock, so that a label for an earlier run can't land on another frame. The clock may go back."""
        return max(time.time_ns() // 1000, max(self._sizes, default=0) + 10**9)

    def save(self, label: Label, most_bytes: float) -> None:
        """Returns once the label would survive a power cut."""
        record = pack_record(label._asdict())
        if label.frame_id not in self._sizes and sum(self._sizes.values()) + len(record) > most_bytes:
            raise Refused("the label store is full; raise max_labels_mb, or export the labels and `purge --labels`")
        try:
            make_folder(self._folder)
            write_durably(self._file(label.frame_id), record)
        except OSError as error:
            self._write_error = f"labels cannot be saved in {self._folder} ({error.strerror})"
            raise Refused(f"the label was not taken: {self._write_error}") from error
        self._sizes[label.frame_id], self._write_error = len(record), None

    def get(self, frame_id: int) -> Label | None:
        """A file that can't be read is left where it is, and reported."""
        if frame_id in self._sizes:
            try:
                label = Label(**unpack_record(self._file(frame_id).read_bytes()))
                self._unreadable.pop(frame_id, None)
                return label
            except (OSError, ValueError) as error:
                self._unreadable[frame_id] = f"{self._file(frame_id)} {getattr(error, 'strerror', error)}"
        return None

    def newest_first(self, before: float = np.inf) -> Iterator[Label]:
        return filter(None, map(self.get, sorted((each for each in self._sizes.copy() if each < before), reverse=True)))

    def delete(self, *frame_ids: int) -> None:
        for frame_id in frame_ids:
            self._file(frame_id).unlink(missing_ok=True)
            self._sizes.pop(frame_id, None)
            self._unreadable.pop(frame_id, None)
        if frame_ids:
            sync_folder(self._folder)

    def delete_all(self) -> None:
        self._delete_unfinished()
        self.delete(*self._sizes)

    def recheck(self) -> list[Label]:
        """Tries again whatever failed. Returns the labels that can be read now."""
        if self._write_error:
            with suppress(OSError):
                make_folder(self._folder)
                write_durably(probe := self._folder / "probe.partial", bytes(PROBE_BYTES))
                probe.unlink()
                self._write_error = None
        return list(filter(None, map(self.get, list(self._unreadable))))

    def problems(self) -> list[str]:
        unreadable = list(self._unreadable.copy().values())
        found = [f"{len(unreadable)} of the labels cannot be used: {unreadable[0]}"] if unreadable else []
        return [*found, self._write_error] if self._write_error else found

    def _delete_unfinished(self) -> None:
        """A kill can leave a frame whose label was never acknowledged."""
        for file in self._folder.glob("*.partial"):
            file.unlink()

    def _file(self, frame_id: int) -> Path:
        return self._folder / f"{frame_id:020}.label"
