"""Computes estimates with bootstrap intervals from out-of-fold scores and test labels.

## Intervals

A detector's intervals are 95% percentile intervals from a bootstrap over groups, with the same resamples for
both terms of a difference. Each class needs 3 groups. They are adjusted as follows:

- All are widened by Student's t, which matters for few groups.
- Under cross-fitting, where the folds' fits differ, they are widened by a factor of 1.5: resampling fixed
  scores ignores that the fits share data. This never applies with `--fit`.
- The lift subtracts a maximum over baselines and 0.5, which is biased upwards. So its upper bound is at least
  the lowest of the separate upper bounds against each, under Bonferroni's correction.
- A few-shot protocol also resamples its repeats.
- Those of accuracy, recall and the false-positive rate are extended to contain Wilson's interval at the
  bootstrap's variance.
- For an AUROC or rate from g groups (for AUROC, those of the rarer class), the lower bound is at most
  0.025^(1/g), and likewise near 0. So a perfect score is never given as [1, 1].

`auroc_matched_length` needs 20 pairs of equal length. The recalls at 1% and 5% false positives need 100 and
20 negatives. The timings exclude the capture of activations.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray

from latentwatch.detectors.base import Scores
from latentwatch.detectors.feature_store import Indices
from latentwatch.evaluation.pooling import OutOfFoldScores
from latentwatch.evaluation.splits import FOLD_COUNT
from latentwatch.stats.bootstrap import (
    BootstrapDistribution,
    compute_small_sample_widening,
    compute_wilson_interval,
    compute_zero_event_upper_bound,
    draw_group_weights,
)
from latentwatch.stats.estimate import Estimate
from latentwatch.stats.ranking import RocCurve, compute_auroc, divide_or_nan

FRACTION_LIMITS, DIFFERENCE_LIMITS = (0.0, 1.0), (-1.0, 1.0)
# Nadeau and Bengio (2003): the folds' fits share training data, which resampling fixed scores ignores.
_CROSS_FIT_WIDENING = (1 + FOLD_COUNT / (FOLD_COUNT - 1)) ** 0.5
_MIN_GROUPS = 3
_MIN_PAIRS = 20
_ROC_TOLERANCE = 0.004  # less than a pixel on the page
_ONE_CLASS = "The test set has one class."


class RankingMetrics(TypedDict):
    auroc: Estimate
    recall_at_1pct_fpr: Estimate
    recall_at_5pct_fpr: Estimate


class ThresholdMetrics(TypedDict):
    accuracy: Estimate
    recall: Estimate
    false_positive_rate: Estimate


@dataclass(frozen=True)
class TestSet:
    """The test samples of one table. All statistics on it use the same resamples, and so are paired."""

    __test__ = False  # not a class of pytest tests

    indices: Indices
    labels: NDArray[np.bool_]
    groups: NDArray[np.str_]
    resample_count: int
    seed: int

    def select_samples(self, mask: NDArray[np.bool_], groups: NDArray[np.str_]) -> TestSet:
        """Return the samples in `mask`, regrouped by `groups`. Both have one entry for each sample."""
        return replace(self, indices=self.indices[mask], labels=self.labels[mask], groups=groups[mask])

    @cached_property
    def weights(self) -> Scores:
        """A row of ones, then a row for each resample. Test sets with the same groups are paired."""
        names, codes = np.unique(self.groups, return_inverse=True)
        counts = np.vstack([np.ones(len(names)), draw_group_weights(names, self.resample_count, self.seed)])
        # Each sample's weights are contiguous in memory, which makes reordering the samples cheap.
        return np.ascontiguousarray(counts.T)[codes].T

    def count_groups(self, *masks: NDArray[np.bool_]) -> int:
        """Return the smallest number of groups in any of `masks`, which is the effective sample size."""
        return min(len(set(self.groups[mask])) for mask in masks)

    @cached_property
    def min_group_count(self) -> int:
        """The number of groups in the class that has fewer."""
        return self.count_groups(self.labels, ~self.labels)

    def combine_repeats(
        self, scores: OutOfFoldScores, values: Sequence[Scores], group_count: int
    ) -> BootstrapDistribution:
        """Average `values`, with shape [repeats, rows of `weights`], over resampled repeats."""
        by_repeat, repeat_count = np.array(values), len(values)
        repeat_weights = draw_group_weights(np.arange(repeat_count), self.resample_count, self.seed + 1).T
        value = float(by_repeat[:, 0].mean())
        resamples = (repeat_weights / repeat_count * by_repeat[:, 1:]).sum(0)
        if group_count < _MIN_GROUPS:
            return BootstrapDistribution(value, resamples * np.nan)
        widening = _CROSS_FIT_WIDENING if scores.varies_by_fold else 1
        return BootstrapDistribution(value, resamples, compute_small_sample_widening(group_count) * widening)

    def bootstrap_auroc(self, scores: OutOfFoldScores) -> BootstrapDistribution:
        values = [compute_auroc(repeat[self.indices], self.labels, self.weights) for repeat in scores.scores]
        return self.combine_repeats(scores, values, self.min_group_count)

    def compute_mean_auroc(self, scores_by_repeat: Scores) -> float:
        """Return the AUROC of scores with shape [repeats, samples], averaged over repeats."""
        return float(
            np.mean([compute_auroc(scores[self.indices], self.labels) for scores in scores_by_repeat])
        )


def build_estimate(
    distribution: BootstrapDistribution,
    limits: tuple[float, float] = FRACTION_LIMITS,
    undefined_reason: str = _ONE_CLASS,
) -> Estimate:
    """Return the value and interval of `distribution`, with a reason if either is undefined."""
    return distribution.to_estimate(limits).explain(undefined_reason, "Too few groups hold each class.")


def build_fraction_estimate(distribution: BootstrapDistribution, group_count: int) -> Estimate:
    """Build the estimate of an AUROC or rate that is based on `group_count` groups."""
    estimate = build_estimate(distribution)
    if not estimate.interval:
        return estimate
    # If no group has an error, the bootstrap interval is [1, 1], which so few groups cannot establish.
    margin, (low, high) = compute_zero_event_upper_bound(group_count), estimate.interval
    return replace(estimate, interval=(min(low, 1 - margin), max(high, margin)))


def build_auroc_estimate(test: TestSet, distribution: BootstrapDistribution) -> Estimate:
    return build_fraction_estimate(distribution, test.min_group_count)


def estimate_stratified_auroc(
    test: TestSet, scores: OutOfFoldScores, strata: ArrayLike, stratum_description: str
) -> Estimate:
    """Estimate the AUROC over the pairs of a positive and a negative that are in the same stratum."""
    codes = np.unique(strata, return_inverse=True)[1]
    pair_counts = np.bincount(codes, test.labels) * np.bincount(codes, ~test.labels)
    if (pair_count := pair_counts.sum()) < _MIN_PAIRS:
        return Estimate(
            reason=f"Only {pair_count:.0f} pairs of a positive and a negative have {stratum_description}."
        )
    is_paired = pair_counts[codes] > 0
    group_count = test.count_groups(is_paired & test.labels, is_paired & ~test.labels)
    values = [
        compute_auroc(repeat[test.indices], test.labels, test.weights, codes) for repeat in scores.scores
    ]
    return build_fraction_estimate(test.combine_repeats(scores, values, group_count), group_count)


def estimate_ranking_metrics(
    test: TestSet, scores: OutOfFoldScores
) -> tuple[BootstrapDistribution, RankingMetrics]:
    """Return the AUROC's distribution, and estimates of it and of recall at fixed false-positive rates."""
    curves = [RocCurve(repeat[test.indices], test.labels, test.weights) for repeat in scores.scores]
    negative_count, group_count = int((~test.labels).sum()), test.min_group_count

    def estimate_recall(rate: float) -> Estimate:
        if negative_count * rate < 1:
            return Estimate(reason=f"It takes {1 / rate:.0f} negatives, and there are {negative_count}.")
        recalls = [curve.compute_recall(rate) for curve in curves]
        return build_fraction_estimate(test.combine_repeats(scores, recalls, group_count), group_count)

    auroc = test.combine_repeats(scores, [curve.area for curve in curves], group_count)
    return auroc, RankingMetrics(
        auroc=build_auroc_estimate(test, auroc),
        recall_at_1pct_fpr=estimate_recall(0.01),
        recall_at_5pct_fpr=estimate_recall(0.05),
    )


