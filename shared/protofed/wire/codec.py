"""Converts between protobuf messages and values. Each `decode_` function checks its message, or raises BadInput."""

import hashlib
import math
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from functools import lru_cache

import numpy as np

from protofed import limits
from protofed.alerts import Alert
from protofed.errors import BadInput
from protofed.job.spec import JobSpec
from protofed.model.prototypes import Calibration, Prototype, PrototypeSet, Spread, check_prototypes
from protofed.model.scores import BINS, Scores, Tally
from protofed.model.tensor_file import FileDigest
from protofed.model.version import Version
from protofed.names import check_class_name, check_name, printable
from protofed.private.cipher import PAD_FIELDS, Encrypted
from protofed.rounds import Assignment, JobMembership, Phase, Step, UpdateHeader
from protofed.wire.v1 import federation_pb2, model_pb2

PROTOCOL = 1
"""The number of the edges' protocol. Raise it with any change that an edge of the release before cannot follow."""

PHASE_CODES = {phase: model_pb2.Phase.Value(f"PHASE_{phase.name}") for phase in Phase}
_PHASES = {code: phase for phase, code in PHASE_CODES.items()}
_MAX_COUNT = 2**48  # sums of counts over all edges must still fit the wire's and SQLite's integers

# Cached, because a job travels whole with every step.
_encode_job = lru_cache(maxsize=32)(JobSpec.model_dump_json)
_decode_job = lru_cache(maxsize=32)(JobSpec.from_cloud)


def encode_prototypes(prototypes: PrototypeSet) -> model_pb2.PrototypeSet:
    return model_pb2.PrototypeSet(
        prototypes=[
            model_pb2.Prototype(
                class_name=name,
                samples=prototype.samples,
                vector=() if prototype.encrypted else prototype.vector.tolist(),
                encrypted=_encode_encrypted(prototype),
                radius=prototype.radius,
                spread=model_pb2.Spread(**asdict(prototype.spread)) if prototype.spread else None,
                calibration=model_pb2.Calibration(**asdict(prototype.calibration)) if prototype.calibration else None,
            )
            for name, prototype in sorted(prototypes.items())
        ]
    )


def _encode_encrypted(prototype: Prototype) -> model_pb2.EncryptedVector | None:
    if not (encrypted := prototype.encrypted):
        return None
    values, pads = encrypted.values.tobytes(), encrypted.pads.tobytes()
    return model_pb2.EncryptedVector(width=len(prototype.vector), values=values, pads=pads)


def decode_prototypes(message: model_pb2.PrototypeSet) -> PrototypeSet:
    if len(message.prototypes) > limits.CLASSES:  # before any is decoded, as one message has room for millions
        raise BadInput(f"{len(message.prototypes)} prototypes are past the limit of {limits.CLASSES} classes")
    prototypes = {entry.class_name: _decode_prototype(entry) for entry in message.prototypes}
    if len(prototypes) != len(message.prototypes):
        raise BadInput("a prototype set names a class twice")
    return check_prototypes(prototypes)


def _decode_prototype(message: model_pb2.Prototype) -> Prototype:
    spread = calibration = None
    if message.HasField("spread"):
        given = message.spread
        spread = Spread(_count(given.samples), given.mean, given.variance, tuple(given.errors))
    if message.HasField("calibration"):
        calibration = Calibration(message.calibration.sharpness, message.calibration.smoothing)
    if message.HasField("encrypted"):
        hidden = _decode_encrypted(message.encrypted, _count(message.samples))
        return replace(hidden, radius=message.radius, spread=spread, calibration=calibration)
    return Prototype(np.array(message.vector, np.float32), _count(message.samples), message.radius, spread, calibration)


def _decode_encrypted(message: model_pb2.EncryptedVector, samples: int) -> Prototype:
    try:
        values, pads = (np.frombuffer(content, "<i8") for content in (message.values, message.pads))
        encrypted = Encrypted(values, pads.reshape(-1, PAD_FIELDS))
    except ValueError:
        raise BadInput("an encrypted prototype is not made of whole integers") from None
    if message.width >= len(values) or encrypted.weight not in {1, samples} - {0}:
        raise BadInput("an encrypted prototype does not fit its width or its samples")
    return Prototype.hidden(encrypted, message.width, samples)


def encode_digest(digest: FileDigest) -> model_pb2.FileDigest:
    return model_pb2.FileDigest(size=digest.size, sha256=digest.sha256)


def decode_digest(message: model_pb2.FileDigest) -> FileDigest:
    if message.size > limits.UPDATE_BYTES:
        raise BadInput(f"{message.size} bytes of tensors are past the limit of {limits.UPDATE_BYTES // 1024**3} GiB")
    return FileDigest(message.size, check_hex(message.sha256, 64, "a SHA-256"))


def encode_version(version: Version) -> model_pb2.Version:
    return model_pb2.Version(
        number=version.number,
        tensors=encode_digest(version.tensors),
        classifier=encode_prototypes(version.classifier or {}),
        model_sha256=version.model_sha256,
        frozen_sha256=version.frozen_sha256,
        pooled=encode_prototypes(version.pooled),
        encoder_commit=version.encoder_commit,
    )


