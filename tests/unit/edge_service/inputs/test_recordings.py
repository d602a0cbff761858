import datetime

import numpy as np
import openpyxl
import pytest

from edge_service.inputs.recordings import Recordings
from protofed import limits
from protofed.errors import BadInput
from protofed.job.encoders import WindowSettings
from tests.harness.recordings import read_recording

ROWS = [(20.5, 1200.25), (21.0, 1300.5), (-21.5, 1400.75), (22.25, 1500.0)]
VALUES = np.array(ROWS).T.tolist()


@pytest.fixture
def write(tmp_path):
    def write(content, encoding="utf-8", name="line.csv"):
        (tmp_path / name).write_bytes(content.encode(encoding))
        return tmp_path / name

    return write


def table(head, row, rows=ROWS):
    return head + "".join(row.format(*values, n=n) for n, values in enumerate(rows))


def german(text):
    return text.translate(str.maketrans(".,", ",."))


def windows(path, columns=("a", "b"), window=4, stride=None):
    return Recordings(WindowSettings(columns=columns, window=window, stride=stride)).content(path).parts


def spans(path, **settings):
    return [(window.place["first_row"], window.place["last_row"]) for window in windows(path, **settings)]


LAYOUTS = {
    "plain": table("温度,flow\n", "{},{}\n"),
    "reordered, with others": table("note, FLOW ,id,温度\r\n", '"a, b",{1},B-{n},{0}\r\n'),
    "tabs": table("温度\tflow\r", "{}\t{}\r"),
    "spaces": table("  温度   flow\n", "{:8} {:10}\n"),
    "decimal commas": german(table("温度;flow\n", "{};{}\n")),
    "quoted decimal commas": "温度,flow\n" + german(table("", '"{}"."{}"\n')),
    "thousands": table("温度,flow\n", '{},"{:,}"\n'),
    "German thousands": german(table("温度;flow\n", "{};{:,}\n")),
    "French thousands": german(table("温度;flow\n", "{};{:,}\n")).replace(".", "\u202f"),
    "title and units": table("Line 3, March\nRate;10\n\ntime;温度;flow\n;°C;m3/h\n", "08:00:0{n};{};{}\n"),
    "units in cells": table("温度,flow\n", "{} °C,{}m3/h\n"),
    "empty rows": table("温度,flow\n", "{},{}\n\n,\n"),
    "totals": table("time,温度,flow\n", "08:0{n},{},{}\n") + "\nAverage,10.6,1350.4\nExported by HMI 2\n",
    "headings again": table("温度,flow\n", "{},{}\n温度,flow\n"),
    "exponents": table("温度,flow\n", "{:E},{:+e}\n"),
    "newest first": table(
        "time,温度,flow\n", "2026-03-01T08:0{2}:00Z,{0},{1}\n", [(*ROWS[n], n) for n in (3, 2, 1, 0)]
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("columns", [("温度", "Flow"), None], ids=["named", "found"])
def test_ordinary_exports_give_the_same_values(write, layout, columns):
    recording = read_recording(write(LAYOUTS[layout], "gb18030"), columns)
    by_name = dict(zip(map(str.lower, recording.columns), recording.values.tolist(), strict=True))
    assert by_name == {"温度": VALUES[0], "flow": VALUES[1]}


@pytest.mark.parametrize(
    "times",
    [
        ["28.02.2026 23:58", "28.02.2026 23:59", "01.03.2026", "01.03.2026 00:01"],
        ["1/2/26 11:58 PM", "1/2/26 11:59 PM", "1/3/26 12:00 AM", "1/3/26 12:01 AM"],
        ["31-Jan-26 23:58:00", "31-Jan-26 23:59:00", "01-Feb-26 00:00:00", "01-Feb-26 00:01:00"],
        ["28. Feb 2026", "01. Mär 2026", "02. Mär 2026", "03. März 2026"],
        ["2026年3月1日 上午11:58", "2026年3月1日 上午11:59", "2026年3月1日 下午12:00", "2026年3月1日 下午12:01"],
        ["23:59:59,0", "23:59:59,5", "00:00:00,0", "00:00:00,5"],
        ["2026/3/1;23:58", "2026/3/1;23:59", "2026/3/2;0:00", "2026/3/2;0:01"],
        ["0", "0,5", "1", "1,5"],
    ],
    ids=lambda times: times[0],
)
@pytest.mark.parametrize("direction", [1, -1])
def test_rows_are_put_in_order_of_time_however_it_is_written(write, times, direction):
    rows = [f"{time};{a};{b}\n" for time, (a, b) in zip(times, ROWS, strict=True)][::direction]
    (window,) = windows(write("Date;" * times[0].count(";") + "Time (s);a;b\n" + "".join(rows)))
    assert (window.place["first_row"], window.place["last_row"], window.source.tolist()) == (2, 5, VALUES)


def test_a_batchs_start_and_a_duration_are_not_taken_for_the_time(write):
    rows = [f"2026-03-01 07:00,2026-03-01 08:0{n},{a},{b}\n" for n, (a, b) in enumerate(ROWS)]
    assert windows(write("batch,time,a,b\n" + "".join(rows[::-1])))[0].source.tolist() == VALUES
    cycles = table("a,b,cycle\n", "{n},1,0:0{}\n", [[n] for n in (1, 0, 5, 2, 7, 3, 9, 4, 8)])
    assert spans(write(cycles), window=9) == [(2, 10)]


def test_windows_start_every_stride_and_name_their_rows(write):
    path = write(table("Title\n\na,b\n", "{n},1\n", [()] * 11))
    assert spans(path) == [(4, 7), (6, 9), (8, 11), (10, 13)]
    assert [window.source[0, 0] for window in windows(path, stride=3)] == [0, 3, 6]


@pytest.mark.parametrize(
    "marker", ["", "NaN", "#N/A", "#DIV/0!", "Bad", "Bad (0x80)", "I/O Timeout", "---", "inf", "9.9E37", "-9999"]
)
def test_short_gaps_are_filled(write, marker):
    recording = read_recording(write(f"a,b\n{marker},7\n2,2\n{marker},3\n{marker},4\n8,5\n"), ["a", "b"])
    assert (recording.values[0].tolist(), recording.filled) == ([2, 2, 4, 6, 8], 3)


@pytest.mark.parametrize(
    ("between", "resumed", "first"),
    [(",,1\n" * 4, "08:01", 11), ("\n" * 4, "08:01", 11), ("", "11:00", 7), ("", "07:00", 7)],
    ids=["empty cells", "empty rows", "pause", "clock set back"],
)
def test_no_window_spans_a_long_gap(write, between, resumed, first):
    before, after = (table("", time + ":{n}0,{n},1\n", [()] * 5) for time in ("08:00", resumed))
    assert spans(write("time,a,b\n" + before + between + after)) == [(2, 5), (first, first + 3)]


@pytest.mark.parametrize(
    ("content", "values"),
    [
        ('a,b\n"1,234",0.5\n987,1\n', [1234, 987]),
        ("a;b\n1.234;0,5\n987;1\n", [1234, 987]),
        ("a\tb\n1,234\t1\n1,5\t1\n", [1.234, 1.5]),
        ("a;b\n1,234;1\n2,345;1\n", [1.234, 2.345]),
        ("a,b\n1.234,1\n2,1\n", [1.234, 2]),
        ("a\n1,5\n2\n", [1.5, 2]),
        ("a,b\n-999,1\n-600,1\n", [-999, -600]),
        ("a,b\n1,7\n2,7\n7\n4,7\n", [1, 2, 3, 4]),
        ("a,b\n1,7\nA , B\n2,7\n", [1, 2]),
        ("a,b\nON,1\nfalse,1\n", [1, 0]),
        ("a,b\n\u22121.5,1\n１２,1\n", [-1.5, 12]),
    ],
)
def test_a_number_is_read_as_the_rest_of_the_file_shows(write, content, values):
    assert read_recording(write(content), ["a"]).values.tolist() == [values]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('a,b\n5,1\n"1,234",1\n', "row 3, column 'a': '1,234' may mean 1234 or a number near 1: export without"),
        ("a;b\n1.234;1\n987;1\n", "row 2, column 'a': '1.234' may mean"),
        ("a;b\n20,5;1\n20.512;1\n", "row 3, column 'a': '20.512' may mean"),
        ("a,b\n1,1\n1.2.3,1\n", "row 3, column 'a': '1.2.3' is not a number"),
        ("a,b\n1 bar,1\n900 mbar,1\n", "row 3.*another unit"),
        ("a,b\n900,1\n1.2k,1\n", "row 3.*another unit"),
        ("a,b\n20,5,1\n", "row 2 has 3 cells under 2 headings"),
        ("a,b\nopen,2\nshut,3\n", "'a' holds only words such as 'open'"),
        ("a,b (bar)\n1,2\n", r"no column 'b': did you mean 'b \(bar\)'"),
        ("x;y\n1;2\n", "no column 'a', 'b': row 1 has 'x', 'y'"),
        ("a,b\n1,2\nb,a\n2,1\n", "row 3 has other headings than row 1"),
        ("a,b,b\n1,2,3\n", "2 columns named 'b'"),
        ("1,2\n3,4\n", "no headings"),
        ("a,b\n", "no rows of numbers"),
        (" \n", "is empty"),
        ("a,b\n1,2\n", "has 1 rows of readings, and a window takes 4"),
        ("a,b\n1,1\n" + "1,\n" * 6, "at most 1 rows in one piece.*'b' lacks 6 of 7"),
        (table("t,a,b\n", "08:0{},1,1\n", [[n] for n in (1, 0, 5, 2, 7, 3, 9, 4, 8)]), "sort it by the column 't'"),
    ],
)
def test_what_cannot_be_read_is_explained(write, content, message):
    with pytest.raises(BadInput, match=rf"line\.csv.*{message}"):
        windows(write(content))


def test_a_workbook_is_read_from_the_sheet_that_has_the_columns(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Report"])
    sheet = book.create_sheet("Data")
    sheet.append(["Line 3"])
    sheet.append(["when", "b", "a"])
    for minute, cells in zip((3, 2, 1, 0), [(True, 1.234), (0, "2,5"), (0, "#N/A"), (1, 0.5)], strict=True):
        sheet.append([datetime.datetime(2026, 3, 1, 0, minute), *cells])
    book.save(path := tmp_path / "line.XLSX")
    (window,) = windows(path)
    assert (window.place["first_row"], window.source.tolist()) == (3, [[0.5, 1.5, 2.5, 1.234], [1, 0, 0, 1]])
    assert "only 'Data' is read" in read_recording(path, None).notes[0]


def test_a_file_past_the_limit_is_refused(write, monkeypatch):
    monkeypatch.setattr(limits, "TABLE_CELLS", 9)
    with pytest.raises(BadInput, match="limit of 9 cells"):
        windows(write(table("a,b\n", "{},{}\n")))
