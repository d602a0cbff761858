"""An inbox whose count of tasks differs from the cloud's, as either has been restored from a backup."""

from contextlib import suppress
from unittest import mock

import pytest

from edge_service.learners.seam import State, Trained
from edge_service.stages import JobStore, StateLost
from edge_service.tasks.source import InboxSource, Progress, StaleLedger
from protofed import storage
from protofed.rounds import Assignment, Phase, Step, TaskState
from tests.harness.plants import drop
from tests.harness.scripted import filled


@pytest.mark.parametrize("crash_in", [None, "write_document", "publish"])
@pytest.mark.parametrize("counted", [0, 1, 5])
def test_the_state_is_sent_again_and_then_the_task_that_was_not_yet_taught_even_after_a_crash(site, counted, crash_in):
    """The edge has taught three tasks and cut a fourth, and the cloud has counted fewer or more."""
    plant = site()
    store = JobStore(plant.state)

    def assignment(number, included):
        return Assignment(Step("j", number, Phase.TRAINING), plant.job, 1, number - 1, included, None)

    for number in (1, 2, 3):
        drop(plant.folder / "rows", "rows", 5)
        plant.round()
        store.stage(assignment(number, number - 1), Trained(filled(0), State(filled(0), {"round": number})))
    store.commit(assignment(4, 3))
    drop(plant.folder / "dots", "dots", 5)
    plant.inbox.look()
    untaught = plant.tasks.task(3)
    assert len(untaught) == 5

    def restart():
        InboxSource(plant.inbox, store, lambda: False).follow(plant.job, Progress(counted, counted, counted))

    if crash_in:
        publish = storage.publish

        def crash(draft, *more):
            if crash_in == "write_document" or draft.is_dir():
                raise KeyboardInterrupt
            publish(draft, *more)

        with mock.patch.object(storage, crash_in, crash), suppress(KeyboardInterrupt):
            restart()
        assert not store.has_stage(counted)
    restart()
    assert store.commit(assignment(counted + 1, counted)).notes == {"round": 3}
    assert (store.tasks_in_stage(counted), plant.tasks.news()) == (counted, counted + 1)
    assert [plant.tasks.state(counted + n) for n in range(3)] == [TaskState.RESEND, TaskState.CUT, TaskState.OPEN]
    assert (plant.tasks.task(counted), plant.tasks.task(counted + 1)) == ([], untaught)


def test_a_tasks_samples_are_kept_until_it_is_finished(site):
    plant = site()
    source = InboxSource(plant.inbox, JobStore(plant.state), lambda: False)
    drop(plant.folder / "rows", "rows", 5)
    plant.inbox.look()
    assert plant.tasks.state(0) is TaskState.OPEN
    plant.tasks.task(0)
    assert plant.tasks.state(0) is TaskState.CUT
    for finished, state, samples in ((0, TaskState.INCLUDED, 5), (1, TaskState.FINISHED, 0)):
        source.follow(plant.job, Progress(0, 1, finished))
        assert (plant.tasks.state(0), len(plant.tasks.task(0))) == (state, samples)


def test_an_edge_with_no_stage_goes_on_only_if_its_state_is_gone_on_purpose(site):
    plant = site()
    store, progress = JobStore(plant.state), Progress(4, 2, 2)
    with pytest.raises(StateLost):
        InboxSource(plant.inbox, store, lambda: False).follow(plant.job, progress)
    InboxSource(plant.inbox, store, lambda: True).follow(plant.job, progress)
    assert (store.state(4), plant.tasks.included, plant.tasks.news()) == (State(), 2, None)


@pytest.mark.parametrize(("progress", "error"), [(Progress(1, 1, 1), StateLost), (Progress(0, 0), StaleLedger)])
def test_a_ledger_that_has_taught_is_never_carried_on_with_an_empty_state(site, progress, error):
    plant = site()
    drop(plant.folder / "rows", "rows", 5)
    plant.round()
    with pytest.raises(error):
        InboxSource(plant.inbox, JobStore(plant.state), lambda: True).follow(plant.job, progress)
