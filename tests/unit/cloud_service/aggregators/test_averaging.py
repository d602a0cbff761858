import tracemalloc

import numpy as np
import pytest
from safetensors.numpy import load_file

from cloud_service.aggregators.averaging import MeanAggregator, SampleCountAggregator, weighted_mean
from cloud_service.aggregators.seam import Update
from protofed.model.tensor_file import TensorFile, write_tensors
from protofed.model.tensors import in_memory


def test_floats_are_averaged_and_counters_and_flags_take_the_maximum(tmp_path):
    def model(value, count, flags):
        return in_memory({"scalar": np.array(value, np.float16), "count": np.array(count), "flags": np.array(flags)})

    parts = [model(1, 7, [True, False, False]), model(5, 3, [False, True, False])]
    write_tensors(tmp_path / "mean", weighted_mean(parts, [0.75, 0.25]))
    found = {name: (array.dtype.name, array.tolist()) for name, array in load_file(tmp_path / "mean").items()}
    assert found == {"scalar": ("float16", 2.0), "count": ("int64", 7), "flags": ("bool", [True, True, False])}


@pytest.mark.parametrize(
    ("aggregator", "samples", "expected"),
    [
        (SampleCountAggregator, [10, 30], [0.25, 0.75]),
        (SampleCountAggregator, [0, 0], [0.5, 0.5]),
        (MeanAggregator, [10, 30], [0.5, 0.5]),
    ],
)
def test_weights_by_sample_count_and_by_plain_mean(aggregator, samples, expected):
    updates = [Update("edge", count, {}, {}, in_memory({})) for count in samples]
    assert [weight.value for weight in aggregator(None).weigh(updates)] == expected


def test_averaging_never_holds_a_whole_tensor(tmp_path):
    size = write_tensors(tmp_path / "update", in_memory({"w": np.ones(16_000_000, np.float32)})).size
    tracemalloc.start()
    write_tensors(tmp_path / "mean", weighted_mean([TensorFile(tmp_path / "update")] * 4, [0.25] * 4))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < size / 4
    assert (load_file(tmp_path / "mean")["w"] == 1).all()
