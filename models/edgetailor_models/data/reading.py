"""Reads example files into frames."""

import os
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from edgetailor_client.errors import EdgetailorError
from edgetailor_models.data.folders import Files, files_by_class
from edgetailor_models.data.labelled import Labelled
from edgetailor_models.data.preprocess import Framing
from edgetailor_models.errors import UserError

FILES_A_TASK = 64
READING_ERRORS = (OSError, ValueError, EOFError, EdgetailorError)


def read_example(file: Path) -> np.ndarray | bytes:
    """An array, or a picture that is still to be decoded."""
    if file.suffix.lower() != ".npy":
        return file.read_bytes()
    with file.open("rb") as stream:
        return np.lib.format.read_array(stream)


def read_frame(file: Path, framing: Framing) -> np.ndarray:
    example = read_example(file)
    return framing.from_file(example) if isinstance(example, bytes) else framing.from_array(example)


def read_files(files: Files, framing: Framing, classes: Sequence[str]) -> Labelled:
    """The frames go to a temporary file, so they needn't fit in memory."""
    if strangers := [name for name in files if name not in classes]:
        raise UserError(f"{files[strangers[0]][0].parent} is not one of the model's classes; rename it or move it away")
    paths, faults = [path for group in files.values() for path in group], dict[Path, str]()

    def read(start: int) -> bytes:
        frames = []
        for path in paths[start : start + FILES_A_TASK]:
            try:
                frames.append(read_frame(path, framing).tobytes())
            except READING_ERRORS as error:
                faults[path] = f"{path} is not a readable example ({error})"
        return b"".join(frames)

    # /tmp is often in memory.
    with tempfile.TemporaryFile(dir=os.environ.get("TMPDIR", "/var/tmp")) as file:
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            file.writelines(pool.map(read, range(0, len(paths), FILES_A_TASK)))
        if faults:
            advice = f"convert, replace or remove {'it' if len(faults) == 1 else f'these {len(faults):,}'}"
            raise UserError("; ".join([*(faults[path] for path in sorted(faults)), advice]))
        file.flush()
        store = np.asarray(np.memmap(file, framing.dtype, "r", shape=(len(paths), *framing.shape)))
    labels = np.repeat([classes.index(name) for name in files], [len(group) for group in files.values()])
    return Labelled(store, labels.astype(np.int64), list(classes))


def read_folder(root: Path, framing: Framing, classes: Sequence[str] | None = None) -> Labelled:
    """With `classes`, the folders may be any of those. Without, they define the classes."""
    files = files_by_class(root)
    return read_files(files, framing, classes or list(files))
