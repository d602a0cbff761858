"""The edge's state folder: its credential and, for each job, what its rounds have staged.

A round's stage is a folder that appears by one rename, before the update is sent. The cloud names the last round that
a version includes; that stage is then the edge's state, and the others go. So a task is used up only once it counts.
"""

import itertools
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from google.protobuf import json_format
from safetensors.numpy import load_file

from edge_service.learners.seam import State, Trained
from shared import disk
from shared.errors import BadInput, ProtofedError, refusing
from shared.model.integrity import Integrity
from shared.model.tensor_file import FileDigest, write_tensors
from shared.model.tensors import in_memory
from shared.model.version import Version
from shared.rounds import Assignment, UpdateHeader
from shared.wire import messages
from shared.wire.credentials import Profile, new_token
from shared.wire.v1 import federation_pb2

FORMAT = 1
_RECORD, _STATE, _UPDATE = "stage.json", "state.safetensors", "update.safetensors"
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
        folder = disk.make_folder(pool / f"site-{number}")
        if claim := disk.try_lock(folder / "claim"):
            with claim:
                yield folder
            return


class EdgeStore:
    def __init__(self, folder: Path) -> None:
        self.profile_path = folder / "edge.profile"
        self.integrity = Integrity()
        self._jobs = folder / "jobs"
        marker = folder / "edge.json"
        if marker.exists():
            disk.read_document(marker, FORMAT, "edge state")
        else:
            disk.write_document(marker, FORMAT, {})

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
        profile.write(self.profile_path)
        return profile

    def job(self, job_id: str) -> "JobStore":
        return JobStore(disk.make_folder(self._jobs / job_id), self.integrity)

    def job_ids(self) -> list[str]:
        return [folder.name for folder in self._jobs.glob("*/")]

    def forget(self, job_id: str) -> None:
        """Delete an ended job's memory, which holds the plant's samples."""
        if job_id in self.job_ids():
            shutil.rmtree(self._jobs / job_id)


class JobStore:
    def __init__(self, folder: Path, integrity: Integrity | None = None) -> None:
        self.folder = folder
        self.integrity = integrity or Integrity()

    def pinned(self, key: str, now: Pin) -> Pin:
        """The value that the job began with, which is `now` the first time."""
        path = self.folder / "job.json"
        pins: dict[str, Pin] = disk.read_document(path, FORMAT, "edge state") if path.exists() else {}
        if key not in pins:
            disk.write_document(path, FORMAT, {**pins, key: now})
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

    def settle(self, assignment: Assignment) -> State:
        """Commit the stage that a version includes, discard those that none will, and return the state."""
        included = self._stage(assignment.last_included_round)
        state = self._read_state(assignment.last_included_round) if assignment.last_included_round else State()
        if state is None:
            raise StateLost(
                f"the edge's state in {included} is missing or damaged: "
                "restore a recent backup, or start afresh with an invite that `--replaces` this edge"
            )
        for stage in self.folder.glob("round-*"):
            if stage not in (included, self._stage(assignment.step.round)):
                shutil.rmtree(stage)
        if assignment.step.round:
            (included / _UPDATE).unlink(missing_ok=True)
        return state

    def tasks_learnt(self, round_number: int) -> int:
        """How many of the share's tasks are in the state of that round's stage."""
        return int(self._record(round_number)["basis"][_TASKS_DONE]) + 1 if round_number else 0

    def has_stage(self, round_number: int) -> bool:
        return self._stage(round_number).exists()

    def keep_newest_stage(self) -> int:
        """Delete all stages but the newest sound one of a training round, and return its round. 0 if there is none."""
        rounds = sorted(int(stage.name.removeprefix("round-")) for stage in self.folder.glob("round-[1-9]*"))
        newest = next((number for number in reversed(rounds) if self._read_state(number)), 0)
        for number in rounds if newest else ():
            if number != newest:
                shutil.rmtree(self._stage(number))
        return newest

    def renumber(self, round_number: int, included_round: int, tasks_learnt: int) -> None:
        """Let a stage stand for the one that the cloud has included."""
        record = self._record(round_number)
        record["basis"][_TASKS_DONE] = tasks_learnt - 1
        disk.write_document(self._stage(round_number) / _RECORD, FORMAT, record)
        disk.publish(self._stage(round_number), self._stage(included_round))

    def discard(self, round_number: int) -> None:
        shutil.rmtree(self._stage(round_number), ignore_errors=True)

    def staged(self, assignment: Assignment) -> StagedUpdate | None:
        """The update already made for this assignment. It is sent again, not made again: the cloud may hold a part."""
        stage = self._stage(assignment.step.round)
        if not ((stage / _UPDATE).exists() and (stage / _RECORD).exists()):
            return None
        record = self._record(assignment.step.round)
        header = messages.decode_header(json_format.ParseDict(record["header"], federation_pb2.UpdateHeader()))
        usable = record["basis"] == _basis(assignment) and FileDigest.of(stage / _UPDATE) == header.tensors
        return StagedUpdate(header, stage / _UPDATE) if usable else None

    def stage(self, assignment: Assignment, trained: Trained, frozen_sha256: str = "") -> StagedUpdate:
        stage, draft = self._stage(assignment.step.round), self.folder / "round-draft"
        for leftover in (draft, stage):
            shutil.rmtree(leftover, ignore_errors=True)
        draft.mkdir()
        header = UpdateHeader(
            tensors=write_tensors(draft / _UPDATE, in_memory(trained.tensors)),
            base_version=assignment.step.version or 0,
            samples=trained.samples,
            old_prototypes=trained.old_prototypes,
            new_prototypes=trained.new_prototypes,
            metrics=trained.metrics,
            frozen_sha256=frozen_sha256,
        )
        message = messages.encode_header(header)
        with refusing():  # a header past the limits might be too large for the cloud even to refuse
            messages.decode_header(message)
        record = {
            "basis": _basis(assignment),
            "header": json_format.MessageToDict(message),
            "state_sha256": write_tensors(draft / _STATE, in_memory(trained.state.tensors)).sha256,
            "notes": trained.state.notes,
        }
        disk.sync(draft / _STATE)  # the update can be made again, and `staged` notices if a power cut has damaged it
        disk.write_document(draft / _RECORD, FORMAT, record)  # and with it the draft's list of names
        draft.replace(stage)
        disk.sync(self.folder)
        return StagedUpdate(header, stage / _UPDATE)

    def _stage(self, round_number: int) -> Path:
        return self.folder / f"round-{round_number}"

    def _record(self, round_number: int) -> dict[str, Any]:
        return disk.read_document(self._stage(round_number) / _RECORD, FORMAT, "edge state")

    def _read_state(self, round_number: int) -> State | None:
        stage = self._stage(round_number)
        if (stage / _STATE).exists() and (stage / _RECORD).exists():
            record = self._record(round_number)
            if FileDigest.of(stage / _STATE).sha256 == record["state_sha256"]:
                return State(load_file(stage / _STATE), record["notes"])
        return None


def _basis(assignment: Assignment) -> list[object]:
    """All that an update follows from, beside the job and the round."""
    version = assignment.version.tensors.sha256 if assignment.version else None
    return [version, assignment.share, assignment.tasks_done, assignment.last_included_round]
