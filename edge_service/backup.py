"""What a backup of an edge holds. It can be taken while the edge runs."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from edge_service.tasks.ledger import FILE_NAME as LEDGER
from protofed import storage
from protofed.errors import BadInput, ProtofedError

# The plant's own files are left out, and so is what the edge can fetch or work out again.
_KEPT = (
    "edge.json",
    "*.profile",
    "tls/*",
    "jobs/*/*.json",
    "jobs/*/round-[0-9c]*/stage.json",  # a numbered stage or a carried one, and not a draft
    "jobs/*/round-[0-9c]*/state.safetensors",
    "served/*/served.json",
    "served/*/version-*/*",
)
_ATTEMPTS, _PAUSE_SECONDS = 50, 0.1


def backup_files(state: Path) -> Iterator[storage.BackupFile]:
    """The state as a crash would have left it at one moment. An open file outlasts its deletion."""
    if not (state / "edge.json").exists():
        raise BadInput(f"{state} is not an edge's state folder; a replica's is STATE/site-N")
    for _ in range(_ATTEMPTS):
        with ExitStack() as stack:
            if files := _at_one_moment(state, stack):
                yield from files
                return
        time.sleep(_PAUSE_SECONDS)
    raise ProtofedError(f"{state} changes too quickly for a backup: pause its jobs, or stop the edge")


def _at_one_moment(state: Path, stack: ExitStack) -> list[storage.BackupFile] | None:
    with suppress(FileNotFoundError):
        before = _listing(state)
        files = {path: stack.enter_context(path.open("rb")) for path in before}
        copies = {path: stack.enter_context(storage.database_snapshot(path)) for path in state.glob(f"jobs/*/{LEDGER}")}
        if _listing(state) == before:
            return [(str(path.relative_to(state)), file) for path, file in (files | copies).items()]
    return None


def _listing(state: Path) -> dict[Path, tuple[int, int]]:
    paths = sorted(path for pattern in _KEPT for path in state.glob(pattern) if not path.name.startswith("."))
    return {path: ((status := path.stat()).st_ino, status.st_mtime_ns) for path in paths}
