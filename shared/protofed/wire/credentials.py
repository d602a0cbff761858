"""Tokens, invites and profiles: all that one needs to reach a cloud, trust it, and be known to it."""

import base64
import hashlib
import json
import re
import secrets
import ssl
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from protofed import limits, storage
from protofed.errors import BadInput

PROFILE_FORMAT = 1
_INVITE_PREFIX = "protofed1_"
SYSTEM_ROOTS = "system roots\n"
"""In a profile's `ca_certificate`, this line stands for the machine's own CAs. PEM readers skip it."""
_BEGIN = "-----BEGIN CERTIFICATE-----"


def new_token() -> str:
    return secrets.token_urlsafe(32)


def token_hash(token: str) -> str:
    """What the cloud stores. Tokens are random, so a slow hash would add nothing."""
    return hashlib.sha256(token.encode()).hexdigest()


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9_.-]+)):([0-9]{1,5})", text.strip())
        if not match or int(match[3]) > 65535:
            raise BadInput(f"{text!r} is not an address: expected HOST:PORT, such as cloud.example.com:7443")
        return cls(match[1] or match[2], int(match[3]))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True)
class Profile:
    """Where a cloud is, how to recognise it, and a secret to show it. An invite is a profile in one string."""

    address: str
    ca_certificate: str
    """The CAs to trust, as PEM: the operator's or `SYSTEM_ROOTS`, if any, and last the service's own."""
    token: str = field(repr=False)

    def __post_init__(self) -> None:
        if not all(isinstance(value, str) and value.isascii() for value in vars(self).values()):
            raise TypeError("a profile holds ASCII text")
        Address.parse(self.address)

    def write(self, path: Path) -> None:
        storage.write_document(path, PROFILE_FORMAT, asdict(self), secret=True)

    @classmethod
    def read(cls, path: Path) -> Self:
        fields = storage.read_document(path, PROFILE_FORMAT, "profile", limits.PROFILE_BYTES)
        try:
            return cls(**fields)
        except (TypeError, BadInput):
            raise BadInput(f"{path} is not a protofed profile, or is damaged") from None

    def as_invite(self) -> str:
        return _INVITE_PREFIX + base64.urlsafe_b64encode(json.dumps(asdict(self)).encode()).decode().rstrip("=")

    @classmethod
    def from_invite(cls, text: str) -> Self:
        text = "".join(text.split())  # mail programs wrap long lines
        if not text.startswith(_INVITE_PREFIX):
            raise BadInput(f"this is not an invite: `protofed invite NAME` prints one, starting with {_INVITE_PREFIX}")
        try:
            return cls(**json.loads(base64.urlsafe_b64decode(text.removeprefix(_INVITE_PREFIX) + "==")))
        except (ValueError, TypeError, RecursionError, BadInput):
            raise BadInput("the invite is cut short or damaged: copy all of it") from None


def trusted_roots(trusted: str) -> str:
    """A profile's `ca_certificate` as plain PEM, with the machine's CAs in place of `SYSTEM_ROOTS`."""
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
    """Whether two profiles' lists of CAs end with the same one, which identifies the service."""
    return trusted.rpartition(_BEGIN)[2] == other.rpartition(_BEGIN)[2]


def verifier(trusted: str) -> ssl.SSLContext:
    """A TLS context that judges a certificate as a channel would. Unlike gRPC, it says why it refuses one."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # the default context is stricter than gRPC from Python 3.13
    context.load_verify_locations(cadata=trusted_roots(trusted))
    return context
