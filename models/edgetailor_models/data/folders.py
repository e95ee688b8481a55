"""Finds and reads the examples in a folder that has one subfolder a class."""

import os
import tempfile
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import combinations
from pathlib import Path

import numpy as np
from PIL import Image

from edgetailor_client.errors import BadFrame
from edgetailor_client.frames import EXAMPLE_SUFFIXES, is_hidden
from edgetailor_models.data.labelled import Labelled
from edgetailor_models.data.preprocess import DECODING_ERRORS, Framing
from edgetailor_models.errors import UserError

TRAINING_SPLITS = ("train", "training")
HELD_OUT_SPLITS = ("val", "valid", "validation")
TEST_SPLITS = ("test", "testing")
FILES_A_TASK = 64

Files = dict[str, list[Path]]  # by class


def training_files(root: Path) -> tuple[Files, Files | None]:
    """Those to train on, and those of a `val` subfolder if there is one."""
    kept, held = _split(root, TRAINING_SPLITS) or root, _split(root, HELD_OUT_SPLITS)
    files = files_by_class(kept)
    if len(files) < 2:
        raise UserError(f"{kept} has one class folder; give at least two")
    if not held and (scarce := [name for name in files if len(files[name]) < 2]):
        raise UserError(f"{kept / scarce[0]} has one image; give each class at least two")
    return files, files_by_class(held) if held else None


def scoring_folder(root: Path) -> Path:
    return _split(root, TEST_SPLITS + HELD_OUT_SPLITS + TRAINING_SPLITS) or root


def files_by_class(root: Path) -> Files:
    """In the order of torchvision's ImageFolder. Names are composed, since macOS stores accents apart."""
    folders = _subfolders(root)
    if not folders:
        raise UserError(f"{root} has no class folders; put each class's images in a folder of its own")
    files: Files = {}
    for folder in folders:
        if not (found := list(_examples_under(folder))):
            raise UserError(f"{folder} holds no images; add some, or remove the folder")
        files.setdefault(unicodedata.normalize("NFC", _as_text(folder)), []).extend(found)
    nested = [folder for folder in folders if _subfolders(folder) and not any(map(_is_example, folder.iterdir()))]
    for first, second in combinations(nested[:10], 2):
        if shared := {each.name for each in _subfolders(first)} & {each.name for each in _subfolders(second)}:
            raise UserError(
                f"{first} and {second} both hold a folder {min(shared)!r}, so it is unclear which folders are the "
                "classes; give the folder whose subfolders hold the images directly"
            )
    return files


def read_files(files: Files, framing: Framing, classes: Sequence[str]) -> Labelled:
    """The frames go to a temporary file, so they needn't fit in memory."""
    if strangers := [name for name in files if name not in classes]:
        raise UserError(f"{files[strangers[0]][0].parent} is not one of the model's classes; rename it or move it away")
    paths = [path for group in files.values() for path in group]

    def read(start: int) -> bytes:
        return b"".join(_read_frame(path, framing).tobytes() for path in paths[start : start + FILES_A_TASK])

    # /tmp is often in memory.
    with tempfile.TemporaryFile(dir=os.environ.get("TMPDIR", "/var/tmp")) as file:
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            file.writelines(pool.map(read, range(0, len(paths), FILES_A_TASK)))
        file.flush()
        store = np.asarray(np.memmap(file, framing.dtype, "r", shape=(len(paths), *framing.shape)))
    labels = np.repeat([classes.index(name) for name in files], [len(group) for group in files.values()])
    return Labelled(store, labels.astype(np.int64), list(classes))


def read_folder(root: Path, framing: Framing, classes: Sequence[str] | None = None) -> Labelled:
    """With `classes`, the folders may be any of those. Without, they define the classes."""
    files = files_by_class(root)
    return read_files(files, framing, classes or list(files))


@contextmanager
def opened(file: Path) -> Iterator[Image.Image | np.ndarray]:
    """Any failure to make sense of the file, here or in the body, names it."""
    try:
        if file.suffix.lower() == ".npy":
            with file.open("rb") as stream:
                yield np.lib.format.read_array(stream)
        else:
            with Image.open(file) as image:
                yield image
    except (*DECODING_ERRORS, EOFError, BadFrame) as error:
        raise UserError(f"{file} is not a readable example ({error}); convert, replace or remove it") from error


def _read_frame(file: Path, framing: Framing) -> np.ndarray:
    with opened(file) as example:
        read: Callable[..., np.ndarray] = framing.from_array if isinstance(example, np.ndarray) else framing.from_image
        return read(example)


def _split(root: Path, names: Sequence[str]) -> Path | None:
    """A class may be called "train" too, so only a folder that holds nothing but splits has any."""
    splits = {folder.name.lower(): folder for folder in _subfolders(root)}
    if splits.keys() <= {*TRAINING_SPLITS, *HELD_OUT_SPLITS, *TEST_SPLITS} and all(map(_subfolders, splits.values())):
        return next((splits[name] for name in names if name in splits), None)
    return None


def _as_text(folder: Path) -> str:
    try:
        return folder.name.encode().decode()
    except UnicodeError:
        raise UserError(f"the name of {folder} is not UTF-8; rename it") from None


def _is_example(path: Path) -> bool:
    return path.suffix.lower() in EXAMPLE_SUFFIXES and not is_hidden(path.name)


def _subfolders(root: Path) -> list[Path]:
    if not root.is_dir():
        raise UserError(f"{root} is not a folder; give one that holds a folder of images for each class")
    with os.scandir(root) as entries:
        return sorted(Path(entry) for entry in entries if entry.is_dir() and not is_hidden(entry.name))


def _examples_under(folder: Path) -> Iterator[Path]:
    yield from sorted(filter(_is_example, folder.iterdir()), key=lambda path: path.name)
    for subfolder in _subfolders(folder):
        yield from _examples_under(subfolder)
