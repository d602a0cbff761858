import errno
import os
import shutil
import sqlite3
import time
from collections import Counter
from pathlib import Path
from unittest.mock import Mock

import pytest

from edge_service.inputs.folders import ClassFolders, for_inbox
from edge_service.inputs.images import Images
from edge_service.tasks.inbox import Scanner
from protofed.errors import BadInput
from tests.harness.plants import drop

SPELT_DATES = ("202603", "260309", "09-03-26", "2026-03-09_night", "2026-03/09", "2026/03-09", "2026/0309")
SPELT_DATES += ("2026/KW10", "2026/March", "2026/03 März", "2026-03-09/08", "Oct 2026")


def class_of(path):
    return for_inbox(ClassFolders(Path(), [path], Images(), lambda _: False).place_by_name(path)).label


def labels(samples):
    return dict(Counter(sample.label for sample in samples))


def move(paths, folder):
    folder.mkdir(exist_ok=True)
    return [path.rename(folder / path.name) for path in paths]


def test_what_is_new_is_the_next_task_and_the_files_are_left_alone(site):
    site = site()
    files = drop(site.folder / "划伤/2026-12-01", "rows", 5) + drop(site.folder / "2026-12-02/dent", "dots", 6)
    before = [(path.read_bytes(), path.stat().st_mtime_ns) for path in files]
    assert labels(site.round()) == {"划伤": 5, "dent": 6}
    assert site.round() == []
    assert [(path.read_bytes(), path.stat().st_mtime_ns) for path in files] == before
    drop(site.folder / "DENT ", "dots", 5)
    site.restart()
    assert labels(site.round()) == {"dent": 5}


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("crack/cam 1/a.png", "crack"),
        ("20261201/crack/a.png", "crack"),
        ("01.12.2026/crack/a.png", "crack"),
        ("2026年12月1日/裂纹/a.png", "裂纹"),
        ("2026/12/01/crack/a.png", "crack"),
        ("2026-W49/17/a.png", "17"),
        ("2026-12-01_0830/crack/a.png", "crack"),
        *((f"{date}/crack/a.png", "crack") for date in SPELT_DATES),
        ("202603/a.png", "202603"),
        ("2026-03-09/may/a.png", "may"),
        ("train/crack/a.png", "crack"),
        ("2031/a.png", "2031"),
        ("4711/2026-12-01/a.png", "4711"),
        ("2031/2026-12-01/a.png", "2031"),
        ("test/a.png", "test"),
    ],
)
def test_a_files_class_is_its_first_folder_that_is_no_date(path, name):
    assert class_of(path) == name


@pytest.mark.parametrize(
    "path", ["a.png", "2026-12-01/a.png", "test/crack/a.png", "bad\x1b[2J/a.png", "caf\udce9/a.png"]
)
def test_a_file_in_no_class_is_named(path):
    with pytest.raises(BadInput):
        class_of(path)


def test_files_that_are_tidied_away_or_deleted_on_a_file_server_keep_their_class(site):
    site = site()
    for name in ("rows", "dots"):
        drop(site.folder / name, name, 5)
    (early,) = drop(site.folder / "archive/rows", "rows", 1)
    assert labels(site.round()) == {"rows": 5, "dots": 5}
    assert site.reasons[f"archive/rows/{early.name}"].startswith("its class could be 'archive' or 'rows'")
    move([site.folder / "rows"], site.folder / "#recycle")
    move([site.folder / "dots"], site.folder / "archive")
    assert site.round() == []


def test_a_folder_that_fails_or_flickers_has_lost_no_file(tmp_path, monkeypatch):
    scanner, known = Scanner(tmp_path / "share"), {"rows/a.png": "1"}

    def gone(now):
        monkeypatch.setattr(time, "monotonic", lambda: now)
        return scanner.look(known, 2).gone

    assert (gone(0), gone(5)) == ([], [])
    (tmp_path / "share").mkdir()
    assert (gone(6), gone(7), gone(8)) == ([], [], ["rows/a.png"])


def test_a_file_that_the_share_failed_to_give_is_read_again(site, monkeypatch):
    site = site(learner={"name": "statistics", "min_samples": 1})
    drop(site.folder / "rows", "rows", 1)
    with monkeypatch.context() as patch:
        patch.setattr("PIL.Image.open", Mock(side_effect=OSError(errno.EIO, "Input/output error")))
        patch.setattr("edge_service.tasks.intake._RETRY_SECONDS", 0)
        assert site.round() == []
    site.inbox.look()
    assert len(site.round()) == 1


