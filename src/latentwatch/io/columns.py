"""Column names, and the table that every file format is read into."""

import math
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from latentwatch.errors import LatentwatchError
from latentwatch.io.scalars import parse_number

# A cell of a user's file has whatever type its format allows, including nested lists and objects.
Cell = Any
InputRow = dict[str, Cell]

MAX_COLUMNS = 2_000
MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "-"})
_THOUSANDS = re.compile(r"[-+−]?[1-9][0-9]{0,2}[.,][0-9]{3}")


@lru_cache(maxsize=4096)
def normalise_name(name: str) -> str:
    """Return one spelling for names that differ in case, spaces, hyphens or invisible characters."""
    visible = "".join(c for c in unicodedata.normalize("NFKC", name) if unicodedata.category(c) != "Cf")
    return re.sub(r"[\s-]+", "_", visible.strip().lower())


def name_columns(headers: Iterable[str], source: str) -> dict[str, str]:
    """Map each normalised name to the name as written. `source` prefixes the error for a duplicate."""
    names: dict[str, str] = {}
    for header in headers:
        if (name := normalise_name(header)) in names:
            raise LatentwatchError(f"{source}: the column {header.strip()!r} appears twice. Rename one.")
        names[name] = header.strip()
    return names


def check_column_count(path: Path, column_count: int) -> None:
    """Raise `LatentwatchError` if `column_count` exceeds `MAX_COLUMNS`."""
    if column_count > MAX_COLUMNS:
        raise LatentwatchError(f"{path} has over {MAX_COLUMNS:,} columns, the limit. Give each item a row.")


