"""The samples that an inbox keeps in its ledger: which are held out, which wait, and which of those may be taught."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from edge_service.inputs.base import OVERSHOOT
from edge_service.inputs.parts import UNKNOWN, Origin
from edge_service.tasks.ledger import Ledger, Role
from edge_service.tasks.sides import note_origin, open_parts
from protofed.job.policies import UNLABELLED, ClassNames
from protofed.job.scenarios import InboxScenario

RAW = "raw "
"""Begins the revision of a raw order. Having no annotations to score on, it is never held out."""

Change = tuple[str | None, str]
"""The class that samples leave, if they are corrections, and the class that they join."""


@dataclass(frozen=True)
class Piece:
    """One sample of a file: the image, a window of the recording, or a text."""

    key: str
    payload: Callable[[], bytes]
    revision: str = ""
    """Of a text's annotations. A text that comes again with another is taught again."""
    origin: Origin = UNKNOWN
    """If its part is to stay on one side. A recording that `scenario.group` does not name may be cut instead."""


def distinct_places(keys: Iterable[str]) -> deque[int]:
    """The last place of each key, in order."""
    return deque(sorted({key: place for place, key in enumerate(keys)}.values()))


@dataclass(frozen=True)
class _Known:
    label: str
    revision: str
    role: str


class Pool:
    """Takes samples in during one look at the inbox, and holds some of each class out."""

    def __init__(self, ledger: Ledger, scenario: InboxScenario, min_samples: int) -> None:
        self._ledger = ledger
        self.scenario = scenario
        self._min_samples = min_samples
        self._place_before = self._last_place()
        self._with_parts: dict[str, Role] = {}  # the classes to `keep_parts_whole`, and what their replaced ones become
        # A lower bound by class, which holds for one look. Counting afresh for each file would take ever longer.
        self._least_room: Counter[str] = Counter()

    def room(self, label: str, wanted: int = 1) -> int:
        """For how many of the `wanted` samples of the class there is room among the waiting ones."""
        if self._least_room[label] < wanted:
            self._least_room[label] = max(self.scenario.samples_per_class - self._count(Role.WAITING, label), 0)
        return min(self._least_room[label], wanted)

    def offer(
        self, label: str, pieces: Sequence[Piece], overlap: int | None = None, left: deque[int] | None = None
    ) -> bool:
        """Take in what is new or corrected, and say whether there was room for all of it.

        `overlap` is for windows in time order: with how many on either side each shares rows. `left` are their
        `distinct_places`, from which those that have been dealt with are removed, so that the next offer goes on there.
        """
        left = distinct_places(piece.key for piece in pieces) if left is None else left
        known: dict[int, _Known | None] = {}
        for place in left:
            old = self._known((piece := pieces[place]).key)
            if old is None and self._ledger.rows("SELECT 1 FROM reference WHERE key = ?", piece.key):
                continue
            if old is None or (old.label, old.revision) != (label, piece.revision):
                known[place] = old
                if len(known) > self.scenario.samples_per_class:
                    break
        taken = list(known)[: self.room(label, len(known))]
        self._least_room[label] -= len(taken)
        payloads = {place: pieces[place].payload() for place in taken}  # slow, so outside the transaction
        with self._ledger.transaction(synced=False):  # accepting the file syncs this too
            # A moved sample has had its turn to be held out, and a raw order gets one when it is annotated.
            scorable = (place for place in taken if not pieces[place].revision.startswith(RAW))
            arrived = sum((old := known[place]) is None or old.revision.startswith(RAW) for place in scorable)
            self._ledger.sql("UPDATE classes SET arrived = arrived + ? WHERE name = ?", (arrived, label))
            for place in taken:
                self._put(label, pieces[place], payloads[place])
            replaced = Role.WAITING if overlap is None else Role.SPARE
            if has_parts := any(pieces[place].origin != UNKNOWN for place in taken):
                self._with_parts[label] = replaced
            if overlap is None:
                self._hold_out_any(label)
            elif not has_parts:
                self._hold_out_latest(label, pieces, [place for place in taken if known[place] is None], overlap)
            self._retire_oldest(label, replaced)
        untaken = list(known)[len(taken) :]
        while left and (not untaken or left[0] < untaken[0]):
            left.popleft()
        return not left

    def unlabel(self, pieces: Sequence[Piece], left: deque[int]) -> bool:
        """As `offer`, for samples that teach nothing. Those that were taught are unlearnt, and others are dropped."""
        with self._ledger.transaction(synced=False):
            self.drop(pieces[place].key for place in left)
            taught = [place for place in left if self._known(pieces[place].key)]
            left.clear()
            left.extend(taught)
            if taught:
                self._ledger.sql("INSERT OR IGNORE INTO classes (name, spelling) VALUES (?1, ?1)", (UNLABELLED,))
        return not left or self.offer(UNLABELLED, pieces, 0, left)

    def drop(self, keys: Iterable[str]) -> None:
        """Forget those of the samples that were never taught, as if they had not arrived."""
        untaught = "SELECT class, role, revision FROM samples WHERE key = ? AND taught_as IS NULL"
        uncount = "UPDATE classes SET arrived = max(arrived - 1, 0), ever_held_out = max(ever_held_out - ?, 0)"
        for key in keys:
            for label, role, revision in self._ledger.rows(untaught, key):
                self._ledger.sql("DELETE FROM samples WHERE key = ?", (key,))
                if not revision.startswith(RAW):
                    self._ledger.sql(f"{uncount} WHERE name = ?", (role == Role.HELD_OUT, label))

    def keep_parts_whole(self) -> None:
        """Call this after the look's last offer. Files come one by one, so only then are their parts known."""
        # A run may have several classes. The rarest chooses first, and the others follow it.
        labels = sorted(self._with_parts.keys() - {UNLABELLED}, key=lambda label: self._count(Role.WAITING, label))
        with self._ledger.transaction():
            for number, label in enumerate(labels):
                self._hold_out_parts(label, self._with_parts[label], undecided=labels[number:])
            for label in labels:
                for part in open_parts(self._ledger, label, self._place_before, ()):
                    if part.is_taught_elsewhere:
                        self._release(label, part.held_out)

    def _hold_out_parts(self, label: str, replaced: Role, undecided: Sequence[str]) -> None:
        most, parts = self.scenario.held_out_per_class, open_parts(self._ledger, label, self._place_before, undecided)
        free = []
        for part in parts:
            if part.is_taught or part.is_taught_elsewhere or part.size > most:
                self._release(label, part.held_out)
            elif part.was_held_out:
                self._hold_out(label, part.waiting)
            elif part.waiting:
                self._release(label, part.held_out)
                free.append(part.held_out + part.waiting)
        wanted = self._wanted(label)
        for keys in free:
            if wanted <= 0:
                break
            fits = len(keys) <= wanted + (OVERSHOOT - 1) * min(self._due(label), most)
            if (
                fits
                and self._count(Role.WAITING, label) + self._count(Role.TAUGHT, label) - len(keys) >= self._min_samples
            ):
                self._hold_out(label, keys)
                wanted -= len(keys)
        if self._retire_oldest(label, replaced) and replaced is Role.WAITING:  # the rest of a part follows its oldest
            for part in parts:
                held = [key for key in (*part.held_out, *part.waiting) if self._role(key) == Role.HELD_OUT]
                if len(held) < part.size:
                    self._release(label, held)

    def _release(self, label: str, keys: Sequence[str]) -> None:
        """Have held-out samples taught after all. Others will be held out in their place."""
        for key in keys:
            self._ledger.sql("UPDATE classes SET ever_held_out = ever_held_out - 1 WHERE name = ?", (label,))
            self._ledger.sql("UPDATE samples SET role = ?, place = NULL WHERE key = ?", (Role.WAITING, key))

    def _role(self, key: str) -> str | None:
        return known.role if (known := self._known(key)) else None

    def _known(self, key: str) -> _Known | None:
        rows = self._ledger.rows("SELECT class, revision, role FROM samples WHERE key = ?", key)
        return _Known(*rows[0]) if rows else None

    def _put(self, label: str, piece: Piece, payload: bytes) -> None:
        """A correction keeps a sample held out if it was. One that is taken back before it is taught is none."""
        rows = self._ledger.rows("SELECT role, taught_as, place FROM samples WHERE key = ?", piece.key)
        role, taught_as, place = rows[0] if rows else (Role.WAITING, None, None)
        if role in (Role.WAITING, Role.TAUGHT):
            role = Role.TAUGHT if label and taught_as == label else Role.WAITING
        kept = payload if role in (Role.WAITING, Role.HELD_OUT) else None
        values = (piece.key, label, piece.revision, role, taught_as, place, kept)
        self._ledger.sql("INSERT OR REPLACE INTO samples VALUES (?, ?, ?, ?, ?, ?, ?)", values)
        if piece.origin != UNKNOWN:
            note_origin(self._ledger, piece.key, label, piece.origin)

    def _due(self, label: str) -> int:
        """How many samples of the class should have been held out so far."""
        ((arrived,),) = self._ledger.rows("SELECT arrived FROM classes WHERE name = ?", label)
        return int(arrived * self.scenario.held_out_fraction + 1e-9) if arrived >= self.scenario.held_out_from else 0

    def _wanted(self, label: str) -> int:
        """How many more samples of the class should be held out."""
        scenario, due = self.scenario, self._due(label)
        ((held,),) = self._ledger.rows("SELECT ever_held_out FROM classes WHERE name = ?", label)
        if due - held > scenario.held_out_per_class:  # or one long recording would keep the next few from being taught
            held = due - scenario.held_out_per_class
            self._ledger.sql("UPDATE classes SET ever_held_out = ? WHERE name = ?", (held, label))
        return max(due - int(held), 0)

    def _hold_out_any(self, label: str) -> None:
        query = "SELECT key FROM samples WHERE (role, class) = (?, ?) AND taught_as IS NULL AND place IS NULL"
        if wanted := self._wanted(label):
            rows = self._ledger.rows(
                f"{query} AND revision NOT LIKE '{RAW}%' ORDER BY key LIMIT ?", Role.WAITING, label, wanted
            )
            self._hold_out(label, [key for (key,) in rows])

    def _hold_out_latest(self, label: str, pieces: Sequence[Piece], new: list[int], overlap: int) -> None:
        """Hold out the end of a recording, or all of it. A new window that overlaps the other side is not used."""
        wanted = self._wanted(label)
        last = new if len(new) <= wanted + overlap else new[len(new) - wanted :]
        held = set(last) if 2 * wanted >= len(last) else set()  # a short recording is not cut, and waits for its turn
        fresh = set(new)
        near = range(max(new[0] - overlap, 0), min(new[-1] + overlap + 1, len(pieces))) if new else ()
        old = {place: self._known(pieces[place].key) for place in near if place not in fresh}
        old_held = {place for place, known in old.items() if known and known.role == Role.HELD_OUT}
        old_training = {place for place, known in old.items() if known and known.role in (Role.WAITING, Role.TAUGHT)}

        def beside(place: int, others: set[int]) -> bool:
            return not others.isdisjoint(range(place - overlap, place + overlap + 1))

        spare = {place for place in held if beside(place, old_training)}
        spare |= {place for place in fresh - held if beside(place, held) or beside(place, old_held)}
        self._hold_out(label, [pieces[place].key for place in sorted(held - spare)])
        for place in spare:
            self._ledger.sql(
                "UPDATE samples SET role = ?, payload = NULL WHERE key = ?", (Role.SPARE, pieces[place].key)
            )

    def _hold_out(self, label: str, keys: Sequence[str]) -> None:
        self._ledger.sql("UPDATE classes SET ever_held_out = ever_held_out + ? WHERE name = ?", (len(keys), label))
        for place, key in enumerate(keys, max(self._last_place(), self._place_before) + 1):
            self._ledger.sql("UPDATE samples SET role = ?, place = ? WHERE key = ?", (Role.HELD_OUT, place, key))

    def _last_place(self) -> int:
        return int(self._ledger.rows("SELECT max(place) FROM samples WHERE role = ?", Role.HELD_OUT)[0][0] or 0)

    def _retire_oldest(self, label: str, role: Role) -> int:
        """Give the oldest held-out samples that role, so that the rest are bounded and follow the plant's changes."""
        retired = self._ledger.sql(
            "UPDATE samples SET role = ?1, payload = CASE ?1 WHEN ?2 THEN payload END WHERE key IN ("
            " SELECT key FROM samples WHERE (role, class) = (?3, ?4) ORDER BY place DESC LIMIT -1 OFFSET ?5)",
            (role, Role.WAITING, Role.HELD_OUT, label, self.scenario.held_out_per_class),
        )
        self._least_room[label] -= retired.rowcount
        return retired.rowcount

    def _count(self, role: Role, label: str) -> int:
        return int(self._ledger.rows("SELECT count(*) FROM samples WHERE (role, class) = (?, ?)", role, label)[0][0])


