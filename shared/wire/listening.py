"""Opens a service's TLS port, with a certificate for every name that it may be called by."""

import logging
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import grpc

from shared.errors import ProtofedError
from shared.wire.credentials import Address, Profile
from shared.wire.tls.authority import Authority
from shared.wire.tls.issued import IssuedCertificate
from shared.wire.tls.supplied import CertificateFiles, SuppliedCertificate

EVERY_INTERFACE = ("0.0.0.0", "::")

Certificate = IssuedCertificate | SuppliedCertificate


def open_port(
    server: grpc.Server | grpc.aio.Server,
    ca_folder: Path,
    listen: Address,
    advertise: Address | None,
    extra_hosts: Sequence[str] = (),
    *,
    log: logging.Logger,
    files: CertificateFiles | None = None,
    other_cas: str = "",
) -> tuple[Address, Profile]:
    """Where the server now listens, and a profile without a token that tells callers how to reach it.

    The certificate is that in `files`, or else one from the folder's CA. The profile trusts `other_cas` and that CA.
    """
    authority = Authority.open(ca_folder)
    trusted = other_cas + authority.certificate_pem
    given = [advertise.host if advertise else own_host(listen), *extra_hosts]
    port = _bind(server, listen, _credentials(certificate_for(given, listen, authority, files, trusted, log)))
    return Address(listen.host, port), Profile(str(advertise or Address(own_host(listen), port)), trusted, token="")


def own_host(listen: Address) -> str:
    return socket.gethostname() if listen.host in EVERY_INTERFACE else listen.host


def certificate_for(
    given: Sequence[str],
    listen: Address,
    authority: Authority,
    files: CertificateFiles | None,
    trusted: str,
    log: logging.Logger,
) -> Certificate:
    """The one in `files`, which must cover the `given` names. Or else a new one, which covers this machine's too."""
    if files:
        return SuppliedCertificate(files, trusted, given, log)
    hosts = {"localhost", "127.0.0.1", "::1", socket.gethostname(), own_host(listen), *given}
    return IssuedCertificate(authority, hosts.difference(EVERY_INTERFACE), log)


def _credentials(certificate: Certificate) -> grpc.ServerCredentials:
    """gRPC asks for news before each handshake, one at a time, so nothing needs a timer or a lock."""

    def configuration() -> grpc.ServerCertificateConfiguration:
        return grpc.ssl_server_certificate_configuration([certificate.pair])

    def news() -> Any:  # the type stubs leave out that None means no change
        return configuration() if certificate.refresh() else None

    return grpc.dynamic_ssl_server_credentials(configuration(), news)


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
