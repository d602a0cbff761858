"""`protofed invite`."""

import re
from typing import Annotated

import typer

from ops_cli.client import connect
from ops_cli.display.terminal import print_json, say
from ops_cli.options import AsJson, CloudAddress, ProfileFile
from shared.errors import BadInput
from shared.wire.channel import CALL_SECONDS
from shared.wire.v1 import ops_pb2 as pb

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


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
