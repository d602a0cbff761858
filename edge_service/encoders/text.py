"""A pretrained transformer as an encoder of texts, and the tokeniser that feeds it.

A text is cut into positions, which get one tag each, and into overlapping windows, which fit the transformer.
"""

import hashlib
import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import torch
from tokenizers import Tokenizer, normalizers
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoTokenizer

from edge_service.encoders import pretrained
from edge_service.encoders.pinning import current_pin
from protofed.errors import BadInput

_SURROGATE = re.compile("[\ud800-\udfff]")
# L/H, L.H, R / H and o/haul are one word each. Cut in two, left and right would both leave an "H".
_ABBREVIATION = re.compile(r"(?<![\w/])[a-z](?:(?:(?: ?/ ?|\.)[a-z]\b)+|/[a-z])", re.ASCII | re.IGNORECASE)
# It has what tokenizers differ in: capitals, accents, digits, punctuation, full-width letters, scripts without spaces.
# A change to it changes the fingerprints of stored models.
_SPECIMEN = "The Pump's O-ring (P0351) leaks 12.5% at the café, Öl prüfen! 冷却水泵漏水，ＥＣＵ１ ポンプ 펌프 Насос"
_CACHED_VALUES = 128 * 1024**2  # of the frozen layers' outputs: 512 MB
_POSITIONS_RESERVED = 2  # RoBERTa counts its positions from 2
_UNSPLITTABLE = ("flaubert", "lilt", "xlm")  # a layer is not one module with one output, so none can be skipped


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
    """Each position's first token and its characters. It is a whole word, number or abbreviation, or else one token."""
    firsts: list[int] = []
    spans: list[tuple[int, int]] = []
    joints = {place for found in _ABBREVIATION.finditer(text) for place in range(found.start() + 1, found.end())}
    for index, (start, end) in enumerate(offsets):
        piece = text[start:end]
        if not piece.strip():
            continue
        start, end = end - len(piece.lstrip()), start + len(piece.rstrip())
        while end < len(text) and unicodedata.category(text[end]) == "Mn":  # accents that the tokenizer drops
            end += 1
        last_start, last_end = spans[-1] if spans else (0, -1)
        goes_on = start in joints or (start == last_end and _in_word(text[start - 1]) and _in_word(text[start]))
        if spans and (start < last_end or goes_on):
            spans[-1] = (last_start, max(end, last_end))
        else:
            firsts.append(index)
            spans.append((start, end))
    return np.array(firsts, int), spans


def _in_word(character: str) -> bool:
    """Whether it can join its neighbour: scripts with letter case have words, while Chinese characters stand alone."""
    return character.isdigit() or character.lower() != character.upper() or unicodedata.category(character) == "Mn"


class _Reached(Exception):
    """Ends a forward pass at the last frozen layer, and carries that layer's output."""


