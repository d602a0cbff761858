"""What the totals of the statistics learner must satisfy."""

import math

import numpy as np

from cloud_service.defence.checks import EMBEDDINGS, LARGEST
from shared import limits
from shared.errors import BadInput
from shared.model.prototypes import PrototypeSet, width
from shared.model.scatter import Scatter
from shared.model.tensors import Tensors, whole

# Taking samples out again leaves rounding errors: this much of a feature's own scatter, and of the largest square.
_OWN_SLACK, _COMMON_SLACK = 1e-4, 1e-6
_MOST_SAMPLES = 2**48


def check_scatter(update: Tensors, prototypes: PrototypeSet) -> dict[str, float]:
    """The embeddings' typical distance from their class mean, as their norm."""
    triangle, count = update.manifest.get("scatter"), update.manifest.get("samples")
    side = math.isqrt(2 * triangle.size) if triangle else 0
    if not triangle or triangle.shape != (side * (side + 1) // 2,) or not 0 < side <= limits.FEATURE_WIDTH:
        raise BadInput(f"tensor 'scatter' is not the triangle of a matrix up to {limits.FEATURE_WIDTH} wide")
    if not count or count.size != 1 or count.dtype.kind != "i":
        raise BadInput("tensor 'samples' is not one whole number")
    if others := sorted(update.manifest.keys() - {"scatter", "samples"}):  # pooled, one could pass for an edge's part
        raise BadInput(f"tensor {others[0][:200]!r} is not part of the totals")
    if width(prototypes) not in (None, side):
        raise BadInput(f"its prototypes are {width(prototypes)} wide, and tensor 'scatter' is {side} wide")
    scatter = Scatter.of(whole(update, "scatter"), whole(update, "samples"))
    if not (least := sum(prototype.samples for prototype in prototypes.values())) <= scatter.samples <= _MOST_SAMPLES:
        raise BadInput(f"tensor 'samples' counts {scatter.samples}, and its prototypes count {least}")
    matrix, variances = scatter.matrix, scatter.matrix.diagonal().copy()
    if np.abs(variances).max() > LARGEST:
        raise BadInput(f"tensor 'scatter' holds a value past {LARGEST:g}")
    squares = (p.samples * float(np.abs(p.vector).max()) ** 2 for p in prototypes.values())
    slack = _OWN_SLACK * np.abs(variances) + _COMMON_SLACK * max(1.0, variances.max(), *squares)
    if (variances + slack <= 0).any():
        raise BadInput("tensor 'scatter' holds a negative variance")
    matrix[np.diag_indices(side)] += slack
    try:
        np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        raise BadInput("tensor 'scatter' is not positive semi-definite, so no samples could have given it") from None
    return {EMBEDDINGS: math.sqrt(max(variances.sum(), 0) / max(scatter.samples, 1))}
