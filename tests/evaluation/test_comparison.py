"""The size and power of the paired test of two AUROCs, on seeded simulations with correlated groups."""

import numpy as np
import pytest

from latentwatch.evaluation.comparison import compare_aurocs
from latentwatch.stats.bootstrap import BootstrapDistribution
from tests.evaluation.coverage import simulate_fitted_comparisons, simulate_fixed_comparisons


def get_rejection_rate(comparisons):
    return np.mean([comparison.p_value < 0.05 for comparison in comparisons])


@pytest.mark.parametrize("true_auroc", [0.5, 0.8, 0.98])
def test_equal_aurocs_are_rejected_at_no_more_than_the_nominal_rate(true_auroc):
    comparisons = simulate_fixed_comparisons(true_auroc, true_auroc, 300, resample_count=200)
    assert get_rejection_rate(comparisons) <= 0.075  # 5% and two standard errors


def test_a_difference_of_one_tenth_is_detected_and_covered():
    comparisons = simulate_fixed_comparisons(0.85, 0.75, 200, resample_count=200)
    assert get_rejection_rate(comparisons) >= 0.8
    assert np.mean([low <= 0.1 <= high for low, high in (c.interval for c in comparisons)]) >= 0.9


def test_the_p_value_agrees_with_the_interval():
    comparisons = simulate_fixed_comparisons(0.8, 0.75, 100)
    excludes_zero = [not low <= 0 <= high for low, high in (c.interval for c in comparisons)]
    assert [comparison.p_value < 0.05 for comparison in comparisons] == excludes_zero
    assert 10 < sum(excludes_zero) < 90


@pytest.mark.parametrize("resample_count", [100, 199, 1000])
def test_the_p_value_agrees_with_the_interval_for_every_count_of_opposite_resamples(resample_count):
    second = BootstrapDistribution(0.6, np.full(resample_count, 0.6))
    for opposite_count in range(30):
        first = BootstrapDistribution(0.7, np.where(np.arange(resample_count) < opposite_count, 0.59, 0.7))
        forward, backward = compare_aurocs(first, second, 60), compare_aurocs(second, first, 60)
        assert forward.p_value == pytest.approx(2 * (opposite_count + 1) / (resample_count + 1))
        assert (forward.p_value < 0.05) == (forward.interval[0] > 0) == (backward.interval[1] < 0)


@pytest.mark.slow
def test_cross_fitted_detectors_keep_the_nominal_rate_and_have_power():
    assert get_rejection_rate(simulate_fitted_comparisons(0.75, 0.75, 60, resample_count=200)) <= 0.1
    assert get_rejection_rate(simulate_fitted_comparisons(0.9, 0.6, 20, resample_count=200)) >= 0.8


def make_constant_auroc(value):
    return BootstrapDistribution(value, np.full(1000, value))


@pytest.mark.parametrize(("group_count", "expected"), [(3, 0.25), (5, 0.0625), (30, 2 / 1001)])
def test_a_perfect_detector_against_a_constant_has_the_p_value_of_a_sign_test(group_count, expected):
    forward = compare_aurocs(make_constant_auroc(1), make_constant_auroc(0.5), group_count)
    backward = compare_aurocs(make_constant_auroc(0.5), make_constant_auroc(1), group_count)
    assert forward.p_value == backward.p_value == pytest.approx(expected)
    assert (forward.interval[0] > 0) == (expected < 0.05)
    assert backward.interval == pytest.approx((-forward.interval[1], -forward.interval[0]))


@pytest.mark.parametrize("value", [0, 1])
def test_two_extreme_aurocs_do_not_prove_equality(value):
    comparison = compare_aurocs(make_constant_auroc(value), make_constant_auroc(value), 30)
    margin = 1 - 0.025 ** (1 / 30)
    assert (comparison.p_value, comparison.interval) == (1, pytest.approx((-margin, margin)))


def test_too_few_groups_give_a_reason_and_no_p_value():
    comparison = compare_aurocs(
        BootstrapDistribution(1, np.full(100, np.nan)), BootstrapDistribution(0.5, np.full(100, np.nan)), 2
    )
    assert (comparison.value, comparison.interval, comparison.p_value) == (0.5, None, None)
    assert "Too few groups" in repr(comparison)
