from dataclasses import astuple

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from edge_service.inputs.base import Entity, TextSample
from edge_service.learners.entities import training
from edge_service.learners.entities.training import training_examples, with_guesses
from edge_service.learners.seam import Model, Start, State, Turn
from edge_service.learners.weights import trainable
from protofed.errors import BadInput
from tests.harness.texts import WORDS, work_orders, write_encoder


def samples(count, seed=0, types=tuple(WORDS)):
    return [
        TextSample(record["text"], tuple(Entity(*label) for label in record["label"]), frozenset(types))
        for record in work_orders(count, seed, types)
    ]


def joined(parts):
    text, entities = "", []
    for part in parts:
        entities += [Entity(e.start + len(text), e.end + len(text), e.type) for e in part.entities]
        text += f"{part.text} "
    return TextSample(text, tuple(entities), frozenset(WORDS))


def train(learner, tensors, task, state=None):
    torch.manual_seed(1)
    return learner.train(
        Model(0, tensors, {}), state or State(), task, Turn(1, np.random.default_rng(0), lambda _: None)
    )


def found(learner, tensors, *texts):
    results = learner.predict(Model(1, tensors, {}), texts)
    return [[(e["start"], e["end"], e["type"]) for e in result["entities"]] for result in results]


def test_every_tensor_that_travels_may_be_compressed(make_learner):
    learner = make_learner()
    trained = train(learner, learner.initialise(None), samples(4))
    assert set(trained.parameters) == trained.tensors.keys()


@pytest.fixture(scope="module")
def taught(make_learner):
    learner = make_learner(epochs=12, head_learning_rate=0.01)
    return learner, train(learner, learner.initialise(None), [*samples(40), joined(samples(60, seed=9))]).tensors


def test_a_text_of_many_windows_loses_no_entity_at_a_seam_or_at_its_end(taught):
    report = joined(samples(40, seed=1))
    assert found(*taught, report.text) == [list(map(astuple, report.entities))]


def test_empty_and_blank_texts_have_no_entities_and_teach_nothing(taught):
    blanks = ["", " \t\u3000\n", "\u200b\x00"]
    assert found(*taught, *blanks, "the pump") == [[], [], [], [(4, 8, "Part")]]
    assert train(*taught, [TextSample(text, (), frozenset(WORDS)) for text in blanks]).metrics == {}


def test_texts_give_the_same_entities_together_as_one_by_one(taught):
    texts = [sample.text * (1 + number % 4) for number, sample in enumerate(samples(12, seed=2))]
    assert found(*taught, *texts) == [found(*taught, text)[0] for text in texts]


AWKWARD = [
    "水泵",
    "漏水",
    "Ｐ０３５１",
    "\u3000",
    "\t",
    "\r\n",
    "👨‍🔧",
    "\u200b",
    "\x00",
    "\ufffd",
    "e\u0301",
    "İ",
    "\ud800",
    " ",
]


@given(st.lists(st.sampled_from([*AWKWARD, "pump", "worn out", "[SEP]", "x" * 90]), max_size=40).map("".join))
@example("İ\u200b👨‍🔧\x00\u3000水泵\t漏水")
def test_every_entity_is_the_original_text_sliced_at_its_offsets(taught, text):
    learner, tensors = taught
    eager = tensors | {"head.emit.bias": tensors["head.emit.bias"] - np.eye(7, dtype=np.float32)[0] * 99}
    (result,) = learner.predict(Model(1, eager, {}), [text])
    covered = []
    for entity in result["entities"]:
        assert entity["text"] == text[entity["start"] : entity["end"]] == entity["text"].strip() != ""
        assert 0 <= entity["confidence"] <= 1
        covered += range(entity["start"], entity["end"])
    assert covered == sorted(set(covered))
    assert {index for index, character in enumerate(text) if character in "水泵漏"} <= set(covered)


