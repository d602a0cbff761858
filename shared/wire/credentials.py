"""Tokens, invites and profiles: all that one needs to reach a cloud and be known to it."""

import base64
import hashlib
import json
import re
import secrets
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from shared import disk, limits
from shared.errors import BadInput

PROFILE_FORMAT = 1
_INVITE_PREFIX = "protofed1_"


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
    token: str = field(repr=False)

    def __post_init__(self) -> None:
        if not all(isinstance(value, str) and value.isascii() for value in vars(self).values()):
            raise TypeError("a profile holds ASCII text")
        Address.parse(self.address)

    def write(self, path: Path) -> None:
        disk.write_document(path, PROFILE_FORMAT, asdict(self), secret=True)

    @classmethod
    def read(cls, path: Path) -> Self:
        fields = disk.read_document(path, PROFILE_FORMAT, "profile", limits.PROFILE_BYTES)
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
