import json
import sys

import pytest

from ops_cli.main import main
from tests.harness.texts import linked_record, write_orders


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
    [
        ("notes.txt", "may be terms or orders"),
        ("crack/1.jpg", "no image could be read"),
        ("README", "no annotated text"),
    ],
)
def test_nothing_to_read_is_an_error_with_its_cause(check, tmp_path, name, cause):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("The pump leaks.")
    status, out, err = check(tmp_path, "--json")
    assert (status, out) == (2, "")
    assert cause in err


def test_show_gives_the_texts_as_they_are_learnt(check, tmp_path):
    (tmp_path / "types.txt").write_text("Part")
    (tmp_path / "1.jsonl").write_text('{"text": "oil pump leaks", "label": [[0, 3, "Part"]]}')
    (tmp_path / "2.jsonl").write_text('{"text": "oil pump leaks", "label": [[0, 8, "Part"], [9, 14, "Fault"]]}')
    report = json.loads(check(tmp_path, "--show", "--json")[1])
    entity = {"type": "Part", "text": "oil pump", "start": 0, "end": 8, "confidence": 1.0}
    assert report["texts"] == [{"text": "oil pump leaks", "entities": [entity]}]
    assert ["leaves out 'Fault'" in report["warnings"][0], "differently" in report["warnings"][1]] == [True, True]
    assert check(tmp_path, "--show")[1].endswith("\n[oil pump](Part) leaks\n")
    assert "texts" not in json.loads(check(tmp_path, "--json")[1])


def test_show_prints_only_the_first_texts_and_as_text(check, tmp_path):
    lines = (json.dumps({"text": f"\x1b[2J{n} pump", "label": [[0, 5, "P"]]}) for n in range(25))
    (tmp_path / "a.jsonl").write_text("\n".join(lines))
    out = check(tmp_path, "--show")[1]
    assert (out.count("pump"), "\x1b" in out, out.splitlines()[-1]) == (20, False, "and 5 more, which --json lists")


def test_the_jobs_encoding_is_used(check, tmp_path):
    (tmp_path / "a.conll").write_text("Lüfter B-Part\n", "cp850")
    job = {"name": "j", "rounds": 1, "scenario": {"source": "inbox"}, "files": {"encoding": "cp850"}}
    (tmp_path / "job.yaml").write_text(json.dumps(job | {"learner": {"name": "entities", "types": ["Part"]}}))
    assert check(tmp_path / "a.conll", "--job", tmp_path / "job.yaml", "--show")[1].endswith("[Lüfter](Part)\n")


def test_links_lists_orders_and_matches_are_counted_and_shown(check, tmp_path):
    (tmp_path / "parts.csv").write_text("fan\nbrg,bearing")
    (tmp_path / "export.csv").write_text("Date,Cost,Description\n2024-01-01,12,replace the brg of fan 2\n")
    report = json.loads(check(tmp_path, "--json")[1])
    assert (report["terms"], report["matches"], report["raw_orders"]) == ({"part": 2}, {"part": 2}, 1)
    (tmp_path / "a.jsonl").write_text(json.dumps(linked_record((2, 1, "of"))))
    report = json.loads(check(tmp_path, "--show", "--json")[1])
    assert (report["links"], report["texts"][0]["links"]) == ({"of": 1}, [{"type": "of", "head": 2, "tail": 1}])
    assert report["texts"][1]["matches"][0] == {"type": "Part", "text": "brg", "start": 12, "end": 15}
    assert check(tmp_path, "--show")[1].endswith("  leaks -of-> seal\nreplace the {brg}(Part) of {fan}(Part) 2\n")
