import json

import pytest
from pydantic import TypeAdapter

from protofed.job.spec import JobSpec, StoredJob, read_job

PAPER = {"episodes": 35, "episode_size": 128, "scale": 16, "learning_rate": 0.001, "halve_rate_after": [50, 90]}


@pytest.fixture
def read(tmp_path):
    def read(*overrides, begun=None):
        (tmp_path / "job.yaml").write_text("name: job\nrounds: 3\nscenario: {source: digits}\n")
        return read_job(tmp_path / "job.yaml", overrides, begun)

    return read


def learner(job):
    return job.learner.settings


@pytest.mark.parametrize("spelling", ["paper", "Paper"])
def test_one_setting_brings_all_of_the_papers(read, spelling):
    assert learner(read())["recipe"] == "anchored"
    assert learner(read(f"learner.recipe={spelling}")).items() >= PAPER.items()


def test_a_given_setting_outranks_the_recipes(read):
    assert learner(read("learner.recipe=paper", "learner.episodes=3")).items() >= (PAPER | {"episodes": 3}).items()


@pytest.mark.parametrize("recipe", ["anchored", "paper"])
def test_peers_read_the_recipe_that_was_chosen(read, recipe):
    job = read(f"learner.recipe={recipe}")
    assert JobSpec.from_json(job.model_dump_json()) == JobSpec.from_stored(job.model_dump(mode="json")) == job


def test_only_a_stored_job_that_names_no_recipe_follows_the_paper(read):
    paper = read("learner.recipe=paper")
    stored = paper.model_dump(mode="json")
    del stored["learner"]["recipe"], stored["learner"]["augment"]
    assert JobSpec.from_stored(stored) == TypeAdapter(StoredJob).validate_python(stored) == paper
    assert learner(JobSpec.check(stored))["recipe"] == "anchored"


def test_a_job_stored_without_its_encoders_later_keys_is_the_same_job(read):
    stored = read().model_dump(mode="json")
    del stored["learner"]["encoder"]["mixed_precision"], stored["scenario"]["baseline"]
    assert JobSpec.from_stored(stored) == read()


@pytest.mark.parametrize("source", ["inbox", "folder"])
def test_a_stored_job_has_every_default_written_out(source):
    job = JobSpec.check({"name": "job", "rounds": 1, "scenario": {"source": source}, "learner": {"recipe": "paper"}})
    stored = json.loads(job.model_dump_json())
    with_defaults = JobSpec.model_fields.keys() - {
        "files",
        "roles",
        "private",
    }  # each of its keys is either given or not
    assert (stored.keys(), stored["learner"]["recipe"]) == (with_defaults, "paper")
    expected = ("gated", 20) if source == "inbox" else ("automatic", None)
    assert (stored["promotion"]["mode"], stored["retention"]["versions"]) == expected


def test_a_sites_job_keeps_the_small_tasks_that_it_was_begun_with():
    given = {"name": "job", "rounds": 1, "scenario": {"source": "sites"}}
    begun = JobSpec.check(given | {"scenario": {"source": "sites", "classes_per_task": 3, "samples_per_class": 30}})
    assert JobSpec.given_again(given, begun) == begun != JobSpec.check(given)


def test_a_file_that_names_no_recipe_keeps_the_one_that_it_was_begun_with(read):
    begun = read("learner.recipe=paper")
    assert read(begun=begun) == begun
    assert read("learner.recipe=anchored", begun=begun) == read()
    assert read("name=another", begun=begun) == read("name=another")


def test_the_papers_recipe_never_augments(read):
    assert learner(read("learner.recipe=paper", "learner.augment=[mirror]"))["augment"] == []


def _job(learner):
    return {"name": "j", "rounds": 1, "scenario": {"source": "inbox"}, "learner": learner}


@pytest.mark.parametrize(
    "learner", ["statistics", {"encoder": "pretrained"}, {"name": "Statistics", "encoder": {"name": "pretrained"}}]
)
def test_a_new_job_gives_a_pretrained_encoder_its_own_size_and_a_running_one_keeps_its_112(learner):
    new = JobSpec.check(_job(learner))
    assert new.encoder.settings["image_size"] == "own"
    begun = JobSpec.check(_job({"name": new.learner.name, "encoder": {"name": "pretrained", "image_size": 112}}))
    assert JobSpec.given_again(_job(learner), begun) == begun
    assert JobSpec.given_again(new.model_dump(mode="json"), begun) == new
