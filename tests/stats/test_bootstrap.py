import numpy as np
import pytest
from scipy import stats

from latentwatch.stats.bootstrap import (
    BootstrapDistribution,
    compute_percentile_interval,
    compute_small_sample_widening,
    compute_zero_event_upper_bound,
    draw_group_weights,
    iterate_bayesian_weights,
    iterate_group_weights,
    iterate_pattern_weights,
    run_bootstrap,
)
from latentwatch.stats.estimate import Estimate


def test_resample_keeps_groups_intact_and_preserves_their_count():
    weights = draw_group_weights(["b", "a", "b", "c", "b"], 500, seed=0)
    assert (weights[:, [0, 0]] == weights[:, [2, 4]]).all()
    assert (weights[:, [0, 1, 3]].sum(1) == 3).all()
    assert weights.mean(0) == pytest.approx(1, abs=0.12)


def test_resamples_depend_on_the_seed_and_not_on_sample_order():
    groups = np.array(list("abcdefab"))
    assert (draw_group_weights(groups, 20, 1) == draw_group_weights(groups[::-1], 20, 1)[:, ::-1]).all()
    assert (draw_group_weights(groups, 20, 1) != draw_group_weights(groups, 20, 2)).any()


def test_widened_interval_of_a_mean_equals_students():
    values = np.random.default_rng(0).normal(size=8)
    means = draw_group_weights(np.arange(8), 20_000, 0) @ values / 8
    expected = stats.t.ppf(0.975, 7) * stats.sem(values)
    assert 1.96 * means.std() * compute_small_sample_widening(8) == pytest.approx(expected, rel=0.02)


def test_interval_is_the_central_95_percent_of_defined_resamples():
    assert compute_percentile_interval([*range(1001), np.nan]) == pytest.approx((25, 975))
    assert compute_percentile_interval([*range(80), *[np.nan] * 20]) is None


@pytest.mark.parametrize("groups", [3, 30, 1000])
def test_zero_event_upper_bound_is_the_exact_binomial_bound(groups):
    assert compute_zero_event_upper_bound(groups) == pytest.approx(
        stats.binomtest(0, groups).proportion_ci().high
    )


def estimate_mean(values, weight_chunks):
    distributions = run_bootstrap(lambda weights: {"mean": weights @ values / weights.sum(1)}, weight_chunks)
    return distributions["mean"].to_estimate()


def test_difference_of_distributions_is_paired_widened_and_clipped():
    first = BootstrapDistribution(0.5, np.linspace(0, 1, 1001), widening=2)
    assert (first - BootstrapDistribution(0.25, first.resamples - 0.25)).compute_interval() == pytest.approx(
        (0.25, 0.25)
    )
    assert first.compute_interval() == pytest.approx((-0.45, 1.45))
    assert first.to_estimate(limits=(0, 1)) == Estimate(0.5, (0, 1))


def test_strata_keep_their_sizes_in_every_resample():
    strata = np.arange(10) < 3
    weights = np.vstack(list(iterate_group_weights(np.arange(10), 50, strata)))
    assert weights.shape == (51, 10) and (weights[0] == 1).all()
    assert (weights[:, strata].sum(1) == 3).all() and (weights.sum(1) == 10).all()


def test_all_resampling_schemes_agree_on_the_interval_of_a_mean():
    patterns = (np.arange(400) < 100).astype(int)
    values, expected = np.array([0.0, 1.0]), stats.binomtest(100, 400).proportion_ci(method="wilson")
    for estimate in (
        estimate_mean(patterns, iterate_group_weights(np.arange(400), 2000)),
        estimate_mean(values, iterate_pattern_weights(patterns, 2000)),
        estimate_mean(values, iterate_pattern_weights(patterns, 2000, np.arange(400))),
        estimate_mean(values, iterate_bayesian_weights(np.eye(2)[patterns], 2000, 4)),
    ):
        assert estimate.value == 0.25 and estimate.interval == pytest.approx(tuple(expected), abs=0.01)
