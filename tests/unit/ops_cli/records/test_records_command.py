"""The command and its files, with a learner that looks words up."""

import csv
import json
import re
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

import networkx as nx
import openpyxl
import pytest
from typer.testing import CliRunner

from edge_service.serving.predictor import Predictor
from ops_cli.main import app
from protofed.errors import BadInput
from protofed.job.spec import JobSpec
from protofed.model.exported import ExportedModel

WORDS = {"Part": r"pump|hose|seal|水泵|=cmd\S*", "Fault": "leak|cracked|漏水", "Action": "replace|更换"}
HOSTILE = "=cmd|<b>&\x01]]></script>"
ROWS = [
    ["", "Date", "Asset", "text", "Cost", "Part", "Action"],
    ["007", "2024-03-01", "A", "PUMP leak, hose leak, replace seal", "100.01", "own", "kept"],
    ["008", "2024-03-09", "B", "pump leak", "$1,200", "", ""],
    ["009", "2024-04-01", "A", "weekly round", "(50)", "", ""],
    ["010", "soon", "", "水泵漏水", "tbd", "", ""],
    ["011", "2024-04-02", "<i>&\r\x01]]>", f"{HOSTILE} cracked", "0.01", "", ""],
    ["012", "2024-04-03", "B", "pump leak", "", "", ""],
    ["013", "2024-04-03", "B", "", "7", "", ""],
    ["", "", "", "Total", "1257.02", "", ""],
]
TOTAL = Decimal("1257.02")


