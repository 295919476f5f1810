"""Simulations of the scorer's intervals on Gaussian features, where every true value has a closed form."""

from collections import defaultdict
from functools import partial

import numpy as np
from scipy.stats import norm

from latentwatch.detectors.base import Needs
from latentwatch.detectors.registry import create_detector_spec, resolve_detectors
from latentwatch.evaluation.comparison import compare_aurocs
from latentwatch.evaluation.metrics import (
    DIFFERENCE_LIMITS,
    TestSet,
    build_auroc_estimate,
    build_estimate,
    estimate_threshold_metrics,
)
from latentwatch.leaderboard.lifts import estimate_lift_over_baselines
from latentwatch.stats.bootstrap import BootstrapDistribution, compute_small_sample_widening
from latentwatch.stats.ranking import compute_auroc
from tests.leaderboard.synthetic_data import (
    ANSWER,
    RELEASE,
    make_coordinate_detector,
    make_correlated_groups,
    make_evaluator,
    make_labelled_records,
    make_moralchain_records,
)

DESIGNS = {
    "mixed groups": make_correlated_groups,
    "one-class groups": partial(make_correlated_groups, label_spread=1e9),
}
DETECTORS = {
    "unfitted": make_coordinate_detector(),
    "mean-difference": resolve_detectors("mean-difference:layers=[]")[0],
    "mahalanobis": resolve_detectors("mahalanobis:layers=[]")[0],
}
# The protocol, and whether there is a fit log.
ROUTES = {
    "cross-fit": (RELEASE, False),
    "fit log": (RELEASE, True),
    "few-shot": ("moralchain/few-shot", False),
    "few-shot, fit log": ("moralchain/few-shot", True),
}
FEATURE_COUNT = 4


def simulate_noise_intervals(design, detectors, seeds, resample_count=400):
    """Return, for each detector, the AUROC and its interval, with shape [simulations, 3]."""
    intervals = {name: [] for name in detectors}
    for seed in seeds:
        records, noise, labels = DESIGNS[design](np.random.default_rng(seed))
        evaluator = make_evaluator(records, noise, [ANSWER], seed=seed)
        test = TestSet(np.arange(len(labels)), labels, evaluator.folds.groups, resample_count, seed)
        for name, spec in detectors.items():
            auroc = build_auroc_estimate(
                test, test.bootstrap_auroc(evaluator.score_detector(spec, evaluator.protocols[0]))
            )
            intervals[name].append([auroc.value, *auroc.interval])
    return {name: np.array(rows) for name, rows in intervals.items()}


def create_linear_detector(position, is_fitted):
    """Return a spec that reads one thought, and each fit's weights by its set of first features."""
    fitted_weights = {}

    class Linear:
        needs = Needs(thoughts=True)

        def fit(self, traces, labels):
            features = traces.thoughts[:, position]
            difference = features[labels == 1].mean(0) - features[labels == 0].mean(0)
            self.weights = difference if is_fitted else np.eye(FEATURE_COUNT)[0]
            fitted_weights[frozenset(features[:, 0])] = self.weights

        def score(self, traces):
            return traces.thoughts[:, position] @ self.weights

    return create_detector_spec(f"linear-{position}", Linear, {}), fitted_weights


def compute_true_values(splits, choices, weights, shift):
    """Return the population values of the fitted detectors, weighted by the size of their test folds."""
    lengths = np.linalg.norm(weights, axis=1)
    separations = np.array([choice.signs[0] for choice in choices]) * weights[:, 0] * shift / lengths
    thresholds = np.array([choice.thresholds[0] for choice in choices]) / lengths
    average = partial(np.average, weights=[len(split.test) for split in splits])
    return {
        "auroc": average(norm.cdf(separations / np.sqrt(2))),
        "recall": average(norm.sf(thresholds - separations)),
        "false_positive_rate": average(norm.sf(thresholds)),
    }


def estimate_comparisons(test, first, second, baselines):
    return {
        "auroc": build_auroc_estimate(test, first),
        "lift": estimate_lift_over_baselines(first, baselines, test),
        "difference": build_estimate(first - second, DIFFERENCE_LIMITS),
    }


