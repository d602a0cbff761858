"""A job's folder at an edge: the stages that its rounds have left, and the versions that they work with.

A stage holds all that one round would change: the update, and the learner's state after it. It is a folder that
appears by one rename, before the update is sent. The cloud names the last round that a version includes; that stage is
then the edge's state, and the others go. So a task is used up only once it counts.
"""

import hashlib
import shutil
import uuid
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from google.protobuf import json_format
from safetensors import SafetensorError
from safetensors.numpy import load_file

from edge_service.baseline import Baseline
from edge_service.learners.seam import State, Trained
from edge_service.state import FORMAT, PINS, read_document
from protofed import storage
from protofed.errors import BadInput, ProtofedError, refusing
from protofed.job.spec import JobSpec
from protofed.model.tensor_file import FileDigest, write_tensors
from protofed.model.tensors import Array, Tensors, in_memory
from protofed.model.version import Version
from protofed.rounds import Assignment, UpdateHeader
from protofed.wire import codec
from protofed.wire.v1 import federation_pb2

_RECORD, _STATE, _UPDATE = "stage.json", "state.safetensors", "update.safetensors"
_RESET = "last-reset.json"
_BASELINES_KEPT = 25  # more than a standing job keeps versions, so a rollback gets the baseline of its time
_CARRIED = "round-carried"  # the state that an edge brings to a cloud which has included none of its rounds
_TASK_INDEX = 2  # the place, in a stage's basis, of the number of the task that it has trained on

Pin = TypeVar("Pin", int, str)
Encrypt = Callable[[Mapping[str, Array], UpdateHeader], tuple[Tensors, UpdateHeader]]


class StateLost(ProtofedError):
    """What the edge has learnt in a job is missing or damaged."""


@dataclass(frozen=True)
class StagedUpdate:
    header: UpdateHeader
    path: Path


