"""Serves site.proto on a Unix socket and, if asked, on a TLS port."""

import hmac
import logging
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from edge_service import monitoring
from edge_service.inputs.folders import IMAGE_SUFFIXES
from edge_service.serving import requests
from edge_service.serving.model_cache import ModelCache
from edge_service.serving.predictor import Spool, guess_suffix, split_name
from edge_service.serving.requests import SOCKET, Kind, socket_target
from protofed import storage
from protofed.errors import BadInput, ProtofedError, cause_of
from protofed.names import printable
from protofed.wire.channel import SITE_OPTIONS, status_code, status_details
from protofed.wire.credentials import Address, Profile, new_token
from protofed.wire.listening import open_port
from protofed.wire.v1 import site_pb2 as pb
from protofed.wire.v1.site_pb2_grpc import SiteServiceServicer, add_SiteServiceServicer_to_server

log = logging.getLogger(__name__)

# The one credential of an edge's TCP port.


def site_token(profile_path: Path) -> str:
    """The token that the plant's applications already have, or a new one if the profile is gone."""
    try:
        return (Profile.read(profile_path).token if profile_path.exists() else "") or new_token()
    except BadInput as error:
        raise BadInput(f"{error}; delete it, and the edge makes a new credential") from None


class TokenInterceptor(grpc.ServerInterceptor):
    def __init__(self, token: str) -> None:
        self._token = token.encode()

    def intercept_service(
        self, continuation: Callable[[grpc.HandlerCallDetails], Any], handler_call_details: grpc.HandlerCallDetails
    ) -> Any:
        is_probe = handler_call_details.method.startswith(f"/{health.SERVICE_NAME}/")  # an orchestrator has no token
        scheme, _, token = str(dict(handler_call_details.invocation_metadata).get("authorization", "")).partition(" ")
        if is_probe or (scheme.lower() == "bearer" and hmac.compare_digest(token.strip().encode(), self._token)):
            return continuation(handler_call_details)
        return grpc.stream_stream_rpc_method_handler(_refuse)  # in this shape it answers before reading a request


def _refuse(requests: object, context: grpc.ServicerContext) -> NoReturn:
    context.abort(
        grpc.StatusCode.UNAUTHENTICATED,
        "the edge does not know this credential: use a copy of the site.profile in its state folder",
    )


# site.proto's calls.


class SiteHandlers(SiteServiceServicer):
    def __init__(self, model_cache: ModelCache, spool: Spool) -> None:
        self._model_cache = model_cache
        self._spool = spool

    def Classify(self, request: pb.ClassifyRequest, context: grpc.ServicerContext) -> pb.ClassifyResponse:
        content, name = request.content, request.file_name[-requests.FILE_NAME_LENGTH :] or "input"
        with _explaining(context):
            requests.check_input(name, len(content))
            stem, suffix = split_name(name)
            is_image = (suffix.lower() or guess_suffix(content, table=False)) in IMAGE_SUFFIXES
            likely = Kind.IMAGES if is_image else Kind.RECORDINGS
            record, served = self._model_cache.find(request.job, [Kind.IMAGES, Kind.RECORDINGS], [likely])
            suffix = suffix or guess_suffix(content, table=record.reads is Kind.RECORDINGS)
            with self._spool.membership(content, suffix) as path, _renaming(path, name) as renamed:
                version, (result,) = served.predict([str(path)])
            response = _classified(record.job, version, result, renamed(result.get("error") or ""))
            if not response.error:
                monitoring.predictions.labels(record.job, "unknown" if response.unknown else "known").inc()
            if response.unknown and not response.error:
                self._model_cache.review(record.job).keep(stem, suffix, content, record.spec.unknown.review_size)
            return response

    def Extract(self, request: pb.ExtractRequest, context: grpc.ServicerContext) -> pb.ExtractResponse:
        texts = list(request.texts)
        with _explaining(context):
            requests.check_call(texts)
            record, served = self._model_cache.find(request.job, [Kind.TEXTS])
            version, results = served.predict(texts)
            monitoring.predictions.labels(record.job, "known").inc(len(texts))
            found = [pb.TextEntities(entities=_messages(pb.FoundEntity, result["entities"])) for result in results]
            return pb.ExtractResponse(job=record.job, version=version, results=found)

    def ListModels(self, request: pb.ListModelsRequest, context: grpc.ServicerContext) -> pb.ListModelsResponse:
        return pb.ListModelsResponse(
            models=[
                pb.ServedModel(
                    job=record.job,
                    version=record.version,
                    model_sha256=record.model_sha256,
                    reads=pb.InputKind.Value(f"INPUT_KIND_{record.reads.name}"),
                    classes=record.classes,
                    standing=record.standing,
                    ended=record.ended,
                )
                for record in self._model_cache.records()
            ]
        )


