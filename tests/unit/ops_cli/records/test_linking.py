import pytest

from edge_service.serving.results import BY_MODEL, BY_NEAREST_PART, Entity, Extraction, Link
from ops_cli.records.linking import choose_roles, records_of
from protofed.errors import BadInput
from protofed.job.roles import USUAL_ROLES, Role, Roles

TYPES = {
    "Part": "pump seal hose engine oil 液压油 水泵 密封圈",
    "State": "leaking cracked needs 漏水",
    "Activity": "replace weld reseal fix 更换",
    "Property": "pressure",
}


def extraction(text, links, links_by=BY_MODEL):
    """`links` are such as `pump hasPart seal`. A word stands for its first mention."""
    entities, start = [], 0
    for word in text.replace(",", "").split():
        start = text.index(word, start)
        for name in (name for name, words in TYPES.items() if word.lower() in words.split()):
            entities.append(Entity(type=name, text=word, start=start, end=start + len(word), term=word.lower()))
        start += len(word)
    place = [entity.term for entity in entities].index
    typed = tuple(Link(name, place(head), place(tail)) for head, name, tail in map(str.split, links))
    return Extraction(text, tuple(entities), links=typed, links_by=links_by)


def records(text, *links, **options):
    found = records_of(extraction(text, links, **options), USUAL_ROLES)
    return [(" > ".join((*own.assemblies, own.part)), own.fault, own.action, own.linked_by) for own in found]


@pytest.mark.parametrize("link", ["leaking hasParticipant pump", "pump 部件故障 leaking"])
def test_a_link_of_any_type_and_direction_beats_the_nearest_part(link):
    assert records("pump and hose leaking", link) == [("pump", "leaking", "", "model"), ("hose", "", "", "")]


def test_a_parts_fault_and_action_are_one_record_with_the_words_as_written():
    [record] = records_of(extraction("Replace LEAKING Pump", ["replace on pump", "leaking of pump"]), USUAL_ROLES)
    assert (record.part, record.fault, record.action) == ("pump", "leaking", "replace")
    assert record.written == ("Pump", "LEAKING", "Replace")


def test_a_fault_of_two_parts_gives_two_records():
    assert [own[:2] for own in records("pump and hose leaking", "leaking of pump", "leaking of hose")] == [
        ("pump", "leaking"),
        ("hose", "leaking"),
    ]


def test_several_faults_and_actions_of_a_part_are_paired_and_not_multiplied():
    text, links = (
        "pump leaking reseal and also cracked weld",
        [f"{word} of pump" for word in ("leaking", "reseal", "cracked", "weld")],
    )
    assert [own[1:3] for own in records(text, *links)] == [("leaking", "reseal"), ("cracked", "weld")]
    crossed = records(text, *links, "weld treats leaking", "cracked treatedBy reseal")
    assert [own[1:3] for own in crossed] == [("leaking", "weld"), ("cracked", "reseal")]
    assert [own[1:3] for own in records("replace pump leaking cracked")] == [
        ("leaking", "replace"),
        ("cracked", "replace"),
    ]


def test_an_action_on_a_fault_takes_the_faults_part():
    found = records("fix hose near leaking pump", "fix on leaking", "leaking of pump")
    assert found == [("pump", "leaking", "fix", "model"), ("hose", "", "", "")]


@pytest.mark.parametrize(
    "links", [("engine hasPart pump", "pump has_part seal"), ("pump part-of engine", "seal 属于 pump")]
)
def test_links_between_parts_give_the_assemblies(links):
    assert records("engine pump seal leaking", "leaking of seal", *links) == [
        ("engine > pump > seal", "leaking", "", "model")
    ]
    assert records("engine pump seal", *links) == [("engine > pump > seal", "", "", "")]


def test_a_leak_of_what_a_part_contains_is_one_fault_of_that_part():
    links = "engine contains oil", "leaking of oil", "fix on oil"
    assert records("fix oil leaking from engine", *links, "leaking of engine") == [
        ("engine", "leaking", "fix", "model"),
        ("engine > oil", "", "", ""),
    ]
    assert records("fix oil leaking from engine", *links) == [("engine > oil", "leaking", "fix", "model")]


@pytest.mark.parametrize(("fluid", "fault", "part"), [("oil", "leaking", "engine"), ("液压油", "漏水", "水泵")])
def test_so_is_that_of_a_fluid_which_is_not_linked_to_the_part(fluid, fault, part):
    text, links = f"{fluid} {fault} at {part}", [f"{fault} of {fluid}", f"{fault} of {part}"]
    assert records(text, *links) == [(part, fault, "", "model"), (fluid, "", "", "")]
    assert records(text, links[0]) == [(fluid, fault, "", "model"), (part, "", "", "")]


def test_other_links_between_parts_and_circles_do_no_harm():
    assert [own[0] for own in records("pump hose", "pump connectedTo hose")] == ["pump", "hose"]
    assert [own[0] for own in records("pump hose", "pump hasPart hose", "hose hasPart pump")] == ["hose > pump"]


def test_what_is_left_unlinked_takes_the_nearest_part_and_says_so():
    assert records("pump leaking, replace hose", "leaking of pump") == [
        ("pump", "leaking", "", "model"),
        ("hose", "", "replace", "nearest-part"),
    ]
    assert records("水泵 漏水, 更换 密封圈", "漏水 fault-of 水泵", links_by=BY_NEAREST_PART) == [
        ("水泵", "漏水", "", "nearest-part"),
        ("密封圈", "", "更换", "nearest-part"),
    ]


def test_without_a_part_the_rest_is_kept_and_other_types_give_nothing():
    assert records("fix leaking") == [("", "leaking", "fix", "")]
    assert records("pressure") == []


def test_what_is_said_twice_is_one_record():
    assert records("pump leaking, pump leaking, pump") == [("pump", "leaking", "", "nearest-part")]


def test_flags_override_the_jobs_roles():
    roles = choose_roles(Roles(fault=["A", "B"]), ["A", "B", "Part", "Repair"], {Role.PART: ["b"]}, "it")
    assert list(map(roles.of, ["A", "B", "Part", "Repair"])) == ["fault", "part", None, "action"]


@pytest.mark.parametrize(
    ("named", "cause"),
    [
        ({}, "none of the types of it is known to be a part: give --part-type one of Gizmo, State"),
        ({Role.PART: ["Gismo"]}, "--part-type: it has no type 'Gismo'; did you mean 'Gizmo'"),
        ({Role.PART: ["Gizmo"], Role.FAULT: ["gizmo"]}, "both part and fault"),
    ],
)
def test_roles_that_cannot_work_are_refused(named, cause):
    with pytest.raises(BadInput, match=cause):
        choose_roles(USUAL_ROLES, ["Gizmo", "State"], named, "it")
