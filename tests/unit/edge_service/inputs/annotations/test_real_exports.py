"""Public exports. What is expected of each is counted here from its raw form, without the readers."""

import json
import os
import re
from collections import Counter
from pathlib import Path

import pytest

from edge_service.inputs.annotations.reading import read_annotations

TAGGED = {
    "annotations/long-reports.conll": "",
    "annotations/resume.bmes": "",
    **{f"zh-faults/{split}.conll": "" for split in ("train", "dev", "test")},
    **{f"maintie/{split}.conll": " " for split in ("train", "dev", "test")},
}
WITH_OFFSETS = ["annotations/doccano.jsonl", "annotations/label-studio.json", "annotations/1004.ann"]
SAVINGS = {
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "UTF-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16 LE and CRLF": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode("utf-16-le"),
    "UTF-16 BE": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "GB18030": lambda text: text.encode("gb18030"),
    "no last line end": lambda text: text.rstrip("\n").encode(),
    "blank lines": lambda text: ("\n" + re.sub(r"\n(?=\n|\{|T\d)", "\n \n\n", text) + "\n\n").encode(),
}


@pytest.fixture
def data():
    if not (folder := os.environ.get("PROTOFED_TEST_DATA")):
        pytest.skip("PROTOFED_TEST_DATA does not name the folder of public data")
    return Path(folder)


def raw_spans(path):
    """A list of (start, end, type) for each text."""
    content = path.read_text("utf-8")
    if path.suffix == ".ann":
        return [[(int(s), int(e), name) for name, s, e in re.findall(r"^T\d+\t(\S+) (\d+) (\d+)", content, re.M)]]
    if path.suffix == ".jsonl":
        records = map(json.loads, content.splitlines())
        return [[(e["start_offset"], e["end_offset"], e["label"]) for e in record["entities"]] for record in records]
    values = [[result["value"] for result in task["annotations"][0]["result"]] for task in json.loads(content)]
    return [[(value["start"], value["end"], *value["labels"]) for value in task] for task in values]


@pytest.mark.parametrize(("name", "gap"), TAGGED.items())
def test_tagged_files_give_their_tokens_and_an_entity_for_each_opening_tag(data, name, gap):
    content = (data / name).read_text("utf-8")
    reading = read_annotations([data / name])
    blocks = content.strip().split("\n\n")
    assert [text.text for text in reading.texts] == [gap.join(block.split()[::2]) for block in blocks]
    assert reading.labels == Counter(re.findall(r"\s[BS]-(\S+)$", content, re.M))
    covered = gap.join(text.text[e.start : e.end] for text in reading.texts for e in text.entities)
    assert covered == gap.join(re.findall(r"^(\S+)\s[BIMES]-", content, re.M))
    assert (reading.skipped, reading.overlaps) == ([], 0)


@pytest.mark.parametrize("name", WITH_OFFSETS)
def test_files_with_offsets_give_every_span_that_is_not_inside_another(data, name):
    texts = raw_spans(data / name)
    outer = [sorted(a for a in spans if sum(b[0] <= a[0] and a[1] <= b[1] for b in spans) == 1) for spans in texts]
    reading = read_annotations([data / name])
    assert [[(e.start, e.end, e.type) for e in text.entities] for text in reading.texts] == outer
    assert (reading.skipped, reading.overlaps) == ([], sum(map(len, texts)) - sum(map(len, outer)))


@pytest.mark.parametrize("name", [*TAGGED, *WITH_OFFSETS])
@pytest.mark.slow
def test_every_way_of_saving_a_file_gives_the_same_texts(data, tmp_path, name):
    source = data / name
    clean = read_annotations([source])
    for saving, save in SAVINGS.items():
        (tmp_path / source.name).write_bytes(save(source.read_text("utf-8")))
        if source.suffix == ".ann":
            text = source.with_suffix(".txt")
            content = text.read_text("utf-8")  # blank lines inside it would be an edit, which moves the offsets
            (tmp_path / text.name).write_bytes((content + "\n\n").encode() if "blank" in saving else save(content))
        reading = read_annotations([tmp_path])
        assert (reading.texts, reading.overlaps, reading.skipped) == (clean.texts, clean.overlaps, []), saving