def test_offsets_are_right_after_characters_that_the_tokenizer_drops_or_changes(taught):
    text = "\u200b\x00the\u3000\u3000水泵\t漏水"
    assert [text[start:end] for start, end, _ in found(*taught, text)[0]] == ["水泵", "漏水"]


def test_only_whole_positions_reach_the_crf_and_no_window_begins_inside_an_entity(taught):
    network = taught[0]._network
    (example,) = training_examples(
        TextSample("the pumps", (Entity(4, 9, "part"),), frozenset(["PART"])), network, partial=True
    )
    assert (len(example.window.tokens), example.window.firsts, example.path.tolist()) == (5, (1, 2), [0, 3])
    assert [len(emissions) for emissions in network([example.window])[0]] == [2]

    long = TextSample("水泵" * 30, tuple(Entity(n, n + 6, "Part") for n in range(0, 60, 6)), frozenset(WORDS))
    examples = training_examples(long, network, partial=True)
    assert {example.path[0] for example in examples} == {3}
    assert {n for example in examples for n in range(example.window.start, example.window.stop)} >= set(range(0, 60, 6))


@pytest.mark.parametrize(("settings", "strength"), [({}, 0.001), ({"proximal": 0.5}, 0.5)])
def test_fedamend_changes_the_gradient_by_exactly_two_lambda_times_the_distance(
    make_learner, monkeypatch, settings, strength
):
    def second_gradient(**settings):
        """Every step moves each weight by 1, so both methods meet the second batch at the same place."""
        learner, gradients = make_learner(epochs=2, **settings), []
        weights = list(trainable(learner._network).values())

        def step(_):
            gradients.append(torch.cat([weight.grad.flatten() for weight in weights]))
            for weight in weights:
                weight.data += 1

        monkeypatch.setattr(torch.optim.Adam, "step", step)
        train(learner, learner.initialise(None), samples(1)[:1])
        return gradients

    (first, second), (plain_first, plain_second) = (
        second_gradient(method="fedamend", **settings),
        second_gradient(method="fedavg"),
    )
    assert torch.equal(first, plain_first)
    torch.testing.assert_close(second - plain_second, torch.full_like(second, 2 * strength), atol=1e-6, rtol=0)


def test_partial_labels_equal_fedavg_only_at_a_site_that_annotates_every_type(make_learner):
    def same(types):
        learners = [make_learner(method=method) for method in ("partial-labels", "fedavg")]
        base = learners[0].initialise(None)
        a, b = (train(learner, base, samples(8, types=types)).tensors for learner in learners)
        return all((a[name] == b[name]).all() for name in a)

    assert (same(tuple(WORDS)), same(("Part",))) == (True, False)


def test_a_site_leaves_the_weights_of_other_types_tags_alone(make_learner):
    learner = make_learner(types=["Action", "Part", "State"])
    base = learner.initialise(None)
    trained = train(learner, base, samples(8, types=["Part"])).tensors
    for name in (name for name in base if name.startswith(("head.emit.", "head.chain."))):
        moved = (trained[name] != base[name]).reshape(7, -1).any(axis=1)
        assert set(np.flatnonzero(moved)) - {0} in ({3, 4}, {3}), name


def test_other_types_are_guessed_at_once_and_only_by_a_trained_model(taught):
    learner, tensors = taught
    (full,), (partial,) = samples(1, seed=4), samples(1, seed=4, types=["State"])
    first = train(learner, tensors, [partial]).state
    assert with_guesses(partial, first.notes["guesses"], learner._tags).entities == full.entities
    untrained = learner.initialise(None)
    assert train(learner, untrained, [partial], first).state == first
    assert train(learner, untrained, [partial]).state.notes["guesses"] == {partial.key: []}


def test_a_sites_own_labels_outrank_guesses_and_undeclared_labels_are_dropped(taught):
    text = TextSample("a b c d", (Entity(0, 1, "State"), Entity(6, 7, "Part")), frozenset(["state"]))
    guesses = {text.key: [(0, 1, "Part"), (2, 3, "State"), (4, 5, "Action")]}
    assert with_guesses(text, guesses, taught[0]._tags).entities == (Entity(0, 1, "State"), Entity(4, 5, "Action"))


