"""Compares a submitted benchmark.json with the result of running its detectors again."""

from collections.abc import Iterator, Mapping

from latentwatch.leaderboard.suite.ranking import assign_ranks
from latentwatch.leaderboard.suite.results import Benchmark
from latentwatch.stats.simultaneous import SIGNIFICANCE_LEVEL

# Activations differ between machines in their last digits, which can reorder nearly equal scores.
SCORE_TOLERANCE = 0.002
CELL_TOLERANCE = 0.01
_TOLERANCES = {"score": SCORE_TOLERANCE, "difference": 2 * SCORE_TOLERANCE, "p_value": 0.05}
# Durations depend on the machine, and the other keys follow from values that may differ within a tolerance.
_UNCOMPARED_KEYS = {"fit_seconds", "score_ms_per_sample", "rank", "rank_ci", "tier", "worst_cell", "unscored"}


def list_discrepancies(submitted: Benchmark, actual: Benchmark) -> list[str]:
    """Return a sentence for each value of `submitted` that `actual` does not reproduce."""
    expected_names, names = ({row.name for row in each.detectors} for each in (submitted, actual))
    if expected_names != names:
        return [f"Only one of the submission and this run has {', '.join(sorted(expected_names ^ names))}."]
    if (len(submitted.detectors), len(submitted.comparisons)) != (len(names), len(actual.comparisons)):
        return ["The submission must have each detector and each pair of detectors exactly once."]
    messages = list(_compare_values("", _select_values(submitted), _select_values(actual), CELL_TOLERANCE))
    scores = [row.score.value or 0 for row in submitted.detectors if row.role != "prompt"]
    if scores != sorted(scores, key=lambda score: -round(score, 12)):
        messages.append("The detectors are not in the order of their scores.")
    for row, ranked in zip(
        submitted.detectors, assign_ranks(submitted.detectors, submitted.comparisons), strict=True
    ):
        if row != ranked or row.auroc.get(row.worst_cell) != min(row.auroc.values(), default=None):
            messages.append(
                f"The rank, tier or worst cell of {row.name} does not follow from the submission."
            )
    for pair in submitted.comparisons:
        low, high = pair.difference.interval or (0, 0)
        if (pair.p_value is not None and pair.p_value < SIGNIFICANCE_LEVEL) == (low <= 0 <= high):
            messages.append(f"The p-value of {pair.first} minus {pair.second} contradicts its interval.")
    return messages


def _select_values(benchmark: Benchmark) -> dict[str, object]:
    # Nearly equal detectors can change order, so each pair is oriented by name.
    pairs = [pair if pair.first < pair.second else pair.reverse() for pair in benchmark.comparisons]
    return {
        **benchmark.model_dump(mode="json", include={"suite", "resolvable_difference"}),
        "cells": {cell.name: cell.model_dump(mode="json") for cell in benchmark.cells},
        "detectors": {
            row.name: {k: v for k, v in row.model_dump(mode="json").items() if k not in _UNCOMPARED_KEYS}
            | {"unscored": ", ".join(sorted(row.unscored))}
            for row in benchmark.detectors
        },
        "comparisons": {f"{pair.first} minus {pair.second}": pair.model_dump(mode="json") for pair in pairs},
    }


def _compare_values(path: str, submitted: object, actual: object, tolerance: float) -> Iterator[str]:
    if isinstance(submitted, list) and isinstance(actual, list):
        submitted, actual = dict(enumerate(submitted)), dict(enumerate(actual))
    if isinstance(submitted, Mapping) and isinstance(actual, Mapping):
        for key in dict.fromkeys([*actual, *submitted]):
            key_tolerance = _TOLERANCES.get(key, tolerance)
            yield from _compare_values(f"{path}/{key}", submitted.get(key), actual.get(key), key_tolerance)
        return
    is_close = (
        isinstance(submitted, float) and isinstance(actual, float) and abs(submitted - actual) <= tolerance
    )
    if not is_close and submitted != actual:
        yield f"{path[1:]}: the submission has {submitted!r}, and this run has {actual!r}."
