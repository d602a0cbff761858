"""Brings an edge and the cloud into step again when either has been restored from a backup.

The edge then lacks the stage that the cloud says it has included. Its newest stage takes that place: what the edge
has learnt stays learnt, and counts once.
"""

import json
import logging
from enum import Enum, auto

from edge_service.inbox.tasks import Tasks
from edge_service.store import JobStore
from shared.rounds import Assignment, Holding

log = logging.getLogger(__name__)


class Alignment(Enum):
    IN_STEP = auto()
    STATE_LOST = auto()
    """The cloud has included rounds of this edge that it has no state for. It sits out."""
    LEDGER_VOID = auto()
    """The ledger counts as taught what neither side holds. The edge must read its inbox anew."""


def realign_scenario(store: JobStore, assignment: Assignment) -> None:
    """A scenario's tasks can be dealt again, so they keep their numbers."""
    included = assignment.last_included_round
    if not included or store.has_stage(included):
        return
    if newest := store.keep_newest_stage():
        store.renumber(newest, included, store.tasks_learnt(newest))
        older, name = "the cloud" if included < newest else "this edge", assignment.job.name
        log.warning(
            "%s: %s has been restored from a backup; going on with what round %d left here", name, older, newest
        )
    else:  # as for an edge that takes the share over
        log.warning("%s: this edge's state of the job is gone; going on with an empty memory", assignment.job.name)
        store.begin_empty()
        store.renumber(0, included, 0)


def realign_standing(store: JobStore, tasks: Tasks, holding: Holding, *, afresh: bool = False) -> Alignment:
    """Give the edge's state the cloud's numbers, and have it sent again. With `afresh`, an empty state will do."""
    _finish(store, tasks)
    included, done = holding.last_included_round, holding.tasks_done
    if tasks.done <= done and (not included or store.is_included(included, done, holding.included_sha256)):
        return Alignment.IN_STEP
    if (newest := store.keep_newest_stage()) is None:
        if not included:
            return Alignment.LEDGER_VOID
        if tasks.done or not afresh:
            return Alignment.STATE_LOST
        store.begin_empty()
    state, note = store.state(newest := newest or 0), json.dumps([newest, included, done, holding.included_sha256])
    tasks.renumber(store.tasks_learnt(newest), done, resend=bool(state.tensors or state.notes), note=note)
    _finish(store, tasks)
    log.warning("%s: the cloud's record of this edge differs from its own; going on with its own", holding.job.name)
    return Alignment.IN_STEP


def _finish(store: JobStore, tasks: Tasks) -> None:
    """The ledger notes what the stage must become, so a crash between the two changes loses nothing."""
    if tasks.renumbering:
        newest, included, done, sha256 = json.loads(tasks.renumbering)
        if store.has_stage(newest):
            store.renumber(newest, included, done, sha256)
        tasks.finish_renumbering()
