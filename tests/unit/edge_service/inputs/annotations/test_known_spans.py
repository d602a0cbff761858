"""Known spans, written in many ways, are read as they were or skipped."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_service.inputs.annotations.reading import read_annotations

LANGUAGES = [(" ", ["fan", "Kühler", "a", "P-101", "течь", "42"]), ("", ["水泵", "漏", "密封圈", "ベルト", "异响"])]
FILLERS = ["🔧", "⚠️", "👨\u200d🔧", "\r\n", "\n", "𠮷"]
SAVINGS = [("utf-8", None), ("utf-8-sig", "cp1252"), ("utf-16", None), ("utf-8", "gb18030"), ("gb18030", "gb18030")]
COUNTINGS = {
    "characters": len,
    "UTF-16": lambda text: len(text.encode("utf-16-le")) // 2,
    "graphemes": lambda text: len(re.sub("\r\n|⚠️|👨\u200d🔧", "x", text)),
}


@st.composite
def texts(draw, fillers):
    """A gap, and texts as lists of a word and its type."""
    gap, words = draw(st.sampled_from(LANGUAGES))
    word = st.tuples(st.sampled_from(words), st.sampled_from([None, "Part", "Spare part", "故障"]))
    piece = word | st.tuples(st.sampled_from(fillers), st.none()) if fillers else word
    text = st.builds(lambda middle, last: [*middle, last, (words[0], None)], st.lists(piece, max_size=5), word)
    return gap, draw(st.lists(text, min_size=1, max_size=4))


def spans(gap, pieces, count=len):
    before = [count("".join(word + gap for word, _ in pieces[:n])) for n in range(len(pieces))]
    return [(start, start + len(word), name) for start, (word, name) in zip(before, pieces, strict=True) if name]


def joined(gap, pieces):
    return gap.join(word for word, _ in pieces)


def check(folder, name, content, saving, gap, written):
    (folder / name).write_bytes(content.encode(saving[0]))
    reading = read_annotations([folder / name], saving[1])
    found = [(text.text, [(e.start, e.end, e.type) for e in text.entities]) for text in reading.texts]
    expected = [(joined(gap, pieces), spans(gap, pieces)) for pieces in written]
    assert all(text in expected for text in found)
    assert found == expected or reading.skipped
    return reading


@pytest.mark.parametrize("counting", COUNTINGS)
@pytest.mark.parametrize("layout", ["doccano", "label-studio", "json-min"])
@settings(derandomize=True, deadline=None, max_examples=40)
@given(texts(FILLERS), st.sampled_from(SAVINGS))
def test_spans_at_offsets(tmp_path_factory, layout, counting, drawn, saving):
    gap, written = drawn
    lines = []
    for number, pieces in enumerate(written):
        text, counted = joined(gap, pieces), spans(gap, pieces, COUNTINGS[counting])
        quotes = [word for word, name in pieces if name]
        regions = [
            {"start": s, "end": e, "text": q, "labels": [n]} for (s, e, n), q in zip(counted, quotes, strict=True)
        ]
        record = {
            "doccano": {"text": text, "label": counted},
            "label-studio": {"data": {"text": text}, "annotations": [{"result": [{"value": r} for r in regions]}]},
            "json-min": {"text": text, "annotation_id": number + 1, "ner": regions},
        }[layout]
        lines.append(json.dumps({"id": number} | record, ensure_ascii=False))
    check(tmp_path_factory.getbasetemp(), "known.jsonl", "\r\n".join(lines), saving, gap, written)


@pytest.mark.parametrize("separator", ["\t", " "])
@pytest.mark.parametrize("row", ["{word} {tag}", "{word} -X- _ {tag}", "{token} {word} {tag} O", "{text} {word} {tag}"])
@settings(derandomize=True, deadline=None, max_examples=40)
@given(texts([]), st.sampled_from(SAVINGS), st.sampled_from(["\n", "\r\n"]), st.sampled_from("BSU"))
def test_spans_as_tags(tmp_path_factory, row, separator, drawn, saving, end, prefix):
    gap, written = drawn
    form = row.replace(" ", separator) + end
    blocks = [
        "".join(
            form.format(text=text, token=token, word=word, tag=f"{prefix}-{name}" if name else "O")
            for token, (word, name) in enumerate(pieces, 1)
        )
        for text, pieces in enumerate(written)
    ]
    content = ("" if "{text}" in row else end).join(blocks)
    assert check(tmp_path_factory.getbasetemp(), "known.conll", content, saving, gap, written).skipped == []
