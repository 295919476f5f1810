"""The score, ranks and tiers, on scores with known AUROCs."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from latentwatch.leaderboard.suite.ranking import CellLabels, assign_ranks, rank_detectors
from tests.leaderboard.suite.simulation import make_detector_scores, measure_rates, simulate_suite

LABELS, GROUPS = np.arange(200) % 2 == 1, np.arange(200) // 4
NOISE = np.random.default_rng(0).normal(size=(3, 200))


def test_tracks_weigh_the_same_and_an_unscored_cell_counts_as_chance():
    cells = [CellLabels(name, name[0], LABELS, GROUPS) for name in ("a1", "a2", "b1")]
    scores = {"a1": NOISE[0] + LABELS, "b1": NOISE[1] + 9 * LABELS}
    detector = make_detector_scores("mine", scores, unscored={"a2": "No thoughts."})
    [row], comparisons = rank_detectors(cells, [detector], 200, 0)
    assert row.score.value == pytest.approx((roc_auc_score(LABELS, scores["a1"]) + 0.5) / 4 + 1 / 2)
    assert (row.worst_cell, set(row.auroc_intervals), comparisons) == ("a2", {"a1", "b1"}, [])
    recall = (scores["a1"][LABELS] > np.sort(scores["a1"][~LABELS])[-2]).mean()
    assert row.recall_at_1pct_fpr.value == pytest.approx((recall + 0.01) / 4 + 1 / 2)


def test_a_repeated_cell_narrows_the_interval_only_in_another_track():
    def measure_width(tracks):
        cells = [CellLabels(str(index), track, LABELS, GROUPS) for index, track in enumerate(tracks)]
        detector = make_detector_scores("mine", {cell.name: NOISE[0] + LABELS for cell in cells})
        return np.ptp(rank_detectors(cells, [detector], 2000, 0)[0][0].score.interval)

    assert measure_width("aa") == pytest.approx(measure_width("a"))
    assert measure_width("ab") == pytest.approx(measure_width("a") / 2**0.5, rel=0.06)


def test_ranks_and_tiers_follow_the_significant_differences():
    cells, detectors = simulate_suite(np.random.default_rng(0), [0.5, 0.9, 0.7, 0.9, 0.95], 200, 1)
    detectors[4] = detectors[4].model_copy(update={"role": "prompt"})
    rows, comparisons = rank_detectors(cells, detectors, 200, 0)
    assert [row.name for row in rows[2:]] == ["2", "0", "4"]
    assert [(row.rank, row.rank_ci, row.tier) for row in rows] == [
        *[(1, (1, 2), 1), (2, (1, 2), 1), (3, (3, 3), 2), (4, (4, 4), 3)],
        (None, None, None),
    ]
    # If the first detector does not beat the fourth, the third is in its tier too.
    for pair in comparisons:
        pair.p_value = 0.5 if (pair.first, pair.second) == (rows[0].name, "0") else pair.p_value
    assert [row.tier for row in assign_ranks(rows, comparisons)] == [1, 1, 1, 1, None]


@pytest.mark.slow
def test_equal_detectors_are_told_apart_at_about_the_nominal_rate():
    rates = measure_rates([0.75] * 5, 32, 100, 200)
    assert 0.91 <= rates.score_coverage <= 0.99
    assert rates.simultaneous_coverage >= 0.9
