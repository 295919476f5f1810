"""Text tables with commas, semicolons or tabs.

## CSV output

In a CSV, text that starts with `=`, `+`, `-`, `@`, a tab or a carriage return gets a leading apostrophe, so
that a spreadsheet does not run it as a formula. Reading removes that apostrophe again.
"""

import csv
import gzip
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from latentwatch.errors import LatentwatchError
from latentwatch.io.atomic import Location, write_atomic
from latentwatch.io.columns import InputTable, check_column_count, name_columns, normalise_name
from latentwatch.io.text import MAX_BYTES, read_text
from latentwatch.progress import print_warning

_DELIMITERS = "\t;,"  # in order of precedence: the rarest in prose wins a tie
_SAMPLE_ROWS = 50
_MTURK_REVIEW_COLUMNS = ["Approve", "Reject"]  # its downloads have these in the header only
_FORMULA = re.compile(r"'*[=+\-@\t\r]")

_Row = tuple[int, list[str]]


class _Layout(NamedTuple):
    score: tuple[int, int, bool]
    delimiter: str
    header_row: int
    header: list[str]


def read_delimited(path: Path, expected: frozenset[str]) -> InputTable:
    """Read a text table, detecting its delimiter and its header row."""
    csv.field_size_limit(MAX_BYTES)
    source = io.StringIO(read_text(path))
    if table := _read_table_with_row_names(path, source):
        return table
    layouts = (_detect_layout(path, source, delimiter, expected) for delimiter in _DELIMITERS)
    _, delimiter, header_row, header = max(layouts, key=lambda layout: layout.score)
    width = _count_used_cells(header)
    # A leading space can matter in a prompt, so it is stripped only if each header cell has one.
    skip_spaces = width > 1 and all(cell.startswith(" ") for cell in header[1:width])
    return build_table(path, _iterate_rows(path, source, delimiter, skip_spaces), header_row, delimiter)


def _read_table_with_row_names(path: Path, source: io.StringIO) -> InputTable | None:
    """Read the output of R's `write.table`, whose header has no cell for the row numbers.

    An unquoted delimiter in every row looks the same, so the header must be quoted or the delimiter a tab.
    """
    source.seek(0)
    for delimiter in f"{_DELIMITERS} " if source.read(1) == '"' else "\t":
        try:
            sample = [cells for _, cells in islice(_iterate_rows(path, source, delimiter), _SAMPLE_ROWS)]
        except LatentwatchError:
            continue
        row_names = {cells[0] for cells in sample[1:] if len(cells) == len(sample[0]) + 1}
        has_row_names = len(row_names) == len(sample) - 1 and all(map(str.isdigit, row_names))
        # A delimiter at the end of every row also adds a cell.
        if has_row_names and any(cells[-1].strip() for cells in sample[1:]) and len(sample[0]) > 1:
            (number, header), *body = _iterate_rows(path, source, delimiter)
            return build_table(path, [(number, ["", *header]), *body], number, delimiter)
    return None


def find_header(rows: Iterable[_Row], expected: frozenset[str]) -> tuple[int, int]:
    """Return the header's index in `rows`, and the number of `expected` names that it contains."""
    sample = [cells for _, cells in islice(rows, _SAMPLE_ROWS)]
    hits = [len(expected & {normalise_name(cell) for cell in cells if len(cell) < 100}) for cells in sample]
    index = _find_header_index(list(map(_count_used_cells, sample)), hits)
    return index, hits[index]


def build_table(
    path: Path, grid: Iterable[_Row], header_row: int, delimiter: str | None = None
) -> InputTable:
    """Build a table from the numbered, non-empty rows of a delimited file or a worksheet."""
    header: list[str] = []
    width = 0
    body: list[_Row] = []
    for number, cells in grid:
        if header[len(cells) :] == _MTURK_REVIEW_COLUMNS:
            cells = [*cells, "", ""]
        if number < header_row:
            print_warning(f"{path}, row {number}: skipped as a title above the header.")
        elif number == header_row:
            header, width = cells, _count_used_cells(cells)
            check_column_count(path, width)
        elif len(cells) < width or _count_used_cells(cells) > width:
            cell_count = len(cells) if delimiter else _count_used_cells(cells)
            quoting = f", and put quotes around text that holds {delimiter!r} or a line break"
            raise LatentwatchError(
                f"{path}, row {number} has {cell_count} cells and the header (row {header_row}) has {width}. "
                f"Add or remove cells{quoting if delimiter else ''}."
            )
        elif cells != header or width == 1:  # concatenated files repeat their header
            body.append((number, cells))

    used_indices = [
        i for i in range(width) if header[i].strip() or any(cells[i].strip() for _, cells in body)
    ]
    headers = name_columns(
        (_unescape_formula(header[i]).strip() or f"unnamed_{i + 1}" for i in used_indices),
        f"{path}, row {header_row}",
    )
    rows = [
        {name: _unescape_formula(cells[i]) for name, i in zip(headers, used_indices, strict=True)}
        for _, cells in body
    ]
    return InputTable(path, headers, rows, [number for number, _ in body], delimiter, has_text_cells=True)


