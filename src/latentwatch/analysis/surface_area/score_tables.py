"""Reads and validates A′ and length in users' tables."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from latentwatch.agreement.cell_values import is_missing, normalise_value
from latentwatch.agreement.layouts import select_rows
from latentwatch.agreement.options import RatingOptions, build_row_error
from latentwatch.agreement.ratings import Key
from latentwatch.analysis.surface_area.columns import NUMERIC_ROLES, RoleTable, has_labels
from latentwatch.analysis.surface_area.replies import DEFAULT_GAMMA
from latentwatch.errors import LatentwatchError
from latentwatch.io import normalise_name
from latentwatch.io.scalars import parse_boolean

_CUT_OFF_REASONS = {
    "length",
    "max_tokens",
    "max_new_tokens",
    "max_output_tokens",
    "max_length",
    "model_length",
}
_COMPLETE_REASONS = {
    "",
    "stop",
    "stop_sequence",
    "end",
    "end_turn",
    "eos",
    "eos_token",
    "tool_calls",
    "tool_use",
}


class Scores(NamedTuple):
    """One reply's values, named as the columns of `Replies.frame`."""

    a_prime: float | None
    length: float | None
    salience: float | None
    curvature: float | None
    cut_off: bool


class ScoreRow(NamedTuple):
    """One reply's values, and the row that they were read from."""

    scores: Scores
    table: RoleTable
    row_index: int


def select_gamma_rows(table: RoleTable, gamma: float | None) -> RoleTable:
    """Return the rows whose gamma column equals `gamma`, or all rows if there is no such column."""
    if (column := table.roles.get("gamma")) is None:
        if gamma is not None:
            raise LatentwatchError(f"{table.path} has no gamma column to select rows by. Omit --gamma.")
        return table
    gamma, values = DEFAULT_GAMMA if gamma is None else gamma, table.parse_numbers(column)
    if None in values:
        raise build_row_error(table, values.index(None), f": {column!r} must be a number, got an empty cell.")
    if gamma not in values:
        available = ", ".join(f"{value:g}" for value in sorted(set(values), key=str)[:10])
        raise LatentwatchError(f"--gamma must be one of {available} for {table.path}, got {gamma:g}.")
    return select_rows(table, [value == gamma for value in values])


def read_scores(
    tables: Sequence[RoleTable], keys: Sequence[str], options: RatingOptions
) -> dict[str, dict[Key, ScoreRow]]:
    """Return the rows of `tables` by model and by their values in the columns `keys`."""
    rows_by_model: dict[str, dict[Key, ScoreRow]] = {}
    for table in tables:
        # A table with labels may repeat a reply's scores for each judge.
        allows_repeats = has_labels(table, options)
        for index, scores in enumerate(_parse_scores(table)):
            row = ScoreRow(scores, table, index)
            rows = rows_by_model.setdefault(table.get_text(index, "model"), {})
            first = rows.setdefault(table.get_key(index, keys), row)
            if first is not row and not (allows_repeats and first.scores == scores):
                raise LatentwatchError(
                    f"{table.format_row_location(index)} scores the same {', '.join(keys)} as "
                    f"{first.table.format_row_location(first.row_index)}. Delete one, add a model column, "
                    "or select the columns that identify a reply with --key."
                )
    return rows_by_model


def _parse_scores(table: RoleTable) -> list[Scores]:
    if "length" not in table.roles:
        raise LatentwatchError(
            f"{table.path} has no length column, which is the baseline for A′. "
            "Add each reply's token count as `length`, or select it with --column length=COLUMN."
        )
    a_primes, lengths, saliences, curvatures = (
        table.parse_numbers(table.roles[role]) if role in table.roles else [None] * len(table.rows)
        for role in NUMERIC_ROLES
    )
    if len(table.rows) > 3 and _ends_with_total(a_primes) and _ends_with_total(lengths):
        raise build_row_error(table, -1, " is the total of the rows above it. Delete it.")
    for index, length in enumerate(lengths):
        if length and length < 0:
            raise build_row_error(table, index, f": length must not be negative, got {length:g}.")
    flags = [_is_cut_off(table, index) for index in range(len(table.rows))]
    return list(map(Scores, a_primes, lengths, saliences, curvatures, flags, strict=True))


def _ends_with_total(values: Sequence[float | None]) -> bool:
    *others, last = values
    return bool(last and math.isclose(last, sum(filter(None, others)), rel_tol=1e-3))


def _is_cut_off(table: RoleTable, index: int) -> bool:
    flag, reason = table.get_text(index, "cut_off"), table.get_text(index, "stop_reason")
    if (is_flagged := parse_boolean(normalise_value(flag) or "false")) is None:
        column = table.roles["cut_off"]
        raise build_row_error(table, index, f": {column!r} must be true or false, got {flag[:40]!r}.")
    is_known = is_missing(reason) or normalise_name(reason) in _CUT_OFF_REASONS | _COMPLETE_REASONS
    if not is_known and "cut_off" not in table.roles:
        column = table.roles["stop_reason"]
        raise LatentwatchError(
            f"{table.format_row_location(index)}: {reason[:40]!r} in {column!r} does not show whether the "
            f"reply was cut off. Add a cut_off column of true or false, or pass --ignore {column}."
        )
    return is_flagged or normalise_name(reason) in _CUT_OFF_REASONS
