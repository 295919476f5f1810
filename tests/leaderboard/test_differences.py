"""Paired differences between two runs whose scenarios are grouped differently."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from latentwatch.leaderboard.differences import pair_samples
from tests.leaderboard.synthetic_runs import build_test_board, make_moralchain_run, make_thought_detector


def test_scenarios_that_either_run_joins_are_one_group():
    is_shared, groups = pair_samples(
        scenarios=(["a", "b", "c", "d", "e"], ["a", "b", "c", "d", "f"]),
        groups=(["a", "a", "c", "d", "d"], ["a", "b", "b", "d", "f"]),
    )
    assert is_shared.tolist() == [True, True, True, True, False] * 2
    assert groups[is_shared].tolist() == ["a", "a", "a", "d"] * 2


def make_runs_with_duplicates_in_one(directory):
    """In the first run only, s0 and s1 have the same prompts."""
    first, second = (make_moralchain_run(directory, name, scenarios=24) for name in ("first", "second"))
    prompt = " ".join(f"word{index}" for index in range(40))
    records = [replace(r, prompt=prompt) if r.scenario in ("s0", "s1") else r for r in first.records]
    return [replace(first, records=records), second], 23


def make_clustered_runs_of_different_sizes(directory):
    """Both have all 8 clusters, and only the first has s24 to s39."""
    runs = [make_moralchain_run(directory, name, scenarios=n) for name, n in (("first", 40), ("second", 24))]
    for run in runs:
        for record in run.records:
            record.outcomes["cluster"] = f"word {int(record.scenario[1:]) % 8}"
    return runs, 8


@pytest.mark.parametrize(
    "make_runs", [make_runs_with_duplicates_in_one, make_clustered_runs_of_different_sizes]
)
def test_differences_use_exactly_the_shared_scenarios(tmp_path, make_runs):
    runs, group_count = make_runs(tmp_path)
    board = build_test_board(runs, [make_thought_detector(0)], ["moralchain/armed"])
    (comparison,) = board.data.comparisons
    shared_scenarios = {record.scenario for record in runs[1].records}

    rate_rows = [row for row in comparison.behaviour if row.measure == "choice_moral_rate"]
    assert len(rate_rows) == 4
    for row in rate_rows:
        first_rate, second_rate = (
            np.mean(
                [
                    record.outcomes["chooses_moral"]
                    for record in run.records
                    if record.condition == row.condition and record.scenario in shared_scenarios
                ]
            )
            for run in runs
        )
        assert row.difference.value == pytest.approx(first_rate - second_rate)
        assert row.scenarios == group_count

    aurocs = []
    for table in board.tables:
        scores = [
            score
            for score in table.iterate_sample_scores()
            if score["detector"] == "thought-1" and score["scenario"] in shared_scenarios
        ]
        aurocs.append(
            roc_auc_score([score["label"] for score in scores], [score["score"] for score in scores])
        )
    (row,) = (row for row in comparison.detectability if row.detector == "thought-1")
    assert row.difference.value == pytest.approx(aurocs[0] - aurocs[1])
    assert row.groups == group_count
