"""BIO tags: from entities to one tag for each position, and back."""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from edge_service.data.annotations.texts import Entity
from shared.names import folded

Path = NDArray[np.int64]
"""One tag for each position."""
Allowed = NDArray[np.bool_]
"""For each position and tag, whether the labels leave it open."""

OUTSIDE = 0


class Tags:
    """Tag 0 is O. Type N begins with tag 2N + 1 and goes on with tag 2N + 2."""

    def __init__(self, types: Sequence[str]) -> None:
        self.types = types
        self.count = 1 + 2 * len(types)
        self._begins = {folded(name): 1 + 2 * number for number, name in enumerate(types)}
        tags = np.arange(self.count)
        self.inside = (tags > 0) & (tags % 2 == 0)
        # [from, to]: I-X may follow only B-X and I-X.
        self.illegal = self.inside & ((tags[:, None] + 1) // 2 != (tags + 1) // 2)

    def begin(self, type_name: str) -> int | None:
        """None for a type that the job does not list."""
        return self._begins.get(folded(type_name))

    def type_of(self, tag: int) -> str:
        return self.types[(tag - 1) // 2]

    def of_types(self, names: Collection[str]) -> NDArray[np.bool_]:
        """Marks O, and both tags of each of these types."""
        marked: NDArray[np.bool_] = np.arange(self.count) == OUTSIDE
        for begin in filter(None, map(self.begin, names)):
            marked[begin : begin + 2] = True
        return marked

    def path(self, entities: Iterable[Entity], spans: Sequence[tuple[int, int]]) -> Path:
        """An entity takes every position that it touches, unless an earlier one has it."""
        path = np.full(len(spans), OUTSIDE)
        starts, ends = [start for start, _ in spans], [end for _, end in spans]
        free = 0
        for entity in entities:
            first, stop = max(bisect_right(ends, entity.start), free), bisect_left(starts, entity.end)
            if (begin := self.begin(entity.type)) and first < stop:
                path[first], path[first + 1 : stop], free = begin, begin + 1, stop
        return path

    def allowed(self, path: Path, annotated: Collection[str]) -> Allowed:
        """A site's O stands for O or for any type that it does not annotate."""
        allowed: Allowed = path[:, None] == np.arange(self.count)
        allowed[path == OUTSIDE] |= ~self.of_types(annotated)
        return allowed

    def runs(self, path: Path) -> list[tuple[int, int]]:
        """For each entity of a legal path, its first position and the one after its last."""
        edges = [*np.flatnonzero(~self.inside[path]).tolist(), len(path)]
        return [(first, stop) for first, stop in pairwise(edges) if path[first] != OUTSIDE]