def waiting_changes(ledger: Ledger, last_row: int | None = None) -> dict[Change, int]:
    """How many samples wait, by the change that teaching them would make."""
    query = (
        "SELECT taught_as, class, count(*) FROM samples"
        " WHERE role = ? AND rowid <= coalesce(?, rowid) GROUP BY class, taught_as"
    )
    return {(was or None, label): count for was, label, count in ledger.rows(query, Role.WAITING, last_row)}


def releasable(waiting: Mapping[Change, int], minimum: int, names: ClassNames) -> set[Change]:
    """The waiting changes that may be taught: the most that alter each class they touch by `minimum` samples or more.

    Fewer are held back, because two uploads that differ by one sample would reveal it.
    """
    changes = {(was, label) for was, label in waiting if was or not label or names(label)}
    while True:
        touched = touches({change: waiting[change] for change in changes})
        kept = {
            change
            for change in changes
            if all(touched[name] >= minimum for name in change if name not in (None, UNLABELLED))
        }
        if kept == changes:
            return kept
        changes = kept


def touches(waiting: Mapping[Change, int]) -> Counter[str]:
    """How many samples these changes move into or out of each class."""
    touched = Counter[str]()
    for change, count in waiting.items():
        touched.update({name: count for name in change if name is not None})
    return touched
