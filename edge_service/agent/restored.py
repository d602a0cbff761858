"""Brings an edge and the cloud into step again when either has been restored from a backup.

The edge then lacks the stage that the cloud says it has included. Its newest stage takes that place: what the edge
has learnt stays learnt, and counts once.
"""

import logging
from dataclasses import replace

from edge_service.inbox.tasks import Tasks
from edge_service.learners.seam import Trained
from edge_service.store import JobStore
from shared.rounds import Assignment, Holding

log = logging.getLogger(__name__)


def realign_scenario(store: JobStore, assignment: Assignment) -> None:
    """A scenario's tasks can be dealt again, so they keep their numbers."""
    included = assignment.last_included_round
    if not included or store.has_stage(included):
        return
    if newest := store.keep_newest_stage():
        store.renumber(newest, included, store.tasks_learnt(newest))
        _warn(assignment.job.name, newest, included)
    else:  # as for an edge that takes the share over
        log.warning("%s: this edge's state of the job is gone; going on with an empty memory", assignment.job.name)
        store.stage(replace(assignment, step=replace(assignment.step, round=included), tasks_done=-1), Trained({}))


def realign_standing(store: JobStore, tasks: Tasks, holding: Holding) -> None:
    """An inbox's tasks take the cloud's numbers. A crash between any two steps here leads here again."""
    included = holding.last_included_round
    apart = included and (not store.has_stage(included) or tasks.done > holding.tasks_done)
    if apart and (newest := store.keep_newest_stage()) and newest != included:
        tasks.renumber(store.tasks_learnt(newest), holding.tasks_done, once=f"{newest}:{included}")
        store.renumber(newest, included, holding.tasks_done)
        _warn(holding.job.name, newest, included)


def _warn(job: str, newest: int, included: int) -> None:
    older = "the cloud" if included < newest else "this edge"
    log.warning("%s: %s has been restored from a backup; going on with what round %d left here", job, older, newest)
