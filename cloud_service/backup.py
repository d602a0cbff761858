"""What a backup of the cloud holds. It can be taken while the cloud runs."""

from collections.abc import Iterator
from pathlib import Path

from cloud_service.store.store import DATABASE, HOLD
from shared import archive, disk
from shared.errors import BadInput

# Spooled updates are left out: a restored cloud asks the edges for them again.
_KEPT = ("*.pem", "*.key", "*.profile", "jobs/*/version-*", "jobs/*/aggregator-*")


def members(state: Path) -> Iterator[archive.Member]:
    """The records first. A file is written before its record, and kept while one names it, so none is missing."""
    if not (state / DATABASE).exists():
        raise BadInput(f"{state} is not a cloud's state folder")
    with disk.lock(state / HOLD, f"another backup of {state} is under way"):
        with archive.snapshot(state / DATABASE) as records:
            yield DATABASE, records
        for path in sorted(path for pattern in _KEPT for path in state.glob(pattern)):
            try:
                file = path.open("rb")
            except FileNotFoundError:
                if path.is_symlink():
                    raise
                continue  # a spare file, deleted by a sweep that began before the lock was taken
            with file:
                yield str(path.relative_to(state)), file
