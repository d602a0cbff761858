"""A plant's vocabulary, which gives each entity its term, and the file in which an edge keeps it.

A term depends only on the entity and on the vocabulary, so it is the same in every batch and for every caller.
"""

import hashlib
import json
import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import astuple
from functools import cached_property, lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Self

from edge_service.inputs.term_lists import Term
from edge_service.terms.chinese import Chinese, simplified
from edge_service.terms.english import English, is_english
from edge_service.terms.words import Spellings, bare, is_chinese, spaced, typed_words
from protofed import storage
from protofed.errors import BadInput
from protofed.job.roles import USUAL_ROLES, Role, Roles
from protofed.model.exported import TERMS
from protofed.names import folded

log = logging.getLogger(__name__)

FORMAT = 1
_REMEMBERED = 2**16
_SHORTEST_PLURAL = 4
_NEGATIONS = ("no", "not")


class Vocabulary:
    """The terms that a plant lists, and how often its texts have each spelling. Threads may share it."""

    def __init__(self, spellings: Spellings | None = None, listed: Iterable[Term] = ()) -> None:
        self.spellings = spellings or Spellings()
        self.listed = tuple(listed)
        self._term = lru_cache(_REMEMBERED)(self._find_term)
        self._meant = lru_cache(_REMEMBERED)(self._find_meant)

    @classmethod
    def of(cls, texts: Iterable[str], listed: Sequence[Term] = ()) -> Self:
        return cls(Spellings.count([*texts, *map(_name, listed)]), listed)

    def __add__(self, other: Self) -> Self:
        """Where their lists disagree, this one's holds, even if only the other's row has a type."""
        named = {folded(term.text) for term in self.listed if term.preferred and not term.type}
        rest = (term for term in other.listed if folded(term.text) not in named)
        return type(self)(self.spellings + other.spellings, (*self.listed, *rest))

    def term(self, text: str, entity_type: str = "", roles: Roles = USUAL_ROLES) -> str:
        """The preferred name of an entity: as a list spells it, or else in the plant's usual spelling."""
        return self._term(text, folded(entity_type), roles.of(entity_type) in (Role.FAULT, Role.ACTION))

    def _find_term(self, text: str, entity_type: str, is_verb: bool) -> str:
        if not (words := _words(text)):
            return folded(text)
        meant = [one for word in self._joined(words) for one in self._meant(word)]
        # Only alone: in a longer entity it may be a noun, and a loose fitting is no loose fit.
        forms = [[form] for form in self._english.forms(meant[0])] if is_verb and len(meant) == 1 else [meant]
        for key in (folded(text), *map(self._key, (words, meant, *forms))):
            if names := self._names.get(key):
                return names.get(entity_type) or next(iter(names.values()))
        return self._chinese.as_written(spaced([self._shown(word) for word in forms[0]]))

    def _joined(self, words: Sequence[str]) -> list[str]:
        """Two words become one if the plant also writes them so. `_meant` then takes the commoner way."""
        joined: list[str] = []
        for word in words:
            if joined and (joined[-1], self._english.singular(word)) in self._pairs:
                joined[-1] += self._english.singular(word)
            else:
                joined.append(word)
        return joined

    def _find_meant(self, word: str) -> Sequence[str]:
        if is_chinese(word):
            return [self._chinese.corrected(word)]
        singular = self._english.singular(word)
        if spelt_out := self._short_forms.get(word) or self._short_forms.get(singular):
            return spelt_out
        for form in (singular, word[:-1] if word.endswith("s") and len(word) >= _SHORTEST_PLURAL else word):
            if form in self._compounds:
                return self._compounds[form]
        corrected = self._english.corrected(word)
        return self._compounds.get(corrected, [corrected])

    def _shown(self, word: str) -> str:
        """With the marks that the plant usually puts in it. A code is in capitals."""
        typed = self._usual_marks.get(word, word)
        return typed.upper() if word[0].isalpha() and any(map(str.isdigit, word)) else typed

    def _uses(self, word: str) -> int:
        return sum(self._counts[word + ending] for ending in (("", "s", "es") if word.isalpha() else ("",)))

    def _key(self, words: Iterable[str]) -> str:
        """In the singular, and without the spaces that make no difference. It begins as no folded text does."""
        pairs = pairwise(["", *map(self._english.singular, words)])
        return "".join(word if before and _may_join(before, word) else f" {word}" for before, word in pairs)

    @cached_property
    def _counts(self) -> Counter[str]:
        counts = Counter[str]()
        for typed, count in self.spellings.words.items():
            counts[bare(typed)] += count
        return counts

    @cached_property
    def _usual_marks(self) -> Mapping[str, str]:
        typed = self.spellings.words
        return {bare(word): word for word in sorted(typed, key=lambda word: (typed[word], word))}

    @cached_property
    def _listed_words(self) -> set[str]:
        """Those of the preferred names. A row that gives one may itself be a misspelling."""
        return {word for name in set(map(_name, self.listed)) for word in _words(name)}

    @cached_property
    def _english(self) -> English:
        return English(self._counts, self._listed_words)

    @cached_property
    def _chinese(self) -> Chinese:
        return Chinese(self.spellings, self._listed_words)

    @cached_property
    def _pairs(self) -> Counter[tuple[str, str]]:
        pairs = Counter[tuple[str, str]]()
        for pair, count in self.spellings.pairs.items():
            first, second = pair.split(" ")
            if _may_join(first, second := self._english.singular(second)) and self._uses(first + second):
                pairs[first, second] += count
        return pairs

    @cached_property
    def _compounds(self) -> Mapping[str, Sequence[str]]:
        """For what the plant writes both as one word and as two: the dictionary's way, or else the commoner."""
        compounds: dict[str, Sequence[str]] = {}
        for pair in sorted(self._pairs, key=lambda pair: (self._pairs[pair], pair)):
            solid = "".join(pair)
            compounds[solid] = [solid] if is_english(solid) or self._uses(solid) > self._pairs[pair] else pair
        return compounds

    @cached_property
    def _short_forms(self) -> Mapping[str, Sequence[str]]:
        """A listed abbreviation or misspelling also holds inside longer entities: hyd for hydraulic."""
        forms: dict[str, Sequence[str]] = {}
        for term in self.listed:
            words, name = _words(term.text), _words(term.preferred)
            if len(words) == 1 and name and words[0].isalpha() and words[0][0] == name[0][0]:
                singulars = list(map(self._english.singular, name))
                if not (is_chinese(words[0]) or is_english(words[0]) or words[0] in self._listed_words):
                    forms.setdefault(words[0], singulars)
        return forms

    @cached_property
    def _names(self) -> Mapping[str, Mapping[str, str]]:
        """The name for each type, by a row's folded text and by its `_key`. Of two rows, the first holds."""
        rows = [term for term in self.listed if term.preferred]
        rows += [Term(_name(term), term.type) for term in self.listed]
        names: dict[str, dict[str, str]] = {}
        spelt: dict[str, str] = {}
        for row in rows:
            name, key = _name(row), self._key(_words(row.text))
            is_code = any(map(str.isdigit, name))  # a list that has both A-1 and A1 may mean two parts
            name = spelt.setdefault(folded(name) if is_code else self._key(_words(name)), name)
            if not (row.preferred or is_code) and (earlier := names.get(key)):  # such as that row's plural
                name = earlier.get(folded(row.type)) or earlier.get("") or name
            for known_as in (folded(row.text), key):
                names.setdefault(known_as, {}).setdefault(folded(row.type), name)
        return names


