"""A service's Prometheus endpoint."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
from prometheus_client.registry import Collector

from shared.errors import ProtofedError
from shared.wire.credentials import Address

log = logging.getLogger(__name__)


@contextmanager
def exposing(address: Address | None, *collectors: Collector) -> Iterator[None]:
    """Without an address, nothing listens."""
    if address is None:
        yield
        return
    registry = CollectorRegistry()
    for collector in (ProcessCollector(registry=None), *collectors):
        registry.register(collector)
    try:
        server, _ = start_http_server(address.port, address.host, registry)
    except OSError as error:
        raise ProtofedError(f"cannot serve metrics on {address}: {error.strerror}") from None
    log.info("metrics: http://%s/metrics", Address(address.host, server.server_port))
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()
