"""Intervals and p-values that hold for many paired differences at once: the single-step max-t method."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from latentwatch.stats.bootstrap import MAX_UNDEFINED_FRACTION, Floats, compute_zero_event_upper_bound
from latentwatch.stats.estimate import Estimate

SIGNIFICANCE_LEVEL = 0.05
MIN_GROUPS = 3
_TOLERANCE = 1e-12
_TOO_FEW_GROUPS = "Too few groups hold each class."


@dataclass(frozen=True)
class Stratum:
    """The part of k statistics that depends on one independently resampled set of groups.

    Attributes:
        deviations: [k, resamples]: each resample minus the observed value; NaN where it is undefined.
        group_count: The number of groups, which determines the degrees of freedom.
    """

    deviations: Floats
    group_count: int


@dataclass(frozen=True)
class AdjustedDifference:
    """A paired difference. Its interval excludes 0 exactly if `p_value` is below 0.05."""

    difference: Estimate
    p_value: float | None


@dataclass(frozen=True)
class JointDistribution:
    """k statistics between 0 and 1, which were computed on the same resamples.

    Attributes:
        values: [k]: the observed values.
        strata: The independent parts, whose deviations add up.
        min_half_widths: [k]: the lowest half-width of any interval that involves the statistic.
    """

    values: Floats
    strata: Sequence[Stratum]
    min_half_widths: Floats

    def estimate_values(self) -> list[Estimate]:
        """Return each statistic with its own 95% Student interval, which is not adjusted for the others."""
        if (deviations := self._get_deviations()) is None:
            return [Estimate(value, reason=_TOO_FEW_GROUPS) for value in self.values]
        errors, degrees_of_freedom = self._estimate_errors(deviations)
        quantiles = stdtrit(degrees_of_freedom, 1 - SIGNIFICANCE_LEVEL / 2)
        half_widths = np.maximum(quantiles * errors, self.min_half_widths)
        return [
            Estimate(value, (max(value - half_width, 0), min(value + half_width, 1)))
            for value, half_width in zip(self.values, half_widths, strict=True)
        ]

    def compare_pairs(self, pairs: Sequence[tuple[int, int]]) -> list[AdjustedDifference]:
        """Estimate the first statistic minus the second for each of `pairs`, adjusted for their number.

        The resamples give the distribution of the largest standardised deviation of any pair. Each pair's
        standard error is estimated from few groups, so that normal quantile is converted to Student's.
        """
        if not pairs:
            return []
        first, second = np.array(pairs).T
        differences = self.values[first] - self.values[second]
        differences[np.abs(differences) < _TOLERANCE] = 0
        if (deviations := self._get_deviations()) is None:
            return [AdjustedDifference(Estimate(d, reason=_TOO_FEW_GROUPS), None) for d in differences]
        deviations = deviations[:, first] - deviations[:, second]
        errors, degrees_of_freedom = self._estimate_errors(deviations)
        standardised = deviations.sum(0) / np.maximum(errors, _TOLERANCE)[:, None]
        # The floor is the normal quantile of a single comparison, which also serves if no pair varies.
        single_quantile = ndtri(1 - SIGNIFICANCE_LEVEL / 2)
        maxima = np.sort(np.abs(standardised).max(0))
        # The highest number of resamples beyond a statistic that still gives a p-value below the level.
        tail_count = int(np.ceil(SIGNIFICANCE_LEVEL * (1 + len(maxima)))) - 2
        quantile = max(maxima[-1 - tail_count], single_quantile)
        quantiles = -stdtrit(degrees_of_freedom, ndtr(-quantile))
        floors = np.maximum(self.min_half_widths[first], self.min_half_widths[second])
        half_widths = np.maximum(quantiles * errors, np.maximum(floors, _TOLERANCE))
        tails = stdtr(degrees_of_freedom, -np.abs(differences) / half_widths * quantiles)
        exceeding_counts = len(maxima) - np.searchsorted(maxima, -ndtri(tails))
        p_values = np.maximum((1 + exceeding_counts) / (1 + len(maxima)), 2 * tails)
        return [
            AdjustedDifference(Estimate(value, (max(value - width, -1), min(value + width, 1))), float(p))
            for value, width, p in zip(differences, half_widths, p_values, strict=True)
        ]

    def _get_deviations(self) -> Floats | None:
        """Return [strata, k, defined resamples], centred and with unbiased variances; None if undefined."""
        if min(stratum.group_count for stratum in self.strata) < MIN_GROUPS:
            return None
        deviations = np.array(
            [s.deviations * (s.group_count / (s.group_count - 1)) ** 0.5 for s in self.strata]
        )
        is_defined = np.isfinite(deviations).all((0, 1))
        if is_defined.mean() < 1 - MAX_UNDEFINED_FRACTION:
            return None
        deviations = deviations[..., is_defined]
        return deviations - deviations.mean(2, keepdims=True)

    def _estimate_errors(self, deviations: Floats) -> tuple[Floats, Floats]:
        """Return the standard errors, and their Welch-Satterthwaite degrees of freedom."""
        variances = np.maximum(deviations.var(2), _TOLERANCE**2)
        counts = np.array([stratum.group_count - 1 for stratum in self.strata])[:, None]
        return variances.sum(0) ** 0.5, variances.sum(0) ** 2 / (variances**2 / counts).sum(0)


def compute_saturation_margin(values: Floats, group_count: int) -> Floats:
    """Return how much closer to 0 or 1 each of `values` is than `group_count` groups can establish.

    The bootstrap has no variance at either limit, so this is a lower bound on an interval's half-width.
    """
    return np.maximum(compute_zero_event_upper_bound(group_count) - np.minimum(values, 1 - values), 0)
