"""A lone impossible reading is named and left out, and a real fault's large readings are kept."""

import hashlib
import json

import numpy as np
import pytest

from edge_service.inputs.recordings import Recordings
from edge_service.tasks.scenario import open_stream
from protofed.job.encoders import WindowSettings
from protofed.job.spec import JobSpec
from tests.harness.command import protofed, protofed_json
from tests.harness.recordings import COLUMNS, read_recording, signal, write_recording, write_recordings

ENCODER = {"name": "window-statistics", "columns": COLUMNS}


def steady(cells=None, rows=120):
    """`cells` are put in by column and row."""
    values = signal("steady", np.random.default_rng(0), rows)
    for place, value in (cells or {}).items():
        values[place] = value
    return values


def read(tmp_path, values):
    return read_recording(write_recording(tmp_path / "a.csv", values), COLUMNS)


@pytest.mark.parametrize(
    "cells",
    [
        *({(0, 50): value} for value in (65535, -32768, -9999, 1e12, 1e300)),
        {(1, 50): 0},
        {(0, 0): 65535},
        {(0, 119): 65535},
        {(0, 10): 65535, (0, 70): 1e12, (0, 90): -32768},
        {(0, 50): 65535, (0, 51): 65535, (0, 52): 65535},
        {(0, 50): 65535, (1, 50): 0, (2, 50): 65535},
        {(0, 10): -9999, (0, 20): -32768},
    ],
)
def test_an_impossible_reading_is_named_and_read_as_an_empty_cell(tmp_path, cells):
    recording = read(tmp_path, steady(cells))
    assert np.array_equal(recording.values, read(tmp_path, steady(dict.fromkeys(cells, np.nan))).values)
    named = [((COLUMNS.index(r.column), r.row - 2), float(r.value)) for r in recording.impossible]
    assert named == list(cells.items())


def column(level=0.0, noise=0.0, rows=120, at=np.s_[:0], add=0.0):
    values = level + noise * np.random.default_rng(1).normal(size=rows)
    values[at] += add
    return values


@pytest.mark.parametrize(
    ("values", "glitch"),
    [
        (column(0), 65535),
        (column(20.5), 65535),
        (column(600_000), 0),
        (column(600_000, 2000, at=np.s_[60:], add=-20_000), 0),
        (column(0, at=7, add=1), 65535),
        (column(0, 1, at=np.s_[5::20], add=200), 65535),
        (np.linspace(0, 5000, 120), 65535),
        (column(5, 1, rows=8), 65535),
    ],
    ids=["zero", "constant", "constant pressure", "step", "flag", "impulses", "ramp", "short"],
)
def test_a_glitch_is_told_from_what_else_the_column_does(tmp_path, values, glitch):
    given = steady(rows=len(values))
    given[0], given[0, 3] = values, glitch
    recording = read(tmp_path, given)
    assert recording.values[0, 3] == pytest.approx((values[2] + values[4]) / 2)
    assert np.array_equal(np.delete(recording.values[0], 3), np.delete(values, 3))


REAL = {
    "step": column(0, 1, at=np.s_[116:], add=1e4),
    "burst": column(0, 1, at=np.s_[50:56], add=[900, -700, 1000, -800, 600, -950]),
    "impulses": column(0, 1, at=np.s_[10::30], add=1000),
    "slow impulses": column(0, 1, rows=6000, at=np.s_[10::700], add=1000),
    "ringing": column(0, 1, at=np.s_[50:62], add=5000 * (-0.4) ** np.arange(12)),
    "spike": column(0, 1, at=50, add=80),
    "flag": column(0, at=50, add=1),
    "flag that drops": column(1, at=50, add=-1),
    "percentage": column(0, at=50, add=100),
    "quantised": column(20, at=50, add=0.0625),
    "quantised pressure": column(600_000, at=50, add=500),
    "rare steps": column(0, rows=3000, at=np.s_[:2500:500], add=[1, 1, 1, 1, 9]),
    "coarse sensor with jitter": column(32, 0.001, at=50, add=1),
}


@pytest.mark.parametrize("name", REAL)
def test_a_real_faults_large_readings_are_kept(tmp_path, name):
    given = steady(rows=len(REAL[name]))
    given[0] = REAL[name]
    assert np.array_equal(read(tmp_path, given).values, given)


def test_a_long_recording_may_hold_many_glitches_and_the_note_stays_short(tmp_path):
    recording = read(tmp_path, steady({(0, row): 65535 for row in range(0, 15_000, 1500)}, rows=15_000))
    assert recording.values[0].max() < 90
    note = Recordings().content(tmp_path / "a.csv").corrections
    assert note.startswith("10 impossible readings are left out (row 2, column 'temperature': 6")
    assert note.endswith("; and 5 more)")


def test_a_glitch_beside_a_gap_neither_leaks_into_it_nor_moves_the_windows(tmp_path):
    path = write_recording(tmp_path / "a.csv", steady({(0, 50): 65535} | {(0, row): np.nan for row in (51, 52, 53)}))
    windows = Recordings(WindowSettings(columns=COLUMNS)).content(path).parts  # as `predict` reads them
    assert [window.place["first_row"] for window in windows] == [2, 22, 42, 62, 82]
    assert max(window.source[0].max() for window in windows) < 90


def test_a_glitch_keeps_its_row_number_where_the_newest_row_comes_first(tmp_path):
    head, *lines = write_recording(tmp_path / "a.csv", steady({(0, 0): 65535, (1, 1): 1e300})).read_text().splitlines()
    (tmp_path / "a.csv").write_text("\n".join([head, *lines[::-1]]))
    assert list(map(str, read_recording(tmp_path / "a.csv", COLUMNS).impossible)) == [
        "row 121, column 'temperature': 65535.0",
        "row 120, column 'pressure': 1e+300",
    ]


def test_data_check_names_the_file_row_column_and_value(tmp_path):
    path = write_recording(write_recordings(tmp_path) / "steady/0.csv", steady({(0, 50): 65535}))
    said = protofed("data", "check", tmp_path).stderr
    assert f"{path}: an impossible reading is left out (row 52, column 'temperature': 65535.0)" in said
    assert protofed_json("data", "check", tmp_path)["impossible_readings"] == [
        {"file": str(path), "row": 52, "column": "temperature", "value": "65535.0"}
    ]


def test_a_scenario_leaves_a_glitch_out_and_keeps_the_hash_that_a_running_job_has_pinned(tmp_path, caplog):
    given = {"steady": steady({(0, 50): 65535}, 200), "leak": signal("leak", np.random.default_rng(1), 200)}
    for label, values in given.items():
        write_recording(tmp_path / label / "0.csv", values)
    scenario = {"source": "own-folder", "shares": 1}
    job = {"name": "j", "rounds": 1, "scenario": scenario, "learner": {"name": "statistics", "encoder": ENCODER}}
    stream, data_sha256 = open_stream(JobSpec.check(job), tmp_path, 1)

    def as_written(starts):
        windows = ((label, values[:, start : start + 40]) for label, values in given.items() for start in starts)
        return sorted((label, hashlib.sha256(window.tobytes()).hexdigest()) for label, window in windows)

    parts = [as_written(range(0, 121, 20)), [], as_written([160])]
    assert data_sha256 == hashlib.sha256(json.dumps(parts).encode()).hexdigest()
    assert max(window.source[0].max() for window in stream.task(0)) < 90
    assert "0.csv: an impossible reading is left out (row 52, column 'temperature': 65535.0)" in caplog.text
