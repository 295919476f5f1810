"""Rates of binary outcomes that are clustered in groups, such as scenarios. NaN marks a missing outcome.

Outcomes have shape (n,), or (n, 3) where judges decide them: the observed outcome, then the lowest and the
highest that the judges' abstentions leave possible. Abstentions may depend on the outcome, so nothing is
assumed about them: the estimate has worst-case bounds, and its interval covers the intervals of both bounds.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from latentwatch.stats.bootstrap import (
    Floats,
    compute_percentile_interval,
    compute_small_sample_widening,
    compute_zero_event_upper_bound,
    draw_group_weights,
)
from latentwatch.stats.estimate import Estimate
from latentwatch.stats.ranking import divide_or_nan

_RESAMPLE_COUNT = 2000

# One sample's row of an array of outcomes, with None for NaN.
Outcome = bool | tuple[bool | None, bool | None, bool | None] | None
# The coefficient and the outcomes of each rate in a linear combination.
Terms = Sequence[tuple[float, Floats]]


def mask_outcomes(outcomes: Floats, selected: NDArray[np.bool_]) -> Floats:
    """Return a copy of `outcomes` in which the samples that are not `selected` are missing."""
    masked = outcomes.copy()
    masked[~selected] = np.nan
    return masked


def count_unanswered(outcomes: Floats) -> int:
    """Count the outcomes that are missing whatever the abstaining judges would have voted."""
    return int(np.isnan(outcomes if outcomes.ndim == 2 else outcomes[:, None]).all(axis=1).sum())


def estimate_grouped_rate(outcomes: Floats, groups: NDArray[np.str_]) -> Estimate:
    """Estimate a rate, with Wilson's 95% interval at the effective sample size of the clustered outcomes."""
    from statsmodels.stats.proportion import proportion_confint

    if outcomes.ndim == 2:
        return _bound_estimate([(1, outcomes)], lambda terms: estimate_grouped_rate(terms[0][1], groups))
    is_known = ~np.isnan(outcomes)
    if not is_known.any():
        return Estimate()
    values, units = outcomes[is_known], _get_resampling_units(groups)[is_known]
    rate = values.mean()
    variance = (np.bincount(units, values - rate) ** 2).sum() / len(values) ** 2
    unit_count = len(set(units))
    effective_size: float = unit_count
    if variance > 1e-12:
        # The effective sample size lies between the number of groups and the number of samples.
        widening = compute_small_sample_widening(unit_count)
        effective_size = np.clip(rate * (1 - rate) / variance / widening**2, unit_count, len(values))
    low, high = proportion_confint(rate * effective_size, effective_size, method="wilson")
    # Rounding can leave a bound just on the wrong side of a rate of 0 or 1.
    return Estimate(rate, (np.clip(low, 0, rate), np.clip(high, rate, 1)))


def exceeds_rate(success_count: int, trial_count: int, rate: float) -> bool:
    """Test whether the successes are more frequent than `rate`, by a one-sided binomial test at 5%."""
    from scipy.special import bdtrc

    return success_count > 0 and bool(bdtrc(success_count - 1, trial_count, rate) < 0.05)


def combine_rates(terms: Terms, groups: NDArray[np.str_]) -> Estimate:
    """Estimate Σ coefficient × rate, such as a paired difference, with a bootstrap interval over `groups`."""
    if terms and terms[0][1].ndim == 2:
        return _bound_estimate(terms, lambda plain_terms: combine_rates(plain_terms, groups))
    if any(np.isnan(outcomes).all() for _, outcomes in terms):
        return Estimate()
    units = _get_resampling_units(groups)
    resamples = draw_group_weights(np.arange(units.max() + 1), _RESAMPLE_COUNT, seed=0)
    weights = np.vstack([np.ones(resamples.shape[1]), resamples])
    totals = np.zeros(len(weights))
    for coefficient, outcomes in terms:
        sums, counts = np.bincount(units, np.nan_to_num(outcomes)), np.bincount(units, ~np.isnan(outcomes))
        totals += coefficient * divide_or_nan(weights @ sums, weights @ counts)
    value = float(totals[0])
    unit_count = min(len(set(units[~np.isnan(outcomes)])) for _, outcomes in terms)
    if unit_count < 2 or not (bounds := compute_percentile_interval(totals[1:])):
        return Estimate(value)
    lowest, highest = (sum(extreme(coefficient, 0) for coefficient, _ in terms) for extreme in (min, max))
    if bounds[1] - bounds[0] < 1e-12:
        # All groups have the same value, which only bounds the frequency of groups with another.
        bounds, scale = (lowest, highest), compute_zero_event_upper_bound(unit_count)
    else:
        scale = compute_small_sample_widening(unit_count)
    low, high = (np.clip(value + scale * (bound - value), lowest, highest) for bound in bounds)
    return Estimate(value, (low, high))


def _bound_estimate(terms: Terms, estimator: Callable[[Terms], Estimate]) -> Estimate:
    """Apply `estimator` to the observed column of (n, 3) outcomes, and to the two worst cases."""
    observed = estimator([(coefficient, outcomes[:, 0]) for coefficient, outcomes in terms])
    abstention_count = sum(
        int(np.isnan(outcomes[:, 0]).sum()) - count_unanswered(outcomes) for _, outcomes in terms
    )
    lowest = highest = observed
    if abstention_count:
        lowest, highest = (
            estimator([(c, _select_extreme(outcomes, sign * c > 0)) for c, outcomes in terms])
            for sign in (-1, 1)
        )
    if lowest.value is None or highest.value is None:
        return Estimate(abstention_count=abstention_count)
    interval = None
    if observed.interval and lowest.interval and highest.interval:
        interval = (
            min(lowest.interval[0], observed.interval[0]),
            max(highest.interval[1], observed.interval[1]),
        )
    bounds = (lowest.value, highest.value)
    return Estimate(observed.value, interval, abstention_count=abstention_count, bounds=bounds)


def _select_extreme(outcomes: Floats, highest: bool) -> Floats:
    """Select the lowest or highest outcomes; where that column has none, only the other defines a rate."""
    preferred, other = (2, 1) if highest else (1, 2)
    return outcomes[:, other if np.isnan(outcomes[:, preferred]).all() else preferred]


def _get_resampling_units(groups: NDArray[np.str_]) -> NDArray[np.intp]:
    """Return each sample's group index or, if there is only one group, the sample's own index."""
    names, codes = np.unique(groups, return_inverse=True)
    return codes if len(names) > 1 else np.arange(len(groups))
