"""Assigns a role to each column of a table of ratings, and refuses a column that could have two."""

from collections.abc import Sequence
from dataclasses import replace

from latentwatch.agreement import column_names as names
from latentwatch.agreement import key_columns as rating_keys
from latentwatch.agreement import scales
from latentwatch.agreement.cell_values import ValueReader
from latentwatch.agreement.columns import (
    DEFAULT_DIMENSION,
    ColumnRoles,
    LabelColumn,
    get_dimension_aliases,
    has_few_short_values,
    list_candidates,
    list_other_columns,
    match_dimension,
)
from latentwatch.agreement.options import RatingOptions, format_names, format_option
from latentwatch.errors import LatentwatchError
from latentwatch.io import InputTable, normalise_name
from latentwatch.judges.rubric import Rubric


def assign_roles(
    tables: Sequence[InputTable], file_judges: Sequence[str], rubric: Rubric | None, options: RatingOptions
) -> list[ColumnRoles]:
    """Return the roles in each of `tables`. `file_judges` has the judge that each file name gives."""
    key_columns = rating_keys.find_key_columns(tables, options, rubric.dimensions if rubric else ())
    rubric_columns = (*rubric.fields, *rubric.dimensions) if rubric else ()
    assigners = []
    for table, file_judge in zip(tables, file_judges, strict=True):
        dimension_column = table.select_column(options.dimension_column) if options.dimension_column else None
        judge_column = rating_keys.find_judge_column(table, options)
        reply_column = rating_keys.find_reply_column(table, options, rubric_columns)
        roles = ColumnRoles(table, file_judge, key_columns, judge_column, reply_column, dimension_column)
        is_wide = not judge_column and (len(tables) == 1 or options.layout == "wide")
        assigners.append(_RoleAssigner(roles, None if dimension_column else rubric, options, is_wide))
    table_votes = [assigner.find_vote_columns() for assigner in assigners]
    dimensions = list(dict.fromkeys(vote.dimension for votes in table_votes for vote in votes))
    if rubric is None and options.labels and len(dimensions) > 1 and max(map(len, table_votes)) < 2:
        # The one selected column has a different name in each table.
        dimensions = [DEFAULT_DIMENSION]
        table_votes = [
            [vote._replace(dimension=DEFAULT_DIMENSION) for vote in votes] for votes in table_votes
        ]
    return [a.build_roles(votes, dimensions) for a, votes in zip(assigners, table_votes, strict=True)]


