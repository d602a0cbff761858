import csv
import io
import json
import sys
from pathlib import Path

import pytest

from edge_service.inputs.annotations.base import AnnotatedText
from edge_service.inputs.annotations.reading import read_annotations
from edge_service.inputs.base import Entity, Link
from edge_service.inputs.tables import Row
from ops_cli.output import Format
from ops_cli.text_inputs import Table
from ops_cli.text_outputs import choose_format, write_results
from protofed.errors import BadInput

ADDED = [f"entity_{name}" for name in ("type", "text", "start", "end", "confidence", "term", "links", "links_by")]


def table(headings, *rows):
    return Table("a.csv", headings, [Row(number, cells) for number, cells in enumerate(rows, 2)])


def result(text, *spans, links=(), by="nearest-part"):
    entities = [{"type": t, "text": text[s:e], "start": s, "end": e, "confidence": 0.98765} for s, e, t in spans]
    return {
        "input": text,
        "entities": [entity | {"term": entity["text"].lower()} for entity in entities],
        "links": [{"type": name, "head": head, "tail": tail} for name, head, tail in links],
        "links_by": by,
    }


@pytest.fixture
def written(tmp_path):
    def written(format_, tables, results):
        write_results(format_, tables, results, tmp_path / "out")
        return (tmp_path / "out").read_bytes().decode()

    return written


def cells(content):
    assert content.startswith("\ufeff")
    return list(csv.reader(io.StringIO(content[1:], newline="")))


def test_csv_has_a_row_for_each_entity_and_for_each_text_without(written):
    orders = table(["text", "id"], ["水泵\n漏水", "1"], ["", "2"])
    results = [result("水泵\n漏水", (0, 2, "DEVICE"), (3, 5, "FAULT"), links=[("fault-of", 1, 0)]), result("")]
    assert cells(written(Format.CSV, [orders], results)) == [
        ["text", "id", *ADDED],
        ["水泵\n漏水", "1", "DEVICE", "水泵", "0", "2", "0.9877", "水泵", "", "nearest-part"],
        ["水泵\n漏水", "1", "FAULT", "漏水", "3", "5", "0.9877", "漏水", "fault-of: 水泵 (0)", "nearest-part"],
        ["", "2", *[""] * 8],
    ]


def test_csv_keeps_every_column_of_every_table_under_headings_that_do_not_clash(written):
    tables = [table(["text", "n", "n"], ["a", "1", "2"]), table(["text", "Entity_Type", "n"], ["b", "old", "3"])]
    head, *rows = cells(written(Format.CSV, tables, [result("a"), result("b")]))
    assert head == ["text", "n", "n", "Entity_Type", *(f"{name}_2" for name in ADDED)]
    assert [row[:4] for row in rows] == [["a", "1", "2", ""], ["b", "3", "", "old"]]


@pytest.mark.parametrize("text", ["=1+1", "-2+3", "+A1", "@SUM(1)", " =A1", "\tpump", "- leaks", "＝A1"])
def test_a_formula_stays_text_and_offsets_count_from_the_original(written, text):
    head, row = cells(written(Format.CSV, [table([text], [text])], [result(text, (0, len(text), "P"))]))
    assert [head[0], *row[:5]] == [f"'{text}", f"'{text}", "P", f"'{text}", "0", str(len(text))]


@pytest.mark.parametrize("number", ["-3", "-1,200.50", "-1,5", "+2", "-1e-05", "-4%", "-"])
def test_a_signed_number_stays_a_number(written, number):
    assert cells(written(Format.CSV, [table(["text", "n"], ["a", number])], [result("a")]))[1][1] == number


def test_doccano_has_one_line_a_text_and_reads_back(written, tmp_path):
    texts = ["🔧\u2028\x85水泵\r\n\U000e0067", "fine"]
    results = [result(texts[0], (3, 5, "DEVICE")), result(texts[1])]
    content = written(Format.DOCCANO, [table(["text"], *([text] for text in texts))], results)
    assert (len(content.splitlines()), "水泵" in content) == (2, True)
    expected = [AnnotatedText(texts[0], (Entity(3, 5, "DEVICE"),)), AnnotatedText("fine", ())]
    assert read_annotations([tmp_path / "out"]).texts == expected


def test_a_models_links_read_back_as_relations_and_the_rules_are_no_labels(written, tmp_path, capsys):
    text, spans = "🔥水泵漏水", [(1, 3, "DEVICE"), (3, 5, "FAULT")]
    part, fault = (Entity(*span) for span in spans)
    for by, links in (("model", (Link(fault, part, "of"),)), ("nearest-part", None)):
        written(Format.DOCCANO, [table(["text"], [text])], [result(text, *spans, links=[("of", 1, 0)], by=by)])
        (read,) = read_annotations([tmp_path / "out"]).texts
        assert (read.entities, read.links) == ((part, fault), links)
        assert ("nearest-part rule" in capsys.readouterr().err) == (links is None)


def test_json_is_the_results_as_they_are(written):
    results = [result("水泵", (0, 2, "DEVICE"))]
    assert json.loads(written(Format.JSON, [table(["text"], ["水泵"])], results)) == results


def test_the_table_shows_each_entity_by_its_place(written):
    content = written(Format.TABLE, [table(["text"], ["[red]x"], ["b"])], [result("[red]x", (0, 6, "P")), result("b")])
    assert [line.split() for line in content.splitlines()] == [
        ["INPUT", "TYPE", "TEXT", "START", "END", "CONFIDENCE", "TERM", "LINKS", "LINKS", "BY"],
        ["a.csv:2", "P", "[red]x", "0", "6", "98.8%", "[red]x", "nearest-part"],
        ["a.csv:3", "-"],
    ]


@pytest.mark.parametrize("format_", Format)
def test_no_control_code_reaches_a_terminal(format_, capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    text = "pump\x1b[2J\x9b"
    write_results(format_, [table(["text"], [text])], [result(text, (0, len(text), "P"))], None)
    shown = capsys.readouterr().out
    assert "pump" in shown
    assert not {"\x1b", "\x9b"} & set(shown)


def test_the_format_is_the_named_one_or_else_the_suffix_of_the_file():
    assert choose_format(None, False, None) == Format.TABLE
    assert choose_format(None, False, Path("a.JSONL")) == Format.DOCCANO
    assert choose_format(None, True, Path("a.csv")) == Format.JSON
    assert choose_format(Format.CSV, False, Path("a.dat")) == Format.CSV
    with pytest.raises(BadInput, match="disagree"):
        choose_format(Format.CSV, True, None)
    with pytest.raises(BadInput, match="implies no format"):
        choose_format(None, False, Path("a.ods"))


def test_doccano_is_given_the_utf16_units_that_its_page_counts(written, tmp_path):
    text = "🔥主电机过热"
    content = written(Format.DOCCANO, [table(["text"], [text])], [result(text, (2, 4, "P"))])
    assert json.loads(content)["label"] == [[3, 5, "P"]]
    assert read_annotations([tmp_path / "out"]).texts == [AnnotatedText(text, (Entity(2, 4, "P"),))]
