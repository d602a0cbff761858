"""The statistics learner and the totals aggregator together, against a fit of all the samples in one place."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_service.inputs.base import Sample
from edge_service.learners.seam import State
from edge_service.learners.totals import Totals
from protofed.errors import WrongState
from protofed.model.scores import compare_recalls, summarise
from protofed.model.tensors import Scatter, whole
from tests.harness.totals import SHRINKAGE, TURN, Federation, pooled_fit, samples_of


def assert_is_the_pooled_fit(model, samples):
    means, matrix = pooled_fit(samples)
    scatter = Scatter.of(model.tensors["scatter"], model.tensors["samples"])
    assert (scatter.samples, model.classifier.keys()) == (len(samples), means.keys())
    np.testing.assert_allclose(scatter.matrix, matrix, atol=1e-4)  # the means travel as float32
    for label, mean in means.items():
        assert model.classifier[label].samples == sum(sample.label == label for sample in samples)
        np.testing.assert_allclose(model.classifier[label].vector, mean, atol=1e-5)


EDGES = st.sampled_from(["berlin", "suzhou", "toledo"])
# Each sample's class, its edge, and the rounds whose task brings it.
DEALS = st.lists(
    st.tuples(st.sampled_from("abc"), EDGES, st.sets(st.integers(0, 3), min_size=1)), min_size=1, max_size=40
)


def run(deal, random, leave_out=None):
    federation, samples = Federation(), samples_of([label for label, _, _ in deal])
    for number in range(4):
        tasks = {edge: [] for edge in federation.states if random.random() < 0.5}  # they send the same totals again
        for sample, (_, edge, rounds) in random.sample(list(zip(samples, deal, strict=True)), len(deal)):
            if number in rounds and edge != leave_out:
                tasks.setdefault(edge, []).append(sample)
        federation.round(tasks)
    return federation, samples


@given(DEALS, st.randoms())
def test_any_split_order_and_repetition_gives_the_pooled_fit(deal, random):
    federation, samples = run(deal, random)
    assert_is_the_pooled_fit(federation.model, samples)


@given(DEALS, EDGES, st.randoms())
def test_withdrawing_an_edge_equals_never_having_had_it(deal, edge, random):
    federation, samples = run(deal, random)
    withdrawn, never = federation.round({}, withdrawn=[edge]), run(deal, random, leave_out=edge)[0].model
    assert_is_the_pooled_fit(
        withdrawn, [sample for sample, dealt in zip(samples, deal, strict=True) if dealt[1] != edge]
    )
    assert bits(withdrawn) == bits(never)
    assert not any(edge.encode() in whole(federation.state, name).tobytes() for name in federation.state.manifest)


@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from("abc")), min_size=1, max_size=30))
def test_corrections_give_the_fit_of_the_right_labels(labels):
    federation, first = Federation(), samples_of([label for label, _ in labels])
    federation.round({"berlin": first})
    right = [Sample(s.key, label, s.source, True, s.label) for s, (_, label) in zip(first, labels, strict=True)]
    assert_is_the_pooled_fit(federation.round({"berlin": [s for s in right if s.label != s.was]}), right)


def test_a_faulty_sample_that_is_moved_to_a_retired_class_leaves_no_trace():
    federation, (*good, faulty) = Federation(classes={"retired": ["junk"]}), samples_of("ab" * 10)
    faulty.source[0] = -9999
    federation.round({"berlin": [*good, faulty]})
    assert_is_the_pooled_fit(federation.round({"berlin": [replace(faulty, label="junk", was="b")]}), good)
    faulty.source[0] = 0
    assert_is_the_pooled_fit(federation.round({"berlin": [replace(faulty, was="junk")]}), [*good, faulty])


def test_spellings_and_mapped_names_pool_as_one_class():
    samples = samples_of(["Crack", "crack ", "裂纹", "dent"] * 5)
    model = Federation(classes={"same": {"裂纹": "crack"}}).round({str(n): samples[n::4] for n in range(4)})
    assert_is_the_pooled_fit(
        model, [Sample(s.key, s.label if s.label == "dent" else "crack", s.source) for s in samples]
    )


def test_too_few_new_samples_change_nothing_that_is_sent_until_more_come():
    federation, samples = Federation(min_samples=5), samples_of("a" * 10)
    assert_is_the_pooled_fit(federation.round({"berlin": samples[:5]}), samples[:5])
    assert_is_the_pooled_fit(federation.round({"berlin": samples[5:9]}), samples[:5])
    assert_is_the_pooled_fit(federation.round({"berlin": samples[9:]}), samples)


@pytest.mark.parametrize(("filed_as_jam", "falls"), [(1, True), (2, False)], ids=["leaks", "a new fault"])
def test_the_gates_counts_notice_a_mislabelled_copy_of_a_small_class_of_wide_embeddings(filed_as_jam, falls):
    random, encoder = np.random.default_rng(0), {"name": "window-statistics", "columns": list("abcdefghijklmnopqrst")}
    centres, spreads = random.normal(size=(3, 80)), 1 / np.arange(1, 81)

    def ten(label, centre):
        rows = (centres[centre] + random.normal(size=(10, 80))) * spreads
        return [Sample(f"{label}{number}", label, row, prepared=True) for number, row in enumerate(rows)]

    federation = Federation(learner={"name": "statistics", "encoder": encoder, "shrinkage": SHRINKAGE})
    before = federation.round({"berlin": ten("ok", 0) + ten("leak", 1)})
    after = federation.round({"suzhou": ten("jam", filed_as_jam)})
    counts = (federation.learner.recalls(model, federation.states["berlin"], [], TURN) for model in (before, after))
    changes = compare_recalls(*counts)
    assert {label: fall.exceeds(0.1) for label, (fall,) in changes.items()} == {"leak": falls, "ok": False}


def test_a_sensor_that_never_changes_does_no_harm():
    samples = samples_of("ab" * 20)
    for sample in samples:
        sample.source[:2] = 0, 600_000.1
        sample.source[2] += 100 * (sample.label == "b")
    federation = Federation()
    model = federation.round({"berlin": samples[:10], "suzhou": samples[10:]})
    metrics = summarise(federation.learner.score(model, federation.states["berlin"], [], TURN))
    assert (metrics["balanced_accuracy"], metrics["transfer_accuracy"]) == (1, 1)


def test_an_edge_that_is_cut_off_again_and_again_gets_through_its_task(monkeypatch):
    federation, task = Federation(), samples_of("ab" * 150)
    learner, embed, embedded = federation.learner, federation.learner._embedder.embed, []
    monkeypatch.setattr(learner._embedder, "embed", lambda batch: embedded.append(len(batch)) or embed(batch))

    def allowing(batches):
        def report(_):
            if len(embedded) >= batches:
                raise WrongState

        return replace(TURN, report=report)

    for batches in (2, 4):
        with pytest.raises(WrongState):
            learner.train(None, State(), task, allowing(batches))
    assert_is_the_pooled_fit(federation.round({"berlin": task}), task)
    assert sum(embedded) == len(task)


def bits(model):
    means = {name: (prototype.samples, prototype.vector.tobytes()) for name, prototype in model.classifier.items()}
    return model.tensors["scatter"].tobytes(), means


@pytest.mark.parametrize("reading", [-9999, 1e12, 1e300, 1e-300])
def test_taking_samples_out_restores_the_earlier_bits_whatever_their_size(reading):
    federation, (*good, faulty) = Federation(classes={"retired": ["junk"]}), samples_of("ab" * 10)
    before = bits(federation.round({"berlin": good}))
    faulty.source[0] = reading
    federation.round({"berlin": [faulty]})
    assert bits(federation.round({"berlin": [replace(faulty, label="junk", was="b")]})) == before


@given(st.permutations(range(30)), st.integers(1, 29))
def test_the_bits_do_not_depend_on_the_order_or_the_tasks(order, first):
    federation, samples = Federation(), samples_of("abc" * 10)
    federation.round({"berlin": [samples[n] for n in order[:first]]})
    in_turns = federation.round({"berlin": [samples[n] for n in order[first:]]})
    assert bits(in_turns) == bits(Federation().round({"berlin": samples}))


@pytest.mark.parametrize("one_unit", [False, True])
def test_the_scatter_of_values_far_from_zero_keeps_its_digits(one_unit):
    noise = np.random.default_rng(0).integers(-8, 8, (50, 3)) / 4
    totals = Totals(State(), 3, one_unit=one_unit)
    totals.add({"a": noise + (600_000 if one_unit else 1e12)})
    stored = Totals(totals.as_state(), 3, one_unit=one_unit)
    np.testing.assert_allclose(stored.scatter().matrix, 49 * np.cov(noise.T), rtol=1e-9)


def counted(model):
    return {name: prototype.samples for name, prototype in model.classifier.items()}


def test_a_replaced_edges_class_stays_until_it_is_taught_again_and_the_gate_has_passed_that():
    federation, samples = Federation(), samples_of("abc" * 10)
    a, b, c = ([sample for sample in samples if sample.label == label] for label in "abc")
    before = federation.round({"berlin": samples})
    model = federation.round({"bonn": a[:5]}, corrected=(), replaces=["berlin"])
    assert counted(model) == {"a": 5, "b": 10, "c": 10}
    assert model.classifier["b"].vector.tolist() == before.classifier["b"].vector.tolist()

    assert counted(federation.round({"bonn": [replace(s, label="b") for s in a[5:]]}, corrected=()))["b"] == 5
    mended = federation.round({"bonn": [replace(s, was="b") for s in a[5:]]}, corrected=["b"], base_passed=False)
    assert counted(mended) == {"a": 10, "b": 10, "c": 10}
    assert bits(federation.round({"bonn": [*b, *c]}, corrected=())) == bits(before)
    moved = federation.round({"bonn": [replace(s, label="d", was="c") for s in c]}, corrected=["C"])
    assert counted(moved) == {"a": 10, "b": 10, "d": 10}


def test_what_a_restored_edge_lacks_stays_and_gives_way_sample_for_sample():
    federation, samples = Federation(), samples_of("a" * 20 + "b" * 10)
    federation.round({"berlin": samples[:5]})
    backup, before = federation.states["berlin"], federation.round({"berlin": samples[5:]}, corrected=())
    federation.states["berlin"] = backup
    for task in ([], samples[5:12], samples[20:23]):
        assert counted(federation.round({"berlin": task}, corrected=())) == {"a": 20, "b": 10}
    assert bits(federation.round({"berlin": samples}, corrected=())) == bits(before)
