"""What a check comes to."""

from dataclasses import dataclass
from enum import StrEnum

PATIENCE_SECONDS = 10.0
"""For each step that waits on the network."""


class Check(StrEnum):
    DNS = "dns"
    PROXY = "proxy"
    PORT = "port"
    CERTIFICATE = "certificate"
    CLOCK = "clock"
    CREDENTIAL = "credential"


class Verdict(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class Finding:
    check: Check
    verdict: Verdict
    detail: str
    advice: str = ""


class Obstacle(Exception):
    """A failure past which nothing can be checked."""

    def __init__(self, check: Check, detail: str, advice: str) -> None:
        self.finding = Finding(check, Verdict.FAILED, detail, advice)
