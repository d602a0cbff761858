"""The least that makes a workbook in each format, written by hand so that a test can spoil any part."""

import io
import struct
import zipfile

_RELATION = '<Relationships><Relationship Id="r" Type="{}" Target="{}"/></Relationships>'
_TYPES = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"

XLSX_ROWS = (
    '<row r="1"><c r="A1" t="s"><v>0</v></c><c r="B1" t="inlineStr"><is><t>b</t></is></c></row>'
    '<row r="2"><c r="A2"><v>1.5</v></c><c r="B2" s="1"><v>46000</v></c><c r="C2" t="b"><v>1</v></c></row>'
)
ODS_ROWS = (
    '<table:table-row><table:table-cell office:value-type="string"><text:p>a<text:s text:c="1"/></text:p>'
    '</table:table-cell></table:table-row><table:table-row table:number-rows-repeated="1">'
    '<table:table-cell table:number-columns-repeated="1" office:value-type="float" office:value="1.5"/>'
    "</table:table-row>"
)


def _zipped(parts):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, text in parts.items():
            archive.writestr(zipfile.ZipInfo(name), text.encode(errors="surrogatepass"), zipfile.ZIP_DEFLATED)
    return content.getvalue()


def xlsx(rows=XLSX_ROWS, shared="a"):
    sheets = f'<sheets><sheet name="S" sheetId="1" xmlns:r="{_TYPES}" r:id="r"/></sheets>'
    return _zipped(
        {
            "_rels/.rels": _RELATION.format(f"{_TYPES}/officeDocument", "xl/workbook.xml"),
            "xl/workbook.xml": f'<workbook xmlns:r="{_TYPES}">{sheets}</workbook>',
            "xl/_rels/workbook.xml.rels": _RELATION.format(f"{_TYPES}/worksheet", "worksheets/sheet1.xml"),
            "xl/styles.xml": '<styleSheet><cellXfs><xf numFmtId="0"/><xf numFmtId="22"/></cellXfs></styleSheet>',
            "xl/sharedStrings.xml": f"<sst><si><t>{shared}</t></si></sst>",
            "xl/worksheets/sheet1.xml": f"<worksheet><sheetData>{rows}</sheetData></worksheet>",
        }
    )


def ods(rows=ODS_ROWS):
    table = f'<office:spreadsheet><table:table table:name="S">{rows}</table:table></office:spreadsheet>'
    return _zipped(
        {
            "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
            "META-INF/manifest.xml": "<manifest:manifest/>",
            "content.xml": f"<office:document-content><office:body>{table}</office:body></office:document-content>",
        }
    )


def xls(numbers=((1, 0, 1.5),)):
    """The heading `a` in A1, and numbers as (row, column, value)."""

    def record(kind, content=b""):
        return struct.pack("<HH", kind, len(content)) + content

    def begin(kind):
        return record(0x809, struct.pack("<HH12x", 0x600, kind))

    def entry(name, kind, child, start, size):
        name = f"{name}\0".encode("utf-16-le")
        return struct.pack("<64sHBBiii36xiQ", name, len(name), kind, 1, -1, -1, child, start, size)

    book = begin(5) + record(0x85, struct.pack("<IHBB1s", 37, 0, 1, 0, b"S")) + record(0xA)
    book += begin(0x10) + record(0x204, struct.pack("<HHHHB1s", 0, 0, 0, 1, 0, b"a"))
    book += b"".join(record(0x203, struct.pack("<HHHd", row, column, 0, value)) for row, column, value in numbers)
    book += record(0xA)
    header = bytes.fromhex("d0cf11e0a1b11ae1") + struct.pack(
        "<16x5H6x9i", 62, 3, 0xFFFE, 9, 6, 0, 1, 1, 0, 4096, -2, 0, -2, 0
    )
    chains = struct.pack("<10i", -3, -2, *range(3, 10), -2)
    directory = entry("Root Entry", 5, 1, -2, 0) + entry("Workbook", 2, -1, 2, 4096)
    sectors = (header + bytes(4)).ljust(512, b"\xff") + chains.ljust(512, b"\xff") + directory.ljust(512, b"\0")
    return sectors + book.ljust(4096, b"\0")
