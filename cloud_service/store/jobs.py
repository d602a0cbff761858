"""Jobs, where each stands, and which edge holds each share."""

import json
import sqlite3
import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache

from cloud_service.store.database import Remembered
from shared.errors import NotFound, suggestion
from shared.job.scenarios import InboxScenario
from shared.job.spec import JobSpec
from shared.rounds import Phase, Step

_parse_spec = lru_cache(maxsize=64)(JobSpec.from_json)

_UNREPORTED = """s.last_included_round > 0 AND (
    (SELECT count(DISTINCT phase) < 2 FROM answers WHERE job_id = s.job_id AND phase IN ('sealing', 'scoring')
        AND edge_id = s.edge_id AND round >= s.last_included_round)
    OR NOT EXISTS (SELECT 1 FROM answers JOIN jobs j ON j.id = job_id
        WHERE job_id = s.job_id AND answers.round = j.round AND answers.phase = 'scoring')
)"""


class JobState(StrEnum):
    RUNNING = "running"
    PAUSED = "paused"
    FINISHED = "finished"
    FAILED = "failed"
    CANCELLED = "cancelled"


@dataclass(frozen=True)
class Job:
    spec: JobSpec
    state: JobState
    step: Step
    error: str
    submitted_at: float
    round_started_at: float
    start_version: int | None
    last_round: int
    """For a standing job, the last round of its present or latest burst."""
    burst_started_at: float
    revision: int
    revised: bool
    """Its rules have changed, or an edge has been withdrawn, since its latest version."""
    promoted: int
    """The version that the edges serve, or 0."""
    pinned: bool

    @property
    def id(self) -> str:
        return self.step.job_id

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def ended(self) -> bool:
        return self.state not in (JobState.RUNNING, JobState.PAUSED)


@dataclass(frozen=True)
class Share:
    number: int
    edge_id: int | None
    edge: str | None
    tasks_done: int
    last_included_round: int
    answered: bool
    """In the job's current step."""
    sits_out: bool = False
    """Of the current step: it has nothing to give, has failed, or its answer was refused."""
    problem: str = ""
    tasks_announced: int = 0
    tasks_spent: int = 0
    tasks_lapsed: int = 0
    effort: float = 1.0
    late_rounds: int = 0
    unreported: bool = False
    """In an idle job: it was away when its last update was sealed or scored, or nobody scored the latest version."""

    @property
    def awaited(self) -> bool:
        return not self.answered and not self.sits_out


def _job(row: sqlite3.Row) -> Job:
    spec = _parse_spec(row["spec"])
    return Job(
        spec=spec,
        state=JobState(row["state"]),
        step=Step(row["id"], row["round"], Phase(row["phase"])),
        error=row["error"],
        submitted_at=row["submitted_at"],
        round_started_at=row["round_started_at"],
        start_version=row["start_version"],
        last_round=row["last_round"] if spec.standing else spec.rounds,
        burst_started_at=row["burst_started_at"],
        revision=row["revision"],
        revised=row["revision"] > row["revision_done"],
        promoted=row["promoted"],
        pinned=bool(row["pinned"]),
    )


