import zipfile

import pytest

from latentwatch.errors import LatentwatchError
from latentwatch.io import read_table
from tests.io.workbooks import write_workbook


@pytest.fixture
def read_sheets(tmp_path):
    return lambda sheets, **options: read_table(write_workbook(tmp_path / "t.xlsx", sheets, **options))


def test_a_workbook_gives_the_rows_of_its_csv_export(read_sheets):
    rows = [
        ["Export"],
        [],
        [None, "ID", "Reply text", "n"],
        [None, "007", " Sí,\nno", 3],
        [None, 8, True, 0.5],
    ]
    table = read_sheets({"Empty": [], "Data": rows})
    assert table.rows == [
        {"id": "007", "reply_text": " Sí,\nno", "n": "3"},
        {"id": "8", "reply_text": "True", "n": "0.5"},
    ]
    assert table.parse_numbers("n") == [3, 0.5]
    assert table.format_row_location(1).endswith("t.xlsx, row 5")


def test_a_merged_cell_applies_to_each_of_its_rows(read_sheets):
    rows = [["label", "reply"], [1, "a"], [None, "b"], [None, "c"]]
    table = read_sheets({"Data": rows}, merged_ranges=["A2:A3"])
    assert [row["label"] for row in table.rows] == ["1", "1", ""]


@pytest.mark.parametrize(
    ("sheets", "message"),
    [
        ({"Train": [["id"], [1]], "Test": [["id"], [2]]}, "the sheets 'Train' and 'Test'"),
        ({"Empty": []}, "no rows"),
        ({"Data": [["id", "a"], [1, 2], [1, 2], [1, 2, 3]]}, "row 4 has 3 cells"),
        ({"Data": [["reply"], ["x" * 32_767]]}, "row 2: a cell has 32,767 characters"),
    ],
)
def test_invalid_workbooks_name_the_cause(read_sheets, sheets, message):
    with pytest.raises(LatentwatchError, match=message):
        read_sheets(sheets)


def replace_xml(path, replacements):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name).decode() for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in members.items():
            for old, new in replacements.items():
                text = text.replace(old, new)
            archive.writestr(name, text)


def test_a_codebook_and_a_hidden_sheet_are_skipped(tmp_path):
    sheets = {"Codes": [["meaning"], ["Calm"]], "Old": [["id"], [1]], "Data": [["id"], [2]]}
    path = write_workbook(tmp_path / "t.xlsx", sheets)
    replace_xml(path, {'name="Old"': 'name="Old" state="hidden"'})
    assert read_table(path, expected=["id"]).rows == [{"id": "2"}]


def test_a_formula_needs_a_calculated_result(tmp_path):
    path = write_workbook(tmp_path / "t.xlsx", {"sheet1": [["id"], [0]]})
    replace_xml(path, {"<v>": "<f>B2</f><v>"})
    assert read_table(path).rows == [{"id": "0"}]
    replace_xml(path, {"</sheets>": '</sheets><calcPr fullCalcOnLoad="1"/>'})
    with pytest.raises(LatentwatchError, match="never calculated"):
        read_table(path)
