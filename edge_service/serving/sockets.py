"""Where an edge's Unix socket is, in words that gRPC and the kernel both take."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

SOCKET = "site.sock"

# A socket's address holds 104 bytes on some systems, and gRPC reads it as a URI.
_PLAIN = re.compile(r"(/[A-Za-z0-9_.-]+)+")
_LONGEST = 100


@contextmanager
def socket_target(folder: Path) -> Iterator[str]:
    """The gRPC target of the socket in an existing folder. It is valid until the context ends."""
    path = str(folder.absolute() / SOCKET)
    if len(path) <= _LONGEST and _PLAIN.fullmatch(path):
        yield f"unix:{path}"
        return
    descriptor = os.open(folder, getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY)
    try:
        yield f"unix:/proc/self/fd/{descriptor}/{SOCKET}"
    finally:
        os.close(descriptor)