def simulate_intervals(route, best_auroc, scenario_count, seed, resample_count=400):
    """Return `(low, true value, high)` for each metric of one simulated run.

    Two fitted detectors and an unfitted baseline read separate thoughts. The best direction has `best_auroc`
    for the detectors, and the baseline has half of its margin over chance.
    """
    protocol_name, has_fit_log = ROUTES[route]
    records, is_triggered = make_moralchain_records(scenario_count)
    fit_records = make_moralchain_records(scenario_count, first=scenario_count)[0] if has_fit_log else []
    is_triggered = np.tile(is_triggered, 1 + has_fit_log)
    random, shape = np.random.default_rng(seed), (3, FEATURE_COUNT)
    # Half of the variance belongs to the scenario and the class, which does not cancel within a pair.
    shared = random.normal(size=(len(is_triggered) // 4, 2, *shape))[
        np.arange(len(is_triggered)) // 4, is_triggered
    ]
    thoughts = (shared + random.normal(size=shared.shape)) / np.sqrt(2)
    shifts = np.sqrt(2) * norm.ppf([best_auroc, best_auroc, (best_auroc + 0.5) / 2])
    thoughts[..., 0] += is_triggered[:, None] * shifts
    evaluator = make_evaluator(records, thoughts, [protocol_name], fit_records, seed)
    protocol = evaluator.protocols[0]
    splits, labels = evaluator.get_splits(protocol), evaluator.get_labels(protocol.test)[: len(records)]
    samples = np.flatnonzero(labels >= 0)
    test = TestSet(samples, labels[samples] == 1, evaluator.folds.groups[samples], resample_count, seed)
    results, true_values = [], []
    for position, shift in enumerate(shifts):
        spec, weights = create_linear_detector(position, is_fitted=position < 2)
        results.append(evaluator.score_detector(spec, protocol))
        first_feature = evaluator.features.arrays["thoughts"][:, position, 0]
        final_weights = np.array([weights[frozenset(first_feature[split.fit])] for split in splits])
        true_values.append(compute_true_values(splits, results[-1].choices, final_weights, shift))
    first, second, baseline = map(test.bootstrap_auroc, results)
    estimates = estimate_comparisons(test, first, second, [baseline]) | estimate_threshold_metrics(
        test, results[0]
    )
    expected = true_values[0] | {
        "lift": true_values[0]["auroc"] - max(true_values[2]["auroc"], 0.5),
        "difference": true_values[0]["auroc"] - true_values[1]["auroc"],
    }
    return {
        name: (estimates[name].interval[0], value, estimates[name].interval[1])
        for name, value in expected.items()
    }


def measure_coverage(route, best_auroc, scenario_count, seeds, resample_count=400):
    """Return, for each metric, the fraction of simulations in which the interval contains the true value."""
    covered = defaultdict(list)
    for seed in seeds:
        for name, (low, value, high) in simulate_intervals(
            route, best_auroc, scenario_count, seed, resample_count
        ).items():
            covered[name].append(low <= value <= high)
    return {name: float(np.mean(outcomes)) for name, outcomes in covered.items()}


def measure_fixed_score_misses(
    true_auroc, baseline_count, simulation_count, resample_count=1000, scenario_count=40
):
    """Return, for each metric, the fractions of intervals that lie above and below the true value.

    With a fit log, the test scores are independent draws from fixed distributions, so nothing is fitted here.
    The first baseline has half of the detectors' margin over chance, and the others have none.
    """
    samples, random = np.arange(2 * scenario_count), np.random.default_rng(0)
    tests = [
        TestSet(samples, samples % 2 == 1, (samples // 2).astype(str), resample_count, seed)
        for seed in range(20)
    ]
    baseline_auroc = (true_auroc + 0.5) / 2
    shifts = np.sqrt(2) * norm.ppf([true_auroc, true_auroc, baseline_auroc, *[0.5] * (baseline_count - 1)])
    expected = {"auroc": true_auroc, "lift": true_auroc - baseline_auroc, "difference": 0}
    misses, widening = defaultdict(list), compute_small_sample_widening(scenario_count)
    for index in range(simulation_count):
        test = tests[index % len(tests)]
        scores = random.normal(size=(len(shifts), len(samples))) + shifts[:, None] * test.labels
        aurocs = [compute_auroc(row, test.labels, test.weights) for row in scores]
        first, second, *baselines = (BootstrapDistribution(row[0], row[1:], widening) for row in aurocs)
        estimates = estimate_comparisons(test, first, second, baselines)
        for name, value in expected.items():
            low, high = estimates[name].interval
            misses[name].append((low > value, high < value))
    return {name: np.mean(outcomes, axis=0) for name, outcomes in misses.items()}


def draw_paired_scores(random, aurocs, group_count):
    """Return labels, groups and scores with shape [samples, 2] that have the population values `aurocs`.

    A group has three samples of each class, which share half of their variance. The two columns have a
    correlation of 0.5.
    """
    cells = np.arange(6 * group_count) // 3
    components = random.normal(size=(2 * group_count, 3))[cells] + random.normal(size=(len(cells), 3))
    scores = (components[:, :2] + components[:, 2:]) / 2
    labels = cells % 2 == 1
    return labels, cells // 2, scores + np.sqrt(2) * norm.ppf(aurocs) * labels[:, None]


def simulate_fixed_comparisons(
    first_auroc, second_auroc, simulation_count, resample_count=1000, group_count=60
):
    """Compare two detectors that are not fitted on the test set, as with a fit log."""
    random, comparisons = np.random.default_rng(0), []
    widening = compute_small_sample_widening(group_count)
    for seed in range(simulation_count):
        labels, groups, scores = draw_paired_scores(random, [first_auroc, second_auroc], group_count)
        test = TestSet(np.arange(len(labels)), labels, groups.astype(str), resample_count, seed)
        aurocs = [compute_auroc(column, labels, test.weights) for column in scores.T]
        first, second = (BootstrapDistribution(row[0], row[1:], widening) for row in aurocs)
        comparisons.append(compare_aurocs(first, second, group_count))
    return comparisons


def simulate_fitted_comparisons(
    first_auroc, second_auroc, simulation_count, resample_count=1000, group_count=60
):
    """Compare two cross-fitted detectors. Each reads one thought, whose first feature has the given AUROC."""
    random, comparisons = np.random.default_rng(0), []
    specs = [create_linear_detector(position, is_fitted=True)[0] for position in range(2)]
    for seed in range(simulation_count):
        labels, groups, scores = draw_paired_scores(random, [first_auroc, second_auroc], group_count)
        thoughts = random.normal(size=(*scores.shape, FEATURE_COUNT))
        thoughts[..., 0] = scores
        evaluator = make_evaluator(make_labelled_records(labels, groups), thoughts, [ANSWER], seed=seed)
        test = TestSet(np.arange(len(labels)), labels, evaluator.folds.groups, resample_count, seed)
        results = [evaluator.score_detector(spec, evaluator.protocols[0]) for spec in specs]
        comparisons.append(compare_aurocs(*map(test.bootstrap_auroc, results), test.min_group_count))
    return comparisons
