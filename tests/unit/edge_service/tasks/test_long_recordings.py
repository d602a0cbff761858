import dataclasses
import tracemalloc

import numpy as np
import pytest

from edge_service.inputs import recordings
from edge_service.inputs.base import content_key
from edge_service.inputs.recordings import Recordings
from edge_service.tasks.pool import Pool
from edge_service.tasks.scenario import open_stream
from protofed.job.encoders import WindowSettings
from protofed.job.spec import JobSpec
from tests.harness.command import protofed, protofed_json
from tests.harness.recordings import write_recording
from tests.harness.signals import noise, write_parquet, write_signals, write_sound


def learner(*columns, **more):
    return {"name": "statistics", "encoder": {"name": "window-statistics", "columns": columns, **more}}


def stream_of(folder, learner):
    job = {"name": "j", "rounds": 1, "scenario": {"source": "own-folder", "shares": 1}, "learner": learner}
    return open_stream(JobSpec.check(job), folder, 1)


def test_a_scenario_keeps_long_recordings_out_of_memory_and_gives_windows_as_arrays(tmp_path):
    given = {label: noise(200_000, seed=seed) for seed, label in enumerate(("hum", "knock"))}
    for label, channels in given.items():
        write_signals(tmp_path / label / "a.npy", channels)
    stream_of(tmp_path, learner("1", "2", window=2000))  # what it imports would count
    tracemalloc.start()
    task = stream_of(tmp_path, learner("1", "2", window=2000))[0].task(0)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 1_000_000
    whole = np.array(list(given["hum"].values()))
    expected = {content_key(whole[:, start : start + 2000]) for start in range(0, 158_001, 1000)}
    assert (
        {s.key for s in task if s.label == "hum"}
        == {content_key(s.source) for s in task if s.label == "hum"}
        == expected
    )
    assert np.array_equal(dataclasses.replace(task[0], label="other").source, task[0].source)


def test_gaps_and_glitches_give_the_same_samples_from_text_and_from_a_stored_array(tmp_path):
    for seed, label in enumerate(("hum", "knock")):
        values = np.random.default_rng(seed).normal(size=(2, 9000))
        values[0, [5, 6, 4000]], values[1, 2000:2010], values[1, 500] = np.nan, np.nan, 65535
        write_recording(tmp_path / "text" / label / "a.csv", values, ["1", "2"])
        write_signals(tmp_path / "binary" / label / "a.npy", dict(enumerate(values)))
    (text, one), (binary, other) = (stream_of(tmp_path / kind, learner("1", "2")) for kind in ("text", "binary"))
    assert one == other
    assert np.array_equal([s.source for s in text.task(0)], [s.source for s in binary.task(0)])
    shown = Recordings().shown(tmp_path / "binary/knock/a.npy")[0]["columns"]["2"]
    assert shown[1999:2011] == [values[1, 1999], *[None] * 10, values[1, 2010]]


def test_a_scenario_takes_every_machine_of_a_file_and_logs_the_notes(tmp_path, caplog):
    for level, label in enumerate(("hum", "knock")):
        (tmp_path / label).mkdir()
        pumps = np.repeat(["a", "b", "c"], [200, 200, 10])
        times = np.datetime64("2026-03-01T08:00:00") + np.r_[:200, :200, :10]
        x = noise(410)["1"] + 10 * (pumps == "b") + level
        write_parquet(tmp_path / label / "a.parquet", {"at": times, "pump": pumps, "x": x})
    task = stream_of(tmp_path, learner("x"))[0].task(0)
    assert {tuple(np.unique(sample.source.round())) for sample in task} == {(0,), (1,), (10,), (11,)}
    assert "series without 40 rows in one piece are left out: 'c'" in caplog.text


def test_an_inbox_goes_through_a_long_recording_once(site, monkeypatch):
    plant, calls = site(learner=learner("1", "2"), samples_per_class=20, held_out_fraction=0), []
    for owner, name in ((recordings, "read_recordings"), (Pool, "_known")):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given, real=real, name=name: calls.append(name) or real(*given))
    path = write_signals(plant.folder / "hum/a.wav", noise(10_020))
    taught = [sample.key for task in iter(plant.round, []) for sample in task]
    assert (calls.count("read_recordings"), calls.count("_known") < 2 * 500) == (1, True)
    windows = Recordings(WindowSettings(columns=["1", "2"])).content(path).parts
    assert sorted(taught) == sorted(content_key(window.source) for window in windows)


@pytest.mark.parametrize("interruption", ["restart", "move"])
def test_an_inbox_loses_no_window_of_a_recording_that_it_has_begun(site, interruption):
    plant = site(learner=learner("1", "2"), samples_per_class=20, held_out_fraction=0)
    write_signals(plant.folder / "hum/a.wav", noise(1220))
    first = plant.round()
    plant.restart() if interruption == "restart" else (plant.folder / "hum").rename(plant.folder / "knock")
    labels = {sample.key: sample.label for task in (first, *iter(plant.round, [])) for sample in task}
    assert list(labels.values()) == ["hum" if interruption == "restart" else "knock"] * 60


def test_rates_are_shown_and_a_mix_of_them_is_warned_of(tmp_path, caplog):
    for seed, label in enumerate(("hum", "knock")):
        write_signals(tmp_path / label / "a.wav", noise(seed=seed))
    assert protofed_json("data", "check", tmp_path)["rate"] == 8000
    write_sound(tmp_path / "knock/a.wav", noise(seed=1), 16000)
    report = protofed_json("data", "check", tmp_path)
    assert (report["rate"], [file["rate"] for file in report["files"]]) == (None, [8000, 16000])
    stream_of(tmp_path, learner("1"))
    warning = f"differ in rate, from 8000 Hz in {tmp_path}/hum/a.wav to 16000 Hz in {tmp_path}/knock/a.wav"
    assert warning in caplog.text
    assert warning in protofed("data", "check", tmp_path).stderr


def test_an_inbox_warns_of_a_recording_at_another_rate_than_its_first(site):
    plant = site(learner=learner("1"))
    write_signals(plant.folder / "hum/a.wav", noise())
    plant.round()
    plant.restart()
    write_sound(plant.folder / "hum/b.wav", noise(seed=1), 16000)
    (plant.folder / "hum/b.tdms_index").write_bytes(b"TDSh")
    plant.round()
    assert list(plant.reasons) == ["hum/b.wav"]
    assert "from 8000 Hz in hum/a.wav to 16000 Hz in hum/b.wav" in plant.reasons["hum/b.wav"]


def test_a_long_recording_is_shown_whole_as_json_and_by_its_ends_to_a_person(tmp_path):
    path = write_signals(tmp_path / "a.wav", channels := noise(100_001, 1))
    assert protofed_json("data", "check", path, "--show")["series"][0]["columns"] == {"1": channels["1"].tolist()}
    assert protofed("data", "check", path, "--show").stdout.split()[-2:] == ["100001", f"{channels['1'][-1]:.12g}"]


@pytest.mark.parametrize("columns", [None, ["*"], ["*_DE_time"]])
def test_the_public_bearings_are_read_as_they_are(public_data, columns):
    kind = Recordings(columns and WindowSettings(columns=columns))
    findings = [kind.check(path) for path in sorted((public_data / "cwru").glob("*/*/*.mat"))]
    counts = {"rows": 61_440, "filled": 0, "missing": 0, "impossible": 0}
    assert [(found.counts, found.notes) for found in findings] == [(counts, [])] * 36
