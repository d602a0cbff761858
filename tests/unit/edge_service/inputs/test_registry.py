import subprocess
import sys

import pytest

from edge_service.inputs.registry import input_kind
from protofed.errors import BadInput, ProtofedError
from protofed.job.spec import JobSpec
from tests.harness.plugins import installed_here

WINDOWS = {"columns": ["flow"], "window": 8}
PLUGIN = """
from edge_service.inputs.kinds import InputKind
from edge_service.inputs.texts import Texts
from protofed.job.encoders import WindowSettings
from protofed.job.settings import Settings

class Vectors(InputKind):
    name, suffixes = "vectors", (".vec",)

class Own(Settings):
    length: int = 3
    encoder: dict = {}

class Learner:
    Settings = Own

class Encoder:
    Settings = WindowSettings
"""


def job(learner, source="inbox"):
    return JobSpec.check({"name": "job", "rounds": 1, "scenario": {"source": source}, "learner": learner})


@pytest.fixture
def kind_with(tmp_path):
    def find(code, learner, source="inbox"):
        with installed_here(tmp_path, PLUGIN + code, learner="declaring = Learner", encoder="declaring = Encoder"):
            return input_kind(job(learner, source))

    return find


@pytest.mark.parametrize(
    ("learner", "source", "name"),
    [
        ("prototypes", "folder", "images"),
        ({"encoder": {"name": "conv1d", **WINDOWS}}, "folder", "recordings"),
        ({"name": "entities", "types": ["part"]}, "inbox", "texts"),
        ("not-installed", "texts", "texts"),
        ({"encoder": "not-installed"}, "inbox", "images"),
    ],
)
def test_a_jobs_keys_imply_its_kind(learner, source, name):
    assert input_kind(job(learner, source)).name == name


def test_finding_a_built_in_kind_imports_no_torch():
    script = """
import sys
from edge_service.inputs.registry import input_kind
from protofed.job.spec import JobSpec
for learner in ("prototypes", "statistics", {"name": "entities", "types": ["part"]}):
    input_kind(JobSpec.check({"name": "job", "rounds": 1, "scenario": {"source": "inbox"}, "learner": learner}))
print("torch" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


def test_an_encoder_with_window_settings_gets_recordings_without_declaring_them(kind_with):
    kind = kind_with("", {"encoder": {"name": "declaring", **WINDOWS}})
    assert (kind.name, kind.settings.columns, kind.settings.window) == ("recordings", ("flow",), 8)


def test_a_learners_kind_comes_before_its_encoders_and_has_its_settings(kind_with):
    learner = {"name": "declaring", "length": 5, "encoder": {"name": "conv1d", **WINDOWS}}
    kind = kind_with("Learner.input_kind = Vectors", learner)
    assert (kind.name, kind.settings.length) == ("vectors", 5)
    with pytest.raises(BadInput, match="give Vectors a method `blank`"):
        kind.blank()


def test_a_learner_may_declare_texts_for_an_inbox(kind_with):
    assert kind_with("Learner.input_kind = Texts", "declaring").name == "texts"


@pytest.mark.parametrize(
    ("code", "source", "cause"),
    [
        ("Learner.input_kind = Vectors", "digits", "reads vectors, which scenario.source digits does not hold"),
        ("Learner.input_kind = Texts", "folder", "reads texts, which scenario.source folder does not hold"),
        ("Learner.input_kind = 'vectors'", "inbox", "must be a subclass of InputKind, not 'vectors'"),
        ("Learner.input_kind = InputKind", "inbox", "needs a name and a tuple of suffixes"),
        ("Learner.input_kind = Vectors; Vectors.suffixes = '.vec'", "inbox", "a tuple of suffixes"),
        ("Learner.input_kind = Vectors; Vectors.suffixes = ('vec',)", "inbox", "has the suffix 'vec'"),
        ("Learner.input_kind = Vectors; Vectors.name = 'texts'", "inbox", "if it extends Texts, and only then"),
        ("import a_missing_driver", "inbox", "cannot load the learner 'declaring' .* 'a_missing_driver'"),
    ],
)
def test_a_mistake_in_a_declaration_is_named(kind_with, code, source, cause):
    with pytest.raises(ProtofedError, match=cause):
        kind_with(code, "declaring", source)
