import numpy as np
import pytest

from cloud_service import promotion
from protofed.job.policies import ClassNames, ClassRules
from protofed.model.calibration import radii
from protofed.model.covariance import likely_recalls
from protofed.model.prototypes import Spread
from protofed.model.scores import Scores, Tally
from protofed.model.tensors import Scatter
from tests.harness.scripted import prototypes


@pytest.mark.parametrize("rate", [0.01, 0.05, 0.2])
def test_each_class_gets_the_false_alarm_rate_whatever_its_spread(rate):
    random = np.random.default_rng(0)
    shapes = {"tight": (0, 0.1), "loose": (2, 0.5)}
    spreads = {
        name: Spread.pooled([Spread.of(random.lognormal(*s, 3000)) for _ in range(3)]) for name, s in shapes.items()
    }
    for name, radius in radii(shapes, spreads, rate).items():
        assert (random.lognormal(*shapes[name], 100_000) > radius).mean() == pytest.approx(rate, rel=0.2)


def test_few_samples_give_a_wider_radius_and_none_give_the_usual_one():
    found = radii("abc", {"a": Spread(5, 0, 0.04), "b": Spread(500, 0, 0.04)}, 0.05)
    assert found["a"] > found["c"] > found["b"] > 1
    assert radii("a", {}, 0.05) == radii("a", {"a": Spread(9, 0, 1)}, 0) == {"a": 0}


def objection(scores, tolerance):
    return promotion.judge_scores(promotion.GateNotes(), scores.items(), {}, tolerance).objection


def recall(before, after, total=20):
    return Scores([Tally("accuracy", after, total, "crack")], [Tally("accuracy", before, total, "crack")])


def test_the_gate_guards_the_recall_of_each_type_of_link():
    scores = Scores([Tally("link_recall", 5, 20, "hasPart")], [Tally("link_recall", 20, 20, "hasPart")])
    assert objection({"berlin": scores}, 0.1) == "recall falls: 'hasPart' at berlin from 20 to 5 of 20"


def test_the_gate_looks_at_each_plant_alone_and_names_the_worst_fall_first():
    scores = {"berlin": recall(20, 17), "suzhou": recall(20, 5), "toledo": recall(0, 200, 200)}
    assert objection(scores, 0.1) == (
        "recall falls: 'crack' at suzhou from 20 to 5 of 20, 'crack' at berlin from 20 to 17 of 20"
    )


@pytest.mark.parametrize("scores", [recall(20, 18), recall(4, 3, 4), Scores([Tally("accuracy", 0, 9, "new")])])
def test_the_gate_passes_a_fall_within_the_tolerance_a_single_miss_and_a_first_version(scores):
    assert objection({"berlin": scores}, 0.1) == ""


def judged(notes, members=("berlin", "suzhou"), requested=False, **scores):
    notes = promotion.GateNotes.from_json(notes.to_json())
    terms = {"members": members, "requested": requested, "follows_passed": not notes.objection}
    return promotion.judge_scores(notes, scores.items(), {}, 0.1, **terms)


def test_falls_within_the_tolerance_add_up_unless_they_are_won_back():
    slipped = judged(promotion.GateNotes(), berlin=recall(20, 18))
    assert slipped.objection == ""
    assert judged(slipped, berlin=recall(18, 16)).objection == "recall falls: 'crack' at berlin from 20 to 16 of 20"
    assert judged(judged(slipped, berlin=recall(18, 20)), berlin=recall(20, 18)).objection == ""


def test_a_plant_that_has_objected_goes_on_objecting_while_it_is_away_and_until_it_is_revoked():
    held = judged(promotion.GateNotes(), berlin=recall(20, 9), suzhou=recall(20, 20))
    assert judged(held, suzhou=recall(20, 20)).objection == held.objection != ""
    assert judged(held, members=["suzhou"], suzhou=recall(20, 20)).objection == ""
    assert judged(held, berlin=recall(20, 20)).objection == ""


def test_an_operators_change_excuses_its_own_loss_and_no_other():
    assert judged(promotion.GateNotes(), requested=True, berlin=recall(20, 9)).objection == ""
    held = judged(promotion.GateNotes(), berlin=recall(20, 9), suzhou=recall(20, 20))
    changed = judged(held, requested=True, berlin=recall(20, 9), suzhou=recall(20, 3))
    assert changed.objection == held.objection
    assert judged(changed, berlin=recall(20, 20), suzhou=recall(20, 3)) == promotion.GateNotes()


@pytest.mark.parametrize("taken_out", [{"berlin": Scores(())}, {"members": ["suzhou"]}], ids=["class", "plant"])
def test_taking_out_the_class_or_the_plant_that_objected_and_bringing_it_back_excuses_nothing(taken_out):
    held = judged(promotion.GateNotes(), berlin=recall(20, 9))
    passed = judged(judged(held, requested=True, **taken_out), **taken_out)
    assert passed.objection == ""
    back = judged(passed, requested=True, berlin=recall(0, 9))
    assert judged(back, berlin=recall(0, 9)).objection == back.objection == held.objection
    assert judged(back, berlin=recall(0, 20)) == promotion.GateNotes()


def test_a_class_may_go_only_on_purpose():
    names = ClassNames(ClassRules(same={"b": "a"}, retired=("c",)))
    before = prototypes(**{name: [0] for name in "abcde"})
    assert promotion.lost_classes(before, prototypes(a=[0]), names, ["D"]).keys() == {"e"}


def test_the_recall_of_a_class_that_nobody_can_score_is_worked_out_from_the_totals():
    before, scatter = prototypes(ok=[600_000, 0], leak=[600_000, 8]), Scatter(100 * np.eye(2), 100)

    def falls(**new):
        return promotion.likely_falls(likely_recalls(before, before | prototypes(**new), scatter), ["ok", "leak"], 0.1)

    assert falls(jam=[600_008, 0]) == {}
    assert falls(jam=[600_001, 8])["leak"][-1] == "'leak', whose plants are away, from about 100% to 69%"
