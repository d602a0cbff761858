"""An edge that has taught three tasks and cut a fourth, and a cloud that has counted fewer or more."""

from contextlib import suppress
from unittest import mock

import pytest

from edge_service.agent.job_runner import realign_standing
from edge_service.learners.seam import State, Trained
from edge_service.state import JobStore
from protofed import storage
from protofed.rounds import Assignment, JobMembership, Phase, Step
from tests.harness.plants import drop
from tests.harness.scripted import filled


@pytest.mark.parametrize("crash_in", [None, "write_document", "publish"])
@pytest.mark.parametrize("counted", [0, 1, 5])
def test_the_state_is_sent_again_and_then_the_task_that_was_not_yet_taught_even_after_a_crash(site, counted, crash_in):
    plant = site()
    store = JobStore(plant.state)

    def assignment(number, included):
        return Assignment(Step("j", number, Phase.TRAINING), plant.job, 1, number - 1, included, None)

    for number in (1, 2, 3):
        drop(plant.folder / "rows", "rows", 5)
        plant.round()
        store.stage(assignment(number, number - 1), Trained(filled(0), State(filled(0), {"round": number})))
    store.settle(assignment(4, 3))
    drop(plant.folder / "dots", "dots", 5)
    plant.inbox.look()
    untaught = plant.tasks.task(3)
    assert len(untaught) == 5

    membership = JobMembership("j", plant.job, False, counted, counted, 0, "", last_included_round=counted)
    if crash_in:
        publish = storage.publish

        def crash(draft, *more):
            if crash_in == "write_document" or draft.is_dir():
                raise KeyboardInterrupt
            publish(draft, *more)

        with mock.patch.object(storage, crash_in, crash), suppress(KeyboardInterrupt):
            realign_standing(store, plant.tasks, membership)
        assert not store.has_stage(counted)
    realign_standing(store, plant.tasks, membership)
    assert store.settle(assignment(counted + 1, counted)).notes == {"round": 3}
    assert (store.tasks_learnt(counted), plant.tasks.news()) == (counted, counted + 1)
    assert (plant.tasks.task(counted), plant.tasks.task(counted + 1)) == ([], untaught)
