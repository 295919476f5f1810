"""Excel workbooks, read as the text that a CSV export would contain."""

import re
import zipfile
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from latentwatch.errors import LatentwatchError
from latentwatch.io.columns import InputTable, format_cell
from latentwatch.io.delimited import build_table, find_header
from latentwatch.io.text import check_size, guard_file_read
from latentwatch.progress import print_warning

MAX_CELL_CHARACTERS = 32_767  # Excel truncates longer text


def read_workbook(path: Path, expected: frozenset[str]) -> InputTable:
    """Read the only visible, non-empty sheet of an `.xlsx` file, or the only one with an `expected` column.

    A formula is read as its stored result.
    """
    with guard_file_read(path):
        try:
            with zipfile.ZipFile(path) as archive:
                check_size(path, sum(member.file_size for member in archive.infolist()))
                _check_formulas_have_results(path, archive)
            with CalamineWorkbook.from_path(path) as workbook:
                sheets = {
                    sheet.name: _read_rows(workbook.get_sheet_by_name(sheet.name, load_merged_cells=True))
                    for sheet in workbook.sheets_metadata
                    if sheet.visible == SheetVisibleEnum.Visible
                }
        except (zipfile.BadZipFile, CalamineError) as error:
            raise LatentwatchError(
                f"{path} is not a valid .xlsx workbook. Save it again, without a password."
            ) from error
    sheets = {name: rows for name, rows in sheets.items() if rows}
    if not sheets:
        return InputTable(path, {}, [], [])
    tables = {name: rows for name, rows in sheets.items() if find_header(rows, expected)[1]}
    if len(sheets) > len(tables) == 1:
        print_warning(f"{path}: read the sheet {next(iter(tables))!r}, the only one with an expected column.")
        sheets = tables
    if len(sheets) > 1:
        raise LatentwatchError(
            f"{path}: the sheets {' and '.join(map(repr, sheets))} could each be the table. "
            "Save one of them as its own file."
        )
    (rows,) = sheets.values()
    for number, cells in rows:
        if MAX_CELL_CHARACTERS in map(len, cells):
            raise LatentwatchError(
                f"{path}, row {number}: a cell has {MAX_CELL_CHARACTERS:,} characters, the length at which "
                "Excel truncates text. Export the original data as CSV or JSON Lines."
            )
    header_index, _ = find_header(rows, expected)
    return build_table(path, rows, rows[header_index][0])


def _check_formulas_have_results(path: Path, archive: zipfile.ZipFile) -> None:
    """openpyxl and XlsxWriter store no result or 0 for a formula, and request a recalculation on load."""
    names = archive.namelist()
    if (
        "xl/workbook.xml" in names
        and re.search(rb'fullCalcOnLoad="(1|true)"', archive.read("xl/workbook.xml"))
        and any(re.search(rb"<f[ >]", archive.read(n)) for n in names if n.startswith("xl/worksheets/sheet"))
    ):
        raise LatentwatchError(
            f"{path} has formulas that were never calculated. Open it in a spreadsheet program, "
            "recalculate, and save it."
        )


def _read_rows(sheet: CalamineSheet) -> list[tuple[int, list[str]]]:
    """Return the non-empty rows with their row numbers. A merged cell applies to each row that it spans."""
    grid = [list(map(_format_workbook_cell, cells)) for cells in sheet.to_python(skip_empty_area=False)]
    for (first_row, column), (last_row, _) in sheet.merged_cell_ranges or ():
        for cells in grid[first_row + 1 : last_row + 1]:
            if column < len(cells) and any(cells):
                cells[column] = grid[first_row][column]
    return [(number, cells) for number, cells in enumerate(grid, 1) if any(map(str.strip, cells))]


def _format_workbook_cell(value: Any) -> str:
    return value.replace("\r\n", "\n") if isinstance(value, str) else format_cell(value)
