"""Serves site.proto on a Unix socket and, if asked, on a TLS port."""

import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from edge_service.serving.access import Gate, site_token
from edge_service.serving.handlers import SiteHandlers
from edge_service.serving.shelf import Shelf
from edge_service.serving.sockets import SOCKET, socket_target
from edge_service.serving.spool import Spool
from shared import disk
from shared.errors import BadInput
from shared.wire.channel import SITE_OPTIONS
from shared.wire.credentials import Address, Profile
from shared.wire.listening import open_port
from shared.wire.v1.site_pb2_grpc import add_SiteServiceServicer_to_server

log = logging.getLogger(__name__)

_SERVICE = "protofed.v1.SiteService"
_THREADS = 8
_OPEN_CALLS = 128  # gRPC buffers the calls that wait for a thread, so further ones are told to come back
_GRACE_SECONDS = 2


@contextmanager
def serving(shelf: Shelf, state: Path, listen: Address | None, advertise: Address | None) -> Iterator[None]:
    """The caller owns the state folder, so a socket that is already there is a dead edge's."""
    if advertise and not listen:
        raise BadInput("--advertise names the port that --listen opens: give both, or neither")
    spool = Spool(state)
    handlers = SiteHandlers(shelf, spool)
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
    with socket_target(disk.make_folder(private)) as target:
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
    server = _server(handlers, [Gate(token)])
    bound, public = open_port(server, disk.make_folder(state / "tls"), listen, advertise, log=log)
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
