import json

import pytest

from edge_service.inputs.annotations.reading import read_annotations
from edge_service.inputs.texts import assemble
from tests.harness.texts import LINKED_SPANS, LINKED_TEXT, linked_record


def said(text):
    return [
        f"{text.text[x.head.start : x.head.end]} {x.type} {text.text[x.tail.start : x.tail.end]}" for x in text.links
    ]


def corpus(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else "\n".join(map(json.dumps, content)))
    warnings = []
    return assemble(folder, read_annotations([folder]).by_file(), warnings.append).train, warnings


def test_a_link_follows_its_spans_through_counting_and_trimming(read):
    marked = linked_record((1, 0, "有"), text="😀 水泵 漏水", spans=[(2, 5, "部件"), (6, 8, "故障")], offsets="utf-16")
    [text] = read("a.jsonl", json.dumps(marked)).texts
    assert said(text) == ["漏水 有 水泵"]
    assert {text.links[0].head, text.links[0].tail} == set(text.entities)


def test_a_dropped_span_takes_only_its_own_links(read):
    spans = [*LINKED_SPANS, (0, 9, "Part"), (10, 15, "State")]
    [text] = read("a.jsonl", json.dumps(linked_record((0, 1, "has"), (4, 3, "of"), (2, 3, "OF"), spans=spans))).texts
    assert said(text) == ["leaks of pump seal"]


@pytest.mark.parametrize(
    "relations",
    [
        [{"from_id": 7, "to_id": 99, "type": "has"}],
        [{"from_id": 7, "to_id": 8, "type": 3}],
        [{"from_id": 7, "to_id": 8, "type": " "}],
        "x",
        [[]],
    ],
)
def test_a_faulty_relation_costs_only_the_links_of_its_text(tmp_path, relations):
    faulty = linked_record(text="fans seal leaks") | {"relations": relations}
    (sound, kept), _ = corpus(tmp_path, {"a.jsonl": [linked_record((0, 1, "has")), faulty]})
    assert (sound.linked, kept.linked, kept.links, len(kept.entities)) == ({"has"}, set(), (), 3)
    reading = read_annotations([tmp_path])
    assert reading.skipped == []
    assert "a.jsonl, line 2" in reading.warnings[0]


def test_brat_gives_relations_events_and_equivalences(tmp_path, read):
    (tmp_path / "a.txt").write_text("left and right fan leak, fix it")
    spans = "T1\tP 0 4;15 18\tleft fan\nT2\tS 19 23\tleak\nT3\tA 25 28\tfix\nT4\tP 29 31\tit\n"
    others = "R1\tof Arg2:T1 Arg1:T2\t\nE1\tA:T3 Theme2:T4\nR2\tfor Arg1:E1 Arg2:T2\n*\tsame T2 T4\n"
    assert sorted(said(read("a.ann", spans + others).texts[0])) == [
        "fix Theme it",
        "fix for leak",
        "it same leak",
        "leak of fan",
        "leak of left",
        "leak same it",
    ]
    reading = read("a.ann", spans + "R1\tof Arg1:T2 Arg2:T9\n")
    assert (reading.texts[0].links, len(reading.texts[0].entities)) == (None, 5)
    assert "R1 names a span that the file lacks" in reading.warnings[0]


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ({"direction": "right"}, ["seal has leaks"]),
        ({"direction": "left"}, ["leaks has seal"]),
        ({"direction": "bi"}, ["seal has leaks", "leaks has seal"]),
        ({"labels": []}, None),
        ({"to_id": "gone"}, None),
    ],
)
def test_label_studio_gives_relations_in_their_direction(read, more, expected):
    regions = [
        {
            "id": f"r{n}",
            "to_name": "text",
            "value": {"start": s, "end": e, "text": LINKED_TEXT[s:e], "labels": [t, "Other"]},
        }
        for n, (s, e, t) in enumerate(LINKED_SPANS)
    ]
    relation = {"type": "relation", "from_id": "r1", "to_id": "r2", "labels": ["has"]} | more
    [text] = read("a.json", [{"data": {"text": LINKED_TEXT}, "annotations": [{"result": [relation, *regions]}]}]).texts
    assert len(text.entities) == 3
    assert (text.links and said(text)) == expected


def test_only_files_with_relations_count_as_linked_and_brat_goes_by_folder(tmp_path):
    files = {"a.jsonl": [linked_record((0, 1, "has")), linked_record(text="fans seal leaks")]}
    files |= {"b.jsonl": [linked_record(text="cogs seal leaks")], "c.conll": "belt B-Part\nworn B-State\n"}
    for name, more in {"d/1": "R1\thas Arg1:T1 Arg2:T2", "d/2": "", "e/3": ""}.items():
        files |= {f"{name}.txt": f"a b {name}", f"{name}.ann": f"T1\tPart 0 1\ta\nT2\tPart 2 3\tb\n{more}"}
    samples, _ = corpus(tmp_path, files)
    assert [s.text for s in samples if s.linked] == [LINKED_TEXT, "fans seal leaks", "a b d/1", "a b d/2"]


def test_a_file_says_nothing_of_a_type_that_it_plainly_lacks_until_that_is_declared(tmp_path):
    both = [linked_record((0, 1, "has"), (2, 1, "of"), text=f"{LINKED_TEXT} {n}") for n in range(5)]
    one = [linked_record((0, 1, "has"), text=f"{LINKED_TEXT} x{n}") for n in range(5)]
    samples, warnings = corpus(tmp_path, {"a.jsonl": both, "b.jsonl": one, "c.conll": "belt B-Part\nworn B-State\n"})
    assert [s.linked for s in samples] == [{"has", "of"}] * 5 + [{"has"}] * 5 + [set()]
    assert "b.jsonl has no links of the type of" in warnings[0]
    samples, warnings = corpus(tmp_path, {"Links.txt": "OF\nnear"})
    assert [s.linked for s in samples] == [{"OF", "near"}] * 10 + [set()]
    assert said(samples[0]) == ["leaks of seal"]
    assert "leaves out 'has'" in warnings[0]


def test_links_of_entities_that_are_not_declared_are_left_out(tmp_path):
    [sample], _ = corpus(tmp_path, {"a.jsonl": [linked_record((0, 1, "has"), (2, 1, "of"))], "types.txt": "Part"})
    assert said(sample) == ["pump has seal"]


def test_a_later_copy_corrects_links_and_one_without_relations_keeps_them_if_it_can(tmp_path):
    [sample], _ = corpus(
        tmp_path, {"a.jsonl": [linked_record((0, 1, "has"), (2, 0, "of"))], "b.jsonl": [linked_record((2, 1, "of"))]}
    )
    assert (said(sample), sample.linked) == (["leaks of seal"], {"has", "of"})
    [sample], _ = corpus(tmp_path, {"c.conll": "pump B-Part\nseal B-Part\nleaks B-State\n"})
    assert said(sample) == ["leaks of seal"]
    [sample], warnings = corpus(tmp_path, {"c.conll": "pump B-Part\nseal I-Part\nleaks B-State\n"})
    assert (sample.links, sample.linked) == ((), set())
    assert "links are left unlabelled" in warnings[-1]
