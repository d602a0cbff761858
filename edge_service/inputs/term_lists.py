"""A plant's lists of terms, such as its parts and its fault codes. No message here quotes a term."""

import logging
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from edge_service.inputs.annotations.base import UNSPACED
from edge_service.inputs.annotations.reading import candidates
from edge_service.inputs.text_tables import SUFFIXES, Heading, Sheet, SheetReader, letters
from protofed import limits
from protofed.errors import BadInput
from protofed.job.roles import USUAL_ROLES, Roles
from protofed.names import folded, some

log = logging.getLogger(__name__)

_SPELLINGS = "spellings?|misspellings?|synonyms?|aliases|abbreviations?|同义词|别名|缩写|写法|错别字"
_TERMS = f"terms?|termlists?|terminology|glossary|dictionary|vocabulary|lexicon|术语|词表|词典|词库|{_SPELLINGS}"
_ORDERS = "(work)?orders?|raw|工单"
_EVENTS = "logs?|history|reports?|records?|记录|日志|报告"  # a "fault log" is no list of faults
_NAME_LENGTH = 12  # of a type within a Chinese name


@dataclass(frozen=True)
class Term:
    """One row of a list."""

    text: str
    type: str = ""
    """The entity type, as the job spells it. Empty in a list that only gives preferred names."""
    preferred: str = ""
    """The name that it is to be counted under. Empty if that is `text` itself."""


@dataclass
class TermList:
    terms: list[Term] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What was left out, or gives no labels."""


class JobTypes:
    """Finds which of a job's entity types a word stands for. Without types, each role is one."""

    def __init__(self, types: Collection[str] = (), roles: Roles = USUAL_ROLES) -> None:
        self.types, self._roles = types, roles
        self._spelt = {letters(name) or name: name for name in types}
        self.meant_by = lru_cache(4096)(self._meant_by)

    def _meant_by(self, word: str) -> tuple[str, ...]:
        """The type of that name, or else those of the role that the word names."""
        if len(word) > limits.CLASS_NAME_LENGTH:
            return ()
        key = letters(word) or word
        if name := self._spelt.get(key) or self._spelt.get(key.removesuffix("s")):
            return (name,)
        if not (role := USUAL_ROLES.of(re.sub("ies$", "y", key))):
            return ()
        return tuple(name for name in self.types if self._roles.of(name) == role) if self.types else (str(role),)

    def named_in(self, name: str) -> tuple[str, ...]:
        """As `meant_by`, for the last such word in the name of a file, a sheet or a column, as in `spare parts`."""
        if whole := self.meant_by(name):
            return whole
        if says(name, _EVENTS):
            return ()
        return next(filter(None, map(self.meant_by, _words_backwards(name))), ())


def _words_backwards(name: str) -> Iterator[str]:
    for word in reversed(re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name[:255]))):
        if UNSPACED.search(word):
            yield from (word[i:end] for end in range(len(word), 0, -1) for i in range(max(end - _NAME_LENGTH, 0), end))
        else:
            yield word


def says(name: str, words: str) -> bool:
    """Whether the name has one of the words, which are a regular expression."""
    return any(re.fullmatch(words, folded(word)) for word in _words_backwards(name))


@dataclass(frozen=True)
class Naming:
    """What the names of a sheet, its file and its folders say of it. The nearest counts."""

    terms: bool = False
    orders: bool = False
    spellings: bool = False
    types: tuple[str, ...] = ()
    """Several, if the job has several of the role that is named."""

    @classmethod
    def of(cls, names: Sequence[str], job: JobTypes) -> "Naming":
        """`names` begin with the nearest."""
        types: tuple[str, ...] = ()
        for number, name in enumerate(names):
            if says(name, _TERMS):
                further = (job.named_in(name) for name in names[number:] if not says(name, _ORDERS))
                return cls(terms=True, spellings=says(name, _SPELLINGS), types=types or next(filter(None, further), ()))
            if says(name, _ORDERS):
                return cls(orders=True, types=types)
            types = types or job.named_in(name)
        return cls(types=types)


def read_terms(
    paths: Sequence[Path], types: Collection[str] = (), roles: Roles = USUAL_ROLES, encoding: str | None = None
) -> list[Term]:
    """The terms in these lists, or folders of lists, for a job of these types. Raises BadInput."""
    job, terms = JobTypes(types, roles), []
    for path in paths:
        files = [file for file in candidates(path) if file.suffix.lower() in SUFFIXES] if path.is_dir() else [path]
        if not files or not path.exists():
            raise BadInput(f"{path} {'holds no term list' if path.exists() else 'does not exist'}: give a .csv file")
        for file in files:
            try:
                for sheet in SheetReader(job.meant_by, encoding=encoding).read(file, is_list=True):
                    naming = Naming.of([sheet.name, file.stem, file.parent.name, "terms"], job)
                    found = terms_of(sheet, naming, job, needs_types=False)
                    terms += found.terms
                    for note in found.notes:
                        log.warning("%s: %s", file, note)
            except BadInput as error:
                raise BadInput(str(error) if str(file) in str(error) else f"{file}: {error}") from None
    return terms