class Transformer(nn.Module):
    """Its top `trained_layers` train. The others are frozen, and run only once for a text that keeps coming back."""

    def __init__(self, name: str, trained_layers: int | Literal["all"], window: int, models: Path | None) -> None:
        super().__init__()
        self._name, self._folder = name, pretrained.locate(name, "text", models)
        self.model, missing, backend = _load(name, self._folder)
        config = self.model.config
        longest = getattr(config, "max_position_embeddings", None)
        self.tokenise = Tokeniser(backend, min(window, longest - _POSITIONS_RESERVED) if longest else window)
        with pretrained.loading(name, self._folder):
            specimen = self.tokenise("the pump leaks again").windows[:1]
            pretrained.check_output(name, self.model, missing, lambda: self._run(specimen))
        self.width: int = config.hidden_size
        self._frozen: list[nn.Module] = []
        self._trained: list[nn.Module] = [self.model]
        self._cache: dict[tuple[int, ...], Tensor] = {}
        self._cache_room = _CACHED_VALUES
        self._extra_outputs: int | None = None  # beside the hidden states, if a layer returns a tuple
        if trained_layers != "all":
            layers = _layers(self.model, name)
            boundary = max(len(layers) - trained_layers, 0)
            self._frozen, self._trained = layers[:boundary], layers[boundary:]
        self.model.requires_grad_(False)
        for module in self._trained:
            module.requires_grad_(True)

    def fingerprint(self) -> str:
        """Identifies all that does not travel: the settings, the tokenizer and, unless they all train, the weights."""
        frozen = self._trained != [self.model]
        return pretrained.fingerprint(self._name, self._folder, self.tokenise.behaviour, weights=frozen)

    def train(self, mode: bool = True) -> Self:
        """Put only the trained layers into training mode. Without dropout, the output of the others can be cached."""
        super().train(False)
        for module in self._trained:
            module.train(mode)
        return self

    def forward(self, windows: Sequence[Window], *, remember: bool) -> Tensor:
        """The hidden states, float[window, token, width], padded. `remember` caches the frozen layers' output."""
        if not (remember and self._frozen):
            return self._run(windows)
        with self._skipping_frozen(pad_sequence([self._frozen_output(window) for window in windows], batch_first=True)):
            return self._run(windows)

    def _run(self, windows: Sequence[Window]) -> Tensor:
        rows = [torch.tensor(window.tokens, device=self.model.device) for window in windows]
        tokens = pad_sequence(rows, batch_first=True, padding_value=self.model.config.pad_token_id or 0)
        mask = pad_sequence([torch.ones_like(row) for row in rows], batch_first=True)
        hidden: Tensor = self.model(input_ids=tokens, attention_mask=mask).last_hidden_state
        return hidden

    @torch.no_grad()
    def _frozen_output(self, window: Window) -> Tensor:
        """The last frozen layer's output, float[token, width].

        It is computed for one window at a time: sums round differently in another batch, so a restart would change
        the model.
        """
        if window.tokens in self._cache:
            return self._cache[window.tokens]

        def stop(_layer: nn.Module, _inputs: object, output: object) -> None:
            raise _Reached(output)

        with self._frozen[-1].register_forward_hook(stop):
            try:
                self._run([window])
            except _Reached as reached:
                (output,) = reached.args
        self._extra_outputs = len(output) - 1 if isinstance(output, tuple) else None
        hidden: Tensor = (output[0] if isinstance(output, tuple) else output)[0]
        if hidden.numel() <= self._cache_room:
            self._cache_room -= hidden.numel()
            self._cache[window.tokens] = hidden
        return hidden

    @contextmanager
    def _skipping_frozen(self, hidden: Tensor) -> Iterator[None]:
        """Have the frozen layers return `hidden` without computing.

        The model itself still runs, since each architecture calls its layers with arguments of its own.
        """
        output = hidden if self._extra_outputs is None else (hidden, *[None] * self._extra_outputs)
        for layer in self._frozen:
            layer.forward = lambda *_, **__: output
        try:
            yield
        finally:
            for layer in self._frozen:
                del layer.forward


def _load(name: str, folder: Path) -> tuple[Any, set[str], Any]:
    """The model, the tensors that its checkpoint lacks, and its tokenizer."""
    with pretrained.loading(name, folder):
        model, missing = pretrained.load(folder)
        tokenizer: Any = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        backend = tokenizer.backend_tokenizer
    if model.config.is_encoder_decoder or model.main_input_name != "input_ids":
        raise BadInput(f"the model {name} is not a text encoder, such as BERT")
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise BadInput(
            f"the model {name} in {folder} has no vocabulary: copy its tokenizer.json or vocab.txt there too"
        )
    if hasattr(model, "pooler"):
        model.pooler = None  # it is for whole sentences, and many checkpoints leave it at random
    return model, missing, backend


def _layers(model: Any, name: str) -> list[nn.Module]:
    if model.config.model_type in _UNSPLITTABLE and not current_pin().first_format:
        raise BadInput(f"the layers of {name} cannot be frozen one by one: set learner.trained_layers=all")
    for module in model.modules():
        if isinstance(module, nn.ModuleList) and len(module) == model.config.num_hidden_layers:
            return list(module)
    raise BadInput(f"the layers of {name} share their weights, so they train together: set learner.trained_layers=all")
