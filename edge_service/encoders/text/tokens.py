"""Cuts a text into positions, which get one tag each, and into windows, which fit the encoder."""

import hashlib
import json
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from tokenizers import Tokenizer, normalizers

_SURROGATE = re.compile("[\ud800-\udfff]")
# It has what tokenizers differ in: capitals, accents, digits, punctuation, full-width letters, scripts without spaces.
# A change to it changes the fingerprints of stored models.
_SPECIMEN = "The Pump's O-ring (P0351) leaks 12.5% at the café, Öl prüfen! 冷却水泵漏水，ＥＣＵ１ ポンプ 펌프 Насос"


@dataclass(frozen=True)
class Window:
    tokens: tuple[int, ...]
    """With the encoder's special tokens around them."""
    firsts: tuple[int, ...]
    """Where in `tokens` each of its positions begins."""
    start: int
    """The number, in the whole text, of its first position."""

    @property
    def stop(self) -> int:
        return self.start + len(self.firsts)


@dataclass(frozen=True)
class Tokenised:
    spans: Sequence[tuple[int, int]]
    """Each position's characters in the original text."""
    windows: Sequence[Window]


class Tokeniser:
    def __init__(self, backend: Tokenizer, window: int) -> None:
        self._backend = backend
        backend.no_truncation()
        backend.no_padding()
        backend.encode_special_tokens = True  # a "[SEP]" in a work order is text
        if backend.normalizer and backend.encode("A").ids == backend.encode("Z").ids:
            # The vocabulary has no capitals, as bert-base-chinese's has none, and every fault code would be unknown.
            backend.normalizer = normalizers.Sequence([backend.normalizer, normalizers.Lowercase()])
        sample = backend.encode("a")
        own = [index for index, special in enumerate(sample.special_tokens_mask) if not special]
        self._before, self._after = sample.ids[: own[0]], sample.ids[own[-1] + 1 :]
        self._room = window - len(self._before) - len(self._after)

    @property
    def vocabulary_sha256(self) -> str:
        return hashlib.sha256(json.dumps(sorted(self._backend.get_vocab().items())).encode()).hexdigest()

    @property
    def behaviour(self) -> list[object]:
        """What identifies it, however its files are laid out: its vocabulary, its merges, and how it cuts a text."""
        merges = json.loads(self._backend.to_str())["model"].get("merges", [])
        return [self.vocabulary_sha256, merges, self._backend.encode(_SPECIMEN).ids]

    def __call__(self, text: str) -> Tokenised:
        encoding = self._backend.encode(_SURROGATE.sub("\ufffd", text), add_special_tokens=False)
        firsts, spans = _positions(text, encoding.offsets)
        tokens, windows = encoding.ids, []
        overlap = self._room // 4
        for begin in range(0, max(len(tokens) - overlap, 1), self._room - overlap):
            start, stop = map(int, np.searchsorted(firsts, [begin, begin + self._room]))
            if start < stop:
                places = tuple(first - begin + len(self._before) for first in firsts[start:stop].tolist())
                windows.append(
                    Window((*self._before, *tokens[begin : begin + self._room], *self._after), places, start)
                )
        return Tokenised(spans, windows)


def _positions(text: str, offsets: Sequence[tuple[int, int]]) -> tuple[np.ndarray, list[tuple[int, int]]]:
    """Each position's first token and its characters. It is a whole word or number, or else one token."""
    firsts: list[int] = []
    spans: list[tuple[int, int]] = []
    for index, (start, end) in enumerate(offsets):
        piece = text[start:end]
        if not piece.strip():
            continue
        start, end = end - len(piece.lstrip()), start + len(piece.rstrip())
        while end < len(text) and unicodedata.category(text[end]) == "Mn":  # accents that the tokenizer drops
            end += 1
        last_start, last_end = spans[-1] if spans else (0, -1)
        if start < last_end or (start == last_end and _in_word(text[start - 1]) and _in_word(text[start])):
            spans[-1] = (last_start, max(end, last_end))
        else:
            firsts.append(index)
            spans.append((start, end))
    return np.array(firsts, int), spans


def _in_word(character: str) -> bool:
    """Scripts with letter case put spaces between their words. In Chinese, any character may begin an entity."""
    return character.isdigit() or character.lower() != character.upper() or unicodedata.category(character) == "Mn"
