"""The CAs that a profile trusts.

Its `ca_certificate` ends with the service's own CA, which also says which service it is. Before that may stand the
operator's CAs, or a line that stands for the machine's. PEM readers skip such a line, so the format stays the same.
"""

import ssl
from contextlib import suppress
from pathlib import Path

SYSTEM_ROOTS = "system roots\n"
_BEGIN = "-----BEGIN CERTIFICATE-----"


def roots(trusted: str) -> str:
    """As PEM."""
    if not trusted.startswith(SYSTEM_ROOTS):
        return trusted
    context = ssl.create_default_context()
    if folder := ssl.get_default_verify_paths().capath:  # OpenSSL reads these only on demand, and they may be all
        for path in Path(folder).glob("*.[0-9]"):
            with suppress(OSError):
                context.load_verify_locations(path)
    system = context.get_ca_certs(binary_form=True)
    return "".join(map(ssl.DER_cert_to_PEM_cert, system)) + trusted.removeprefix(SYSTEM_ROOTS)


def same_service(trusted: str, other: str) -> bool:
    return trusted.rpartition(_BEGIN)[2] == other.rpartition(_BEGIN)[2]


def verifier(trusted: str) -> ssl.SSLContext:
    """Judges a certificate as a channel would, and says why it refuses one."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # the default context is stricter than gRPC from Python 3.13
    context.load_verify_locations(cadata=roots(trusted))
    return context
