import random
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_service.inputs.term_lists import Term
from edge_service.terms.vocabulary import Vocabulary


def plant(common, *rare, listed=()):
    """The vocabulary of a plant that writes `common` in thirty orders, and each of the others in one."""
    return Vocabulary.of([*(f"{common} ({number})" for number in range(1000, 1030)), *rare], listed)


@pytest.mark.parametrize(
    ("common", "rare", "term"),
    [
        ("pump", "  ＰＵＭＰ. ", "pump"),
        ("hose", "HOSES", "hose"),
        ("batteries", "battery", "battery"),
        ("bucket teeth", "Bucket-Tooth", "bucket tooth"),
        ("switches", "switch", "switch"),
        ("gearbox", "gear boxes", "gearbox"),
        ("air filter", "airfilters", "air filter"),
        ("o-ring", "ORINGS", "o ring"),
        ("L/H door", "lh door", "l/h door"),
        ("won't start", "wont start", "won't start"),
        ("pump 1", "Pump#1", "pump 1"),
        ("P-101A", "p101a", "P-101A"),
        ("hydraulic pump", "hydralic pmup", "hydraulic pump"),
        ("left cylinder", "lfet cylenders", "left cylinder"),
        ("carousel", "carasel", "carousel"),
        ("overheating", "overheatting", "overheating"),
        ("发动机轴承", "發動機 軸承", "发动机轴承"),
        ("制動器乾燥", "制动器干燥", "制動器乾燥"),
        ("1号泵", "１号 泵", "1号泵"),
        ("发动机轴承", "发动机轴成", "发动机轴承"),
        ("节气门", "节气们", "节气门"),
    ],
)
def test_spellings_of_one_thing_have_one_term(common, rare, term):
    vocabulary = plant(common, rare)
    assert (vocabulary.term(common), vocabulary.term(rare)) == (term, term)


APART = """
left door|right door; left|lift; L/H door|R/H door; lhs|rhs; lhose|hose; rjack|jack; lhand|land; guardl|guards
pump 1|pump 2; pump 1|pump 11; pump a|pump b; pumpa|pumps; pump s|pumps; stage viii|stage vii; pump 1 2|pump 12
P-101A|P-101B; E1234|E1243; 1.5 mm|15 mm; 1/2 hose|1.2 hose; 6" pipe|6' pipe; +24v|-24v; battery +|battery -
serviceable|unserviceable; working|not working; notable|not able; torque|retorque; energised|deenergised
inlet|outlet; hose|nose; pump|sump; seal|seat; bearing|gearing; brake|break; clamp|c lamp; glass|glasses
hydraulic|hydraulics; new|news; plc|pcl; einlassventil|auslassventil
左轴承|右轴承; 油泵|右泵; 1号泵|2号泵; 一号泵|二号泵; 进水管|出水管; 电机|电极; 不良|不凉; 工作|不工作; 主泵|柱泵
"""


@pytest.mark.parametrize("pair", APART.strip().replace("\n", "; ").split("; "))
def test_different_things_stay_apart_whichever_is_commoner_or_listed(pair):
    for common, rare in (pair.split("|"), pair.split("|")[::-1]):
        for listed in ([], [Term(common)]):
            vocabulary = plant(common, rare, listed=listed)
            assert vocabulary.term(common) != vocabulary.term(rare)


def test_a_word_in_doubt_stays_as_it_is():
    vocabulary = plant("seal, seat, cone, condenser", "seak", "cond")
    assert [vocabulary.term(word) for word in ("seak", "cond")] == ["seak", "cond"]
    assert plant("stroker", "striker").term("stroker") == "stroker"


def test_a_fault_or_an_action_of_one_word_takes_its_commonest_or_listed_form():
    vocabulary = plant("leak, cracked, replace, trip, fit, miss, bear, fee", "crack", "taping", "tapping")
    merged = {"LEAKING": "leak", "cracks": "cracked", "replaced": "replace", "tripped": "trip"}
    assert {word: vocabulary.term(word, "Fault") for word in merged} == merged
    for word in ("missing", "feed", "loose fitting", "taping", "tapping", "unreplaced"):
        assert vocabulary.term(word, "Action") == word
    assert plant("fit", "fittings").term("fitting", "Action") == "fitting"
    assert vocabulary.term("bearing", "Part") == "bearing"
    assert plant("leak", listed=[Term("Leaking")]).term("leaks", "Fault") == "Leaking"


def test_merges_do_not_chain():
    vocabulary = plant("bracket", *(f"brackit {number}" for number in range(9)), "blackit")
    assert [vocabulary.term(word) for word in ("brackit", "blackit")] == ["bracket", "blackit"]
    listed = Vocabulary.of([], [Term("drip", preferred="leak"), Term("leak", preferred="spill")])
    assert [listed.term("drip"), listed.term("leak")] == ["leak", "spill"]


@pytest.mark.parametrize(
    ("text", "entity_type", "term"),
    [
        ("drive-shafts", "Part", "Driveshaft"),
        ("TURBOCHARGR", "Part", "Turbocharger"),
        ("turbochargers", "Part", "Turbocharger"),
        ("runs  hot", "Fault", "Overheating"),
        ("overheating", "Fault", "Overheating"),
        ("hot", "Fault", "Overheating"),
        ("hot well", "Part", "hot well"),
        ("hyd pump", "Part", "hydraulic pump"),
        ("trip", "fault", "Breakdown"),
        ("trip", "Part", "Trip switch"),
        ("a-1", "Part", "A-1"),
        ("a1", "Part", "A1"),
        ("减速相", "Part", "减速箱"),
        ("牙箱", "Part", "减速箱"),
    ],
)
def test_a_list_gives_its_names_as_it_spells_them(text, entity_type, term):
    listed = [Term(name, "Part") for name in ("Driveshaft", "Turbocharger", "turbochargers", "A-1", "A1")]
    listed += [Term("runs hot", "Fault", "Overheating"), Term("hot", "", "overheating"), Term("hyd", "", "hydraulic")]
    listed += [Term("trip", "Fault", "Breakdown"), Term("trip", "Part", "Trip switch"), Term("牙箱", "", "减速箱")]
    assert Vocabulary.of([text], listed).term(text, entity_type) == term


def test_terms_depend_neither_on_the_order_of_the_texts_nor_on_copies_or_earlier_questions():
    texts = ["gear box", "gearbox", "L/H", "lh", "l.h", "filter", "fitler", "filler", "軸承", "轴承", "轴成"]
    terms = {text: Vocabulary.of(texts).term(text) for text in texts}
    for seed in range(5):
        shuffled = random.Random(seed).sample(texts + ["fitler"] * 20, len(texts) + 20)
        vocabulary = Vocabulary.of(shuffled)
        assert {text: vocabulary.term(text) for text in shuffled} == terms


@given(st.lists(st.text() | st.text("ab1s -/.'泵轴軸", max_size=8), min_size=1, max_size=4))
def test_any_text_has_a_term(texts):
    vocabulary = Vocabulary.of(texts, [Term(texts[-1], preferred=texts[0])])
    assert all(vocabulary.term(text) for text in texts if text.isalnum())


def test_it_needs_no_torch():
    code = "import sys, edge_service.terms.vocabulary, edge_service.serving.nearest_part; print('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"