def test_frozen_tensors_never_travel_and_have_a_fingerprint(make_learner, models, taught):
    learner, tensors = taught
    assert {name.split(".")[4] for name in tensors if name.startswith("encoder.")} == {"2"}
    write_encoder(models / "other", seed=1)
    assert make_learner().frozen_sha256 == learner.frozen_sha256 != make_learner(encoder="other").frozen_sha256


def test_a_new_instance_repeats_a_round_exactly(make_learner):
    used = make_learner()
    first = train(used, used.initialise(None), samples(20, types=["Part"]))
    a, b = (train(learner, first.tensors, samples(9, 1, ["Part"]), first.state) for learner in (used, make_learner()))
    assert a.samples > 20
    assert all((a.tensors[name] == b.tensors[name]).all() for name in a.tensors)


def test_the_corpus_is_bounded_keeps_the_newest_and_takes_corrections():
    old, middle, new = samples(3)
    corrected = TextSample(middle.text, (), middle.annotated)
    assert training.with_task(training.as_state([middle, old]), [new, corrected], size=2) == [new, corrected]
    assert training.with_task(training.as_state([old]), [new], size=2) == [new, old]


def test_adding_types_keeps_the_old_ones_by_name(make_learner, taught):
    learner, tensors = taught
    wider = make_learner(types=["state", "Cause", "Part", "Action", "Area"])
    carried = wider.initialise(Start(tensors, learner._settings.model_dump()))
    texts = [sample.text for sample in samples(10, seed=3)]
    assert str(found(wider, carried, *texts)) == str(found(learner, tensors, *texts)).replace("State", "state")


@pytest.mark.parametrize(
    ("settings", "cause"), [({"types": ["Part"]}, "Action, State: add them"), ({"lstm_width": 4}, "lstm_width=16")]
)
def test_a_start_that_would_lose_something_is_refused(make_learner, taught, settings, cause):
    with pytest.raises(BadInput, match=cause):
        make_learner(**settings).initialise(Start(taught[1], taught[0]._settings.model_dump()))


def test_a_site_with_none_of_the_jobs_types_says_so(make_learner):
    learner = make_learner(types=["DEVICE"])
    with pytest.raises(BadInput, match=r"none of learner.types \(DEVICE\): it annotates Action, Part, State"):
        train(learner, learner.initialise(None), samples(2))


def reviewed(learner, tensors, texts):
    turn = Turn(1, np.random.default_rng(0), lambda _: None)
    tallies, disputes = learner.review(Model(1, tensors, {}), training.as_state(texts), turn)
    return {t.label: (t.hits, t.total, t.mistaken_for) for t in tallies}, disputes


def test_a_review_finds_wrong_and_missing_annotations_of_the_sites_own_types(taught):
    texts = [
        TextSample("replace the pump", (Entity(0, 7, "Action"), Entity(12, 16, "Action")), frozenset(WORDS)),
        TextSample("pump leaks replace", (Entity(0, 4, "Part"),), frozenset(["Part", "State"])),
    ]
    counts, disputes = reviewed(*taught, texts)
    assert counts == {"Action": (1, 2, {"Part": 1}), "Part": (1, 1, {})}
    assert {(d.text, d.words, d.annotated, d.found) for d in disputes} == {
        ("replace the pump", "pump", "Action", "Part"),
        ("pump leaks replace", "leaks", None, "State"),
    }


def test_neither_right_annotations_nor_an_untrained_model_give_a_dispute(taught):
    learner, _ = taught
    assert reviewed(*taught, samples(20, seed=3)) == (dict.fromkeys(WORDS, (20, 20, {})), [])
    assert reviewed(learner, learner.initialise(None), samples(20)) == (dict.fromkeys(WORDS, (0, 20, {})), [])
