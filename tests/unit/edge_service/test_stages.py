import pytest

from edge_service.learners.seam import State, Trained
from edge_service.stages import JobStore
from protofed.errors import ProtofedError
from protofed.job.spec import JobSpec
from protofed.model.tensor_file import FileDigest
from protofed.model.version import Version
from protofed.rounds import Assignment, Phase, Step
from tests.harness.scripted import filled

JOB = JobSpec.check({"name": "j", "rounds": 3, "scenario": {}})


def assignment(number, included, base="0"):
    return Assignment(Step("j", number, Phase.TRAINING), JOB, 1, 0, included, Version(0, FileDigest(0, base)))


@pytest.fixture
def store(tmp_path):
    """Round 1 is included, and round 2 is staged."""
    job = JobStore(tmp_path)
    for number in (1, 2):
        job.stage(assignment(number, number - 1), Trained(filled(number), State(filled(number), {"round": number})))
    return JobStore(tmp_path)


@pytest.mark.parametrize("included", [1, 2])
def test_a_stage_counts_only_if_a_version_includes_it(store, tmp_path, included):
    state = store.commit(assignment(3, included))
    assert (state.notes, state.tensors["w"][0]) == ({"round": included}, included)
    assert [path.name for path in tmp_path.glob("round-*")] == [f"round-{included}"]


def test_a_staged_update_is_sent_again_only_for_the_same_assignment(store):
    store.commit(assignment(2, 1))
    staged = store.staged(assignment(2, 1))
    assert FileDigest.of(staged.path) == staged.header.tensors
    assert store.staged(assignment(2, 1, base="another")) is None


@pytest.mark.parametrize("left", [lambda size: b"", bytes])
def test_an_update_that_a_power_cut_has_emptied_is_made_again_and_its_state_still_counts(store, left):
    path = store.staged(assignment(2, 1)).path
    path.write_bytes(left(path.stat().st_size))
    assert store.staged(assignment(2, 1)) is None
    assert store.commit(assignment(3, 2)).notes == {"round": 2}


def test_damaged_state_is_noticed(store, tmp_path):
    (tmp_path / "round-1/state.safetensors").write_bytes(b"")
    with pytest.raises(ProtofedError, match="missing or damaged"):
        store.commit(assignment(2, 1))


def test_versions_go_only_when_they_are_deleted_and_a_wanted_download_stays(store, tmp_path):
    old, new = (Version(0, FileDigest(0, sha256)) for sha256 in "ab")
    store.version_path(old).touch()
    store.version_path(new).with_suffix(".partial").touch()
    assert len(list(tmp_path.glob("version-*"))) == 2
    store.delete_versions_except([new])
    assert [path.name for path in tmp_path.glob("version-*")] == ["version-b.partial"]
