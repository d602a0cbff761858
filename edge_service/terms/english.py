"""Plurals, tenses and misspellings of English words. Another language's are corrected only to listed words."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Set
from difflib import SequenceMatcher
from functools import cache, cached_property
from itertools import chain, pairwise
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from spellchecker import SpellChecker

_IRREGULAR = {"teeth": "tooth", "feet": "foot", "knives": "knife", "halves": "half", "shelves": "shelf"}
_NO_PLURAL = re.compile(r".{,3}|.*(ss|us|is|ics)|news|mains|means|bellows|glasses|series|lens|does|goes|always|axes")
_PLURAL_ENDINGS = (
    ("(?<=..)ies$", "y"),
    ("(ss|x|ch|sh)es$", r"\1"),
    ("s$", ""),
    ("([sxzo])es$", r"\1"),
)  # likeliest first
# A missing bolt is no engine's miss, and what is loosing oil is not loose.
_TENSE = re.compile(r"(?!missing$|loosing$)(.{3,}?)(?:ing|(?<!e)ed)")
_PREFIXES = ("un", "non", "in", "im", "dis", "de", "re", "pre", "mis", "anti", "over", "under", "out", "sub")
_NEVER_MISSPELT = re.compile(r"[ivx]+|[b-df-hj-np-tv-xz]+")  # a Roman numeral, or an abbreviation without a vowel
_SHORTEST, _LONG, _LONGEST = 4, 7, 30
_CLEARLY_COMMONER = 5
_ALIKE = 0.8


@cache
def _dictionary() -> "SpellChecker":
    from spellchecker import SpellChecker  # slow, and Chinese texts may never need it

    return SpellChecker(language="en", distance=1)


def is_english(word: str) -> bool:
    return word in _dictionary().word_frequency.dictionary


class English:
    """Corrects towards the words that a plant uses. A word of the dictionary or of a list is never corrected.

    Only such words are corrected to, so corrections do not chain.
    """

    def __init__(self, counts: Mapping[str, int], listed: Set[str]) -> None:
        self._counts = counts
        self._listed = listed

    def singular(self, word: str) -> str:
        if word in _IRREGULAR or not word.endswith("s") or not word.isalpha() or _NO_PLURAL.fullmatch(word):
            return _IRREGULAR.get(word, word)
        stems = [stem for ending, singular in _PLURAL_ENDINGS if (stem := re.sub(ending, singular, word)) != word]
        return next(chain(filter(is_english, stems), filter(self._counts.__contains__, stems)), word)

    def corrected(self, word: str) -> str:
        """The singular of the word that was meant. In doubt, that is the word itself."""
        singular = self.singular(word)
        if not (word.isalpha() and _SHORTEST <= len(word) <= _LONGEST) or self._stands(word) or self._is_real(singular):
            return singular
        return self._meant(word) or (singular != word and self._meant(singular)) or singular

    def forms(self, word: str) -> list[str]:
        """The plant's forms of one verb, such as leak, leaking and leaked, with the commonest first."""
        return self._by_verb.get(self._verb(word), [word])

    def _verb(self, word: str) -> str:
        if not (tensed := _TENSE.fullmatch(word)) or f"{word}s" in self._counts:  # then it is a noun, as fitting is
            return word
        stem = tensed[1]
        verbs = [f"{stem}e", stem, *[stem[:-1]] * (stem[-1] == stem[-2]), re.sub("i$", "y", stem)]
        return next(chain(filter(self._uses.__contains__, verbs), filter(is_english, verbs)), word)

    def _is_real(self, word: str) -> bool:
        return word in self._listed or is_english(word)

    def _stands(self, word: str) -> bool:
        """Whether it is a word, or is made of a plant's word and a prefix or a letter, as reweld and rjack are."""
        if self._is_real(word) or _NEVER_MISSPELT.fullmatch(word):
            return True
        if word[0] in "lr" and len(word) > _SHORTEST and is_english(word[1:]):  # left and right
            return True
        rests = [word.removeprefix(prefix) for prefix in _PREFIXES if word.startswith(prefix)]
        rests += [word[1:]] * (word[0] != word[1])
        return any(len(rest) >= _SHORTEST and rest in self._counts and self._is_real(rest) for rest in rests)

    def _meant(self, word: str) -> str:
        near = set(filter(self._is_real, _dictionary().edit_distance_1(word)))
        used = [other for other in near if self._uses[self.singular(other)]]
        options = used or [other for other in self._by_sound.get(_sound(word), ()) if _is_misheard(word, other)]
        # A slip of the usual kinds is likelier than any other, by about as much as counts must differ.
        weights = Counter[str]()
        for other in options:
            singular, is_usual = self.singular(other), _is_usual_slip(word, other)
            weights[singular] = max(weights[singular], self._uses[singular] * (_CLEARLY_COMMONER if is_usual else 1))
        if not weights:
            return ""
        (meant, weight), *rivals = weights.most_common()
        if weight < _CLEARLY_COMMONER * sum(rival for _, rival in rivals) or self._abbreviates(word, meant):
            return ""
        if used and not any(_is_slip(word, other) for other in used if self.singular(other) == meant):
            return ""
        if len(word) >= _LONG and all(self.singular(other) == meant for other in near):
            return meant
        if used and meant in self._listed and len(word) > _SHORTEST:
            return meant
        # Otherwise it may be a word of the trade, unless the plant writes it less often than the other.
        is_likely = used and (len(word) >= _LONG - 1 or weight > self._uses[meant])
        return meant if self._uses[meant] >= (1 if is_likely else _CLEARLY_COMMONER) * self._counts.get(word, 1) else ""

    def _abbreviates(self, word: str, meant: str) -> bool:
        """Whether it begins another of the plant's words: cond is a condenser, and not a cone."""
        return any(
            other.startswith(word) and not other.startswith(meant) and self.singular(other) != meant
            for other in self._by_beginning.get(word[:_SHORTEST], ())
            if len(other) > len(word) + 1
        )

    @cached_property
    def _real_words(self) -> list[str]:
        return [word for word in self._counts if word.isalpha() and self._is_real(self.singular(word))]

    @cached_property
    def _uses(self) -> Counter[str]:
        """Of each real word, in the singular and the plural together."""
        uses = Counter[str]()
        for word in self._real_words:
            uses[self.singular(word)] += self._counts[word]
        return uses

    @cached_property
    def _by_verb(self) -> Mapping[str, list[str]]:
        words = defaultdict(list)
        for word in sorted(self._uses, key=lambda word: (-self._uses[word], word)):
            words[self._verb(word)].append(word)
        return words

    @cached_property
    def _by_sound(self) -> Mapping[str, list[str]]:
        words = defaultdict(list)
        for word in {*self._real_words, *self._uses}:
            words[_sound(word)].append(word)
        return words

    @cached_property
    def _by_beginning(self) -> Mapping[str, list[str]]:
        words = defaultdict(list)
        for word in self._real_words:
            words[word[:_SHORTEST]].append(word)
        return words


