"""The edge's state folder: its credential and, for each job, what its rounds have staged.

A round's stage is a folder that appears by one rename, before the update is sent. The cloud names the last round that
a version includes; that stage is then the edge's state, and the others go. So a task is used up only once it counts.
"""

import itertools
import shutil
import uuid
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from google.protobuf import json_format
from safetensors.numpy import load_file

from edge_service.erasing import finish_erasing
from edge_service.learners.seam import State, Trained
from edge_service.tasks.membership import FORMAT
from protofed import storage
from protofed.errors import BadInput, ProtofedError, refusing
from protofed.model.tensor_file import FileDigest, Integrity, write_tensors
from protofed.model.tensors import in_memory
from protofed.model.version import Version
from protofed.rounds import Assignment, UpdateHeader
from protofed.wire import codec
from protofed.wire.credentials import Profile, new_token
from protofed.wire.v1 import federation_pb2

_RECORD, _STATE, _UPDATE = "stage.json", "state.safetensors", "update.safetensors"
_CARRIED = "round-carried"  # the state that an edge brings to a cloud which has included none of its rounds
_TASKS_DONE = 2  # its place in a stage's basis

Pin = TypeVar("Pin", int, str)


class StateLost(ProtofedError):
    """What the edge has learnt in a job is missing or damaged."""


@dataclass(frozen=True)
class StagedUpdate:
    header: UpdateHeader
    path: Path


@contextmanager
def first_free_site(pool: Path) -> Iterator[Path]:
    """Hold the first `site-N` folder that no other edge holds. Replicas have no other way to tell themselves apart."""
    for number in itertools.count(1):
        folder = storage.make_folder(pool / f"site-{number}")
        if claim := storage.try_lock(folder / "claim"):
            with claim:
                yield folder
            return


class EdgeStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.profile_path = folder / "edge.profile"
        self.integrity = Integrity()
        self._jobs = folder / "jobs"
        marker = folder / "edge.json"
        if marker.exists():
            storage.read_document(marker, FORMAT, "edge state")
        else:
            storage.write_document(marker, FORMAT, {})
        finish_erasing(folder)

    def credential(self, invite: Profile | None) -> Profile:
        """The edge's own credential, saved before any cloud hears of it. An invite brings its address up to date."""
        stored = Profile.read(self.profile_path) if self.profile_path.exists() else None
        if invite is None:
            if stored is None:
                raise BadInput("this edge has not enrolled: pass --invite, with what `protofed invite NAME` prints")
            return stored
        if stored and stored.ca_certificate != invite.ca_certificate:
            raise BadInput(f"the invite is from another cloud than this edge's: to join it, delete {self.profile_path}")
        profile = replace(invite, token=stored.token if stored else new_token())
        if profile != stored:  # an edge must start on a full disk too
            profile.write(self.profile_path)
        return profile

    def job(self, job_id: str) -> "JobStore":
        return JobStore(storage.make_folder(self._jobs / job_id), self.integrity)

    def job_ids(self) -> list[str]:
        return [folder.name for folder in self._jobs.glob("*/")]

    def forget(self, job_id: str) -> None:
        """Delete an ended job's memory, which holds the plant's samples."""
        if job_id in self.job_ids():
            shutil.rmtree(self._jobs / job_id)

    def rename(self, job_id: str, new_id: str) -> None:
        storage.publish(self._jobs / job_id, self._jobs / new_id)