def test_a_renamed_class_does_not_hold_out_all_that_comes_next(site):
    site = site()
    drop(site.folder / "rows", "rows", 60)
    site.round()
    (site.folder / "rows").rename(site.folder / "stripes")
    site.round()
    drop(site.folder / "stripes", "rows", 10)
    assert (len(site.round()), len(site.held_out)) == (10, 12)


def test_a_copy_is_left_until_it_has_settled_whatever_its_own_time_says(tmp_path, monkeypatch):
    scanner, file = Scanner(tmp_path), tmp_path / "a.png"

    def look(now):
        monkeypatch.setattr(time, "monotonic", lambda: now)
        return list(scanner.look({}, 2).settled)

    file.write_bytes(b"half")
    os.utime(file, (0, 0))
    assert look(0) == []
    file.write_bytes(b"half and the rest")
    assert (look(2), look(3), look(4)) == ([], [], ["a.png"])


def test_samples_outlive_their_files_and_a_task_stays_the_same_until_a_version_includes_it(site):
    site = site()
    drop(site.folder / "rows", "rows", 3)
    assert site.round() == []
    shutil.rmtree(site.folder)
    site.inbox.look()
    assert "cannot read the folder" in site.status.warnings[0]
    drop(site.folder / "rows", "rows", 2)
    site.inbox.look()
    first = site.tasks.task(0)
    drop(site.folder / "dots", "dots", 5)
    site.restart()
    site.inbox.look()
    assert (len(first), site.tasks.task(0), site.tasks.news()) == (5, first, 1)

    site.tasks.settle(1, 0)  # in the same burst, the first task is still there to train on
    assert labels(site.tasks.task(1)) == {"rows": 5, "dots": 5}
    site.tasks.settle(2, 2)
    assert (site.tasks.news(), site.tasks.task(2)) == (None, [])


def test_a_duplicate_counts_once_even_after_the_first_copy_has_gone(site):
    site = site()
    files = drop(site.folder / "rows", "rows", 5)
    shutil.copy(files[0], site.folder / "rows/zz.PNG")
    assert len(site.round()) == 5
    assert site.reasons == {"rows/zz.PNG": f"it is a copy of rows/{files[0].name}"}
    contents = [path.read_bytes() for path in files]
    shutil.rmtree(site.folder / "rows")
    site.round()
    (site.folder / "rows").mkdir()
    for number, content in enumerate(contents):
        (site.folder / f"rows/again-{number}.png").write_bytes(content)
    assert site.round() == []


def test_moved_files_are_corrections_once_there_are_enough_to_hide_each_one(site):
    site = site()
    files = drop(site.folder / "rows", "rows", 12)
    site.round()
    move(files[:2], site.folder / "dots")
    drop(site.folder / "dots", "dots", 5)
    assert [sample.was for sample in site.round()] == [None] * 5
    dots, rows = site.status.classes
    assert (dots.held_back, rows.taught) == (2, 10)
    assert dots.reason.startswith("needs 3 more new or moved in")
    move(files[2:5], site.folder / "dots")
    assert [(sample.was, sample.label) for sample in site.round()] == [("rows", "dots")] * 5


def test_a_move_that_is_taken_back_in_time_is_no_correction(site):
    site = site()
    files = drop(site.folder / "rows", "rows", 5)
    site.round()
    moved = move(files, site.folder / "dots")
    site.inbox.look()
    move(moved, site.folder / "rows")
    assert site.round() == []


def test_a_file_in_two_classes_waits_until_one_copy_is_deleted(site):
    site = site(learner={"name": "statistics", "min_samples": 1})
    (first,) = drop(site.folder / "rows", "rows", 1)
    shutil.copytree(site.folder / "rows", site.folder / "dots")
    assert site.round() == []
    assert site.reasons[f"rows/{first.name}"] == f"it is in another class too, as dots/{first.name}: delete one"
    first.unlink()
    assert (labels(site.round()), site.reasons) == ({"dots": 1}, {})


