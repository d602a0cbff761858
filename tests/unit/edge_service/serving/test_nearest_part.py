import re

import pytest

from edge_service.inputs.base import Entity
from edge_service.serving.nearest_part import nearest_part_links
from protofed.job.roles import Roles

TYPES = {
    "Part": "pump|seal|hose|水泵|油封|发动机",
    "Fault": "leaks|leaking|worn|漏水|异响",
    "Action": "replace|replaced|更换",
    "Place": "front",
}


def entities(text):
    found = ((name, match) for name, words in TYPES.items() for match in re.finditer(rf"(?:{words})(?![a-z])", text))
    return [Entity(*match.span(), name) for name, match in found]  # not in the text's order


def links(text, roles=None):
    found = entities(text)
    words = [text[entity.start : entity.end] for entity in found]
    return {f"{words[link.head]}>{words[link.tail]}" for link in nearest_part_links(text, found, roles or Roles())}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("pump leaks at the hose", {"leaks>pump"}),
        ("leaking front hose", {"leaking>hose"}),
        ("pump leaks replace seal", {"leaks>pump", "replace>seal"}),
        ("replace pump seal", {"replace>seal"}),
        ("replace pump, seal", {"replace>pump"}),
        ("replace pump\nseal", {"replace>pump"}),
        ("pump seal worn", {"worn>seal"}),
        ("pump replaced. hose worn", {"replaced>pump", "worn>hose"}),
        ("pump ok; leaking 1.5 inch hose", {"leaking>hose"}),
        ("leaking, see the pump", {"leaking>pump"}),
        ("水泵漏水，更换油封", {"漏水>水泵", "更换>油封"}),
        ("发动机起动后，异响，油封完好", {"异响>发动机"}),
        ("leaking at the front", set()),
        ("pump and hose", set()),
    ],
)
def test_a_fault_or_an_action_takes_the_part_that_is_meant(text, expected):
    assert links(text) == expected


def test_the_jobs_roles_say_what_a_part_is():
    assert links("pump leaks at the front", Roles(part="Place")) == {"leaks>front"}


def test_a_link_is_named_for_its_role_and_has_no_confidence():
    found = nearest_part_links(text := "replace leaking pump", entities(text))
    assert [(link.type, link.confidence) for link in found] == [("fault-of", None), ("action-on", None)]