def format_cell(value: Cell) -> str:
    """Return a cell as stripped text, the same in every format: null and NaN are empty, and 3.0 is `3`."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def is_empty(value: Cell) -> bool:
    """Return whether a cell is null, NaN, whitespace, or an empty list or object."""
    return not (value if isinstance(value, list | dict) else format_cell(value))


@dataclass(frozen=True)
class InputTable:
    """Every row has every column. Cells of CSV files and workbooks are text; others keep their type."""

    path: Path
    headers: dict[str, str]  # from the normalised name to the name as written
    rows: list[InputRow]
    row_numbers: list[int]  # as a spreadsheet shows them; in JSON Lines, the line number
    delimiter: str | None = None
    has_text_cells: bool = False  # the format stores lists and objects as text
    class_names: dict[str, list[str]] = field(default_factory=dict)  # of Hugging Face ClassLabel columns

    @property
    def columns(self) -> list[str]:
        """The normalised column names."""
        return list(self.headers)

    def format_row_location(self, index: int) -> str:
        """Return `PATH, row NUMBER` for the row at `index`."""
        return f"{self.path}, row {self.row_numbers[index]}"

    def has_values(self, column: str) -> bool:
        """Return whether any cell of `column` is non-empty."""
        return any(not is_empty(row[column]) for row in self.rows)

    def count_distinct(self, *columns: str) -> int:
        """Count the distinct combinations of cells in `columns`."""
        return len({tuple(format_cell(row[column]) for column in columns) for row in self.rows})

    def find_columns(self, *names: str, exclude: Iterable[str] = (), non_empty: bool = False) -> list[str]:
        """Look up columns by their aliases.

        Args:
            *names: The aliases, in any spelling.
            exclude: Columns to omit, such as those that have another role.
            non_empty: Whether to omit columns without any value.

        Returns:
            The normalised names of the columns that exist, in the order of `names`.
        """
        excluded = set(map(normalise_name, exclude))
        return [
            name
            for name in dict.fromkeys(map(normalise_name, names))
            if name in self.headers and name not in excluded and (not non_empty or self.has_values(name))
        ]

    def select_column(
        self,
        *names: str,
        role: str = "value",
        option: str | None = None,
        selected: str | None = None,
        exclude: Iterable[str] = (),
        is_grouping: bool = False,
    ) -> str | None:
        """Return the only column that can have a role. The order of `names` sets no priority.

        An empty column and an exact copy of another candidate cause no ambiguity.

        Args:
            *names: The column names that the role can have.
            role: The role's name in the error message, such as "reply".
            option: The option that selects the column, such as "-T response=COLUMN".
            selected: The value of that option. If set, that column must exist and `names` is ignored.
            exclude: Columns that have another role.
            is_grouping: Whether the column only groups rows, so that columns that map one to one are equal.

        Returns:
            The normalised column name, or None if the table has none of `names`.

        Raises:
            LatentwatchError: Several columns can have the role, or `selected` does not exist.
        """
        if selected is not None:
            return self.require_column(selected)
        candidates = self.find_columns(*names, exclude=exclude)
        if is_grouping and set(map(self.count_distinct, candidates)) == {self.count_distinct(*candidates)}:
            return candidates[0]
        if len(candidates) > 1:
            distinct: dict[tuple[str, ...], str] = {}
            for name in list(filter(self.has_values, candidates)) or candidates[:1]:
                distinct.setdefault(tuple(format_cell(row[name]) for row in self.rows), name)
            candidates = list(distinct.values())
        if len(candidates) > 1:
            remedy = f"Select one with {option}." if option else "Keep one, and rename or remove the others."
            raise LatentwatchError(
                f"{self.path}: the columns {' and '.join(map(repr, candidates))} could each be the {role}. "
                + remedy
            )
        return candidates[0] if candidates else None

    def require_column(
        self, *names: str, role: str = "value", option: str | None = None, selected: str | None = None
    ) -> str:
        """Return the same column as `select_column`, and raise `LatentwatchError` if there is none."""
        if (column := self.select_column(*names, role=role, option=option, selected=selected)) is None:
            remedy = f"Select the {role} with {option}." if option else "Add or rename one."
            raise LatentwatchError(
                f"{self.path} has no column {' or '.join(map(repr, names[:6]))}; "
                f"it has {self.format_columns()}. {remedy}"
            )
        return column

    def format_columns(self) -> str:
        """Return the first 12 column names, for an error message."""
        names = ", ".join(repr(name[:40]) for name in self.columns[:12])
        return names + (", ..." if len(self.headers) > 12 else "")

    def parse_numbers(self, column: str) -> list[float | None]:
        """Return `column` as finite numbers, with None for an empty cell or NA."""
        column = self.require_column(column)
        cells = [row[column] for row in self.rows]
        texts = [format_cell(int(cell) if isinstance(cell, bool) else cell) for cell in cells]
        values = list(map(parse_number, texts))
        for index, (text, value) in enumerate(zip(texts, values, strict=True)):
            if text.lower().replace("−", "-") not in MISSING and (value is None or math.isinf(value)):
                raise self._build_number_error(index, column, "is not a finite number")
        self._check_decimal_mark(column, texts)
        return values

    def _check_decimal_mark(self, column: str, texts: list[str]) -> None:
        commas, points = ([i for i, text in enumerate(texts) if mark in text] for mark in ",.")
        if commas and points:
            index = min(commas, points, key=len)[0]
            raise self._build_number_error(index, column, "breaks the column's decimal mark")
        # Locales that delimit with semicolons use the point as a thousands separator.
        ambiguous = commas or (points if self.delimiter == ";" else [])
        if ambiguous and all(_THOUSANDS.fullmatch(texts[i]) for i in ambiguous):
            raise self._build_number_error(
                ambiguous[0], column, "could be a decimal or a number of thousands"
            )

    def _build_number_error(self, index: int, column: str, problem: str) -> LatentwatchError:
        return LatentwatchError(
            f"{self.format_row_location(index)}: {format_cell(self.rows[index][column])[:40]!r} "
            f"in {column!r} {problem}. Write numbers such as 1234.5, without units or thousands separators."
        )
