"""Reads the judges' labels in users' tables, and computes their consensus."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress, repeat

import pandas as pd

from latentwatch.agreement.key_columns import find_judge_column
from latentwatch.agreement.layouts import drop_columns, select_rows
from latentwatch.agreement.options import RatingOptions
from latentwatch.agreement.ratings import Ratings
from latentwatch.agreement.reading import parse_ratings
from latentwatch.analysis.surface_area.columns import (
    COLUMN_ALIASES,
    GROUPING_ROLES,
    RoleTable,
    has_dimension_column,
)
from latentwatch.analysis.surface_area.replies import RUBRIC_NAME
from latentwatch.errors import LatentwatchError
from latentwatch.io import normalise_name
from latentwatch.judges.consensus import is_undecided_by_abstention
from latentwatch.judges.rubric import load_rubric
from latentwatch.stats.agreement import UNASSIGNED, WeightedVotes


def read_labels(tables: Sequence[RoleTable], model: str, options: RatingOptions) -> Ratings:
    """Read the votes on the replies of `model`. Other models' files would count as judges without votes."""
    if model:
        tables = [select_rows(t, [name in (model, "") for name in t.get_texts("model")]) for t in tables]
        if not (tables := [table for table in tables if table.rows]):
            raise LatentwatchError(f"No labels are for the model {model!r}. Use one spelling in all tables.")
    if _is_partition(tables, options):
        tables = [table.add_column("judge", repeat("the tables")) for table in tables]
    score_roles = [role for role in COLUMN_ALIASES if role not in GROUPING_ROLES]
    score_columns = {alias for role in score_roles for alias in COLUMN_ALIASES[role]}
    score_columns |= {table.roles[role] for table in tables for role in score_roles if role in table.roles}
    tables = [drop_columns(table, score_columns - set(options.selected_columns)) for table in tables]
    # An option may name a column that exists only in the scores or in another model's labels.
    columns = {column for table in tables for column in table.columns}
    options = replace(
        options,
        labels=[name for name in options.labels if normalise_name(name) in columns],
        reply_column=options.reply_column if normalise_name(options.reply_column or "") in columns else None,
    )
    return parse_ratings(tables, rubric=load_rubric(RUBRIC_NAME), options=options)


def compute_consensus(ratings: Ratings) -> pd.DataFrame:
    """Return the label columns of `Replies.frame`, with one row for each of `ratings.keys`."""
    consensus = pd.DataFrame()
    for dimension, labels in ratings.labels.items():
        codes = ratings.encode_votes(dimension)
        panel = WeightedVotes.from_codes(codes, len(labels))
        consensus[dimension] = pd.Series(labels[code] if code >= 0 else None for code in panel.majority)
        consensus[f"{dimension}_unanimous"] = panel.find_unanimous(panel.compute_panel_size())
        consensus[f"{dimension}_abstained"] = [
            is_undecided_by_abstention({j: votes[j] for j in compress(ratings.judges, assigned)}, dimension)
            for votes, assigned in zip(ratings.votes, codes != UNASSIGNED, strict=True)
        ]
    return consensus


def _is_partition(tables: Sequence[RoleTable], options: RatingOptions) -> bool:
    """Return whether the tables score and label disjoint replies, so that they are parts and not judges."""
    if not all(
        t.has_scores and has_dimension_column(t) and not find_judge_column(t, options) for t in tables
    ):
        return False
    key_sets = [{table.get_key(index, options.key) for index in range(len(table.rows))} for table in tables]
    return len(key_sets) > 1 and len(set().union(*key_sets)) == sum(map(len, key_sets))
