"""Finds the examples of a data set, and each one's class."""

import csv
import os
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path

from edgetailor_client.pictures import is_example, is_hidden, natural_key
from edgetailor_models.errors import UserError

TRAINING_SPLITS = ("train", "training", "trainset", "trn")
HELD_OUT_SPLITS = ("val", "valid", "validation", "validate", "dev", "eval")
TEST_SPLITS = ("test", "testing", "testset")
UNSORTED = "unsorted"  # where `collect` puts pictures
UNLABELLED = (UNSORTED, "unlabeled", "unlabelled", "pred", "predict", "prediction")
ANNOTATION_SUFFIXES = (".txt", ".xml", ".json")
ANNOTATION_FOLDERS = ("labels", "annotations", "masks", "imagesets")
ONE_HOT_TABLE = "_classes.csv"  # Roboflow's
LONGEST_NAME = 100
SORT = "put each class's images in a folder of its own"

Files = dict[str, list[Path]]  # by class


def training_files(root: Path, fewest_classes: int = 2) -> tuple[Files, Files | None]:
    """Those to train on, and those of a `val` subfolder if there is one."""
    splits = _splits(root)
    kept, held = _first(splits, TRAINING_SPLITS), _first(splits, HELD_OUT_SPLITS)
    if splits and not kept:
        raise UserError(f"{root} has the split {min(splits)!r} but none to train on; give a folder of class folders")
    files = files_by_class(kept := kept or root)
    if len(files) < fewest_classes:
        raise UserError(f"{kept} has one class folder, {min(files)!r}; give at least two")
    held = held if held and _is_labelled(held) else None
    if not held and (scarce := [name for name in files if len(files[name]) < 2]):
        raise UserError(f"{kept / scarce[0]} has one image; give each class at least two")
    return files, files_by_class(held) if held else None


def scoring_folder(root: Path) -> Path:
    labelled = {name: folder for name, folder in _splits(root).items() if _is_labelled(folder)}
    return _first(labelled, TEST_SPLITS + HELD_OUT_SPLITS + TRAINING_SPLITS) or root


def files_by_class(root: Path) -> Files:
    """In the order of torchvision's ImageFolder. Names are composed, since macOS stores accents apart."""
    if (root / ONE_HOT_TABLE).is_file():
        return _from_table(root / ONE_HOT_TABLE)
    folders = [folder for folder in subfolders(root) if folder.name.lower() not in UNLABELLED]
    if not folders:
        raise UserError(f"{root} has no class folders; {SORT}, or label them with `edgetailor review {root}`")
    _refuse_annotations(root, folders)
    files: Files = {}
    for folder in folders:
        if not (found := list(examples_under(folder))):
            raise UserError(f"{folder} holds no images; add some, or remove the folder")
        files.setdefault(unicodedata.normalize("NFC", _as_text(folder)), []).extend(found)
    nested = [folder for folder in folders if subfolders(folder) and not any(map(is_example, folder.iterdir()))]
    for first, second in combinations(nested[:10], 2):
        if shared := {each.name for each in subfolders(first)} & {each.name for each in subfolders(second)}:
            raise UserError(
                f"{first} and {second} both hold a folder {min(shared)!r}, so it is unclear which folders are the "
                "classes; give the folder whose subfolders hold the images directly"
            )
    return files


def check_class_name(name: str, known: Sequence[str]) -> None:
    """For a new class, which must be able to have a folder of its own."""
    if not (0 < len(name.encode(errors="replace")) <= LONGEST_NAME and name.isprintable()) or name != name.strip():
        raise UserError(f"a class's name needs 1 to {LONGEST_NAME} printable characters, with no space at either end")
    if "/" in name or is_hidden(name) or name.lower() in UNLABELLED:
        raise UserError(f"{name!r} can't be the name of a class's folder; choose another")
    if twin := next((each for each in known if each.casefold() == name.casefold() and each != name), None):
        raise UserError(f"there is a class {twin!r} already")


def subfolders(root: Path) -> list[Path]:
    if not root.is_dir():
        raise UserError(f"{root} is not a folder; give one that holds a folder of images for each class")
    with os.scandir(root) as entries:
        return sorted(Path(entry) for entry in entries if entry.is_dir() and not is_hidden(entry.name))


def examples_under(folder: Path) -> Iterator[Path]:
    """In natural order, which is usually that of time."""
    yield from sorted(filter(is_example, folder.iterdir()), key=lambda path: natural_key(path.name))
    for subfolder in subfolders(folder):
        yield from examples_under(subfolder)


def _splits(root: Path) -> dict[str, Path]:
    """A class may be called "train" too, but then it holds no classes, and its neighbours are no splits."""
    folders = subfolders(root)
    words = {
        folder: [part for part in natural_key(folder.name.replace("-", "_")) if isinstance(part, str)]
        for folder in folders
    }
    known = {*TRAINING_SPLITS, *HELD_OUT_SPLITS, *TEST_SPLITS}
    named = {word: folder for folder in folders for word in "_".join(words[folder]).split("_") if word in known}
    others = [each for each in folders if each not in named.values() and each.name.lower() not in UNLABELLED]
    has_classes = any(len(subfolders(folder)) > 1 or (folder / ONE_HOT_TABLE).is_file() for folder in named.values())
    training = _first(named, TRAINING_SPLITS)
    if named and not others and (training or has_classes):
        return named
    return named if has_classes and training and (len(named) > 1 or not any(map(subfolders, others))) else {}


def _first(splits: dict[str, Path], names: Sequence[str]) -> Path | None:
    return next((splits[name] for name in names if name in splits), None)


def _is_labelled(split: Path) -> bool:
    return (split / ONE_HOT_TABLE).is_file() or any(
        each.name.lower() not in (*UNLABELLED, "images", "unknown", split.name.lower()) for each in subfolders(split)
    )


def _refuse_annotations(root: Path, folders: list[Path]) -> None:
    for folder in folders:
        files = (
            [file for file in folder.rglob("*") if file.is_file()] if folder.name.lower() in ANNOTATION_FOLDERS else []
        )
        is_masks = folder.name.lower() == "masks" and any(each.name.lower() == "images" for each in folders)
        if is_masks or (files and all(file.suffix.lower() in ANNOTATION_SUFFIXES for file in files)):
            raise UserError(
                f"{root} is laid out for detection or segmentation, as by YOLO, COCO or VOC, since it has "
                f"{folder.name!r}; export it for classification, or {SORT}"
            )


def _from_table(table: Path) -> Files:
    with table.open(encoding="utf-8-sig", errors="replace", newline="") as stream:
        header, *rows = [row for row in csv.reader(stream, skipinitialspace=True) if row] or [[]]
    files: Files = {}
    for name, *marks in rows:
        marked = [title.strip() for title, mark in zip(header[1:], marks, strict=False) if mark.strip() == "1"]
        if len(marked) != 1:
            raise UserError(f"{table} gives {name} {len(marked)} classes; each picture needs exactly one")
        files.setdefault(marked[0], []).append(table.with_name(Path(name).name or "?"))
    if not files:
        raise UserError(f"{table} lists no pictures; {SORT}")
    return dict(sorted(files.items()))


def _as_text(folder: Path) -> str:
    try:
        return folder.name.encode().decode()
    except UnicodeError:
        raise UserError(f"the name of {folder} is not UTF-8; rename it") from None
