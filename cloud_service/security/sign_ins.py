"""Counts failed sign-ins by address."""

import logging
import time
from collections import Counter

from shared import limits

log = logging.getLogger(__name__)

_MINUTE = 60


class SignIns:
    def __init__(self) -> None:
        self.failures = 0
        self._recent: Counter[str] = Counter()
        self._since = time.monotonic()

    def fail(self, address: str, cause: str) -> None:
        """Only a minute's first failure and the one at the limit are logged, so that nobody can fill the disk."""
        count = self._count(address) + 1
        self._recent[address] = count
        self.failures += 1
        if count == 1:
            log.warning("a sign-in from %s failed: %s", address, cause)
        elif count == limits.FAILED_SIGN_INS_A_MINUTE:
            log.warning("%s", self.objection(address))

    def objection(self, address: str) -> str:
        """Empty unless the address is at the limit."""
        if self._count(address) < limits.FAILED_SIGN_INS_A_MINUTE:
            return ""
        return f"{address} is at the limit of {limits.FAILED_SIGN_INS_A_MINUTE} failed sign-ins a minute"

    def _count(self, address: str) -> int:
        if time.monotonic() - self._since > _MINUTE:
            self._recent, self._since = Counter(), time.monotonic()
        return self._recent[address]
