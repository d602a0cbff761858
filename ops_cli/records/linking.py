"""Turns a text's entities and links into records: a part, its fault, and what was done about it."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from edge_service.inputs.text_tables import letters
from edge_service.serving.nearest_part import nearest_part_links
from edge_service.serving.results import BY_MODEL, BY_NEAREST_PART, Entity, Extraction, Link
from protofed.errors import BadInput, suggestion
from protofed.job.roles import Role, Roles
from protofed.names import folded

ASSEMBLY_SEPARATOR = " > "

_LEVELS = 5  # of assemblies above a part
# The types of link between two parts that name an assembly, in letters alone. Others, such as isA, name none.
_FROM_THE_WHOLE = "haspart hascomponent hassubpart has contains includes comprises consistsof 包含 包括 含有 部件包含"
_FROM_THE_PART = "partof ispartof componentof subpartof belongsto containedin locatedin locatedon 属于 位于 组成"
_CONTAINS = ("contains", "含有")
_FLUID = re.compile(
    r"(.* )?(oil|water|coolant|fuel|diesel|grease|air|gas|steam|fluid|refrigerant)|.{0,3}[油水液]|空气|蒸汽|润滑脂"
)
_HEAD_IS_WHOLE = dict.fromkeys(_FROM_THE_WHOLE.split(), True) | dict.fromkeys(_FROM_THE_PART.split(), False)


@dataclass(frozen=True, slots=True)
class Record:
    """The preferred terms of what belongs together. Any of the three may be empty."""

    part: str = ""
    fault: str = ""
    action: str = ""
    assemblies: tuple[str, ...] = ()
    """What the part is a part of, outermost first."""
    written: tuple[str, ...] = ("", "", "")
    """The part, the fault and the action, as the text has them."""
    linked_by: str = ""
    """What gave the fault and the action their part. Empty if there is no part, or nothing else."""


NOTHING = Record()


def choose_roles(roles: Roles, types: Sequence[str], named: Mapping[Role, Sequence[str]], model: str) -> Roles:
    """The job's `roles`, with those that flags have `named` in their place. Raises BadInput if no type is a part."""
    given: dict[str, Role] = {}
    for role, names in named.items():
        for name in names:
            if types and folded(name) not in map(folded, types):  # a plug-in may not list its types
                raise BadInput(f"--{role}-type: {model} has no type {name!r}; {suggestion(name, types)}")
            if given.setdefault(folded(name), role) != role:
                raise BadInput(f"the type {name!r} is both {given[folded(name)]} and {role}: give it one role")

    def of(role: Role) -> Sequence[str] | None:
        own = roles.named(role)
        return named.get(role) or (own and [name for name in own if folded(name) not in given])

    chosen = Roles.model_validate({role.value: of(role) for role in Role})
    if types and Role.PART not in map(chosen.of, types):
        raise BadInput(
            f"none of the types of {model} is known to be a part: give --part-type one of {', '.join(types)}, "
            "and --fault-type and --action-type likewise, or name them in the job's `roles`"
        )
    return chosen


def records_of(found: Extraction, roles: Roles) -> list[Record]:
    """The text's records, in the order of its words, and then the parts that it only mentions. None comes twice."""
    entities = found.entities
    role_of = {name: roles.of(name) for name in {entity.type for entity in entities}}
    kinds = [role_of[entity.type] for entity in entities]
    # The rule's own links are made anew, as the roles may not be those that it was given.
    links = [link for link in found.links if found.links_by == BY_MODEL and _joins_two(link, len(entities))]
    partners = _partners(links, kinds)
    wholes = _wholes(links, kinds)
    members = defaultdict[int | None, dict[int, str]](dict)
    for event, part, linked_by in _parts_of_events(found, roles, kinds, partners):
        members[part][event] = linked_by
    for link in links:
        if letters(link.type) in _CONTAINS and link.head in members and link.tail in members:
            _leave_to_container(members[link.head], members[link.tail], kinds)
    fluids = {
        part
        for part in members
        if part is not None and _FLUID.fullmatch(folded(entities[part].term or entities[part].text))
    }
    for fluid in sorted(fluids):  # a model often misses that a part contains it
        for event in list(members[fluid]):
            for part in partners.get((event, Role.PART), []):
                if part not in fluids:
                    _leave_to_container(members[part], members[fluid], kinds)

    def term(place: int | None) -> str:
        return "" if place is None else entities[place].term or written(place)

    def written(place: int | None) -> str:
        return "" if place is None else entities[place].text or found.input[entities[place].start : entities[place].end]

    def record(part: int | None, fault: int | None = None, action: int | None = None) -> tuple[list[int], Record]:
        three, assemblies, whole = (part, fault, action), [term(part)], part
        for _ in range(_LEVELS):
            if whole is not None and (whole := wholes.get(whole)) is not None and term(whole) not in assemblies:
                assemblies.insert(0, term(whole))
        ways = [members[part][event] for event in (fault, action) if event is not None]
        linked_by = BY_NEAREST_PART if BY_NEAREST_PART in ways else next(iter(ways), "")
        starts = [entities[place].start for place in three if place is not None]
        terms = (term(part), term(fault), term(action))
        return starts, Record(*terms, tuple(assemblies[:-1]), tuple(map(written, three)), linked_by)

    placed = [
        record(part, fault, action)
        for part, events in members.items()
        for fault, action in _pairs(list(events), entities, kinds, partners)
    ]
    alone = [record(place) for place, kind in enumerate(kinds) if kind == Role.PART and not members.get(place)]
    # A part gets no record of its own if another has it, as its part or as an assembly.
    named = {own.part for _, own in placed} | {name for _, own in placed for name in own.assemblies}
    below = {name for _, own in alone for name in own.assemblies}
    alone = [one for one in alone if one[1].part not in named and one[1].part not in below] or alone[: not placed]
    distinct: dict[tuple[object, ...], Record] = {}
    for _, own in sorted(placed, key=lambda one: one[0]) + alone:
        distinct.setdefault((own.part, own.fault, own.action, own.assemblies), own)
    return list(distinct.values())


