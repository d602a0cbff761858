import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from edge_service.inputs.recordings import Recordings
from ops_cli.main import main
from protofed.errors import BadInput
from tests.harness.levels import installed_levels
from tests.harness.pictures import write_classes
from tests.harness.recordings import COLUMNS, signal, write_recording, write_recordings


@pytest.fixture
def check(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)

    def check(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["protofed", "data", "check", *arguments])
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsys.readouterr()
        assert ended.value.code == status, err
        return json.loads(out) if "--json" in arguments else out, err

    return check


def reasons(report):
    return {skipped["file"]: skipped["reason"] for skipped in report["skipped"]}


def test_images_are_counted_and_every_oddity_is_named(check, tmp_path):
    data = write_classes(tmp_path / "data", ["rows", "dots"], count=6)
    write_classes(data / "Rows /2026-03", ["columns"], count=1)
    Image.new("CMYK", (90, 7)).save(data / "rows/WIDE.JPG")
    shutil.copy(data / "rows/0.png", data / "rows/copy.png")
    shutil.copy(data / "dots/1.png", data / "rows/wrong.png")
    (data / "[red]few").mkdir()
    Image.new("L", (5, 5)).save(data / "[red]few/1.bmp")
    (data / "dots/cut.png").write_bytes((data / "dots/0.png").read_bytes()[:90])
    for name in ("Thumbs.db", "dots/.DS_Store", "dots/notes.txt", "loose.png"):
        (data / name).write_text("x")

    report, err = check("data", "--json")
    assert (report["kind"], report["labels"]) == ("images", {"rows": 8, "[red]few": 1, "dots": 6})
    assert report["duplicates"] == [["data/rows/0.png", "data/rows/copy.png"]]
    assert report["conflicts"] == [["data/dots/1.png", "data/rows/wrong.png"]]
    assert (report["merged"], report["too_small"]) == ({"rows": ["Rows ", "rows"]}, ["[red]few"])
    assert list(reasons(report)) == ["data/dots/cut.png", "data/dots/notes.txt", "data/loose.png"]
    assert "data/dots/cut.png: image file is truncated" in err
    assert "[red]few  1" in check("data")[0]


def test_an_inbox_is_read_as_its_edge_would_and_a_blank_image_is_noticed(check, tmp_path):
    write_classes(tmp_path / "data/2026-03-09", ["rows"], count=2)
    write_classes(tmp_path / "data/train", ["dots"], count=3)
    Image.new("I;16", (9, 9), 4095).save(tmp_path / "data/train/dots/dark.png")
    report, err = check("data", "--job", "plant", "--json")
    assert report["labels"] == {"rows": 2, "dots": 4}
    assert "dark.png has the same value in every pixel" in err


def test_a_copy_of_a_test_image_does_not_count_for_training(check, tmp_path):
    write_classes(tmp_path / "data/train", ["rows"], count=6)
    write_classes(tmp_path / "data/test", ["rows"], count=2)
    report, _ = check("data", "--json")
    assert report["parts"] == {"train": {"rows": 4}, "validation": {}, "test": {"rows": 2}}
    assert check("data")[0].splitlines()[1].split() == ["rows", "6", "4", "2"]


@pytest.fixture
def recordings(tmp_path):
    data = write_recordings(tmp_path / "data", ["steady", "leak"], count=1)
    values = signal("leak", np.random.default_rng(1), 60)
    values[0, 5] = np.nan
    write_recording(data / "leak/two.txt", values[:2], COLUMNS[:2])
    write_recording(data / "leak/short.csv", signal("leak", np.random.default_rng(2), 9))
    (data / "leak/~$open.xlsx").write_text("x")
    (data / "leak/broken.xlsx").write_text("x")


