"""What an inbox has accepted, skipped and held back, and why. It needs no torch, and works while the edge runs."""

import json
import os
from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from edge_service.tasks.ledger import FILE_NAME, LINKS, MATCHES, UNANNOTATED, Ledger, Role, Verdict
from edge_service.tasks.lessons import Lessons
from edge_service.tasks.pool import Change, releasable, touches, waiting_changes
from protofed.job.policies import UNLABELLED, ClassNames
from protofed.job.spec import JobSpec
from protofed.names import natural_order, printable


@dataclass(frozen=True)
class ClassStatus:
    name: str
    """Empty for texts."""
    taught: int
    held_out: int
    waiting: int
    """For a round to teach them."""
    held_back: int
    unused: int
    """Windows that share rows with held-out ones, or that were held out and have been replaced."""
    reason: str
    reference: int = 0


@dataclass(frozen=True)
class FileNote:
    file: str
    verdict: str
    reason: str


@dataclass(frozen=True)
class InboxStatus:
    classes: list[ClassStatus] = field(default_factory=list)
    files: dict[str, int] = field(default_factory=dict)
    """How many of those now in the folder have each verdict."""
    notes: list[FileNote] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    lessons: int = 0
    """How many of the files were taught over HTTP or on the edge's page, undone ones included."""
    term_lists: dict[str, int] = field(default_factory=dict)
    """By file: how many terms it has."""
    raw_orders: dict[str, int] = field(default_factory=dict)
    matches: dict[str, int] = field(default_factory=dict)
    """By type, in the texts that are now in the folder. So are the links."""
    links: dict[str, int] = field(default_factory=dict)


def read_status(state: Path, job: JobSpec) -> InboxStatus:
    """Read the ledger in `state`, the job's folder. Without one, the status is empty."""
    if not (state / FILE_NAME).exists():
        return InboxStatus()
    with closing(Ledger(state / FILE_NAME, read_only=True)) as ledger, ledger.transaction():
        if not ledger.rows("SELECT 1 FROM sqlite_master"):  # the edge is creating it
            return InboxStatus()
        verdicts = Counter(dict(ledger.rows("SELECT verdict, count(*) FROM files GROUP BY verdict")))
        rows = ledger.rows("SELECT path, verdict, reason FROM files WHERE reason != ''")
        notes = [FileNote(os.fsdecode(path), verdict, reason) for path, verdict, reason in rows]
        sources = json.loads(ledger.fact(UNANNOTATED, "{}"))
        return InboxStatus(
            classes=_classes(ledger, job),
            files={"settling": ledger.fact("settling", 0)} | {str(verdict): verdicts[verdict] for verdict in Verdict},
            notes=sorted(notes, key=lambda note: (note.verdict != Verdict.SKIPPED, natural_order(note.file))),
            warnings=[line for kind in ("problems", "warnings") for line in json.loads(ledger.fact(kind, "[]"))],
            lessons=Lessons(state).usage()[0],
            term_lists={printable(path): counts["terms"] for path, counts in sources.items() if counts["terms"]},
            raw_orders={printable(path): counts["orders"] for path, counts in sources.items() if counts["orders"]},
            matches=json.loads(ledger.fact(MATCHES, "{}")),
            links=json.loads(ledger.fact(LINKS, "{}")),
        )


def _classes(ledger: Ledger, job: JobSpec) -> list[ClassStatus]:
    spellings, names = dict(ledger.rows("SELECT name, spelling FROM classes")), ClassNames(job.classes)
    roles = Counter({row[:2]: row[2] for row in ledger.rows("SELECT class, role, count(*) FROM samples GROUP BY 1, 2")})
    query = "SELECT class, count(*) FROM tasks WHERE task >= ? GROUP BY class"
    under_way = Counter(dict(ledger.rows(query, ledger.tasks_done)))
    waiting = waiting_changes(ledger)
    min_samples = ledger.fact("min_samples", job.min_samples)
    ready = releasable(waiting, min_samples, names)
    references = Counter[str]()
    if ledger.rows("SELECT 1 FROM sqlite_master WHERE name = 'reference'"):  # an edge adds it when it opens the ledger
        query = "SELECT class, count(DISTINCT key) FROM reference WHERE payload IS NOT NULL GROUP BY class"
        references.update(dict(ledger.rows(query)))
    classes = []
    for label in sorted({label for label, _ in roles}.union(references), key=natural_order):
        stuck = [change for change in waiting if change[1] == label and change not in ready]
        held_back = sum(waiting[change] for change in stuck)
        renamed = label and names(spellings[label])
        if label == UNLABELLED:
            if not (roles[label, Role.WAITING] or under_way[label]):
                continue
            reason = "these samples have lost their labels, and will be unlearnt"
            reason += f", which {shortfall(ledger, stuck, waiting, min_samples)[1]}" if stuck else ""
        elif renamed is None:
            reason = "the job has retired it"
        elif stuck:
            reason = shortfall(ledger, stuck, waiting, min_samples)[1]
        else:
            reason = f"the job maps it to {renamed!r}" if renamed != spellings[label] else ""
        taught = max(roles[label, Role.TAUGHT] - under_way[label], 0)
        next_round = roles[label, Role.WAITING] - held_back + under_way[label]
        held_out, unused = roles[label, Role.HELD_OUT], roles[label, Role.SPARE]
        classes.append(
            ClassStatus(spellings[label], taught, held_out, next_round, held_back, unused, reason, references[label])
        )
    return classes


def shortfall(ledger: Ledger, stuck: Iterable[Change], waiting: dict[Change, int], minimum: int) -> tuple[int, str]:
    """How many more samples it takes to release changes that are held back, and that in words."""
    touched = touches(waiting)
    fewest = min(
        (name for change in stuck for name in change if name is not None and name != UNLABELLED),
        key=lambda name: touched[name],
    )
    missing = max(minimum - touched[fewest], 1)
    ((spelling,),) = ledger.rows("SELECT spelling FROM classes WHERE name = ?", fewest)
    return missing, f"needs {missing} more new or moved in {spelling!r}, so that no upload gives one sample away"