def _is_slip(word: str, meant: str) -> bool:
    """For words that are one edit apart. A letter at either end may name a side or a unit, as in guardl and pumpb."""
    if len(meant) < _SHORTEST:
        return False
    if _undoubled(word) == _undoubled(meant) or sorted(word) == sorted(meant):
        return True
    if meant in (word[1:], word[:-1], f"{word[:-1]}s"):
        return word == f"{meant}e" and len(word) >= _LONG
    return word[0] == meant[0] or len(word) >= _LONG


def _is_usual_slip(word: str, meant: str) -> bool:
    """Two letters are swapped, one is left out or doubled, or a vowel is wrong."""
    return len(word) < len(meant) or sorted(word) == sorted(meant) or _sound(word) == _sound(meant)


def _is_misheard(word: str, meant: str) -> bool:
    """For words that sound alike, and are more than one edit apart."""
    return len(word) >= _LONG and SequenceMatcher(None, word, meant).ratio() >= _ALIKE


def _undoubled(word: str) -> str:
    return word[:1] + "".join(letter for before, letter in pairwise(word) if letter != before)


def _sound(word: str) -> str:
    """Its first letter and its consonants, with those that sound alike as one."""
    spoken = re.sub("c(?=[eiy])|z", "s", word.replace("ph", "f")).replace("c", "k").replace("q", "k")
    return _undoubled(spoken[:1] + re.sub("[aeiouy]", "", spoken[1:]))
