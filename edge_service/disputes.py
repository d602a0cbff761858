"""The annotations that a job's model most disagrees with. They hold the plant's texts, so they stay in its state."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from protofed import storage
from protofed.errors import BadInput

FORMAT = 1
_FILE_NAME = "disputes.json"


@dataclass(frozen=True)
class Dispute:
    text: str
    """The words with what surrounds them."""
    words: str
    annotated: str | None
    """None for words that have no annotation."""
    found: str
    confidence: float


def write_disputes(job_folder: Path, disputes: Sequence[Dispute]) -> None:
    with suppress(OSError):  # a full disk has an alert of its own, and must not keep the scores from the cloud
        storage.write_document(job_folder / _FILE_NAME, FORMAT, {"disputes": list(map(asdict, disputes))})


def read_disputes(job_folder: Path) -> list[Dispute]:
    """Those of the last version that the edge has scored, the model's surest first."""
    with suppress(BadInput, KeyError, TypeError):  # the next round writes a missing or damaged one anew
        listed = storage.read_document(job_folder / _FILE_NAME, FORMAT, "list of disputed annotations")["disputes"]
        return [Dispute(**dispute) for dispute in listed]
    return []
