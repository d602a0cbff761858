"""Reads a plant's folder of texts, and tells its annotations, its term lists and its raw orders apart.

docs/term-lists.md gives the rules. Where they leave a doubt, the file is skipped with the cause and the fix.
"""

import logging
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from edge_service.inputs.annotations import reading as annotations
from edge_service.inputs.annotations.reading import Reading, Skipped, candidates, part_of, read_annotations
from edge_service.inputs.base import read_text
from edge_service.inputs.term_lists import (
    JobTypes,
    Naming,
    Term,
    TermList,
    column_types,
    read_terms,
    term_column,
    terms_of,
)
from edge_service.inputs.text_tables import SUFFIXES, Heading, Sheet, SheetReader
from protofed import limits
from protofed.errors import BadInput
from protofed.job.policies import NO_RULES, FileRules
from protofed.job.roles import Roles

log = logging.getLogger(__name__)

_SETTLE = "put `orders` in its name if it holds orders, or else put it in a folder `terms`"


@dataclass
class PlantFiles:
    """What a plant's files hold. A workbook may have both lists and orders."""

    annotations: Reading = field(default_factory=Reading)
    """Its `skipped` are those of all the files."""
    lists: dict[Path, list[Term]] = field(default_factory=dict)
    orders: dict[Path, list[str]] = field(default_factory=dict)
    notes: list[Skipped] = field(default_factory=list)
    """What was left out of a list."""

    @property
    def terms(self) -> list[Term]:
        return [term for terms in self.lists.values() for term in terms]

    @property
    def texts(self) -> list[str]:
        """Those of the raw orders, with repeats."""
        return [text for texts in self.orders.values() for text in texts]

    @property
    def warnings(self) -> list[str]:
        return [*self.annotations.warnings, *map(str, self.notes)]


def text_files(folder: Path) -> list[Path]:
    """The files below a folder that are named as annotations, lists or orders are."""
    return [path for path in candidates(folder) if path.suffix.lower() in (*annotations.SUFFIXES, *SUFFIXES)]


def read_plant(root: Path, job: JobTypes, rules: FileRules = NO_RULES, lessons: Sequence[Path] = ()) -> PlantFiles:
    """Read a file or a folder, and some more files of annotations. Whatever cannot be read is listed as skipped."""
    reading = read_annotations([root, *lessons], rules.encoding)
    plant, reader = PlantFiles(reading), SheetReader(job.meant_by, rules.text_column, rules.encoding)
    files = candidates(root) if root.is_dir() else [annotations.main_file(root)]
    brat_folders = {file.parent for file in files if file.suffix.lower() == ".ann"}
    faults: dict[str, list[Skipped]] = {}
    for skip in reading.skipped:
        faults.setdefault(skip.file, []).append(skip)
    for file in files:
        suffix = file.suffix.lower()
        if suffix not in SUFFIXES or (file in reading.contents and not _is_export(file, reader)):
            continue
        names = [file.stem, *reversed(file.parent.relative_to(root).parts if root.is_dir() else [file.parent.name])]
        naming = Naming.of(names, job)
        if suffix == ".txt" and file.parent in brat_folders and naming == Naming():
            continue  # a text whose .ann file is missing
        try:
            sheets = reader.read(file, is_list=naming.terms or bool(naming.types and not naming.orders))
        except BadInput as error:
            faults[str(file)] = [Skipped(str(file), None, re.sub(f"^{re.escape(str(file))}(,| is)? ", "", str(error)))]
            continue
        if suffix in annotations.SUFFIXES and (sheets[0].is_tagged or annotations.is_json(sheets[0].rows[0].cell(0))):
            continue  # the reader of annotations has said what is wrong with it
        reading.contents.pop(file, None)
        faults[str(file)] = []
        if part_of(file, root) != "train" and not naming.terms and not naming.types:
            reason = "its name marks it as held-out data, but it has no annotations: rename it to have it learnt from"
            faults[str(file)].append(Skipped(str(file), None, reason))
            continue
        for sheet in sheets:
            _add(plant, file, sheet, Naming.of([sheet.name, *names], job), job, rules, faults[str(file)])
    reading.skipped = [skip for own in faults.values() for skip in own]
    return plant


def read_lists(paths: Sequence[Path], types: Collection[str], roles: Roles, encoding: str | None) -> list[Term]:
    """As `read_terms`, but a folder may be an inbox or a data folder, whose orders and annotations are no lists."""
    terms: list[Term] = []
    for path in paths:
        plant = read_plant(path, JobTypes(types, roles), FileRules(encoding=encoding)) if path.is_dir() else None
        if not plant or not (plant.orders or plant.annotations.contents):
            terms += read_terms([path], types, roles, encoding)
            continue
        if not plant.lists:
            raise BadInput(f"{path} holds no term list: `protofed data check` says what each file is taken for")
        for skipped in (*plant.annotations.skipped, *plant.notes):
            log.warning("%s", skipped)
        terms += plant.terms
    return terms


