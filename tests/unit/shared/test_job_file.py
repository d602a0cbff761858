import pytest

from shared.errors import BadInput
from shared.job.file import read_job
from shared.job.spec import JobSpec
from tests.harness.command import ROOT

JOB = "name: 表面\nseed: 1\nrounds: 3\nscenario:\n  source: digits\naggregator: mean\n"


@pytest.fixture
def read(tmp_path):
    def read(content, *overrides):
        (tmp_path / "job.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_job(tmp_path / "job.yaml", overrides)

    return read


@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("*.yaml")), ids=lambda path: path.stem)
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
