"""Pools the totals of the statistics learner exactly, as if all the samples were in one place.

The state holds each edge's latest totals as the tensors EDGE/scatter, EDGE/samples, EDGE/mean/CLASS and
EDGE/count/CLASS, under the edge's own class names. So a mapping or a retirement can be undone.
"""

from collections.abc import Collection, Sequence

import numpy as np

from cloud_service.aggregators.seam import Aggregate, Check, Update, Weight
from shared.job import settings
from shared.job.class_names import ClassNames
from shared.job.learners import StatisticsSettings
from shared.job.spec import JobSpec
from shared.model.prototypes import Prototype, PrototypeSet, merge
from shared.model.scatter import Scatter
from shared.model.tensors import Array, Computed, Slice, Tensors, in_memory, whole

# A feature that never varies gets this standard deviation: above the rounding of a class mean, which is float32.
_RELATIVE_FLOOR, _ABSOLUTE_FLOOR = 1e-6, 1e-9


def pooled_scatter(state: Tensors, names: ClassNames) -> tuple[Scatter, PrototypeSet]:
    """The edges' scatter about their own class means, plus that of those means about the federation's."""
    edges = _edges(state)
    triangle = np.zeros(state.manifest["scatter"].size)
    for edge in edges:
        triangle += whole(state, f"{edge}/scatter")
    within = Scatter.of(triangle, np.array(sum(whole(state, f"{edge}/samples").item() for edge in edges)))
    sets = [_class_means(state, edge) for edge in edges]
    classes, matrix = merge(sets, names), within.matrix
    for prototypes in sets:
        shifts = [
            np.sqrt(prototype.samples) * (prototype.vector.astype(np.float64) - classes[renamed].vector)
            for name, prototype in prototypes.items()
            if (renamed := names(name))
        ]
        if shifts:
            matrix += np.array(shifts).T @ np.array(shifts)
    return Scatter(matrix, within.samples), classes


def shrunk(scatter: Scatter, classes: PrototypeSet, learner: StatisticsSettings) -> Scatter:
    """A few hundred samples cannot fill a covariance of this width, so a part of it is a simpler one."""
    diagonal, strength = scatter.matrix.diagonal(), learner.shrinkage_strength
    target = diagonal if learner.shrinks_to_diagonal else np.full(len(diagonal), diagonal.mean())
    means = np.array([prototype.vector for prototype in classes.values()], np.float64)
    sizes = np.abs(means).max(axis=0, initial=0)
    floor = max(scatter.samples, 1) * (_RELATIVE_FLOOR * sizes + _ABSOLUTE_FLOOR) ** 2
    return Scatter((1 - strength) * scatter.matrix + np.diag(np.maximum(strength * target, floor)), scatter.samples)


class TotalsAggregator:
    Settings = settings.Settings
    checks = frozenset({Check.MANIFEST, Check.FINITE, Check.SCATTER})

    def __init__(self, settings: settings.Settings) -> None:
        self.settings = settings

    def pool(
        self, state: Tensors, updates: Sequence[Update], job: JobSpec, names: ClassNames, withdrawn: Collection[str]
    ) -> Aggregate:
        state = _with_latest(state, updates, withdrawn)
        scatter, classes = pooled_scatter(state, names)
        given = {key: value for key, value in job.learner.settings.items() if key in ("encoder", "shrinkage")}
        version = shrunk(scatter, classes, StatisticsSettings.check(given, "learner"))
        weights = [Weight(whole(update.tensors, "samples").item() / max(scatter.samples, 1)) for update in updates]
        return Aggregate(in_memory(version.tensors()), weights, state, classes)


def _with_latest(state: Tensors, updates: Sequence[Update], withdrawn: Collection[str]) -> Tensors:
    """An update holds all that its edge has seen, so it replaces the edge's part: sent twice, it counts once."""
    gone = {*withdrawn, *(update.edge for update in updates)}
    sources = {name: (state, name) for name in state.manifest if "/" not in name or name.partition("/")[0] not in gone}
    for update in updates:
        arrays: dict[str, Array] = {}
        for name, prototype in update.new_prototypes.items():
            arrays |= {f"mean/{name}": prototype.vector, f"count/{name}": np.array(prototype.samples, "<i8")}
        for part in (update.tensors, in_memory(arrays)):
            sources |= {f"{update.edge}/{name}": (part, name) for name in part.manifest}

    def read(part: Slice) -> Array:
        tensors, name = sources[part.name]
        return tensors.read(Slice(name, part.start, part.stop))

    return Computed({name: tensors.manifest[inner] for name, (tensors, inner) in sources.items()}, read)


def _edges(state: Tensors) -> list[str]:
    """In order of name, so that the sums do not depend on who came first."""
    return sorted({name.partition("/")[0] for name in state.manifest if "/" in name})


def _class_means(state: Tensors, edge: str) -> PrototypeSet:
    prefix = f"{edge}/mean/"
    names = sorted(name.removeprefix(prefix) for name in state.manifest if name.startswith(prefix))
    return {name: Prototype(whole(state, prefix + name), whole(state, f"{edge}/count/{name}").item()) for name in names}
