"""The options for reading tables of ratings, and the formatting of error messages that refer to them."""

import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from latentwatch.errors import LatentwatchError
from latentwatch.io import InputTable, normalise_name


@dataclass(frozen=True)
class RatingOptions:
    """One field for each command-line option of the same name.

    Args:
        key: The columns that identify a reply.
        labels: The columns of labels.
        ignore: Columns that are dropped before any role is assigned.
        reference: The column or judge that accuracy is measured against.
        judge_column: The column that names each row's judge.
        reply_column: The column of the reply's text.
        dimension_column: The column that names the dimension that each row rates.
        layout: "wide" for a row per reply and a column per judge; "transposed" for the reverse.
        missing: Cell values that mean no vote.
        recode: Settings `VALUE=LABEL`, each of which reads a cell value as a label.
    """

    key: Sequence[str] = ()
    labels: Sequence[str] = ()
    ignore: Sequence[str] = ()
    reference: str | None = None
    judge_column: str | None = None
    reply_column: str | None = None
    dimension_column: str | None = None
    layout: Literal["wide", "transposed"] | None = None
    missing: Sequence[str] = ()
    recode: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.layout == "wide" and self.judge_column:
            raise LatentwatchError("--layout wide has a column per judge, so omit --judge-column.")
        if self.layout == "transposed" and self.dimension_column:
            raise LatentwatchError("--layout transposed has one dimension, so omit --dimension-column.")

    @cached_property
    def selected_columns(self) -> list[str]:
        """The normalised names of all columns that an option assigns a role to."""
        names = (*self.key, *self.labels, self.judge_column, self.reply_column, self.dimension_column)
        return [normalise_name(name) for name in names if name]

    def check_columns_exist(self, tables: Sequence[InputTable]) -> None:
        """Raise `LatentwatchError` if an option names a column that no table has."""
        for name in (*self.selected_columns, *self.ignore):
            if not any(table.find_columns(name) for table in tables):
                tables[0].require_column(name)


def format_option(option: str, values: Iterable[str]) -> str:
    """Format `option` once for each of `values`, quoted for a shell."""
    return " ".join(
        f"{option}{'=' if value.startswith('-') else ' '}{shlex.quote(value)}" for value in values
    )


def format_names(names: Iterable[str], limit: int = 8) -> str:
    """Format at most `limit` quoted column names or cell values."""
    names = list(names)
    listed = ", ".join(repr(name[:60]) for name in names[:limit])
    return listed + (f" and {len(names) - limit:,} more" if len(names) > limit else "")


def build_row_error(table: InputTable, index: int, message: str) -> LatentwatchError:
    """Build an error that starts with the location of the row `index`. `message` includes the separator."""
    return LatentwatchError(table.format_row_location(index) + message)
