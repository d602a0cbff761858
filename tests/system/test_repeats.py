"""Every call is safe to repeat, and what the cloud has acknowledged outlives it."""

from contextlib import closing

import pytest

from edge_service.agent.cloud_client import CloudClient
from protofed.errors import Damaged, Fenced
from protofed.model.scores import Tally
from protofed.rounds import Phase
from protofed.wire.credentials import Profile
from tests.harness.command import wait_for
from tests.harness.scripted import begin, filled, finish_round, prototypes


@pytest.mark.parametrize("arrived", [0, 1000, -1])
def test_a_cut_upload_resumes_after_a_restart_and_counts_once(cloud, arrived):
    (edge,) = begin(cloud, "a", filled(0, 600))
    header, path = edge.pack(filled(7, 600))
    content = path.read_bytes()
    with pytest.raises(Damaged, match="ended after"):
        edge.send(header, content[:arrived])
    cloud.restart()
    path.write_bytes(bytes(len(content[:arrived])) + content[arrived:])  # so only a true resume can succeed
    edge.link.upload(edge.step, header, path)
    assert (finish_round(cloud, [edge])["w"] == 7).all()


def test_an_upload_with_the_wrong_hash_is_dropped_and_can_be_sent_again(cloud):
    (edge,) = begin(cloud, "a")
    header, path = edge.pack(filled(7))
    with pytest.raises(Damaged, match="SHA-256"):
        edge.send(header, bytes(header.tensors.size))
    edge.link.upload(edge.step, header, path)
    assert finish_round(cloud, [edge])["w"][0] == 7


def test_the_first_recorded_answer_wins_in_every_phase(cloud):
    a, b = edges = begin(cloud, "ab", rounds=1)
    for value in (2, 100):
        header, path = a.pack(filled(value))
        a.send(header, path.read_bytes())
    b.upload(filled(4))
    b.upload(filled(100))
    for edge in edges:
        assert edge.next(Phase.SEALING).fetch()["w"][0] == 3
        for value in (1, 100):
            edge.link.report_prototypes(edge.step, prototypes(crack=[value]))
    for edge in edges:
        assert edge.next(Phase.SCORING).assignment.version.classifier["crack"].vector == [1]
        for hits in (1, 2):
            edge.link.report_scores(edge.step, [Tally("accuracy", hits, 2)])
    assert wait_for(cloud.rounds)[0].metrics == {"accuracy": 0.5}


def test_a_cloud_killed_in_each_phase_carries_on_and_uses_up_each_task_once(cloud):
    a, b = edges = begin(cloud, "ab")
    answers = [
        lambda edge: edge.upload(filled(edge.assignment.share)),
        lambda edge: edge.link.report_prototypes(edge.step, prototypes(crack=[1])),
        lambda edge: edge.link.report_scores(edge.step, [Tally("accuracy", 1, 1)]),
    ]
    for answer in answers:
        answer(a.next())
        cloud.restart()
        answer(b.next())
    for edge in edges:
        assignment = edge.next(Phase.TRAINING).assignment
        assert (assignment.step.round, assignment.tasks_done, assignment.last_included_round) == (2, 1, 1)
    assert a.fetch()["w"][0] == 1.5
    assert [version["version"] for version in cloud.json("model", "list", "job")] == [1]


def test_a_restarted_edge_keeps_its_share_and_fences_off_its_old_session(cloud):
    (edge,) = begin(cloud, "a")
    restarted = cloud.link(edge.credential)
    with pytest.raises(Fenced):
        edge.upload(filled(100))
    edge.link = restarted
    edge.next(Phase.TRAINING).upload(filled(1))
    assert finish_round(cloud, [edge])["w"][0] == 1


def test_enrolling_twice_makes_one_edge(cloud):
    invite = Profile.from_invite(cloud.invite("plant"))
    with closing(CloudClient(Profile(invite.address, invite.ca_certificate, "t" * 40))) as link:
        link.enrol(invite.token, "")
        link.enrol(invite.token, "")
    assert [edge["name"] for edge in cloud.json("edge", "list")] == ["plant"]
