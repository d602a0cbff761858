"""Who may see the dashboard. A browser trades a credential, or a link's ticket, for a pass that is good for no more."""

import time

from cloud_service.cloud import Cloud
from cloud_service.security.roster import unrevoked
from cloud_service.store.members import Member, Role
from shared import limits
from shared.errors import Forbidden, Unauthenticated
from shared.wire.credentials import new_token, token_hash

TICKET_SECONDS = 10 * 60
_IDLE_SECONDS = 12 * 3600


class _Secrets:
    """Hashes, each with its operator's id and its end. They are kept in memory only."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._held: dict[str, tuple[int, float]] = {}

    def grant(self, operator: int) -> str:
        own = [key for key, (holder, _) in self._held.items() if holder == operator]
        if len(own) >= limits.DASHBOARD_PASSES:
            del self._held[own[0]]
        self.keep(secret := new_token(), operator)
        return secret

    def keep(self, secret: str, operator: int) -> None:
        self._held[token_hash(secret)] = (operator, time.monotonic() + self._seconds)

    def take(self, secret: str) -> int | None:
        operator, end = self._held.pop(token_hash(secret), (None, 0.0))
        return operator if time.monotonic() < end else None


class Passes:
    def __init__(self, cloud: Cloud) -> None:
        self.url = ""
        """The dashboard's, once it is listening."""
        self._roster = cloud.roster
        self._members = cloud.store.members
        self._tickets = _Secrets(TICKET_SECONDS)
        self._passes = _Secrets(_IDLE_SECONDS)

    def link(self, operator: Member) -> str:
        """The ticket is in the fragment, which a browser sends to no server, so it reaches no proxy's log."""
        return f"{self.url}#ticket={self._tickets.grant(operator.id)}"

    def sign_in(self, secret: str, address: str) -> str:
        if (holder := self._tickets.take(secret)) is not None:
            return self._passes.grant(_entitled(self._members.get(holder)).id)
        if self._roster.knows(secret):
            return self._passes.grant(_entitled(self._roster.authenticate(secret)).id)
        raise self._failure(address, "the cloud does not know this credential, or the link is used or expired")

    def holder(self, secret: str, address: str) -> Member:
        """Read from the records each time, so that a revocation takes effect at once."""
        if (holder := self._passes.take(secret)) is None:
            raise self._failure(address, "the sign-in has ended, as it does when the cloud restarts")
        operator = _entitled(self._members.get(holder))
        self._passes.keep(secret, holder)
        return operator

    def sign_out(self, secret: str) -> None:
        self._passes.take(secret)

    def _failure(self, address: str, cause: str) -> Unauthenticated:
        """It counts with the failed calls. As there, a good credential works whatever the count."""
        if not (objection := self._roster.sign_ins.objection(address)):
            self._roster.sign_ins.fail(address, cause)
        return Unauthenticated(objection or cause)


def _entitled(member: Member) -> Member:
    if unrevoked(member).role is Role.EDGE:
        raise Forbidden(f"{member.name} is an edge, and the dashboard is for viewers and admins")
    return member
