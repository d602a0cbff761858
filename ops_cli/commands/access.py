"""Who may use the cloud: `protofed invite`, `protofed operator` and `protofed audit`."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from ops_cli.client import connect
from ops_cli.commands.common import AsJson, CloudAddress, ProfileFile
from ops_cli.output import print_json, print_table, say
from protofed.errors import BadInput
from protofed.wire.channel import CALL_SECONDS
from protofed.wire.credentials import new_token, token_hash
from protofed.wire.documents import Document
from protofed.wire.v1 import ops_pb2 as pb

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}

operator_app = typer.Typer(name="operator", help="Give people and programs access to the cloud.")


def invite(
    name: Annotated[str, typer.Argument(help="The edge's name.")],
    reusable: Annotated[bool, typer.Option("--reusable", help="Let any number of edges enrol with it.")] = False,
    expires: Annotated[str, typer.Option(metavar="TIME", help="Such as 30m, 12h or 7d; or never.")] = "7d",
    replaces: Annotated[
        str,
        typer.Option(metavar="EDGE", help="Once it is used, revoke this edge. Its classes stay until taught again."),
    ] = "",
    revoke: Annotated[bool, typer.Option("--revoke", help="End the invites of this name instead.")] = False,
    profile: ProfileFile = None,
    cloud: CloudAddress = None,
    as_json: AsJson = False,
) -> None:
    """Print an invite, with which an edge can enrol."""
    request = pb.CreateInviteRequest(name=name, reusable=reusable, valid_seconds=_seconds(expires), replaces=replaces)
    with connect(profile, cloud) as client:
        if revoke:
            count = client.rpc.RevokeInvites(pb.RevokeInvitesRequest(name=name), timeout=CALL_SECONDS).count
            print_json({"name": name, "revoked": count}) if as_json else say(f"Invites revoked: {count}")
            return
        text = client.rpc.CreateInvite(request, timeout=CALL_SECONDS).invite
    if as_json:
        print_json({"name": name, "invite": text})
    else:
        print(text)


def _seconds(expires: str) -> int:
    if expires.lower() == "never":
        return 0
    if match := re.fullmatch(r"([1-9][0-9]{0,3}) ?([smhd])", expires.lower()):
        return int(match[1]) * _UNIT_SECONDS[match[2]]
    raise BadInput(f"--expires {expires}: expected up to four digits and a unit, such as 30m, 12h or 7d; or never")


@operator_app.command("add")
def add_operator(
    name: str,
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to write their profile.")],
    admin: Annotated[bool, typer.Option("--admin", help="Make an admin, not a viewer.")] = False,
    profile: ProfileFile = None,
    cloud: CloudAddress = None,
) -> None:
    """Write a profile for a new viewer or admin."""
    if out.exists():
        raise BadInput(f"{out} exists: choose another --out")
    operator = pb.Operator(name=name, role=pb.OPERATOR_ROLE_ADMIN if admin else pb.OPERATOR_ROLE_VIEWER)
    token = new_token()
    with connect(profile, cloud) as client:
        replace(client.profile, token=token).write(out)  # first, so that no credential exists that nobody holds
        try:
            request = pb.AddOperatorRequest(operator=operator, token_sha256=token_hash(token))
            client.rpc.AddOperator(request, timeout=CALL_SECONDS)
        except BaseException:
            out.unlink()
            raise
    say(f"Wrote {out}. Whoever holds it is {name}.")


@operator_app.command("list")
def list_operators(profile: ProfileFile = None, cloud: CloudAddress = None, as_json: AsJson = False) -> None:
    """List the operators."""
    with connect(profile, cloud) as client:
        operators = client.rpc.ListOperators(pb.ListOperatorsRequest(), timeout=CALL_SECONDS).operators
    rows = [{"name": o.name, "role": "admin" if o.role == pb.OPERATOR_ROLE_ADMIN else "viewer"} for o in operators]
    if as_json:
        print_json(rows)
    else:
        print_table([{"OPERATOR": row["name"], "ROLE": row["role"]} for row in rows])


@operator_app.command("revoke")
def revoke_operator(name: str, profile: ProfileFile = None, cloud: CloudAddress = None) -> None:
    """End an operator's access."""
    with connect(profile, cloud) as client:
        client.rpc.RevokeOperator(pb.RevokeOperatorRequest(name=name), timeout=CALL_SECONDS)
    say(f"{name} is revoked")


def audit(
    last: Annotated[int, typer.Option(metavar="N", min=0, help="How many entries. 0 gives all.")] = 50,
    profile: ProfileFile = None,
    cloud: CloudAddress = None,
    as_json: AsJson = False,
) -> None:
    """Show who has done what to the cloud, or tried to, oldest first."""
    entries: list[pb.AuditEntry] = []
    with connect(profile, cloud) as client:
        while not last or len(entries) < last:
            request = pb.ListAuditEntriesRequest(before=entries[-1].id if entries else 0)
            if not (page := client.rpc.ListAuditEntries(request, timeout=CALL_SECONDS).entries):
                break
            entries += page
    documents = [_audit_document(entry) for entry in reversed(entries[: last or None])]
    if as_json:
        print_json(documents)
    else:
        rows = [{key.upper(): value or "-" for key, value in document.items()} for document in documents]
        print_table(rows, "Nothing has been done yet.")


def _audit_document(entry: pb.AuditEntry) -> Document:
    """For --json. Programs depend on these keys: add to them, and never change one."""
    return {
        "time": entry.time.ToJsonString(),
        "actor": entry.actor or None,
        "address": entry.address,
        "action": entry.action,
        "subject": entry.subject,
        "outcome": entry.outcome,
    }
