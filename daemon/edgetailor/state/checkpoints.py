"""One bundle's adapted state on disk: three files a camera, and the weights that they name."""

import errno
import hashlib
import itertools
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from edgetailor.state.migration import upgrade_memory
from edgetailor.state.parts import attach_weights, part_names
from edgetailor.state.records import Damaged, Newer, format_of, pack_record, unpack_record
from edgetailor_models.bundle import Weights
from edgetailor_models.errors import UserError
from edgetailor_models.runtime.files import make_folder, write_durably

KINDS = VERSIONS, MEMORY, FRAMES = "versions", "memory", "frames"
CLASSES = "classes"
PART = "weights"
PREVIOUS = ".previous"

Content = dict[str, Any]
Files = dict[Path, bytes]
Loaded = TypeVar("Loaded")


class CheckpointStore:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.damage: dict[str, str] = {}
        self._named_parts: dict[Path, set[str]] = {}

    def check(self) -> None:
        """State that is sound but can't be read here must refuse the start, and never be written over."""
        try:
            for file in self._files():
                if file.is_file() and file.suffix not in (".partial", ".damaged"):
                    with file.open("rb") as stream, suppress(Damaged):
                        format_of(stream.read(64))
        except Newer as error:
            raise UserError(f"{file} {error}; upgrade edgetailor, or choose another --state") from error
        except PermissionError as error:
            raise UserError(f"this user has no permission to read {error.filename}; mend its owner or mode") from error

    def histories(self, most_cameras: int) -> Iterator[Content]:
        return self._load_each(VERSIONS, most_cameras, lambda content, _: content)

    def snapshots(self, most_cameras: int, label_ids: Collection[int]) -> Iterator[tuple[Content, Content | None]]:
        """Each camera's state, and its frames if any were kept."""

        def with_frames(content: Content, version: int) -> tuple[Content, Content | None]:
            if version == 1:
                return upgrade_memory(content, label_ids)
            return content, self._load(self._file(FRAMES, content["camera"]), lambda frames, _: frames)

        return self._load_each(MEMORY, most_cameras, with_frames)

    def added_classes(self) -> Content | None:
        return self._load(self._file(CLASSES, None), lambda content, _: content)

    def stored_parts(self) -> frozenset[str]:
        return frozenset(file.stem for file in self._files() if file.suffix == f".{PART}")

    def pack(self, kind: str, camera: str | None, content: Content, parts: dict[str, Weights]) -> Files:
        """What `write` takes: the parts that aren't here yet, then the record that names them."""
        new = sorted(parts.keys() - self.stored_parts())
        files = {self._part_file(name): pack_record(parts[name]) for name in new}
        return files | {self._file(kind, camera): pack_record(content | {"camera": camera})}

    def write(self, files: Files) -> None:
        make_folder(self._folder)
        for file, record in files.items():
            has_previous = file.suffix in (f".{VERSIONS}", f".{MEMORY}", f".{CLASSES}")
            for copy in (file, _previous(file)):
                self._named_parts.pop(copy, None)
            write_durably(file, record, keep_as=_previous(file) if has_previous else None)
            self.damage.pop(file.name, None)

    def trim(self, most_cameras: int) -> None:
        """Senders choose the names, so their number needs a bound. Weights go once no record names them."""
        for kind in KINDS:
            for file in self._newest(kind)[most_cameras:]:
                for copy in self._folder.glob(f"{file.name}*"):
                    copy.unlink()
        records = [copy for kind in (VERSIONS, MEMORY) for each in self._newest(kind) for copy in _copies(each)]
        known = self._named_parts
        self._named_parts = {file: known[file] if file in known else _parts_named_in(file) for file in records}
        for name in self.stored_parts().difference(*self._named_parts.values()):
            self._part_file(name).unlink()
        for file in self._folder.glob("*.partial"):  # left by a kill
            if file.is_file():
                file.unlink()

    def _files(self) -> list[Path]:
        try:
            return list(self._folder.iterdir())
        except FileNotFoundError:
            return []

    def _file(self, kind: str, camera: str | None) -> Path:
        # A camera's name is its sender's text, so it is no part of a path.
        stem = "shared" if camera is None else hashlib.sha256(camera.encode()).hexdigest()[:24]
        return self._folder / f"{stem}.{kind}"

    def _part_file(self, name: str) -> Path:
        return self._folder / f"{name}.{PART}"

    def _newest(self, kind: str) -> list[Path]:
        copies = [file for file in self._files() if file.name.removesuffix(PREVIOUS).endswith(f".{kind}")]
        copies.sort(key=lambda file: -file.stat().st_mtime)
        return list(dict.fromkeys(file.with_name(file.name.removesuffix(PREVIOUS)) for file in copies))

    def _load_each(self, kind: str, most: int, finish: Callable[[Content, int], Loaded]) -> Iterator[Loaded]:
        return filter(None, (self._load(file, finish) for file in self._newest(kind)[:most]))

    def _load(self, file: Path, finish: Callable[[Content, int], Loaded]) -> Loaded | None:
        """From the last good copy. An error that may pass, such as a lack of descriptors, is raised."""
        read_part = cache(lambda name: self._read(self._part_file(name))[0])
        for copy in _copies(file):
            try:
                content, version = self._read(copy)
                return finish(content if version == 1 else attach_weights(content, read_part), version)
            except (Damaged, FileNotFoundError):
                self.damage[file.name] = f"{copy} was damaged; its camera went on from the last good state"
                _set_aside(copy)
        return None

    def _read(self, file: Path) -> tuple[Content, int]:
        try:
            return unpack_record(record := file.read_bytes()), format_of(record)
        except (Damaged, OSError) as error:
            if isinstance(error, OSError) and error.errno != errno.EIO:
                raise
            _set_aside(file)
            raise Damaged("is damaged") from error


def delete_frames(root: Path) -> None:
    """Of every bundle and method under `root`, with the conditions that were learned from them."""
    for kind in (MEMORY, FRAMES):
        for file in root.glob(f"*/*/*.{kind}*"):
            file.unlink()


def _previous(file: Path) -> Path:
    return file.with_name(file.name + PREVIOUS)


def _copies(file: Path) -> list[Path]:
    return [copy for copy in (file, _previous(file)) if copy.exists()]


def _parts_named_in(file: Path) -> set[str]:
    try:
        return part_names(unpack_record(file.read_bytes()))
    except Damaged:
        return set()


def _set_aside(file: Path) -> None:
    """So that it never displaces a good copy, or an earlier damaged one."""
    names = (file.with_name(f"{file.name}{f'.{number}' if number else ''}.damaged") for number in itertools.count())
    with suppress(FileNotFoundError):
        file.rename(next(name for name in names if not name.exists()))
