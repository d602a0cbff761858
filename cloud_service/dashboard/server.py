"""Opens the dashboard's port, on the cloud's event loop."""

import logging
import ssl
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import lru_cache

from aiohttp import web
from aiohttp.http import HttpProcessingError

from cloud_service.cloud import Cloud
from cloud_service.dashboard.address import DashboardAddress
from cloud_service.dashboard.handlers import Handlers
from cloud_service.dashboard.passes import Passes
from shared.errors import ProtofedError
from shared.wire.listening import Certificate

log = logging.getLogger(__name__)
# Or anyone could write tracebacks to the log, by sending what is not HTTP.
log.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError)))

_GRACE_SECONDS = 1
_IDLE_SECONDS = 75


@asynccontextmanager
async def serving(
    cloud: Cloud, address: DashboardAddress, host: str, certificate: Certificate | None
) -> AsyncIterator[Passes]:
    """`host` is the name that browsers use."""
    passes, listen = Passes(cloud), address.listen
    runner = web.AppRunner(
        Handlers(cloud, passes).application(),
        logger=log,
        access_log=None,
        shutdown_timeout=_GRACE_SECONDS,
        keepalive_timeout=_IDLE_SECONDS,
    )
    await runner.setup()
    try:
        context = tls_context(certificate) if certificate else None
        try:
            await web.TCPSite(runner, listen.host, listen.port, ssl_context=context).start()
        except OSError as error:
            raise ProtofedError(f"cannot serve the dashboard on {listen}: {error.strerror}") from None
        passes.url = address.public_url(host, runner.addresses[0][1])
        log.info("dashboard: %s; `protofed dashboard` prints a link that signs in", passes.url)
        if address.exposed and not certificate:
            log.info("%s speaks plain HTTP: let only a TLS proxy or a mapping to loopback reach it", listen)
        yield passes
    finally:
        await runner.cleanup()


def tls_context(certificate: Certificate) -> ssl.SSLContext:
    """Like the gRPC port, it looks for a renewed certificate before each handshake."""

    def renew(connection: ssl.SSLObject | ssl.SSLSocket, *_: object) -> None:
        certificate.refresh()
        connection.context = _context(certificate.pair)

    context = _context(certificate.pair)
    context.sni_callback = renew
    return context


@lru_cache(maxsize=1)
def _context(pair: tuple[bytes, bytes]) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.NamedTemporaryFile() as file:  # the module reads keys only from files, and this one is owner-only
        file.write(b"".join(pair))
        file.flush()
        context.load_cert_chain(file.name)
    return context