def _joins_two(link: Link, entities: int) -> bool:
    return link.head != link.tail and 0 <= link.head < entities and 0 <= link.tail < entities


def _partners(links: Sequence[Link], kinds: Sequence[Role | None]) -> Mapping[tuple[int, Role | None], list[int]]:
    """For an entity and a role, the entities of that role that are linked to it, by any type, in either direction."""
    partners = defaultdict(list)
    for link in links:
        partners[link.head, kinds[link.tail]].append(link.tail)
        partners[link.tail, kinds[link.head]].append(link.head)
    return dict(partners)


def _wholes(links: Sequence[Link], kinds: Sequence[Role | None]) -> dict[int, int]:
    """Each part's assembly. Of several, the one that the model is surest of."""
    wholes = {}
    for link in sorted(links, key=lambda link: link.confidence or 0):
        head_is_whole = _HEAD_IS_WHOLE.get(letters(link.type))
        if head_is_whole is not None and kinds[link.head] == kinds[link.tail] == Role.PART:
            part, whole = (link.tail, link.head) if head_is_whole else (link.head, link.tail)
            wholes[part] = whole
    return wholes


def _parts_of_events(
    found: Extraction,
    roles: Roles,
    kinds: Sequence[Role | None],
    partners: Mapping[tuple[int, Role | None], list[int]],
) -> Iterator[tuple[int, int | None, str]]:
    """Each fault and action with each of its parts, and what linked them.

    One that is linked to no part takes those of what it is linked to: in "fix leak on pump", fix is linked to leak.
    Failing that it takes the nearest part, which for an action on a fault is the fault's.
    """
    nearest = {link.head: link.tail for link in nearest_part_links(found.input, found.entities, roles)}
    for event, kind in enumerate(kinds):
        if kind not in (Role.FAULT, Role.ACTION):
            continue
        faults, actions = (partners.get((event, role), []) for role in (Role.FAULT, Role.ACTION))
        parts = partners.get((event, Role.PART)) or [
            part for other in faults + actions for part in partners.get((other, Role.PART), [])
        ]
        yield from ((event, part, BY_MODEL) for part in parts)
        if not parts:
            part = nearest.get(faults[0] if faults and kind == Role.ACTION else event)
            yield event, part, "" if part is None else BY_NEAREST_PART


def _leave_to_container(container: dict[int, str], content: dict[int, str], kinds: Sequence[Role | None]) -> None:
    """In "oil leak on engine", leak is linked to both. That is one fault, and the engine's, as is its repair."""
    faults = {event for event in content if kinds[event] == Role.FAULT}
    if faults and faults <= container.keys():
        container.update(content | container)
        content.clear()


def _pairs(
    events: Sequence[int],
    entities: Sequence[Entity],
    kinds: Sequence[Role | None],
    partners: Mapping[tuple[int, Role | None], list[int]],
) -> list[tuple[int | None, int | None]]:
    """One part's faults and actions, paired as they are linked, and otherwise each with the closest of the other role.

    Every fault with every action would make "leaking, reseal; cracked, weld" into four records.
    """
    ordered = sorted(events, key=lambda event: entities[event].start)
    faults, actions = ([event for event in ordered if kinds[event] == role] for role in (Role.FAULT, Role.ACTION))
    if not faults or not actions:
        return [(fault, None) for fault in faults] or [(None, action) for action in actions]

    def closest(event: int, others: list[int]) -> int:
        own = entities[event]
        after = bisect_left(others, own.start, key=lambda other: entities[other].start)
        beside = others[max(after - 1, 0) : after + 1]
        return min(beside, key=lambda other: max(entities[other].start - own.end, own.start - entities[other].end))

    of_part = set(actions)
    pairs = [(fault, one) for fault in faults for one in partners.get((fault, Role.ACTION), []) if one in of_part]
    paired = {action for _, action in pairs}
    pairs += [(closest(action, faults), action) for action in actions if action not in paired]
    paired = {fault for fault, _ in pairs}
    return [*pairs, *((fault, closest(fault, actions)) for fault in faults if fault not in paired)]
