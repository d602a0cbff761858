"""A compressed update is checked and averaged as the tensors that it stands for."""

import numpy as np
import pytest

from protofed.errors import BadInput
from tests.harness.scripted import begin, filled, finish_round

SIZE = 300
JOB = {"uploads": {"bits": 8}, "aggregator": "mean"}


def packed(steps=(0.5, 0.5), size=SIZE, dtype=np.int8):
    return {"w": np.full(size, 4, dtype), "steps/w": np.float32(steps)}


def test_packed_and_whole_updates_are_averaged_together(cloud):
    one, other = edges = begin(cloud, ["one", "other"], filled(1, SIZE), **JOB)
    one.upload(packed(steps=(0.5, 1)))
    other.upload(filled(5, SIZE))
    assert finish_round(cloud, edges)["w"].tolist() == [4] * 256 + [5] * 44


FAULTS = {
    "too few steps": (packed(steps=[0.5]), "is not a packed difference"),
    "another shape": (packed(size=SIZE + 1), "is not a packed difference"),
    "another type": (packed(dtype=np.uint8), "is not a packed difference"),
    "only steps": ({"steps/w": np.float32([1, 1])}, "is not a packed difference"),
    "no steps": ({"w": packed()["w"]}, "tensor 'w' is int8"),
    "nan": (packed(steps=(0.5, np.nan)), "holds NaN or infinity"),
    "overflow": (packed(steps=(3e38, 1)), "holds NaN or infinity"),
    "too far": (packed(steps=(50, 50)), "bounds.norm is 100"),
}


@pytest.mark.parametrize(("tensors", "cause"), FAULTS.values(), ids=FAULTS)
def test_a_faulty_one_is_refused(cloud, tensors, cause):
    good, bad = edges = begin(cloud, ["good", "bad"], filled(1, SIZE), bounds={"norm": 100}, **JOB)
    with pytest.raises(BadInput, match=cause):
        bad.upload(tensors)
    good.upload(packed())
    assert (finish_round(cloud, edges)["w"] == 3).all()


def test_a_job_that_does_not_ask_for_them_refuses_them(cloud):
    _, bad = begin(cloud, ["good", "bad"], filled(1, SIZE))
    with pytest.raises(BadInput, match="'steps/w' is not part of the model"):
        bad.upload(packed())
