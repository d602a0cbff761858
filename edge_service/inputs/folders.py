"""Class folders: finds the files in them, and reads each file's class from its place. No file is opened."""

import logging
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from protofed import limits
from protofed.errors import BadInput
from protofed.names import check_class_name, folded, natural_order, some

log = logging.getLogger(__name__)

SPLITS = {
    "train": ("train", "training", "训练集"),
    "validation": ("val", "valid", "validation", "dev", "验证集"),
    "test": ("test", "testing", "测试集"),
}
"""The parts of a data set, and the names that their folders may have."""

_LITTER = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "lost+found", "system volume information", "dfsrprivate"}
_LITTER |= {"$recycle.bin", "#recycle", "@recycle", "#snapshot", "~snapshot", "@recently-snapshot"}

# The months in English and German, whole or shortened.
_MONTHS = (
    "jan(uary?)?",
    "feb(ruary?)?",
    "mar(ch)?|märz?|mrz",
    "apr(il)?",
    "ma[yi]",
    "jun[ei]?",
    "jul[yi]?",
    "aug(ust)?",
    "sep(t|tember)?",
    "o[ck]t(ober)?",
    "nov(ember)?",
    "de[cz](ember)?",
)
_MONTH_NAME = "|".join(_MONTHS)
_YEAR, _MONTH, _DAY = r"(19|20)\d\d", r"(0?[1-9]|1[0-2])", r"(0?[1-9]|[12]\d|3[01])"
_WHOLE_DAY = rf"{_YEAR}[-_.年]{_MONTH}[-_.月]{_DAY}日?|{_YEAR}(0[1-9]|1[0-2])[0-3]\d|{_DAY}[-_.]{_DAY}[-_.]{_YEAR}"
_DATE = re.compile(
    rf"({_WHOLE_DAY})([-_ T].*)?|{_YEAR}([-_.年]{_MONTH}月?|[-_ ]?K?W\d\d?)|({_MONTH_NAME})[-_ ]{_YEAR}", re.IGNORECASE
)
# These could as well be fault codes, so they count only where another folder follows.
_SHORT_DATE = re.compile(rf"{_YEAR}(年|0[1-9]|1[0-2])?|[23]\d(0[1-9]|1[0-2])[0-3]\d|\d\d[-_.]\d\d[-_.]\d\d")
_REST_OF_DATE = re.compile(rf"\d\d?([-_.月]?\d\d?)?[月日h]?|(K?W|Q) ?\d\d?|(\d\d[-_ ])?({_MONTH_NAME})", re.IGNORECASE)

ClassFiles = dict[str, list[Path]]


class FileType(Protocol):
    """As much of an `InputKind` as it takes to find its files."""

    name: str

    @property
    def example(self) -> str: ...

    def holds(self, path: Path) -> bool: ...


@dataclass(frozen=True)
class Layout:
    """A data set's files, by part and class."""

    folder: Path
    train: ClassFiles
    validation: ClassFiles
    test: ClassFiles


def class_of(path: str, *, inbox: bool, is_class: Callable[[str], bool] = lambda _: False) -> str:
    """The class of a file: the first folder of its path, which is relative to an inbox or to a data set's part.

    An inbox fills up over years, so its folders that name a date or the training part are looked through. A data set
    is laid out once, and a folder there such as 2024-03 or test may well be a class.

    `is_class` says whether the inbox already has a class of this folded name. Raises BadInput.
    """
    folders = [unicodedata.normalize("NFC", folder).strip() for folder in path.split("/")[:-1]]
    if inbox:
        folders = _from_class_on(folders)
    if not folders:
        raise BadInput("it is in no class folder: move it into a folder that has its class's name")
    name, *below = folders
    if not is_class(folded(name)) and (inner := next((f for f in below if is_class(folded(f))), None)):
        raise BadInput(f"its class could be {name!r} or {inner!r}: move it into one, or out of the inbox")
    return check_class_name(name)


def _from_class_on(folders: list[str]) -> list[str]:
    """An inbox path's folders, without the dates at its end and the dates and train/ at its start."""
    while len(folders) > 1 and _DATE.fullmatch(folders[-1]):
        folders = folders[:-1]
    dated = False
    for depth, name in enumerate(folders):
        is_last = depth == len(folders) - 1
        if _DATE.fullmatch(name) or (not is_last and (_REST_OF_DATE if dated else _SHORT_DATE).fullmatch(name)):
            dated = True
        elif is_last or not (part := split_named(name)):
            return folders[depth:]
        elif part != "train":
            raise BadInput(f"it is in {name}/, which is not learnt from: the edge holds out samples of its own")
    return []


def in_reading_order(paths: Iterable[str]) -> list[str]:
    """An inbox's paths with the shallow ones first, so that crack/ is a class before archive/crack/ is looked at."""
    return sorted(paths, key=lambda path: (path.count("/"), natural_order(path)))


