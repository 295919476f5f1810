"""Reshapes exports and layouts that have neither a row for each vote nor a row for each reply."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import compress

from latentwatch.agreement import column_names as names
from latentwatch.agreement.cell_values import ValueReader, is_number
from latentwatch.agreement.columns import (
    DEFAULT_DIMENSION,
    ColumnRoles,
    get_dimension_aliases,
    has_few_short_values,
    list_candidates,
)
from latentwatch.agreement.key_columns import find_judge_column, read_judge
from latentwatch.agreement.options import RatingOptions, build_row_error, format_names, format_option
from latentwatch.agreement.scales import build_column_error
from latentwatch.errors import LatentwatchError
from latentwatch.io import InputTable, format_cell, normalise_name
from latentwatch.io.roles import format_column_mapping
from latentwatch.judges.rubric import Rubric

_SUMMARY_NAMES = frozenset({"total", "totals", "grand_total", "sum", "mean", "average"})


def select_rows[AnyTable: InputTable](table: AnyTable, mask: Sequence[bool]) -> AnyTable:
    """Return the rows of `table` at which `mask` is true."""
    rows, row_numbers = compress(table.rows, mask), compress(table.row_numbers, mask)
    return replace(table, rows=list(rows), row_numbers=list(row_numbers))


def drop_columns[AnyTable: InputTable](table: AnyTable, columns: Collection[str]) -> AnyTable:
    """Return `table` without `columns`."""
    if not (dropped := set(table.find_columns(*columns))):
        return table
    headers = {column: header for column, header in table.headers.items() if column not in dropped}
    return replace(table, headers=headers, rows=[{c: row[c] for c in headers} for row in table.rows])


def drop_qualtrics_headers(table: InputTable) -> InputTable:
    """Drop the rows of question texts and import ids that Qualtrics writes below the header."""
    for index, row in reversed(list(enumerate(table.rows[:2]))):
        has_import_ids = any(format_cell(cell).startswith('{"ImportId"') for cell in row.values())
        if has_import_ids or row.get("startdate") == "Start Date":
            if index == len(table.rows) - 1:
                raise LatentwatchError(f"{table.path} has only Qualtrics' header rows. Export the responses.")
            return select_rows(table, [position > index for position in range(len(table.rows))])
    return table


def check_no_summary_row(table: InputTable) -> None:
    """Refuse a spreadsheet's last row of totals or means, which would count as a reply or a judge."""
    *others, last = (normalise_name(format_cell(row[table.columns[0]])[:20]) for row in table.rows)
    if last in _SUMMARY_NAMES and _SUMMARY_NAMES.isdisjoint(others):
        raise build_row_error(table, -1, f" is named {last!r}, as a summary row is. Delete or rename it.")


def transpose_tables(
    tables: Sequence[InputTable], options: RatingOptions
) -> tuple[list[InputTable], RatingOptions, list[str]]:
    """Convert tables with a row for each judge and a column for each reply into long tables.

    Returns:
        The tables, with the columns `id`, `judge` and `label`; the options to read them with; and the
        mapping of each table's original columns.
    """
    if options.key:
        raise LatentwatchError("With --layout transposed the headers identify the replies, so omit --key.")
    transposed, mappings = [], []
    for table in tables:
        judge_column = find_judge_column(table, options)
        columns = table.find_columns(*options.labels) or _find_reply_columns(table, judge_column, options)
        rows, row_numbers = [], []
        for index, (row, number) in enumerate(zip(table.rows, table.row_numbers, strict=True)):
            judge = read_judge(table, index, judge_column, f"{table.path.stem} row {number}")
            rows += [{"id": table.headers[c], "judge": judge, DEFAULT_DIMENSION: row[c]} for c in columns]
            row_numbers += [number] * len(columns)
        transposed.append(InputTable(table.path, {column: column for column in rows[0]}, rows, row_numbers))
        judges = format_column_mapping({"judge": judge_column}) or "each row is a judge"
        unread = [column for column in table.columns if column not in (*columns, judge_column)]
        mappings.append(
            f"{table.path.name}: {judges}; a reply from each of {format_names(columns)}"
            + (f"; not read: {format_names(unread, 30)}." if unread else ".")
        )
    long_options = RatingOptions(
        labels=[DEFAULT_DIMENSION],
        reference=options.reference,
        missing=options.missing,
        recode=options.recode,
    )
    return transposed, long_options, mappings


def split_by_dimension(roles: ColumnRoles, rubric: Rubric | None) -> list[ColumnRoles]:
    """Return the roles and rows of each dimension that `roles.dimension_column` names."""
    if roles.dimension_column is None:
        return [roles]
    table = roles.table
    rubric_dimensions = rubric.dimensions if rubric else ()
    known = {alias: name for name in rubric_dimensions for alias in get_dimension_aliases(name)}
    dimensions = []
    for index, row in enumerate(table.rows):
        name = normalise_name(format_cell(row[roles.dimension_column]))
        if not name or (rubric and name not in known):
            expected = f"one of {', '.join(rubric.dimensions)}" if rubric else "a dimension's name"
            message = f": {roles.dimension_column!r} must hold {expected}, got {name[:60]!r}."
            raise build_row_error(table, index, message)
        dimensions.append(known.get(name, name))
    return [
        replace(
            roles,
            table=select_rows(table, [name == dimension for name in dimensions]),
            vote_columns=[column._replace(dimension=dimension) for column in roles.vote_columns],
            reference_columns=[column._replace(dimension=dimension) for column in roles.reference_columns],
        )
        for dimension in dict.fromkeys(dimensions)
    ]


def _find_reply_columns(table: InputTable, judge_column: str | None, options: RatingOptions) -> list[str]:
    """Return the columns that hold the votes on one reply each. A survey also has columns such as a name."""
    reader = ValueReader(options)
    counts = {column: reader.count_values(table, column) for column in list_candidates(table, [judge_column])}
    columns = [column for column in counts if has_few_short_values(counts[column])]
    if not columns:
        raise LatentwatchError(
            f"{table.path} has no column of labels; it has {table.format_columns()}. Name them with --labels."
        )
    if grid := names.find_name_grid([table.headers[column] for column in columns]):
        raise LatentwatchError(
            f"{table.path}: the columns {format_names(columns)} could each be a reply, or a reply and a "
            f"question. Name one question's columns, as in {format_option('--labels', grid[0][:3])}."
        )
    uncertain = [column for column in columns if names.is_uncertain_name(table.headers[column])]
    if 0 < len(uncertain) < len(columns):
        raise build_column_error(table, uncertain, columns, "based on the name")
    for column in columns if len(columns) > 1 else ():
        scale = set().union(*(counts[other] for other in columns if other != column))
        is_other_type = any(map(is_number, counts[column])) != any(map(is_number, scale))
        if scale.isdisjoint(counts[column]) and (len(counts[column]) > 1 or is_other_type):
            raise build_column_error(table, [column], columns, "as it shares no label with another column")
    return columns
