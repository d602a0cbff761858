"""Running the cloud and looking at it: `protofed cloud` and `protofed dashboard`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ops_cli.client import connect
from ops_cli.commands import backups
from ops_cli.commands.common import (
    AsJson,
    CloudAddress,
    Logs,
    MetricsAddress,
    ProfileFile,
    Tethered,
    setting,
    stop_when_stdin_closes,
)
from ops_cli.output import print_json, print_lines, say
from protofed.errors import BadInput, ProtofedError
from protofed.logs import LogFormat, start_logging
from protofed.names import printable
from protofed.wire.channel import CALL_SECONDS, OFFLINE_SECONDS
from protofed.wire.credentials import SYSTEM_ROOTS, Address
from protofed.wire.v1 import ops_pb2 as pb

app = typer.Typer(name="cloud", help="Run the cloud, check on it, or back it up.")


@app.command()
def serve(
    state: Annotated[Path, setting("state", "Holds the CA, the records and the models.", "DIR")],
    listen: Annotated[str, setting("listen", "0.0.0.0 lets other machines in.", "HOST:PORT")] = "127.0.0.1:7443",
    advertise: Annotated[str | None, setting("advertise", "The address that invites carry.", "HOST:PORT")] = None,
    hosts: Annotated[list[str] | None, setting("host", "Another name for the certificate. Repeatable.", "HOST")] = None,
    admin_profile: Annotated[Path | None, setting("admin-profile", "By default DIR/admin.profile.", "FILE")] = None,
    tls_cert: Annotated[Path | None, setting("tls-cert", "Your own certificate and intermediates.", "FILE")] = None,
    tls_key: Annotated[Path | None, setting("tls-key", "Its key.", "FILE")] = None,
    tls_ca: Annotated[
        str | None, setting("tls-ca", "Its root CA, for invites to carry. By default `system`: a public CA.", "FILE")
    ] = None,
    dashboard: Annotated[
        str | None, setting("dashboard", "Serve the dashboard: HTTP on loopback, HTTPS elsewhere.", "HOST:PORT")
    ] = None,
    dashboard_url: Annotated[str | None, setting("dashboard-url", "Where browsers find it.", "URL")] = None,
    dashboard_plain: Annotated[
        bool, setting("dashboard-plain-http", "No TLS off loopback either: for behind a TLS proxy or a port mapping.")
    ] = False,
    metrics: MetricsAddress = None,
    log_format: Logs = LogFormat.TEXT,
    tethered: Tethered = False,
) -> None:
    """Run the cloud. On first start it makes its CA and an admin profile."""
    from cloud_service import server
    from cloud_service.reports.dashboard_access import DashboardAddress
    from protofed.wire.tls import CertificateFiles, read_authorities

    if bool(tls_cert) != bool(tls_key):
        raise BadInput("--tls-cert and --tls-key belong together: give both, or neither")
    files = CertificateFiles(tls_cert, tls_key) if tls_cert and tls_key else None
    if tls_ca and tls_ca != "system":
        other_cas = read_authorities(Path(tls_ca))
    else:
        other_cas = SYSTEM_ROOTS if files or tls_ca else ""
    board = DashboardAddress(Address.parse(dashboard), dashboard_url or "", dashboard_plain) if dashboard else None
    if not board and (dashboard_url or dashboard_plain):
        raise BadInput("--dashboard-url and --dashboard-plain-http need --dashboard HOST:PORT")
    if tethered:
        stop_when_stdin_closes()
    start_logging(log_format)
    public, metrics_at = (Address.parse(text) if text else None for text in (advertise, metrics))
    server.serve(
        server.CloudOptions(
            state, Address.parse(listen), public, hosts or (), admin_profile, files, other_cas, metrics_at, board
        )
    )


@app.command()
def health(profile: ProfileFile = None, cloud: CloudAddress = None, as_json: AsJson = False) -> None:
    """Exit with 0 if the cloud is serving."""
    from grpc_health.v1 import health_pb2, health_pb2_grpc

    with connect(profile, cloud) as client:
        stub: Any = health_pb2_grpc.HealthStub(client.channel)  # its type stubs leave out the methods
        status = stub.Check(health_pb2.HealthCheckRequest(), timeout=OFFLINE_SECONDS).status
    if status != health_pb2.HealthCheckResponse.SERVING:
        raise ProtofedError(f"the cloud at {client.profile.address} is not serving")
    if as_json:
        print_json({"address": client.profile.address, "state": "serving"})
    else:
        print(f"serving at {client.profile.address}")


app.command("backup")(backups.back_up_cloud)
app.command("restore")(backups.restore_cloud)


def dashboard(profile: ProfileFile = None, cloud: CloudAddress = None, as_json: AsJson = False) -> None:
    """Print a link that signs you in to the cloud's live dashboard."""
    with connect(profile, cloud) as client:
        link = client.rpc.CreateDashboardLink(pb.CreateDashboardLinkRequest(), timeout=CALL_SECONDS)
    if as_json:
        print_json({"url": link.url, "valid_seconds": link.valid_seconds})
    else:
        say(f"Open this within {link.valid_seconds // 60} minutes. It works once.")
        print_lines([printable(link.url)])
