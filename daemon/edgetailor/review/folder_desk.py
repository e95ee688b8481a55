"""The page's view of a folder of pictures. A label is the subfolder that a picture lies in, as `train` takes it."""

import io
import itertools
import threading
import unicodedata
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from edgetailor.review.desk import Change
from edgetailor_client.errors import Refused
from edgetailor_client.pictures import natural_key, open_picture, pixels_of
from edgetailor_client.protocol import Message
from edgetailor_models.data.folders import UNLABELLED, UNSORTED, check_class_name, examples_under, subfolders
from edgetailor_models.data.groups import group_lookalikes, spread_labels
from edgetailor_models.data.preprocess import as_bytes
from edgetailor_models.errors import UserError

VIEWS = {"groups": "Look-alikes", "suggested": "Suggested", "labelled": "Labelled"}
MOST_PICTURES = 5000
MOST_GROUPS = 12
PICTURES_A_GROUP = 5
SURE = 0.9
SHOWN_SIDE = 480


def pictures_in(root: Path) -> list[Path]:
    """In order of name, which for those from `collect` is the order of time."""
    if not root.is_dir():
        raise UserError(f"{root} is not a folder; give one that `edgetailor collect` made")
    files = sorted(examples_under(root), key=lambda file: natural_key(file.name))
    if not 0 < len(files) <= MOST_PICTURES:
        raise UserError(
            f"{root} holds {len(files):,} pictures; give 1 to {MOST_PICTURES:,}, as `edgetailor collect` makes"
        )
    return files


class FolderDesk:
    def __init__(self, root: Path, files: list[Path], features: np.ndarray) -> None:
        self._root, self._files, self._features, self._lock = root, list(files), features, threading.Lock()
        self._ids = {str(file.relative_to(root)): index for index, file in enumerate(files)}

    def state(self) -> Message:
        counts = Counter(self._labels())
        left, classes = counts.pop(None, 0), sorted(map(str, counts))
        summary = f"{counts.total():,} labelled and {left:,} to go. "
        if len(classes) < 2:
            summary += "Type a class's name and press Enter. It goes to every selected picture."
        else:
            summary += f"{', '.join(f'{name}: {counts[name]:,}' for name in classes)}. When you have enough, run: "
            summary += f"edgetailor train {self._root} --out model"
        return {"views": VIEWS, "classes": classes, "cameras": [], "problems": [], "summary": summary, "isFolder": True}

    def items(self, view: str, camera: str, after: str) -> Message:
        labels, ids = self._labels(), list(self._ids)
        classes = sorted(set(filter(None, labels)))
        given = np.array([classes.index(label) if label else -1 for label in labels])
        odds = spread_labels(self._features, given) if len(classes) > 1 else None
        items: list[Message] = [{"id": item_id, "label": label} for item_id, label in zip(ids, labels, strict=True)]
        rest = np.flatnonzero(given < 0).tolist()
        for index in rest if odds is not None else ():
            items[index] |= {"answered": classes[odds[index].argmax()], "confidence": float(odds[index].max())}  # type: ignore[index]
        if view == "labelled":
            titled = sorted((label, index) for index, label in enumerate(labels) if label)
        elif view == "suggested":
            ranked = (
                sorted(
                    rest, key=lambda i: (items[i]["confidence"] < SURE, items[i]["answered"], -items[i]["confidence"])
                )
                if odds is not None
                else []
            )
            titled = [
                (f"{'Surely' if items[i]['confidence'] >= SURE else 'Perhaps'} {items[i]['answered']}", i)
                for i in ranked
            ]
        else:
            groups = group_lookalikes(self._features[rest], min(MOST_GROUPS, 1 + len(rest) // PICTURES_A_GROUP))
            titled = [
                (f"Look-alikes {group + 1}", index) for group, index in sorted(zip(groups.tolist(), rest, strict=True))
            ]
        by_title = itertools.groupby(titled, lambda pair: pair[0])
        return {"groups": [{"title": title, "items": [items[index] for _, index in own]} for title, own in by_title]}

    def picture(self, item_id: str) -> bytes:
        with self._lock:
            content = self._files[self._ids[item_id]].read_bytes()
        image = Image.fromarray(as_bytes(pixels_of(open_picture(content, (SHOWN_SIDE // 2, SHOWN_SIDE // 2)))))
        image.thumbnail((SHOWN_SIDE, SHOWN_SIDE))
        image.save(file := io.BytesIO(), "JPEG", quality=85)
        return file.getvalue()

    def change(self, change: Change) -> None:
        with self._lock:
            file = self._files[index := self._ids[change.id]]
            label, now = change.label and unicodedata.normalize("NFC", change.label), self._label_of(file)
            if label == now:
                return
            if now != change.was:
                raise Refused(
                    f"someone else has {f'labelled this picture {now!r}' if now else 'removed its label'} meanwhile"
                )
            folders = {unicodedata.normalize("NFC", folder.name): folder for folder in subfolders(self._root)}
            if label is not None:
                check_class_name(label, list(folders))
            (folder := folders.get(label or UNSORTED, self._root / (label or UNSORTED))).mkdir(exist_ok=True)
            names = (folder / f"{file.stem}{f' ({n})' * (n > 1)}{file.suffix}" for n in itertools.count(1))
            self._files[index] = file.rename(next(name for name in names if not name.exists()))
            with suppress(OSError):  # `train` refuses a class with no pictures
                if now:
                    file.parent.rmdir()

    def _labels(self) -> list[str | None]:
        return list(map(self._label_of, self._files))

    def _label_of(self, file: Path) -> str | None:
        folder, *rest = file.relative_to(self._root).parts
        return unicodedata.normalize("NFC", folder) if rest and folder.lower() not in UNLABELLED else None
