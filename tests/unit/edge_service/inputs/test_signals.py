import datetime
import decimal
import io
import pickle
import struct
import zipfile

import h5py
import numpy as np
import pyarrow as pa
import pytest
import scipy.io
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from edge_service.inputs.readings import read_recordings
from edge_service.inputs.recordings import Recordings
from protofed.errors import BadInput
from protofed.job.encoders import WindowSettings
from tests.harness.bounds import attempt, refusal
from tests.harness.mutations import damaged
from tests.harness.recordings import read_recording
from tests.harness.signals import (
    RATE,
    WRITERS,
    noise,
    write_hdf5_mat,
    write_parquet,
    write_signals,
    write_sound,
    write_tdms,
)

CHANNELS = noise()
A, B = CHANNELS.values()
TIMES = np.datetime64("2026-03-01T08:00", "ms") + np.arange(200) * np.timedelta64(1, "s")


def values(path, columns=None):
    recording = read_recording(path, columns)
    return dict(zip(recording.columns, recording.values.tolist(), strict=True))


def lists(**columns):
    return {name: column.tolist() for name, column in columns.items()}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_values_and_is_known_by_its_first_bytes(tmp_path, name):
    path = write_signals(tmp_path / name, CHANNELS)
    assert values(path) == lists(**CHANNELS)
    recording = read_recording(path, ["2", "1"])
    assert (recording.values.tolist(), recording.notes) == ([B.tolist(), A.tolist()], ())
    assert recording.rate == (None if name == "a.npy" else RATE)
    assert Recordings().suffix_of(path.read_bytes()) == path.suffix
    assert "2 columns like '*'" in refusal(read_recording, path, ["*"])
    assert values(write_signals(path, {"1": A}), ["*"]) == {"*": A.tolist()}


def test_other_files_that_begin_alike_are_not_taken_for_signals():
    with zipfile.ZipFile(book := io.BytesIO(), "w") as archive:
        archive.writestr("[Content_Types].xml", "")
    starts = (b"RIFF\0\0\0\0WEBPVP8 ", b"PAR1,PAR2\n", book.getvalue())
    assert list(map(Recordings().suffix_of, starts)) == [None, None, ".xlsx"]


@pytest.mark.parametrize("form", ["WAV", "WAVEX", "RF64"])
@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE"])
def test_sound_is_a_fraction_of_full_scale_at_any_depth(tmp_path, form, subtype):
    steps = np.random.default_rng(0).integers(-128, 128, 100) / 128
    write_sound(tmp_path / "a.wav", {"1": steps}, format=form, subtype=subtype)
    assert values(tmp_path / "a.wav") == {"1": steps.tolist()}


def test_a_click_is_a_glitch_in_a_table_and_real_in_sound(tmp_path):
    quiet = np.random.default_rng(0).integers(-5, 5, 200).astype(np.int16)
    quiet[[50, 90]] = 32767, -32768
    assert values(write_signals(tmp_path / "a.wav", {"1": quiet})) == {"1": (quiet / 32768).tolist()}
    impossible = read_recording(write_signals(tmp_path / "a.npy", {"1": quiet}), None).impossible
    assert list(map(str, impossible)) == ["row 51, column '1': 32767", "row 91, column '1': -32768"]


@pytest.mark.parametrize("name", ["a.wav", "a.tdms"])
def test_a_file_that_is_cut_short_is_read_as_far_as_it_goes(tmp_path, name):
    path = write_signals(tmp_path / name, {"1": A})
    path.write_bytes(path.read_bytes()[: -10 * (2 if name == "a.wav" else 8)])
    assert values(path) == {"1": A[:190].tolist()}
    assert "cut short" in read_recording(path, None).notes[0]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("turn", [np.asarray, np.transpose])
def test_a_matrix_of_many_blocks_is_read_in_any_layout(tmp_path, order, turn):
    matrix = np.random.default_rng(0).normal(size=(3, 400_001))
    np.save(tmp_path / "a.npy", np.array(turn(matrix), ">f8", order=order))
    assert np.array_equal(read_recording(tmp_path / "a.npy", ["1", "2", "3"]).values, matrix)


