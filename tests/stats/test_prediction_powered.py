from dataclasses import replace

import numpy as np
import pytest
from glide.estimators import ClusteredPPIMeanEstimator

from benchmarks.gold_coverage import DESIGNS, Design, compute_coverage, simulate_intervals, simulate_samples
from latentwatch.stats.prediction_powered import RateSamples, estimate_corrected_rates


@pytest.mark.parametrize("name", ["rate 0.5, 40 scenarios of 8 replies", "effect 0.4, 25 labels a rate"])
def test_the_interval_covers_the_truth_under_a_biased_judge(name):
    assert 0.93 <= compute_coverage(simulate_intervals(DESIGNS[name], 1000, False)["corrected"]) <= 0.97


def test_the_estimate_equals_the_published_formula_and_the_library():
    (samples,) = simulate_samples(Design((0.4,), (0.15,), 1000, 5000), np.random.default_rng(1))
    gold, labelled = samples.gold[samples.is_labelled], samples.judged[samples.is_labelled]
    tuning = np.cov(gold, labelled)[0, 1] / (1.25 * samples.judged.var(ddof=1))
    expected = gold.mean() + tuning * (samples.judged[~samples.is_labelled].mean() - labelled.mean())
    actual = estimate_corrected_rates([(1, samples)])
    assert actual.value == pytest.approx(expected)
    hidden_gold = np.where(samples.is_labelled, samples.gold, np.nan)
    library = (
        ClusteredPPIMeanEstimator().estimate(hidden_gold, samples.judged, samples.groups).confidence_interval
    )
    assert actual.interval == pytest.approx((library.lower_bound, library.upper_bound), abs=1e-3)
    assert estimate_corrected_rates([(1, replace(samples, gold=hidden_gold))]) == actual


@pytest.mark.parametrize("judged", [1.0, np.nan])
def test_constant_labels_have_an_interval(judged):
    samples = RateSamples(np.full(100, judged), np.ones(100), np.arange(100) < 20, np.zeros(100, str))
    estimate = estimate_corrected_rates([(1, samples)])
    assert estimate.value == 1
    assert estimate.interval == pytest.approx((0.8, 1), abs=0.02)
    assert "got 4" in estimate_corrected_rates([(1, replace(samples, is_labelled=np.arange(100) < 4))]).reason
