import io
import json
import shutil
import tarfile

import numpy as np
import pytest

from edge_service.inputs.tennessee_eastman import load_tennessee_eastman
from edge_service.tasks.scenario import open_stream
from ops_cli.run_plan import plan_run
from protofed.errors import BadInput
from protofed.job.encoders import WindowSettings
from protofed.job.spec import JobSpec
from tests.harness.command import ROOT
from tests.harness.recordings import CLASSES, COLUMNS, write_recordings


def document(window=10, columns=COLUMNS, **scenario):
    encoder = {"name": "window-statistics", "columns": columns, "window": window, "stride": 2}
    scenario = {"shares": 1, "stream": "scattered", "samples_per_class": 999, **scenario}
    return {"name": "j", "rounds": 1, "scenario": scenario, "learner": {"name": "statistics", "encoder": encoder}}


def stream(folder, share=1, **settings):
    return open_stream(JobSpec.check(document(**settings)), folder, share)[0]


def rows(windows):
    """The readings are random, so a value stands for its row."""
    return {value for window in windows for value in window.source[0].tolist()}


def labels(windows):
    return {window.label for window in windows}


@pytest.mark.parametrize(("count", "length"), [(1, 120), (2, 60), (4, 10), (10, 30)])
def test_training_thresholds_validation_and_test_share_no_row(tmp_path, count, length):
    write_recordings(tmp_path, count=count, rows=length)
    shutil.copy(tmp_path / "leak/0.csv", tmp_path / "leak/copy.csv")
    tested, validated = (stream(tmp_path, score_on=part, threshold_fraction=0.2) for part in ("test", "validation"))
    test = tested.held_out(1, [])
    for share, held_out in ((tested, [test]), (validated, [test, validated.held_out(1, [])])):
        parts = [share.task(0), share.thresholds(1), *held_out]
        assert [labels(part) for part in parts] == [set(CLASSES)] * len(parts)
        assert sum(len(rows(part)) for part in parts) == len(set().union(*map(rows, parts)))


@pytest.mark.parametrize(("count", "held_out"), [(1, np.s_[80:]), (5, np.s_[:])])
def test_a_whole_recording_is_held_out_where_there_are_enough_and_otherwise_its_end(tmp_path, count, held_out):
    write_recordings(tmp_path, count=count, rows=100)
    scored = rows(window for window in stream(tmp_path).held_out(1, []) if window.label == "leak")
    files = [np.loadtxt(path, delimiter=",", skiprows=1, usecols=1) for path in (tmp_path / "leak").iterdir()]
    assert scored in [set(values[held_out]) for values in files]


def test_a_recording_too_short_to_divide_is_never_divided_by_window(tmp_path):
    share = stream(write_recordings(tmp_path, count=1, rows=18))
    assert (len(share.task(0)), share.held_out(1, CLASSES)) == (15, [])


def test_one_bad_file_stops_nothing_and_no_good_one_is_an_error(tmp_path, caplog):
    (write_recordings(tmp_path, count=1) / "leak/bad.csv").write_text("a,b\n1,2\n")
    assert labels(stream(tmp_path).task(0)) == set(CLASSES)
    assert "bad.csv has no column" in caplog.text
    with pytest.raises(BadInput, match=r"none of the training recordings.*did you mean 'pressure'"):
        stream(tmp_path, columns=["presure"])


def plan(tmp_path, job, data=None, edges=None):
    (tmp_path / "job.yaml").write_text(json.dumps(job))
    return plan_run(tmp_path / "job.yaml", [], data, edges, None)


def test_a_run_takes_its_edges_from_sites_of_recordings(tmp_path):
    for seed, site in enumerate(("berlin", "suzhou")):
        write_recordings(tmp_path / "data" / site, count=1, seed=seed)
    assert plan(tmp_path, document(source="sites"), tmp_path / "data").edge_names == ["berlin", "suzhou"]
    with pytest.raises(BadInput, match="more than 1 windows of a class"):
        plan(tmp_path, document(source="sites", window=120), tmp_path / "data")


def test_a_run_refuses_a_standing_job_first(tmp_path):
    with pytest.raises(BadInput, match=r"standing job.*job submit.*docs/tutorial\.md"):
        plan(tmp_path, {"name": "j", "rounds": 1, "scenario": {"source": "inbox"}}, tmp_path / "nowhere", edges=2)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Shaped like the published files. A value is 1000 * class + row + column / 100."""
    folder = tmp_path_factory.mktemp("runs")
    (folder / "plain/tep").mkdir(parents=True)
    with tarfile.open(folder / "tep.tar.xz", "w:xz", preset=0) as archive:
        for number in range(22):
            for part, length in (("", 20), ("_te", 165)):
                table = np.add.outer(1000 * number + np.arange(1, length + 1), np.arange(52) / 100)
                np.savetxt(content := io.BytesIO(), table.T if (number, part) == (0, "") else table, "%.2f")
                (path := folder / f"plain/tep/d{number:02}{part}.dat").write_bytes(content.getvalue())
                archive.add(path, f"tep/{path.name}")
    return folder


@pytest.mark.parametrize("given", ["tep.tar.xz", ".", "plain", "plain/tep"])
def test_tennessee_eastman_is_read_from_its_archive_or_its_files(runs, given):
    data = load_tennessee_eastman(runs / given, WindowSettings(columns=("XMV_1", "xmeas_2"), window=4))
    assert [run.label for run in data.train[::21]] == ["normal", "fault-21"]
    assert [run.source[:, 0].tolist() for run in data.train[:2]] == [[1.41, 1.01], [1001.41, 1001.01]]
    assert data.test[21].source[1].tolist() == [21161.01, 21162.01, 21163.01, 21164.01, 21165.01]
    assert sorted(path.name for path in runs.iterdir()) == ["plain", "tep.tar.xz"]


def test_tennessee_eastman_validates_on_the_ends_of_the_training_runs(runs):
    settings = {"source": "tennessee-eastman", "window": 4, "columns": ["xmeas_1"], "classes_per_task": 22}
    share = stream(runs / "plain", score_on="validation", **settings)
    assert {row % 1000 for row in rows(share.task(0))} == set(range(1, 17))
    assert {row % 1000 for row in rows(share.held_out(1, []))} == set(range(17, 21))


@pytest.mark.parametrize(
    ("given", "column", "message"),
    [("cut.tar.xz", "xmv_1", "cannot unpack"), (".", "xmv_1", "lacks.*d00.dat"), (".", "xmv1", "did you mean 'xmv_1'")],
)
def test_other_data_than_tennessee_eastman_is_explained(runs, tmp_path, given, column, message):
    (tmp_path / "cut.tar.xz").write_bytes((runs / "tep.tar.xz").read_bytes()[:2000])
    with pytest.raises(BadInput, match=message):
        load_tennessee_eastman(tmp_path / given, WindowSettings(columns=(column,)))


def test_the_example_deals_all_22_classes_to_three_edges(public_data):
    planned = plan_run(ROOT / "examples/tennessee-eastman.yaml", [], public_data / "tep.tar.xz", None, None)
    share, _ = open_stream(planned.job, planned.data, 1)
    assert (len(planned.edge_names), len(labels(share.held_out(planned.job.rounds, [])))) == (3, 22)
