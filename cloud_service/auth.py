"""Who gets in: invites, enrolment, sessions and revocation."""

import itertools
import logging
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

from cloud_service.rounds.control import JobControl
from cloud_service.rounds.presence import Signals
from cloud_service.store.members import Invite, Member, Role
from cloud_service.store.store import Store
from protofed import limits
from protofed.errors import AlreadyExists, BadInput, Fenced, Forbidden, NotFound, Unauthenticated, suggestion
from protofed.names import check_name, printable
from protofed.wire.credentials import Profile, new_token, token_hash

log = logging.getLogger(__name__)

_FIRST_ADMIN = "admin"
_SHORTEST_TOKEN = 32
_MOST_SESSIONS_LOST = 1_000_000  # by a restore from a backup


class FailedSignIns:
    """Counts each address's failed sign-ins, a minute at a time."""

    def __init__(self) -> None:
        self.total = 0
        self._counts: Counter[str] = Counter()
        self._minute_ends_at = 0.0

    def add(self, address: str, cause: str) -> None:
        """Count a failure. Only a minute's first and the one at the limit are logged, so nobody can fill the disk."""
        if time.monotonic() > self._minute_ends_at:
            self._counts, self._minute_ends_at = Counter(), time.monotonic() + 60
        self._counts[address] += 1
        self.total += 1
        if self._counts[address] == 1:
            log.warning("a sign-in from %s failed: %s", address, cause)
        elif self._counts[address] == limits.FAILED_SIGN_INS_A_MINUTE:
            log.warning("%s", self.refusal(address))

    def refusal(self, address: str) -> str:
        """Why the address may not try again yet. Empty if it may."""
        if time.monotonic() > self._minute_ends_at or self._counts[address] < limits.FAILED_SIGN_INS_A_MINUTE:
            return ""
        return f"{address} is at the limit of {limits.FAILED_SIGN_INS_A_MINUTE} failed sign-ins a minute"


