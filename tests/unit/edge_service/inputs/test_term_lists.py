import random
import time

import pytest
from openpyxl import Workbook

from edge_service.inputs.base import Entity, TextSample
from edge_service.inputs.matching import Matcher
from edge_service.inputs.orders import read_plant
from edge_service.inputs.term_lists import JobTypes, Term, read_terms
from protofed.errors import BadInput
from protofed.job.policies import FileRules
from protofed.job.roles import Roles

TYPES = ["Item", "Observation"]
PUMP, LEAK, BRG = Term("pump", "Item"), Term("oil leak", "Observation"), Term("brg", "Item", "bearing")
ORDERS = ["replace the seal of pump 2", "oil leak, left hand side", "check brg noise on fan"]
ZH_ORDERS = ["冷却水泵漏水，更换密封圈", "二号风机轴承异响需要检查"]
EXPORT = "Order,Date,Part,Action,Short text\n" + "".join(
    f'{n},2024-01-0{n},Pump,Repair,"{t}"\n' for n, t in enumerate(ORDERS, 1)
)


@pytest.fixture
def read(tmp_path):
    def read(name, content, types=TYPES, **rules):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content)
        return read_plant(tmp_path, JobTypes(types), FileRules.check(rules))

    return read


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.csv", "term,type,preferred\npump,Item,\noil leak,observation,\nbrg,Part,bearing", [PUMP, LEAK, BRG]),
        ("a.csv", "Our list\n\nType;Preferred name;Term\nItem;;pump\n;;\nItem;bearing; brg ", [PUMP, BRG]),
        ("a.csv", "pump,Item\noil leak,Fault\nbrg,Item,bearing", [PUMP, LEAK, BRG]),
        ("a.csv", "Our list,,\n1,pump,Item\n2,oil leak,Faults", [PUMP, LEAK]),
        ("a.tsv", "pump\tItem\noil leak\tObservation", [PUMP, LEAK]),
        ("a.txt", "pump, Item\noil leak, Observation", [PUMP, LEAK]),
        ("a.txt", "水泵，部件\n漏水，故障", [Term("水泵", "Item"), Term("漏水", "Observation")]),
        ("a.csv", "序号,术语,类型,标准名称\n1,泵,部件,水泵", [Term("泵", "Item", "水泵")]),
        ("a.csv", "Parts,Faults\npump,oil leak\nfan,", [PUMP, Term("fan", "Item"), LEAK]),
        ("a.csv", "Part number,Part name\n17,pump", [PUMP]),
        ("item.TXT", "pump\r\n\r\npump \r\n", [PUMP]),
        ("Item/2024.txt", "pump", [PUMP]),
        ("Spare Parts 2024.txt", "pump\nseal, shaft\nfan", [PUMP, Term("seal, shaft", "Item"), Term("fan", "Item")]),
        ("parts.csv", "pump\nbrg,bearing", [PUMP, BRG]),
        ("parts.csv", "Name,Category\npump,Mechanical", [PUMP]),
        ("设备故障清单.txt", "漏水", [Term("漏水", "Observation")]),
        (
            "fault_codes.csv",
            "Code,Description\nAIR,oil leak\nE7,oil leak",
            [LEAK, Term("E7", "Observation", "oil leak")],
        ),
        ("orders/parts.txt", "pump", [PUMP]),
        ("terms/faults.txt", "fails to start on demand", [Term("fails to start on demand", "Observation")]),
        ("spellings.csv", "brg, bearing,\nbrng, bearing", [Term("brg", "", "bearing"), Term("brng", "", "bearing")]),
        (
            "spellings.csv",
            "/part, part\na,b\nc,d\ne,f",
            [Term(*row) for row in [("/part", "", "part"), ("a", "", "b"), ("c", "", "d"), ("e", "", "f")]],
        ),
        ("parts.csv", "label,sticker\nbrg,bearing", [Term("label", "Item", "sticker"), BRG]),
        ("parts.csv", "Our parts\n" + "brg,bearing\n" * 5, [BRG]),
        ("parts.csv", "bearing,brg\nbearing,brng", [BRG, Term("brng", "Item", "bearing")]),
        ("a.csv", "别名,标准名称\n泵,水泵", [Term("泵", "", "水泵")]),
    ],
)
def test_a_list_is_read_however_it_gives_its_types(read, tmp_path, name, content, expected):
    plant = read(name, content)
    assert (plant.terms, plant.orders, plant.annotations.skipped, plant.notes) == (expected, {}, [], [])
    assert read_terms([tmp_path / name], TYPES) == read_terms([tmp_path], TYPES) == expected


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("2024.txt", "\n\n".join(ORDERS), ORDERS),
        ("2024.txt", "\n".join(ZH_ORDERS), ZH_ORDERS),
        (
            "2024.txt",
            '"3 inch hose, worn out\nleak, at the rear door',
            ['"3 inch hose, worn out', "leak, at the rear door"],
        ),
        ("orders.txt", "pump\noil leak", ["pump", "oil leak"]),
        ("fault log.txt", "\n".join(ORDERS), ORDERS),
        ("a.csv", "\n".join(ORDERS), ORDERS),
        ("a.csv", "\n".join(["Description", *ORDERS]), ORDERS),
        ("a.csv", EXPORT, ORDERS),
        ("faults.csv", f"Plant 1\n\n{EXPORT}", ORDERS),
        ("a.csv", "工单号,设备名称,故障描述\n" + "\n".join(f"1,水泵,{text}" for text in ZH_ORDERS), ZH_ORDERS),
        ("a.tsv", "Order\tText\tStatus\n" + "\n".join(f"1\t{text}\tO" for text in ORDERS), ORDERS),
        ("a.csv", "\n".join(f'{n},2024-01-01,"{text}"' for n, text in enumerate(ORDERS)), ORDERS),
    ],
)
def test_raw_orders_are_read_from_lines_and_exports(read, name, content, expected):
    plant = read(name, content)
    assert (plant.texts, plant.terms, plant.annotations.skipped, plant.annotations.texts) == (expected, [], [], [])


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("orders.txt", "B-Item pump\nO is\nB-Observation leaking", "not annotations"),
        ("orders.txt", "the/O pump/B-Item is/O leaking/O again/O", "not annotations"),
        ("parts.txt", "oil B\npump I\nleaks O", "not annotations"),
        ("orders.txt", '{"text": "the pump is leaking again"', "not valid JSON"),
        ("orders.csv", "pump,B-Item\nis,O\nleaking,B-Observation", "as CoNLL has"),
        ("a.tsv", "pump\tItem\n" * 20 + "is\tO", "not annotations"),
        ("a.txt", "the\npump\nleaks\n\nfan\nworn", "may be terms or orders"),
        ("fault log.txt", "pump leaks\nfan worn", "may be terms or orders"),
        ("a.csv", "brg,bearing\npmp,pump", "may be terms or orders"),
        ("faults.txt", "\n".join(ORDERS), "has long texts"),
        ("parts.csv", "Description,Cost\npump leaks,12", "has dates, costs or assets"),
        ("terms/a.csv", EXPORT, "as orders have"),
        ("parts.txt", "fault\npump", "name different types"),
        ("a.csv", "Time,Machine" + "\n2024-01-01 10:00,press" * 3, "files.text_column"),
        ("terms.txt", "pump\nfan", "have no type"),
        ("terms.csv", "pump,Teil\nfan,Teil", "not clear what its columns hold"),
        ("a.csv", "term,type\npump,Teil", "whose type is none of Item, Observation"),
        ("a.csv", f"Short text,Long text\n{ORDERS[0]},{ORDERS[2]}", "files.text_column"),
        ("a.csv", "1,2\n3,4", "no column of words"),
        ("a.csv", "term,type", "only headings"),
        ("a.xlsx", "pump", "not a workbook"),
        ("test.txt", "\n".join(ORDERS), "marks it as held-out data"),
    ],
)
def test_a_file_that_is_in_doubt_is_skipped_with_the_cause_and_no_term(read, name, content, cause):
    plant = read(name, content)
    assert (plant.orders, plant.lists, plant.annotations.texts) == ({}, {}, [])
    [skipped] = plant.annotations.skipped
    assert cause in skipped.reason
    assert "pump" not in skipped.reason


