"""The paired difference between two detectors' AUROCs on one test set, with a two-sided p-value.

## Paired comparisons

`result.compare(first, second)` takes the difference of two AUROCs in each of the table's resamples, widened
as above. Its two-sided p-value counts the resamples at or beyond 0, and cannot be below 2 / (`draws` + 1).
The interval excludes 0 exactly if p < 0.05. The p-value is not corrected for other comparisons that you make.

The bootstrap has no variance at a perfect score, so with g groups no detector can significantly beat one
whose AUROC exceeds 0.025^(1/g), which is 0.94 for 60 groups.
"""

from dataclasses import dataclass

import numpy as np

from latentwatch.evaluation.metrics import DIFFERENCE_LIMITS, build_estimate
from latentwatch.formatting.numbers import format_p_value
from latentwatch.formatting.table import ReportTable
from latentwatch.stats.bootstrap import BootstrapDistribution, compute_zero_event_upper_bound
from latentwatch.stats.estimate import Estimate

_SIGNIFICANCE_LEVEL = 0.05
_TIE_TOLERANCE = 1e-12


@dataclass(frozen=True, repr=False)
class PairedDifference(Estimate):
    """One detector's AUROC minus another's, with its 95% interval."""

    p_value: float | None = None
    """The two-sided p-value of equal AUROCs, not corrected for other comparisons; None if `interval` is."""

    def __repr__(self) -> str:
        reason = f", reason={self.reason!r}" if self.reason else ""
        return (
            f"PairedDifference(value={self.value}, interval={self.interval}, p_value={self.p_value}{reason})"
        )

    def _repr_html_(self) -> str:
        row = (self, format_p_value(self.p_value))
        return ReportTable(["AUROC difference", "p"], [row], text_column_count=0)._repr_html_()


def compare_aurocs(
    first: BootstrapDistribution, second: BootstrapDistribution, group_count: int
) -> PairedDifference:
    """Estimate `first - second`. The interval excludes 0 exactly if the p-value is below 0.05.

    Args:
        first: The distribution of one detector's AUROC.
        second: That of the other, on the same resamples.
        group_count: The number of groups in the class that has fewer.

    Returns:
        The difference, its interval and its p-value.
    """
    difference = first - second
    estimate = build_estimate(difference, DIFFERENCE_LIMITS)
    if not estimate.interval:
        return PairedDifference(estimate.value, reason=estimate.reason)
    # The bootstrap has no variance at an AUROC of 0 or 1. As in each AUROC's interval, `group_count` groups
    # cannot show that an AUROC is within `margin` of either limit.
    margin = compute_zero_event_upper_bound(group_count)
    low = min(estimate.interval[0], 1 - margin - second.value, first.value - margin)
    high = max(estimate.interval[1], first.value - 1 + margin, margin - second.value)
    limit_probability = max(min(first.value, second.value), 1 - max(first.value, second.value)) ** group_count
    resamples = difference.widen()[np.isfinite(difference.resamples)]
    opposite_count = (np.sign(difference.value) * resamples <= _TIE_TOLERANCE).sum()
    tail_probability = max((1 + opposite_count) / (1 + len(resamples)), limit_probability)
    p_value = min(1.0, 2 * float(tail_probability))
    # Percentiles interpolate between resamples, so they can exclude 0 where the count of resamples does not.
    interval = (low, high) if p_value < _SIGNIFICANCE_LEVEL else (min(low, 0.0), max(high, 0.0))
    return PairedDifference(estimate.value, interval, p_value=p_value)