def _iterate_rows(
    path: Path, source: io.StringIO, delimiter: str, skip_spaces: bool = False
) -> Iterator[_Row]:
    source.seek(0)
    number = 0
    try:
        reader = csv.reader(source, delimiter=delimiter, skipinitialspace=skip_spaces, strict=True)
        for number, cells in enumerate(reader, 1):
            if any(map(str.strip, cells)):
                yield number, cells
    except csv.Error as error:
        raise LatentwatchError(
            f"{path}, row {number + 1}: a quotation mark is misplaced or never closed. "
            'Put quotes around the whole cell, and write each quote inside it as "".'
        ) from error


def _count_used_cells(cells: list[str]) -> int:
    """Count the cells up to the last non-empty one."""
    return next((i for i in range(len(cells), 0, -1) if cells[i - 1].strip()), 0)


def _detect_layout(path: Path, source: io.StringIO, delimiter: str, expected: frozenset[str]) -> _Layout:
    """Locate the header under `delimiter`, and score how well the first rows fit it."""
    sample: list[_Row] = []
    with suppress(LatentwatchError):  # a wrong delimiter misplaces quotes; the final pass reports real errors
        sample.extend(islice(_iterate_rows(path, source, delimiter), _SAMPLE_ROWS))
    if not sample:
        return _Layout((-1, 0, False), delimiter, 1, [])
    header_index, hit_count = find_header(sample, expected)
    width = _count_used_cells(sample[header_index][1])
    fits = [len(cells) >= width >= _count_used_cells(cells) for _, cells in sample[header_index:]]
    score = hit_count, sum(fits) if width > 1 else 0, width == 1 and delimiter == ","
    return _Layout(score, delimiter, *sample[header_index])


def _find_header_index(widths: list[int], hits: list[int]) -> int:
    """Select the first row with two expected names, else with one, else with the most common width."""
    common_width = Counter(widths).most_common(1)[0][0]
    first_wide_row = next(i for i, width in enumerate(widths) if width >= common_width)
    # Below the first wide row, one expected name is more likely a value than a header.
    candidates = [
        i
        for i, count in enumerate(hits)
        if count > 1 or (count and (i <= first_wide_row or common_width == 1))
    ]
    return max(candidates, key=lambda i: (hits[i] > 1, widths[i] >= common_width), default=first_wide_row)


def _unescape_formula(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _escape_formula(value: object) -> object:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def write_csv(path: Location, rows: Iterable[Mapping[str, object]], encoding: str = "utf-8") -> None:
    """Write `rows` atomically. Text that looks like a formula gets an apostrophe, which reading removes."""
    rows = list(rows)
    columns = list(dict.fromkeys(column for row in rows for column in row))
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_escape_formula, columns))
    writer.writerows([_escape_formula(row.get(column)) for column in columns] for row in rows)
    write_atomic(path, text.getvalue().encode(encoding))


def write_gzipped_csv(path: Location, rows: Iterable[Mapping[str, object]]) -> None:
    """Stream `rows` like `write_csv`. All must have the same columns, in the same order."""
    buffer, escape = io.BytesIO(), lru_cache(100_000)(_escape_formula)
    with io.TextIOWrapper(gzip.GzipFile(None, "wb", 3, buffer, mtime=0), "utf-8", newline="") as text:
        writer = csv.writer(text)
        for number, row in enumerate(rows):
            if not number:
                writer.writerow(map(_escape_formula, row))
            writer.writerow([escape(cell) if isinstance(cell, str) else cell for cell in row.values()])
    write_atomic(path, buffer.getvalue())
