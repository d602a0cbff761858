"""Finds the files in class folders, and reads each one's class from its place."""

import logging
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from edge_service.inputs.base import MONTH_NAME
from protofed import limits
from protofed.errors import BadInput
from protofed.job.scenarios import ImageScenario
from protofed.names import check_class_name, folded, natural_order, some

log = logging.getLogger(__name__)

# Finds the images or recordings in a folder of class folders, by name alone.

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".gif", ".pgm", ".ppm"}
_LITTER = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "lost+found", "system volume information", "dfsrprivate"}
_LITTER |= {"$recycle.bin", "#recycle", "@recycle", "#snapshot", "~snapshot", "@recently-snapshot"}
SPLITS = {
    "train": ("train", "training", "训练集"),
    "validation": ("val", "valid", "validation", "dev", "验证集"),
    "test": ("test", "testing", "测试集"),
}

ClassFiles = dict[str, list[Path]]


@dataclass(frozen=True)
class Kind:
    """What the class folders hold."""

    noun: str
    suffixes: Collection[str]
    example: str

    def holds(self, path: Path) -> bool:
        return path.suffix.lower() in self.suffixes


IMAGES = Kind("image", IMAGE_SUFFIXES, "crack/001.jpg")


@dataclass(frozen=True)
class Layout:
    folder: Path
    train: ClassFiles
    validation: ClassFiles
    test: ClassFiles


def scan(folder: Path, *, sites: bool, kind: Kind = IMAGES) -> list[Layout]:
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
        raise BadInput(f"{folder} holds {found}: give the folder that has a folder of {kind.noun}s for each class")
    if len(classes) > limits.CLASSES:
        raise BadInput(f"{folder} holds {len(classes)} classes, past the limit of {limits.CLASSES}")
    if untrained := sorted(set(spellings.values()).difference(classes)):
        log.warning("%s has no training %ss of %s, so they are not scored", folder, kind.noun, some(untrained))
    return layouts


def scan_shares(folder: Path, scenario: ImageScenario, kind: Kind) -> list[Layout]:
    layouts = scan(folder, sites=scenario.has_sites, kind=kind)
    if scenario.has_sites and len(layouts) != scenario.shares:
        raise BadInput(f"{folder} holds {len(layouts)} sites, but scenario.shares is {scenario.shares}")
    return layouts


def has_splits(folder: Path) -> bool:
    return any(split_named(child.name) == "train" for child in subfolders(folder))


def split_named(name: str) -> str | None:
    word = re.sub("[ _-]?(set|data|images)$", "", folded(name))
    return next((split for split, words in SPLITS.items() if word in words), None)


def layout_of(folder: Path, spellings: dict[str, str], kind: Kind) -> Layout:
    """`spellings` gathers the class names, so that several folders can share them."""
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
        raise BadInput(f"{folder} holds no class folders with {kind.noun}s: expected paths such as {kind.example}")
    return layout


def _classes(parents: Sequence[Path], spellings: dict[str, str], kind: Kind) -> ClassFiles:
    """Folders whose names differ only in case or outer spaces are one class, spelt as it was first seen."""
    classes: ClassFiles = {}
    for parent in parents:
        skipped = [path for path in _entries(parent) if kind.holds(path) and path.is_file()]
        nested = []
        for folder in subfolders(parent):
            files = files_below(folder)
            skipped += [path for path in files if not kind.holds(path)]
            if found := [path for path in files if kind.holds(path)]:
                spelling = check_class_name(unicodedata.normalize("NFC", folder.name).strip())
                classes.setdefault(spellings.setdefault(folded(spelling), spelling), []).extend(found)
                nested.append(all(path.parent != folder for path in found))
        if skipped:
            names = [str(path.relative_to(parent)) for path in skipped]
            log.warning("%s: skipped all but the %ss in class folders: %s", parent, kind.noun, some(names))
        if len(nested) > 1 and all(nested):
            log.warning("%s: taking %s as classes; if they are sites, set scenario.source=sites", parent, some(classes))
    return classes


def is_litter(name: str) -> bool:
    """What operating systems, file servers and an open Excel leave among a user's files."""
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
    files = []
    for path in _entries(folder):
        if path.is_file():
            files.append(path)
        elif path.is_dir() and not path.is_symlink():  # a link could lead back up, and round for ever
            files += files_below(path)
    return files


# Reads a file's class from its place in the inbox.

_YEAR, _MONTH, _DAY = r"(19|20)\d\d", r"(0?[1-9]|1[0-2])", r"(0?[1-9]|[12]\d|3[01])"
_WHOLE_DAY = rf"{_YEAR}[-_.年]{_MONTH}[-_.月]{_DAY}日?|{_YEAR}(0[1-9]|1[0-2])[0-3]\d|{_DAY}[-_.]{_DAY}[-_.]{_YEAR}"
_DATE = re.compile(
    rf"({_WHOLE_DAY})([-_ T].*)?|{_YEAR}([-_.年]{_MONTH}月?|[-_ ]?K?W\d\d?)|({MONTH_NAME})[-_ ]{_YEAR}", re.IGNORECASE
)
# These could as well be fault codes, so they count only where another folder follows.
_SHORT_DATE = re.compile(rf"{_YEAR}(年|0[1-9]|1[0-2])?|[23]\d(0[1-9]|1[0-2])[0-3]\d|\d\d[-_.]\d\d[-_.]\d\d")
_REST_OF_DATE = re.compile(rf"\d\d?([-_.月]?\d\d?)?[月日h]?|(K?W|Q) ?\d\d?|(\d\d[-_ ])?({MONTH_NAME})", re.IGNORECASE)


def class_of(path: str, is_class: Callable[[str], bool] = lambda _: False) -> str:
    """The first folder of a relative path that names neither a date nor the training part.

    `is_class` says whether the inbox already has a class of this folded name.
    """
    folders = [unicodedata.normalize("NFC", folder).strip() for folder in path.split("/")[:-1]]
    while len(folders) > 1 and _DATE.fullmatch(folders[-1]):
        folders.pop()
    dated = False
    for depth, name in enumerate(folders, 1):
        below = folders[depth:]
        if _DATE.fullmatch(name) or (below and (_REST_OF_DATE if dated else _SHORT_DATE).fullmatch(name)):
            dated = True
        elif below and (part := split_named(name)):
            if part != "train":
                raise BadInput(f"it is in {name}/, which is not learnt from: the edge holds out samples of its own")
        elif not is_class(folded(name)) and (inner := next((f for f in below if is_class(folded(f))), None)):
            raise BadInput(f"its class could be {name!r} or {inner!r}: move it into one, or out of the inbox")
        else:
            return check_class_name(name)
    raise BadInput("it is in no class folder: move it into a folder that has its class's name")


def in_reading_order(paths: Iterable[str]) -> list[str]:
    """The shallow ones first, so that crack/ is a class before archive/crack/ is looked at."""
    return sorted(paths, key=lambda path: (path.count("/"), natural_order(path)))
