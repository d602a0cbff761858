"""A job at the limits: 100 edges, each with 1,000 classes of long names."""

import numpy as np
import pytest

from protofed.model.prototypes import Prototype, Spread
from protofed.model.scores import Tally
from protofed.rounds import Phase
from tests.harness.command import wait_for
from tests.harness.scripted import STATISTICS, begin, totals

NAMES = [f"{'裂' * 78}{number:03}" for number in range(1000)]


def play_round(cloud, edges, width):
    def classes(seed, spread=None):
        vectors = np.random.default_rng(seed).normal(size=(len(NAMES), width)).astype(np.float32)
        return {name: Prototype(vector, 5, spread=spread) for name, vector in zip(NAMES, vectors, strict=True)}

    for number, edge in enumerate(edges):
        edge.next(Phase.TRAINING).upload(
            totals(5000 * np.eye(width), 5000), samples=5000, new_prototypes=classes(number)
        )
    for number, edge in enumerate(edges):
        edge.link.report_prototypes(edge.next(Phase.SEALING).step, classes(number, Spread(5, 0, 1)))
    tallies = [Tally(metric, 1, 1, name) for name in NAMES for metric in ("accuracy", "old_accuracy")]
    for edge in edges:
        edge.link.report_scores(edge.next(Phase.SCORING).step, tallies)
    wait_for(lambda: len(cloud.rounds()) == edges[0].step.round)


@pytest.mark.parametrize(("count", "width"), [(5, 8), (100, 8)])
def test_it_resumes_after_a_restart(cloud, count, width):
    edges = begin(cloud, [f"e{n}" for n in range(count)], totals(np.zeros((width, width)), 0), learner=STATISTICS)
    play_round(cloud, edges, width)
    cloud.restart()
    play_round(cloud, edges, width)
    assert len(cloud.job().classes) == 1000
    assert [len(part.new_prototypes.prototypes) for part in cloud.client.round("job", 2).edges] == [1000] * count
