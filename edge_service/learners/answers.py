"""What the learners of classes answer for a file: a class for each window, for each machine, and for the whole."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from edge_service.inputs.kinds import Content
from edge_service.learners.classes import Embedder, Nearest
from protofed.errors import BadInput
from protofed.job.policies import FileRules
from protofed.model.tensors import Array

_RUNNERS_UP = 3

Answer = dict[str, Any]


def classify(inputs: Sequence[str], rules: FileRules, embedder: Embedder, nearest: Nearest) -> list[Answer]:
    """The results of `Learner.predict`. Files are embedded one at a time, so that no answer depends on the others."""
    kind, results = embedder.kind.with_rules(rules), []
    for name in inputs:
        try:
            results.append({"input": name, **_answer(kind.content(Path(name)), embedder, nearest)})
        except BadInput as error:
            results.append({"input": name, "label": None, "confidence": 0.0, "unknown": True, "error": str(error)})
    return results


class _Votes:
    """What the samples of one machine add up to. Of windows, the majority decide."""

    def __init__(self, labels: Sequence[str]) -> None:
        self._labels = labels
        self._distances = np.zeros(len(labels))
        self._probabilities = np.zeros(len(labels))
        self._novelties: list[float] = []
        self._scores: list[float] = []

    def add(self, distances: Array, probabilities: Array, novelty: float, score: float | None) -> None:
        self._scores += [] if score is None else [score]
        self._distances += distances
        self._probabilities += probabilities
        self._novelties.append(novelty)

    def answer(self) -> Answer:
        probabilities = self._probabilities / len(self._novelties)
        best, *others = np.lexsort((self._distances, -probabilities))[: 1 + _RUNNERS_UP]
        novelty = float(np.median(self._novelties))
        return {
            "label": self._labels[best],
            "confidence": float(probabilities[best]),
            "unknown": novelty > 1,
            "novelty": None if np.isnan(novelty) else novelty,
            "runners_up": [{"label": self._labels[i], "confidence": float(probabilities[i])} for i in others],
        } | _verdict(float(np.median(self._scores)) if self._scores else None)


def _verdict(score: float | None) -> Answer:
    return {} if score is None else {"verdict": "fail" if score > 1 else "pass", "score": score}


def _answer(content: Content, embedder: Embedder, nearest: Nearest) -> Answer:
    votes: dict[str, _Votes] = {}
    windows = []
    for parts, embeddings in embedder.embed_parts(content.parts):
        distances = nearest.distances(embeddings)
        probabilities, novelties = nearest.probabilities(distances), nearest.novelties(distances).tolist()
        scores = nearest.scores(distances).tolist() if nearest.normal else [None] * len(parts)
        for row, (part, best) in enumerate(zip(parts, distances.argmin(axis=1).tolist(), strict=True)):
            if part.series not in votes:
                votes[part.series] = _Votes(nearest.labels)
            votes[part.series].add(distances[row], probabilities[row], novelties[row], scores[row])
            if part.place:
                own = {"label": nearest.labels[best], "confidence": float(probabilities[row, best])}
                own |= {"unknown": novelties[row] > 1} | ({"series": part.series} if part.series else {})
                windows.append({**part.place, **own})
    answers = {name: own_votes.answer() for name, own_votes in votes.items()}
    series = [{"name": name, **answer} for name, answer in answers.items()] if any(answers) else []
    optional = {"windows": windows, "series": series, "warnings": list(content.notes)}
    return _agreed(list(answers.values())) | {key: value for key, value in optional.items() if value}


def _agreed(answers: Sequence[Answer]) -> Answer:
    """What holds for every machine of a file: their class if they share one, and the least certain of their figures."""
    novelty = max((answer["novelty"] for answer in answers if answer["novelty"] is not None), default=None)
    worst = _verdict(max((answer["score"] for answer in answers if "score" in answer), default=None))
    if len({answer["label"] for answer in answers}) > 1:
        return {"label": None, "confidence": 0.0, "unknown": True, "novelty": novelty, "runners_up": []} | worst
    least_sure = min(answers, key=lambda answer: answer["confidence"])
    return least_sure | {"unknown": any(answer["unknown"] for answer in answers), "novelty": novelty} | worst
