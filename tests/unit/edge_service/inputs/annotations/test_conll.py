import pytest

from protofed import limits


@pytest.mark.parametrize(
    "tags",
    [
        "B-P I-P I-P B-P O B-S",
        "I-P I-P I-P B-P O I-S",
        "B-P I-P E-P S-P O S-S",
        "B-P I-P L-P U-P O U-S",
        "B-P M-P E-P S-P O S-S",
        "b_P i_p i_P b_P o b_S",
    ],
)
@pytest.mark.parametrize(
    "row", ["{1}\t{2}", "{1} {2}", "  {1}   {2} ", "{1}\t{2}\t", "{1} -X- _ {2}", "{1}\tNN\tB-NP\t{2}", "{0}\t{1}\t{2}"]
)
def test_every_scheme_and_layout_gives_the_same_text(marked, tags, row):
    pairs = zip(["main", "oil", "pump", "seal", "is", "worn"], tags.split(), strict=True)
    content = "\n".join(row.format(number, *pair) for number, pair in enumerate(pairs, 1))
    assert marked("a.conll", content) == ["[P:main oil pump] [P:seal] is [S:worn]"]


def test_a_change_of_type_or_a_closing_tag_ends_an_entity(marked):
    assert marked("a.bio", "oil B-P\nleak I-S\nbad E-S\nworn I-S") == ["[P:oil] [S:leak bad] [S:worn]"]


def test_headings_comments_and_document_marks_are_not_text(marked):
    content = "token\ttag\n-DOCSTART- -X- O O\n\n# id 1\n# text = ring O\nring\tB-P\n \n\n#\tO\n2\tO\n\n# O\n#3 B-P\n"
    assert marked("a.tsv", content) == ["[P:ring]", "# 2", "# [P:#3]"]


@pytest.mark.parametrize("separator", ["\t", " ", " _ "])
def test_characters_are_joined_with_nothing_and_keep_their_own_spaces(marked, separator):
    rows = zip("#1 EC泵\u3000漏", ["O", "O", "O", "B-P", "I-P", "I-P", "O", "B-S"], strict=True)
    content = "\n".join(map(separator.join, rows)) + f"\n\nO{separator}O\nK{separator}O"
    assert marked("a.txt", content) == ["#1 [P:EC泵]\u3000[S:漏]", "OK"]


def test_words_are_spaced_unless_they_are_chinese(marked):
    content = "油泵 B-P\n漏油 B-S\noil O\nleak O\n\na O\n/ O\nc O\nfan B-P"
    assert marked("a.conll", content) == ["[P:油泵][S:漏油]oil leak", "a / c [P:fan]"]


def test_between_tabs_tokens_and_types_may_hold_spaces(marked):
    assert marked("a.conll", "oil pump\tB-Spare part\nleaks\tO") == ["[Spare part:oil pump] leaks"]


def test_a_spreadsheets_quotes_are_not_text(marked):
    assert marked("a.tsv", '"pump"\t"B-P"\n","\tO\n"2"""\tO\n"\tO') == ['[P:pump] , 2" "']


def test_files_joined_end_to_end_lose_their_byte_order_marks(marked):
    assert marked("a.conll", "\ufeffpump B-P\n\n\ufefffan B-P\n") == ["[P:pump]", "[P:fan]"]


@pytest.mark.parametrize("line", ["leaks", "leaks State", "leaks B-", "B-State", "leaks 0"])
def test_a_line_without_a_tag_costs_only_its_own_text(read, line):
    reading = read("a.conll", f"fan B-P\n\npump B-P\n{line}\n\nbelt B-P\n")
    assert [text.text for text in reading.texts] == ["fan", "belt"]
    [skipped] = reading.skipped
    assert skipped.line == 4
    assert f"{line!r} is not a token and a tag" in skipped.reason


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("The pump leaks.\nReplace the seal.\n", "not annotations"),
        ("oil B-P\n\npump I-P\n\nleaks O\n", "a blank line follows every token"),
        ("泵 O\n" * (limits.TEXT_LENGTH + 1), "past the limit of 100,000 characters"),
        (" \n\n", "empty"),
    ],
    ids=["prose", "double-spaced", "one long text", "blank"],
)
def test_a_file_that_cannot_be_read_names_the_cause_once(read, content, cause):
    reading = read("a.txt", content)
    [skipped] = reading.skipped
    assert cause in skipped.reason
    assert reading.texts == []
