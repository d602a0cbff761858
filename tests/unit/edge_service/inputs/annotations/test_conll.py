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


@pytest.mark.parametrize(
    "content",
    [
        "order\tword\tner_tag\n7\tfan\tB-P\n7\thums\tO\n8\tseal\tB-P\n8\tworn\tO",
        "WO-1 1 fan B-P\nWO-1 2 hums O\nWO-2 1 seal B-P\nWO-2 2 worn O",
        "a\tfan\tB-P\na\thums\tO\nb\tseal\tB-P\nb\tworn\tO",
        "Sentence: 1\tfan\tNN\tB-P\n\thums\tVB\tO\nSentence: 2\tseal\tNN\tB-P\n\tworn\tJJ\tO",
        "1 fan B-P\n2 hums O\n1 seal B-P\n2 worn O",
        "0 fan B-P\n1 hums O\n\n2 seal B-P\n3 worn O",
        "#\tfrom a log\t[2025]\n1\tfan\tB-P\tO\n2\thums\tO\tO\n\n1\tseal\tB-P\tO\n2\tworn\tO\tO",
        "fan NN B-NP B-P\nhums VB B-VP O\n\nfan NN B-NP B-P\nhums VB B-VP O\n\nseal B-P\nworn O",
        "fan P\nhums O\n\nseal P\nworn O",
    ],
)
def test_columns_are_told_apart_by_what_they_hold(marked, content):
    assert marked("a.tsv", content) == ["[P:fan] hums"] * content.count("fan") + ["[P:seal] worn"]


def test_tokens_that_are_numbers_stay_tokens(marked):
    assert marked("a.conll", "6205 -X- _ B-P\n2RS -X- _ I-P") == ["[P:6205 2RS]"]


def test_between_spaces_a_token_or_a_type_may_hold_one_too(marked):
    content = "drive belt _ B-P\nis _ O\nworn _ B-Failure mode\nout _ I-Failure mode\nnow _ O"
    assert marked("a.conll", content) == ["[P:drive belt] is [Failure mode:worn out] now"]


def test_of_nested_tag_columns_the_longest_span_wins(read, marked):
    content = "air B-P B-Medium\nfilter I-P O\nfull O B-S"
    assert marked("a.conll", content) == ["[P:air filter] [S:full]"]
    assert read("a.conll", content).overlaps == 1


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("主电机过热停机 -X- _ B-P\n\n更换了轴承 -X- _ O", "a whole phrase is one token"),
        ("泵 O\n漏 O\n油 O\n电机过热，已停机 B-P", "a whole phrase is one token"),
        ("fan B-P 0.93\nhums O\nnow O", "is not a token and a tag"),
        ("fan B-P hums O\nright O\nnow O", "has 4 columns where most lines have 2"),
        ("oil B\npump I\nleaks O", "not annotations"),
    ],
)
def test_columns_that_would_be_misread_are_refused(read, content, cause):
    reading = read("a.conll", content)
    assert reading.texts == []
    assert cause in reading.skipped[0].reason
