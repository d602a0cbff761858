"""Which cloud to examine, and with which secrets. Nothing is locked or written, as an edge may be running."""

from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import Self

from shared.errors import BadInput
from shared.wire.credentials import Address, Profile
from shared.wire.tls import trust


class Holder(StrEnum):
    EDGE = "edge"
    INVITE = "invite"
    OPERATOR = "operator"


@dataclass(frozen=True)
class Subject:
    profile: Profile
    holder: Holder
    invite_secret: str = field(default="", repr=False)
    """What the edge would enrol with, if the cloud does not know its credential."""

    @classmethod
    def of_edge(cls, state: Path | None, invite: Profile | None) -> Self:
        """What `edge serve` would use, given the same."""
        path = state / "edge.profile" if state else None
        if path is None or not path.exists():
            if invite is None:
                raise BadInput(_nothing_in(state))
            return cls(invite, Holder.INVITE)
        stored = Profile.read(path)
        if invite is None:
            return cls(stored, Holder.EDGE)
        if not trust.same_service(stored.ca_certificate, invite.ca_certificate):
            raise BadInput(f"the invite is from another cloud than this edge's: to join it, delete {path}")
        return cls(replace(invite, token=stored.token), Holder.EDGE, invite.token)

    def at(self, address: Address) -> Self:
        return replace(self, profile=replace(self.profile, address=str(address)))


def _nothing_in(state: Path | None) -> str:
    if state is None:
        return "no cloud is named: pass an edge's --state DIR, an --invite-file FILE or a --profile FILE"
    if replica := min(state.glob("site-*/edge.profile"), default=None):
        return f"no edge has enrolled in {state} itself: did you mean {replica.parent}?"
    return f"no edge has enrolled in {state}: check the folder, or pass its invite with --invite-file"
