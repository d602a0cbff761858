"""Asks a running edge for predictions. It imports no torch. docs/python-api.md is its manual."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Self

import grpc

from edge_service.serving import requests
from edge_service.serving.model_info import ModelInfo
from edge_service.serving.requests import SOCKET, socket_target
from edge_service.serving.results import (
    Classification,
    Departure,
    Entity,
    Event,
    Extraction,
    Link,
    Region,
    RunnerUp,
    Series,
    Window,
)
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

__all__ = [
    "TIMEOUT_SECONDS",
    "Classification",
    "Departure",
    "Entity",
    "Event",
    "Extraction",
    "Link",
    "ModelInfo",
    "Region",
    "RunnerUp",
    "Series",
    "SiteClient",
    "Window",
]

TIMEOUT_SECONDS = 300.0
"""Long, as the first request for an ended job loads its encoder, and may wait for a training step to do so."""

# Well below what a call may hold, so that other callers get their turn in between.
_BATCH_TEXTS, _BATCH_CHARACTERS = 256, limits.TEXT_LENGTH
_SIGNS_OF_HTTP = ("wrong_version_number", "selected alpn")  # on a plain port, and on one with TLS
_PORT_CAUSES = {
    NO_LISTENER: "nothing is listening there; is `protofed edge serve` running with --listen?",
    **dict.fromkeys(_SIGNS_OF_HTTP, "that is its HTTP port, and this needs gRPC; start the edge with --listen too"),
    WRONG_NAME: "its certificate does not cover that name; start the edge with --advertise",
    WRONG_CA: "its certificate is not from the CA in this profile; copy the edge's site.profile again",
}


class SiteClient:
    """A connection to an edge, which `local` or `remote` opens.

    Threads may share one, and it outlives a restart of the edge. A call that fails raises a ProtofedError.
    """

    def __init__(self, channel: grpc.Channel, no_answer: Callable[[str], str], timeout: float) -> None:
        self._stub = SiteServiceStub(channel)
        self._no_answer = no_answer
        self._timeout = timeout
        self._resources = ExitStack()
        self._resources.enter_context(channel)

    @classmethod
    def local(cls, state: str | os.PathLike[str], *, timeout: float = TIMEOUT_SECONDS) -> Self:
        """Connect through the socket in an edge's state folder. `timeout` is for each call, in seconds."""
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
        """Connect over TLS, with a copy of the site.profile that `edge serve --listen` writes."""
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
        self, source: str | os.PathLike[str] | bytes, job: str | None = None, *, name: str = "", trial: bool = False
    ) -> Classification:
        """The class of a file, such as an image or a recording. Give its path, or its bytes with an optional `name`.

        A `trial` only tests the model: the edge does not keep it for review, and does not count it.
        """
        if isinstance(source, bytes | bytearray | memoryview):
            name, content = name or "input", bytes(source)
        else:
            name, content = name or os.fspath(source), _read(Path(source))
        requests.check_input(name, len(content))
        request = pb.ClassifyRequest(
            job=check_name(job) if job else "", file_name=_sendable(name), content=content, trial=trial
        )
        with translating(self._no_answer):
            return Classification.decode(name, self._stub.Classify(request, timeout=self._timeout))

    def extract(self, texts: Iterable[str], job: str | None = None, *, trial: bool = False) -> list[Extraction]:
        """The entities of any number of texts, in order. All come from one job, but a new version may take over."""
        checked, results = _checked(texts), []
        for batch in _batches(checked):
            request = pb.ExtractRequest(job=check_name(job) if job else "", texts=batch, trial=trial)
            with translating(self._no_answer):
                response = self._stub.Extract(request, timeout=self._timeout)
            results += Extraction.decode(batch, response)
            job = response.job
        return results

    def report_event(self, event: Event, name: str, job: str | None = None, *, ended: bool) -> None:
        """Have the edge publish an event that has begun or ended in the log `name`, as `predict --follow` does."""
        request = pb.ReportEventRequest(
            job=check_name(job) if job else "", file_name=_sendable(name), ended=ended, event=event.encode()
        )
        with translating(self._no_answer):
            self._stub.ReportEvent(request, timeout=self._timeout)

    def models(self) -> list[ModelInfo]:
        """What the edge serves, in order of job name."""
        with translating(self._no_answer):
            response = self._stub.ListModels(pb.ListModelsRequest(), timeout=self._timeout)
        return [ModelInfo.decode(model) for model in response.models]


def _sendable(name: str) -> str:
    return name[-requests.FILE_NAME_LENGTH :].encode(errors="replace").decode()  # a path need not be UTF-8


def _read(path: Path) -> bytes:
    """The file's bytes, but no more of them than shows that it is too large."""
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
