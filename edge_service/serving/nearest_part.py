"""The nearest-part rule, which links faults and actions to parts where a model has learnt no links. It needs no torch.

Within its clause, a fault takes the part before it ("the pump leaks") and an action the part after it ("replace the
seal"), or else the part on its other side. In a clause without a part, both take the last part that was named, or else
the next. Of parts that follow side by side ("replace pump seal"), the last is meant.
"""

import re
from bisect import bisect_left
from collections.abc import Sequence
from typing import Protocol

from edge_service.serving.results import Link
from protofed.job.roles import USUAL_ROLES, Role, Roles

LINK_TYPES = {Role.FAULT: "fault-of", Role.ACTION: "action-on"}

_CLAUSE_END = re.compile(r"[。;；!?！？\n,，]|\.(?!\w)")


class Span(Protocol):
    """An entity that was found, or one that was labelled."""

    @property
    def type(self) -> str: ...
    @property
    def start(self) -> int: ...
    @property
    def end(self) -> int: ...


def nearest_part_links(text: str, entities: Sequence[Span], roles: Roles = USUAL_ROLES) -> tuple[Link, ...]:
    """A link from each fault and each action to one part, as positions in `entities`. None if there is no part."""
    role_of = {name: roles.of(name) for name in {entity.type for entity in entities}}
    parts = sorted((one.start, one.end, at) for at, one in enumerate(entities) if role_of[one.type] == Role.PART)
    if not parts:
        return ()
    clause_ends = [end.start() for end in _CLAUSE_END.finditer(text)]

    def in_one_clause(start: int, end: int) -> bool:
        return bisect_left(clause_ends, start) >= bisect_left(clause_ends, end)

    meant = [at for _, _, at in parts]
    for index in reversed(range(len(parts) - 1)):
        end, start = parts[index][1], parts[index + 1][0]
        if not text[end:start].strip() and in_one_clause(end, start):
            meant[index] = meant[index + 1]

    links = []
    for head, entity in enumerate(entities):
        if (role := role_of[entity.type]) and role != Role.PART:
            after = bisect_left(parts, (entity.start,))
            follows = after < len(parts) and in_one_clause(entity.end, parts[after][0])
            precedes = after > 0 and in_one_clause(parts[after - 1][1], entity.start)
            takes_next = after == 0 or (follows and (role == Role.ACTION or not precedes))
            links.append(Link(LINK_TYPES[role], head, meant[after] if takes_next else parts[after - 1][2]))
    return tuple(links)