def write(rows):
    with Path("orders.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)


@pytest.fixture(autouse=True)
def asked(tmp_path, monkeypatch):
    """The texts that the model is asked about."""
    asked, learner = [], {"name": "entities", "types": list(WORDS)}
    job = JobSpec.check({"name": "job", "rounds": 1, "scenario": {"source": "inbox"}, "learner": learner})

    def entities(text):
        found = ((match, name) for name, words in WORDS.items() for match in re.finditer(words, text, re.IGNORECASE))
        return [{"type": name, "text": match[0], "start": match.start(), "end": match.end()} for match, name in found]

    def predict(sealed, inputs):
        asked.extend(inputs)
        return [{"entities": entities(text)} for text in inputs]

    predictor = Predictor("job", SimpleNamespace(predict=predict), SimpleNamespace(number=2, normal=""))
    monkeypatch.setattr(ExportedModel, "read", lambda folder: SimpleNamespace(job=job))
    monkeypatch.setattr(Predictor, "load", lambda *_: predictor)
    monkeypatch.chdir(tmp_path)
    write(ROWS)
    return asked


def records(arguments):
    result = CliRunner().invoke(
        app, f"records --model model orders.csv --column text {arguments}", catch_exceptions=False
    )
    assert result.exit_code == 0, result.output
    return result


def written():
    with Path("out.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_a_row_has_the_orders_own_cells_and_then_its_record():
    records("--out out.csv")
    first, second, third, *rest = written()
    assert list(first.items()) == [
        *zip(*ROWS[:2], strict=True),
        *{"record_part": "pump", "record_fault": "leak", "record_action": "", "record_assembly": ""}.items(),
        *{"record_part_text": "PUMP", "record_fault_text": "leak", "record_action_text": ""}.items(),
        *{"record_linked_by": "nearest-part", "record_number": "1", "record_month": "2024-03"}.items(),
        ("record_cost", "50.01"),
    ]
    assert [(row[""], row["Part"], row["record_part"], row["record_action"]) for row in (second, third)] == [
        ("007", "own", "hose", ""),
        ("007", "own", "seal", "replace"),
    ]
    assert [row[""] for row in rest] == ["008", "009", "010", "011", "012", "013"]


def test_neither_column_of_costs_counts_an_order_twice():
    records("--out out.csv")
    assert sum(Decimal(row["record_cost"] or 0) for row in written()) == TOTAL
    assert [row["Cost"] for row in written() if row["Cost"]] == [row[4] for row in ROWS[1:-1] if row[4]]


def test_the_faults_bear_the_cost_or_else_the_actions_or_else_the_parts():
    write([["text", "cost"], ["replace hose, pump leak", "10"], ["pump, replace hose", "8"], ["hose or pump", "6"]])
    records("--out out.csv")
    assert [row["record_cost"] for row in written()] == ["0.00", "10.00", "8.00", "0.00", "3.00", "3.00"]


@pytest.mark.parametrize("heading", ["Short text", "故障描述"])
def test_an_obvious_column_of_texts_needs_no_flag(heading, asked):
    command = "records --model model orders.csv --out out.csv"
    write([["Orders of May"], ["Equipment description", heading, "Cost"], ["hose reel", "pump leak", "5"]])
    CliRunner().invoke(app, command, catch_exceptions=False)
    assert asked == ["pump leak"]
    write([["Long text", heading], ["hose leak", "pump leak"]])
    with pytest.raises(BadInput, match="give --column one of"):
        CliRunner().invoke(app, command, catch_exceptions=False)


def test_a_list_gives_the_preferred_terms():
    Path("terms.csv").write_text("term,preferred\nleak,Leak\n漏水,Leak\n")
    records("--out out.csv --terms terms.csv")
    named = {(row["record_fault_text"], row["record_fault"]) for row in written()}
    assert named >= {("leak", "Leak"), ("漏水", "Leak")}


def test_our_headings_give_way_to_the_exports_own():
    write([["text", "Record_Part"], ["pump", "own"]])
    records("--out out.csv")
    assert (written()[0]["Record_Part"], written()[0]["record_part_2"]) == ("own", "pump")
    assert not [heading for heading in written()[0] if "cost" in heading or "month" in heading]


def test_the_workbook_has_numbers_and_a_sheet_of_the_orders_with_nothing_found():
    records("--out out.xlsx")
    book = openpyxl.load_workbook("out.xlsx")
    rows = list(book["Records"].values)
    assert (rows[1][0], rows[1][-3:]) == ("007", (1, "2024-03", 50.01))
    assert sum(row[-1] or 0 for row in rows[1:]) == pytest.approx(float(TOTAL))
    assert [row[0] for row in book["Nothing found"].values] == [None, "009", "013"]


def test_the_graph_has_weighted_edges_and_each_cost_once():
    records("--out out.graphml")
    graph = nx.read_graphml("out.graphml")
    label = dict(graph.nodes(data="label"))
    edges = {(label[one], data["relation"], label[other]): data for one, other, data in graph.edges(data=True)}
    assert edges["pump", "has_fault", "leak"] == {"relation": "has_fault", "weight": 3, "orders": 3, "cost": 1250.01}
    assert {("A", "has_part", "hose"), ("seal", "has_action", "replace"), ("水泵", "has_fault", "漏水")} <= edges.keys()
    nodes = {(data["kind"], data["label"]): (data["orders"], data["cost"]) for _, data in graph.nodes(data=True)}
    assert (nodes["fault", "leak"], nodes["asset", "A"]) == ((3, 1300.01), (2, 50.01))
    assert (graph.graph["cost"], graph.graph["orders"], graph.graph["links_by"]) == (float(TOTAL), 7, "nearest-part")


def test_users_text_stays_text():
    records("--out out.csv --out out.xlsx --out out.graphml --out out.html")
    [row] = [row for row in written() if row[""] == "011"]
    assert (row["text"], row["record_part_text"]) == (f"'{HOSTILE} cracked", f"'{HOSTILE}")
    assert not [cell for row in openpyxl.load_workbook("out.xlsx").active for cell in row if cell.data_type == "f"]
    labels = [label for _, label in nx.read_graphml("out.graphml").nodes(data="label")]
    assert "<i>&\r\\x01]]>" in labels
    assert "<b>&" not in Path("out.html").read_text()


def test_the_model_is_asked_once_for_each_text_however_many_files_are_written(asked):
    records("--out out.csv --out out.html")
    assert sorted(asked) == sorted({row[3] for row in ROWS[1:-1]} - {""})


def test_the_summary_says_what_was_taken_found_and_left_out():
    result = records("--out out.csv")
    for said in (
        "7 orders, costs from 'Cost', assets from 'Asset', dates from 'Date'",
        "1 of the costs cannot be read, and count as none: 'tbd' in row 5",
        "left out as totals, and not orders: row 9",
        "5 of 5 texts (100%)",
    ):
        assert said in result.stderr
    assert re.search(
        r"cost +1,257.02 \$\n.*the model has no links\nnothing found +2, in row 4, 8\n", result.stdout, re.S
    )
    assert re.search(r"Most frequent:\n.*\npump +leak +3 +1,250.01\n", result.stdout)
    summary = json.loads(records("--out out.csv --json").stdout)
    assert (summary["orders"], summary["records"], summary["cost"]) == (7, 7, float(TOTAL))
    assert summary["most_costly"][0] == {"part": "pump", "fault": "leak", "orders": 3, "cost": 1250.01}
    assert summary["nothing_found"] == [{"row": 4, "text": "weekly round"}, {"row": 8, "text": ""}]
    assert summary["unreadable_dates"] == [{"row": 5, "cell": "soon"}]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--out out.pdf", "implies no format"),
        ("--out orders.csv", "one of the inputs"),
        ("--out missing/out.html", "not a folder that you can write to"),
        ("--cost Price", "has no column 'Price'"),
        ("--date Asset", "no cell of 'Asset' is a date"),
        ("--decimal-mark x", "--decimal-mark is"),
        ("--part-type Gizmo", "has no type 'Gizmo'"),
        ("--terms missing.csv", "missing.csv"),
        ("--sheet S", "--sheet is for"),
    ],
)
def test_mistakes_are_reported_before_the_model_is_asked(asked, arguments, cause):
    with pytest.raises(BadInput, match=cause):
        records(f"--out out.csv {arguments}")
    assert (asked, Path("out.csv").exists()) == ([], False)


def test_a_cell_that_excel_cannot_hold_is_refused_first_too(asked):
    write([["text", "notes"], ["pump", "x" * 40_000]])
    with pytest.raises(BadInput, match="a workbook holds"):
        records("--out out.xlsx --out out.csv")
    assert asked == []


def test_a_write_that_fails_leaves_the_old_file(monkeypatch):
    Path("out.graphml").write_text("old")
    monkeypatch.setattr("ops_cli.records.graph._data", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        records("--out out.graphml")
    assert {path.name: path.read_text()[:3] for path in Path().glob("*out*")} == {"out.graphml": "old"}
