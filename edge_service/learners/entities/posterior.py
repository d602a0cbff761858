"""The probabilities that a CRF gives to whole entities, by the forward-backward algorithm."""

import numpy as np

from shared.model.tensors import Array

_log_sum = np.logaddexp.reduce


class Posterior:
    def __init__(self, emissions: Array, start: Array, transitions: Array, end: Array) -> None:
        self._emissions, self._transitions = emissions, transitions
        # All paths up to a tag, with its emission, and all paths on from it.
        self._up_to, self._on_from = np.empty_like(emissions), np.empty_like(emissions)
        self._up_to[0], self._on_from[-1] = start + emissions[0], end
        for i in range(1, len(emissions)):
            self._up_to[i] = _log_sum(self._up_to[i - 1, :, None] + transitions, axis=0) + emissions[i]
            self._on_from[-i - 1] = _log_sum(transitions + emissions[-i] + self._on_from[-i], axis=1)
        self._total = _log_sum(self._up_to[-1] + end)

    def of_entity(self, first: int, stop: int, begin: int) -> float:
        """That an entity begins at `first` with the tag `begin`, and ends just before `stop`."""
        score, last, inside = self._up_to[first, begin], begin, begin + 1
        for position in range(first + 1, stop):
            score, last = score + self._transitions[last, inside] + self._emissions[position, inside], inside
        if stop == len(self._emissions):
            score += self._on_from[-1, last]
        else:
            score += _log_sum(np.delete(self._transitions[last] + self._emissions[stop] + self._on_from[stop], inside))
        return min(float(np.exp(score - self._total)), 1.0)
