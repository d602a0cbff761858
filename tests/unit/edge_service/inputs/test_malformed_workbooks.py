import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ops_cli.text_inputs import read_inputs
from protofed import limits
from tests.harness.bounds import attempt, in_a_process, refusal
from tests.harness.mutations import damaged, mistyped
from tests.harness.recordings import read_recording
from tests.harness.workbooks import ODS_ROWS, XLSX_ROWS, ods, xls, xlsx

XML = [
    "XFD1048576",
    "Z1000000",
    "A0",
    "ZZZZZZZZ1",
    "&#0;",
    "&#xD800;",
    "&a;",
    "<a>" * 2000,
    "1e308",
    "-46000",
    "e",
    "d",
]
XLS_END = 1650  # only padding follows


def read_texts(path):
    return read_inputs([str(path)], "a")[0].texts


@pytest.mark.parametrize("make", [xlsx, ods, xls])
def test_the_samples_are_sound(saved, make):
    assert read_texts(saved("book.xlsx", make())) == ["1.5"]


@settings(max_examples=settings.default.max_examples * 2 // 3)  # each starts a process
@given(
    st.one_of(
        mistyped(XLSX_ROWS, XML).map(xlsx),
        mistyped(ODS_ROWS, XML).map(ods),
        damaged(xlsx()),
        damaged(ods()),
        damaged(xls()[:XLS_END]).map(lambda start: start + xls()[XLS_END:]),
    ),
    st.sampled_from([read_texts, lambda path: read_recording(path, ["a"])]),
)
def test_a_spoilt_workbook_is_read_or_refused_by_name(saved, content, read):
    attempt(read, saved("book.xlsx", content), naming="book.xlsx", mib=64)


BOMBS = {
    "stray.xlsx": xlsx(XLSX_ROWS + '<row r="1000000"><c r="Z1000000"><v>1</v></c></row>'),
    "stray.xls": xls([(65535, 1000, 1.0)]),
    "repeated.ods": ods(ODS_ROWS.replace('rows-repeated="1"', 'rows-repeated="1000000"').replace('d="1"', 'd="50"')),
    "shared.xlsx": xlsx("<row>" + '<c t="s"><v>0</v></c>' * 10_000 + "</row>", shared="a" * 100_000),
}


def test_a_small_workbook_that_would_fill_the_memory_is_refused(saved):
    paths = [saved(name, content) for name, content in BOMBS.items()]
    results = in_a_process("from ops_cli.text_inputs import read_inputs", "read_inputs([str(path)], 'a')", *paths)
    assert [name for name, (message, _) in zip(BOMBS, results, strict=True) if "stray cells" not in message] == []
    peaks = dict(zip(BOMBS, (peak for _, peak in results), strict=True))
    assert peaks["stray.xls"] < 100
    assert max(peaks.values()) < 450


def test_a_workbook_past_the_limit_is_refused_unread(saved):
    os.truncate(path := saved("huge.xls", xls()), limits.WORKBOOK_BYTES + 1)
    assert "256 MiB" in refusal(read_texts, path, mib=1)