class Jobs:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._sql = connection.execute
        self._select = Remembered(connection, self._read_jobs)
        self._shares = Remembered(connection, self._read_shares)

    def _read_jobs(self, condition: str, *values: object) -> Sequence[Job]:
        rows = self._sql(f"SELECT * FROM jobs WHERE {condition} ORDER BY rowid", values)
        return list(map(_job, rows))

    def all(self) -> Sequence[Job]:
        return self._select("TRUE")

    def ids(self) -> set[str]:
        return {job_id for (job_id,) in self._sql("SELECT id FROM jobs")}

    def find(self, job_id: str) -> Job | None:
        return next(iter(self._select("id = ?", job_id)), None)

    def get(self, job_id: str) -> Job:
        return self._select("id = ?", job_id)[0]

    def find_named(self, name: str) -> Job | None:
        return next(iter(self._select("name = ?", name)), None)

    def named(self, name: str) -> Job:
        if found := self.find_named(name):
            return found
        raise NotFound(f"there is no job named {name[:80]!r}; {suggestion(name, (job.name for job in self.all()))}")

    def held_by(self, edge_id: int) -> Sequence[Job]:
        """The unended jobs in which the edge holds a share, oldest first."""
        return self._select(
            "state IN ('running', 'paused') AND id IN (SELECT job_id FROM shares WHERE edge_id = ?)", edge_id
        )

    def ever_held_by(self, edge_id: int) -> Sequence[Job]:
        return self._select("id IN (SELECT job_id FROM shares WHERE edge_id = ?)", edge_id)

    def open_to(self, edge_id: int) -> list[Job]:
        """The unended standing jobs that the edge has not joined."""
        jobs = self._select(
            "state IN ('running', 'paused') AND id NOT IN (SELECT job_id FROM shares WHERE edge_id = ?)", edge_id
        )
        return [job for job in jobs if job.spec.standing]

    def add(self, spec: JobSpec, start_version: int | None = None) -> Job:
        # The id, not the name, goes into paths, and keeps apart two clouds' jobs of one name.
        job_id, now = uuid.uuid4().hex, time.time()
        self._sql(
            "INSERT INTO jobs (id, name, spec, state, round, phase, submitted_at, round_started_at, start_version)"
            " VALUES (?, ?, ?, ?, 0, ?, ?, ?, ?)",
            (job_id, spec.name, spec.model_dump_json(), JobState.RUNNING, Phase.INITIALISING, now, now, start_version),
        )
        for number in () if isinstance(spec.scenario, InboxScenario) else range(1, spec.scenario.edges + 1):
            self._sql("INSERT INTO shares (job_id, number) VALUES (?, ?)", (job_id, number))
        return self.get(job_id)

    def set_state(self, job: Job, state: JobState, error: str = "") -> None:
        self._sql("UPDATE jobs SET state = ?, error = ? WHERE id = ?", (state, error, job.id))

    def move_to(self, step: Step) -> None:
        self._sql("UPDATE jobs SET round = ?, phase = ? WHERE id = ?", (step.round, step.phase, step.job_id))
        self._sql("UPDATE shares SET sits_out = 0 WHERE job_id = ? AND sits_out", (step.job_id,))

    def promote(self, job: Job, version: int, *, pinned: bool) -> None:
        self._sql("UPDATE jobs SET promoted = ?, pinned = ? WHERE id = ?", (version, pinned, job.id))

    def usual(self, job: Job) -> dict[str, float]:
        return dict(json.loads(self._sql("SELECT usual FROM jobs WHERE id = ?", (job.id,)).fetchone()[0]))

    def set_usual(self, job: Job, usual: Mapping[str, float]) -> None:
        self._sql("UPDATE jobs SET usual = ? WHERE id = ?", (json.dumps(usual), job.id))

    def start_versions(self, job: Job) -> set[int]:
        """Its versions that other jobs have yet to start from."""
        waiting = self._select("state IN ('running', 'paused') AND phase = ?", Phase.INITIALISING)
        return {other.start_version or 0 for other in waiting if other.spec.start_from == job.name}

    def start_clock(self, job: Job) -> None:
        self._sql("UPDATE jobs SET round_started_at = ? WHERE id = ?", (time.time(), job.id))

    def shares(self, job: Job) -> Sequence[Share]:
        """A standing job has one for each edge that has joined it and is not revoked."""
        return self._shares(job.step, "s.edge_id IS NOT NULL" if job.spec.standing else "TRUE")

    def share_of(self, job: Job, edge_id: int) -> Share | None:
        return next(iter(self._shares(job.step, "s.edge_id = ?", edge_id)), None)

    def _read_shares(self, step: Step, condition: str, *values: object) -> Sequence[Share]:
        rows = self._sql(
            "SELECT s.number, s.edge_id, m.name AS edge, s.tasks_done, s.last_included_round, s.sits_out, s.problem,"
            f" s.tasks_announced, s.tasks_spent, {_UNREPORTED if step.phase is Phase.IDLE else 0} AS unreported,"
            " s.tasks_lapsed, s.effort, s.late_rounds,"
            " a.share IS NOT NULL AS answered FROM shares s LEFT JOIN members m ON m.id = s.edge_id"
            " LEFT JOIN answers a ON (a.job_id, a.round, a.phase, a.share) = (s.job_id, ?, ?, s.number)"
            f" WHERE s.job_id = ? AND {condition} ORDER BY s.number",
            (step.round, step.phase, step.job_id, *values),
        )
        return [Share(**row) for row in rows]

    def bind(self, job: Job, share: int, edge_id: int | None) -> None:
        """The share keeps its task cursor. Its new holder has staged nothing yet."""
        self._sql(
            "UPDATE shares SET edge_id = ?, last_included_round = 0, sits_out = 0, problem = '', effort = 1,"
            " late_rounds = 0 WHERE job_id = ? AND number = ?",
            (edge_id, job.id, share),
        )

    def use_up_task(self, job: Job, share: int) -> None:
        self._sql(
            "UPDATE shares SET tasks_done = tasks_done + 1, last_included_round = ? WHERE job_id = ? AND number = ?",
            (job.step.round, job.id, share),
        )
