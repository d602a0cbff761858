import pytest

from edge_service.inputs.annotations.reading import read_annotations


@pytest.mark.parametrize("saved_with", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("start", [6, 8, 7, 9], ids=["LF", "CRLF", "LF and a mark", "CRLF and a mark"])
def test_offsets_survive_converted_line_ends(tmp_path, marked, saved_with, start):
    (tmp_path / "a.txt").write_bytes("oil\na\npump leaks".replace("\n", saved_with).encode())
    assert marked("a.ann", f"T1\tP {start} {start + 4}\tpump{saved_with}") == ["oil\na\n[P:pump] leaks"]


def test_only_spans_are_read(tmp_path, marked):
    (tmp_path / "a.txt").write_text("pump 12 leaks")
    others = "R1\tHas Arg1:T1 Arg2:T2\nE1\tS:T2\nA1\tSure T1\nN1\tRef T1 W:1\tx\n#1\tNotes T1\tx\n*\tSame T1 T2\n"
    assert marked("a.ann", f"T2\tS 8 13\tleaks\n\n{others}T1 P 5 7 12\n") == ["pump [P:12] [S:leaks]"]


def test_the_parts_of_a_span_are_one_entity_only_across_whitespace(tmp_path, marked):
    (tmp_path / "a.txt").write_text("oil\npump, left and right fan")
    content = "T1\tP 0 3;4 8\toil pump\nT2\tP 10 14;25 28\tleft fan\n"
    assert marked("a.ann", content) == ["[P:oil\npump], [P:left] and right [P:fan]"]


def test_either_file_or_both_name_one_pair(tmp_path):
    text, spans = tmp_path / "a.txt", tmp_path / "a.ann"
    text.write_text("all fine")
    spans.touch()
    for paths in ([text], [spans], [text, spans], [tmp_path]):
        assert [found.text for found in read_annotations(paths).texts] == ["all fine"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [("T2\tS 4 9\tleaks", "not the quoted 'leaks'"), ("T2\tS 50 55\tleaks", "50 to 55"), ("T2\tS 5", "not a brat")],
)
def test_a_faulty_span_is_reported_by_line(tmp_path, read, line, cause):
    (tmp_path / "a.txt").write_text("pump leaks")
    reading = read("a.ann", f"T1\tP 0 4\tpump\n{line}\n")
    [skipped] = reading.skipped
    assert (reading.texts, skipped.line) == ([], 2)
    assert cause in skipped.reason


def test_spans_without_their_text_say_which_file_is_missing(read):
    assert "put a.txt beside it" in read("a.ann", "T1\tP 0 4\tpump\n").skipped[0].reason
