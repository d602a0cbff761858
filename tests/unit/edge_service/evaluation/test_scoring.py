import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from edge_service.evaluation.classes import score_classes
from edge_service.evaluation.labelled import Labelled, LabelledFile, labelled_files, labelled_texts
from edge_service.evaluation.texts import score_texts
from edge_service.inputs.images import Images
from edge_service.inputs.parts import Origin
from edge_service.serving.model_info import LabelRules
from edge_service.serving.results import Classification, Entity, Extraction, Link
from protofed.errors import BadInput
from protofed.model.scores import Tally, balanced_accuracy
from tests.harness.pictures import write_classes
from tests.harness.texts import LINKED_SPANS, linked_record

NO_RULES = LabelRules()


def scored(rows, classes, rules=NO_RULES):
    """Each row is a true class and the keys of its answer. Files are named by their rows."""
    files = [LabelledFile(Path(str(n)), label, Origin(str(n))) for n, (label, _) in enumerate(rows)]
    results = [Classification.of({"input": str(n), **own}, rules.normal) for n, (_, own) in enumerate(rows)]
    return score_classes(Labelled(files), results, classes, rules)


def said(label, confidence=1.0, **more):
    return {"label": label, "confidence": confidence, **more}


def test_every_class_counts_alike_and_one_that_the_model_lacks_is_wrong():
    rows = [("a", said("a", 0.95))] * 3 + [("a", said("b", 0.55, unknown=True)), ("b", said("b", 0.52))]
    report = scored([*rows, ("new", said("a", 0.91, unknown=True)), ("b", {"error": "torn"})], ["a", "b", "c"])
    assert (report["files"], report["accuracy"], report["false_alarms"]) == (6, 4 / 6, 1 / 5)
    assert report["balanced_accuracy"] == pytest.approx((3 / 4 + 1 + 0) / 3)
    assert report["calibration_error"] == pytest.approx((3 * 0.95 + 0.91 - 3 + 0.55 + 0.52 - 1) / 6)
    assert report["by_label"]["a"] == {"accuracy": 0.75, "false_alarms": 0.25}
    assert report["confusion"] == {"a": {"a": 3, "b": 1}, "b": {"b": 1}, "new": {"a": 1}}
    assert [(entry["input"], entry["answer"]) for entry in report["worst"]] == [("5", "a"), ("3", "b")]
    assert (report["unscored_classes"], report["unlearnt_classes"]) == (["c"], ["new"])
    assert report["skipped"] == [{"file": "6", "line": None, "reason": "torn"}]
    assert not {"escapes", "false_rejects", "auroc"} & report.keys()


def test_a_normal_class_gives_escapes_and_false_rejects():
    def judged(label, score):
        return said(label, verdict="fail" if score > 1 else "pass", score=score)

    good = [("good", judged("good", score)) for score in (0.2, 0.4, 0.9, 1.5)]
    faulty = [("crack", judged("good", 0.9)), ("crack", judged("crack", 3)), ("dent", judged("crack", 2))]
    rules = LabelRules(normal="Good")
    report = scored(good + faulty, ["good", "crack"], rules)
    assert (report["escapes"], report["false_rejects"], report["false_alarms"]) == (1 / 3, 1 / 4, 1 / 4)
    assert report["auroc"] == pytest.approx((2.5 + 4 + 4) / 12)
    assert [entry["input"] for entry in report["worst"]] == ["4", "3", "6"]
    alone = scored(good, ["good"], rules)
    assert (alone["escapes"], alone["false_rejects"], alone["auroc"]) == (None, 1 / 4, None)
    (warning,) = scored([("crack", said("good"))], ["good", "crack"], LabelRules(normal="god"))["warnings"]
    assert (report["warnings"], "has no class 'god'" in warning) == ([], True)


def test_answers_are_renamed_as_labels_are_and_none_readable_is_refused():
    report = scored([("crack", {"label": "Riss"})], ["Riss"], LabelRules(same={"riss": "crack"}))
    assert (report["accuracy"], report["unlearnt_classes"], report["calibration_error"]) == (1, [], None)
    with pytest.raises(BadInput, match="none of the 1 files can be read: torn"):
        scored([("crack", {"error": "torn"})], ["crack"])


def found_in(folder, classes=("rows", "dots"), rules=NO_RULES):
    labelled = labelled_files(folder, Images(), classes, rules)
    return labelled, [(file.path.relative_to(folder).as_posix(), file.label) for file in labelled.items]


