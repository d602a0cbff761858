"""Edges, operators and invites, and the audit log of what they did. Secrets are stored only as hashes."""

import sqlite3
import time
from dataclasses import dataclass
from enum import StrEnum

from cloud_service.store.database import CachedQuery, Records
from protofed import limits
from protofed.errors import AlreadyExists
from protofed.names import natural_order, printable

BEGUN, DONE = "begun", "done"
"""Outcomes in the audit log."""


class Role(StrEnum):
    ADMIN = "admin"
    VIEWER = "viewer"
    EDGE = "edge"


@dataclass(frozen=True)
class Member:
    """An edge or an operator."""

    id: int
    name: str
    role: Role
    token_sha256: str
    joined_at: float
    revoked: bool
    session: int
    device: str
    software_version: str
    withdrawn: bool = False
    replaces: int | None = None
    """The id of the edge whose place this one took."""


@dataclass(frozen=True)
class Invite:
    secret_sha256: str
    name: str
    reusable: bool
    expires_at: float | None
    used: bool = False
    replaces: int | None = None
    """The id of the edge that leaves when this invite is used."""


class Members(Records):
    def __init__(self, connection: sqlite3.Connection) -> None:
        super().__init__(connection)
        self._select = CachedQuery(connection, self._read)

    def _read(self, condition: str, *values: object) -> tuple[Member, ...]:
        rows = self._sql(f"SELECT * FROM members WHERE {condition}", *values)
        return tuple(Member(**{**row, "role": Role(row["role"]), "revoked": bool(row["revoked"])}) for row in rows)

    def get(self, member_id: int) -> Member:
        return self._select("id = ?", member_id)[0]

    def with_token(self, token_sha256: str) -> Member | None:
        return next(iter(self._select("token_sha256 = ?", token_sha256)), None)

    def named(self, name: str) -> Member | None:
        """The unrevoked member with this name. A revoked one's name is free again."""
        return next(iter(self._select("name = ? AND NOT revoked", name)), None)

    def with_role(self, *roles: Role) -> list[Member]:
        members = [member for role in roles for member in self._select("role = ?", role)]
        return sorted(members, key=lambda member: natural_order(member.name))

    def add(self, name: str, role: Role, token_sha256: str, replaces: int | None = None) -> None:
        try:
            query = "INSERT INTO members (name, role, token_sha256, joined_at, replaces) VALUES (?, ?, ?, ?, ?)"
            self._sql(query, name, role, token_sha256, time.time(), replaces)
        except sqlite3.IntegrityError:
            raise AlreadyExists(f"the name {name!r} is taken: choose another, or revoke its holder") from None

    def revoke(self, member: Member) -> None:
        self._sql("UPDATE members SET revoked = 1 WHERE id = ?", member.id)

    def withdraw(self, name: str) -> None:
        """Mark every revoked edge of this name as withdrawn."""
        self._sql("UPDATE members SET withdrawn = 1 WHERE name = ? AND revoked", name)

    def predecessors(self, edge_id: int) -> list[str]:
        """The names of the edges that this one has replaced, in turn, unless another edge has taken them since."""
        names, edge = [], self.get(edge_id)
        while edge.replaces:
            edge = self.get(edge.replaces)
            names.append(edge.name)
        return [name for name in names if (holder := self.named(name)) is None or holder.id == edge_id]

    def open_session(self, edge: Member, device: str, software_version: str) -> Member:
        query = "UPDATE members SET session = session + 1, device = ?, software_version = ? WHERE id = ?"
        self._sql(query, device, software_version, edge.id)
        return self.get(edge.id)

    def set_session(self, edge: Member, session: int) -> Member:
        self._sql("UPDATE members SET session = ? WHERE id = ?", session, edge.id)
        return self.get(edge.id)

    def revoke_invites(self, name: str) -> int:
        """End the invites of this name that could still be used, and say how many there were."""
        query = "DELETE FROM invites WHERE name = ? AND (reusable OR NOT used) AND coalesce(expires_at > ?, TRUE)"
        return self._sql(query, name, time.time()).rowcount

    def add_invite(self, invite: Invite) -> None:
        query = "INSERT INTO invites (secret_sha256, name, reusable, expires_at, replaces) VALUES (?, ?, ?, ?, ?)"
        self._sql(query, invite.secret_sha256, invite.name, invite.reusable, invite.expires_at, invite.replaces)

    def invite(self, secret_sha256: str) -> Invite | None:
        row = self._sql("SELECT * FROM invites WHERE secret_sha256 = ?", secret_sha256).fetchone()
        return Invite(**row) if row else None

    def use_invite(self, invite: Invite) -> None:
        self._sql("UPDATE invites SET used = 1 WHERE secret_sha256 = ?", invite.secret_sha256)


@dataclass(frozen=True)
class AuditEntry:
    id: int
    time: float
    actor: str
    address: str
    action: str
    subject: str
    outcome: str


class Audit(Records):
    """The audit log. Retention never touches it."""

    def add(self, action: str, subject: str = "", *, actor: str = "", address: str = "", outcome: str = DONE) -> int:
        """Add an entry, and return its id."""
        values = (time.time(), actor, address, action, _text(subject), _text(outcome))
        return self._sql("INSERT INTO audit VALUES (NULL, ?, ?, ?, ?, ?, ?)", *values).lastrowid or 0

    def conclude(self, entry_id: int, subject: str, outcome: str) -> None:
        self._sql("UPDATE audit SET subject = ?, outcome = ? WHERE id = ?", _text(subject), _text(outcome), entry_id)

    def page(self, before: int, most: int) -> list[AuditEntry]:
        """The entries with an id below `before`, newest first. With 0, from the newest of all."""
        below = before if 0 < before < 2**63 else 2**63 - 1
        rows = self._sql("SELECT * FROM audit WHERE id < ? ORDER BY id DESC LIMIT ?", below, most)
        return [AuditEntry(**row) for row in rows]


def _text(text: str) -> str:
    return printable(text[: limits.REASON_LENGTH])