def test_conll_and_brat_stay_annotations_whatever_their_names(read):
    read("orders.txt", "pump B-Item\nleaks O")
    read("brat/parts.txt", "fan")
    read("brat/parts.ann", "T1\tItem 0 3\tfan")
    plant = read("brat/2.txt", ORDERS[0])
    assert ([text.text for text in plant.annotations.texts], plant.orders, plant.lists) == (
        ["fan", "pump leaks"],
        {},
        {},
    )
    assert ".ann file beside it" in plant.annotations.skipped[0].reason


def test_the_job_names_a_text_column_that_is_not_obvious(read):
    content = f"Was,Wo\n{ORDERS[0]},{ORDERS[2]}"
    assert read("a.csv", content).texts == []
    assert read("a.csv", content, text_column=["Text", "WAS"]).texts == [ORDERS[0]]


def test_each_sheet_of_a_workbook_is_judged_by_itself(tmp_path):
    book = Workbook()
    for name, cells in {
        "Parts": ["pump"],
        "故障": ["名称", "oil leak"],
        "2024": ["Description", *ORDERS],
        "x": ["a"],
    }.items():
        sheet = book.create_sheet(name)
        for cell in cells:
            sheet.append([cell])
    book.save(tmp_path / "plant.xlsx")
    plant = read_plant(tmp_path, JobTypes(TYPES))
    assert (plant.terms, plant.texts) == ([PUMP, LEAK], ORDERS)
    assert plant.annotations.skipped[0].reason.startswith("sheet 'x': ")


