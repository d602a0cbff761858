import datetime
import zipfile
from pathlib import Path

import openpyxl
import pytest

from ops_cli.text_inputs import read_inputs
from protofed import limits
from protofed.errors import BadInput

TEXTS = ["水泵漏水，已更换", "pump leaks, seal; worn"]


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(content, column=None, name="orders.csv", encoding="utf-8"):
    Path(name).write_bytes(content.encode(encoding))
    return read_inputs([name], column)[0]


def workbook(name="orders.xlsx", hidden=(), **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title in hidden else "visible"
        for row in rows:
            sheet.append(row)
    book.active = len(sheets) - 1
    book.save(name)
    return [name]


def test_texts_and_files_are_read_in_order():
    Path("A.TXT").write_bytes("one\r\n\r\n \u3000\r\n two\u2028lines\r\n".encode())
    inputs = ["泵" * 5000, "A.TXT", "", "in/out valve"]
    assert [t.texts for t in read_inputs(inputs)] == [["泵" * 5000], ["one", " two\u2028lines"], [""], ["in/out valve"]]


@pytest.mark.parametrize(
    ("name", "cause"),
    [("missing.XLSX", "no file"), ("x" * 5000 + ".txt", "no file"), ("notes.doc", "is a file"), (".", "is a folder")],
    ids=["missing", "long", "other suffix", "folder"],
)
def test_what_looks_like_a_path_is_a_text_only_with_literal(name, cause):
    Path("notes.doc").touch()
    with pytest.raises(BadInput, match=f"{cause}.*--literal"):
        read_inputs([name])
    assert read_inputs([name], literal=True)[0].texts == [name]


def test_an_argument_in_another_encoding_is_refused():
    with pytest.raises(BadInput, match="text 2 is not UTF-8"):
        read_inputs(["pump", "泵".encode("gbk").decode(errors="surrogateescape")])


@pytest.mark.parametrize(
    "content",
    [
        'id,Text\n1,{0}\n2,"{1}"\n',
        'id; text \r\n1;{0}\r\n2;"{1}"',
        "id\tTEXT\r1\t{0}\r2\t{1}\r",
        "sep=|\nid|text\n1|{0}\n2|{1}\n",
        'Orders, March\n\nid,text\n\n1,{0}\n,\n2,"{1}"\n\n',
        'Text;;\nid;text;note\n1;{0}\n2;"{1}";x\n',
        '"id","id","text"\n1,1,{0}\n2,2,"{1}"\n',
        "Orders\ntext\n{0}\n{1}\n",
    ],
    ids=["commas", "semicolons", "tabs", "sep", "title", "title alike", "repeated heading", "one column"],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gb18030"])
def test_ordinary_layouts_give_the_same_texts(content, encoding):
    assert read(content.format(*TEXTS), " text", encoding=encoding).texts == TEXTS


def test_one_column_needs_no_name_and_keeps_its_commas_and_empty_rows(capsys):
    assert read('fault\nleaks, badly\n\n"two\nlines"\n\n').texts == ["leaks, badly", "", "two\nlines"]
    assert "'fault', is taken as the heading" in capsys.readouterr().err


def test_short_and_long_rows_lose_nothing(capsys):
    table = read("id,text\n1\n2,leaks, badly\n", "text")
    assert table.headings == ["id", "text", ""]
    assert [row.cells for row in table.rows] == [["1", "", ""], ["2", "leaks", " badly"]]
    assert "row 3 is the first with more cells" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("content", "column", "message"),
    [
        ("Orders\nid;fault\n1;a, b\n2;c\n", None, "several columns: give --column one of 'id', 'fault'"),
        ("Orders\nid,fault\n1,a\n", "text", "no column 'text': give --column one of 'id', 'fault'"),
        ("text,text\na,b\n", "text", "2 columns named 'text'"),
        ('id,text\n1,a\n2,"b\n3,c\n', "text", "row 3: a cell opens with a double quote"),
        ("id,text\n", "text", "holds no texts"),
        ("\n \n", None, "is empty"),
    ],
)
def test_a_table_that_cannot_be_read_names_the_cause(content, column, message):
    with pytest.raises(BadInput, match=message):
        read(content, column)


def test_exact_spelling_tells_two_headings_apart():
    assert read("text,Text\na,b\n", "Text").texts == ["b"]


@pytest.mark.parametrize(("name", "place"), [("a.csv", "a.csv, row 3"), ("a.txt", "a.txt, line 3")])
def test_a_text_past_the_limit_is_refused_by_its_place(name, place):
    with pytest.raises(BadInput, match=f"{place}: the text is past the limit"):
        read(f"text\n{'x' * limits.TEXT_LENGTH}\n{'x' * 2 * limits.TEXT_LENGTH}\n", name=name)


@pytest.mark.parametrize("option", ["column", "sheet"])
def test_an_option_that_fits_no_input_is_refused(option):
    with pytest.raises(BadInput, match=f"--{option} is for"):
        read_inputs(["pump leaks"], **{option: "text"})


def test_cells_read_as_a_spreadsheet_shows_them():
    cells = [12, -0.1 - 0.2, datetime.date(2024, 3, 1), datetime.datetime(2024, 3, 1, 8, 30), True, "007"]
    [table] = read_inputs(workbook(Orders=[[], ["March"], [*"abcdef"], cells, [13]]), "b")
    assert table.rows[0].cells == ["12", "-0.3", "2024-03-01", "2024-03-01 08:30:00", "TRUE", "007"]
    assert ([row.number for row in table.rows], table.texts) == ([4, 5], ["-0.3", ""])


def test_the_sheet_is_the_named_one_or_the_first_visible_with_the_column(capsys):
    sheets = {name: [["text"], [name]] for name in ("Old", "March", "April")}
    inputs = workbook(hidden=["Old"], Blank=[], Cover=[["Orders"]], **sheets)
    assert read_inputs(inputs, "text")[0].texts == ["March"]
    assert "reading the sheet 'March'" in capsys.readouterr().err
    assert read_inputs(inputs, sheet="april")[0].texts == ["April"]
    with pytest.raises(BadInput, match=r"no sheet 'May'.*'March', 'April'"):
        read_inputs(inputs, sheet="May")
    with pytest.raises(BadInput, match="nothing in 'Blank'"):
        read_inputs(inputs, sheet="Blank")


def test_a_workbook_is_known_by_its_content():
    assert read_inputs(workbook("orders.XLS", Orders=[["text"], ["pump"]]))[0].texts == ["pump"]
    Path("export.xls").write_text("Order\ttext\n1\tpump\n", encoding="utf-16")
    assert read_inputs(["export.xls"], "text")[0].texts == ["pump"]
    with pytest.raises(BadInput, match="not a workbook"):
        read("<html><table></table></html>", name="orders.xls")


def test_a_workbook_is_measured_unpacked(monkeypatch):
    monkeypatch.setattr(limits, "WORKBOOK_BYTES", 1024**2)
    with zipfile.ZipFile(workbook(Orders=[["text"]])[0], "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/more.xml", " " * 1024**2)
    with pytest.raises(BadInput, match="1 MiB unpacked"):
        read_inputs(["orders.xlsx"])


def test_a_table_with_too_many_cells_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "TABLE_CELLS", 10)
    with pytest.raises(BadInput, match="limit of 10 cells"):
        read_inputs(workbook(Orders=[["text"], ["a"], {"Z": "stray"}]), "text")
    with pytest.raises(BadInput, match="limit of 10 cells"):
        read("id,text\n" + "1,a\n" * 6, "text")


def test_a_stray_cell_in_the_last_corner_of_a_sheet_is_explained():
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = "text"
    book.save("orders.xlsx")
    with pytest.raises(BadInput, match="stray cells"):
        read_inputs(["orders.xlsx"])