def _name(term: Term) -> str:
    return term.preferred or term.text


def _words(text: str) -> list[str]:
    """Bare and simplified. Chinese that is parted only by spaces or marks is one word."""
    words: list[str] = []
    for word in map(bare, typed_words(text)):
        if not is_chinese(word):
            words.append(word)
        elif words and is_chinese(words[-1]):
            words[-1] += simplified(word)
        else:
            words.append(simplified(word))
    return words


def _may_join(first: str, second: str) -> bool:
    """Not so: 1 and 2, pump and S, C and lamp, or not and able."""
    if first in _NEGATIONS and second.isalpha():
        return False
    if not (first + second).isalpha():
        return first[-1].isalpha() != second[0].isalpha() and (first[-1] + second[0]).isalnum()
    return len(first) == 1 if len(second) == 1 else len(first) > 1 or not is_english(first + second)


def keep_vocabulary(job_folder: Path, texts: Sequence[str], listed: Sequence[Term]) -> None:
    """Store the spellings of all a job's texts, and all its lists, in place of those from before."""
    rows, digest = list(map(astuple, listed)), hashlib.sha256()
    for part in (rows, *texts):
        digest.update(json.dumps(part).encode())
    with suppress(BadInput):
        if _read(job_folder / TERMS)[0] == digest.hexdigest():
            return
    counts = vars(Vocabulary.of(texts, listed).spellings)
    storage.write_document(job_folder / TERMS, FORMAT, {"source_sha256": digest.hexdigest(), "listed": rows, **counts})


def read_vocabulary(path: Path) -> Vocabulary:
    """What `keep_vocabulary` stored. Raises BadInput if the file is missing or damaged."""
    return _read(path)[1]


def _read(path: Path) -> tuple[str, Vocabulary]:
    """With the digest of what it was made from."""
    fields = storage.read_document(path, FORMAT, "vocabulary")
    try:
        counts = {name: Counter({key: int(n) for key, n in fields[name].items()}) for name in vars(Spellings())}
        return fields["source_sha256"], Vocabulary(
            Spellings(**counts), [Term(*map(str, row)) for row in fields["listed"]]
        )
    except (AttributeError, KeyError, TypeError, ValueError):
        raise BadInput(f"the vocabulary {path} is damaged") from None


class KeptVocabulary:
    """Follows the file of a job's vocabulary, which the edge rewrites as lists and orders arrive."""

    def __init__(self) -> None:
        self._loaded: tuple[object, Vocabulary] = None, Vocabulary()

    def current(self, folders: Iterable[Path]) -> Vocabulary:
        """That of the first folder that has one. A damaged file costs the merges, and not the answers."""
        for path in (folder / TERMS for folder in folders):
            with suppress(FileNotFoundError):
                if (stamp := ((status := path.stat()).st_ino, status.st_mtime_ns)) != self._loaded[0]:
                    try:
                        self._loaded = stamp, read_vocabulary(path)
                    except BadInput as error:
                        path.stat()  # it may only have moved on to the next folder
                        log.warning("%s; the edge writes it anew when it next reads the job's files", error)
                        self._loaded = stamp, Vocabulary()
                return self._loaded[1]
        self._loaded = None, Vocabulary()
        return self._loaded[1]