def test_a_roles_name_gives_a_type_only_if_the_job_has_one_such(read, tmp_path):
    plant = read("faults.txt", "oil leak", types=["Part", "State", "Process"])
    assert plant.terms == [Term("oil leak")]
    assert "Process, State" in plant.warnings[0]
    assert read_terms([tmp_path], ["A", "State"], Roles.check({"fault": "A"})) == [Term("oil leak", "A")]
    with pytest.raises(BadInput, match="csv does not exist"):
        read_terms([tmp_path / "nowhere.csv"])


def test_rows_that_cannot_be_used_are_counted(read):
    plant = read("a.csv", f"pump,Item\nleft,Side\n{'x' * 101},Item")
    assert plant.terms == [PUMP]
    assert [note.reason[:22] for note in plant.notes] == ["left out 1 terms whose", "left out 1 terms that "]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("PUMP, pumps, pumped and ｐｕｍｐ", ["PUMP", "pumps", "ｐｕｍｐ"]),
        ("Oil  Leak at oil pump seal", ["Oil  Leak", "pump seal"]),
        ("冷却水泵漏水brg坏", ["冷却水泵", "brg"]),
        ("straße: STRASSE, cafe\u0301 pump", ["straße", "STRASSE", "cafe\u0301", "pump"]),
        ("oil trip 12", []),
        ("bearing, pmp and brng", ["bearing", "pmp", "brng"]),
    ],
)
def test_the_longest_whole_terms_match_in_any_case_and_width(text, expected):
    items = ["oil", "oil pump", "pump seal", "水泵", "冷却水泵", "strasse", "café", "12", "oil trip"]
    terms = [PUMP, LEAK, BRG, *(Term(item, "Item") for item in items), Term("Oil trip", "Observation")]
    found = Matcher([*terms, Term("pmp", "", "pump"), Term("brng", "", "bearing")]).find(text)
    assert [text[match.start : match.end] for match in found if text[match.start : match.end] != "oil"] == expected


def test_annotations_win_over_matches():
    matcher = Matcher([PUMP, LEAK, Term("oil", "Item")])
    sample = TextSample("pump oil leak, oil leak pump", (Entity(24, 28, "Other"),), frozenset(["observation", "Other"]))
    assert matcher.matched(sample).matches == (Entity(0, 4, "Item"),)
    orders = matcher.raw(["Pump, leaks", "fan", "pump", "fan"], ["pump , leaks"])
    assert [(order.text, len(order.matches), order.annotated) for order in orders] == [
        ("fan", 0, set()),
        ("pump", 1, set()),
    ]


def test_matching_takes_no_longer_with_a_long_list():
    words = [f"w{n}" for n in range(300)]
    choose = random.Random(0).choices
    text, seconds = " ".join(choose(words, k=20_000)), []
    for count in (300, 30_000):
        matcher, started = (
            Matcher([Term(" ".join(choose(words, k=3)), "Item") for _ in range(count)]),
            time.process_time(),
        )
        matcher.find(text)
        seconds.append(time.process_time() - started)
    assert seconds[1] < 20 * seconds[0]


@pytest.mark.parametrize("forms", ["hose hoses", "battery batteries", "switch switches", "box boxes", "relay relays"])
def test_a_term_matches_in_the_singular_and_the_plural(forms):
    for listed in forms.split():
        assert [forms[m.start : m.end] for m in Matcher([Term(listed, "Item")]).find(forms)] == forms.split()


def test_codes_have_no_plural_and_a_listed_plural_keeps_its_type():
    terms = [Term(text, "Item") for text in ("gas", "u/s", "p1", "spark")] + [Term("sparks", "Observation")]
    assert Matcher(terms).find("ga u/ p1s sparks") == [Entity(10, 16, "Observation")]
