"""Starts the cloud on its TLS port, with its dashboard and metrics if they are wanted, and stops it cleanly."""

import asyncio
import logging
import signal
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import dataclass
from pathlib import Path

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from cloud_service.cloud import Cloud
from cloud_service.metrics import CloudMetrics
from cloud_service.reports.dashboard_access import BrowserSessions, DashboardAddress
from cloud_service.rpc.access import AccessHandlers, AccessInterceptor
from cloud_service.rpc.federation import FederationHandlers, Framer
from cloud_service.rpc.ops import OpsHandlers
from cloud_service.store.store import Store
from protofed import allocator, storage
from protofed.wire.channel import SERVER_OPTIONS
from protofed.wire.credentials import Address, Profile
from protofed.wire.listening import certificate_for, exposing, open_port
from protofed.wire.tls import Authority, CertificateFiles
from protofed.wire.v1 import access_pb2_grpc, federation_pb2_grpc, ops_pb2_grpc

log = logging.getLogger(__name__)

_SERVICES = ("protofed.v1.AccessService", "protofed.v1.FederationService", "protofed.v1.OpsService")
_GRACE_SECONDS = 2


@dataclass(frozen=True)
class CloudOptions:
    state: Path
    listen: Address
    advertise: Address | None = None
    extra_hosts: Sequence[str] = ()
    admin_profile: Path | None = None
    certificate: CertificateFiles | None = None
    other_cas: str = ""
    """What invites and profiles trust beside the cloud's own CA."""
    metrics: Address | None = None
    dashboard: DashboardAddress | None = None


def serve(options: CloudOptions) -> None:
    """Run until SIGTERM or SIGINT."""

    async def run() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        async with running(options):
            await stop.wait()
        log.info("stopped")

    allocator.keep_freed_blocks(megabytes=32, one_heap=True)
    asyncio.run(run())


@asynccontextmanager
async def running(options: CloudOptions) -> AsyncIterator[None]:
    async with AsyncExitStack() as stack:
        stack.enter_context(storage.own_folder(options.state))
        cloud = Cloud(stack.enter_context(closing(Store(options.state))))
        stack.enter_context(exposing(options.metrics, CloudMetrics(cloud)))
        server = grpc.aio.server(interceptors=[AccessInterceptor(cloud.auth), Framer()], options=SERVER_OPTIONS)
        bound, public = open_port(
            server,
            options.state,
            options.listen,
            options.advertise,
            options.extra_hosts,
            log=log,
            files=options.certificate,
            other_cas=options.other_cas,
        )
        sessions = await _open_dashboard(stack, cloud, options, public)

        access_pb2_grpc.add_AccessServiceServicer_to_server(AccessHandlers(cloud.auth), server)
        federation_pb2_grpc.add_FederationServiceServicer_to_server(FederationHandlers(cloud), server)
        ops_pb2_grpc.add_OpsServiceServicer_to_server(OpsHandlers(cloud, public, sessions), server)
        await _add_standard_services(server)

        await cloud.coordinator.start()
        await server.start()
        try:
            profile_path = options.admin_profile or options.state / "admin.profile"
            cloud.auth.write_admin_profile(profile_path, public)
            log.info("listening on %s as %s; admin profile: %s", bound, public.address, profile_path)
            yield
        finally:
            cloud.signals.stop()
            await server.stop(_GRACE_SECONDS)
            await cloud.coordinator.stop()


async def _open_dashboard(
    stack: AsyncExitStack, cloud: Cloud, options: CloudOptions, public: Profile
) -> BrowserSessions | None:
    if (address := options.dashboard) is None:
        return None
    from cloud_service.reports.dashboard import serving  # only now, as the HTTP library is slow to import

    host, certificate = address.host(Address.parse(public.address).host), None
    if address.encrypted:
        authority, names = Authority.open(options.state), [host, *options.extra_hosts]
        certificate = certificate_for(names, address.listen, authority, options.certificate, public.ca_certificate, log)
    return await stack.enter_async_context(serving(cloud, address, host, certificate))


async def _add_standard_services(server: grpc.aio.Server) -> None:
    checker = health.aio.HealthServicer()
    for service in _SERVICES:
        await checker.set(service, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(checker, server)
    reflection.enable_server_reflection((*_SERVICES, health.SERVICE_NAME, reflection.SERVICE_NAME), server)
