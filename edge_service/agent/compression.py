"""Packs an update, with error feedback: what one round's rounding leaves out is added to the next round's change."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from edge_service.learners.seam import State, Trained
from shared.model.differences import BLOCK_VALUES, STEPS, pack
from shared.model.tensors import Array

_RESIDUAL = "compression residual/"


def learners_own(state: State) -> State:
    """The residuals are staged with the learner's state, so they too count only once a version includes the update."""
    return replace(state, tensors={name: t for name, t in state.tensors.items() if not name.startswith(_RESIDUAL)})


def compressed(trained: Trained, base: Mapping[str, Array], before: State, bits: int) -> Trained:
    tensors, state = dict(trained.tensors), dict(trained.state.tensors)
    for name in trained.parameters:
        values = tensors[name]
        alike = name in base and (values.dtype, values.shape) == (base[name].dtype, base[name].shape)
        if alike and values.dtype == np.float32 and values.size >= BLOCK_VALUES:
            change = values - base[name] + before.tensors.get(_RESIDUAL + name, 0)
            tensors[name], tensors[STEPS + name], state[_RESIDUAL + name] = pack(change, bits)
    return replace(trained, tensors=tensors, state=replace(trained.state, tensors=state))