def _classified(job: str, version: int, result: Mapping[str, Any], error: str) -> pb.ClassifyResponse:
    return pb.ClassifyResponse(
        job=job,
        version=version,
        label=result["label"],
        confidence=result["confidence"],
        unknown=bool(result["unknown"]),
        novelty=result.get("novelty"),
        runners_up=_messages(pb.RunnerUp, result.get("runners_up") or []),
        windows=_messages(pb.WindowClass, result.get("windows") or []),
        error=error,
    )


def _messages(kind: Any, entries: list[Mapping[str, Any]]) -> list[Any]:
    """A plug-in's further keys have no place on the wire."""
    fields = kind.DESCRIPTOR.fields_by_name
    return [kind(**{key: value for key, value in entry.items() if key in fields}) for entry in entries]


@contextmanager
def _renaming(scratch: Path, name: str) -> Iterator[Callable[[str], str]]:
    """Messages speak of the caller's file, not of our copy. Yields the function that does this to a text."""

    def renamed(text: str) -> str:
        spellings = map(str, (scratch.resolve(), scratch.absolute(), scratch, scratch.name))
        return re.sub("|".join(map(re.escape, spellings)), lambda _: name, text) if text else ""

    try:
        yield renamed
    except ProtofedError as error:
        raise type(error)(renamed(str(error))) from None
    except Exception as error:
        log.exception("cannot classify %s", name)
        raise ProtofedError(f"the edge failed on {name}: {renamed(cause_of(error))}; see its log") from None


@contextmanager
def _explaining(context: grpc.ServicerContext) -> Iterator[None]:
    try:
        yield
    except ProtofedError as error:
        context.abort(status_code(error), status_details(printable(str(error))))
    except Exception as error:
        log.exception("cannot answer a request")
        context.abort(grpc.StatusCode.UNKNOWN, f"the edge failed with {type(error).__name__}: see its log")


# Serves site.proto on a Unix socket and, if asked, on a TLS port.

_SERVICE = "protofed.v1.SiteService"
_THREADS = 8
_OPEN_CALLS = 128  # gRPC buffers the calls that wait for a thread, so further ones are told to come back
_GRACE_SECONDS = 2


@contextmanager
def serving(model_cache: ModelCache, state: Path, listen: Address | None, advertise: Address | None) -> Iterator[None]:
    """The caller owns the state folder, so a socket that is already there is a dead edge's."""
    if advertise and not listen:
        raise BadInput("--advertise names the port that --listen opens: give both, or neither")
    spool = Spool(state)
    handlers = SiteHandlers(model_cache, spool)
    # A server each: only the port asks for a credential, and its callers cannot use up the socket's threads.
    with ExitStack() as stack:
        try:
            stack.enter_context(_on_socket(handlers, state, spool.folder))
        except (OSError, RuntimeError) as error:
            cause = error.strerror if isinstance(error, OSError) else "its file system may not hold sockets"
            log.warning("cannot make the socket %s: %s; to predict here, use --listen", state / SOCKET, cause)
        if listen:
            stack.enter_context(_on_port(handlers, state, listen, advertise))
        yield


@contextmanager
def _on_socket(handlers: SiteHandlers, state: Path, private: Path) -> Iterator[None]:
    """It is made in a private folder and then moved, so that there is no moment at which others could connect."""
    server = _server(handlers)
    with socket_target(storage.make_folder(private)) as target:
        server.add_insecure_port(target)
        with _running(server):
            (private / SOCKET).chmod(0o600)
            (private / SOCKET).replace(state / SOCKET)
            try:
                yield
            finally:
                (state / SOCKET).unlink(missing_ok=True)


@contextmanager
def _on_port(handlers: SiteHandlers, state: Path, listen: Address, advertise: Address | None) -> Iterator[None]:
    profile_path = state / "site.profile"
    token = site_token(profile_path)
    server = _server(handlers, [TokenInterceptor(token)])
    bound, public = open_port(server, storage.make_folder(state / "tls"), listen, advertise, log=log)
    with _running(server):
        profile = replace(public, token=token)
        if not profile_path.exists() or Profile.read(profile_path) != profile:  # an edge must start on a full disk too
            profile.write(profile_path)
        log.info("predicting on %s as %s; site profile: %s", bound, public.address, profile_path)
        yield


def _server(handlers: SiteHandlers, interceptors: Sequence[grpc.ServerInterceptor] = ()) -> grpc.Server:
    threads = ThreadPoolExecutor(_THREADS, "site")
    server = grpc.server(threads, None, list(interceptors), SITE_OPTIONS, _OPEN_CALLS)
    add_SiteServiceServicer_to_server(handlers, server)
    checker = health.HealthServicer()
    checker.set(_SERVICE, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(checker, server)
    reflection.enable_server_reflection((_SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME), server)
    return server


@contextmanager
def _running(server: grpc.Server) -> Iterator[None]:
    server.start()
    try:
        yield
    finally:
        server.stop(_GRACE_SECONDS).wait(2 * _GRACE_SECONDS)
