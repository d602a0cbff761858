"""`protofed operator`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from ops_cli.client import connect
from ops_cli.display.terminal import print_json, print_table, say
from ops_cli.options import AsJson, CloudAddress, ProfileFile
from shared.errors import BadInput
from shared.wire.channel import CALL_SECONDS
from shared.wire.credentials import new_token, token_hash
from shared.wire.v1 import ops_pb2 as pb

app = typer.Typer(name="operator", help="Give people and programs access to the cloud.")


@app.command()
def add(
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


@app.command("list")
def list_(profile: ProfileFile = None, cloud: CloudAddress = None, as_json: AsJson = False) -> None:
    """List the operators."""
    with connect(profile, cloud) as client:
        operators = client.rpc.ListOperators(pb.ListOperatorsRequest(), timeout=CALL_SECONDS).operators
    rows = [{"name": o.name, "role": "admin" if o.role == pb.OPERATOR_ROLE_ADMIN else "viewer"} for o in operators]
    if as_json:
        print_json(rows)
    else:
        print_table([{"OPERATOR": row["name"], "ROLE": row["role"]} for row in rows])


@app.command()
def revoke(name: str, profile: ProfileFile = None, cloud: CloudAddress = None) -> None:
    """End an operator's access."""
    with connect(profile, cloud) as client:
        client.rpc.RevokeOperator(pb.RevokeOperatorRequest(name=name), timeout=CALL_SECONDS)
    say(f"{name} is revoked")
