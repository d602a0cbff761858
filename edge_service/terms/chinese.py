"""Traditional forms of Chinese, and the typos of a pinyin keyboard: a character that sounds like the right one."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Set
from functools import cache, cached_property
from itertools import accumulate, pairwise
from typing import Any

from edge_service.terms.words import Spellings

_TELLING = frozenset(
    "左右上下前后内外里中东南西北进出入回正负反主副从高低大小长短冷热开关"  # which one of two
    "零一二两三四五六七八九十百千万半单双甲乙丙丁"
    "不无未没非否"
)
"""Characters that tell one part or fault from another. None is ever replaced, or put in."""
_GRAMMAR = frozenset("不无未没非了的得地着过到在是有和与及或被把将")
"""Beside one of these, a lone character is a word of its own: 不凉 is no typo of 不良."""
_MUCH_COMMONER = 10
_LONGEST_WORD, _LONGEST_TERM = 8, 40
_TRADITIONAL_SHARE = 0.15  # about a third of the characters of a traditional text have a simplified form


@cache
def _simplifier() -> Any:
    from opencc import OpenCC

    return OpenCC("t2s")


def simplified(text: str) -> str:
    return text if text.isascii() else "".join(map(_simplified_character, text))


@cache
def _simplified_character(character: str) -> str:
    """One at a time, so that a term is spelt alike wherever it stands."""
    return str(_simplifier().convert(character)) if character >= "\u3400" and character.isalpha() else character


@cache
def _sound(character: str) -> str:
    from pypinyin import lazy_pinyin

    return lazy_pinyin(character)[0]


def _dictionary_words(text: str) -> list[str]:
    """What is no word of the dictionary falls into single characters."""
    import rjieba

    return list(rjieba.cut(text, False))


class Chinese:
    """Corrects towards a listed term, or a word of the dictionary that a plant uses far more often.

    A character that is part of a dictionary word stays: 电极 is no typo of 电机.
    """

    def __init__(self, spellings: Spellings, listed: Set[str]) -> None:
        self._spellings = spellings
        self._listed = listed

    def as_written(self, term: str) -> str:
        """A simplified term in the plant's script. A neighbour decides where it can, as 干 is both 乾 and 幹."""
        if term.isascii() or not (forms := self._own_forms):
            return term
        pairs = ["", *(forms.get(first + second, "") for first, second in pairwise(term)), ""]
        return "".join(pairs[at + 1][:1] or pairs[at][1:] or forms.get(one, one) for at, one in enumerate(term))

    def corrected(self, text: str) -> str:
        """For a run of simplified characters. Each correction is judged on the text as it was typed."""
        if not 2 <= len(text) <= _LONGEST_TERM or text in self._listed or not self._counts:
            return text
        bounds = [0, *accumulate(map(len, _dictionary_words(text)))]
        characters = list(text)
        for index, (at, end) in enumerate(pairwise(bounds)):
            if end == at + 1 and text[at] not in _TELLING:
                starts = bounds[max(0, index - _LONGEST_WORD) : index + 1]
                ends = bounds[index + 1 : index + _LONGEST_WORD + 1]
                stretches = [(start, end) for start in starts for end in ends if 2 <= end - start <= _LONGEST_WORD]
                if len(meant := set(self._meant(text, at, stretches))) == 1:
                    characters[at] = meant.pop()
        return "".join(characters)

    def _meant(self, text: str, at: int, stretches: list[tuple[int, int]]) -> Iterator[str]:
        if any(text[start:end] in self._listed for start, end in stretches):
            return
        for other in self._by_sound.get(_sound(text[at]), ()):
            if other == text[at]:
                continue
            fits = self._uses(text[max(at - 1, 0) : at] + other + text[at + 1 : at + 2])  # between both its neighbours
            for start, end in stretches:
                word = text[start:at] + other + text[at + 1 : end]
                if not (uses := self._uses(word)) or _GRAMMAR.intersection(text[start:end] + other):
                    continue
                typed = self._uses(text[start:end])
                if word in self._listed:
                    if typed <= max(uses, 2):
                        yield other
                elif fits and uses >= _MUCH_COMMONER * max(typed, 1) and _dictionary_words(word) == [word]:
                    yield other

    def _uses(self, word: str) -> int:
        """At most so often does the plant write it."""
        return min(self._counts[word[at : at + 2]] for at in range(len(word) - 1))

    @cached_property
    def _counts(self) -> Counter[str]:
        counts = Counter[str]()
        for typed, count in self._spellings.characters.items():
            counts[simplified(typed)] += count
        return counts

    @cached_property
    def _by_sound(self) -> Mapping[str, list[str]]:
        characters = defaultdict(list)
        for character in self._counts:
            if len(character) == 1 and character not in _TELLING:
                characters[_sound(character)].append(character)
        return characters

    @cached_property
    def _own_forms(self) -> Mapping[str, str]:
        """The commonest form of each character and pair. Empty if the plant writes simplified characters."""
        typed = self._spellings.characters
        traditional = sum(count for form, count in typed.items() if len(form) == 1 and form != simplified(form))
        if traditional < _TRADITIONAL_SHARE * sum(count for form, count in typed.items() if len(form) == 1):
            return {}
        return {simplified(form): form for form in sorted(typed, key=lambda form: (typed[form], form))}
