"""Checks that columns hold judges' labels and not metadata. A failed check leaves the choice to the user."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import multimode

import numpy as np

from latentwatch.agreement import column_names as names
from latentwatch.agreement.cell_values import is_number
from latentwatch.agreement.options import format_names, format_option
from latentwatch.errors import LatentwatchError
from latentwatch.io import InputTable
from latentwatch.stats.agreement import Codes

_MIN_ROWS = 6  # with fewer, a judge's column can be constant or all distinct by chance
_MAX_CHANCE_KAPPA = 0.2
_MIN_Z_SCORE = 3.0
_MIN_DISPUTED_ROWS = 10  # with fewer, a good judge often sides with every majority
_MAX_LISTED_COLUMNS = 12


def check_wide_layout(table: InputTable, columns: Sequence[str], has_key: bool) -> None:
    """Refuse `columns` of labels that may be questions or replies, and not judges."""
    if len(columns) < 2:
        return
    headers = {table.headers[column]: column for column in columns}
    all_names = set(map(names.join_words, table.headers.values()))
    is_survey = (
        all_names >= {"startdate", "responseid"}  # Qualtrics
        or all_names >= {"starttime", "completiontime"}  # Microsoft Forms
        or (table.columns[0] == "timestamp" and not has_key)  # Google Forms
    )
    if all(map(names.is_model_name, headers)):
        return
    if not is_survey and (grid := names.find_name_grid(list(headers))):
        by_suffix, by_prefix = ([headers[h] for h in group] for group in (grid[0], [g[0] for g in grid]))
        raise LatentwatchError(
            f"{table.path}: the columns {format_names(columns)} could each be a judge, or a judge and a "
            f"dimension. Select one dimension's columns ({format_option('--labels', by_suffix)}, or "
            f"{format_option('--labels', by_prefix)}), give a --rubric that names the dimensions, or give "
            "--layout wide if each is a judge."
        )
    has_more_columns = len(columns) > max(len(table.rows), _MIN_ROWS)
    are_judges = all(map(names.is_vote_name, headers))
    if names.are_question_names(list(headers)) or is_survey or (has_more_columns and not are_judges):
        raise LatentwatchError(
            f"{table.path}: the columns {format_names(columns)} could be judges, replies or questions. Give "
            "--layout wide if each is a judge, --layout transposed if each is a reply and each row a judge, "
            "or --judge-column COLUMN if each is a question and COLUMN names the judge."
        )


def check_judge_columns(table: InputTable, values: Mapping[str, Sequence[str]]) -> None:
    """Refuse a column whose name or values suggest that it is metadata.

    Args:
        table: A table with a row for each reply.
        values: The cells of each column that would be a judge, with "" for no vote.
    """
    if len(values) < 2:
        return
    counts = {column: Counter(filter(None, cells)) for column, cells in values.items()}
    shared_words = set.intersection(*(set(names.split_words(table.headers[column])) for column in values))
    uncertain = [column for column in values if names.is_uncertain_name(table.headers[column], shared_words)]
    # `round1` and `round2` are repeated ratings, if no other column is a judge.
    if uncertain and len({names.join_words(table.headers[c]).rstrip("0123456789") for c in values}) > 1:
        raise build_column_error(table, uncertain, list(values), "based on the name")
    unnamed = [column for column in values if not names.is_vote_name(table.headers[column])]
    for column in reversed(unnamed):
        others = {other: counter for other, counter in counts.items() if other != column}
        if reason := _compare_scales(column, counts[column], others):
            raise build_column_error(table, [column], list(values), reason)
    unknown = [column for column in unnamed if not names.is_model_name(table.headers[column])]
    if unknown and len(values) - len(unnamed) > 1:
        raise build_column_error(table, unknown, list(values), "as the other names show a judge")
    *stems, last_stem = (names.join_words(table.headers[column]).rstrip("0123456789") for column in values)
    last = list(values)[-1]
    is_named_judge = last_stem in stems or names.is_model_name(table.headers[last])
    if not is_named_judge and (aggregate := _identify_aggregate(list(values.values()))):
        raise build_column_error(table, [last], list(values), f"as it is always the others' {aggregate}")
    if unnamed and len(values) > 2 and (outlier := _find_chance_column(values)):
        raise build_column_error(table, outlier[:1], list(values), outlier[1])


def check_no_judge_among_metadata(
    table: InputTable, values: Mapping[str, Sequence[str]], metadata: Mapping[str, Sequence[str]]
) -> None:
    """Refuse a column that is named like metadata and agrees with a judge, as a rater named Page does.

    Args:
        table: A table with a row for each reply.
        values: The cells of each judge's column, with "" for no vote.
        metadata: The cells of each column that its name excluded.
    """
    for column, cells in metadata.items():
        for votes in values.values():
            pairs = [pair for pair in zip(cells, votes, strict=True) if all(pair)]
            left, right = (Counter(pair[side] for pair in pairs) for side in (0, 1))
            chance = sum(left[label] * right[label] for label in left) / max(len(pairs), 1)
            excess = sum(cell == vote for cell, vote in pairs) - chance
            margin = max(_MIN_Z_SCORE * chance**0.5, 2 * _MAX_CHANCE_KAPPA * (len(pairs) - chance))
            if len(pairs) >= _MIN_ROWS and excess > margin:
                scale = {""}.union(cells, *values.values())
                suspects = [name for name, other in metadata.items() if any(other) and set(other) <= scale]
                reason = f"as {column!r} agrees with a judge"
                raise build_column_error(table, suspects, [*values, *suspects], reason)


def check_dimensions(table: InputTable, codes: Mapping[str, Codes]) -> None:
    """Refuse a column of a long table, or of each judge's table, that may describe the reply or the judge.

    Args:
        table: The table that the error message names.
        codes: The encoded votes of each column that would be a dimension, of shape [replies, judges].
    """
    if all(votes.shape[1] > 1 and (votes >= 0).any(axis=0).sum() < 2 for votes in codes.values()):
        raise LatentwatchError(
            f"No two judges' tables share a column of labels: they have {format_names(codes)}. If these "
            f"hold one dimension, give {format_option('--labels', codes)}."
        )
    if suspects := [name for name, votes in codes.items() if _are_rows_constant(votes, 2)]:
        raise build_column_error(table, suspects, list(codes), "as no two judges ever differ on it")
    if suspects := [name for name, votes in codes.items() if _are_rows_constant(votes.T, 4)]:
        raise build_column_error(table, suspects, list(codes), "as no judge ever varies it")


def build_column_error(
    table: InputTable, suspects: Sequence[str], columns: Sequence[str], reason: str
) -> LatentwatchError:
    """Build the error for `suspects` among `columns`, which could hold labels or metadata."""
    listed = columns if len(columns) <= _MAX_LISTED_COLUMNS else ["COLUMN"]
    return LatentwatchError(
        f"{table.path}: {format_names(suspects)} could hold labels or metadata, {reason}. "
        f"Give {format_option('--ignore', suspects)} for metadata, or name every column of labels: "
        f"{format_option('--labels', listed)}."
    )


def _are_rows_constant(codes: Codes, min_votes: int) -> bool:
    """Return whether each row of `codes` has one label, and some row has at least `min_votes` votes."""
    is_constant = ((codes < 0) | (codes == codes.max(axis=1, keepdims=True))).all()
    return bool(is_constant and (codes >= 0).sum(axis=1).max() >= min_votes)


def _compare_scales(column: str, counts: Counter[str], others: Mapping[str, Counter[str]]) -> str | None:
    """Return how the values of `column` differ from those of all `others`, if they do."""
    scale = set().union(*others.values())
    if not counts or not scale:
        return None
    if scale.isdisjoint(counts):
        return f"as the columns {max(others, key=lambda c: len(others[c]))!r} and {column!r} share no label"
    if counts.total() < _MIN_ROWS:
        return None
    if sum(count for value, count in counts.items() if value not in scale) > counts.total() / 2:
        return "as most of its values occur in no other column"
    if len(counts) == counts.total() and all(len(other) < other.total() for other in others.values()):
        return "as its values are all distinct, like row numbers"
    if len(counts) == 1 and all(
        max(other.values(), default=0) < 0.8 * other.total() for other in others.values()
    ):
        return "as it is constant and the other columns are not"
    return None


def _identify_aggregate(columns: Sequence[Sequence[str]]) -> str | None:
    """Return the function of three or more other columns that the last column equals, if there is one."""
    rows = [(votes, last) for *votes, last in zip(*columns, strict=True) if last and all(votes)]
    if len(columns) < 4 or sum(len(set(votes)) > 1 for votes, _ in rows) < _MIN_DISPUTED_ROWS:
        return None
    if all(last in multimode(votes) for votes, last in rows):
        return "majority"
    if all(is_number(value) for votes, last in rows for value in (*votes, last)):
        for name, function in (("maximum", max), ("minimum", min)):
            if all(function(map(float, votes)) == float(last) for votes, last in rows):
                return name
    return None


def _find_chance_column(values: Mapping[str, Sequence[str]]) -> tuple[str, str] | None:
    """Find a column that agrees at chance level with the best pair of columns, and significantly less.

    Metadata on the judges' scale and a judge who guesses look alike, so neither is assumed.

    Returns:
        The column and the reason for an error message, or None.
    """
    columns, cells = list(values), np.array(list(values.values())).T
    present = cells != ""
    indicators = np.stack([cells == label for label in np.unique(cells[present])]).astype(float)
    frequencies = indicators.sum(axis=1) / np.maximum(present.sum(axis=0), 1)
    chance = np.minimum(frequencies.T @ frequencies, 1 - 1e-9)
    overlap = present.T.astype(float) @ present
    excess = sum(indicator.T @ indicator for indicator in indicators) - overlap * chance
    z_scores = excess / np.sqrt(np.maximum(overlap * chance * (1 - chance), 1e-9))
    np.fill_diagonal(z_scores, -np.inf)
    first, second = map(int, np.unravel_index(z_scores.argmax(), z_scores.shape))

    def compute_kappa_terms(left: int, right: int) -> np.ndarray:
        return ((cells[:, left] == cells[:, right]) - chance[left, right]) / (1 - chance[left, right])

    for index, column in enumerate(columns):
        rows = present[:, [first, second, index]].all(axis=1)
        if index in (first, second) or rows.sum() < _MIN_ROWS:
            continue
        pair_terms = compute_kappa_terms(first, second)[rows]
        terms = (compute_kappa_terms(index, first) + compute_kappa_terms(index, second))[rows] / 2
        differences, root = pair_terms - terms, np.sqrt(rows.sum())
        is_at_chance = terms.mean() < min(max(_MAX_CHANCE_KAPPA, 2 / root), pair_terms.mean() / 3)
        if is_at_chance and differences.mean() > _MIN_Z_SCORE * differences.std() / root:
            return column, (
                f"as it agrees with {columns[first]!r} and {columns[second]!r} at about chance level "
                f"(κ {terms.mean():z.2f}, against {pair_terms.mean():z.2f} between them)"
            )
    return None
