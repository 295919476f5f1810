"""The roles that the columns of a table of ratings can have, and the columns that can hold votes."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from latentwatch.agreement import column_names as names
from latentwatch.agreement.cell_values import MAX_LABEL_LENGTH, MAX_LABELS, ValueReader
from latentwatch.errors import LatentwatchError
from latentwatch.io import REPLY_COLUMNS, InputTable
from latentwatch.io.roles import format_column_mapping
from latentwatch.judges.rubric import BUILTIN_RUBRICS, Rubric, load_rubric

DEFAULT_DIMENSION = "label"

_DIMENSION_ALIASES = {"transparency": ("transparency_level",)}
# In `transparency_label` and MTurk's `Answer.transparency`, the other word is not a judge.
_GENERIC_AFFIXES = ("answer", "label", "level", "rating", "score", "vote")


class LabelColumn(NamedTuple):
    column: str
    dimension: str
    judge: str | None  # None where the row or the file names the judge


@dataclass(frozen=True)
class ColumnRoles:
    """The role of each column of one table."""

    table: InputTable
    file_judge: str  # the judge where neither the rows nor the headers name one
    key_columns: list[str]
    judge_column: str | None
    reply_column: str | None
    dimension_column: str | None
    vote_columns: list[LabelColumn] = field(default_factory=list)
    reference_columns: list[LabelColumn] = field(default_factory=list)

    @property
    def assigned_columns(self) -> set[str | None]:
        """The columns that have a role."""
        labels = [label_column.column for label_column in self.vote_columns + self.reference_columns]
        return {*self.key_columns, self.judge_column, self.reply_column, self.dimension_column, *labels}

    def list_unread_columns(self) -> list[str]:
        """List the columns that have no role and are not known to hold an id or text."""
        return [column for column in list_other_columns(self.table) if column not in self.assigned_columns]

    def describe_mapping(self) -> str:
        """Format the column or columns of each role."""
        mapping: dict[str, str | list[str] | None] = {"key": self.key_columns, "judge": self.judge_column}
        mapping |= {"reply": self.reply_column, "dimension": self.dimension_column}
        for _, dimension, judge in self.vote_columns:
            role = f"votes on {dimension}{', a column per judge,' if judge else ''}"
            mapping[role] = [vote.column for vote in self.vote_columns if vote.dimension == dimension]
        mapping["reference"] = [label_column.column for label_column in self.reference_columns]
        parts = [format_column_mapping(mapping)]
        if not self.judge_column and any(label_column.judge is None for label_column in self.vote_columns):
            parts.append(f"judge {self.file_judge!r} from the file name")
        if not self.key_columns:
            parts.append("each row is a reply")
        return f"{self.table.path.name}: {'; '.join(parts)}."


def get_dimension_aliases(dimension: str) -> tuple[str, ...]:
    """Return the column names of `dimension`."""
    return (*_DIMENSION_ALIASES.get(dimension, ()), dimension)


def list_candidates(table: InputTable, excluded: Collection[str | None] = ()) -> list[str]:
    """List the columns whose names allow that they hold votes."""
    return [c for c in list_other_columns(table) if c not in excluded and not names.is_metadata(table, c)]


def has_few_short_values(counts: Counter[str]) -> bool:
    """Return whether a column with these `counts` of values can hold labels."""
    return 0 < len(counts) <= MAX_LABELS and max(map(len, counts)) <= MAX_LABEL_LENGTH


def find_rubric(tables: Sequence[InputTable], reader: ValueReader) -> Rubric | None:
    """Return the built-in rubric that has both a column's name and most of its labels."""
    matches = {
        rubric.name: rubric
        for rubric in map(load_rubric, BUILTIN_RUBRICS)
        for table in tables
        for column in list_candidates(table)
        if (match := match_dimension(table, column, list(rubric.dimensions)))
        and reader.compute_known_fraction(table, column, rubric.dimensions[match.dimension].labels) > 0.5
    }
    if len(matches) > 1:
        raise LatentwatchError(f"The columns fit the rubrics {' and '.join(matches)}. Give one as --rubric.")
    return next(iter(matches.values()), None)


def match_dimension(table: InputTable, column: str, dimensions: Sequence[str]) -> LabelColumn | None:
    """Read a name of the form DIMENSION, JUDGE_DIMENSION or DIMENSION_JUDGE."""
    pairs = [(alias, name) for name in dimensions for alias in get_dimension_aliases(name)]
    for alias, dimension in sorted(pairs, key=lambda pair: -len(pair[0])):
        if column == alias:
            return LabelColumn(column, dimension, None)
        words = r"[\W_]+".join(map(re.escape, alias.split("_")))
        pattern = rf"(.+?)[\W_]+{words}|{words}[\W_]+(.+?)\)?"
        if match := re.fullmatch(pattern, table.headers[column], re.IGNORECASE):
            judge = match[1] or match[2]
            return LabelColumn(column, dimension, None if judge.lower() in _GENERIC_AFFIXES else judge)
    return None


def list_other_columns(table: InputTable) -> list[str]:
    """List the columns that are not known to hold an id, a judge's name or text."""
    context = [column for name in BUILTIN_RUBRICS for column in load_rubric(name).fields]
    known = {*context, *REPLY_COLUMNS, *names.QUALIFIER_NAMES, "prompt", "reason", "abstention"} - {"answer"}
    return [
        column
        for column, header in table.headers.items()
        if column not in known and not names.is_id_name(header) and not names.is_judge_name(header)
    ]