@pytest.mark.filterwarnings("ignore:Stored array in format 3.0")
def test_a_structured_array_is_a_table(tmp_path):
    table = np.zeros(200, [("at", "M8[ms]"), ("温度", "f8"), ("on", "?"), ("z", "c8"), ("remark", "U3")])
    table["at"], table["温度"], table["on"] = TIMES, A, B > 0
    np.save(tmp_path / "a.npy", table[::-1])
    assert values(tmp_path / "a.npy") == {"温度": A.tolist(), "on": (B > 0).tolist()}
    assert "'z' holds complex numbers" in refusal(read_recording, tmp_path / "a.npy", ["z"])


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_nothing_is_unpickled(tmp_path):
    trap = Trap(tmp_path / "sprung")
    np.save(tmp_path / "a.npy", np.array([trap] * 50))
    np.savez(tmp_path / "a.npz", x=A, settings=np.array(trap))
    (tmp_path / "b.npy").write_bytes(pickle.dumps(trap))
    assert "it holds objects" in refusal(read_recording, tmp_path / "a.npy", ["*"])
    assert values(tmp_path / "a.npz", ["*"]) == {"*": A.tolist()}
    assert "is not a NumPy file" in refusal(read_recording, tmp_path / "b.npy", None)
    assert not trap.path.exists()


@pytest.mark.parametrize("save", [scipy.io.savemat, write_hdf5_mat])
def test_matlabs_vectors_are_channels_if_they_belong_together(tmp_path, save):
    save(path := tmp_path / "a.mat", {"X1_DE_time": A[:, None], "X1_FE_time": B, "X1RPM": 1797, "slow": A[:50]})
    assert values(path) == lists(X1_DE_time=A, X1_FE_time=B)
    assert "'slow'" in read_recording(path, None).notes[0]
    assert values(path, ["*_DE_time"]) == {"*_DE_time": A.tolist()}
    assert values(path, ["slow"]) == lists(slow=A[:50])
    assert "'slow' has 50 values and 'X1_FE_time' has 200" in refusal(read_recording, path, ["slow", "*FE*"])


def test_a_structs_fields_go_by_their_own_names_unless_they_share_them(tmp_path):
    variables = {"pump": {"x": A, "y": B, "unit": "g"}, "fan": {"x": B}, "z": A * 1j, "cube": np.ones((5, 5, 5))}
    scipy.io.savemat(path := tmp_path / "a.mat", variables)
    assert values(path) == {"pump/x": A.tolist(), "y": B.tolist(), "fan/x": B.tolist()}
    assert values(path, ["fan/x", "pump.y"]) == {"fan/x": B.tolist(), "pump.y": B.tolist()}
    assert "give one of 'pump/x', 'fan/x'" in refusal(read_recording, path, ["x"])
    assert "'z' holds complex numbers" in refusal(read_recording, path, ["z"])
    assert "5 by 5 by 5" in refusal(read_recording, path, ["cube"])


def test_a_matlab_date_does_not_hide_the_vectors_beside_it(tmp_path):
    def element(kind, content):
        return struct.pack("<II", kind, len(content)) + content + bytes(-len(content) % 8)

    flags, names = element(6, struct.pack("<II", 17, 0)), (b"started", b"MCOS", b"datetime")
    date = element(14, flags + b"".join(element(1, name) for name in names) + element(14, b""))
    scipy.io.savemat(path := tmp_path / "a.mat", {"x": A})
    head, vector = path.read_bytes()[:128], path.read_bytes()[128:]
    path.write_bytes(head + date + vector)
    assert values(path, ["*"]) == {"*": A.tolist()}
    path.write_bytes(head + date)
    assert "holds a MATLAB object" in refusal(read_recording, path, ["*"])


def test_links_to_other_files_are_not_followed(tmp_path):
    write_hdf5_mat(tmp_path / "other.mat", {"x": B})
    B.tofile(tmp_path / "raw")
    write_hdf5_mat(path := tmp_path / "a.mat", {"own": A, "linked": h5py.ExternalLink(tmp_path / "other.mat", "x")})
    with h5py.File(path, "r+") as content:
        content.create_dataset("outside", (200,), "f8", external=[(tmp_path / "raw", 0, B.nbytes)])
        layout = h5py.VirtualLayout((200, 1), "f8")
        layout[:] = h5py.VirtualSource(tmp_path / "other.mat", "x", (200, 1))
        content.create_virtual_dataset("virtual", layout)
    assert values(path) == lists(own=A)
    assert "a link to another file" in refusal(read_recording, path, ["outside"])


def test_tdms_channels_are_scaled_and_never_resampled(tmp_path):
    scale = {"Scale_Type": "Linear", "Linear_Slope": 0.5, "Linear_Y_Intercept": 1.0}
    scaled = {f"NI_Scale[0]_{key}": value for key, value in scale.items()} | {"wf_increment": 1 / RATE}
    raw = (A * 32768).astype(np.int16)
    channels = {"raw": raw, "short": B[:150], "plc/heat": B}
    write_tdms(path := tmp_path / "a.tdms", channels, {"raw": scaled, "plc/heat": {"wf_increment": 0.5}})
    path.with_suffix(".tdms_index").write_bytes(b"TDSh stale")
    assert values(path, ["rig/raw", "short"]) == {"rig/raw": (raw[:150] / 2 + 1).tolist(), "short": B[:150].tolist()}
    assert read_recording(path, ["heat"]).rate == 2
    assert "at 8000 Hz and 'heat' has 200 values at 2 Hz" in refusal(read_recording, path, ["raw", "heat"])


