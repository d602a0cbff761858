"""What each edge answered in each step."""

import json
import sqlite3
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

from google.protobuf.message import Message

from shared.model.prototypes import PrototypeSet
from shared.model.scores import Scores, Tally
from shared.rounds import Phase, Step, UpdateHeader
from shared.wire import messages
from shared.wire.v1 import federation_pb2, model_pb2

Content = TypeVar("Content")


@dataclass(frozen=True)
class Answer(Generic[Content]):
    share: int
    edge_id: int
    edge: str
    content: Content
    norms: Mapping[str, float] = field(default_factory=dict)
    """Of an update's tensors, as the checks measured them."""


def _prototypes(body: bytes) -> PrototypeSet:
    return messages.decode_prototypes(model_pb2.PrototypeSet.FromString(body))


def _header(body: bytes) -> UpdateHeader:
    return messages.decode_header(federation_pb2.UpdateHeader.FromString(body))


class Answers:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._sql = connection.execute

    def add_update(self, step: Step, edge_id: int, header: UpdateHeader, norms: Mapping[str, float]) -> None:
        self._add(step, edge_id, messages.encode_header(header), json.dumps(norms))

    def add_prototypes(self, step: Step, edge_id: int, prototypes: PrototypeSet) -> None:
        self._add(step, edge_id, messages.encode_prototypes(prototypes))

    def add_scores(self, step: Step, edge_id: int, scores: Scores) -> None:
        own, promoted = map(messages.encode_tallies, (scores.tallies, scores.promoted))
        self._add(step, edge_id, federation_pb2.ReportScoresRequest(tallies=own, promoted_tallies=promoted))

    def updates(self, step: Step) -> list[Answer[UpdateHeader]]:
        return self._select(step, _header)

    def prototypes(self, step: Step) -> list[Answer[PrototypeSet]]:
        return self._select(step, _prototypes)

    def prototypes_of(self, step: Step, edge_id: int) -> PrototypeSet | None:
        query = "SELECT body FROM answers WHERE (job_id, round, phase, edge_id) = (?, ?, ?, ?)"
        row = self._sql(query, (step.job_id, step.round, step.phase, edge_id)).fetchone()
        return _prototypes(row["body"]) if row else None

    def last_prototypes(self, job_id: str, edge_id: int) -> PrototypeSet:
        """The edge's latest, from a report or an update. An update has no spreads, so those are the report's."""
        query = "SELECT round, body FROM answers WHERE (job_id, phase, edge_id) = (?, ?, ?) ORDER BY round DESC LIMIT 1"
        report, update = (self._sql(query, (job_id, p, edge_id)).fetchone() for p in (Phase.SEALING, Phase.TRAINING))
        reported = _prototypes(report["body"]) if report else {}
        if update is None or (report and report["round"] >= update["round"]):
            return reported
        sent = _header(update["body"]).new_prototypes
        return {name: replace(p, spread=reported[name].spread) if name in reported else p for name, p in sent.items()}

    def unrevoked_teachers(self, job_id: str) -> list[int]:
        """The edges that have sent the job an update, whether or not they still hold a share."""
        rows = self._sql(
            "SELECT id FROM members WHERE NOT revoked AND EXISTS"
            " (SELECT 1 FROM answers WHERE (job_id, phase, edge_id) = (?, ?, members.id)) ORDER BY name",
            (job_id, Phase.TRAINING),
        )
        return [edge_id for (edge_id,) in rows]

    def scores(self, step: Step) -> list[Answer[Scores]]:
        return self._select(
            step, lambda body: messages.decode_scores(federation_pb2.ReportScoresRequest.FromString(body))
        )

    def tallies(self, step: Step) -> list[Tally]:
        return [tally for answer in self.scores(step) for tally in answer.content.tallies]

    def has(self, step: Step, edge_id: int) -> bool:
        query = "SELECT 1 FROM answers WHERE (job_id, round, phase, edge_id) = (?, ?, ?, ?)"
        return self._sql(query, (step.job_id, step.round, step.phase, edge_id)).fetchone() is not None

    def withdraw(self, step: Step, edge_id: int) -> None:
        query = "DELETE FROM answers WHERE (job_id, round, phase, edge_id) = (?, ?, ?, ?)"
        self._sql(query, (step.job_id, step.round, step.phase, edge_id))

    def expire(self, job_id: str, up_to: int) -> None:
        """Delete the answers up to this round. Each edge's latest of each kind stays, as it stands in for the next."""
        self._sql(
            "DELETE FROM answers AS a WHERE job_id = ? AND round <= ? AND EXISTS (SELECT 1 FROM answers"
            " WHERE (job_id, phase, edge_id) = (a.job_id, a.phase, a.edge_id) AND round > a.round)",
            (job_id, up_to),
        )

    def _add(self, step: Step, edge_id: int, body: Message, norms: str = "{}") -> None:
        self._sql(
            "INSERT INTO answers"
            " SELECT job_id, ?, ?, number, edge_id, ?, ? FROM shares WHERE job_id = ? AND edge_id = ?",
            (step.round, step.phase, body.SerializeToString(), norms, step.job_id, edge_id),
        )

    def _select(self, step: Step, decode: Callable[[bytes], Content]) -> list[Answer[Content]]:
        rows = self._sql(
            "SELECT share, edge_id, name, body, norms FROM answers JOIN members ON members.id = edge_id"
            " WHERE (job_id, round, phase) = (?, ?, ?) ORDER BY share",
            (step.job_id, step.round, step.phase),
        )
        return [Answer(share, edge, name, decode(body), json.loads(norms)) for share, edge, name, body, norms in rows]
