"""Inter-rater agreement. Votes are integer codes [items, raters], negative for a missing vote.

Every statistic accepts one row of item weights per bootstrap resample, which statsmodels and krippendorff do
not. The tests compare the statistics with those libraries. A statistic is NaN where it is undefined.
"""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike, NDArray

from latentwatch.stats.bootstrap import Floats, iterate_pattern_weights, run_bootstrap
from latentwatch.stats.estimate import Estimate

Codes = NDArray[np.int64]

ABSTAINED = -1  # one of the item's raters, without a label
UNASSIGNED = -2  # not one of the item's raters

RESAMPLE_COUNT = 2000
_MAX_UNDEFINED_FRACTION = 0.05  # of the resamples


def _divide(numerator: Floats, denominator: Floats) -> Floats:
    """Divide elementwise, with NaN where `denominator` is zero up to rounding."""
    return numerator / np.where(denominator > 1e-12, denominator, np.nan)


def _correct_for_chance(observed: Floats, chance: Floats) -> Floats:
    return _divide(observed - chance, 1 - chance)


@dataclass(frozen=True)
class WeightedVotes:
    """Votes on `label_count` labels. A statistic has one value for each row of `weights` [rows, items]."""

    codes: Codes
    label_count: int
    weights: Floats

    @classmethod
    def from_codes(cls, codes: ArrayLike, label_count: int | None = None) -> WeightedVotes:
        """Give each item the weight 1."""
        codes = np.asarray(codes, dtype=np.int64)
        return cls(codes, label_count or int(codes.max(initial=0)) + 1, np.ones((1, len(codes))))

    def select_raters(self, raters: list[int]) -> WeightedVotes:
        """Return the votes in the columns `raters`, with the same weights."""
        return WeightedVotes(self.codes[:, raters], self.label_count, self.weights)

    @cached_property
    def counts(self) -> Floats:
        """The number of votes for each label: [items, labels]."""
        return (self.codes[:, :, None] == np.arange(self.label_count)).sum(axis=1).astype(float)

    @cached_property
    def vote_counts(self) -> Floats:
        """For each item, the number of votes that have a label."""
        return self.counts.sum(axis=1)

    @property
    def is_complete(self) -> NDArray[np.bool_]:
        """For each item, whether every column has a label."""
        return self.vote_counts == self.codes.shape[1]

    @cached_property
    def rater_counts(self) -> Codes:
        """For each item, the number of assigned raters, including those that abstained."""
        return (self.codes != UNASSIGNED).sum(axis=1)

    def compute_panel_size(self) -> int:
        """Return the most common number of raters, among items with at least two; the larger in a tie.

        It is the number of columns where every rater sees every item, and 3 where 3 of 6 raters do.
        """
        frequencies = np.bincount(self.rater_counts[self.rater_counts >= 2])
        if not len(frequencies):
            return self.codes.shape[1]
        return len(frequencies) - 1 - int(frequencies[::-1].argmax())

    def compute_required_votes(self) -> int:
        """Return how many votes make an item complete: the panel size, or the maximum of any item."""
        max_vote_count = int(self.vote_counts.max(initial=0))
        return max(min(self.compute_panel_size(), max_vote_count), min(2, self.codes.shape[1]))

    def find_unanimous(self, panel_size: int) -> NDArray[np.bool_]:
        """Return, for each item, whether all of its raters, and at least `panel_size`, gave one label."""
        return self.counts.max(axis=1) >= np.maximum(self.rater_counts, panel_size)

    @property
    def majority(self) -> Codes:
        """The label of more than half of each item's assigned raters; `ABSTAINED` where there is none."""
        has_majority = 2 * self.counts.max(axis=1) > self.rater_counts
        return np.where(has_majority, self.counts.argmax(axis=1), ABSTAINED)

    @cached_property
    def agreeing_pair_fractions(self) -> Floats:
        """For each item, the fraction of its pairs of votes that agree."""
        pair_counts = np.maximum(self.vote_counts * (self.vote_counts - 1), 1)
        return (self.counts * (self.counts - 1)).sum(axis=1) / pair_counts

    def compute_mean(self, values: Floats | NDArray[np.bool_], where: NDArray[np.bool_]) -> Floats:
        """Return the weighted mean of `values` [items] or [items, k] over the items in the mask `where`."""
        return _divide((self.weights @ (values.T * where).T).T, self.weights @ where).T

    def compute_pairwise_agreement(self) -> Floats:
        """Return the mean fraction of agreeing pairs, over the items with at least two votes."""
        return self.compute_mean(self.agreeing_pair_fractions, self.vote_counts >= 2)

    def compute_fleiss_kappa(self, required_votes: int | None = None) -> Floats:
        """Return Fleiss' (1971) κ on the items with at least `required_votes` votes (default: all raters').

        The raters need not be the same on each item. Each item has equal weight.
        """
        mask = self.vote_counts >= max(required_votes or self.codes.shape[1], 2)
        chance = (self._compute_label_fractions(mask) ** 2).sum(axis=1)
        return _correct_for_chance(self.compute_mean(self.agreeing_pair_fractions, mask), chance)

    def compute_gwet_ac1(self) -> Floats:
        """Return Gwet's (2008) AC1, in its form for missing votes. Chance depends on `label_count`."""
        fractions = self._compute_label_fractions(self.vote_counts >= 1)
        chance = _divide((fractions * (1 - fractions)).sum(axis=1), np.array(self.label_count - 1.0))
        return _correct_for_chance(self.compute_pairwise_agreement(), chance)

    def compute_krippendorff_alpha(self, ordinal: bool = False) -> Floats:
        """Return Krippendorff's α on the items that have at least two votes."""
        counts = self.counts * (self.vote_counts >= 2)[:, None]
        scaled = counts / np.maximum(self.vote_counts - 1, 1)[:, None]
        # The diagonal includes each vote's pairing with itself, but its distance is zero.
        observed = np.stack([self.weights @ (scaled * column[:, None]) for column in counts.T], axis=1)
        totals = self.weights @ counts
        if ordinal:
            midranks = totals.cumsum(axis=1) - totals / 2
            distances = (midranks[:, :, None] - midranks[:, None, :]) ** 2
        else:
            distances = 1 - np.eye(self.label_count)[None]
        expected = (totals[:, :, None] * totals[:, None, :] * distances).sum(axis=(1, 2))
        return 1 - _divide((totals.sum(axis=1) - 1) * (observed * distances).sum(axis=(1, 2)), expected)

    def compute_cohen_kappa(self) -> Floats:
        """Return Cohen's κ of exactly two raters, on the items that both voted on."""
        one_hot_votes = np.eye(self.label_count)[self.codes.T.clip(0)]
        first, second = (self.compute_mean(votes, self.is_complete) for votes in one_hot_votes)
        return _correct_for_chance(self.compute_pairwise_agreement(), (first * second).sum(axis=1))

    def compute_balanced_accuracy(self) -> Floats:
        """Return the second rater's mean recall of the labels that the first rater uses."""
        truth = np.eye(self.label_count)[self.codes[:, 0].clip(0)] * self.is_complete[:, None]
        correct = truth * self.agreeing_pair_fractions[:, None]
        recalls = _divide(self.weights @ correct, self.weights @ truth)
        return _divide(np.nansum(recalls, axis=1), np.isfinite(recalls).sum(axis=1).astype(float))

    def compute_effective_raters(self, panel_size: int) -> Floats:
        """Return Kish's k / (1 + (k - 1) φ) for k = `panel_size`. The last column is the truth.

        φ is the mean correlation of two raters' errors, at least 0. Each pair is weighted by its items.
        """
        errors, is_known = self.codes != self.codes[:, -1:], self.codes >= 0
        total, item_count = np.zeros((2, len(self.weights)))
        for first, second in combinations(range(self.codes.shape[1] - 1), 2):
            mask = is_known[:, [first, second, -1]].all(axis=1)
            columns = np.column_stack([errors[:, [first, second]], errors[:, first] & errors[:, second]])
            p, q, joint = self.compute_mean(columns, mask).T
            correlation = _divide(joint - p * q, np.sqrt(np.abs(p * (1 - p) * q * (1 - q))))
            total += np.nan_to_num(correlation) * (self.weights @ mask)
            item_count += np.isfinite(correlation) * (self.weights @ mask)
        return panel_size / (1 + (panel_size - 1) * _divide(total, item_count).clip(0))

    def compute_auroc_ceiling(self, panel_size: int) -> Floats:
        """Return the AUROC of the true class against the majority of `panel_size` raters, for two labels.

        Each vote is assumed to be wrong independently with one probability e, so that two votes differ with
        the probability 2e(1 - e). The AUROC is the mean of the majority's two predictive values.
        """
        from scipy.special import bdtrc

        vote_rate = self._compute_label_fractions(self.vote_counts >= 2)[:, 1]
        # Agreement at or below chance gives the largest error that `vote_rate` allows, and an AUROC of 0.5.
        error = (1 - np.sqrt((2 * self.compute_pairwise_agreement() - 1).clip(0))) / 2
        error = np.minimum(error, np.minimum(vote_rate, 1 - vote_rate)).clip(0, 0.5 - 1e-9)
        prevalence = ((vote_rate - error) / (1 - 2 * error)).clip(0, 1)
        correct, wrong = (bdtrc(panel_size // 2, panel_size, p) for p in (1 - error, error))
        positive, negative = (
            _divide(p * correct, p * correct + (1 - p) * wrong) for p in (prevalence, 1 - prevalence)
        )
        return (positive + negative) / 2

    def compute_mean_predictive_value(self) -> Floats:
        """Return the AUROC of the first rater's two labels against the second's, if the second uses both."""
        first, second = self.codes.T
        values = [self.compute_mean(first == label, self.is_complete & (second == label)) for label in (0, 1)]
        return (values[0] + values[1]) / 2

    def _compute_label_fractions(self, mask: NDArray[np.bool_]) -> Floats:
        return self.compute_mean(self.counts / np.maximum(self.vote_counts, 1)[:, None], mask)


def compute_fleiss_kappa(codes: ArrayLike) -> float:
    """Return the unweighted Fleiss' κ of the complete items."""
    if not np.size(codes):
        return np.nan
    votes = WeightedVotes.from_codes(codes)
    return float(votes.compute_fleiss_kappa(votes.compute_required_votes())[0])


def compute_krippendorff_alpha(codes: ArrayLike, ordinal: bool = False) -> float:
    """Return the unweighted Krippendorff's α."""
    if not np.size(codes):
        return np.nan
    return float(WeightedVotes.from_codes(codes).compute_krippendorff_alpha(ordinal)[0])


def compute_confusion_matrix(first: Codes, second: Codes, label_count: int) -> Codes:
    """Count the items that both raters voted on, by [first rater's label, second rater's label]."""
    mask = (first >= 0) & (second >= 0)
    cells = first[mask] * label_count + second[mask]
    return np.bincount(cells, minlength=label_count**2).reshape(label_count, label_count)


def bootstrap_agreement[Name: Hashable](
    compute_statistics: Callable[[WeightedVotes], Mapping[Name, Floats]],
    codes: Codes,
    label_count: int,
    groups: ArrayLike | None = None,
) -> dict[Name, Estimate]:
    """Estimate agreement statistics, with 95% percentile intervals.

    Args:
        compute_statistics: Maps weighted votes to one value per row of weights, for each named statistic.
        codes: The votes, [items, raters].
        label_count: The number of possible labels.
        groups: Each item's group, to resample groups instead of items.

    Returns:
        The estimate of each statistic.
    """
    patterns, pattern_indices = np.unique(codes, axis=0, return_inverse=True)
    distributions = run_bootstrap(
        lambda weights: compute_statistics(WeightedVotes(patterns, label_count, weights)),
        iterate_pattern_weights(pattern_indices, RESAMPLE_COUNT if len(codes) > 1 else 0, groups),
    )
    return {name: d.to_estimate(None, _MAX_UNDEFINED_FRACTION) for name, d in distributions.items()}
