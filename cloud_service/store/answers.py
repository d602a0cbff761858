"""What each edge answered in each step."""

import sqlite3
from collections.abc import Callable
from dataclasses import dataclass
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


def _prototypes(body: bytes) -> PrototypeSet:
    return messages.decode_prototypes(model_pb2.PrototypeSet.FromString(body))


class Answers:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._sql = connection.execute

    def add_update(self, step: Step, edge_id: int, header: UpdateHeader) -> None:
        self._add(step, edge_id, messages.encode_header(header))

    def add_prototypes(self, step: Step, edge_id: int, prototypes: PrototypeSet) -> None:
        self._add(step, edge_id, messages.encode_prototypes(prototypes))

    def add_scores(self, step: Step, edge_id: int, scores: Scores) -> None:
        own, promoted = map(messages.encode_tallies, (scores.tallies, scores.promoted))
        self._add(step, edge_id, federation_pb2.ReportScoresRequest(tallies=own, promoted_tallies=promoted))

    def updates(self, step: Step) -> list[Answer[UpdateHeader]]:
        return self._select(step, lambda body: messages.decode_header(federation_pb2.UpdateHeader.FromString(body)))

    def prototypes(self, step: Step) -> list[Answer[PrototypeSet]]:
        return self._select(step, _prototypes)

    def last_prototypes(self, job_id: str, edge_id: int) -> PrototypeSet:
        """The edge's latest report on any version."""
        query = "SELECT body FROM answers WHERE (job_id, phase, edge_id) = (?, ?, ?) ORDER BY round DESC LIMIT 1"
        row = self._sql(query, (job_id, Phase.SEALING, edge_id)).fetchone()
        return _prototypes(row["body"]) if row else {}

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

    def _add(self, step: Step, edge_id: int, body: Message) -> None:
        self._sql(
            "INSERT INTO answers SELECT job_id, ?, ?, number, edge_id, ? FROM shares WHERE job_id = ? AND edge_id = ?",
            (step.round, step.phase, body.SerializeToString(), step.job_id, edge_id),
        )

    def _select(self, step: Step, decode: Callable[[bytes], Content]) -> list[Answer[Content]]:
        rows = self._sql(
            "SELECT share, edge_id, name, body FROM answers JOIN members ON members.id = edge_id"
            " WHERE (job_id, round, phase) = (?, ?, ?) ORDER BY share",
            (step.job_id, step.round, step.phase),
        )
        return [Answer(share, edge_id, name, decode(body)) for share, edge_id, name, body in rows]
