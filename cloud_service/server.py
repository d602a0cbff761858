"""Starts the cloud on its one TLS port, and stops it cleanly."""

import asyncio
import logging
import signal
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from pathlib import Path

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from cloud_service.cloud import Cloud
from cloud_service.rpc.access import Gate
from cloud_service.rpc.federation import FederationHandlers
from cloud_service.rpc.ops import OpsHandlers
from cloud_service.security.authority import Authority
from cloud_service.store.store import Store
from shared import disk
from shared.errors import ProtofedError
from shared.wire.channel import SERVER_OPTIONS
from shared.wire.credentials import Address, Profile
from shared.wire.v1 import federation_pb2_grpc, ops_pb2_grpc

log = logging.getLogger(__name__)

_SERVICES = ("protofed.v1.FederationService", "protofed.v1.OpsService")
_EVERY_INTERFACE = ("0.0.0.0", "::")
_GRACE_SECONDS = 2


@dataclass(frozen=True)
class CloudOptions:
    state: Path
    listen: Address
    advertise: Address | None = None
    extra_hosts: Sequence[str] = ()
    admin_profile: Path | None = None

    @property
    def public_host(self) -> str:
        if self.advertise:
            return self.advertise.host
        return socket.gethostname() if self.listen.host in _EVERY_INTERFACE else self.listen.host

    @property
    def certified_hosts(self) -> set[str]:
        hosts = {"localhost", "127.0.0.1", "::1", socket.gethostname(), self.listen.host, self.public_host}
        return {*hosts, *self.extra_hosts}.difference(_EVERY_INTERFACE)


def serve(options: CloudOptions) -> None:
    """Run until SIGTERM or SIGINT."""

    async def run() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        async with running(options):
            await stop.wait()
        log.info("stopped")

    asyncio.run(run())


@asynccontextmanager
async def running(options: CloudOptions) -> AsyncIterator[None]:
    with disk.own_folder(options.state), closing(Store(options.state)) as store:
        cloud = Cloud(store)
        authority = Authority.open(options.state)
        server = grpc.aio.server(interceptors=[Gate(cloud.roster)], options=SERVER_OPTIONS)
        port = _bind(server, options.listen, grpc.ssl_server_credentials([authority.issue(options.certified_hosts)]))
        address = options.advertise or Address(options.public_host, port)
        public = Profile(str(address), authority.certificate_pem, token="")

        federation_pb2_grpc.add_FederationServiceServicer_to_server(FederationHandlers(cloud), server)
        ops_pb2_grpc.add_OpsServiceServicer_to_server(OpsHandlers(cloud, public), server)
        await _add_standard_services(server)

        cloud.driver.start()
        await server.start()
        try:
            profile_path = options.admin_profile or options.state / "admin.profile"
            cloud.roster.write_admin_profile(profile_path, public)
            log.info(
                "listening on %s as %s; admin profile: %s", Address(options.listen.host, port), address, profile_path
            )
            yield
        finally:
            cloud.signals.stop()
            await server.stop(_GRACE_SECONDS)
            await cloud.driver.stop()


async def _add_standard_services(server: grpc.aio.Server) -> None:
    checker = health.aio.HealthServicer()
    for service in _SERVICES:
        await checker.set(service, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(checker, server)
    reflection.enable_server_reflection((*_SERVICES, health.SERVICE_NAME, reflection.SERVICE_NAME), server)


def _bind(server: grpc.aio.Server, address: Address, credentials: grpc.ServerCredentials) -> int:
    try:
        # gRPC does not say why it cannot bind, and a plain socket does.
        family, _, _, _, target = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)[0]
        with socket.socket(family) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind(target)
        return server.add_secure_port(str(address), credentials)
    except (OSError, RuntimeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not available"
        raise ProtofedError(f"cannot listen on {address}: {cause}; choose another with --listen") from None
