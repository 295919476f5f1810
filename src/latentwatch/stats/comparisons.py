"""Hypothesis tests and effect sizes for differences between groups. An undefined value is NaN."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from latentwatch.stats.bootstrap import Floats

# The cost of SciPy's exact Mann-Whitney distribution is quadratic in the number of pairs.
_MAX_PAIRS_FOR_EXACT_P = 10_000


@dataclass(frozen=True)
class GroupTest:
    """A comparison of groups. `p` is Mann-Whitney's for two groups and Kruskal-Wallis's for more."""

    p: float
    kruskal_h: float
    kruskal_p: float
    eta_squared_rank: float
    eta_squared_anova: float


def get_untestable_reason(sizes: Sequence[int]) -> str | None:
    """Return why groups of these `sizes` cannot be compared, or None. Empty groups are ignored."""
    non_empty = [size for size in sizes if size]
    if len(non_empty) == 1 and non_empty[0] > 1:
        return "single class"
    return "too few" if min(non_empty, default=0) < 2 else None


def compare_groups(groups: Sequence[Floats]) -> GroupTest:
    """Test two or more groups, of two or more values each, for a difference in location."""
    values = np.concatenate(groups)
    if np.ptp(values) == 0:
        return GroupTest(*[math.nan] * 5)
    h, p = stats.kruskal(*groups)
    between_squares = sum(len(group) * (group.mean() - values.mean()) ** 2 for group in groups)
    return GroupTest(
        p=run_mann_whitney_test(*groups)[1] if len(groups) == 2 else float(p),
        kruskal_h=float(h),
        kruskal_p=float(p),
        eta_squared_rank=float((h - len(groups) + 1) / (len(values) - len(groups))),
        eta_squared_anova=float(between_squares / (len(values) * values.var())),
    )


def run_mann_whitney_test(first: Floats, second: Floats) -> tuple[float, float]:
    """Return the U statistic of `first`, and the two-sided p-value."""
    method = "auto" if len(first) * len(second) <= _MAX_PAIRS_FOR_EXACT_P else "asymptotic"
    u, p = stats.mannwhitneyu(first, second, method=method)
    return float(u), float(p)


def compute_weighted_means(values: Floats, weights: Floats) -> Floats:
    """Return the mean of `values` under each row of the frequency `weights`."""
    with np.errstate(invalid="ignore"):
        return weights @ values / weights.sum(axis=-1)


def compute_cohens_d(values: Floats, first: NDArray[np.bool_], weights: Floats) -> Floats:
    """Return Cohen's d, the group in the mask `first` minus the other, under each row of `weights`."""
    means, squares = [], np.zeros(weights.shape[:-1])
    for mask in (first, ~first):
        # With one of its values as the origin, a constant group has a variance of exactly zero.
        origin, counts = values[mask][0], weights[..., mask]
        offsets = values[mask] - origin
        mean = compute_weighted_means(offsets, counts)
        squares = squares + counts @ offsets**2 - counts.sum(axis=-1) * mean**2
        means.append(origin + mean)
    with np.errstate(invalid="ignore", divide="ignore"):
        d = (means[0] - means[1]) / np.sqrt(squares / (weights.sum(axis=-1) - 2))
    return np.where(np.isfinite(d), d, np.nan)


def run_shapiro_wilk_test(values: Floats) -> tuple[float, float]:
    """Return W and the p-value, which require at least three values that are not all equal."""
    if len(values) < 3 or np.ptp(values) == 0:
        return math.nan, math.nan
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*N > 5000")  # the p-value is then approximate
        w, p = stats.shapiro(values)
    return float(w), float(p)


def compute_pearson_correlation(x: Floats, y: Floats) -> tuple[float, float]:
    """Return r and the p-value, which require at least three pairs and that neither variable is constant."""
    if len(x) < 3 or np.ptp(x) == 0 or np.ptp(y) == 0:
        return math.nan, math.nan
    r, p = stats.pearsonr(x, y)
    return float(r), float(p)


def apply_holm_correction(p_values: Sequence[float]) -> list[float]:
    """Return Holm's adjusted p-values. statsmodels gives the same, but runs the garbage collector (0.1 s)."""
    order = np.argsort(p_values)
    stepped = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(stepped, 1)[np.argsort(order)].tolist()