def test_one_bad_file_stops_nothing_and_is_read_when_it_is_mended(site):
    site = site(learner={"name": "statistics", "min_samples": 1})
    cut, _ = drop(site.folder / "rows", "rows", 2)
    whole = cut.read_bytes()
    cut.write_bytes(whole[:100])
    for name in ("Thumbs.db", ".DS_Store", "notes.docx"):
        (site.folder / "rows" / name).write_bytes(b"x")
    (site.folder / "rows/loop").symlink_to(site.folder)
    assert len(site.round()) == 1
    assert "truncated" in site.reasons[f"rows/{cut.name}"]
    assert site.reasons.keys() == {f"rows/{cut.name}", "rows/notes.docx"}
    cut.write_bytes(whole)
    assert len(site.round()) == 1


def test_from_twenty_samples_on_a_share_is_held_out_and_never_taught(site):
    site = site()
    drop(site.folder / "rows", "rows", 19)
    drop(site.folder / "dots", "dots", 20)
    task = site.round()
    assert (labels(task), labels(site.held_out)) == ({"rows": 19, "dots": 16}, {"dots": 4})
    assert not set(task) & set(site.held_out)


def test_the_stored_samples_are_bounded_and_none_is_lost(site):
    site = site(samples_per_class=15, held_out_per_class=6)
    drop(site.folder / "rows", "rows", 100)
    taught = []
    while task := site.round():
        taught += task
        assert not set(taught) & set(site.held_out)
        site.inbox.look()
        with sqlite3.connect(site.state / "inbox.db") as ledger:
            assert ledger.execute("SELECT count(payload) FROM samples").fetchone()[0] <= 15 + 6
    (status,) = site.status.classes
    assert (len(set(taught)), status.held_out) == (len(taught), 6)
    assert (status.taught + status.held_out + status.held_back, status.taught) == (100, len(taught))


def test_a_retired_class_starts_no_round_but_takes_corrections(site):
    site = site(classes={"retired": ["Junk"]})
    drop(site.folder / "junk", "dots", 5)
    files = drop(site.folder / "rows", "rows", 10)
    assert labels(site.round()) == {"rows": 10}
    assert site.status.classes[0].reason == "the job has retired it"
    move(files[:5], site.folder / "junk")
    assert [sample.was for sample in site.round()] == ["rows"] * 5


def test_another_encoder_starts_afresh_unless_the_edge_has_taught_with_the_first(site):
    site = site()
    drop(site.folder / "rows", "rows", 5)
    site.inbox.look()
    site.restart("b")
    assert site.tasks.news() is None
    assert len(site.round()) == 5
    with pytest.raises(BadInput, match="put that one back"):
        site.restart("a")


def test_a_files_verdict_is_synced_though_the_steps_before_it_are_not(site):
    site, statements = site(), []
    drop(site.folder / "rows", "rows", 1)
    site.inbox._ledger._connection.set_trace_callback(statements.append)
    site.inbox.look()
    verdict = next(place for place, text in enumerate(statements) if "SET verdict = 'accepted'" in text)
    modes = [text.rpartition(" ")[2] for text in statements[:verdict] if "synchronous" in text]
    assert modes[-2:] == ["NORMAL", "FULL"]


def test_samples_that_are_no_longer_held_out_take_up_room(site):
    first = site(samples_per_class=50, held_out_per_class=40, held_out_fraction=0.5)
    drop(first.folder / "rows", "rows", 80)
    first.round()
    second = site(samples_per_class=50, held_out_per_class=5)
    drop(second.folder / "rows", "rows", 80)
    second.inbox.look()
    assert second.status.classes[0].waiting == 50


def test_a_round_that_comes_in_the_middle_of_a_copy_leaves_no_file_of_it_behind(site):
    site = site(settle_seconds=0.2)
    drop(site.folder / "dots", "dots", 9)
    site.inbox.look()
    time.sleep(0.25)
    drop(site.folder / "dots", "dots", 1)
    taught = site.round()
    time.sleep(0.25)
    assert len(taught + site.round()) == 10


def test_a_copy_that_is_a_little_larger_than_a_task_is_taught_whole(site):
    site = site(samples_per_class=15, held_out_fraction=0)
    drop(site.folder / "dots", "dots", 17)
    assert [len(site.round()) for _ in range(2)] == [10, 7]


def test_the_ledger_needs_no_statement_that_sqlite_3_34_lacks(site):
    site, statements = site(), []
    site.inbox._ledger._connection.set_trace_callback(statements.append)
    first, *_ = drop(site.folder / "dots", "dots", 6)
    assert len(site.round()) == 6
    first.unlink()
    site.inbox.look()
    assert [statement for statement in statements if "RETURNING" in statement.upper()] == []