class JobStore:
    """Where a method takes an included round, 0 stands for the carried stage."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def pin(self, key: str, value: Pin) -> Pin:
        """Store the value unless the job has begun with one, and return the one that it began with."""
        path = self.folder / PINS
        pins: dict[str, Pin] = read_document(path) if path.exists() else {}
        if key not in pins:
            storage.write_document(path, FORMAT, {**pins, key: value})
        return pins.get(key, value)

    def is_pinned(self, key: str) -> bool:
        return (self.folder / PINS).exists() and key in read_document(self.folder / PINS)

    def keep_baseline(self, job: JobSpec, version: Version, baseline: Baseline, *others: Version | None) -> None:
        """Store this plant's baseline for a version. Only the last few stay, and those of the `others`."""
        path = self._baseline_path(job, version)
        baseline.write(path)
        wanted = {path, *(self._baseline_path(job, other) for other in others if other)}
        for old in sorted(self.folder.glob("baseline-*"), key=lambda old: old.stat().st_mtime_ns)[:-_BASELINES_KEPT]:
            if old not in wanted:
                old.unlink()

    def baseline(self, job: JobSpec, version: Version, included_round: int) -> Baseline | None:
        """None if it has yet to be fitted, or to be fitted again."""
        with suppress(OSError, SafetensorError):
            stored = Baseline.read(self._baseline_path(job, version))
            return None if self.predates_reset(version.number) and stored.round != included_round else stored
        return None

    def note_reset(self, round_number: int) -> None:
        storage.write_document(self.folder / _RESET, FORMAT, {"round": round_number})

    def predates_reset(self, number: int) -> bool:
        """Whether that version is from before the plant's normal started again. Its baseline then follows the new."""
        return (self.folder / _RESET).exists() and number < read_document(self.folder / _RESET)["round"]

    def _baseline_path(self, job: JobSpec, version: Version) -> Path:
        """An update of the job can change what a version's baseline is for."""
        key = f"{version.model_sha256} {job.unknown.false_alarms} {job.classes.normal}"
        return self.folder / f"baseline-{hashlib.sha256(key.encode()).hexdigest()[:32]}.safetensors"

    def version_path(self, version: Version) -> Path:
        """Where the version's tensors are, or belong."""
        return self.folder / f"version-{version.tensors.sha256}.safetensors"

    def delete_versions_except(self, versions: Iterable[Version]) -> None:
        kept = {self.version_path(version).stem for version in versions}  # by stem, which keeps a partial download
        for path in self.folder.glob("version-*"):
            if path.stem not in kept:
                path.unlink()

    def state(self, included_round: int) -> State:
        """The learner's state after the last round that a version includes. Raises StateLost."""
        stage = self._included(included_round)
        state = _read_state(stage) if included_round or stage.exists() else State()
        if state is None:
            raise self.state_lost(included_round)
        return state

    def state_lost(self, included_round: int) -> StateLost:
        return StateLost(
            f"the edge's state in {self._included(included_round)} is missing or damaged: restore a recent backup, "
            "or start afresh with `protofed edge forget` or an invite that `--replaces` this edge"
        )

    def commit(self, assignment: Assignment) -> State:
        """Keep the stage that a version includes, delete those that none will, and return the learner's state."""
        included, state = self._included(assignment.last_included_round), self.state(assignment.last_included_round)
        for stage in self.folder.glob("round-*"):
            if stage not in (included, self._stage(assignment.step.round)):
                shutil.rmtree(stage)
        if assignment.step.round:
            (included / _UPDATE).unlink(missing_ok=True)
        return state

    def stage(
        self,
        assignment: Assignment,
        trained: Trained,
        frozen_sha256: str = "",
        encoder_commit: str = "",
        corrected: Collection[str] = (),
        encrypt: Encrypt | None = None,
    ) -> StagedUpdate:
        """Write the round's stage. `corrected` has the classes that its task has moved samples out of."""
        corrections = None
        if assignment.job.standing:
            included = self._included(assignment.last_included_round)
            earlier = read_document(included / _RECORD)["header"].get("corrections", {}) if included.exists() else {}
            corrections = earlier.get("marks", {}) | {name: uuid.uuid4().hex for name in corrected}
        header = UpdateHeader(
            tensors=FileDigest(0, ""),
            base_version=assignment.step.version or 0,
            samples=trained.samples,
            old_prototypes=trained.old_prototypes,
            new_prototypes=trained.new_prototypes,
            metrics=trained.metrics,
            frozen_sha256=frozen_sha256,
            encoder_commit=encoder_commit,
            corrections=corrections,
            count_as=trained.count_as,
        )
        return self._write(self._stage(assignment.step.round), _basis(assignment), trained, header, encrypt)

    def staged(self, assignment: Assignment, key_ids: Sequence[int] = ()) -> StagedUpdate | None:
        """The update already made for this assignment, with these keys. The cloud may hold a part of it."""
        stage = self._stage(assignment.step.round)
        if not ((stage / _UPDATE).exists() and (stage / _RECORD).exists()):
            return None
        record = read_document(stage / _RECORD)
        header = codec.decode_header(json_format.ParseDict(record["header"], federation_pb2.UpdateHeader()))
        current = record["basis"] == _basis(assignment) and header.key_ids == key_ids
        usable = current and FileDigest.of(stage / _UPDATE) == header.tensors
        return StagedUpdate(header, stage / _UPDATE) if usable else None

    def discard(self, round_number: int) -> None:
        shutil.rmtree(self._stage(round_number), ignore_errors=True)

    def has_stage(self, included_round: int) -> bool:
        return self._included(included_round).exists()

    def tasks_in_stage(self, round_number: int) -> int:
        """How many of the share's tasks the state in that round's stage has been trained on."""
        if not round_number:
            return 0
        return int(read_document(self._stage(round_number) / _RECORD)["basis"][_TASK_INDEX]) + 1

    def is_included(self, round_number: int, tasks_included: int, sha256: str) -> bool:
        """Whether that round's stage is what the cloud has included. With no `sha256`, the counts alone decide."""
        with suppress(BadInput):
            record = read_document(self._stage(round_number) / _RECORD)
            own = record.get("stands_for", record["header"]["tensors"]["sha256"])
            return record["basis"][_TASK_INDEX] + 1 == tasks_included and sha256 in ("", own)
        return False

    def keep_newest_stage(self) -> int | None:
        """Delete all stages but the newest sound one, and return its round: 0 for a carried one, None for none."""
        rounds = sorted(int(stage.name.removeprefix("round-")) for stage in self.folder.glob("round-[1-9]*"))
        newest = next((number for number in (*reversed(rounds), 0) if _read_state(self._included(number))), None)
        for number in () if newest is None else (*rounds, 0):
            if number != newest:
                shutil.rmtree(self._included(number), ignore_errors=True)
        return newest

    def renumber(self, round_number: int, included_round: int, tasks_in_stage: int, sha256: str = "") -> None:
        """Let a stage stand for the one that the cloud has included, after either side was restored from a backup."""
        stage = self._included(round_number)
        record = read_document(stage / _RECORD)
        record["basis"][_TASK_INDEX], record["stands_for"] = tasks_in_stage - 1, sha256
        storage.write_document(stage / _RECORD, FORMAT, record)
        storage.publish(stage, self._included(included_round))

    def begin_empty(self) -> None:
        """Write a carried stage with an empty state, in place of a state that is gone."""
        self._write(self.folder / _CARRIED, [None, 0, -1, 0], Trained({}), UpdateHeader(FileDigest(0, "")))

    def _write(
        self, stage: Path, basis: list[object], trained: Trained, header: UpdateHeader, encrypt: Encrypt | None = None
    ) -> StagedUpdate:
        draft = self.folder / "round-draft"
        for leftover in (draft, stage):
            shutil.rmtree(leftover, ignore_errors=True)
        draft.mkdir()
        try:
            with refusing():
                tensors, header = encrypt(trained.tensors, header) if encrypt else (in_memory(trained.tensors), header)
                header = replace(header, tensors=write_tensors(draft / _UPDATE, tensors))
                message = codec.encode_header(header)
                codec.decode_header(message)  # one past the limits might be too large for the cloud even to refuse
            record = {
                "basis": basis,
                "header": json_format.MessageToDict(message),
                "state_sha256": write_tensors(draft / _STATE, in_memory(trained.state.tensors)).sha256,
                "notes": trained.state.notes,
            }
            storage.sync(draft / _STATE)  # the update can be made again, and `staged` notices if a power cut damages it
            storage.write_document(draft / _RECORD, FORMAT, record)  # this syncs the draft's list of names too
            draft.replace(stage)
        finally:
            shutil.rmtree(draft, ignore_errors=True)  # or half a stage would take the last room on the disk
        storage.sync(self.folder)
        return StagedUpdate(header, stage / _UPDATE)

    def _stage(self, round_number: int) -> Path:
        return self.folder / f"round-{round_number}"

    def _included(self, included_round: int) -> Path:
        return self._stage(included_round) if included_round else self.folder / _CARRIED


def _read_state(stage: Path) -> State | None:
    """The stage's state, unless it is missing or does not match its hash."""
    if (stage / _STATE).exists() and (stage / _RECORD).exists():
        record = read_document(stage / _RECORD)
        if FileDigest.of(stage / _STATE).sha256 == record["state_sha256"]:
            return State(load_file(stage / _STATE), record["notes"])
    return None


def _basis(assignment: Assignment) -> list[object]:
    """All that an update follows from, beside the job and the round."""
    version = assignment.version.tensors.sha256 if assignment.version else None
    return [version, assignment.share, assignment.tasks_done, assignment.last_included_round]
