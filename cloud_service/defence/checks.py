"""What an update must satisfy before it is recorded."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np

from cloud_service.aggregators.seam import Check
from shared import limits
from shared.errors import BadInput
from shared.model.prototypes import PrototypeSet, width
from shared.model.tensors import Array, Manifest, Tensors, slices
from shared.model.version import Version
from shared.rounds import UpdateHeader

WEIGHTS, STATISTICS, EMBEDDINGS = "weights", "batch-norm statistics", "embeddings"
"""The groups of an answer's values, each with a norm of its own."""
BASE = {WEIGHTS: "base weights", STATISTICS: "base batch-norm statistics"}
"""Beside the norm of a group's change goes that of its values in the base version."""
LARGEST = 1e150
"""So that squares, and sums over all edges, stay finite."""


def check_header(header: UpdateHeader, base: Version | None) -> None:
    if base and header.base_version != base.number:
        raise BadInput(f"it was trained from version {header.base_version}, not version {base.number}")
    if base:
        base.check_frozen(header.frozen_sha256)
    check_width([header.old_prototypes, header.new_prototypes], base)


def check_size(header: UpdateHeader, base: Version | None, checks: Collection[Check]) -> None:
    """Before any of it is stored."""
    if base and Check.MANIFEST in checks and header.tensors.size > 2 * base.tensors.size + limits.TENSOR_HEADER_BYTES:
        raise BadInput(f"its {header.tensors.size} bytes cannot be the tensors of a model of {base.tensors.size}")


def check_width(sets: Sequence[PrototypeSet], base: Version | None) -> None:
    classifier = base.classifier if base and base.classifier else {}
    widths = sorted({found for prototypes in (*sets, classifier) if (found := width(prototypes))})
    if len(widths) > 1:
        raise BadInput(f"prototypes of widths {widths} cannot belong to one model")


def check_tensors(update: Tensors, base: Tensors | None, checks: Collection[Check]) -> dict[str, float]:
    """The norms of the change from `base`, if those are among the checks."""
    if base and Check.MANIFEST in checks:
        _check_manifest(update.manifest, base.manifest)
    squares: defaultdict[str, float] = defaultdict(float)
    for part in slices({name: spec for name, spec in update.manifest.items() if spec.dtype.kind == "f"}):
        values = update.read(part)
        comparable = base and Check.NORM in checks and base.manifest.get(part.name) == update.manifest[part.name]
        of_change = math.nan  # if this sum comes out finite, so is every value
        if base and comparable and (group := _group(part.name)):
            of_base, of_change = _sums_of_squares(base.read(part), values)
            squares[BASE[group]] += of_base
            squares[group] += of_change
        if Check.FINITE in checks and not math.isfinite(of_change) and not np.isfinite(values).all():
            raise BadInput(f"tensor {part.name[:200]!r} holds NaN or infinity")
        if Check.FINITE in checks and values.dtype == np.float64 and np.abs(values).max(initial=0) > LARGEST:
            raise BadInput(f"tensor {part.name[:200]!r} holds a value past {LARGEST:g}")
        if Check.VARIANCES in checks and part.name.endswith("running_var") and (values < 0).any():
            raise BadInput(f"tensor {part.name[:200]!r} holds a negative variance")
    return {group: math.sqrt(total) for group, total in squares.items()}


def _sums_of_squares(before: Array, after: Array) -> tuple[float, float]:
    """Of `before`, and of the change. Single precision is far quicker, and will do unless it overflows."""
    for precision in (np.promote_types(before.dtype, np.float32), np.dtype(np.float64)):
        with np.errstate(all="ignore"):
            start = before.astype(precision, copy=False)
            change = after - start
            sums = float(start @ start), float(change @ change)
        if math.isfinite(sum(sums)):
            break
    return sums


def _group(tensor: str) -> str | None:
    """Statistics follow the data and not the optimiser. Those of raw inputs are in the plant's own units."""
    if tensor.rpartition(".")[2] == "moments":
        return None
    return STATISTICS if tensor.endswith(("running_mean", "running_var")) else WEIGHTS


def _check_manifest(found: Manifest, expected: Manifest) -> None:
    for name in sorted(found.keys() | expected.keys()):
        if name not in found:
            raise BadInput(f"tensor {name!r} is missing")
        if name not in expected:
            raise BadInput(f"tensor {name[:200]!r} is not part of the model")
        if found[name] != expected[name]:
            raise BadInput(f"tensor {name!r} is {found[name]}, not {expected[name]}")