def test_of_mvtecs_layout_only_the_test_part_is_scored(tmp_path):
    write_classes(tmp_path / "train", ["rows"], 2)
    write_classes(tmp_path / "test", ["rows", "dots"], 1)
    (masks := tmp_path / "ground_truth" / "dots").mkdir(parents=True)
    Image.fromarray(255 * np.eye(24, dtype=np.uint8)).save(masks / "0_mask.png")
    labelled, files = found_in(tmp_path, ["rows"])
    assert (labelled.part, files) == ("test", [("test/dots/0.png", "dots"), ("test/rows/0.png", "rows")])
    assert [(Path(skip.file).name, "mask" in skip.reason) for skip in labelled.skipped] == [("0_mask.png", True)]


def test_folders_are_named_by_the_jobs_rules_and_need_no_training_part(tmp_path):
    write_classes(test := tmp_path / "test", count=1)
    (test / "rows").rename(test / "ROWS")
    (test / "dots").rename(test / "Punkte")
    labelled, files = found_in(tmp_path, rules=LabelRules(same={"punkte": "dots"}, retired=("columns",)))
    assert sorted(files) == [("test/Punkte/0.png", "dots"), ("test/ROWS/0.png", "rows")]
    assert [skip.reason for skip in labelled.skipped] == ["its class, columns, is retired"]
    with pytest.raises(BadInput, match=r"holds no class folders with images .*it is in no class folder"):
        found_in(test / "ROWS")


def test_the_interval_counts_parts_and_not_their_shots(tmp_path):
    for path in list(write_classes(tmp_path, ["rows"], 6).glob("rows/*")):
        path.rename(path.with_name(f"part{int(path.stem) % 2}_{path.name}"))
    rules = LabelRules(group=r"part\d")
    labelled, _ = found_in(tmp_path, rules=rules)
    report = score_classes(labelled, [Classification("", "rows")] * 6, ["rows"], rules)
    assert report["balanced_accuracy_low"] == balanced_accuracy([Tally("accuracy", 2, 2)])["balanced_accuracy_low"]


def test_texts_are_scored_on_the_types_that_they_annotate(tmp_path):
    (tmp_path / "train.conll").write_text("fan B-Part\n")
    (tmp_path / "test.conll").write_text("pump B-part\nleaks B-Fault\n\nseal B-part\nworn O\nnow B-Time\n")
    labelled, types = labelled_texts(tmp_path, None), ["Part", "Fault", "Action"]
    first = (Entity("Part", "pump", 0, 4), Entity("Part", "leaks", 5, 10))
    second = (Entity("Part", "seal", 0, 4), Entity("Action", "worn", 5, 9))
    report = score_texts(labelled, [Extraction("", first), Extraction("", second)], types)
    assert (report["part"], report["texts"]) == ("test", 2)
    assert (report["precision"], report["recall"], report["f1"]) == (2 / 3, 2 / 3, 2 / 3)
    assert report["by_label"]["Part"] == {"f1": 0.8, "precision": 2 / 3, "recall": 1}
    assert report["confusion"] == {"Fault": {"Part": 1}, "Part": {"Part": 2}}
    assert [(entry["input"], entry["missed"][0]["text"]) for entry in report["worst"]] == [("pump leaks", "leaks")]
    assert (report["unscored_classes"], report["unlearnt_classes"]) == (["Action"], ["Time"])
    with pytest.raises(BadInput, match=r"none of the model's types \(Tool\)"):
        score_texts(labelled, [Extraction("")] * 2, ["Tool"])


def test_links_are_scored_on_the_types_that_the_model_learns_and_the_texts_label(tmp_path):
    (tmp_path / "a.jsonl").write_text(
        json.dumps(linked_record((0, 1, "has"), (2, 1, "of"), (2, 0, "of"), (1, 0, "in")))
    )
    entities = tuple(Entity(name, "", start, end) for start, end, name in LINKED_SPANS)
    links = (Link("HAS", 0, 1), Link("of", 2, 1), Link("of", 1, 2), Link("near", 0, 2))
    labelled, types = labelled_texts(tmp_path, None), ["Part", "State"]
    report = score_texts(labelled, [Extraction("", entities, links=links)], types, ["HAS", "of", "near"])
    assert (report["f1"], report["link_f1"], report["unlearnt_links"]) == (1, 2 / 3, ["in"])
    assert report["by_link"]["of"] == {"link_f1": 0.5, "link_precision": 0.5, "link_recall": 0.5, "count": 2}
    assert "link_f1" not in score_texts(
        labelled, [Extraction("", entities, links=links, links_by="nearest-part")], types
    )
