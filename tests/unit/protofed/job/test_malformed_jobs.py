import json

import pytest
import yaml
from hypothesis import example, given
from hypothesis import strategies as st

from protofed import limits
from protofed.job.spec import JobSpec, read_job
from tests.harness.bounds import attempt, refusal
from tests.harness.mutations import encoded, mistyped, restructured, spoilt_text

PLAIN = {"name": "j", "rounds": 1, "scenario": {}}
JOBS = [
    PLAIN | {"seed": 1, "data": "d", "learner": {"name": "own", "rate": 1, "encoder": {"name": "own", "depth": 2}}},
    PLAIN
    | {
        "scenario": {"source": "inbox", "poll_seconds": 1},
        "learner": {"name": "statistics", "encoder": {"name": "conv1d", "columns": ["a", "b"], "window": 8}},
        "classes": {"same": {"a": "b"}, "retired": ["c"]},
        "promotion": "gated",
    },
    PLAIN
    | {
        "scenario": {"source": "texts", "sizes": [1, 2], "site_types": [["Part"]]},
        "learner": {"name": "entities", "types": ["Part"], "trained_layers": 2, "encoder": "a/b"},
    },
]
YAML = [
    "&a ",
    "*a",
    "<<: ",
    "? ",
    "---\n",
    "%YAML 9.9\n",
    '"\\UFFFFFFFF"',
    "!!python/name:os.getcwd ",
    "2026-13-45",
    "=",
]
YAML += ["!!int [1]", "!!bool {a: 1}", "!!binary /w==", "!!set {a}", "!!omap [a: 1]", "!!map a", "{[a]: 1}", "{1: 2}"]
HEAD = "name: j\nrounds: 1\nscenario: {}\n"


def assert_fit_to_send(job):
    if isinstance(job, JobSpec):
        assert JobSpec.from_json(job.model_dump_json()).name == job.name
        assert json.loads(job.model_dump_json().encode())["name"] == job.name


@given(st.one_of(restructured(job, YAML).map(encoded) | spoilt_text(yaml.dump(job), YAML) for job in JOBS))
@example(b"name: !!int [1]")
@example(b'name: "\\UFFFFFFFF"')
@example(b"? " + b"x" * 5000 + b"\n: 1")
@example(b"name: !" + b"x" * 5000 + b" j")
@example(f"{HEAD}learner: {{name: own, key: !!binary /w==}}".encode())
@example(f'{HEAD}learner: {{name: own, key: "\\ud800"}}'.encode())
@example(f"{HEAD}learner: {{name: own, key: {'[' * 300}{']' * 300}}}".encode())
def test_a_spoilt_job_file_is_refused_or_fit_to_send(saved, content):
    assert_fit_to_send(attempt(read_job, saved("job.yaml", content), naming="job.yaml"))


@given(st.one_of(restructured(job) for job in JOBS))
def test_a_spoilt_job_from_a_peer_is_refused_or_fit_to_send(text):
    assert_fit_to_send(attempt(JobSpec.from_json, text))


@given(mistyped("learner.encoder.width=8", YAML))
@example("learner." + "a." * 2000 + "b=1")
def test_a_spoilt_override_is_refused_or_fit_to_send(saved, override):
    assert_fit_to_send(attempt(read_job, saved("job.yaml", f"{HEAD}learner: own"), [override]))


def test_an_alias_bomb_is_refused_unexpanded(saved):
    levels = "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(30))
    assert "aliases" in refusal(read_job, saved("job.yaml", f"a0: &a0 x\n{levels}"))


def test_a_job_file_past_the_limit_is_refused_unread(saved):
    assert "64 KiB" in refusal(read_job, saved("job.yaml", "[" * 100 * limits.JOB_BYTES), mib=1)


def names(count):
    return [f"n{number}" for number in range(count)]


def windows(**settings):
    return {"learner": {"encoder": {"name": "conv1d", "columns": ["a"]} | settings}}


@pytest.mark.parametrize(
    ("limit", "keys"),
    [
        (limits.NAME_LENGTH, lambda n: {"name": "泵" * n}),
        (limits.NAME_LENGTH, lambda n: {"data": "d" * n}),
        (limits.CLASS_NAME_LENGTH, lambda n: {"classes": {"retired": ["泵" * n]}}),
        (limits.ROUNDS, lambda n: {"rounds": n}),
        (limits.SHARES, lambda n: {"scenario": {"shares": n}}),
        (limits.RECORDING_COLUMNS, lambda n: windows(columns=names(n))),
        (limits.WINDOW_ROWS, lambda n: windows(window=n)),
        (
            limits.ENTITY_TYPES,
            lambda n: {"scenario": {"source": "texts"}, "learner": {"name": "entities", "types": names(n)}},
        ),
    ],
    ids=["name", "data", "class", "rounds", "shares", "columns", "window", "types"],
)
def test_a_limit_is_allowed_and_one_more_is_refused_by_its_number(limit, keys):
    JobSpec.check(PLAIN | keys(limit))
    assert str(limit) in refusal(JobSpec.check, PLAIN | keys(limit + 1))
