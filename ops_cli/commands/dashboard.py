"""`protofed dashboard`."""

from ops_cli.client import connect
from ops_cli.display.terminal import print_json, print_lines, say
from ops_cli.options import AsJson, CloudAddress, ProfileFile
from shared.names import printable
from shared.wire.channel import CALL_SECONDS
from shared.wire.v1 import ops_pb2 as pb


def dashboard(profile: ProfileFile = None, cloud: CloudAddress = None, as_json: AsJson = False) -> None:
    """Print a link that signs you in to the cloud's live dashboard."""
    with connect(profile, cloud) as client:
        link = client.rpc.CreateDashboardLink(pb.CreateDashboardLinkRequest(), timeout=CALL_SECONDS)
    if as_json:
        print_json({"url": link.url, "valid_seconds": link.valid_seconds})
    else:
        say(f"Open this within {link.valid_seconds // 60} minutes. It works once.")
        print_lines([printable(link.url)])
