import math

import numpy as np
import pytest
from scipy import stats

from latentwatch.stats.permutation import compute_permutation_p_value, count_matched_pairs


def test_one_stratum_approaches_the_exact_mann_whitney_p():
    scores, labels = np.random.default_rng(1).normal(size=14), np.arange(14) < 6
    scores[labels] += 1
    exact = stats.mannwhitneyu(scores[labels], scores[~labels], method="exact").pvalue
    assert compute_permutation_p_value(scores, labels, np.zeros(14, int), 20_000) == pytest.approx(
        exact, abs=0.01
    )


def test_confounding_by_strata_is_rejected_at_the_nominal_rate():
    random = np.random.default_rng(0)
    strata = np.tile(np.arange(4), 20)
    actual = pooled = 0
    for seed in range(200):
        labels = random.random(80) < 0.1 + 0.25 * strata
        scores = 5 * strata + random.normal(size=80)
        actual += compute_permutation_p_value(scores, labels, strata, 199, seed) <= 0.05
        pooled += stats.mannwhitneyu(scores[labels], scores[~labels]).pvalue <= 0.05
    assert 2 <= actual <= 18
    assert pooled > 190


def test_an_effect_within_strata_is_found_in_either_direction():
    strata, labels = np.repeat(np.arange(20), 2), np.arange(40) % 2 == 0
    for sign in (1, -1):
        assert compute_permutation_p_value(100.0 * strata + sign * labels, labels, strata, 999) == 0.001


def test_single_class_strata_give_no_p_value():
    labels, strata = np.array([True, True, False, False]), np.array([0, 0, 1, 1])
    assert math.isnan(compute_permutation_p_value(np.arange(4.0), labels, strata, 99))
    assert count_matched_pairs(labels, strata) == 0
    assert count_matched_pairs(labels, np.array([0, 0, 0, 1])) == 1
