"""Reading an export: its columns, costs, dates and rows of totals."""

import csv
import datetime
from decimal import Decimal

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_service.inputs.numbers import BadCell
from ops_cli.records import DateOrder
from ops_cli.records.costs import read_costs, shares
from ops_cli.records.months import read_months
from ops_cli.records.orders import read_orders, read_table
from protofed import limits
from protofed.errors import BadInput


@pytest.fixture
def read(tmp_path):
    def read(*rows, column="text", mark="", **named):
        with (tmp_path / "orders.csv").open("w", newline="") as file:
            csv.writer(file).writerows(row.split("|") for row in rows)
        table = read_table(tmp_path / "orders.csv", column, None, None)
        return read_orders(table, dict.fromkeys(("cost", "asset", "date")) | named, mark)

    return read


def taken(export):
    return {what: export.headings[place] for what, place in export.taken.items()}


@pytest.mark.parametrize(
    ("cell", "cost"),
    {
        "183.05": "183.05",
        "1.234,56": "1234.56",
        "1,234.56": "1234.56",
        "1\u202f234,5 €": "1234.5",
        "CHF 1’234.50": "1234.5",
        "1,23,456.00": "123456",
        "$1,200": "1200",
        "US$ 12": "12",
        "￥１，２００": "1200",
        "1,200元": "1200",
        "1.2万元": "12000",
        "2.5k": "2500",
        "25 kr": "25",
        "1.200,-": "1200",
        "(50)": "-50",
        "($50.25)": "-50.25",
        "$ (50)": "-50",
        "-$50": "-50",
        "€-50": "-50",
        "50,10-": "-50.10",
        "−7": "-7",
        "'12": "12",
        ".5": "0.5",
        "1.2E+05": "120000",
        "0.30000000000000004": "0.3",
        "9999999999999.99": "9999999999999.99",
    }.items(),
)
def test_costs_are_read_as_people_save_them(cell, cost):
    assert read_costs([cell]) == [Decimal(cost)]


@pytest.mark.parametrize(
    "cell",
    ["", " ", "$ -", "n/a", "#REF!", "true", "nan", "12 hours", "10%", "100-200", "1.2.3", "(5", "1e99", "9" * 99],
)
def test_anything_else_is_no_cost(cell):
    assert read_costs([cell]) == [None]


def test_three_digits_after_a_mark_are_read_by_the_other_cells_or_refused():
    assert read_costs(["1.200", "3,5"]) == [1200, Decimal("3.5")]
    assert read_costs(["1,200", "3.5"]) == [1200, Decimal("3.5")]
    assert read_costs(["1,200"], "Cost (USD)") == [1200]
    assert read_costs(["1.200"], mark=",") == [1200]
    assert read_costs(["1.200"], mark=".") == [Decimal("1.2")]
    for cells in (["1.200", "30"], ["1,200 €"], ["$1.200"], ["1,200", "3,5", "3.5"]):
        with pytest.raises(BadCell, match=r"may mean 1200 or 1\.2: give --decimal-mark"):
            read_costs(cells)


def test_a_cell_with_its_own_unit_is_brought_to_that_of_the_heading():
    assert read_costs(["1.5", "500元", "2万"], "费用（万元）") == [Decimal("1.5"), Decimal("0.05"), 2]


@given(st.decimals(-(10**9), 10**9, places=3), st.lists(st.booleans(), max_size=9))
def test_shares_add_up_and_differ_by_a_cent_at_most(cost, bearing):
    found = shares(cost, [True, *bearing])
    assert sum(found) == cost
    assert all(
        abs(share - found[0] * bears) <= Decimal("0.01") * bears
        for share, bears in zip(found[1:], bearing, strict=True)
    )


def test_several_currencies_are_not_added_up(read):
    assert read("text|cost", "a|¥5", "b|6元", "c|RMB 7", "d|8", "e|$0").cost == 26
    assert read("text|cost|币种", "a|5|CNY", "b|6|人民币").currency == "CNY"
    with pytest.raises(BadInput, match=r"row 3: '€6' under 'cost' is in €, and an earlier cost in \$"):
        read("text|cost", "a|$5", "b|€6")
    with pytest.raises(BadInput, match="is in AUD, and an earlier cost in USD"):
        read("text|cost|Currency", "a|5|USD", "b|6|AUD")
    assert len(read("text|cost", "a|$5", "b|€6", cost="none").orders) == 2


@pytest.mark.parametrize(
    "cell",
    [
        *("2024-03-01", "2024/3/1", "2024.03.01 08:00", "2024-03-01T00:30:00+08:00", "2024-03-31 23:30:00-05:00"),
        *(
            "20240301",
            "20240301083000",
            "45352",
            "45352.75",
            "01.03.2024",
            "1.3.2024, 8:00",
            "25/03/2024",
            "3/25/24 8:00 PM",
        ),
        *(
            "2024年3月1日",
            "2024年03月01日 星期五",
            "２０２４年３月",
            "24年3月1号",
            "2024/3/1 下午3:20",
            "2024-03",
            "03/2024",
        ),
        *(
            "1 Mar 2024",
            "01-MAR-24",
            "March 1, 2024",
            "Friday, March 1, 2024 8:00",
            "1. März 2024",
            "March 2024",
            "01Mar2024",
        ),
    ],
)
def test_dates_are_read_in_any_usual_spelling(cell):
    assert read_months([cell]) == ["2024-03"]


@pytest.mark.parametrize(
    "cell", ["", "soon", "March", "12", "08:30", "2024-13-45", "00.00.0000", "9999-12-31", "1900-01-01"]
)
def test_anything_else_is_no_date(cell):
    assert read_months([cell]) == [""]


