import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_service.agent.steps import compressed, without_residuals
from edge_service.learners.seam import State, Trained
from protofed.errors import BadInput
from protofed.job.spec import JobSpec
from protofed.model.tensors import Slice, in_memory, unpacked_difference, whole


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def received(values, base, bits=8, before=None):
    sent = compressed(Trained({"w": values}, parameters=["w"]), {"w": base}, before or State(), bits)
    return unpacked_difference(in_memory(sent.tensors), in_memory({"w": base})), sent.state


@given(st.sampled_from([8, 16]), st.integers(256, 2000), st.integers(-30, 30), st.data())
def test_any_slice_arrives_within_half_a_step(bits, size, power, data):
    values = noise(size) * np.float32(10.0**power)
    start = data.draw(st.integers(0, size))
    stop = data.draw(st.integers(start, size))
    part = received(values, np.zeros_like(values), bits)[0].read(Slice("w", start, stop))
    half_a_step = np.abs(values).max() / (2**bits - 2)
    assert (part.dtype, len(part)) == (np.float32, stop - start)
    assert np.abs(part - values[start:stop]).max(initial=0) <= 1.02 * half_a_step


def test_a_tensor_that_has_not_moved_arrives_exactly():
    base = noise(30, 20)
    assert (whole(received(base, base)[0], "w") == base).all()


def test_a_change_too_small_for_one_round_arrives_over_several():
    change, model, state = np.full(256, 0.001, np.float32), np.zeros(256, np.float32), State()
    change[0] = 1
    assert whole(received(change, model)[0], "w")[1] == 0
    for _ in range(100):
        update, state = received(model + change, model, before=state)
        model = whole(update, "w")
    assert model == pytest.approx(100 * change, abs=0.5 / 127)


def test_buffers_and_small_or_unusual_tensors_are_never_rounded():
    others = {"scalar": np.array(0.1, np.float32), "counts": np.arange(600), "flags": noise(600) > 0}
    others |= {"doubles": noise(600).astype(np.float64), "bias": noise(64)}
    tensors = {"w": noise(600), "running_var": noise(600, seed=1), **others}
    base = {name: np.zeros_like(tensor) for name, tensor in tensors.items()}
    sent = compressed(Trained(tensors, parameters=["w", *others]), base, State(), 8).tensors
    update = unpacked_difference(in_memory(sent), in_memory(base))
    assert update.manifest == in_memory(base).manifest
    assert [name for name, tensor in tensors.items() if not np.array_equal(whole(update, name), tensor)] == ["w"]


def test_a_learner_gets_back_only_its_own_state():
    trained = Trained({"w": noise(600)}, State({"memory": noise(3)}, {"seen": 3}), parameters=["w"])
    state = without_residuals(compressed(trained, {"w": noise(600, seed=1)}, State(), 8).state)
    assert (list(state.tensors), state.notes) == (["memory"], {"seen": 3})


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("fault", [np.nan, np.inf, -np.inf])
def test_rounding_does_not_hide_a_diverged_model(fault):
    values = noise(600)
    values[300] = fault
    assert not np.isfinite(whole(received(values, noise(600, seed=1))[0], "w")).all()


def test_a_job_may_compress_its_uploads_unless_they_are_totals():
    job = {"name": "job", "rounds": 1, "scenario": {"source": "digits"}}
    assert JobSpec.from_json(JobSpec.check(job | {"uploads": {"bits": 8}}).model_dump_json()).uploads.bits == 8
    with pytest.raises(BadInput, match="totals must be exact"):
        JobSpec.check(job | {"learner": "statistics", "uploads": {"bits": 16}})
    with pytest.raises(BadInput, match=r"uploads\.bits.*8, 16 or 32"):
        JobSpec.check(job | {"uploads": {"bits": 4}})
