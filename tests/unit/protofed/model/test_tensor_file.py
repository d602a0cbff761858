import copy
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file, save, save_file

from protofed.errors import BadInput
from protofed.model.tensor_file import FileDigest, TensorFile, write_tensors
from protofed.model.tensors import SLICE_VALUES, in_memory, slices

ARRAYS = {
    "long": np.arange(SLICE_VALUES * 2 + 3, dtype=np.float32),
    "matrix": np.arange(6, dtype=np.float16).reshape(2, 3),
    "scalar": np.array(7),
    "flags": np.array([True, False]),
    "empty": np.zeros((0, 4), np.float32),
}


def test_files_pass_both_ways_between_us_and_the_safetensors_library(tmp_path):
    save_file(ARRAYS, tmp_path / "theirs", {"note": "ignored"})
    digest = write_tensors(tmp_path / "ours", TensorFile(tmp_path / "theirs"))
    assert digest == FileDigest.of(tmp_path / "ours")
    loaded = load_file(tmp_path / "ours")
    for name, array in ARRAYS.items():
        np.testing.assert_array_equal(loaded[name], array, strict=True)


def test_equal_tensors_give_one_digest_in_any_order(tmp_path):
    backwards = dict(reversed(ARRAYS.items()))
    assert write_tensors(tmp_path / "a", in_memory(ARRAYS)) == write_tensors(tmp_path / "b", in_memory(backwards))


SMALL = save({"w": np.ones((2, 2), np.float32), "n": np.array([1])})


@given(length=st.integers(0, len(SMALL) - 1))
def test_a_truncated_file_is_refused(tmp_path_factory, length):
    path = tmp_path_factory.mktemp("cut") / "file"
    path.write_bytes(SMALL[:length])
    with pytest.raises(BadInput):
        TensorFile(path)


@given(place=st.integers(0, len(SMALL) - 1), byte=st.binary(min_size=1, max_size=1))
def test_a_changed_byte_is_refused_or_leaves_every_slice_readable(tmp_path_factory, place, byte):
    path = tmp_path_factory.mktemp("changed") / "file"
    path.write_bytes(SMALL[:place] + byte + SMALL[place + 1 :])
    with suppress(BadInput):
        file = TensorFile(path)
        assert all(len(file.read(part)) == part.stop - part.start for part in slices(file.manifest))


def test_mapped_tensors_are_the_files_and_changing_them_leaves_it_alone(tmp_path):
    arrays = {"scalar": np.array(7), "empty": np.zeros((0, 2), np.float32), "grid": np.eye(3, dtype=np.float16)}
    digest = write_tensors(tmp_path / "file", in_memory(arrays))
    mapped = TensorFile(tmp_path / "file").mapped()
    np.testing.assert_equal(mapped, arrays)
    mapped["grid"] += 1
    assert FileDigest.of(tmp_path / "file") == digest


def test_a_plug_in_may_copy_a_file_and_change_its_manifest_without_touching_the_next(tmp_path):
    write_tensors(tmp_path / "file", in_memory(ARRAYS))
    copy.deepcopy(first := TensorFile(tmp_path / "file"))
    first.manifest.clear()
    assert TensorFile(tmp_path / "file").manifest.keys() == ARRAYS.keys()
