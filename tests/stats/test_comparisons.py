import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.multitest import multipletests

from latentwatch.stats.comparisons import (
    apply_holm_correction,
    compare_groups,
    compute_cohens_d,
    compute_pearson_correlation,
    get_untestable_reason,
    run_mann_whitney_test,
    run_shapiro_wilk_test,
)


@pytest.mark.parametrize(
    ("sizes", "reason"),
    [
        ([2, 2], None),
        ([5, 0, 2], None),
        ([29, 1, 1], "too few"),
        ([30, 5, 1], "too few"),
        ([0, 0], "too few"),
        ([1, 0], "too few"),
        ([61, 0, 0], "single class"),
    ],
)
def test_untestable_reason_depends_on_group_sizes(sizes, reason):
    assert get_untestable_reason(sizes) == reason


def test_three_group_statistics_match_their_formulas():
    result = compare_groups([np.array([1.0, 2]), np.array([3.0, 4]), np.array([5.0, 6])])
    assert result.kruskal_h == pytest.approx(32 / 7)
    assert result.p == result.kruskal_p == pytest.approx(math.exp(-16 / 7))
    assert result.eta_squared_rank == pytest.approx((32 / 7 - 2) / 3)
    assert result.eta_squared_anova == pytest.approx(16 / 17.5)


def test_two_groups_take_the_exact_mann_whitney_p():
    low, high = np.array([1.0, 2, 3]), np.array([4.0, 5, 6])
    assert compare_groups([low, high]).p == pytest.approx(2 / 20)
    assert run_mann_whitney_test(high, low)[0] == 9


def test_the_variance_ratio_is_that_of_a_one_way_anova():
    random = np.random.default_rng(0)
    groups = [random.normal(shift, size=size) for shift, size in [(0, 9), (1, 20), (3, 4)]]
    f = stats.f_oneway(*groups).statistic
    assert compare_groups(groups).eta_squared_anova == pytest.approx(2 * f / (2 * f + 30))


def test_constant_values_are_undefined_and_raise_nothing():
    same = np.full(4, 0.1)
    assert math.isnan(compare_groups([same, same]).p)
    assert math.isnan(run_shapiro_wilk_test(same)[1])
    assert math.isnan(compute_pearson_correlation(same, np.arange(4.0))[0])
    assert math.isnan(compute_cohens_d(np.repeat([0.1, 0.7], 3), np.arange(6) < 3, np.ones(6)))


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.integers(0, 10**6))
def test_weighted_d_is_the_d_of_the_repeated_values(seed):
    random = np.random.default_rng(seed)
    values, first = 1e6 + random.normal(size=12), np.arange(12) < 5
    weights = random.integers(1, 4, size=(3, 12))
    for counts, d in zip(weights, compute_cohens_d(values, first, weights.astype(float)), strict=True):
        a, b = np.repeat(values[first], counts[first]), np.repeat(values[~first], counts[~first])
        assert d == pytest.approx(stats.ttest_ind(a, b).statistic * math.sqrt(1 / len(a) + 1 / len(b)))


@pytest.mark.parametrize("p_values", [[0.04, 0.01, 0.03], [0.9, 0.002, 0.6, 0.002, 0.04], [0.2]])
def test_holm_equals_statsmodels(p_values):
    assert apply_holm_correction(p_values) == pytest.approx(multipletests(p_values, method="holm")[1])