class Auth:
    """Checks credentials, and makes and ends them."""

    def __init__(self, store: Store, control: JobControl, signals: Signals) -> None:
        self.failed_sign_ins = FailedSignIns()
        self.audit = store.audit
        self._control = control
        self._store = store
        self._members = store.members
        self._signals = signals

    def write_admin_profile(self, path: Path, public: Profile) -> None:
        """Write the first admin's profile. If the file is gone, it gets a new credential: that is the way back in."""
        token = Profile.read(path).token if path.exists() else ""
        admin = self._members.named(_FIRST_ADMIN)
        if admin is None or admin.token_sha256 != token_hash(token):
            token = new_token()
            with self._store.transaction():
                if admin:
                    self._members.revoke(admin)
                self._members.add(_FIRST_ADMIN, Role.ADMIN, token_hash(token))
                self.audit.add("ReplaceAdmin" if admin else "CreateAdmin", _FIRST_ADMIN)
        replace(public, token=token).write(path)

    def authenticate(self, token: str) -> Member:
        if not token:
            raise Unauthenticated("the call has no credential: send 'authorization: Bearer TOKEN'")
        member = self._members.with_token(token_hash(token))
        if member is None:
            raise Unauthenticated("the cloud does not know this credential")
        return require_unrevoked(member)

    def knows(self, token: str) -> bool:
        """Whether this is, or was, someone's credential."""
        return self._members.with_token(token_hash(token)) is not None

    def identify(self, secret: str) -> tuple[str, str]:
        """The name and the role that a credential or an invite's secret stands for."""
        if invite := self._members.invite(token_hash(secret)):
            return _require_usable(invite).name, "invite"
        member = self.authenticate(secret)
        return member.name, member.role

    def invite(self, name: str, *, reusable: bool, valid_seconds: int, replaces: str = "") -> str:
        """Make an invite, and return its secret."""
        check_name(name)
        old = self._named(replaces, "edge", Role.EDGE) if replaces else None
        if old and reusable:
            raise BadInput("only one edge can replace another, so such an invite cannot be reusable")
        if not reusable and self._members.named(name) not in (None, old):
            raise AlreadyExists(f"the name {name!r} is taken: choose another, or revoke its holder")
        secret = new_token()
        expires_at = time.time() + valid_seconds if valid_seconds else None
        invite = Invite(token_hash(secret), name, reusable, expires_at, replaces=old.id if old else None)
        self._members.add_invite(invite)
        return secret

    def revoke_invites(self, name: str) -> int:
        """End the invites of this name, and return their number. The edges that have enrolled with them stay."""
        if not (count := self._members.revoke_invites(name)):
            raise NotFound(f"no invite named {name[:80]!r} can still be used")
        return count

    def enrol(self, token: str, invite_secret: str, proposed_name: str, address: str) -> Member:
        """Make `token` the credential of a new edge, in return for an invite."""
        if self.knows(token):
            return self.authenticate(token)  # a repeat, after an answer that was lost
        invite = _require_usable(self._members.invite(token_hash(invite_secret)))
        if len(token) < _SHORTEST_TOKEN:
            raise BadInput(f"an edge's credential needs at least {_SHORTEST_TOKEN} characters")
        name = check_name(proposed_name or self._unused_name(invite.name)) if invite.reusable else invite.name
        with self._store.transaction():
            old = self._members.get(invite.replaces) if invite.replaces else None
            if old and self._named(old.name, "edge", Role.EDGE).id == old.id:  # or the name is now another edge's
                self.revoke_edge(old.name)
                self._control.replace(old.name)
            self._members.add(name, Role.EDGE, token_hash(token), invite.replaces)
            self._members.use_invite(invite)
            subject = f"invite {invite.name}" + (f", replacing {old.name}" if old else "")
            self.audit.add("Enrol", subject, actor=name, address=address)
        log.info("%s enrolled", name)
        return self.authenticate(token)

    def _unused_name(self, stem: str) -> str:
        names = (f"{stem}-{number}" for number in itertools.count(1))
        return next(name for name in names if not self._members.named(name))

    def open_session(self, edge: Member, device: str, software_version: str) -> Member:
        """Start a session, which ends the edge's earlier one. A restart may have mended it, so it is asked again."""
        device, software_version = (printable(text[: limits.NAME_LENGTH]) for text in (device, software_version))
        with self._store.transaction():
            edge = self._members.open_session(edge, device, software_version)
            self._store.standing.revive_tasks(edge_id=edge.id)
            self._store.attendance.ask_again(edge.id)
        self._signals.edge_changed(edge.id)  # ends the old session's poll
        log.info("%s connected, on %s", edge.name, device)
        return edge

    def require_session(self, edge: Member, session: int) -> Member:
        """The edge as it is now. Raises if it is revoked or has a later session, so call it after every wait."""
        edge = require_unrevoked(self._members.get(edge.id))
        if edge.session < session <= edge.session + _MOST_SESSIONS_LOST:  # opened after this cloud's backup
            return self._members.set_session(edge, session)
        if edge.session != session:
            raise Fenced(f"another process has connected as {edge.name}: run each edge's state folder only once")
        return edge

    def revoke_edge(self, name: str) -> None:
        """End an edge's access and free its shares. Its answers in the steps that are open no longer count."""
        edge = self._named(name, "edge", Role.EDGE)
        with self._store.transaction():
            for job in (job for job in self._store.jobs.ever_held_by(edge.id) if not job.over):
                share = self._store.jobs.share_of(job, edge.id)
                assert share is not None
                self._store.answers.withdraw(job.step, edge.id)
                if job.spec.standing:
                    self._store.standing.leave(job, edge)
                else:
                    self._store.jobs.bind(job, share.number, None)
            self._members.revoke(edge)
        self._signals.job_changed()
        log.info("%s revoked", name)

    def add_operator(self, name: str, role: Role, token_sha256: str) -> None:
        existing = self._members.named(check_name(name))
        if existing is None or (existing.role, existing.token_sha256) != (role, token_sha256):
            self._members.add(name, role, token_sha256)

    def revoke_operator(self, name: str) -> None:
        if name == _FIRST_ADMIN:
            raise BadInput(f"to replace the credential of {name!r}, delete its profile file and restart the cloud")
        self._members.revoke(self._named(name, "operator", Role.ADMIN, Role.VIEWER))
        self._signals.progressed()  # ends the operator's waiting poll

    def _named(self, name: str, kind: str, *roles: Role) -> Member:
        """The latest holder of the name, so that revoking twice is harmless."""
        members = {member.name: member for member in sorted(self._members.with_role(*roles), key=lambda m: m.id)}
        if name not in members:
            raise NotFound(f"there is no {kind} named {name[:80]!r}; {suggestion(name, members)}")
        return members[name]


def require_unrevoked(member: Member) -> Member:
    if member.revoked:
        raise Unauthenticated(f"the credential of {member.name} has been revoked")
    return member


def _require_usable(invite: Invite | None) -> Invite:
    if invite is None:
        raise Forbidden("the cloud does not know this invite: ask for a new one")
    if invite.expires_at is not None and invite.expires_at < time.time():
        raise Forbidden("the invite has expired: ask for a new one")
    if invite.used and not invite.reusable:
        raise Forbidden("the invite has been used by another edge: ask for a new one")
    return invite