def decode_version(message: model_pb2.Version) -> Version:
    classifier = decode_prototypes(message.classifier) if message.model_sha256 else None
    frozen, pooled = _fingerprint(message.frozen_sha256), decode_prototypes(message.pooled)
    commit = _commit(message.encoder_commit)
    return Version(message.number, decode_digest(message.tensors), classifier, frozen, pooled, commit)


def encode_tallies(tallies: Iterable[Tally]) -> list[model_pb2.Tally]:
    return [model_pb2.Tally(**vars(tally)) for tally in tallies]


def decode_tallies(messages: Sequence[model_pb2.Tally]) -> list[Tally]:
    if len(messages) > limits.TALLIES:
        raise BadInput(f"{len(messages)} counts are past the limit of {limits.TALLIES} in one report of scores")
    if (pairs := sum(len(message.mistaken_for) for message in messages)) > limits.MISTAKES:
        raise BadInput(f"{pairs} pairs of confused classes are past the limit of {limits.MISTAKES} in one report")
    return list(map(_decode_tally, messages))


def _decode_tally(message: model_pb2.Tally) -> Tally:
    # Every edge names the same classes in every metric.
    metric, label = map(sys.intern, (check_name(message.metric), message.label and check_class_name(message.label)))
    if message.hits > _count(message.total):
        raise BadInput(f"{metric} counts {message.hits} hits out of {message.total}")
    mistakes = {check_class_name(name): count for name, count in sorted(message.mistaken_for.items())}
    if sum(mistakes.values()) > (misses := message.total - message.hits):
        raise BadInput(f"{metric} counts {sum(mistakes.values())} mistakes among {misses} misses")
    if any(place not in BINS for place in message.histogram):
        raise BadInput(f"the histogram of {metric} has a bin outside {BINS[0]} to {BINS[-1]}")
    if (binned := sum(message.histogram.values())) not in (0, message.total):
        raise BadInput(f"the histogram of {metric} has {binned} scores for {message.total} samples")
    parts, histogram = min(message.parts, message.total), dict(sorted(message.histogram.items()))
    return Tally(metric, message.hits, message.total, label, mistakes, parts, histogram)


def decode_scores(message: federation_pb2.ReportScoresRequest) -> Scores:
    own, promoted, gate = map(decode_tallies, (message.tallies, message.promoted_tallies, message.gate_tallies))
    likely = {check_class_name(name): (pair.before, pair.after) for name, pair in message.likely_recalls.items()}
    if len(likely) > limits.CLASSES or not all(0 <= recall <= 1 for pair in likely.values() for recall in pair):
        raise BadInput("the likely recalls are too many, or are not fractions")
    return Scores(own, promoted, gate, likely)


def encode_scores(scores: Scores) -> federation_pb2.ReportScoresRequest:
    own, promoted, gate = map(encode_tallies, (scores.tallies, scores.promoted, scores.gate))
    likely = {name: federation_pb2.LikelyRecall(before=was, after=now) for name, (was, now) in scores.likely.items()}
    return federation_pb2.ReportScoresRequest(
        tallies=own, promoted_tallies=promoted, gate_tallies=gate, likely_recalls=likely
    )


def encode_alerts(alerts: Iterable[Alert]) -> list[model_pb2.Alert]:
    return [model_pb2.Alert(**vars(alert)) for alert in alerts]


def decode_alerts(messages: Sequence[model_pb2.Alert]) -> list[Alert]:
    """The alerts up to the limit. The rest are left out: a report of trouble is never refused for its length."""
    return [
        Alert(check_name(m.kind), printable(m.message[: limits.REASON_LENGTH]), m.edge, m.job_id[:32])
        for m in messages[: limits.ALERTS]
    ]


def encode_step(step: Step) -> federation_pb2.Step:
    return federation_pb2.Step(job_id=step.job_id, round=step.round, phase=PHASE_CODES[step.phase])


def decode_step(message: federation_pb2.Step) -> Step:
    if message.phase not in _PHASES:
        raise BadInput(f"the step has the unknown phase {message.phase}")
    return Step(check_hex(message.job_id, 32, "a job id"), message.round, _PHASES[message.phase])


def encode_assignment(assignment: Assignment) -> federation_pb2.Assignment:
    return federation_pb2.Assignment(
        step=encode_step(assignment.step),
        job_json=_encode_job(assignment.job),
        share=assignment.share,
        tasks_done=assignment.tasks_done,
        last_included_round=assignment.last_included_round,
        version=encode_version(assignment.version) if assignment.version else None,
        start_job_json=_encode_job(assignment.start_job) if assignment.start_job else "",
        promoted=encode_version(assignment.promoted) if assignment.promoted else None,
        effort=assignment.effort,
    )


