"""Finds a plant's listed terms in its texts, and makes partial labels of them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

from edge_service.inputs.base import Entity, TextSample
from edge_service.inputs.term_lists import Term
from protofed.names import folded

_UNSPACED = "\u2e80-\u312f\u3190-\u9fff\uf900-\ufaff\uff66-\uff9d\U00020000-\U0003ffff"
# A word, or one character of Chinese, Japanese or punctuation. Full-width letters and digits are parts of words.
_TOKEN = re.compile(f"(?:[^\\W_{_UNSPACED}]|[\u0300-\u036f])+|\\S[\u3099\u309a\uff9e\uff9f]?")
_PLAIN_MARKS = str.maketrans("\u2019\u2010\u2013", "'--")
_NO_TYPE = ""
_NUMBERS = (
    ("(?<=[a-z]{2})ies$", "y"),
    ("(?:(?<=ch|sh|ss)|(?<=x))es$", ""),
    ("(?:(?<=ch|sh|ss)|(?<=x))$", "es"),
    ("(?<=[a-z]{2}[^isu])s$", ""),
    ("(?<=[^aeou])y$", "ies"),
    ("(?<!s)$", "s"),
)


class Matcher:
    """Letter case, width, plurals and spaces do not count. Time grows with the text, and not the lists."""

    def __init__(self, terms: Sequence[Term]) -> None:
        listed: dict[str, set[str]] = {}
        for term in terms:
            if term.type:
                listed.setdefault(_key(term.text), set()).add(term.type)
        # A preferred name has the type of its terms, and another spelling has that of its preferred name.
        names: dict[str, set[str]] = {}
        for term in terms:
            if term.type and term.preferred:
                names.setdefault(_key(term.preferred), set()).add(term.type)
        listed = names | listed
        spellings: dict[str, set[str]] = {}
        for term in terms:
            if not term.type and (types := listed.get(_key(term.preferred))):
                spellings.setdefault(_key(term.text), set()).update(types)
        usable = {key: types for key, types in (spellings | listed).items() if any(map(str.isalpha, key))}
        self.undecided = sum(len(types) > 1 for types in usable.values())
        """How many terms are listed under several types."""
        inflected: dict[str, set[str]] = {}
        for key, types in usable.items():
            inflected.setdefault(_other_number(key), set()).update(types)
        usable = inflected | usable
        self._types = {key: min(types) if len(types) == 1 else _NO_TYPE for key, types in usable.items()}
        self._beginnings = {key[: gap.start()] for key in usable for gap in re.finditer(" ", key)}

    def __bool__(self) -> bool:
        return any(self._types.values())

    def find(self, text: str) -> list[Entity]:
        """Of overlapping terms the longest counts, then the earliest. One that has several types gives no match."""
        taken, found = bytearray(len(text)), []
        for match in sorted(self._all(text), key=lambda match: (match.start - match.end, match.start)):
            if taken.find(1, match.start, match.end) < 0:
                taken[match.start : match.end] = b"\1" * (match.end - match.start)
                found.append(match)
        return sorted(match for match in found if match.type != _NO_TYPE)

    def _all(self, text: str) -> Iterator[Entity]:
        begun: list[tuple[int, str]] = []
        for token in _TOKEN.finditer(text):
            word = _folded(token[0])
            begun = [*((start, f"{key} {word}") for start, key in begun), (token.start(), word)]
            yield from (Entity(start, token.end(), self._types[key]) for start, key in begun if key in self._types)
            begun = [(start, key) for start, key in begun if key in self._beginnings]

    def matched(self, sample: TextSample) -> TextSample:
        """The sample with its `matches`. Its annotations win."""
        annotated, taken = set(map(folded, sample.annotated)), bytearray(len(sample.text))
        for entity in sample.entities:
            taken[entity.start : entity.end] = b"\1" * (entity.end - entity.start)
        found = (match for match in self.find(sample.text) if folded(match.type) not in annotated)
        return replace(sample, matches=tuple(match for match in found if taken.find(1, match.start, match.end) < 0))

    def raw(self, orders: Iterable[str], annotated: Iterable[str]) -> list[TextSample]:
        """A sample for each distinct order that is none of the `annotated` texts."""
        known, samples = set(map(wording, annotated)), []
        for text in dict.fromkeys(orders):
            if wording(text) not in known:
                samples.append(TextSample(text, (), frozenset(), matches=tuple(self.find(text))))
        return samples


def wording(text: str) -> str:
    """The same for an order and for its annotated copy, whose tool may have changed its spaces or its letter case."""
    return "".join(folded(text).split())


@lru_cache(65536)
def _folded(token: str) -> str:
    return folded(token).translate(_PLAIN_MARKS)


def _other_number(key: str) -> str:
    """The regular English plural of a term's last word, or its singular. Codes and abbreviations stay as they are."""
    if re.search("(^| )[a-z]{3,}$", key):
        for ending, other in _NUMBERS:
            if re.search(ending, key):
                return re.sub(ending, other, key, count=1)
    return key


def _key(term: str) -> str:
    return " ".join(map(_folded, _TOKEN.findall(term)))
