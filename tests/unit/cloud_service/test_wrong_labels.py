import pytest

from cloud_service.wrong_labels import wrong_labels
from protofed.model.scores import AGREEMENT, TRANSFER, Tally


def taken(label, other, by_others, by_all=None, total=20, parts=0):
    """A class's counts, of which so many are taken for `other` by the other plants, and by the whole model."""
    wrong = {TRANSFER: by_others, "accuracy": by_others if by_all is None else by_all}
    return [Tally(metric, total - n, total, label, {other: n} if n else {}, parts) for metric, n in wrong.items()]


def found(**plants):
    return [(alert.edge, alert.message) for alert in wrong_labels(plants.items())]


RIGHT = taken("dent", "rust", 0) + taken("rust", "dent", 1)
SWAPPED = taken("dent", "rust", 20, 19) + taken("rust", "dent", 20, 18)


@pytest.mark.parametrize("wrong", [20, 10])
def test_a_folder_that_is_wholly_or_half_of_another_class_names_its_plant(wrong):
    message = f"{wrong} of the 20 samples that b labels dent look like rust, unlike at the other plants"
    assert found(a=RIGHT, b=taken("dent", "rust", wrong), c=RIGHT) == [("b", f"{message}: check those labels")]


def test_the_plants_whose_view_a_swap_spoils_are_not_blamed():
    spoilt = taken("dent", "rust", 17, 1) + taken("rust", "dent", 16, 2)
    assert [edge for edge, _ in found(a=spoilt, b=spoilt, c=SWAPPED)] == ["c", "c"]


def test_two_plants_only_disagree_whichever_is_the_larger():
    even = taken("dent", "rust", 20, 10) + taken("rust", "dent", 20, 9)
    large = taken("dent", "rust", 20, 0) + taken("rust", "dent", 20, 0)
    message = "a, b disagree about dent and rust (20 of the 20 samples that a labels dent look like rust)"
    assert found(a=even, b=even) == found(a=SWAPPED, b=large) == [("", f"{message}: compare their labels")]


def test_a_large_wrong_plant_does_not_get_two_small_right_ones_blamed():
    large = taken("dent", "rust", 60, 0, total=60) + taken("rust", "dent", 60, 0, total=60)
    assert [edge for edge, _ in found(a=large, b=SWAPPED, c=SWAPPED)] == [""]


@pytest.mark.parametrize(
    ("own", "others"),
    [
        pytest.param(taken("dent", "good", 17), taken("dent", "good", 12), id="hard everywhere"),
        pytest.param(taken("dent", "rust", 20, 1), RIGHT, id="another camera"),
        pytest.param(taken("dent", "rust", 20, parts=2), RIGHT, id="many shots of two parts"),
        pytest.param(taken("dent", "rust", 3), RIGHT, id="a few mistakes"),
        pytest.param(taken("chip", "rust", 20), RIGHT, id="no other plant has it"),
        pytest.param(taken("dent", "rust", 0, total=0), RIGHT, id="not scored"),
    ],
)
def test_what_is_no_evidence_raises_nothing(own, others):
    assert found(a=own, b=others, c=others) == []


def test_a_small_class_and_a_trained_networks_counts_are_enough():
    right, wrong = [Tally(AGREEMENT, 4, 4, "dent")], [Tally(AGREEMENT, 0, 4, "dent", {"rust": 4})]
    assert [edge for edge, _ in found(a=wrong, b=right, c=right)] == ["a"]