def _is_export(file: Path, reader: SheetReader) -> bool:
    """An export with tabs reads as CoNLL if its last column is a status such as O."""
    with suppress(BadInput):
        headings = read_text(file, reader.encoding)[:4096].splitlines()[0].split("\t")
        return any(map(Heading.TEXT.fits, headings)) and any(map(Heading.OF_AN_ORDER.fits, headings))
    return False


def _add(
    plant: PlantFiles, file: Path, sheet: Sheet, naming: Naming, job: JobTypes, rules: FileRules, faults: list[Skipped]
) -> None:
    where = f"sheet {sheet.name!r}: " if sheet.name else ""
    try:
        if _is_list(sheet, naming, job, rules):
            found: TermList = terms_of(sheet, naming, job)
            plant.lists.setdefault(file, []).extend(found.terms)
            plant.notes += [Skipped(str(file), None, where + note) for note in found.notes]
            return
        orders = _orders(sheet, naming, rules)
    except BadInput as error:
        faults.append(Skipped(str(file), None, f"{where}{error}"))
        return
    for number, text in orders:
        if len(text) > limits.TEXT_LENGTH:
            reason = f"{where}the text is past the limit of {limits.TEXT_LENGTH:,} characters: split it"
            faults.append(Skipped(str(file), number, reason))
        elif text:
            plant.orders.setdefault(file, []).append(text)


def _is_list(sheet: Sheet, naming: Naming, job: JobTypes, rules: FileRules) -> bool:
    """Whether it is a list, or else orders. Raises BadInput if it could be either."""
    if (column := term_column(sheet, job)) is None:
        raise BadInput("it has no column of words, so it holds neither orders nor terms")
    if naming.terms or sheet.is_tagged or sheet.under(Heading.TERM):
        return True  # `terms_of` refuses what cannot be one
    has_types = sheet.type_column is not None or bool(column_types(sheet, job))
    is_short = not sheet.is_long(column) and not sheet.has_order_columns
    texts = _text_columns(sheet, rules)
    if naming.orders and not (has_types or naming.types):
        return False
    named_by_heading = sheet.head and is_short and not texts and job.named_in(sheet.head.cell(column))
    if has_types or naming.types or named_by_heading or sheet.under(Heading.PREFERRED):
        if is_short and not (naming.orders and texts):
            return True
        if naming.orders or (texts and sheet.has_order_columns and sheet.is_long(texts[0])):
            return False
        cause = "has dates, costs or assets" if sheet.has_order_columns else "has long texts"
        raise BadInput(f"it names a type, as a term list does, but {cause}, as orders do: {_SETTLE}")
    if is_short and not _named_columns(sheet, rules) and not any(map(sheet.is_long, sheet.wordy)):
        raise BadInput(
            "its texts are short, so they may be terms or orders: put `orders` in its name, "
            "or name a list after its type, as in parts.txt"
        )
    return False


def _named_columns(sheet: Sheet, rules: FileRules) -> list[int]:
    return next(filter(None, map(sheet.head.places, rules.text_column)), []) if sheet.head else []


def _text_columns(sheet: Sheet, rules: FileRules) -> list[int]:
    """The columns whose headings say that they hold the orders' texts."""
    return _named_columns(sheet, rules) or sheet.under(Heading.TEXT)


def _orders(sheet: Sheet, naming: Naming, rules: FileRules) -> list[tuple[int, str]]:
    """Each row's number and text."""
    if not sheet.head and 2 * sum(row.width == 1 for row in sheet.rows) > len(sheet.rows):  # its commas are its own
        joint = f"{sheet.separator} " if sheet.separator else " "
        return [(row.number, joint.join(row.cells[: row.width]).strip()) for row in sheet.rows]
    places = _text_columns(sheet, rules)
    if not places:
        long = list(filter(sheet.is_long, sheet.wordy))
        alone = len(sheet.wordy) == 1 and (long or naming.orders)
        places = sheet.wordy if alone else [place for place in long if place in sheet.under(Heading.NOTE)]
    if len(places) != 1:
        cause = "several columns may hold" if places else "it is not clear which column holds"
        raise BadInput(f"{cause} the orders' texts: give its heading in the job's files.text_column")
    return [(row.number, row.cell(places[0]).strip()) for row in sheet.rows]
