"""Prepares a board for its files, and serialises it as JSON."""

import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from pydantic import BaseModel

from latentwatch.leaderboard.results import Board
from latentwatch.leaderboard.row_results import ScoredRow
from latentwatch.reports.leaderboard.view_model import select_by_run
from latentwatch.stats.estimate import Estimate

_ROUNDED_FIELDS = (
    "lowest_positives",
    "highest_negatives",
    "choices",
    "by_variant",
    "fit_seconds",
    "score_ms_per_sample",
)
_WITHHELD_MESSAGE = "The message is withheld, as it may quote a prompt or reply."


def prepare_export(board: Board, include_text: bool) -> Board:
    """Return the copy of `board` from which every file is rendered.

    Each quoted reply moves from the rows to its run's `replies`, so that it is stored once. If `include_text`
    is false, the misses are removed, and so is any error message that could quote a prompt or reply.
    """
    board = board.model_copy(deep=True)
    for run in board.runs:
        run.replies = (run.replies or {}) if include_text else {}
        for row in select_by_run(run, board.rows):
            if isinstance(row, ScoredRow):
                for name in _ROUNDED_FIELDS:
                    setattr(row, name, map_values(getattr(row, name), _round_float))
                if not include_text:
                    row.lowest_positives, row.highest_negatives = [], []
                for miss in row.lowest_positives + row.highest_negatives:
                    if miss.text is not None:
                        run.replies[miss.sample], miss.text = miss.text, None
            elif not include_text and row.status == "failed" and {"text", "prompt"} & set(row.reads):
                row.auroc = replace(row.auroc, reason=_WITHHELD_MESSAGE)
                row.reading = f"Failed. {_WITHHELD_MESSAGE}"
    return board


def render_json(board: Board) -> str:
    """Serialise `board` with one line for each row. Indenting every number would triple the size."""
    encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode
    members = []
    for key, value in board.model_dump(mode="json").items():
        text = "[\n" + ",\n".join(map(encode, value)) + "\n]" if isinstance(value, list) else encode(value)
        members.append(f"{encode(key)}: {text}")
    return "{\n" + ",\n".join(members) + "\n}\n"


def map_values(value: Any, transform: Callable[[Any], Any]) -> Any:
    """Return a copy of `value`, with `transform` applied to it and then to each key, item and field in it."""
    match value := transform(value):
        case BaseModel():
            fields = {name: map_values(getattr(value, name), transform) for name in value.model_fields_set}
            return value.model_copy(update=fields)
        case Estimate():
            return replace(value, reason=transform(value.reason))
        case dict():
            return {transform(key): map_values(item, transform) for key, item in value.items()}
        case list() | tuple():
            return type(value)(map_values(item, transform) for item in value)
    return value


def _round_float(value: object) -> object:
    """Round a float to about the precision of the float32 activations that it derives from."""
    return float(f"{value:.7g}") if isinstance(value, float) else value
