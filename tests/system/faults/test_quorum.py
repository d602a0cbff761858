"""Rounds that go on without some edges. No answer has to beat a short timer, so a busy machine fails no test."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from protofed.errors import WrongState
from protofed.model.scores import Tally
from protofed.rounds import Phase
from protofed.wire.channel import POLL_SECONDS
from protofed.wire.v1 import ops_pb2 as pb
from protofed.wire.v1.model_pb2 import PHASE_SEALING
from tests.harness.command import wait_for
from tests.harness.scripted import ScriptedEdge, begin, filled, finish_round, hang_up, prototypes, revoke, roll


def quorum(edges, grace=600, deadline=600):
    return {"edges": edges, "grace_seconds": grace, "deadline_seconds": deadline}


def train(edges, value=1, **fields):
    for edge in edges:
        edge.next(Phase.TRAINING).upload(filled(value), **fields)


def await_reason(cloud, reason):
    wait_for(lambda: cloud.job().waiting_for == reason)


def leave_after_a_round(cloud, leaver, others):
    """All take part in the round, and the leaver is offline as the next one opens."""
    edges = [leaver, *others]
    train(edges)
    for edge in edges:
        edge.next(Phase.SEALING).link.report_prototypes(edge.step, prototypes(a=[0, 0]))
    for edge in edges:
        edge.next(Phase.SCORING).link.report_scores(edge.step, [Tally("accuracy", 1, 2)])
        if edge is leaver:
            hang_up(cloud, leaver)


def test_a_waiting_job_says_what_for_and_names_the_missing_edges(cloud):
    a, b = (ScriptedEdge(cloud, name) for name in "ab")
    cloud.submit(2)
    assert cloud.job().waiting_for == "edges to connect (0 of 2 are here)"
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(a.next)
        await_reason(cloud, "edges to connect (1 of 2 are here)")
        pool.submit(b.next)
        first.result()
        assert cloud.job().waiting_for == "an edge to build version 0"
        a.upload(filled(0))
    with b.working():
        train([a])
        assert cloud.job().waiting_for == "updates from b"
        train([b])
        a.next(Phase.SEALING).link.report_prototypes(a.step, prototypes(a=[0]))
        assert cloud.job().waiting_for == "reports on the new version from b"
    b.next(Phase.SEALING).link.report_prototypes(b.step, prototypes(a=[0]))
    b.next(Phase.SCORING).link.report_scores(b.step, [])
    hang_up(cloud, b)
    a.next(Phase.SCORING).link.report_scores(a.step, [])
    train([a])
    assert cloud.json("job", "show", cloud.job_name)["waiting_for"] == "updates from b (offline)"


def test_an_update_within_the_grace_period_counts(cloud):
    a, b, c = edges = begin(cloud, "abc", quorum=quorum(2), aggregator="mean")
    with c.working():
        train([a, b], 1)
        assert cloud.job().waiting_for == "updates from c"
        train([c], 4)
        assert finish_round(cloud, edges)["w"][0] == 2


def test_a_round_closes_a_grace_period_after_its_quorum_and_turns_the_late_edge_away(cloud):
    a, b, c = begin(cloud, "abc", quorum=quorum(2, grace=0.5))
    with c.working():
        train([a])
        time.sleep(0.5)  # the grace period has not begun
        before_quorum = time.monotonic()
        train([b])
        a.next(Phase.SEALING)
        assert time.monotonic() - before_quorum >= 0.5
        assert not c.link.heartbeat(c.step, 0.9)
        with pytest.raises(WrongState):
            c.upload(filled(2))
        assert finish_round(cloud, [a, b])["w"][0] == 1
    assert roll(cloud.rounds()[0]) == ({"a", "b"}, {"c": "late"})
    assert [edge.next(Phase.TRAINING).assignment.tasks_done for edge in (a, b, c)] == [1, 1, 0]


def test_the_deadline_cuts_the_grace_period_short_but_never_closes_a_round_without_its_quorum(cloud):
    a, b, c = begin(cloud, "abc", quorum=quorum(2, deadline=0.5))
    with b.next().working(), c.next().working():
        train([a])
        wait_for(lambda: cloud.job().waiting_for.count("(late)") == 2)
        assert cloud.job().waiting_for.startswith("updates from 1 of ")
        train([b])
        finish_round(cloud, [a, b])
    assert roll(cloud.rounds()[0]) == ({"a", "b"}, {"c": "late"})


def test_another_edge_builds_version_0_when_the_first_takes_too_long(cloud):
    slow, other = (ScriptedEdge(cloud, name) for name in "ab")
    cloud.submit(2, quorum=quorum(1, deadline=0.3))
    with slow.next(Phase.INITIALISING).working():
        before = time.monotonic()
        other.next(Phase.INITIALISING).upload(filled(3))
    assert time.monotonic() - before < POLL_SECONDS
    assert other.next(Phase.TRAINING).fetch()["w"][0] == 3


def test_a_late_edge_is_asked_for_less_and_for_more_again_once_it_has_time_to_spare(cloud):
    a, b, slow = begin(cloud, ["a", "b", "slow"], quorum=quorum(2, grace=0.1), rounds=3)
    with slow.working(progress=0.5):
        train([a, b])
        for edge in (a, b):
            edge.next(Phase.SEALING).link.report_prototypes(edge.step, prototypes(a=[0, 0]))
        a.next(Phase.SCORING).link.report_scores(a.step, [])
        before_round_2 = time.monotonic()
        b.next(Phase.SCORING).link.report_scores(b.step, [])
        a.next(Phase.TRAINING)
    assert slow.next(Phase.TRAINING).assignment.effort == pytest.approx(0.35)
    slow.upload(filled(1))
    assert [(share.edge, share.late_rounds) for share in cloud.job().shares if share.effort < 1] == [("slow", 1)]

    time.sleep(2 * (time.monotonic() - before_round_2))  # so that it has needed a third of the round at most
    train([a])
    finish_round(cloud, [a, slow])
    assert slow.next(Phase.TRAINING).assignment.effort == pytest.approx(0.7)
    assert [share.late_rounds for share in cloud.job().shares if share.edge == "slow"] == [0]


def test_a_class_with_no_fresh_report_keeps_its_latest_prototype_until_its_edge_is_revoked(cloud):
    a, b, rare = begin(cloud, ["a", "b", "rare"], quorum=quorum(2, grace=0), rounds=4)

    def seal(*reports):
        wait_for(lambda: cloud.job().phase == PHASE_SEALING)
        for edge, report in reports:
            edge.next(Phase.SEALING).link.report_prototypes(edge.step, report)
        for edge, _ in reports:
            edge.next(Phase.SCORING).link.report_scores(edge.step, [])
        completed = wait_for(lambda: cloud.rounds()[edge.step.round - 1 :])[0]
        vectors = {name: prototype.vector[0] for name, prototype in edge.assignment.version.classifier.items()}
        return vectors, completed.stale_classes

    common = prototypes(crack=[1])
    train([rare], new_prototypes=prototypes(crack=[3], dent=[2]))
    train([a], new_prototypes=common)
    assert seal((a, common), (b, common)) == ({"crack": 1, "dent": 2}, ["dent"])
    assert cloud.job().stale_classes == ["dent"]
    train([a, b], new_prototypes=common)
    assert seal((rare, prototypes(dent=[3])), (a, common)) == ({"crack": 1, "dent": 3}, [])
    train([a, b], new_prototypes=common)
    assert seal((a, common), (b, common)) == ({"crack": 1, "dent": 3}, ["dent"])
    revoke(cloud, rare)
    train([a, b], new_prototypes=common)
    assert seal((a, common), (b, common)) == ({"crack": 1}, [])


def test_an_edge_that_fails_sits_out_where_not_every_edge_is_required(cloud):
    a, b = edges = begin(cloud, "ab", quorum=quorum(1))
    b.link.report_failure(b.step, "out of memory")
    train([a])
    with b.working():
        finish_round(cloud, edges)
    assert [(absence.kind, absence.reason) for absence in cloud.rounds()[0].absent] == [("failed", "out of memory")]


# A cloud waits for offline edges during its first ten seconds, so the tests of those come late.


def test_edges_join_leave_and_return_in_the_middle_of_a_job(cloud):
    a, b = begin(cloud, "ab", shares=3, quorum=quorum(2), rounds=4)
    train([a, b])
    finish_round(cloud, [a, b])

    c = ScriptedEdge(cloud, "c").next(Phase.TRAINING)
    assert (c.assignment.share, c.assignment.tasks_done, c.fetch()["w"][0]) == (3, 0, 1)
    leave_after_a_round(cloud, b, [a, c])
    train([a, c], 2)
    finish_round(cloud, [a, c])

    b.link = cloud.link(b.credential)
    assert (b.next().assignment.tasks_done, b.assignment.last_included_round, b.fetch()["w"][0]) == (2, 2, 2)
    train([a, b, c], 2)
    finish_round(cloud, [a, b, c])
    assert list(map(roll, cloud.rounds())) == [
        (set("ab"), {}),
        (set("abc"), {}),
        (set("ac"), {"b": "offline"}),
        (set("abc"), {}),
    ]
    assert cloud.job().state == pb.JOB_STATE_FINISHED


def test_the_share_of_an_edge_offline_past_the_deadline_passes_to_a_standby_with_its_task_cursor(cloud):
    a, b = begin(cloud, "ab", shares=3, quorum=quorum(2, deadline=1))
    c = ScriptedEdge(cloud, "c").next(Phase.TRAINING)
    before_leaving = time.monotonic()
    leave_after_a_round(cloud, b, [a])
    with c.working():
        standby = ScriptedEdge(cloud, "d").next(Phase.TRAINING)
    assert time.monotonic() - before_leaving >= 1
    taken = standby.assignment
    assert (taken.share, taken.tasks_done, taken.last_included_round) == (b.assignment.share, 1, 0)

    b.step = standby.step
    with pytest.raises(WrongState):
        b.upload(filled(100))
    train([a, standby], 2)
    assert finish_round(cloud, [a, standby])["w"][0] == 2


def test_where_every_edge_is_required_an_offline_one_keeps_its_share_past_the_deadline(cloud):
    a, b = edges = begin(cloud, "ab", quorum=quorum("all", deadline=0.1))
    leave_after_a_round(cloud, b, [a])
    standby = ScriptedEdge(cloud, "c")
    standby.step = a.next(Phase.TRAINING).step
    with standby.working():
        time.sleep(0.2)
        train([a])
        assert cloud.job().waiting_for == "updates from b (offline)"
    train([b])
    finish_round(cloud, edges)
    assert roll(cloud.rounds()[1]) == (set("ab"), {})


@pytest.mark.parametrize("interruption", ["pause", "restart"])
def test_a_deadline_starts_again_after_a_pause_and_with_the_cloud(cloud, interruption):
    deadline = 3 if interruption == "restart" else 0.5  # longer than the interruption itself
    a, b = begin(cloud, "ab", quorum=quorum(1, deadline=deadline))
    with b.next().working():
        wait_for(lambda: "(late)" in cloud.job().waiting_for)
        before = time.monotonic()
        if interruption == "restart":
            cloud.restart()
        else:
            cloud.rpc.PauseJob(pb.PauseJobRequest(name=cloud.job_name))
            cloud.rpc.ResumeJob(pb.ResumeJobRequest(name=cloud.job_name))
        train([a])
        a.next(Phase.SEALING)
    assert time.monotonic() - before >= deadline


def test_a_failure_among_a_bare_quorum_costs_that_edge_one_step_and_holds_nothing_up(cloud):
    a, b = edges = begin(cloud, "ab", shares=3, quorum=quorum(2))
    a.upload(filled(1))
    b.link.report_failure(b.step, "out of memory")
    assert finish_round(cloud, edges)["w"][0] == 1


def test_an_edge_that_failed_a_step_is_asked_again_when_it_restarts(cloud):
    a, b = edges = begin(cloud, "ab", shares=3, quorum=quorum(2), aggregator="mean")
    b.link.report_failure(b.step, "out of memory")
    b.link = cloud.link(b.credential)
    train([b], 3)
    a.upload(filled(1))
    assert finish_round(cloud, edges)["w"][0] == 2
    assert not cloud.rounds()[0].absent
