"""What an update must satisfy before it is recorded."""

from collections.abc import Collection, Sequence

import numpy as np

from cloud_service.aggregators.seam import Check
from shared.errors import BadInput
from shared.model.prototypes import PrototypeSet, width
from shared.model.tensors import Manifest, Tensors, slices
from shared.model.version import Version
from shared.rounds import UpdateHeader


def check_header(header: UpdateHeader, base: Version | None) -> None:
    if base and header.base_version != base.number:
        raise BadInput(f"it was trained from version {header.base_version}, not version {base.number}")
    if base:
        base.check_frozen(header.frozen_sha256)
    check_width([header.old_prototypes, header.new_prototypes], base)


def check_width(sets: Sequence[PrototypeSet], base: Version | None) -> None:
    classifier = base.classifier if base and base.classifier else {}
    widths = sorted({found for prototypes in (*sets, classifier) if (found := width(prototypes))})
    if len(widths) > 1:
        raise BadInput(f"prototypes of widths {widths} cannot belong to one model")


def check_tensors(update: Tensors, base: Tensors | None, checks: Collection[Check]) -> None:
    if base and Check.MANIFEST in checks:
        _check_manifest(update.manifest, base.manifest)
    if Check.FINITE in checks:
        for part in slices(update.manifest):
            if not np.isfinite(update.read(part)).all():
                raise BadInput(f"tensor {part.name!r} holds NaN or infinity")


def _check_manifest(found: Manifest, expected: Manifest) -> None:
    for name in sorted(found.keys() | expected.keys()):
        if name not in found:
            raise BadInput(f"tensor {name!r} is missing")
        if name not in expected:
            raise BadInput(f"tensor {name!r} is not part of the model")
        if found[name] != expected[name]:
            raise BadInput(f"tensor {name!r} is {found[name]}, not {expected[name]}")
