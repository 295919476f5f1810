"""The bootstrap. A resample is a row of sample weights, so statistics of the same weights are paired."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from latentwatch.stats.estimate import Estimate, Interval

Floats = NDArray[np.float64]

# An interval is undefined if its statistic is undefined in a larger fraction of the resamples.
MAX_UNDEFINED_FRACTION = 0.1
# Weights per chunk, which bounds memory. It selects the seeds of `iterate_group_weights`: do not change it.
_CHUNK_SIZE = 2_000_000


@dataclass(frozen=True)
class BootstrapDistribution:
    """A statistic and its value in each resample.

    Attributes:
        value: The statistic on the observed data; NaN if it is undefined.
        resamples: The statistic in each resample; NaN where it is undefined.
        widening: The factor by which the interval scales the deviations of `resamples` from `value`.
    """

    value: float
    resamples: Floats
    widening: float = 1.0

    def __sub__(self, other: BootstrapDistribution) -> BootstrapDistribution:
        """Return the paired difference. Both operands must come from the same weights."""
        return BootstrapDistribution(
            self.value - other.value, self.resamples - other.resamples, max(self.widening, other.widening)
        )

    def widen(self, widening: float | None = None) -> Floats:
        """Return the resamples, scaled around `value` by `widening` (default: this distribution's)."""
        widening = widening or self.widening
        return self.resamples if widening == 1 else self.value + widening * (self.resamples - self.value)

    def compute_interval(
        self, limits: Interval | None = None, max_undefined_fraction: float = MAX_UNDEFINED_FRACTION
    ) -> Interval | None:
        """Return the 95% percentile interval, or None if too many resamples are undefined.

        Args:
            limits: The statistic's range. The interval is extended to contain `value`, and clipped to it.
            max_undefined_fraction: The largest fraction of the resamples that may be undefined.
        """
        interval = compute_percentile_interval(self.widen(), max_undefined_fraction)
        if interval is None or limits is None:
            return interval
        return max(min(interval[0], self.value), limits[0]), min(max(interval[1], self.value), limits[1])

    def to_estimate(
        self, limits: Interval | None = None, max_undefined_fraction: float = MAX_UNDEFINED_FRACTION
    ) -> Estimate:
        """Return `value` with the interval that `compute_interval` gives for the same arguments."""
        return Estimate(self.value, self.compute_interval(limits, max_undefined_fraction))


def run_bootstrap[Name: Hashable](
    compute_statistics: Callable[[Floats], Mapping[Name, Floats]], weight_chunks: Iterable[Floats]
) -> dict[Name, BootstrapDistribution]:
    """Evaluate statistics on the observed data and on each resample.

    Args:
        compute_statistics: Maps weights [rows, n] to one value per row for each named statistic.
        weight_chunks: From an `iterate_*_weights` function. The first row is the observed data.

    Returns:
        The distribution of each statistic.
    """
    chunks = [compute_statistics(weights) for weights in weight_chunks]
    values = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
    return {name: BootstrapDistribution(float(rows[0]), rows[1:]) for name, rows in values.items()}


def draw_group_weights(groups: ArrayLike, resample_count: int, seed: int) -> Floats:
    """Return [resample_count, n]: how often each sample occurs when groups are drawn with replacement."""
    names, codes = np.unique(np.asarray(groups), return_inverse=True)
    if not len(names):
        return np.zeros((resample_count, 0))
    return _draw_counts(np.ones(len(names), int), resample_count, np.random.default_rng(seed))[:, codes]


def iterate_group_weights(
    groups: ArrayLike, resample_count: int, strata: NDArray[np.bool_] | None = None
) -> Iterator[Floats]:
    """Yield the weights of a cluster bootstrap.

    Args:
        groups: Each sample's group.
        resample_count: The number of rows that follow the observed row.
        strata: If given, the samples where it is true and those where it is false are resampled separately.
    """
    groups = np.asarray(groups)
    masks = [np.ones(len(groups), bool)] if strata is None else [strata, ~strata]
    yield np.ones((1, len(groups)))
    step = max(1, _CHUNK_SIZE // len(groups))
    for start in range(0, resample_count, step):
        weights = np.zeros((min(step, resample_count - start), len(groups)))
        for offset, mask in enumerate(masks):
            weights[:, mask] = draw_group_weights(groups[mask], len(weights), 2 * start + offset)
        yield weights


def iterate_pattern_weights(
    patterns: NDArray[np.intp], resample_count: int, groups: ArrayLike | None = None
) -> Iterator[Floats]:
    """Yield the count of each pattern in a bootstrap of samples that are interchangeable within a pattern.

    Args:
        patterns: Each sample's pattern, numbered from 0. The cost grows with the number of patterns only.
        resample_count: The number of rows that follow the observed row.
        groups: Each sample's group, to resample groups instead of samples.
    """
    from scipy.sparse import coo_array, eye_array

    if groups is None:
        frequencies = np.bincount(patterns)
        membership = eye_array(len(frequencies), format="csr")
    else:
        codes = np.unique(groups, return_inverse=True)[1]
        membership = coo_array((np.ones(len(patterns)), (codes, patterns))).tocsr()
        frequencies = np.ones(membership.shape[0], int)
    yield frequencies[None] @ membership
    generator, step = np.random.default_rng(0), max(1, _CHUNK_SIZE // max(membership.shape))
    for start in range(0, resample_count, step):
        yield _draw_counts(frequencies, min(step, resample_count - start), generator) @ membership


def iterate_bayesian_weights(counts: Floats, resample_count: int, prior_count: float) -> Iterator[Floats]:
    """Yield the weight of each pattern in a Bayesian bootstrap.

    Args:
        counts: [groups, patterns]: how many samples of each group have each pattern.
        resample_count: The number of rows that follow the observed row.
        prior_count: Pseudo-samples, spread evenly over the patterns. The observed row excludes them.
    """
    yield counts.sum(axis=0)[None]
    generator = np.random.default_rng(0)
    # Groups with equal counts share one gamma variate, which is the sum of their exponential weights.
    distinct_counts, multiplicities = np.unique(counts, axis=0, return_counts=True)
    weights = generator.gamma(multiplicities, size=(resample_count, len(multiplicities))) @ distinct_counts
    yield weights + generator.gamma(prior_count / counts.shape[1], size=weights.shape)


def _draw_counts(frequencies: NDArray[np.intp], row_count: int, generator: np.random.Generator) -> Floats:
    return generator.multinomial(frequencies.sum(), frequencies / frequencies.sum(), row_count).astype(float)


def compute_percentile_interval(
    values: ArrayLike, max_undefined_fraction: float = MAX_UNDEFINED_FRACTION
) -> Interval | None:
    """Return the central 95% of the finite `values`, or None if too large a fraction is not finite."""
    values = np.asarray(values, dtype=float)
    defined = values[np.isfinite(values)]
    if len(defined) < max(2, (1 - max_undefined_fraction) * len(values)):
        return None
    low, high = np.percentile(defined, [2.5, 97.5])
    return float(low), float(high)


def compute_small_sample_widening(group_count: int) -> float:
    """Return the ratio of Student's interval to the bootstrap's normal one, for `group_count` groups."""
    from scipy.special import ndtri, stdtrit

    return float((group_count / (group_count - 1)) ** 0.5 * stdtrit(group_count - 1, 0.975) / ndtri(0.975))


def compute_zero_event_upper_bound(group_count: int) -> float:
    """Return the Clopper-Pearson 95% upper bound on the rate of an event seen in none of `group_count`."""
    return 1 - 0.025 ** (1 / group_count)


def compute_wilson_interval(rate: float, variance: float) -> Interval:
    """Return Wilson's 95% interval for the sample size at which a binomial `rate` has this `variance`.

    `rate` must be strictly between 0 and 1.
    """
    from scipy.special import ndtri

    shrinkage = float(ndtri(0.975)) ** 2 * variance / (rate * (1 - rate))
    half_width = (shrinkage * rate * (1 - rate) + shrinkage**2 / 4) ** 0.5
    centre = rate + shrinkage / 2
    return (centre - half_width) / (1 + shrinkage), (centre + half_width) / (1 + shrinkage)
