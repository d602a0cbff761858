import pytest

from edge_service.learners.seam import State, Trained
from edge_service.state import EdgeStore, first_free_site
from protofed.errors import BadInput, ProtofedError
from protofed.job.spec import JobSpec
from protofed.model.tensor_file import FileDigest
from protofed.model.version import Version
from protofed.rounds import Assignment, Phase, Step
from protofed.wire.credentials import Profile
from tests.harness.scripted import filled

INVITE = Profile("127.0.0.1:1", "certificate", "secret")
JOB = JobSpec.check({"name": "j", "rounds": 3, "scenario": {}})


def assignment(number, included, base="0"):
    return Assignment(Step("j", number, Phase.TRAINING), JOB, 1, 0, included, Version(0, FileDigest(0, base)))


@pytest.fixture
def store(tmp_path):
    """Round 1 is included, and round 2 is staged."""
    job = EdgeStore(tmp_path).job("j")
    for number in (1, 2):
        job.stage(assignment(number, number - 1), Trained(filled(number), State(filled(number), {"round": number})))
    return EdgeStore(tmp_path).job("j")


@pytest.mark.parametrize("included", [1, 2])
def test_a_stage_counts_only_if_a_version_includes_it(store, tmp_path, included):
    state = store.settle(assignment(3, included))
    assert (state.notes, state.tensors["w"][0]) == ({"round": included}, included)
    assert [path.name for path in tmp_path.glob("jobs/j/round-*")] == [f"round-{included}"]


def test_a_staged_update_is_sent_again_only_for_the_same_assignment(store):
    store.settle(assignment(2, 1))
    staged = store.staged(assignment(2, 1))
    assert FileDigest.of(staged.path) == staged.header.tensors
    assert store.staged(assignment(2, 1, base="another")) is None


@pytest.mark.parametrize("left", [lambda size: b"", bytes])
def test_an_update_that_a_power_cut_has_emptied_is_made_again_and_its_state_still_counts(store, left):
    path = store.staged(assignment(2, 1)).path
    path.write_bytes(left(path.stat().st_size))
    assert store.staged(assignment(2, 1)) is None
    assert store.settle(assignment(3, 2)).notes == {"round": 2}


def test_damaged_state_is_noticed(store, tmp_path):
    (tmp_path / "jobs/j/round-1/state.safetensors").write_bytes(b"")
    with pytest.raises(ProtofedError, match="missing or damaged"):
        store.settle(assignment(2, 1))


def test_the_credential_is_the_edges_own_and_outlives_the_invite(tmp_path):
    credential = EdgeStore(tmp_path).credential(INVITE)
    assert credential.token != INVITE.token
    assert EdgeStore(tmp_path).credential(INVITE) == EdgeStore(tmp_path).credential(None) == credential
    with pytest.raises(BadInput, match="another cloud"):
        EdgeStore(tmp_path).credential(Profile(INVITE.address, "another certificate", "secret"))


def test_replicas_take_the_first_free_site(tmp_path):
    with first_free_site(tmp_path) as first, first_free_site(tmp_path) as second:
        assert (first.name, second.name) == ("site-1", "site-2")
    with first_free_site(tmp_path) as again:
        assert again == first