def test_a_scale_that_the_library_lacks_is_not_passed_over_in_silence(tmp_path):
    write_tdms(tmp_path / "a.tdms", {"x": A}, {"x": {"NI_Scale[0]_Scale_Type": "Novel"}})
    assert "Novel" in read_recording(tmp_path / "a.tdms", None).notes[0]


def test_parquets_types_are_read_as_a_table_of_text_would_be(tmp_path):
    columns = {
        "at": pa.array(TIMES, pa.timestamp("ms", "Asia/Shanghai")),
        "count": [4, None, 8, 3] * 50,
        "on": [True, None, True, False] * 50,
        "price": [decimal.Decimal(text) for text in ("0.1", "2.3", "1.1", "0.7")] * 50,
        "text": ["1.5", "Bad", "2.5", "0.5"] * 50,
        "nothing": [None] * 200,
        "spectrum": [[1.0]] * 200,
        "__index_level_0__": np.arange(200),
    }
    write_parquet(path := tmp_path / "a.parquet", pa.table(columns).take(np.arange(200)[::-1]))
    expected = {"count": [4, 6, 8, 3], "on": [1, 1, 1, 0], "price": [0.1, 2.3, 1.1, 0.7], "text": [1.5, 2, 2.5, 0.5]}
    assert values(path) == {name: cycle * 50 for name, cycle in expected.items()}
    assert "'spectrum' holds values of the type list" in refusal(read_recording, path, ["spectrum"])


@pytest.mark.parametrize(
    "times",
    [
        {"at": list(map(str, TIMES))},
        {"at": TIMES - TIMES[0]},
        {"day": [datetime.date(2026, 3, 1)] * 200, "at": [moment.time() for moment in TIMES.tolist()]},
    ],
)
def test_parquets_other_times_give_the_order_and_the_rate(tmp_path, times):
    write_parquet(tmp_path / "a.parquet", {name: column[::-1] for name, column in (times | {"x": A}).items()})
    recording = read_recording(tmp_path / "a.parquet", ["*"])
    assert (recording.values.tolist(), recording.rate) == ([A.tolist()], 1)


def two_in_turn(path, heading):
    names = pa.array(["west", "east"] * 200).dictionary_encode()
    write_parquet(path, {"at": TIMES.repeat(2), heading: names, "value": np.array([A, B + 5]).T.ravel()})
    return path


def test_a_long_table_in_parquet_is_aligned(tmp_path):
    assert values(two_in_turn(tmp_path / "a.parquet", "tag"), ["east", "west"]) == lists(east=B + 5, west=A)


def test_each_machine_has_windows_of_its_own(tmp_path):
    path, kind = two_in_turn(tmp_path / "a.parquet", "pump"), Recordings(WindowSettings(columns=["value"], window=150))
    content = kind.content(path)
    assert [(part.series, part.place["first_row"], part.source.tolist()) for part in content.parts] == [
        ("west", 1, [A[:150].tolist()]),
        ("east", 2, [(B + 5)[:150].tolist()]),
    ]
    findings = kind.check(path)
    assert (findings.samples, findings.counts["rows"], findings.notes) == (2, 400, content.notes)
    assert kind.shown(path) == [
        {"name": "west", "columns": lists(value=A)},
        {"name": "east", "columns": lists(value=B + 5)},
    ]


def huge_npy(path):
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (10**12,)})


def huge_mat(path):
    write_hdf5_mat(path, {})
    with h5py.File(path, "r+") as content:
        content.create_dataset("x", (400, 10**7), "f8", compression="gzip")


def huge_flac(path):
    content = bytearray(write_signals(path, CHANNELS).read_bytes())
    content[22:26] = b"\xff" * 4
    path.write_bytes(content)


@pytest.mark.parametrize(("name", "write"), [("a.npy", huge_npy), ("a.mat", huge_mat), ("a.flac", huge_flac)])
def test_a_small_file_that_claims_a_huge_size_is_refused_by_the_limit(tmp_path, name, write):
    write(tmp_path / name)
    assert "past the limit of" in refusal(read_recording, tmp_path / name, None, naming=name)


@pytest.mark.parametrize("name", WRITERS)
@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
def test_a_damaged_file_is_read_or_refused_by_name(tmp_path, name, data):
    path = write_signals(tmp_path / name, noise(20))
    path.write_bytes(data.draw(damaged(path.read_bytes())))
    outcome = attempt(read_recordings, path, None, naming=name)
    assert isinstance(outcome, BadInput) or not np.isinf(outcome[0].values).any()
