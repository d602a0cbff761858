"""A plug-in learner's results, on their way to the caller."""

import json
from contextlib import ExitStack
from pathlib import Path

import pytest
from typer.testing import CliRunner

from ops_cli.main import app
from protofed.errors import ProtofedError, WrongState
from tests.harness.plugins import installed_here

PLUGIN = """
import numpy as np
from protofed.job.settings import Settings

class Learner:
    Settings = Settings

    def __init__(self, settings, host):
        self.frozen_sha256 = FROZEN_SHA256

    def predict(self, sealed, inputs):
        return RESULTS
"""
OF_FILES = """[
    {
        "label": "crack",
        "confidence": 0.5,
        "depth": np.float32(0.25),
        "regions": [{"box": np.arange(2), "of": name}],
        "runners_up": [{"label": "dent", "confidence": 0.25, "rank": 2}],
        "windows": [{"first_row": 2, "last_row": 9, "label": "crack", "confidence": 1.0, "unknown": False, "hz": 50}],
    }
    for name in inputs
]"""
OF_TEXTS = """[
    {
        "urgent": True,
        "entities": [{"type": "part", "text": text, "start": 0, "end": 1, "confidence": 1.0, "term": "pump", "n": 2}],
    }
    for text in inputs
]"""
TWO_ENTITIES = "'entities': [{'type': 'Teil', 'start': 0, 'end': 5}, {'type': 'Fehler', 'start': 6, 'end': 10}]"


@pytest.fixture
def serve(tmp_path, monkeypatch, model_cache, classes):
    """Serves and exports the job `own`, whose learner returns `results`."""

    def serve(results, source="inbox", code="", **keys):
        promoted = classes(3).but(name="own", learner="own-results", scenario={"source": source}, **keys)
        plugin = PLUGIN.replace("RESULTS", results).replace("FROZEN_SHA256", repr(promoted.version.frozen_sha256))
        installed = installed_here(tmp_path / "packages", plugin + code, learner="own-results = Learner")
        stack.enter_context(installed)
        promoted.onto(model_cache).export(Path("model"))

    monkeypatch.chdir(tmp_path)
    Path("part.png").touch()
    with ExitStack() as stack:
        yield serve


def printed(arguments):
    return json.loads(CliRunner().invoke(app, f"predict {arguments} --json", catch_exceptions=False).stdout)


def test_a_learners_own_fields_of_a_file_reach_the_client_and_the_command(edge, serve):
    serve(OF_FILES)
    own = {"depth": 0.25, "regions": [{"box": [0, 1], "of": "part.png"}]}
    answer = edge.classify("part.png")
    assert (answer.extra, answer.runners_up[0].extra, answer.windows[0].extra) == (own, {"rank": 2}, {"hz": 50})
    window = {"first_row": 2, "last_row": 9, "label": "crack", "confidence": 1.0, "unknown": False, "hz": 50}
    expected = {"input": "part.png", "label": "crack", "confidence": 0.5, "unknown": False, "novelty": None}
    expected |= {"runners_up": [{"label": "dent", "confidence": 0.25, "rank": 2}], "windows": [window]}
    expected |= {"version": 3, "job": "own", **own}
    assert printed("--state edge part.png") == printed("--model model part.png") == [expected]


def test_a_learners_own_fields_of_a_text_reach_the_client_and_the_command(edge, serve):
    serve(OF_TEXTS, "texts")
    (answer,) = edge.extract(["泵"])
    assert (answer.extra, answer.entities[0].extra) == ({"urgent": True}, {"n": 2})
    entity = {"type": "part", "text": "泵", "start": 0, "end": 1, "confidence": 1.0, "term": "pump", "n": 2}
    expected = {"input": "泵", "entities": [entity], "version": 3, "job": "own", "urgent": True}
    expected |= {"links": [], "links_by": "nearest-part"}
    assert printed("--state edge 泵") == printed("--model model 泵") == [expected]