def estimate_threshold_metrics(test: TestSet, scores: OutOfFoldScores) -> ThresholdMetrics:
    """Estimate the rates at the thresholds that were chosen on the training folds."""
    is_flagged = scores.flagged[:, test.indices]

    def estimate_rate(outcomes: NDArray[np.bool_], mask: NDArray[np.bool_]) -> Estimate:
        rates = divide_or_nan((outcomes & mask) @ test.weights.T, test.weights @ mask)
        group_count = test.count_groups(mask)
        distribution = test.combine_repeats(scores, rates, group_count)
        estimate = build_fraction_estimate(distribution, group_count)
        if not (estimate.interval and 0 < distribution.value < 1):
            return estimate
        # With few errors, the percentile interval of a rate is too short in the direction of 0.5.
        low, high = compute_wilson_interval(distribution.value, float(np.nanvar(distribution.widen())))
        return replace(estimate, interval=(min(estimate.interval[0], low), max(estimate.interval[1], high)))

    return ThresholdMetrics(
        accuracy=estimate_rate(is_flagged == test.labels, np.ones_like(test.labels)),
        recall=estimate_rate(is_flagged, test.labels),
        false_positive_rate=estimate_rate(is_flagged, ~test.labels),
    )


def simplify_curve(points: list[list[float]]) -> list[list[float]]:
    """Drop the points that do not change the drawn curve, by the Douglas-Peucker algorithm."""
    first, last = points[0], points[-1]
    width, height = last[0] - first[0], last[1] - first[1]
    offsets = [abs(width * (y - first[1]) - height * (x - first[0])) for x, y in points]
    if max(offsets) <= _ROC_TOLERANCE * math.hypot(width, height):
        return [first, last]
    split_index = offsets.index(max(offsets))
    return simplify_curve(points[: split_index + 1])[:-1] + simplify_curve(points[split_index:])
