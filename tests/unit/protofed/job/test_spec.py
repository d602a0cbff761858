import pytest

from protofed.errors import BadInput
from protofed.job.spec import JobSpec, read_job
from tests.harness.command import ROOT

JOB = "name: 表面\nseed: 1\nrounds: 3\nscenario:\n  source: digits\naggregator: mean\n"
TEXTS = "name: orders\nrounds: 3\nlearner: {name: entities, types: [State, Part]}\n"

JOBS = sorted(path for path in ROOT.glob("examples/*.yaml") if not path.name.startswith("compare-"))


@pytest.fixture
def read(tmp_path):
    def read(content, *overrides):
        (tmp_path / "job.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_job(tmp_path / "job.yaml", overrides)

    return read


@pytest.mark.parametrize("path", JOBS, ids=lambda path: path.stem)
def test_every_example_is_a_job_that_survives_the_wire(path):
    job = read_job(path)
    assert job.name == path.stem
    assert JobSpec.from_json(job.model_dump_json()) == job


@pytest.mark.parametrize(
    "content",
    [
        JOB.encode("utf-8-sig"),
        JOB.encode("utf-16"),
        JOB.replace("\n", "\r\n"),
        JOB.replace("\n", "  \n\n"),
        JOB.replace("digits", "Digits").replace("mean", "MEAN"),
        f"---\n# A title\n{JOB}",
    ],
)
def test_a_file_saved_another_way_is_the_same_job(read, content):
    assert read(content) == read(JOB)


def test_set_reaches_any_key_and_reads_its_value_as_yaml(read):
    job = read(JOB, "rounds=9", "learner.replay=false", "learner.learning_rate=1e-4", "learner.encoder.width=8")
    settings = job.learner.settings
    assert (job.rounds, settings["replay"], settings["learning_rate"]) == (9, False, 0.0001)
    assert settings["encoder"]["width"] == 8


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (JOB.replace("rounds", "ronds"), "unknown key 'ronds'; did you mean 'rounds'"),
        (JOB + "learner: {replai: no}", "learner: unknown key 'replai'; did you mean 'replay'"),
        (JOB + "learner: {encoder: {image_size: 8}}", "image_size: should be greater than or equal to 16"),
        (JOB + "learner: {memory_per_class: 2}", "no class would ever get a prototype"),
        (JOB + "rounds: 4", "line 7: the key 'rounds' is given twice"),
        (JOB + "data: ../secrets", "cannot be a name"),
        (JOB + "a: &x [1]\nb: *x", "aliases"),
        (JOB + "learner: !!python/object/apply:os.getcwd []", "line 7"),
        (JOB.replace("  ", "\t"), "tabs are not allowed"),
        (JOB.replace("rounds: 3\n", ""), "the key 'rounds' is missing"),
        (JOB.encode("gb18030"), "save it as UTF-8"),
        (JOB.replace("3", "yes"), "rounds: should be a valid integer"),
        (JOB + "learner: {proximal: true}", "proximal should be a number"),
        (JOB + "learner: {halve_rate_after: 5}", "should be a list"),
        (JOB.replace("digits", "text"), "unknown source 'text'; did you mean 'texts'"),
        (JOB.replace("digits", "texts"), "the prototypes learner cannot read scenario.source texts"),
        (TEXTS + "scenario: {source: texts, sizs: [1]}", "scenario: unknown key 'sizs'"),
        (
            TEXTS + "scenario: {source: texts, site_types: [[Stat]]}",
            "'Stat' is not in learner.types; did you mean 'State'",
        ),
        (TEXTS.replace("Part", "STATE") + "scenario: {source: texts}", "'state' is listed twice"),
        (TEXTS.replace("}", ", encoder: ../../model}") + "scenario: {source: texts}", "a job names no path"),
        (TEXTS.replace("}", ", trained_layers: top}") + "scenario: {source: texts}", "number of layers, or all"),
        ("", "is not a job file"),
        ("#" * 100_000, "larger than 64 KiB"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_bad_job_is_refused_with_its_cause(read, content, message):
    with pytest.raises(BadInput, match=message):
        read(content)


def test_set_without_a_value_is_explained(read):
    with pytest.raises(BadInput, match=r"expected key\.path=value"):
        read(JOB, "rounds")


@pytest.mark.parametrize("name", ["2024_01", "010", "1.10", "NO", "2026-01-31", "7"])
def test_a_name_that_looks_like_something_else_stays_as_typed(read, name):
    assert read(JOB, f"data={name}").data == name


def test_renaming_a_job_keeps_its_data_set(read):
    assert read(JOB, "name=again").data_set == "表面"


def test_an_entities_job_defaults_to_the_papers_encoder_and_aggregator_and_to_partial_labels(read):
    job = read(TEXTS + "scenario: {source: texts}")
    settings = job.learner.settings
    assert (settings["encoder"], settings["method"]) == ("google-bert/bert-base-chinese", "partial-labels")
    assert (job.aggregator.name, settings["types"]) == ("samples", ["Part", "State"])


@pytest.mark.parametrize("space", ["\xa0", "\u3000", "\u202f", "\u200b "])
def test_pasted_spaces_are_spaces(read, space):
    assert read(JOB.replace(" ", space).replace("\n", f"{space}\n")) == read(JOB)


def test_a_space_inside_a_value_stays_as_it_is(read):
    assert read(JOB + "files: {time_column: 记录\u3000时间}").files.time_column == ("记录\u3000时间",)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("data: “pumps”", "line 7: “ is not"),
        ("data：pumps", "line 7: ： is not"),
        ("files: {time_column: [日期，时间]}", "line 7: ， is not"),
        ("files:\n  time_column:\n    – Date", "line 9: – is not"),
        ("data: a\x0c", r"control character U\+000C"),
    ],
)
def test_a_look_alike_of_punctuation_is_named(read, line, message):
    with pytest.raises(BadInput, match=message):
        read(JOB + line)
