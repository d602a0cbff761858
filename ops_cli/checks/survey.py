"""Goes through class folders, and finds what an edge would take, skip or count once."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from edge_service.data import folders
from edge_service.data.annotations.texts import Skipped
from edge_service.inbox.labels import class_of, in_reading_order
from ops_cli.checks.files import Content
from ops_cli.checks.quiet import quietly
from shared.errors import BadInput
from shared.names import folded

PARTS = ("train", "validation", "test")


@dataclass(frozen=True)
class Found:
    path: Path
    label: str | None
    """None for a file, or a folder of files, that was given by itself."""
    part: str
    content: Content


@dataclass
class Survey:
    files: list[Found] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    spellings: dict[str, set[str]] = field(default_factory=dict)
    """Of each class's folders."""

    def copies(self) -> list[list[Found]]:
        """The files that have one content. The first is the one that a scenario keeps: held out, if any is."""
        groups: dict[str, list[Found]] = {}
        for file in sorted(self.files, key=lambda file: -PARTS.index(file.part)):
            groups.setdefault(file.content.key, []).append(file)
        return list(groups.values())

    def classes(self) -> dict[str, Counter[str]]:
        """The distinct samples of each class in each part."""
        counts: dict[str, Counter[str]] = {name: Counter() for name in self.spellings}
        for file, *_ in self.copies():
            if file.label:
                counts[file.label][file.part] += file.content.samples
        return counts

    def columns(self) -> dict[str, list[Path]]:
        """Every column, spelt as it was first seen, and the files that lack it."""
        names = {folded(name): name for file in reversed(self.files) for name in file.content.columns}
        held = [set(map(folded, file.content.columns)) for file in self.files]
        order = dict.fromkeys(folded(name) for file in self.files for name in file.content.columns)
        return {
            names[key]: [f.path for f, has in zip(self.files, held, strict=True) if key not in has] for key in order
        }


def take_survey(path: Path, kind: folders.Kind, read: Callable[[Path], Content], *, as_inbox: bool) -> Survey:
    if not path.is_dir():
        return Survey([Found(path, None, "train", read(path))])
    survey, files = Survey(), folders.files_below(path)
    reasons = dict.fromkeys(files, f"not named as {kind.noun}s are, such as {kind.example}")
    reasons |= dict.fromkeys(filter(kind.holds, files), "not in a class folder of the data set, or of its train/")
    for file, label, part in _inbox_files(path, kind, reasons) if as_inbox else _scenario_files(path, kind):
        if label:
            spelling = next(name for name in file.relative_to(path).parts if folded(name) == folded(label))
            survey.spellings.setdefault(label, set()).add(spelling)
        try:
            survey.files.append(Found(file, label, part, read(file)))
            reasons.pop(file, None)
        except BadInput as error:
            reasons[file] = _without_path(str(error), file)
    survey.skipped = [Skipped(str(file), None, reason) for file, reason in reasons.items()]
    return survey


def _scenario_files(path: Path, kind: folders.Kind) -> Iterator[tuple[Path, str | None, str]]:
    with quietly():
        layout = folders.layout_of(path, {}, kind)
    for part, classes in zip(PARTS, (layout.train, layout.validation, layout.test), strict=True):
        yield from ((file, label, part) for label, files in classes.items() for file in files)


def _inbox_files(path: Path, kind: folders.Kind, reasons: dict[Path, str]) -> Iterator[tuple[Path, str | None, str]]:
    """A folder without subfolders is one class's, about to be copied in."""
    classes: dict[str, str] = {}
    tops = folders.subfolders(path)
    files = {*folders.files_below(path), *(file for top in tops for file in folders.files_below(top))}
    for name in in_reading_order(file.relative_to(path).as_posix() for file in files if kind.holds(file)):
        try:
            label = class_of(name, classes.__contains__) if tops else None
        except BadInput as error:
            reasons[path / name] = str(error)
        else:
            yield path / name, label and classes.setdefault(folded(label), label), "train"


def _without_path(message: str, file: Path) -> str:
    for opening in (f"cannot read the image {file}: ", f"{file}: ", f"{file}, "):
        message = message.removeprefix(opening)
    return f"it{message.removeprefix(str(file))}" if message.startswith(f"{file} ") else message
