"""Where the dashboard listens, whether it needs TLS there, and where browsers find it."""

import ipaddress
import re
from dataclasses import dataclass

from shared.errors import BadInput
from shared.wire.credentials import Address
from shared.wire.listening import EVERY_INTERFACE

_URL = re.compile(r"https?://(?:([\w.-]+)|\[([0-9A-Fa-f:]+)\])(?::[0-9]{1,5})?(?:/[\w./~-]*)?", re.ASCII)


@dataclass(frozen=True)
class DashboardAddress:
    listen: Address
    url: str = ""
    """For when a proxy or a port mapping stands in front."""
    plain_http: bool = False

    def __post_init__(self) -> None:
        if not self.url:
            return
        if not _URL.fullmatch(self.url):
            raise BadInput(f"{self.url!r} is not a dashboard's URL, such as https://cloud.example.com:7480")
        if self.url.startswith("http:") and self.encrypted:
            raise BadInput(f"on {self.listen} the dashboard speaks HTTPS, so --dashboard-url must begin with https://")

    @property
    def exposed(self) -> bool:
        """Whether other machines may reach the port."""
        try:
            return not ipaddress.ip_address(self.listen.host).is_loopback
        except ValueError:
            return self.listen.host != "localhost"

    @property
    def encrypted(self) -> bool:
        return self.exposed and not self.plain_http

    def host(self, advertised: str) -> str:
        """The name that browsers use."""
        if given := _URL.fullmatch(self.url):
            return given[1] or given[2]
        return advertised if self.listen.host in EVERY_INTERFACE else self.listen.host

    def public_url(self, host: str, port: int) -> str:
        scheme = "https" if self.encrypted else "http"
        return (self.url.rstrip("/") or f"{scheme}://{Address(host, port)}") + "/"
