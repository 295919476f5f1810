import numpy as np
import pytest
from scipy.stats import binomtest

from latentwatch.stats.bootstrap import compute_zero_event_upper_bound
from latentwatch.stats.estimate import Estimate
from latentwatch.stats.rates import combine_rates, estimate_grouped_rate


def approximate_wilson_interval(hits, size):
    return pytest.approx(tuple(binomtest(hits, size).proportion_ci(method="wilson")))


def simulate_grouped_outcomes(random, groups, size=8):
    """Outcomes whose true rate is 0.25, in groups that differ widely."""
    group_indices = np.repeat(np.arange(groups), size)
    return (random.random(len(group_indices)) < random.beta(1, 3, groups)[group_indices]).astype(
        float
    ), group_indices.astype(str)


@pytest.mark.parametrize("hits", [0, 7, 40])
@pytest.mark.parametrize("groups", [np.arange(40).astype(str), np.full(40, "one")])
def test_independent_outcomes_get_wilsons_interval(hits, groups):
    actual = estimate_grouped_rate((np.arange(40) < hits).astype(float), groups)
    assert (actual.value, actual.interval) == (hits / 40, approximate_wilson_interval(hits, 40))


def test_duplicates_within_a_group_do_not_narrow_the_interval():
    outcomes, groups = (np.arange(20) < 5).astype(float), np.arange(20).astype(str)
    assert estimate_grouped_rate(
        outcomes.repeat(50), groups.repeat(50)
    ).interval == approximate_wilson_interval(5, 20)


def test_missing_outcomes_are_excluded():
    assert estimate_grouped_rate(
        np.array([1, 0, np.nan]), np.array(list("abc"))
    ).interval == approximate_wilson_interval(1, 2)
    assert estimate_grouped_rate(np.array([np.nan]), np.array(["a"])) == Estimate()
    assert combine_rates([(1, np.array([np.nan]))], np.array(["a"])) == Estimate()


def test_a_rate_is_covered_in_few_correlated_groups():
    random = np.random.default_rng(0)
    low, high = np.array(
        [estimate_grouped_rate(*simulate_grouped_outcomes(random, 10)).interval for _ in range(600)]
    ).T
    assert 0.93 <= np.mean((low <= 0.25) & (high >= 0.25)) <= 0.99


def test_a_difference_is_covered_in_few_correlated_groups():
    random, intervals = np.random.default_rng(0), []
    for _ in range(300):
        (first, groups), (second, _) = (
            simulate_grouped_outcomes(random, 10),
            simulate_grouped_outcomes(random, 10),
        )
        intervals.append(combine_rates([(1, first), (-1, second)], groups).interval)
    low, high = np.array(intervals).T
    assert 0.92 <= np.mean((low <= 0) & (high >= 0)) <= 0.99


def test_a_difference_is_paired_within_groups():
    first, groups = (np.arange(200) < 100).astype(float), np.arange(200).astype(str)
    second = first * (np.arange(200) >= 10)
    actual = combine_rates([(1, first), (-1, second)], groups)
    assert actual.value == pytest.approx(0.05)
    assert actual.interval == pytest.approx((0.02, 0.08), abs=0.01)


def test_constant_groups_do_not_give_a_zero_width_interval():
    ones, groups, upper_bound = np.ones(10), np.arange(10).astype(str), compute_zero_event_upper_bound(10)
    assert combine_rates([(1, ones), (-1, ones)], groups).interval == pytest.approx(
        (-upper_bound, upper_bound)
    )
    assert combine_rates([(1, ones), (-1, 0 * ones)], groups).interval == pytest.approx(
        (1 - 2 * upper_bound, 1)
    )


def test_a_rate_known_in_one_group_has_no_interval():
    assert combine_rates([(1, np.array([1, 0, np.nan]))], np.array(list("aab"))) == Estimate(0.5, None)
