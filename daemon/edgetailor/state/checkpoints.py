"""One bundle's adapted state on disk: two files a camera, each with the copy before it."""

import hashlib
from pathlib import Path

from edgetailor.state.files import make_folder, write_durably
from edgetailor.state.records import Damaged, Newer, check_record
from edgetailor_models.errors import UserError

VERSIONS, MEMORY = "versions", "memory"


class CheckpointStore:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.damage: dict[str, str] = {}

    def check_format(self) -> None:
        """State from a later release must refuse the start, and never be written over."""
        for file in self._folder.glob(f"*.{VERSIONS}"):
            try:
                with file.open("rb") as stream:
                    check_record(stream.read(64))
            except Newer as error:
                raise UserError(f"{file} {error}; upgrade edgetailor, or choose another --state") from error
            except (Damaged, OSError):
                continue

    def file(self, kind: str, camera: str | None) -> Path:
        # A camera's name is its sender's text, so it is no part of a path.
        return (
            self._folder / f"{'shared' if camera is None else hashlib.sha256(camera.encode()).hexdigest()[:24]}.{kind}"
        )

    def write(self, kind: str, camera: str | None, record: bytes) -> None:
        make_folder(self._folder)
        file = self.file(kind, camera)
        write_durably(file, record, keep_as=_previous(file))
        self.damage.pop(file.name, None)

    def newest(self, kind: str) -> list[Path]:
        by_age = sorted(self._folder.glob(f"*.{kind}*"), key=lambda file: -file.stat().st_mtime)
        names = (file.name.removesuffix(".previous") for file in by_age if file.suffix in (f".{kind}", ".previous"))
        return [self._folder / name for name in dict.fromkeys(names)]

    def read(self, file: Path) -> bytes | None:
        """The last good copy. A damaged one is set aside, so that it never displaces a good one."""
        for copy in (file, _previous(file)):
            try:
                check_record(record := copy.read_bytes())
                return record
            except FileNotFoundError:
                continue
            except (ValueError, OSError):
                self.damage[file.name] = f"{copy} was damaged; its camera went on from the last good state"
                copy.replace(file.with_name(f"{file.name}.damaged"))
        return None

    def trim(self, cameras: int) -> None:
        """Senders choose the names, so their number needs a bound."""
        for kind in (VERSIONS, MEMORY):
            for file in self.newest(kind)[cameras:]:
                for copy in self._folder.glob(f"{file.name}*"):
                    copy.unlink()


def _previous(file: Path) -> Path:
    return file.with_name(f"{file.name}.previous")