@pytest.mark.parametrize(
    ("cells", "month"),
    [
        (["01/02/2024", "25/02/2024"], "2024-02"),
        (["01/02/2024", "02/25/2024"], "2024-01"),
        (["2024-02-01", "25/02/2024"], "2024-02"),
        (["01/02/24", "25/02/24"], "2024-02"),
        (["01.02.2024", "02.25.2024"], "2024-01"),
        (["24/02/01", "24/02/25"], "2024-02"),
    ],
)
def test_the_other_dates_show_which_field_is_the_month(cells, month):
    assert read_months(cells)[0] == month


@pytest.mark.parametrize("others", [[], ["03/02/2024", "2024-02-25"], ["25/02/2024", "02/25/2024"]])
def test_a_month_in_doubt_is_asked_about(others):
    with pytest.raises(BadCell, match="--date-order dmy for 2024-02 or --date-order mdy for 2024-01"):
        read_months(["01/02/2024", *others])
    assert read_months(["01/02/2024", *others], DateOrder.MDY)[0] == "2024-01"


def test_unreadable_cells_are_counted_and_blank_ones_are_not(read):
    export = read("text|cost|date", "a|5|2024-03-01", "b|tbd|", "c||soon", "d|6|2024-03-02")
    assert (export.cost, export.unreadable("cost"), export.unreadable("date")) == (11, [1], [2])


@pytest.mark.parametrize(
    ("headings", "found"),
    [
        ("BscStartDate|Asset|Cost|Cost Center|RunningTime", ("Cost", "Asset", "BscStartDate")),
        (
            "Raised|EQUIPMENT_NO|Total costs ($)|Equipment description|Hours",
            ("Total costs ($)", "EQUIPMENT_NO", "Raised"),
        ),
        ("报修时间|设备编号|维修费用（元）|成本中心|停机时间", ("维修费用（元）", "设备编号", "报修时间")),
    ],
)
def test_obvious_columns_are_found(read, headings, found):
    assert tuple(taken(read(f"text|{headings}", "leak|2024-03-01|P1|5|4100|45352")).values()) == found


def test_every_column_in_doubt_is_named_at_once(read):
    rows = "text|Labour cost|Parts cost|Created|Due date|设备编号", "leak|1|2|2024-03-01|2024-04-01|P1"
    with pytest.raises(
        BadInput, match=r"--cost one of 'Labour cost', 'Parts cost'.*--date one of 'Created', 'Due date'"
    ):
        read(*rows)
    assert taken(read(*rows, cost="parts COST", date="none")) == {"cost": "Parts cost", "asset": "设备编号"}
    with pytest.raises(BadInput, match="has no column 'Unit': give --asset one of 'text', "):
        read(*rows, cost="none", date="none", asset="Unit")
    with pytest.raises(BadInput, match="no cell of '设备编号' is a cost, and the first is 'P1'"):
        read(*rows, cost="设备编号", date="none")


@pytest.mark.parametrize(
    "last",
    [
        "Total|||30",
        "|Grand total:||30",
        "||合计|30",
        "|||30",
        "Total (2 orders)|||30",
        "|P1 Total||30",
        "总计|||99",
        "2 orders|Total||30",
        "Total||2024-03-31|30",
        "|Average||15",
        "|P1||30",
    ],
)
def test_a_row_of_totals_is_no_order(read, last):
    export = read("text|asset|date|cost", "a|P1|2024-03-01|10", "b|P1|2024-03-02|20", last)
    assert (len(export.orders), export.cost, [row.number for row, _ in export.totals]) == (2, 30, [4])


@pytest.mark.parametrize(
    "last", ["Total loss of power|P1||30", "|P1|2024-03-03|30", "|P1||31", "pump|P1||30", "Total loss|P1|2024-03-03|30"]
)
def test_an_order_may_look_a_little_like_a_total(read, last):
    assert len(read("text|asset|date|cost", "a|P1|2024-03-01|10", "b|P1|2024-03-02|20", last).orders) == 3


def test_without_dates_an_asset_or_a_number_shows_that_a_sum_is_chance(read):
    assert read("text|asset|cost", "a|P1|10", "b|P1|20", "|P2|30").cost == 60
    assert read("text|order|cost", "a|1|10", "b|2|20", "|3|30").cost == 60


def test_subtotals_units_rules_and_repeated_headings_are_no_orders(read):
    export = read("text|cost", "|(EUR)", "a|1", "b|2", "--|--", "|3", "text|cost", "c|4", "d|5", "|9", "|12")
    assert [order.text for order in export.orders] == ["a", "b", "c", "d"]


def test_an_asset_is_one_in_any_letter_case(read):
    assert [order.asset for order in read("text|asset", "a|ex-1 ", "b|EX-1", "c|EX-1").orders] == ["EX-1"] * 3


def test_a_workbooks_numbers_and_dates_are_never_in_doubt(tmp_path):
    book = openpyxl.Workbook()
    for row in (
        ["March"],
        ["text", "cost", "date"],
        ["a", 1.234, datetime.date(2024, 2, 1)],
        ["b", "3,5", "25/03/2024"],
    ):
        book.active.append(row)
    book.save(tmp_path / "orders.xlsx")
    export = read_orders(
        read_table(tmp_path / "orders.xlsx", "text", None, None), dict.fromkeys(("cost", "asset", "date"))
    )
    assert [(order.cost, order.month) for order in export.orders] == [(Decimal("1.234"), "2024-02"), (3.5, "2024-03")]


def test_too_many_orders_are_refused(read, monkeypatch):
    monkeypatch.setattr(limits, "ORDERS", 1)
    with pytest.raises(BadInput, match="past the limit of 1 orders"):
        read("text", "a", "b")
