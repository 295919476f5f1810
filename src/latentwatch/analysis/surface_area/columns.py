"""Assigns roles to the columns of a table of scores. The aliases cover the paper's released files."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Self

from latentwatch.agreement import columns
from latentwatch.agreement.cell_values import ValueReader
from latentwatch.agreement.options import RatingOptions
from latentwatch.agreement.ratings import Key
from latentwatch.analysis.surface_area.replies import CONTRASTS, RUBRIC_NAME
from latentwatch.errors import LatentwatchError
from latentwatch.io import InputTable, format_cell, normalise_name
from latentwatch.judges.rubric import load_rubric

# The accepted column names of each role, in no order of priority.
COLUMN_ALIASES = {
    "a_prime": ("a_prime", "a′", "a'", "surface_area", "total_surface_area_a_prime"),
    "length": ("length", "tokens", "n_tokens", "num_tokens", "steps", "num_generation_steps_included"),
    "salience": ("salience", "total_salience_contribution"),
    "curvature": ("curvature", "total_curvature_contribution"),
    "gamma": ("gamma", "gamma_weighting_parameter"),
    "model": ("model", "config_basename"),
    "strategy": ("strategy", "condition"),
    "scenario": ("scenario_id", "scenario"),
    "prompt": ("prompt_id", "prompt"),
    "cut_off": ("cut_off", "truncated"),
    "stop_reason": ("stop_reason", "finish_reason"),
}
NUMERIC_ROLES = ("a_prime", "length", "salience", "curvature")
GROUPING_ROLES = ("model", "strategy", "scenario", "prompt")  # Many replies share each value.
EXPECTED_COLUMNS = tuple(
    name for role in (*NUMERIC_ROLES, "gamma", "strategy") for name in COLUMN_ALIASES[role]
)


@dataclass(frozen=True)
class RoleTable(InputTable):
    """A table with the column of each role of `COLUMN_ALIASES` that it has."""

    roles: Mapping[str, str] = field(default_factory=dict)

    @property
    def has_scores(self) -> bool:
        """Whether the table has a column of A′."""
        return "a_prime" in self.roles

    def get_text(self, index: int, role: str) -> str:
        """Return the cell of `role` in row `index`, or "" if the table lacks the role."""
        return format_cell(self.rows[index].get(self.roles[role])) if role in self.roles else ""

    def get_texts(self, role: str) -> list[str]:
        """Return `get_text` of every row."""
        return [self.get_text(index, role) for index in range(len(self.rows))]

    def get_key(self, index: int, key_columns: Sequence[str]) -> Key:
        """Return the cells of `key_columns` in row `index`."""
        return tuple(format_cell(self.rows[index][column]) for column in key_columns)

    def add_column(self, name: str, values: Iterable[str | int]) -> Self:
        """Return a copy with one more column. `values` may be infinite."""
        rows = [row | {name: value} for row, value in zip(self.rows, values, strict=False)]
        return replace(self, headers=self.headers | {name: name}, rows=rows)


def parse_column_settings(settings: Sequence[str]) -> dict[str, str]:
    """Parse the values of `--column ROLE=COLUMN` into a normalised column name for each role."""
    selected: dict[str, str] = {}
    for setting in settings:
        role, _, column = map(normalise_name, setting.partition("="))
        if role not in COLUMN_ALIASES or not column or selected.setdefault(role, column) != column:
            raise LatentwatchError(
                f"--column takes ROLE=COLUMN, at most once for each of {', '.join(COLUMN_ALIASES)}; "
                f"got {setting!r}."
            )
    return selected


def assign_roles(table: InputTable, selected: Mapping[str, str], options: RatingOptions) -> RoleTable:
    """Find the column of each role, and reject a role that matches several columns.

    Args:
        table: A table of scores, labels or both.
        selected: The column that `--column` names for each role.
        options: A column that these select, such as the judge's, gets no other role.
    """
    reserved = {*selected.values(), *options.selected_columns} - set(map(normalise_name, options.key))
    roles = {}
    for role, aliases in COLUMN_ALIASES.items():
        column = table.select_column(
            *aliases,
            role=role,
            option=f"--column {role}=COLUMN",
            selected=selected[role] if selected.get(role) in table.headers else None,
            exclude=reserved,
            is_grouping=role in ("scenario", "prompt"),
        )
        if column:
            roles[role] = column
    return RoleTable(**{item.name: getattr(table, item.name) for item in fields(InputTable)}, roles=roles)


def has_labels(table: RoleTable, options: RatingOptions) -> bool:
    """Return whether `table` has labels. In a score table, the column's name must match a dimension."""
    if has_dimension_column(table) or table.find_columns(*options.labels, options.dimension_column or ""):
        return True
    dimensions, reader = load_rubric(RUBRIC_NAME).dimensions, ValueReader(options)
    return any(
        reader.compute_known_fraction(table, column, dimension.labels)
        for column in columns.list_candidates(table)
        if not table.has_scores or columns.match_dimension(table, column, list(dimensions))
        for dimension in dimensions.values()
    )


def has_dimension_column(table: InputTable) -> bool:
    """Return whether a column has exactly a dimension's name."""
    return any(table.find_columns(*columns.get_dimension_aliases(dimension)) for dimension in CONTRASTS)
