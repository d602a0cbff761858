import numpy as np
import pytest

from edge_service.inputs import readings
from tests.harness.recordings import COLUMNS, signal, write_recording

LEARNER = {"name": "statistics", "encoder": {"name": "window-statistics", "columns": COLUMNS}}
NOTE = "an impossible reading is left out (row 52, column 'temperature': 65535.0)"


@pytest.fixture
def plant(site):
    plant = site(learner=LEARNER, classes={"retired": ["junk"]})
    values = signal("steady", np.random.default_rng(0))
    values[0, 50] = 65535
    write_recording(plant.folder / "steady/a.csv", values)
    return plant


def move(plant, source, target):
    (plant.folder / target).parent.mkdir(exist_ok=True)
    (plant.folder / source).rename(plant.folder / target)


def glitched(task):
    return sum(65535 in sample.source for sample in task)


def test_a_glitch_is_not_taught_and_its_note_follows_the_file(plant):
    taught = plant.round()
    assert (len(taught), glitched(taught)) == (5, 0)
    assert [(n.file, n.verdict, n.reason) for n in plant.status.notes] == [("steady/a.csv", "accepted", NOTE)]
    move(plant, "steady/a.csv", "steady/b.csv")
    assert (plant.round(), plant.reasons) == ([], {"steady/b.csv": NOTE})
    move(plant, "steady/b.csv", "leak/b.csv")
    assert {(s.key, s.was) for s in plant.round()} == {(s.key, "steady") for s in taught}


@pytest.mark.parametrize("label", ["leak", "junk"])
def test_windows_that_a_ledger_knows_with_their_glitch_are_moved_as_they_were_taught(plant, monkeypatch, label):
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(readings, "find_glitches", lambda column: np.zeros(len(column), bool))
        taught = plant.round()
    assert glitched(taught) == 2
    move(plant, "steady/a.csv", f"{label}/a.csv")
    moved = plant.round()
    assert {(s.key, s.was, s.source.tobytes()) for s in moved} == {
        (s.key, "steady", s.source.tobytes()) for s in taught
    }
    assert plant.reasons[f"{label}/a.csv"].startswith(f"{NOTE}, except from windows that were taken in earlier")