class JobStore:
    def __init__(self, folder: Path, integrity: Integrity | None = None) -> None:
        self.folder = folder
        self.integrity = integrity or Integrity()

    def pinned(self, key: str, now: Pin) -> Pin:
        """The value that the job began with, which is `now` the first time."""
        path = self.folder / "job.json"
        pins: dict[str, Pin] = storage.read_document(path, FORMAT, "edge state") if path.exists() else {}
        if key not in pins:
            storage.write_document(path, FORMAT, {**pins, key: now})
        return pins.get(key, now)

    def version_path(self, version: Version, also_keep: Iterable[Version | None] = ()) -> Path:
        """Where the version's tensors are, or belong. Other versions are deleted."""
        kept = {self.stored_version(wanted).stem for wanted in (version, *also_keep) if wanted}
        for other in self.folder.glob("version-*"):
            if other.stem not in kept:
                other.unlink()
        return self.stored_version(version)

    def stored_version(self, version: Version) -> Path:
        return self.folder / f"version-{version.tensors.sha256}.safetensors"

    def state(self, included_round: int) -> State:
        """The learner's, after the last round that a version includes."""
        stage = self._included(included_round)
        state = self._read_state(stage) if included_round or stage.exists() else State()
        if state is None:
            raise StateLost(
                f"the edge's state in {stage} is missing or damaged: restore a recent backup, "
                "or start afresh with `protofed edge forget` or an invite that `--replaces` this edge"
            )
        return state

    def settle(self, assignment: Assignment) -> State:
        """Commit the stage that a version includes, discard those that none will, and return the state."""
        included, state = self._included(assignment.last_included_round), self.state(assignment.last_included_round)
        for stage in self.folder.glob("round-*"):
            if stage not in (included, self._stage(assignment.step.round)):
                shutil.rmtree(stage)
        if assignment.step.round:
            (included / _UPDATE).unlink(missing_ok=True)
        return state

    def tasks_learnt(self, round_number: int) -> int:
        """How many of the share's tasks are in the state of that round's stage."""
        return int(self._record(self._stage(round_number))["basis"][_TASKS_DONE]) + 1 if round_number else 0

    def has_stage(self, round_number: int) -> bool:
        return self._included(round_number).exists()

    def is_included(self, round_number: int, tasks_done: int, sha256: str) -> bool:
        """Whether that round's stage is what the cloud has included. With no `sha256`, the counts alone decide."""
        with suppress(BadInput):
            record = self._record(self._stage(round_number))
            own = record.get("stands_for", record["header"]["tensors"]["sha256"])
            return record["basis"][_TASKS_DONE] + 1 == tasks_done and sha256 in ("", own)
        return False

    def keep_newest_stage(self) -> int | None:
        """Delete all stages but the newest sound one, and return its round: 0 for a carried one, None for none."""
        rounds = sorted(int(stage.name.removeprefix("round-")) for stage in self.folder.glob("round-[1-9]*"))
        newest = next((number for number in (*reversed(rounds), 0) if self._read_state(self._included(number))), None)
        for number in () if newest is None else (*rounds, 0):
            if number != newest:
                shutil.rmtree(self._included(number), ignore_errors=True)
        return newest

    def renumber(self, round_number: int, included_round: int, tasks_learnt: int, sha256: str = "") -> None:
        """Let a stage stand for the one that the cloud has included."""
        stage = self._included(round_number)
        record = self._record(stage)
        record["basis"][_TASKS_DONE], record["stands_for"] = tasks_learnt - 1, sha256
        storage.write_document(stage / _RECORD, FORMAT, record)
        storage.publish(stage, self._included(included_round))

    def begin_empty(self) -> None:
        """Carry an empty state, in place of one that is gone."""
        self._write(self.folder / _CARRIED, [None, 0, -1, 0], Trained({}), UpdateHeader(FileDigest(0, "")))

    def discard(self, round_number: int) -> None:
        shutil.rmtree(self._stage(round_number), ignore_errors=True)

    def staged(self, assignment: Assignment) -> StagedUpdate | None:
        """The update already made for this assignment. It is sent again, not made again: the cloud may hold a part."""
        stage = self._stage(assignment.step.round)
        if not ((stage / _UPDATE).exists() and (stage / _RECORD).exists()):
            return None
        record = self._record(stage)
        header = codec.decode_header(json_format.ParseDict(record["header"], federation_pb2.UpdateHeader()))
        usable = record["basis"] == _basis(assignment) and FileDigest.of(stage / _UPDATE) == header.tensors
        return StagedUpdate(header, stage / _UPDATE) if usable else None

    def stage(
        self,
        assignment: Assignment,
        trained: Trained,
        frozen_sha256: str = "",
        encoder_commit: str = "",
        corrected: Collection[str] = (),
    ) -> StagedUpdate:
        """`corrected` has the classes that the round's task has moved samples out of."""
        corrections = None
        if assignment.job.standing:
            included = self._included(assignment.last_included_round)
            earlier = self._record(included)["header"].get("corrections", {}) if included.exists() else {}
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
        )
        return self._write(self._stage(assignment.step.round), _basis(assignment), trained, header)

    def _write(self, stage: Path, basis: list[object], trained: Trained, header: UpdateHeader) -> StagedUpdate:
        draft = self.folder / "round-draft"
        for leftover in (draft, stage):
            shutil.rmtree(leftover, ignore_errors=True)
        draft.mkdir()
        try:
            header = replace(header, tensors=write_tensors(draft / _UPDATE, in_memory(trained.tensors)))
            message = codec.encode_header(header)
            with refusing():  # a header past the limits might be too large for the cloud even to refuse
                codec.decode_header(message)
            record = {
                "basis": basis,
                "header": json_format.MessageToDict(message),
                "state_sha256": write_tensors(draft / _STATE, in_memory(trained.state.tensors)).sha256,
                "notes": trained.state.notes,
            }
            storage.sync(draft / _STATE)  # the update can be made again, and `staged` notices if a power cut damages it
            storage.write_document(draft / _RECORD, FORMAT, record)  # and with it the draft's list of names
            draft.replace(stage)
        finally:
            shutil.rmtree(draft, ignore_errors=True)  # or half a stage would take the last room on the disk
        storage.sync(self.folder)
        return StagedUpdate(header, stage / _UPDATE)

    def _stage(self, round_number: int) -> Path:
        return self.folder / f"round-{round_number}"

    def _included(self, round_number: int) -> Path:
        return self._stage(round_number) if round_number else self.folder / _CARRIED

    def _record(self, stage: Path) -> dict[str, Any]:
        return storage.read_document(stage / _RECORD, FORMAT, "edge state")

    def _read_state(self, stage: Path) -> State | None:
        if (stage / _STATE).exists() and (stage / _RECORD).exists():
            record = self._record(stage)
            if FileDigest.of(stage / _STATE).sha256 == record["state_sha256"]:
                return State(load_file(stage / _STATE), record["notes"])
        return None


def _basis(assignment: Assignment) -> list[object]:
    """All that an update follows from, beside the job and the round."""
    version = assignment.version.tensors.sha256 if assignment.version else None
    return [version, assignment.share, assignment.tasks_done, assignment.last_included_round]
