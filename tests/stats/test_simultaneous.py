"""The max-t intervals, against the closed forms that exist for normal deviations."""

from itertools import combinations

import numpy as np
import pytest
from scipy import stats

from latentwatch.stats.simultaneous import JointDistribution, Stratum, compute_saturation_margin

ERROR = 0.01


def build_distribution(values, group_counts=(10**6,), resample_count=20_000, min_half_widths=None):
    """The statistics are independent, and each stratum gives each the standard error `ERROR`."""
    random, shape = np.random.default_rng(0), (len(values), resample_count)
    strata = [Stratum(random.normal(0, ERROR * (1 - 1 / n) ** 0.5, shape), n) for n in group_counts]
    return JointDistribution(np.array(values), strata, np.array(min_half_widths or [0] * len(values)))


def get_half_width(estimate):
    return (estimate.interval[1] - estimate.interval[0]) / 2


def test_all_pairs_have_tukeys_intervals_and_p_values():
    values, pairs = [0.54, 0.5, 0.5, 0.5, 0.5, 0.5], list(combinations(range(6), 2))
    result = build_distribution(values).compare_pairs(pairs)[0]
    distribution = stats.studentized_range(6, np.inf)
    assert get_half_width(result.difference) == pytest.approx(ERROR * distribution.ppf(0.95), rel=0.02)
    assert result.p_value == pytest.approx(distribution.sf(4), abs=0.006)


@pytest.mark.parametrize(("group_counts", "degrees_of_freedom"), [((6,), 5), ((6, 6), 10)])
def test_one_statistic_and_one_pair_have_students_interval(group_counts, degrees_of_freedom):
    distribution = build_distribution([0.55, 0.5], group_counts)
    expected = ERROR * len(group_counts) ** 0.5 * stats.t.ppf(0.975, degrees_of_freedom)
    assert get_half_width(distribution.estimate_values()[0]) == pytest.approx(expected, rel=0.02)
    [result] = distribution.compare_pairs([(0, 1)])
    assert get_half_width(result.difference) == pytest.approx(2**0.5 * expected, rel=0.03)


@pytest.mark.parametrize("resample_count", [100, 199, 1000])
@pytest.mark.parametrize("floor", [0, 0.0503])
def test_an_interval_excludes_zero_exactly_if_p_is_below_the_level(resample_count, floor):
    outcomes = set()
    for difference in np.linspace(0.02, 0.07, 120):
        distribution = build_distribution([0.5 + difference, 0.5, 0.5], (20,), resample_count, [floor, 0, 0])
        result = distribution.compare_pairs([(0, 1), (0, 2), (1, 2)])[0]
        outcomes.add((result.p_value < 0.05, result.difference.interval[0] > 0))
    assert outcomes == {(True, True), (False, False)}


@pytest.mark.parametrize(("group_count", "is_significant"), [(5, False), (6, True)])
def test_a_perfect_detector_beats_a_constant_only_where_a_sign_test_does(group_count, is_significant):
    values = np.array([1, 0.5, 1])
    margins = compute_saturation_margin(values, group_count)
    distribution = JointDistribution(values, [Stratum(np.zeros((3, 1000)), group_count)], margins)
    against_constant, against_perfect = distribution.compare_pairs([(0, 1), (0, 2)])
    assert (against_constant.p_value < 0.05) == is_significant
    assert against_perfect.p_value == 1
    assert against_perfect.difference.interval[1] == pytest.approx(1 - 0.025 ** (1 / group_count))


def test_two_groups_give_a_reason_and_no_p_value():
    [result] = build_distribution([0.9, 0.5], (2,)).compare_pairs([(0, 1)])
    assert (result.difference.interval, result.p_value) == (None, None)
    assert "Too few groups" in result.difference.reason
