import json
import sys

import pytest

from ops_cli.main import main
from tests.harness.texts import write_orders


@pytest.fixture
def check(monkeypatch, capsys):
    def check(*arguments):
        monkeypatch.setattr(sys, "argv", ["protofed", "data", "check", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return check


@pytest.fixture
def export(tmp_path):
    path = tmp_path / "a\x1b[2J.jsonl"
    path.write_text('{"text": "oil pump", "label": [[0, 8, "[red]P"], [0, 3, "F"]]}\n{"text": "fan"}\n')
    return path


def test_json_gives_the_counts_and_what_was_skipped(check, export):
    status, out, err = check(export, "--json")
    report = json.loads(out)
    assert (status, report["samples"], report["labels"], report["overlaps"]) == (0, 1, {"[red]P": 1}, 1)
    assert [(skipped["file"], skipped["line"]) for skipped in report["skipped"]] == [(str(export), 2)]
    assert report["files"] == [{"file": str(export), "format": "doccano", "samples": 1, "part": "train"}]
    assert "overlapping spans dropped: 1" in err


def test_a_misspelt_declaration_is_pointed_out_and_each_files_part_is_shown(check, tmp_path):
    write_orders(tmp_path / "paris/orders_test.jsonl", 5, types=["Part", "Action"])
    (tmp_path / "paris/types.txt").write_text("Part\nActoin")
    _, out, err = check(tmp_path, "--json")
    assert "types.txt leaves out 'Action', so those labels are not used; did you mean 'Actoin'?" in err
    assert [file["part"] for file in json.loads(out)["files"]] == ["test"]
    assert "name its folder" in check(tmp_path / "paris/types.txt")[2]


def test_the_report_shows_users_text_as_text(check, export):
    status, out, err = check(export)
    assert status == 0
    assert "[red]P  1" in out
    assert "a\\x1b[2J.jsonl, line 2: the text is not annotated" in err
    assert "\x1b[2J" not in out + err


@pytest.mark.parametrize(
    ("name", "cause"),
    [("notes.txt", "not annotations"), ("crack/1.jpg", "no image could be read"), ("README", "no annotated text")],
)
def test_nothing_to_read_is_an_error_with_its_cause(check, tmp_path, name, cause):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("The pump leaks.")
    status, out, err = check(tmp_path, "--json")
    assert (status, out) == (2, "")
    assert cause in err
