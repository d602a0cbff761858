"""Cuts texts into words, without regard to case, width and punctuation, and counts how a plant spells them."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Self

import regex

_LETTER = r"[[\p{L}\p{M}]--\p{Han}]"
_NUMBER = r"\d+(?:[.,/:⁄-]\d+)*"  # 1.5, 1/5 and 15 are three numbers
_WORD = regex.compile(
    rf"""
    \p{{Han}}+
    | (?:[a-z]{{1,3}}-?|(?<![\w.])[-.])?{_NUMBER}(?:[a-z]{{1,3}}{_NUMBER})*  # a number or a code, such as p-101a,
      (?:[a-z]{{1,3}}(?!{_LETTER})|["'](?!\w))?                              # or a size in inches or feet
    | [a-z](?:[/.][a-z](?![a-z\d]))+                                         # l/h
    | {_LETTER}+(?:'{_LETTER}+)*
    | [\p{{Sm}}\p{{Sc}}\p{{So}}\p{{N}}%&] | -$                               # battery + is not battery -
    """,
    regex.VERBOSE | regex.VERSION1,
)
_INNER_MARKS = regex.compile(r"(?<=\p{L})[-'/.]")
_HAN = regex.compile(r"\p{Han}")
_PLAIN_MARKS = str.maketrans("’‘`´“”‐‑–—−", "''''\"\"-----")


def typed_words(text: str) -> list[str]:
    """Its words in lower case, with the marks inside them. A run of Chinese characters is one word."""
    return _WORD.findall(unicodedata.normalize("NFKC", text.translate(_PLAIN_MARKS)).casefold().strip())


def bare(word: str) -> str:
    """Without the marks that follow a letter, so that l/h is lh, and p-101 is p101."""
    return word if word.isalnum() else _INNER_MARKS.sub("", word)


def is_chinese(word: str) -> bool:
    return bool(_HAN.match(word))


def spaced(words: Sequence[str]) -> str:
    """With spaces, except beside Chinese."""
    gaps = ("" if is_chinese(first) or is_chinese(second) else " " for first, second in pairwise(words))
    return "".join(word + next(gaps, "") for word in words)


@dataclass(frozen=True)
class Spellings:
    """How often a plant has typed what. A text that is repeated counts once, as a copied typo is still a typo."""

    words: Counter[str] = field(default_factory=Counter)
    """As `typed_words` gives them, other than Chinese."""
    pairs: Counter[str] = field(default_factory=Counter)
    """Two words with a space between them, if they also occur as one."""
    characters: Counter[str] = field(default_factory=Counter)
    """Chinese characters, alone and two in a row."""

    @classmethod
    def count(cls, texts: Iterable[str]) -> Self:
        distinct, counted = dict.fromkeys(texts), cls()
        for text in distinct:
            for word in typed_words(text):
                if is_chinese(word):
                    counted.characters.update([*word, *map("".join, pairwise(word))])
                else:
                    counted.words[word] += 1
        stems = {bare(word).rstrip("es") for word in counted.words}
        for text in distinct:  # keeping every pair in one pass would take far more memory
            for first, second in pairwise(map(bare, typed_words(text))):
                if (first + second).rstrip("es") in stems:
                    counted.pairs[f"{first} {second}"] += 1
        return counted

    def __add__(self, other: Self) -> Self:
        return type(self)(self.words + other.words, self.pairs + other.pairs, self.characters + other.characters)
