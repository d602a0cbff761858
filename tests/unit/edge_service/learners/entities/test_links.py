from dataclasses import replace

import numpy as np
import pytest
import torch

from edge_service.inputs.base import Link, TextSample
from edge_service.learners.entities import training
from edge_service.learners.entities.links import REACH, Pairs, Span
from edge_service.learners.seam import Model, Start, State, Turn
from protofed.errors import BadInput
from protofed.model.scores import pool
from tests.unit.edge_service.learners.entities.test_learner import joined, samples, train

HEADS = {"of": "State", "on": "Action"}


def linked(count, seed=0, names=tuple(HEADS), **options):
    """The state is `of` the part, and the action is `on` it."""
    texts = []
    for text in samples(count, seed, **options):
        of_type = {entity.type: entity for entity in text.entities}
        links = tuple(Link(of_type[HEADS[name]], of_type["Part"], name) for name in names)
        texts.append(replace(text, links=links, linked=frozenset(names)))
    return texts


def links_in(learner, tensors, text):
    (result,) = learner.predict(Model(1, tensors, {}), [text])
    words = [entity["text"] for entity in result["entities"]]
    return {(words[link["head"]], link["type"], words[link["tail"]]) for link in result["links"]}


def scores(learner, tensors, texts):
    return pool(learner.score(Model(1, tensors, {}), State(), texts, Turn(1, np.random.default_rng(0), lambda _: None)))


@pytest.fixture(scope="module")
def learner(make_learner):
    return make_learner(links=list(HEADS), epochs=3, trained_layers="all", learning_rate=0.003, head_learning_rate=0.01)


@pytest.fixture(scope="module")
def federated(learner):
    """Two plants label one type of link each, and the third none."""
    tensors = learner.initialise(None)
    for _ in range(3):
        sites = [linked(24, 1, ["of"]), linked(24, 2, ["on"]), samples(24, 3)]
        updates = [train(learner, tensors, site).tensors for site in sites]
        tensors = {name: np.mean([update[name] for update in updates], 0) for name in tensors}
    return tensors


def test_plants_that_label_some_links_or_none_teach_all_of_them_together(learner, federated):
    assert links_in(learner, federated, "replace the pump leaks") == {
        ("leaks", "of", "pump"),
        ("replace", "on", "pump"),
    }
    assert links_in(learner, federated, "水泵 漏水 更换") == {("漏水", "of", "水泵"), ("更换", "on", "水泵")}
    assert scores(learner, federated, linked(30, 4))["link_f1"] > 0.9


def test_a_plant_is_scored_only_on_the_links_that_it_labels(learner, federated):
    assert scores(learner, federated, linked(30, 4, ["of"]))["link_precision"] > 0.9
    assert "link_f1" not in scores(learner, federated, samples(5))
    turned = [replace(t, links=tuple(Link(x.tail, x.head, x.type) for x in t.links)) for t in linked(9)]
    assert scores(learner, federated, turned)["link_f1"] == 0


def test_a_plant_without_links_leaves_their_weights_alone_and_an_untaught_model_gives_none(learner):
    base = learner.initialise(None)
    trained = train(learner, base, samples(8)).tensors
    assert all((trained[name] == base[name]).all() for name in base if name.startswith("head.links."))
    assert "links" not in learner.predict(Model(1, trained, {}), ["pump leaks"])[0]


def test_links_change_nothing_about_the_entities(make_learner):
    learners = make_learner(), make_learner(links=list(HEADS))
    bases = [torch.manual_seed(2) and learner.initialise(None) for learner in learners]
    plain, linking = (train(*pair, linked(24)).tensors for pair in zip(learners, bases, strict=True))
    assert all((plain[name] == linking[name]).all() for name in plain)
    assert linking["head.links.between"].any()


def test_no_link_is_given_between_types_that_no_plant_has_linked(learner):
    task = [*linked(60, 1, ["of"], types=["Part", "State"]), *samples(90, 2)]
    tensors = train(learner, learner.initialise(None), task).tensors
    assert links_in(learner, tensors, "replace the pump leaks") == {("leaks", "of", "pump")}


def test_a_link_is_found_across_the_windows_of_a_long_text(learner, federated):
    report = joined(samples(12, seed=5))
    (result,) = learner.predict(Model(1, federated, {}), [report.text])
    heads = {link["head"] for link in result["links"]}
    assert heads == {place for place, entity in enumerate(result["entities"]) if entity["type"] != "Part"}


def test_pairs_grow_with_the_entities_and_not_with_their_square():
    assert len(Pairs.of([Span(n, n + 1, 0) for n in range(1000)]).ends) < 2 * REACH * 1000


def test_adding_types_and_links_keeps_the_old_links_by_name(make_learner, learner, federated):
    start = Start(federated, learner._settings.model_dump())
    wider = make_learner(
        types=["Cause", "Action", "State", "Part"], links=["because", "on", "of"], trained_layers="all"
    )
    text = "replace the pump leaks"
    assert links_in(wider, wider.initialise(start), text) == links_in(learner, federated, text)
    with pytest.raises(BadInput, match=r"has the links on: add them to learner\.links"):
        make_learner(links=["of"], trained_layers="all").initialise(start)


def test_links_can_be_added_to_a_model_that_has_none(make_learner, learner):
    plain = make_learner(trained_layers="all")
    earlier = plain.initialise(None)
    carried = learner.initialise(Start(earlier, plain._settings.model_dump()))
    assert all((carried[name] == earlier[name]).all() for name in earlier)
    assert train(learner, carried, linked(8)).tensors["head.links.between"].any()


def test_the_corpus_keeps_links_and_reads_texts_that_were_stored_without():
    assert training.with_task(training.as_state(linked(3)), (), 9) == linked(3)
    assert training.with_task(State(notes={"corpus": [["a", [], ["Part"]]]}), (), 9) == [
        TextSample("a", (), frozenset(["Part"]))
    ]
