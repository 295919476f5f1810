"""A minimal `.xlsx` writer for tests."""

import zipfile
from string import ascii_uppercase
from xml.sax.saxutils import escape

MAIN = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
RELATIONSHIPS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"


def format_cell(reference, value):
    if value is None:
        return ""
    if isinstance(value, str):
        return f'<c r="{reference}" t="inlineStr"><is><t xml:space="preserve">{escape(value)}</t></is></c>'
    return f'<c r="{reference}" t="{"b" if isinstance(value, bool) else "n"}"><v>{value + 0}</v></c>'


def format_sheet(rows, merged_ranges):
    data = "".join(
        f'<row r="{number}">'
        + "".join(format_cell(f"{ascii_uppercase[index]}{number}", cell) for index, cell in enumerate(cells))
        + "</row>"
        for number, cells in enumerate(rows, 1)
    )
    merges = "".join(f'<mergeCell ref="{reference}"/>' for reference in merged_ranges)
    body = f"<sheetData>{data}</sheetData><mergeCells>{merges}</mergeCells>"
    return f'<worksheet xmlns="{MAIN}">{body}</worksheet>'


def format_relationships(targets):
    entries = "".join(
        f'<Relationship Id="{name}" Type="{RELATIONSHIPS}/{kind}" Target="{target}"/>'
        for name, kind, target in targets
    )
    return (
        '<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships">'
        f"{entries}</Relationships>"
    )


def write_workbook(path, sheets, merged_ranges=()):
    """Write `sheets`, a mapping from a sheet's name to its rows, and return `path`."""
    entries = "".join(
        f'<sheet name="{name}" sheetId="{i}" r:id="{name}"/>' for i, name in enumerate(sheets, 1)
    )
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("_rels/.rels", format_relationships([("book", "officeDocument", "xl/workbook.xml")]))
        archive.writestr(
            "xl/workbook.xml",
            f'<workbook xmlns="{MAIN}" xmlns:r="{RELATIONSHIPS}"><sheets>{entries}</sheets></workbook>',
        )
        archive.writestr(
            "xl/_rels/workbook.xml.rels",
            format_relationships((name, "worksheet", f"worksheets/{name}.xml") for name in sheets),
        )
        for name, rows in sheets.items():
            archive.writestr(f"xl/worksheets/{name}.xml", format_sheet(rows, merged_ranges))
    return path