class _RoleAssigner:
    """Finds the columns of labels in one table.

    Args:
        roles: The roles of the other columns.
        rubric: The rubric whose dimensions the headers can name.
        options: The user's options.
        is_wide: Whether the headers name the judges.
    """

    def __init__(
        self, roles: ColumnRoles, rubric: Rubric | None, options: RatingOptions, is_wide: bool
    ) -> None:
        self.roles, self.rubric, self.options, self.is_wide = roles, rubric, options, is_wide
        self.table, self.reader = roles.table, ValueReader(options)
        self.dimensions = list(rubric.dimensions) if rubric else []
        self.reference = normalise_name(options.reference or "")

    def find_vote_columns(self) -> list[LabelColumn]:
        """Return the columns of the judges' labels."""
        table, options = self.table, self.options
        candidates = table.find_columns(*options.labels) if options.labels else self._list_candidates()
        if name := self.reference:
            # Without a rubric, `gold_tone` beside `tone` would be read as a separate dimension.
            forms = {name, *(form for c in candidates for form in (f"{name}_{c}", f"{c}_{name}"))}
            candidates = [column for column in candidates if column not in forms]
        votes = self._match_names(candidates)
        if options.labels:
            by_column = {vote.column: vote for vote in votes}
            votes = [by_column.get(column) or self._match_values(column) for column in candidates]
        elif not votes:
            votes = list(map(self._match_values, self._filter_by_values(candidates)))
        if self.is_wide:
            self._check_wide_table(votes, candidates)
        elif self.roles.judge_column:
            votes = [vote._replace(judge=None) for vote in votes]
        if self.roles.dimension_column:
            votes = [vote._replace(dimension=DEFAULT_DIMENSION) for vote in votes]
        self._check_one_column_per_vote(votes)
        return votes

    def build_roles(self, votes: Sequence[LabelColumn], dimensions: Sequence[str]) -> ColumnRoles:
        """Return all roles. `dimensions` are those of all tables, and apply if there is no rubric."""
        table, references = self.table, self._find_reference_columns(self.dimensions or dimensions)
        votes = [vote for vote in votes if all(vote.column != other.column for other in references)]
        if not votes and not references:
            is_nested = any(isinstance(cell, list | dict) for cell in table.rows[0].values())
            remedy = ", after flattening nested votes (in Label Studio, export CSV)"
            raise LatentwatchError(
                f"{table.path} has no column of labels; it has {table.format_columns()}. "
                f"Name them with --labels{remedy if is_nested else ''}."
            )
        return replace(self.roles, vote_columns=votes, reference_columns=references)

    def _find_reference_columns(self, dimensions: Sequence[str]) -> list[LabelColumn]:
        """Return the column `options.reference`, or the columns `REFERENCE_DIMENSION`."""
        table, name = self.table, self.options.reference
        if name is None:
            return []
        if (column := table.select_column(name)) is None:
            matches = (match_dimension(table, column, dimensions) for column in table.columns)
            return [match for match in matches if match and self._is_reference(match)]
        if match := match_dimension(table, column, dimensions):
            return [match._replace(judge=name)]
        if self.rubric is not None:
            return [self._match_values(column)._replace(judge=name)]
        if len(dimensions) > 1:
            raise LatentwatchError(
                f"{table.path}: the reference {name!r} could belong to any of {', '.join(dimensions)}. "
                f"Rename it, as in {column}_{dimensions[0]}, or give --layout wide if those are judges."
            )
        return [LabelColumn(column, dimension, name) for dimension in dimensions]

    def _is_reference(self, vote: LabelColumn) -> bool:
        return bool(self.reference) and normalise_name(vote.judge or "") == self.reference

    def _list_candidates(self) -> list[str]:
        allowed = {*list_candidates(self.table), *self.dimensions}
        if self.options.layout == "wide":
            allowed |= {c for c in self.table.columns if names.is_judge_name(c) and not c.endswith("id")}
        return [column for column in self.table.columns if column in allowed - self.roles.assigned_columns]

    def _match_names(self, candidates: Sequence[str]) -> list[LabelColumn]:
        """Return the columns that are named for a dimension of the rubric."""
        matches = [match for c in candidates if (match := match_dimension(self.table, c, self.dimensions))]
        if self.options.labels:
            return matches
        # An empty column can be a judge's, and a numeric `transparency_score` cannot.
        matches = [
            match
            for match in matches
            if match.column in get_dimension_aliases(match.dimension)
            or self._compute_fractions(match.column)[match.dimension]
            or (match.judge and not self.reader.count_values(self.table, match.column))
        ]
        plain = {match.dimension for match in matches if match.judge is None}
        if self.roles.judge_column:  # the row names the judge, so `expert_transparency` is not its vote
            return [match for match in matches if match.judge is None or match.dimension not in plain]
        return [match for match in matches if not self._is_reference(match)]

    def _compute_fractions(self, column: str) -> dict[str, float]:
        dimensions = self.rubric.dimensions.items() if self.rubric else ()
        compute_fraction = self.reader.compute_known_fraction
        return {name: compute_fraction(self.table, column, d.labels) for name, d in dimensions}

    def _match_values(self, column: str) -> LabelColumn:
        judge = self.table.headers[column] if self.is_wide else None
        if self.rubric is None:
            return LabelColumn(column, DEFAULT_DIMENSION if self.is_wide else column, judge)
        fractions = self._compute_fractions(column)
        best = [name for name, fraction in fractions.items() if fraction == max(fractions.values())]
        if len(best) > 1:
            raise LatentwatchError(
                f"{self.table.path}: the column {column!r} could hold {' or '.join(best)}. "
                f"Rename it, as in {column}_{best[0]}, or name the columns of labels with --labels."
            )
        return LabelColumn(column, best[0], judge)

    def _filter_by_values(self, candidates: Sequence[str]) -> list[str]:
        """Return the candidates whose values can be labels."""
        if self.rubric is not None:
            return [column for column in candidates if any(self._compute_fractions(column).values())]
        counts = {column: self.reader.count_values(self.table, column) for column in candidates}
        columns = [column for column in candidates if has_few_short_values(counts[column])]
        if not self.is_wide:  # short free text in a small table never repeats
            return [c for c in columns if len(counts[c]) < max(counts[c].total(), 6)] or columns
        # A judge's column stays one if some cells hold a remark or a typo.
        scale = set().union(*(counts[column] for column in columns))
        return [
            column
            for column in candidates
            if column in columns
            or sum(count for value, count in counts[column].items() if value in scale)
            > counts[column].total() / 2
        ]

    def _check_wide_table(self, votes: Sequence[LabelColumn], candidates: Sequence[str]) -> None:
        table, options = self.table, self.options
        values = {vote.column: self.reader.read_column(table, vote.column) for vote in votes}
        if not (options.layout or options.key or options.dimension_column):
            used = {column: set(cells) - {""} for column, cells in values.items()}
            on_scale = {a for a in used for b in used if a != b and used[a] & used[b]}
            labels = set(values) if options.labels or self.rubric or len(values) == 1 else on_scale
            unassigned = [column for column in self._list_candidates() if column not in labels]
            rating_keys.check_no_unnamed_judge_column(
                table, self.roles.key_columns, unassigned, self.roles.reply_column
            )
        if options.labels:
            return
        are_named = any(match_dimension(table, column, self.dimensions) for column in values)
        if not (options.layout or are_named):
            scales.check_wide_layout(table, list(values), has_key=bool(self.roles.key_columns))
        metadata = {
            column: self.reader.read_column(table, column)
            for column in list_other_columns(table)
            if table.headers[column].isalpha()
            and column not in (*candidates, *self.roles.key_columns, self.reference)
            and not names.is_derived_name(column)
        }
        scales.check_no_judge_among_metadata(table, values, metadata)
        for dimension in dict.fromkeys(vote.dimension for vote in votes):
            judges = {vote.column: vote.judge for vote in votes if vote.dimension == dimension and vote.judge}
            if not are_named:
                scales.check_judge_columns(table, {column: values[column] for column in judges})
                continue
            suspects = [column for column, judge in judges.items() if names.is_uncertain_name(judge)]
            unnamed = [c for c in candidates if judges and not match_dimension(table, c, self.dimensions)]
            suspects += [column for column in unnamed if self._compute_fractions(column)[dimension] > 0.5]
            if suspects:
                all_columns = list(dict.fromkeys([*values, *suspects]))
                raise scales.build_column_error(table, suspects, all_columns, "based on the name")

    def _check_one_column_per_vote(self, votes: Sequence[LabelColumn]) -> None:
        """Refuse a column of the row's or the file's judge if another column rates the same dimension."""
        for column, dimension, judge in votes:
            judges = {vote.column: vote.judge for vote in votes if vote.dimension == dimension}
            is_selected = self.options.labels and list(judges.values()).count(None) == 1
            if judge is not None or len(judges) == 1 or is_selected:
                continue
            if any(judges.values()):
                all_columns = [vote.column for vote in votes]
                raise scales.build_column_error(self.table, [column], all_columns, "as it names no judge")
            can_be_wide = not (self.roles.judge_column or self.is_wide)
            raise LatentwatchError(
                f"{self.table.path}: the columns {format_names(judges)} could each hold the "
                f"{dimension} vote. Keep one, as by {format_option('--ignore', list(judges)[1:])}"
                + (", or give --layout wide if each is a judge." if can_be_wide else ".")
            )