@pytest.mark.parametrize(
    ("own", "links", "by"),
    [
        ("", [{"type": "fault-of", "head": 1, "tail": 0, "confidence": None}], "nearest-part"),
        ("'links': []", [], "model"),
        (
            "'links': [{'type': 'has', 'head': np.int64(0), 'tail': 1, 'confidence': np.float32(0.5), 'n': 2}]",
            [{"type": "has", "head": 0, "tail": 1, "confidence": 0.5, "n": 2}],
            "model",
        ),
    ],
)
def test_the_rule_links_by_the_jobs_roles_only_if_the_learner_gives_no_links(edge, serve, own, links, by):
    serve(f"[{{{TWO_ENTITIES}, {own}}}]", "texts", roles={"part": "Teil", "fault": "Fehler"})
    (answer,) = printed("--state edge 'Pumps leak'")
    assert [answer] == printed("--model model 'Pumps leak'")
    assert (answer["links"], answer["links_by"]) == (links, by)
    assert [entity["term"] for entity in answer["entities"]] == ["pump", "leak"]
    assert json.loads(edge.models()[0].roles_json) == {"part": ["Teil"], "fault": ["Fehler"]}


@pytest.mark.parametrize(
    "links",
    [
        "['a page']",
        "{}",
        "[{'head': 0, 'tail': 1}]",
        *(f"[{{'type': 'has', 'head': 0, 'tail': {tail}}}]" for tail in (2, -1, 0, 1.0)),
        "[{'type': 'has', 'head': 0, 'tail': 1, 'confidence': float('nan')}]",
    ],
)
def test_links_of_another_shape_are_blamed_on_the_learner(serve, links):
    serve(f"[{{{TWO_ENTITIES}, 'links': {links}}}]", "texts")
    with pytest.raises(ProtofedError, match="gave results that cannot be used: links is a list in which"):
        printed("--model model 'Pumps leak'")


@pytest.mark.parametrize(
    ("results", "cause"),
    [("[]", "there are 0 for 1 inputs"), ("[{'seen': {1}}]", "JSON cannot hold a set"), ("['crack']", "not a mapping")],
)
def test_results_that_cannot_be_used_are_blamed_on_the_learner(edge, serve, results, cause):
    serve(results)
    with pytest.raises(ProtofedError, match=f"the learner of own gave results that cannot be used: .*{cause}"):
        edge.classify("part.png")


def test_a_plug_in_that_cannot_be_imported_fails_only_its_own_job(edge, serve, model_cache, classes, images):
    serve("[]", code="raise RuntimeError('no licence')")
    classes(1).onto(model_cache)
    assert edge.classify(images["rows"], "plant").label == "rows"
    with pytest.raises(WrongState, match="cannot use version 3 of own: RuntimeError: no licence"):
        edge.classify(images["rows"], "own")


@pytest.mark.parametrize(("results", "code"), [("1 / 0", ""), ("[]", "1 / 0")])
def test_a_plug_ins_exception_is_an_error_of_the_command(serve, results, code):
    serve(results, code=code)
    with pytest.raises(ProtofedError, match="the learner own-results failed: ZeroDivisionError: division by zero"):
        printed("--model model part.png")


@pytest.mark.parametrize(
    ("results", "source", "cells"),
    [
        ("[{'label': 'crack', 'runners_up': [{'label': 'dent'}]}]", "inbox", ["crack", "-", "no", "dent", "3"]),
        ("[{'entities': [{'type': 'part', 'text': 'p', 'end': 1}]}]", "texts", ["0", "1", "-", "p", "nearest-part"]),
    ],
)
def test_a_confidence_that_the_learner_leaves_out_is_not_shown_as_zero(serve, results, source, cells):
    serve(results, source)
    arguments = f"predict --model model {'pump' if source == 'texts' else 'part.png'}"
    assert CliRunner().invoke(app, arguments, catch_exceptions=False).stdout.split()[-5:] == cells
