"""Texts to predict, and recordings, in text and CSV files."""

import os

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from edge_service.inputs.readings import read_recordings
from ops_cli.text_inputs import read_inputs
from protofed import limits
from tests.harness.bounds import attempt, refusal
from tests.harness.mutations import damaged, spoilt_text
from tests.harness.recordings import read_recording

ORDERS = 'Orders\nid,text\n1,水泵漏水\n2,"pump leaks, ""badly""\nagain"\n'
RECORDINGS = [
    "time,a,b\n" + "".join(f"2026-03-01 08:00:0{n},{n}.5,-{n}e3\n" for n in range(6)),
    "sep=;\nLogger 7\nDatum;Zeit;a;b\n;;bar;°C\n"
    + "".join(f"0{n}.03.26;8:0{n} pm;1.00{n},5;{n} °C\n" for n in range(1, 6)),
    "t[s] a b\n" + "".join(f"{n} {n},25 on\n" for n in range(6)),
]
CELLS = ["sep=", "1,234", "1.234", "1.2.3", "(1)", "1-", "inf", "#N/A", "-9999", "99:99", "0000-00-00", "Total", "1_0"]


def read_texts(path, column=None):
    return read_inputs([str(path)], column)


@given(spoilt_text(ORDERS, CELLS) | damaged(ORDERS.encode("utf-16")) | damaged(ORDERS.encode("gb18030")))
def test_spoilt_texts_are_read_or_refused_by_name(saved, content):
    for name, column in (("orders.txt", None), ("orders.csv", None), ("orders.csv", "text")):
        tables = attempt(read_texts, saved(name, content), column, naming=name)
        if isinstance(tables, list):
            assert "".join(tables[0].texts).encode().count(0) == 0


@pytest.mark.filterwarnings("error")
@given(st.one_of(spoilt_text(sample, CELLS) for sample in RECORDINGS), st.sampled_from([None, ["a", "b"]]))
@example(f"time,a,b\n8:00,1,2\n{'9' * 400}:01,1,2\n8:02,1,2\n".encode(), None)
@example(f"note,a,b\n{'9' * 50_000},1,2\n".encode(), ["a", "b"])
@example(f"a,{'b' * 5000}\n1,2\n1,2\n1,2.3.4\n".encode(), None)
def test_a_spoilt_recording_is_read_or_refused_by_name(saved, content, columns):
    outcome = attempt(read_recordings, saved("run.csv", content), columns, naming="run.csv")
    for recording in outcome if isinstance(outcome, list) else ():
        assert recording.values.shape == (len(recording.columns), len(recording.rows))
        assert not np.isinf(recording.values).any()


READERS = {"texts": lambda path: read_texts(path, "a"), "recording": lambda path: read_recording(path, ["a"])}


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
@pytest.mark.parametrize(
    "content",
    [
        "\n" * 1_000_000 + "a\n1\n",
        '"a"\n' + "\n" * 1_000_000,
        '"a"' + ",b" * 200_000,
        "a" + ",b" * 2000 + "\n" + "1,2\n" * 2000,
        '"a",b\n' + "".join("1," * (9000 // row) + "\n" for row in range(2, 300)),
    ],
    ids=["blank lines", "quoted", "one row", "wide headings", "narrowing rows"],
)
def test_a_table_of_any_shape_is_refused_past_the_limit_of_cells(saved, monkeypatch, read, content):
    monkeypatch.setattr(limits, "TABLE_CELLS", 10_000)
    assert "limit of 10,000 cells" in refusal(read, saved("table.csv", content), seconds=1)


def test_a_text_file_is_a_table_of_one_column(saved, monkeypatch):
    monkeypatch.setattr(limits, "TABLE_CELLS", 10_000)
    assert "limit of 10,000" in refusal(read_texts, saved("orders.txt", "ab\n" * 500_000))


def test_a_refusal_lists_only_some_of_many_headings(saved):
    assert "more" in refusal(read_texts, saved("orders.csv", ",".join(f"c{number}" for number in range(5000))))


def test_headings_that_end_in_many_empty_cells_cost_no_time(saved):
    path = saved("run.csv", "a,b" + "," * 5000 + "\n" + "1,on\n" * 3000)
    assert attempt(read_recording, path, ["a"]).values.shape == (1, 3000)


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_a_file_past_the_limit_is_refused_unread(saved, read):
    os.truncate(path := saved("huge.csv", ""), limits.TEXT_FILE_BYTES + 1)
    assert "64 MiB" in refusal(read, path, mib=1)
