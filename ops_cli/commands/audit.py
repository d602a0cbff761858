"""`protofed audit`."""

from typing import Annotated

import typer

from ops_cli.client import connect
from ops_cli.display.documents import audit_document
from ops_cli.display.terminal import print_json, print_table
from ops_cli.options import AsJson, CloudAddress, ProfileFile
from shared.wire.channel import CALL_SECONDS
from shared.wire.v1 import ops_pb2 as pb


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
    documents = [audit_document(entry) for entry in reversed(entries[: last or None])]
    if as_json:
        print_json(documents)
    else:
        rows = [{key.upper(): value or "-" for key, value in document.items()} for document in documents]
        print_table(rows, "Nothing has been done yet.")
