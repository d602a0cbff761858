"""Opens a service's TLS port, with a certificate for every name that it may be called by."""

import socket
from collections.abc import Sequence
from pathlib import Path

import grpc

from shared.errors import ProtofedError
from shared.wire.authority import Authority
from shared.wire.credentials import Address, Profile

_EVERY_INTERFACE = ("0.0.0.0", "::")


def open_port(
    server: grpc.Server | grpc.aio.Server,
    ca_folder: Path,
    listen: Address,
    advertise: Address | None,
    extra_hosts: Sequence[str] = (),
) -> tuple[Address, Profile]:
    """Where the server now listens, and a profile without a token that tells callers how to reach it."""
    authority = Authority.open(ca_folder)
    own_host = socket.gethostname() if listen.host in _EVERY_INTERFACE else listen.host
    hosts = {"localhost", "127.0.0.1", "::1", socket.gethostname(), own_host, (advertise or listen).host, *extra_hosts}
    port = _bind(server, listen, grpc.ssl_server_credentials([authority.issue(hosts.difference(_EVERY_INTERFACE))]))
    public = Profile(str(advertise or Address(own_host, port)), authority.certificate_pem, token="")
    return Address(listen.host, port), public


def _bind(server: grpc.Server | grpc.aio.Server, address: Address, credentials: grpc.ServerCredentials) -> int:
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
