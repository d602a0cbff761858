"""Goes through class folders, and finds what an edge would take, skip or count once."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from edge_service.data import folders
from edge_service.data.annotations.texts import Skipped
from ops_cli.checks.files import Content
from ops_cli.checks.quiet import quietly
from shared.errors import BadInput
from shared.names import folded

PARTS = ("train", "validation", "test")


@dataclass(frozen=True)
class Found:
    path: Path
    label: str | None
    """None for a file that was given by itself."""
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


def take_survey(path: Path, kind: folders.Kind, read: Callable[[Path], Content]) -> Survey:
    if not path.is_dir():
        return Survey([Found(path, None, "train", read(path))])
    survey, placed, has_parts = Survey(), set(), folders.has_splits(path)
    for file, label, part in _class_files(path, kind):
        placed.add(file)
        survey.spellings.setdefault(label, set()).add(file.relative_to(path).parts[1 if has_parts else 0])
        try:
            survey.files.append(Found(file, label, part, read(file)))
        except BadInput as error:
            survey.skipped.append(Skipped(str(file), None, _without_path(str(error), file)))
    others = [file for file in folders.files_below(path) if file not in placed]
    where = "a class folder of train/, val/ or test/" if has_parts else "a class folder"
    for file in others:
        reason = f"not in {where}" if kind.holds(file) else f"not named as {kind.noun}s are, such as {kind.example}"
        survey.skipped.append(Skipped(str(file), None, reason))
    return survey


def _class_files(path: Path, kind: folders.Kind) -> Iterator[tuple[Path, str, str]]:
    with quietly():
        layout = folders.layout_of(path, {}, kind)
    for part, classes in zip(PARTS, (layout.train, layout.validation, layout.test), strict=True):
        yield from ((file, label, part) for label, files in classes.items() for file in files)


def _without_path(message: str, file: Path) -> str:
    for opening in (f"cannot read the image {file}: ", f"{file}: ", f"{file}, "):
        message = message.removeprefix(opening)
    return f"it{message.removeprefix(str(file))}" if message.startswith(f"{file} ") else message
