import math
from dataclasses import replace

import pytest

from cloud_service.rounds import rules
from cloud_service.store.jobs import Share
from protofed.job.spec import JobSpec
from protofed.rounds import Phase, Step

TWO_OF_THREE = {"edges": 2, "grace_seconds": 10, "deadline_seconds": 100}


def job(**keys):
    return JobSpec.check({"name": "j", "rounds": 5, "scenario": {"shares": 3}} | keys)


def share(number, *, bound=True, answered=False, **more):
    return Share(number, number if bound else None, f"plant-{number}" if bound else None, 0, 0, answered, **more)


def everyone(_):
    return True


def nobody(_):
    return False


def participants(*answered, quorum=TWO_OF_THREE, online=everyone, **times):
    shares = [share(number, answered=number in answered) for number in (1, 2, 3)]
    return rules.Participants(job(quorum=quorum), Phase.TRAINING, shares, online, **times)


def test_shares_are_bound_only_when_the_quorum_can_be():
    shares = [share(1, bound=False), share(2), share(3, bound=False)]
    assert rules.bindings(job(), shares, [7], nobody) == {}
    assert rules.bindings(job(), shares, [7, 8, 9], nobody) == {1: 7, 3: 8}
    assert rules.bindings(job(quorum=2), shares, [7], nobody) == {1: 7}
    assert (
        rules.waiting_for(rules.Participants(job(), Phase.TRAINING, shares, everyone))
        == "edges to connect (1 of 3 are here)"
    )


def test_a_lost_edges_share_passes_on_unless_every_edge_is_required():
    shares = [share(1), share(2), share(3)]
    assert rules.bindings(job(quorum=2), shares, [7], lambda edge: edge == 2) == {2: 7}
    assert rules.bindings(job(), shares, [7], lambda edge: edge == 2) == {}


def test_a_waiting_step_names_the_missing_edges_offline_ones_first():
    waiting = participants(2, quorum="all", online=lambda edge: edge != 3)
    assert rules.waiting_for(waiting) == "updates from plant-3 (offline), plant-1"
    assert rules.waiting_for(participants(1, 2, 3, quorum="all")) is None


@pytest.mark.parametrize(
    ("quorum_at", "seconds", "is_open"), [(5, 14.9, True), (5, 15, False), (95, 99, True), (95, 100, False)]
)
def test_a_step_closes_a_grace_period_after_its_quorum_and_by_the_deadline(quorum_at, seconds, is_open):
    reason = rules.waiting_for(participants(1, 2, quorum_at=quorum_at, seconds=seconds))
    assert reason == ("updates from plant-3" if is_open else None)


def test_without_its_quorum_a_step_outlasts_the_deadline_and_says_who_is_late():
    assert rules.waiting_for(participants(1, seconds=10**6)) == "updates from 1 of plant-2 (late), plant-3 (late)"


def test_past_its_quorum_a_step_does_not_wait_for_an_edge_that_is_offline():
    assert rules.waiting_for(participants(1, 2, online=lambda edge: edge != 3, quorum_at=0)) is None


def test_a_refusal_is_an_answer_even_where_every_edge_is_required():
    shares = [share(1, answered=True), share(2, answered=True), share(3, sits_out=True)]
    assert rules.waiting_for(rules.Participants(job(), Phase.TRAINING, shares, everyone)) is None


def test_an_edge_that_keeps_missing_gets_until_the_deadline_ever_more_seldom():
    met = participants(1, 2, quorum_at=5)
    limits = [rules.closes_at(replace(met, shares=[*met.shares[:2], share(3, late_rounds=n)])) for n in range(6)]
    assert limits == [15, 15, 100, 15, 100, 15]


def test_a_late_edge_is_asked_for_less_than_it_managed_and_for_more_once_it_has_time():
    effort = rules.effort_after_missing(1.0, progress=0.2)
    assert 0.1 < effort < 0.2
    assert rules.effort_after_answering(effort, seconds_taken=9, seconds_allowed=10) == effort
    assert rules.effort_after_answering(effort, seconds_taken=1, seconds_allowed=10) == 2 * effort
    assert rules.effort_after_answering(0.9, seconds_taken=1, seconds_allowed=math.inf) == 1


def test_another_edge_is_asked_for_version_0_when_the_first_takes_too_long():
    shares = [share(1), share(2), share(3)]
    assert rules.builders(job(), shares, everyone, 0) == shares[:1]
    assert rules.builders(job(), shares, everyone, rules.BUILDER_PATIENCE_SECONDS) == shares[:2]
    assert rules.builders(job(), shares, lambda edge: edge != 1, 0) == shares[1:2]


def test_every_round_is_sealed_and_the_chosen_ones_are_scored():
    spec = job(scoring={"every": 2})
    steps = [Step("id", 0, Phase.INITIALISING)]
    while step := rules.following(steps[-1], spec, spec.rounds):
        steps.append(step)
    assert [step.round for step in steps if step.phase is Phase.SEALING] == [1, 2, 3, 4, 5]
    assert [step.round for step in steps if step.phase is Phase.SCORING] == [2, 4, 5]