def decode_assignment(message: federation_pb2.Assignment) -> Assignment:
    return Assignment(
        step=decode_step(message.step),
        job=_decode_job(message.job_json),
        share=message.share,
        tasks_done=message.tasks_done,
        last_included_round=message.last_included_round,
        version=decode_version(message.version) if message.HasField("version") else None,
        start_job=_decode_job(message.start_job_json) if message.start_job_json else None,
        promoted=decode_version(message.promoted) if message.HasField("promoted") else None,
        effort=message.effort if 0 < message.effort < 1 else 1.0,
    )


def encode_memberships(
    memberships: Iterable[JobMembership], deleted_job_ids: Iterable[str] = ()
) -> federation_pb2.JobMemberships:
    message = federation_pb2.JobMemberships(
        jobs=[
            federation_pb2.JobMembership(
                job_id=membership.job_id,
                job_json=_encode_job(membership.job),
                ended=membership.ended,
                tasks_done=membership.tasks_done,
                tasks_spent=membership.tasks_spent,
                promoted_version=membership.promoted_version,
                promoted_sha256=membership.promoted_sha256,
                last_included_round=membership.last_included_round,
                included_sha256=membership.included_sha256,
                frozen_sha256=membership.frozen_sha256,
                encoder_commit=membership.encoder_commit,
                accepted_version=membership.accepted_version,
                choices=membership.choices,
                alerts=encode_alerts(membership.alerts),
            )
            for membership in memberships
        ],
        deleted_job_ids=deleted_job_ids,
    )
    message.revision = hashlib.sha256(message.SerializeToString()).hexdigest()
    return message


def decode_membership(message: federation_pb2.JobMembership) -> JobMembership:
    return JobMembership(
        job_id=check_hex(message.job_id, 32, "a job id"),
        job=_decode_job(message.job_json),
        ended=message.ended,
        tasks_done=message.tasks_done,
        tasks_spent=message.tasks_spent,
        promoted_version=message.promoted_version,
        promoted_sha256=message.promoted_sha256,
        last_included_round=message.last_included_round,
        included_sha256=message.included_sha256,
        frozen_sha256=_fingerprint(message.frozen_sha256),
        encoder_commit=_commit(message.encoder_commit),
        accepted_version=message.accepted_version,
        choices=message.choices,
        alerts=decode_alerts(message.alerts),
    )


def encode_header(header: UpdateHeader) -> federation_pb2.UpdateHeader:
    return federation_pb2.UpdateHeader(
        tensors=encode_digest(header.tensors),
        base_version=header.base_version,
        samples=header.samples,
        old_prototypes=encode_prototypes(header.old_prototypes),
        new_prototypes=encode_prototypes(header.new_prototypes),
        metrics=header.metrics,
        frozen_sha256=header.frozen_sha256,
        encoder_commit=header.encoder_commit,
        corrections=None if header.corrections is None else federation_pb2.Corrections(marks=header.corrections),
        norms=header.norms,
        key_ids=header.key_ids,
        count_as=header.count_as,
    )


def decode_header(message: federation_pb2.UpdateHeader) -> UpdateHeader:
    if len(message.norms) > limits.METRICS or len(message.key_ids) > limits.KEYS:
        raise BadInput(f"its norms or keys are past the limits of {limits.METRICS} and {limits.KEYS}")
    if len(message.metrics) > limits.METRICS:
        raise BadInput(f"{len(message.metrics)} training metrics are past the limit of {limits.METRICS}")
    for name, value in message.metrics.items():
        if not math.isfinite(value):
            raise BadInput(f"training ended with {check_name(name)} = {value}; try a lower learning rate")
    return UpdateHeader(
        tensors=decode_digest(message.tensors),
        base_version=message.base_version,
        samples=_count(message.samples),
        old_prototypes=decode_prototypes(message.old_prototypes),
        new_prototypes=decode_prototypes(message.new_prototypes),
        metrics={check_name(name): value for name, value in message.metrics.items()},
        frozen_sha256=_fingerprint(message.frozen_sha256),
        encoder_commit=_commit(message.encoder_commit),
        corrections=_decode_corrections(message.corrections) if message.HasField("corrections") else None,
        norms=dict(message.norms),
        key_ids=tuple(message.key_ids),
        count_as=min(message.count_as, message.samples),
    )


def _decode_corrections(message: federation_pb2.Corrections) -> dict[str, str]:
    if len(message.marks) > limits.CLASSES:
        raise BadInput(f"corrections of {len(message.marks)} classes are past the limit of {limits.CLASSES}")
    return {check_class_name(name): check_name(mark) for name, mark in sorted(message.marks.items())}


def check_hex(text: str, length: int, kind: str) -> str:
    """Return an id or a hash if it is well formed. It may become a file's name."""
    if not re.fullmatch(f"[0-9a-f]{{{length}}}", text):
        raise BadInput(f"{text[:80]!r} is not {kind}")
    return text


def _fingerprint(text: str) -> str:
    return text and check_hex(text, 64, "a SHA-256")


def _commit(text: str) -> str:
    return text and check_hex(text, 40, "a commit")


def _count(value: int) -> int:
    if value > _MAX_COUNT:
        raise BadInput(f"the count {value} is past the limit of {_MAX_COUNT}")
    return value