def test_recordings_show_their_columns_rows_and_filled_cells(check, recordings):
    report, err = check("data", "--json")
    assert (report["kind"], report["columns"], report["rows"], report["filled"]) == ("recordings", [*COLUMNS], 309, 1)
    assert (report["labels"], report["lacking_columns"]) == (
        {"leak": 7, "steady": 5},
        {"vibration": ["data/leak/two.txt"]},
    )
    assert list(reasons(report)) == ["data/leak/broken.xlsx"]
    assert "short.csv has 9 rows" in err
    assert "temperature, pressure, vibration" in check("data")[0]


def test_a_job_brings_its_columns_window_and_minimum(check, recordings, tmp_path):
    learner = {"min_samples": 7, "encoder": {"name": "conv1d", "columns": COLUMNS, "window": 20, "stride": 20}}
    (tmp_path / "job.yaml").write_text(json.dumps({"name": "j", "rounds": 1, "scenario": {}, "learner": learner}))
    report, _ = check("data", "--job", "job.yaml", "--json")
    assert (report["labels"], report["too_small"]) == ({"leak": 6, "steady": 6}, ["leak", "steady"])
    assert reasons(report)["data/leak/two.txt"].startswith("it has no column 'vibration'")
    assert "a window takes 20" in reasons(report)["data/leak/short.csv"]


def test_a_single_file_is_checked_by_itself(check, recordings, tmp_path):
    write_classes(tmp_path, ["rows"], count=1)
    assert [check(name, "--json")[0]["kind"] for name in ("data/leak/two.txt", "rows/0.png")] == [
        "recordings",
        "images",
    ]
    assert "not a workbook" in check("data/leak/broken.xlsx", status=2)[1]
    assert check("data/leak", "--json")[0]["labels"] == {}


def test_a_plug_ins_reader_and_default_minimum_are_reported(check, tmp_path):
    (tmp_path / "data/low").mkdir(parents=True)
    (tmp_path / "data/low/a.level").write_text("1 -1 2")
    (tmp_path / "job.yaml").write_text(json.dumps({"name": "j", "rounds": 1, "scenario": {}, "learner": "patient"}))
    with installed_levels(tmp_path / "packages"):
        report, err = check("data", "--job", "job.yaml", "--show", "--json")
    assert (report["min_samples"], report["too_small"]) == (7, ["low"])
    assert report["shown"] == [{"file": "data/low/a.level", "levels": [1, 2, None]}]
    assert report["warnings"][1:] == ["data/low/a.level: a negative level is left out"]
    assert err.splitlines() == [f"warning: {warning}" for warning in report["warnings"]]


def test_show_gives_each_series_whole_as_json_and_its_ends_to_a_person(check, recordings, monkeypatch):
    series = [{"name": "P1", "columns": {"flow": [*map(float, range(29)), np.nan]}}]
    monkeypatch.setattr(Recordings, "shown", lambda *_: series)
    report, _ = check("data/leak/0.csv", "--show", "--json")
    assert report["series"] == [{"file": "data/leak/0.csv", "name": "P1", "columns": {"flow": [*range(29), None]}}]
    title, _, *rows = check("data/leak/0.csv", "--show")[0].splitlines()[-13:]
    assert title == "data/leak/0.csv, P1: 30 rows, oldest first"
    assert [row.split()[1] for row in rows] == ["0", "1", "2", "3", "4", "...", "25", "26", "27", "28", "-"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("name", ["log.txt", "log.tsv"])
def test_a_refused_recording_is_not_taken_for_annotations(check, tmp_path, name, encoding):
    rows = [f"2026-03-01 08:00:{n:02}\t{n}.5" + "\t7" * (n == 20) for n in range(40)]
    (tmp_path / name).write_text("\n".join(["time\tflow", *rows]), encoding)
    with pytest.raises(BadInput) as refusal:
        Recordings().check(Path(name))
    assert check(name, status=2)[1] == f"error: {refusal.value}\n"


def test_boxes_beside_images_do_not_make_them_recordings(check, tmp_path):
    data = write_classes(tmp_path / "data", ["rows"], count=2)
    for name in ("0", "1", "2"):
        (data / f"rows/{name}.txt").write_text("0 0.5 0.5 0.1 0.1\n")
    assert check("data", "--json")[0]["kind"] == "images"
