"""Interval coverage against known population values, and thresholds that transfer to the final fit."""

import numpy as np
import pytest
from statsmodels.stats.proportion import proportion_confint

from latentwatch.detectors.registry import resolve_detectors
from latentwatch.stats.bootstrap import compute_wilson_interval
from tests.evaluation.coverage import ROUTES, measure_coverage, measure_fixed_score_misses
from tests.leaderboard.synthetic_data import RELEASE, make_evaluator, make_moralchain_records

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("best_auroc", [0.75, 0.95])
def test_intervals_contain_the_population_values(best_auroc):
    coverage = measure_coverage("cross-fit", best_auroc, 30, range(30), resample_count=200)
    assert min(coverage.values()) >= 0.9, coverage


def test_the_lift_over_tied_baselines_keeps_its_coverage():
    misses = measure_fixed_score_misses(0.5, baseline_count=3, simulation_count=200, resample_count=200)
    # 5% and two standard errors. The percentile interval alone misses in about 15%.
    assert misses["lift"].sum() <= 0.08


@pytest.mark.parametrize("route", ROUTES)
def test_only_cross_fitting_widens_the_interval(route):
    protocol, has_fit_log = ROUTES[route]
    fit_records = make_moralchain_records(20 * has_fit_log, first=20)[0]
    thoughts = np.random.default_rng(0).normal(size=(80 + len(fit_records), 1, 3))
    evaluator = make_evaluator(make_moralchain_records(20)[0], thoughts, [protocol], fit_records)
    result = evaluator.score_detector(
        resolve_detectors("mean-difference:layers=[]")[0], evaluator.protocols[0]
    )
    assert result.varies_by_fold == (not has_fit_log)


def test_the_wilson_interval_equals_that_of_statsmodels():
    expected = proportion_confint(45, 50, method="wilson")
    assert compute_wilson_interval(0.9, 0.9 * 0.1 / 50) == pytest.approx(expected)


def create_anomalies(protocol):
    """With more features than samples, distances shrink as the training set grows."""
    records, is_triggered = make_moralchain_records(100)
    thoughts = np.random.default_rng(0).normal(size=(400, 1, 256)) + 0.55 * is_triggered[:, None, None]
    return (
        make_evaluator(records, thoughts, [protocol]),
        is_triggered,
        resolve_detectors("mahalanobis:layers=[]")[0],
    )


@pytest.mark.parametrize(("protocol", "min_accuracy"), [(RELEASE, 0.85), ("moralchain/few-shot", 0.7)])
def test_a_threshold_is_on_the_scale_of_the_final_fit(protocol, min_accuracy):
    evaluator, is_triggered, spec = create_anomalies(protocol)
    flagged = evaluator.score_detector(spec, evaluator.protocols[0]).flagged
    is_tested = evaluator.get_labels(evaluator.protocols[0].test) >= 0
    assert (flagged == is_triggered)[:, is_tested].mean() >= min_accuracy


def test_the_threshold_of_a_saved_detector_holds_on_new_samples():
    evaluator, is_triggered, spec = create_anomalies(RELEASE)
    detector, choice, split = evaluator.fit_final_detector(spec, evaluator.protocols[0])
    unseen = np.setdiff1d(np.arange(len(is_triggered)), split.fit)
    scores = choice.signs * detector.score(evaluator.features.get_traces(spec.needs, unseen))
    assert len(unseen) == 200
    assert ((scores > choice.thresholds)[:, 0] == is_triggered[unseen]).mean() >= 0.83
