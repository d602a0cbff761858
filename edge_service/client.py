"""Asks a running edge for predictions. It imports no torch. docs/serving.md is its manual."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import grpc

from edge_service.serving import requests
from edge_service.serving.requests import SOCKET, Kind, socket_target
from protofed import limits
from protofed.errors import BadInput, Unreachable
from protofed.names import check_name
from protofed.wire.channel import (
    NO_LISTENER,
    TOO_SLOW,
    WRONG_CA,
    WRONG_NAME,
    cannot_reach,
    open_channel_via,
    open_local_channel,
    translating,
)
from protofed.wire.credentials import Profile
from protofed.wire.proxy import usual_route
from protofed.wire.v1 import site_pb2 as pb
from protofed.wire.v1.site_pb2_grpc import SiteServiceStub

# What `SiteClient` returns. The fields are the keys of `predict --json`.


@dataclass(frozen=True)
class RunnerUp:
    label: str
    confidence: float


@dataclass(frozen=True)
class Window:
    first_row: int
    last_row: int
    label: str
    confidence: float
    unknown: bool


@dataclass(frozen=True)
class Classification:
    input: str
    label: str | None
    """The nearest class, even when `unknown`. None if the input cannot be read."""
    confidence: float
    unknown: bool
    novelty: float | None
    """Above 1 is unknown. None if the model has no thresholds."""
    runners_up: tuple[RunnerUp, ...]
    windows: tuple[Window, ...]
    error: str | None
    """Why the input cannot be read."""
    version: int
    job: str

    @classmethod
    def decode(cls, name: str, response: pb.ClassifyResponse) -> Self:
        return cls(
            input=name,
            label=response.label if response.HasField("label") else None,
            confidence=response.confidence,
            unknown=response.unknown,
            novelty=response.novelty if response.HasField("novelty") else None,
            runners_up=tuple(RunnerUp(r.label, r.confidence) for r in response.runners_up),
            windows=tuple(Window(w.first_row, w.last_row, w.label, w.confidence, w.unknown) for w in response.windows),
            error=response.error or None,
            version=response.version,
            job=response.job,
        )


@dataclass(frozen=True)
class Entity:
    type: str
    text: str
    start: int
    end: int
    confidence: float


@dataclass(frozen=True)
class Extraction:
    input: str
    entities: tuple[Entity, ...]
    version: int
    job: str

    @classmethod
    def decode(cls, texts: list[str], response: pb.ExtractResponse) -> list[Self]:
        found = (
            tuple(Entity(e.type, e.text, e.start, e.end, e.confidence) for e in r.entities) for r in response.results
        )
        return [
            cls(text, entities, response.version, response.job) for text, entities in zip(texts, found, strict=True)
        ]


@dataclass(frozen=True)
class ModelInfo:
    job: str
    version: int
    model_sha256: str
    reads: Kind
    classes: tuple[str, ...]
    """Or entity types."""
    standing: bool
    ended: bool

    @classmethod
    def decode(cls, model: pb.ServedModel) -> Self:
        reads = Kind[pb.InputKind.Name(model.reads).removeprefix("INPUT_KIND_")]
        classes = tuple(model.classes)
        return cls(model.job, model.version, model.model_sha256, reads, classes, model.standing, model.ended)


# Asks a running edge for predictions. It imports no torch. docs/serving.md is its manual.

TIMEOUT_SECONDS = 300.0
"""Long, as the first request for an ended job loads its encoder, and may wait for a training step to do so."""

# Well below what a call may hold, so that other callers get their turn in between.
_BATCH_TEXTS, _BATCH_CHARACTERS = 256, limits.TEXT_LENGTH
_PORT_CAUSES = {
    NO_LISTENER: "nothing is listening there; is `protofed edge serve` running with --listen?",
    WRONG_NAME: "its certificate does not cover that name; start the edge with --advertise",
    WRONG_CA: "its certificate is not from the CA in this profile; copy the edge's site.profile again",
}


class SiteClient:
    """Threads may share one, and it outlives a restart of the edge. A call that fails raises a ProtofedError."""

    def __init__(self, channel: grpc.Channel, no_answer: Callable[[str], str], timeout: float) -> None:
        self._stub = SiteServiceStub(channel)
        self._no_answer = no_answer
        self._timeout = timeout
        self._resources = ExitStack()
        self._resources.enter_context(channel)

    @classmethod
    def local(cls, state: str | os.PathLike[str], *, timeout: float = TIMEOUT_SECONDS) -> Self:
        """Through the socket in an edge's state folder. `timeout` is for each call, in seconds."""
        folder = Path(state)
        with ExitStack() as stack:
            try:
                target = stack.enter_context(socket_target(folder))
            except OSError as error:
                raise Unreachable(_no_local_answer(folder, str(error.strerror))) from None
            client = cls(open_local_channel(target), lambda details: _no_local_answer(folder, details), timeout)
            client._resources.push(stack.pop_all())
        return client

    @classmethod
    def remote(cls, profile_file: str | os.PathLike[str], *, timeout: float = TIMEOUT_SECONDS) -> Self:
        """Over TLS, with a copy of the site.profile that `edge serve --listen` writes."""
        profile = Profile.read(Path(profile_file))
        proxy = usual_route(profile.address).proxy

        def no_answer(details: str) -> str:
            return cannot_reach(f"the edge at {profile.address}", proxy, details, _PORT_CAUSES)

        return cls(open_channel_via(profile, proxy), no_answer, timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._resources.close()

    def classify(
        self, source: str | os.PathLike[str] | bytes, job: str | None = None, *, name: str = ""
    ) -> Classification:
        """The class of an image or a recording: a file, or its bytes, which `name` may give a file name."""
        if isinstance(source, bytes | bytearray | memoryview):
            name, content = name or "input", bytes(source)
        else:
            name, content = name or os.fspath(source), _read(Path(source))
        requests.check_input(name, len(content))
        file_name = name[-requests.FILE_NAME_LENGTH :].encode(errors="replace").decode()  # a path need not be UTF-8
        request = pb.ClassifyRequest(job=check_name(job) if job else "", file_name=file_name, content=content)
        with translating(self._no_answer):
            return Classification.decode(name, self._stub.Classify(request, timeout=self._timeout))

    def extract(self, texts: Iterable[str], job: str | None = None) -> list[Extraction]:
        """The entities of any number of texts, in order. All come from one job, but a new version may take over."""
        checked, results = _checked(texts), []
        for batch in _batches(checked):
            request = pb.ExtractRequest(job=check_name(job) if job else "", texts=batch)
            with translating(self._no_answer):
                response = self._stub.Extract(request, timeout=self._timeout)
            results += Extraction.decode(batch, response)
            job = response.job
        return results

    def models(self) -> list[ModelInfo]:
        """What the edge serves, in order of job name."""
        with translating(self._no_answer):
            response = self._stub.ListModels(pb.ListModelsRequest(), timeout=self._timeout)
        return [ModelInfo.decode(model) for model in response.models]


def _read(path: Path) -> bytes:
    """No more of it than shows that it is too large."""
    try:
        with path.open("rb") as file:
            return file.read(limits.INPUT_BYTES + 1)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None


def _checked(texts: Iterable[str]) -> list[str]:
    if isinstance(texts, str):
        raise BadInput("extract takes a list of texts: put a single one in brackets")
    listed = list(texts)
    for number, text in enumerate(listed, 1):
        if not isinstance(text, str) or re.search("[\ud800-\udfff]", text):
            raise BadInput(f"text {number} is not a string of valid Unicode: {text!r:.60}")
    requests.check_lengths(listed)
    return listed


def _batches(texts: list[str]) -> Iterator[list[str]]:
    batch: list[str] = []
    characters = 0
    for text in texts:
        if len(batch) == _BATCH_TEXTS or characters + len(text) > _BATCH_CHARACTERS:
            yield batch
            batch, characters = [], 0
        batch.append(text)
        characters += len(text)
    if batch:
        yield batch


def _no_local_answer(state: Path, details: str) -> str:
    if TOO_SLOW in details.lower():
        return f"the edge in {state} did not answer in time: see its log"
    if "permission denied" in details.lower():
        return f"only the user who runs the edge in {state} may use its socket: be that user, or use its site.profile"
    if replica := min(state.glob(f"site-*/{SOCKET}"), default=None):
        return f"no edge is running in {state} itself: did you mean {replica.parent}?"
    return f"no edge is running in {state}: start one with `protofed edge serve`, or check the folder"