def term_column(sheet: Sheet, job: JobTypes) -> int | None:
    """The column that would hold the terms, if the sheet is a list."""
    taken = {*sheet.under(Heading.PREFERRED), *sheet.under(Heading.TYPE), *sheet.under(Heading.CODE)}
    free = [place for place in sheet.wordy if place not in taken]
    typed = [place for place in free if sheet.head and job.named_in(sheet.head.cell(place))]
    named = [place for place in typed if place in sheet.under(Heading.SOME_NAME)]
    if not sheet.head and len(free) == 2:  # where a name repeats beside different ones, it is the preferred one
        first, second = map(sheet.cells, free)
        free = free[::-1] if len(set(first)) < 0.8 * len(set(second)) else free
    choices = (sheet.under(Heading.TERM), sheet.under(Heading.NAME), named, sheet.under(Heading.TEXT), typed, free)
    return next((places[0] for places in (*choices, sheet.wordy) if places), None)


def column_types(sheet: Sheet, job: JobTypes) -> dict[int, tuple[str, ...]]:
    """For a sheet that has a column for each type, headed by its name: those types."""
    types = {place: job.meant_by(sheet.head.cell(place)) for place in sheet.wordy} if sheet.head else {}
    return types if all(types.values()) and sheet.type_column is None else {}


def terms_of(sheet: Sheet, naming: Naming, job: JobTypes, *, needs_types: bool = True) -> TermList:
    """The sheet as a list. Raises BadInput if it cannot be one."""
    if (column := term_column(sheet, job)) is None:
        raise BadInput("it has no column of words, so it is no term list")
    if sheet.is_tagged:
        raise BadInput(
            "it has tags such as O and B-Part, as CoNLL has: save it as .conll, with a token and a tag a line"
        )
    if sheet.has_order_columns and sheet.is_long(column) and not sheet.under(Heading.TERM):
        raise BadInput(
            "it has long texts with dates or costs, as orders have: if it is a list, head the terms' column `term`; "
            "if not, put `orders` in its name"
        )
    if len(sheet.rows) > limits.LIST_TERMS:
        raise BadInput(f"it is past the limit of {limits.LIST_TERMS:,} terms: keep those that orders mention")
    if by_column := column_types(sheet, job):
        if len(by_column) == 1 and naming.types not in ((), *by_column.values()):
            raise BadInput("its name and its first row name different types: head its column `term`, or rename it")
        return _checked([(row.cell(place), types, "") for place, types in by_column.items() for row in sheet.rows], job)
    types = (sheet.head and job.named_in(sheet.head.cell(column))) or naming.types
    typed = sheet.type_column
    if typed is None and not (types and job.types):
        typed = next(iter(sheet.under(Heading.TYPE)), None)
    preferred = _preferred_column(sheet, column, is_sure=bool(types) or typed is not None or naming.spellings)
    if needs_types and not types and typed is None and preferred is None:
        raise BadInput(
            "its terms have no type: add a column `type`, or name the file after one"
            f"{f' of {some(job.types, 10)}' if job.types else ', as in parts.txt'}"
        )
    rows: list[tuple[str, Sequence[str] | None, str]] = []
    codes = [place for place in sheet.under(Heading.CODE) if place != column]
    for row in sheet.rows:
        text, name = row.cell(column), "" if preferred is None else row.cell(preferred)
        given = "" if typed is None else row.cell(typed).strip()
        own = (job.meant_by(given) or None if job.types else [given]) if given else types
        rows.append((text if text.strip() else name, own, name))
        # A code of letters alone, such as AIR, may be a word too.
        rows += [(row.cell(place), own, name or text) for place in codes if re.search(r"\d", row.cell(place))]
    return _checked(rows, job)


def _preferred_column(sheet: Sheet, column: int, *, is_sure: bool) -> int | None:
    """Unless it `is_sure` that the second column is not one of types, that must have many different names."""
    if sheet.head:
        places = [*sheet.under(Heading.PREFERRED), *sheet.under(Heading.NAME)]
        return next((place for place in places if place != column), None)
    if not (others := [place for place in sheet.wordy if place != column]):
        return None
    names = sheet.cells(others[0])
    if len(others) > 1 or not (is_sure or 2 * len(set(names)) > len(names)):
        raise BadInput(
            "it is not clear what its columns hold: head them `term`, `type` and `preferred`, "
            "and spell the types as the job does"
        )
    return others[0]


def _checked(rows: Sequence[tuple[str, Sequence[str] | None, str]], job: JobTypes) -> TermList:
    """Each row is a term, the types that it may have, and its preferred name. None is a type that the job lacks."""
    terms, foreign, long, undecided = dict[Term, None](), 0, 0, set[str]()
    for text, types, preferred in rows:
        text, preferred = " ".join(text.split()), " ".join(preferred.split())
        if not text:
            continue
        if types is None:
            foreign += 1
        elif max(len(text), len(preferred)) > limits.TERM_LENGTH:
            long += 1
        else:
            undecided.update(types if len(types) > 1 else ())
            terms[Term(text, types[0] if len(types) == 1 else "", "" if preferred == text else preferred)] = None
    notes = [f"left out {foreign} terms whose type is none of {some(job.types, 10)}"] * bool(foreign)
    notes += [f"left out {long} terms that are past the limit of {limits.TERM_LENGTH} characters"] * bool(long)
    if not terms:
        raise BadInput(f"it has no term that can be used: {'; '.join(notes)}")
    if undecided:
        notes.append(
            f"its terms may be of the types {some(sorted(undecided), 10)}, so they are no labels: "
            "name the file after one of these, or give each term's in a column `type`"
        )
    return TermList(list(terms), notes)
