"""Reads a user's table in any supported format.

## Formats

A file that cannot be read unambiguously is refused, with an error that names the file, the row and the
remedy. Text must be UTF-8, with or without a byte-order mark and with any line ending.

- `.csv`, `.tsv`, `.txt`: a header and rows, separated by commas, semicolons or tabs.
- `.json`, `.jsonl`, `.ndjson`: a list of objects, one object on each line, one object, or an object around
  one such list.
- `.parquet`: any table.
- `.xlsx`: the only visible sheet with data, or else the only one with an expected column, read like its CSV
  export. A formula gives its stored result, and a merged cell applies to each of its rows.

JSON and Parquet keep nested values, such as lists of messages or steps.

## What is accepted

- **Headers `Run ID`, `run-id`, `run_id`**: the column `run_id`.
- **Ids such as `007` or `NA`**: text, unchanged.
- **Line breaks, separators and `""` in a quoted cell**: part of the cell.
- **Empty rows, empty unnamed columns, a repeated header**: skipped.
- **A title within the first 50 rows, above the header**: skipped, with a warning.
- **R's `write.table` output, whose header omits the row numbers; MTurk's download, whose rows omit `Approve`
  and `Reject`**: read whole.
- **A space after each separator, in the header too**: dropped. Otherwise a cell keeps its spaces.
- `0,5` in a column of numbers: 0.5.
- **An empty cell, `NA`, `N/A`, `NaN`, `null`, `None` or `-` in a column of numbers**: missing.
- `'=1+1`: `=1+1`.

## What is refused

- A column or JSON key that appears twice.
- Any other row with more or fewer cells than the header, or a quotation mark that is never closed.
- A column that mixes decimal points and commas, and numbers with units or thousands separators.
- A column whose marks could all be thousands separators: `1,234` in any file, or `1.234` in one with
  semicolons.
- A workbook with several sheets that could be the table, with formulas that were never calculated, or with a
  cell of 32,767 characters, where Excel truncates text.
- A file with no rows.

In messages, rows count as a spreadsheet shows them. In JSON Lines a row is a line, and in a JSON list or
Parquet file it is the position, from 1.

## Limits

A table may have 1,000 MB (for Parquet and workbooks, also before compression) and 2,000 columns, and a YAML
file 10 MB. Size is checked before the file is read. A table is held in memory, where it takes several times
its size.
"""

from collections.abc import Iterable
from pathlib import Path

from latentwatch.errors import LatentwatchError
from latentwatch.io.columns import InputTable, normalise_name
from latentwatch.io.delimited import read_delimited
from latentwatch.io.structured import read_json, read_parquet
from latentwatch.io.workbooks import read_workbook

_READERS = {
    ".csv": read_delimited,
    ".tsv": read_delimited,
    ".txt": read_delimited,
    ".json": read_json,
    ".jsonl": read_json,
    ".ndjson": read_json,
    ".parquet": read_parquet,
    ".xlsx": read_workbook,
}
TABLE_SUFFIXES = tuple(_READERS)


def list_table_files(directory: Path, recursive: bool = False) -> list[Path]:
    """List the table files in `directory`, except hidden entries and spreadsheet programs' lock files."""
    return sorted(
        path
        for path in directory.glob("**/*" if recursive else "*")
        if path.suffix.lower() in TABLE_SUFFIXES and path.is_file()
        if not any(part.startswith((".", "~$")) for part in path.relative_to(directory).parts)
    )


def read_table(path: str | Path, *, expected: Iterable[str] = ()) -> InputTable:
    """Read a table in the format that its suffix names.

    Args:
        path: A file with one of `TABLE_SUFFIXES`.
        expected: Likely column names, which help to locate the header.

    Returns:
        A table with at least one row.
    """
    path = Path(path).expanduser()
    if path.is_dir():
        raise LatentwatchError(f"{path} is a directory. Name the table files in it.")
    reader = _READERS.get(path.suffix.lower())
    if reader is None:
        if not path.exists():
            raise LatentwatchError(f"{path} does not exist. Check the path.")
        raise LatentwatchError(
            f"{path} is not a kind of table that can be read. Save it as {', '.join(_READERS)}."
        )
    table = reader(path, frozenset(map(normalise_name, expected)))
    if not table.rows:
        raise LatentwatchError(f"{path} has no rows. Check that it is the right file and is complete.")
    return table
