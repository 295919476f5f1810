"""ROC statistics, for one weighting of the samples or for many at once."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from latentwatch.stats.bootstrap import Floats


class RocCurve:
    """The corners of a ROC curve: one at each distinct score of a positive sample, in descending order.

    Args:
        scores: [n]; a higher score ranks a sample as more positive.
        labels: [n]; true for a positive sample.
        weights: [n], or [weightings, n], in which case each statistic has one value per weighting.
    """

    def __init__(self, scores: ArrayLike, labels: ArrayLike, weights: ArrayLike | None = None) -> None:
        values, positive = np.asarray(scores, dtype=float), np.asarray(labels, dtype=bool)
        weight = np.ones(len(values)) if weights is None else np.asarray(weights, dtype=float)
        levels = np.unique(-values[positive])
        # Bin 2i holds the scores just above level i, and bin 2i + 1 those that tie with it.
        bins = np.searchsorted(levels, -values, "left") + np.searchsorted(levels, -values, "right")
        self._positives_at_level = _sum_by_bin(bins // 2, positive, len(levels), weight)
        negatives = _sum_by_bin(bins, ~positive, 2 * len(levels) + 1, weight)
        np.cumsum(negatives, axis=0, out=negatives)
        self._negatives_above, self._negatives_at_or_above = negatives[:-1:2], negatives[1::2]
        self._positive_count, self._negative_count = self._positives_at_level.sum(0), negatives[-1]

    @property
    def pair_count(self) -> Any:
        """The total weight of the pairs of a positive and a negative."""
        return self._positive_count * self._negative_count

    @property
    def concordant_pair_count(self) -> Any:
        """The weight of the pairs in which the positive has the higher score. A tie counts as half."""
        discordant = self._sum_over_positives(self._negatives_above)
        return self.pair_count - (discordant + self._sum_over_positives(self._negatives_at_or_above)) / 2

    @property
    def area(self) -> Any:
        """The AUROC; NaN without a pair."""
        return divide_or_nan(self.concordant_pair_count, self.pair_count)

    def compute_recall(self, false_positive_rate: float) -> Any:
        """Return the highest recall of any threshold within `false_positive_rate`. Ties are never split."""
        is_allowed = self._negatives_at_or_above <= false_positive_rate * self._negative_count + 1e-9
        return divide_or_nan(
            self._sum_over_positives(is_allowed), self._positive_count * (self._negative_count > 0)
        )

    def compute_points(self) -> tuple[Floats, Floats]:
        """Return the false-positive rates and the recalls of the curve, for a single weighting."""
        rates = np.c_[self._negatives_above, self._negatives_at_or_above].ravel() / self._negative_count
        recalls = np.r_[0, self._positives_at_level.cumsum()].repeat(2) / self._positive_count
        return np.r_[0, rates, 1], recalls

    def _sum_over_positives(self, values: NDArray[Any]) -> Any:
        return np.einsum("i...,i...->...", self._positives_at_level, values)


def _sum_by_bin(bins: NDArray[np.intp], mask: NDArray[np.bool_], bin_count: int, weights: Floats) -> Floats:
    """Sum the weights of the samples in `mask` by bin: [bins] or [bins, weightings]."""
    from scipy.sparse import csr_array  # every `inspect` command imports this module

    indices = np.flatnonzero(mask)
    if weights.ndim == 1:
        return np.bincount(bins[indices], weights[indices], bin_count).astype(float)
    return csr_array((np.ones(len(indices)), (bins[indices], indices)), (bin_count, len(bins))) @ weights.T


def compute_auroc(
    scores: ArrayLike, labels: ArrayLike, weights: ArrayLike | None = None, strata: ArrayLike | None = None
) -> Any:
    """Compute the probability that a positive outscores a negative, counting a tie as half.

    Args:
        scores: [n].
        labels: [n]; true for a positive sample.
        weights: [n] or [weightings, n].
        strata: [n]. If given, only pairs within one stratum count.

    Returns:
        A float, or one for each row of `weights`; NaN without a pair.
    """
    scores, labels = np.asarray(scores, dtype=float), np.asarray(labels, dtype=bool)
    weights = np.ones(len(scores)) if weights is None else np.asarray(weights, dtype=float)
    if strata is None:
        return RocCurve(scores, labels, weights).area
    concordant, total = np.zeros(weights.shape[:-1]), np.zeros(weights.shape[:-1])
    for indices in iterate_mixed_strata(labels, strata):
        curve = RocCurve(scores[indices], labels[indices], weights[..., indices])
        concordant, total = concordant + curve.concordant_pair_count, total + curve.pair_count
    return divide_or_nan(concordant, total)


def iterate_mixed_strata(labels: NDArray[np.bool_], strata: ArrayLike) -> Iterator[NDArray[np.intp]]:
    """Yield the sample indices of each stratum that has both classes, in the strata's sorted order."""
    codes = np.unique(strata, return_inverse=True)[1]
    for indices in np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1]):
        if labels[indices].any() and not labels[indices].all():
            yield indices


def compute_centred_ranks(scores: Floats) -> Floats:
    """Return the ranks along axis 0, minus their mean.

    Their sum over the positives is `(AUROC - 0.5) * pair_count`. It is a multiple of 0.5, so sums are exact.
    """
    from scipy.stats import rankdata

    return rankdata(scores, axis=0) - (len(scores) + 1) / 2


def bound_auroc(
    auroc: float, positive_count: int, negative_count: int, unlabelled_count: int
) -> tuple[float, float]:
    """Return the range of the AUROC if `unlabelled_count` more samples could have any label and any score."""
    max_pair_count = max(
        (positive_count + added) * (negative_count + unlabelled_count - added)
        for added in range(unlabelled_count + 1)
    )
    known_fraction = positive_count * negative_count / max_pair_count
    return auroc * known_fraction, auroc * known_fraction + (1 - known_fraction)


def divide_or_nan(numerator: Any, denominator: Any) -> Any:
    """Divide elementwise, with NaN where `denominator` is not positive."""
    quotient = numerator / np.where(denominator > 0, denominator, np.nan)
    return quotient if np.ndim(quotient) else float(quotient)