def scan(folder: Path, kind: FileType, *, sites: bool) -> list[Layout]:
    """The folder's layout or, with `sites`, that of each folder in it, in order of name."""
    if not folder.is_dir():
        raise BadInput(f"the data folder {folder} {'is not a folder' if folder.exists() else 'does not exist'}")
    if sites and has_splits(folder):
        raise BadInput(f"{folder} holds train/, not a folder for each site: try --set scenario.source=folder")
    spellings: dict[str, str] = {}
    layouts = [layout_of(root, spellings, kind) for root in (subfolders(folder) if sites else [folder])]
    classes = sorted({name for layout in layouts for name in layout.train})
    if len(classes) < 2:
        found = f"only the class {classes[0]!r}" if classes else "no folders"
        raise BadInput(f"{folder} holds {found}: give the folder that has a folder of {kind.name} for each class")
    if len(classes) > limits.CLASSES:
        raise BadInput(f"{folder} holds {len(classes)} classes, past the limit of {limits.CLASSES}")
    if untrained := sorted(set(spellings.values()).difference(classes)):
        log.warning("%s has no training %s of %s, so they are not scored", folder, kind.name, some(untrained))
    return layouts


def has_splits(folder: Path) -> bool:
    """Whether the folder holds train/, rather than class folders or sites."""
    return any(split_named(child.name) == "train" for child in subfolders(folder))


def split_named(name: str) -> str | None:
    """The key of `SPLITS` that a folder's name stands for, if any."""
    word = re.sub("[ _-]?(set|data|images)$", "", folded(name))
    return next((split for split, words in SPLITS.items() if word in words), None)


def layout_of(folder: Path, spellings: dict[str, str], kind: FileType) -> Layout:
    """One data set's layout. `spellings` gathers the class names, so that several sites can share them."""
    children = subfolders(folder)
    splits = {split: [child for child in children if split_named(child.name) == split] for split in SPLITS}
    if splits["train"]:
        if others := [child.name for child in children if not any(child in found for found in splits.values())]:
            log.warning("%s holds train/, so these are not read: %s", folder, some(others))
    elif lone := [child for child in (*splits["test"], *splits["validation"]) if subfolders(child)]:
        raise BadInput(f"{folder} holds {lone[0].name}/ but no train/: put the training classes' folders in train/")
    else:
        splits = {"train": [folder], "validation": [], "test": []}
    layout = Layout(folder, **{split: _classes(parents, spellings, kind) for split, parents in splits.items()})
    if not layout.train:
        raise BadInput(f"{folder} holds no class folders with {kind.name}: expected paths such as {kind.example}")
    return layout


def _classes(parents: Sequence[Path], spellings: dict[str, str], kind: FileType) -> ClassFiles:
    """Folders whose names differ only in case or outer spaces are one class, spelt as it was first seen."""
    classes: ClassFiles = {}
    for parent in parents:
        skipped = [path for path in _entries(parent) if kind.holds(path) and path.is_file()]
        nested = []
        for folder in subfolders(parent):
            files = files_below(folder)
            skipped += [path for path in files if not kind.holds(path)]
            if found := [path for path in files if kind.holds(path)]:
                spelling = class_of(found[0].relative_to(parent).as_posix(), inbox=False)
                classes.setdefault(spellings.setdefault(folded(spelling), spelling), []).extend(found)
                nested.append(all(path.parent != folder for path in found))
        if skipped:
            names = [str(path.relative_to(parent)) for path in skipped]
            log.warning("%s: skipped all but the %s in class folders: %s", parent, kind.name, some(names))
        if len(nested) > 1 and all(nested):
            log.warning("%s: taking %s as classes; if they are sites, set scenario.source=sites", parent, some(classes))
    return classes


def is_litter(name: str) -> bool:
    """Whether the name is one that an operating system, a file server or an open Excel leaves among a user's files."""
    return name.startswith((".", "~$")) or name.lower() in _LITTER


def _entries(folder: Path) -> list[Path]:
    try:
        paths = [path for path in folder.iterdir() if not is_litter(path.name)]
    except OSError as error:
        raise BadInput(f"cannot read the folder {folder}: {error.strerror}") from None
    return sorted(paths, key=lambda path: natural_order(path.name))


def subfolders(folder: Path) -> list[Path]:
    return [path for path in _entries(folder) if path.is_dir()]


def files_below(folder: Path) -> list[Path]:
    """All files in the folder and its subfolders, in order of name and without litter."""
    files = []
    for path in _entries(folder):
        if path.is_file():
            files.append(path)
        elif path.is_dir() and not path.is_symlink():  # a link could lead back up, and round for ever
            files += files_below(path)
    return files


def month_number(name: str) -> int:
    """From 1 to 12 for a month's name in lower case, and otherwise 0."""
    return next((number for number, pattern in enumerate(_MONTHS, 1) if re.fullmatch(pattern, name)), 0)
