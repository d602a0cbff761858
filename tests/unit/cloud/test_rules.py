from cloud_service.rounds import rules
from cloud_service.store.jobs import Share
from shared.job.spec import JobSpec
from shared.rounds import Phase, Step


def share(number, *, bound=True, answered=False):
    return Share(number, number if bound else None, f"plant-{number}" if bound else None, 0, 0, answered)


def everyone(_):
    return True


def test_shares_are_bound_only_when_all_can_be():
    shares = [share(1, bound=False), share(2), share(3, bound=False)]
    assert rules.bindings(shares, [7]) == {}
    assert rules.bindings(shares, [7, 8, 9]) == {1: 7, 3: 8}
    assert rules.waiting_for(Phase.TRAINING, shares, everyone, 0) == "edges to connect (1 of 3 are here)"


def test_a_waiting_step_names_the_missing_edges_offline_ones_first():
    shares = [share(1), share(2, answered=True), share(3)]
    assert rules.waiting_for(Phase.TRAINING, shares, lambda edge: edge != 3, 0) == (
        "updates from plant-3 (offline), plant-1"
    )
    assert rules.waiting_for(Phase.TRAINING, [share(1, answered=True)], everyone, 0) is None


def test_another_edge_is_asked_for_version_0_when_the_first_takes_too_long():
    shares = [share(1), share(2), share(3)]
    assert rules.builders(shares, everyone, 0) == shares[:1]
    assert rules.builders(shares, everyone, rules.BUILDER_PATIENCE_SECONDS) == shares[:2]
    assert rules.builders(shares, lambda edge: edge != 1, 0) == shares[1:2]


def test_every_round_is_sealed_and_the_chosen_ones_are_scored():
    job = JobSpec.check({"name": "j", "rounds": 5, "scenario": {}, "scoring": {"every": 2}})
    steps = [Step("id", 0, Phase.INITIALISING)]
    while step := rules.following(steps[-1], job, job.rounds):
        steps.append(step)
    assert [step.round for step in steps if step.phase is Phase.SEALING] == [1, 2, 3, 4, 5]
    assert [step.round for step in steps if step.phase is Phase.SCORING] == [2, 4, 5]
