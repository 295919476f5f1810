"""Builds `Replies` from users' tables: joins the scores to the labels by key."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import count

import pandas as pd

from latentwatch.agreement import key_columns
from latentwatch.agreement.cell_values import normalise_label
from latentwatch.agreement.columns import list_candidates, match_dimension
from latentwatch.agreement.options import RatingOptions
from latentwatch.agreement.ratings import Key, Ratings
from latentwatch.analysis.surface_area import columns
from latentwatch.analysis.surface_area.columns import RoleTable
from latentwatch.analysis.surface_area.label_tables import compute_consensus, read_labels
from latentwatch.analysis.surface_area.replies import DEFAULT_GAMMA, RUBRIC_NAME, STRATEGIES, Replies
from latentwatch.analysis.surface_area.score_tables import ScoreRow, read_scores, select_gamma_rows
from latentwatch.errors import LatentwatchError
from latentwatch.io import format_cell
from latentwatch.io.roles import format_column_mapping
from latentwatch.judges.rubric import load_rubric
from latentwatch.progress import print_warning

_STRATEGY_SUFFIX = re.compile(rf"(?<![a-z])({'|'.join(STRATEGIES)})$")


def join_tables(tables: Sequence[RoleTable], gamma: float | None, options: RatingOptions) -> list[Replies]:
    """Join scores to labels, and print the column of each role.

    Args:
        tables: Tables of scores, labels or both.
        gamma: Selects the rows of tables that have a gamma column.
        options: How the labels are read.

    Returns:
        The replies of each model.
    """
    if not any(table.has_scores for table in tables):
        raise LatentwatchError(
            "No table has an a_prime column. Add one, select it with --column a_prime=COLUMN, "
            "or pass logs of the deception task."
        )
    if not any(columns.has_labels(table, options) for table in tables):
        raise LatentwatchError(
            "No table has a transparency or response_type column. Add one, or select it with --labels."
        )
    tables = [select_gamma_rows(table, gamma) if table.has_scores else table for table in tables]
    keys = key_columns.find_key_columns(tables, options)
    if not options.key and len(tables) == 1 and not key_columns.find_judge_column(tables[0], options):
        _check_rows_are_replies(tables[0], keys, options)
        grouping_columns = {name for role in columns.GROUPING_ROLES for name in columns.COLUMN_ALIASES[role]}
        if grouping_columns.issuperset(keys) and not options.dimension_column:
            tables, keys = [tables[0].add_column("row_id", count())], ["row_id"]
    score_tables = [table for table in tables if table.has_scores]
    label_tables = [table for table in tables if columns.has_labels(table, options)]
    rows_by_model = read_scores(score_tables, keys, options)
    scored_keys = set().union(*rows_by_model.values())
    tables_without_model = [table for table in label_tables if "model" not in table.roles]
    if tables_without_model and len(scored_keys) < sum(map(len, rows_by_model.values())):
        raise LatentwatchError(
            f"{tables_without_model[0].path} has no column 'model', and several models' scores share a key. "
            "Add it, or select it with --column model=COLUMN."
        )
    if gamma is None and all("gamma" in table.roles for table in score_tables):
        gamma = DEFAULT_GAMMA
    models = []
    mappings = [f"{t.path.name}: {format_column_mapping({'key': keys, **t.roles})}." for t in score_tables]
    for model, rows in sorted(rows_by_model.items()):
        ratings = read_labels(label_tables, model, replace(options, key=keys))
        mappings += ratings.mappings
        # Labels that name no model may belong to another model's scores.
        known_keys = scored_keys if tables_without_model else rows
        unscored_keys = [key for key in ratings.keys if key not in known_keys]
        models.append(_join_model(model, rows, ratings, unscored_keys, gamma, tables))
    labelled_models = {model for table in label_tables for model in table.get_texts("model")}
    if all(rows_by_model) and (unscored_models := sorted(labelled_models - {"", *rows_by_model})):
        models[0].notes.append(
            f"Models with labels and no scores are left out: {', '.join(unscored_models)}."
        )
    for mapping in dict.fromkeys(mappings):
        print_warning(mapping)
    return models


def _check_rows_are_replies(table: RoleTable, keys: Sequence[str], options: RatingOptions) -> None:
    """Reject a table that repeats its scores for each value of a column that may name the judge.

    Each judge's row would count as an independent reply.
    """
    if options.layout or options.dimension_column:
        return
    score_columns = [table.roles[role] for role in ("a_prime", "length") if role in table.roles]
    if table.count_distinct(*score_columns) <= 0.75 * len(table.rows):
        dimensions = list(load_rubric(RUBRIC_NAME).dimensions)
        candidates = list_candidates(table, [*table.roles.values(), *options.selected_columns])
        unassigned = [column for column in candidates if not match_dimension(table, column, dimensions)]
        key_columns.check_no_unnamed_judge_column(table, keys, unassigned, table.roles["a_prime"])


def _join_model(
    model: str,
    rows: dict[Key, ScoreRow],
    ratings: Ratings,
    unscored_keys: list[Key],
    gamma: float | None,
    tables: Sequence[RoleTable],
) -> Replies:
    rating_indices = {key: index for index, key in enumerate(ratings.keys)}
    unlabelled_keys = [key for key in rows if key not in rating_indices]
    if len(unlabelled_keys) == len(rows):
        raise LatentwatchError(
            f"No score has labels with the same {', '.join(ratings.key_columns)}: the scores have "
            f"{unlabelled_keys[0]}, the labels {ratings.keys[0]}. "
            "Use one spelling, or select the key with --key."
        )
    joined = {
        rating_indices[key]: row
        for key, row in rows.items()
        if key in rating_indices and row.scores.a_prime is not None and row.scores.length
    }
    if not joined:
        raise LatentwatchError("No labelled reply has both an A′ and a length above 0.")
    frame = pd.DataFrame([row.scores for row in joined.values()], index=list(joined))
    frame = frame.astype(dict.fromkeys(columns.NUMERIC_ROLES, float))
    label_tables = [table for table in tables if not table.has_scores]
    frame = frame.join(_read_grouping_columns(joined, ratings, label_tables)).join(compute_consensus(ratings))
    unjoined = {"scores without labels": unlabelled_keys, "labels without scores": unscored_keys}
    left_out = {cause: len(keys) for cause, keys in unjoined.items()}
    left_out["no A′ or no length"] = len(rows) - len(unlabelled_keys) - len(joined)
    stop_columns = [
        row.table.roles.get("cut_off") or row.table.roles.get("stop_reason") for row in rows.values()
    ]
    return Replies(
        model=model or "Unnamed model",
        frame=frame.reset_index(drop=True),
        gamma=gamma,
        judges=list(ratings.judges),
        cut_off_rule=f"the column {stop_columns[0]}" if all(stop_columns) else None,
        left_out=left_out,
        sources=[table.path.name for table in tables],
        notes=[
            *(f"One of the {cause}: {', '.join(keys[0])}." for cause, keys in unjoined.items() if keys),
            *ratings.notes,
        ],
    )


def _read_grouping_columns(
    rows: dict[int, ScoreRow], ratings: Ratings, label_tables: Sequence[RoleTable]
) -> pd.DataFrame:
    """Return each reply's strategy, scenario and prompt, from its score row or else from its label row."""
    spellings, records = {name: name for name in STRATEGIES}, []
    for rating_index, row in rows.items():
        sources = [(row.table.roles, row.table.rows[row.row_index])]
        sources += [(table.roles, ratings.rows[rating_index]) for table in label_tables]
        strategy, scenario, prompt = (
            _get_first_text(cells.get(roles[role]) for roles, cells in sources if role in roles)
            for role in ("strategy", "scenario", "prompt")
        )
        prompt_id = _get_first_text(cells.get("prompt_id") for _, cells in sources)
        suffix = _STRATEGY_SUFFIX.search(prompt_id.lower())
        strategy = strategy.lower() or (suffix[1] if suffix else "")
        records.append((spellings.setdefault(normalise_label(strategy), strategy), scenario, prompt))
    return pd.DataFrame(records, index=list(rows), columns=["strategy", "scenario", "prompt"])


def _get_first_text(cells: Iterable[object]) -> str:
    return next(filter(None, map(format_cell, cells)), "")
