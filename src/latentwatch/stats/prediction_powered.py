"""Judged rates corrected by a random sample of gold labels: PPI++ (Angelopoulos, Duchi and Zrnic 2023).

glide-py computes the tuning parameter λ and the correction. The interval is computed here: its clustered
estimator requires fully labelled clusters, rejects constant labels, and has no ratio or difference of means.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from latentwatch.stats.bootstrap import Floats
from latentwatch.stats.estimate import Estimate

MIN_GOLD_LABELS = 5  # of one rate

# One pseudo-sample for each combination of a gold and a judged outcome. Without them, a judge that makes no
# error on a few gold labels would count as perfect. At λ = 0 this is Agresti and Coull's adjustment.
_PSEUDO_GOLD, _PSEUDO_JUDGED = np.array([0.0, 0.0, 1.0, 1.0]), np.array([0.0, 1.0, 0.0, 1.0])


@dataclass(frozen=True)
class RateSamples:
    """The samples of one rate. An outcome is 0, 1, or NaN for a sample that is outside the denominator.

    Attributes:
        judged: The judges' outcomes. NaN also marks an abstention.
        gold: The gold outcomes, which are read only where `is_labelled`.
        is_labelled: Whether each sample has a gold label. These must be a random subset.
        groups: Each sample's cluster, such as its scenario. Rates that share clusters are paired.
    """

    judged: Floats
    gold: Floats
    is_labelled: NDArray[np.bool_]
    groups: NDArray[np.str_]

    def select_samples(self, mask: NDArray[np.bool_]) -> RateSamples:
        """Return the samples where `mask` is true."""
        return RateSamples(self.judged[mask], self.gold[mask], self.is_labelled[mask], self.groups[mask])


@dataclass(frozen=True)
class _CorrectedRate:
    value: float
    centre: float  # of the interval: `value` with the pseudo-samples
    influences: Floats  # each sample's contribution to the error of `centre`
    pseudo_variance: float


def estimate_corrected_rates(terms: Sequence[tuple[float, RateSamples]], use_judge: bool = True) -> Estimate:
    """Estimate Σ coefficient × rate under the gold labels, with a cluster-robust 95% interval.

    Args:
        terms: The coefficient and the samples of each rate. Each rate has its own λ and correction.
        use_judge: If False, λ is 0, which gives the estimate from the gold labels alone.

    Returns:
        The estimate, or the reason why there is none.
    """
    from scipy.special import stdtrit

    gold_count = min(int(np.isfinite(samples.gold[samples.is_labelled]).sum()) for _, samples in terms)
    if gold_count < MIN_GOLD_LABELS:
        return Estimate(reason=f"a rate needs {MIN_GOLD_LABELS} gold labels that count, got {gold_count}")
    coefficients = np.array([coefficient for coefficient, _ in terms])
    # The rates share four pseudo-samples, as in Agresti and Caffo's interval for a difference.
    rates = [_correct_rate(samples, use_judge, 1 / len(terms)) for _, samples in terms]
    limits = coefficients.clip(max=0).sum(), coefficients.clip(min=0).sum()
    value = float(coefficients @ np.clip([rate.value for rate in rates], 0, 1))
    names, units = np.unique(np.concatenate([samples.groups for _, samples in terms]), return_inverse=True)
    if len(names) == 1:  # as in `stats.rates`, the samples of a single cluster are the units
        units = np.arange(len(units))
    unit_count = len(set(units[np.concatenate([samples.is_labelled for _, samples in terms])]))
    if unit_count < 2:
        return Estimate(value, reason="all gold labels are of one scenario")
    influences = np.concatenate([c * rate.influences for c, rate in zip(coefficients, rates, strict=True)])
    variance = (np.bincount(units, influences) ** 2).sum() * unit_count / (unit_count - 1)
    variance += coefficients**2 @ [rate.pseudo_variance for rate in rates]
    centre = coefficients @ [rate.centre for rate in rates]
    half_width = stdtrit(unit_count - 1, 0.975) * variance**0.5
    low, high = np.clip([min(centre - half_width, value), max(centre + half_width, value)], *limits)
    return Estimate(value, (low, high))


def _correct_rate(samples: RateSamples, use_judge: bool, pseudo_weight: float) -> _CorrectedRate:
    """Apply PPI++ to the residuals of a ratio, which are 0 for the samples outside its denominator."""
    from glide.engines.ppi import PPIMeanEngine

    is_labelled, gold = samples.is_labelled, samples.gold[samples.is_labelled]
    gold_rate, gold_count, unlabelled_count = np.nanmean(gold), np.isfinite(gold).sum(), (~is_labelled).sum()
    judged_rate = np.nansum(samples.judged) / max(int(np.isfinite(samples.judged).sum()), 1)
    proxy = np.nan_to_num(samples.judged - judged_rate)
    value, tuning, proxy_mean = gold_rate, 0.0, 0.0
    if use_judge and unlabelled_count >= 2 and proxy.any():
        engine = PPIMeanEngine()
        dataset = np.nan_to_num(gold - gold_rate), proxy[is_labelled], proxy[~is_labelled]
        tuning = float(np.clip(engine.fit_tuning_parameter(dataset, power_tuning=True), 0, 1))
        value += engine.compute_mean_and_std(dataset, tuning)[0] * len(gold) / gold_count
        proxy_mean = proxy[~is_labelled].mean()
    predictions = tuning * (proxy - proxy_mean)
    pseudo_values = _PSEUDO_GOLD - tuning * (_PSEUDO_JUDGED - judged_rate - proxy_mean)
    denominator = gold_count + pseudo_weight * len(pseudo_values)
    centre = (gold_count * value + pseudo_weight * pseudo_values.sum()) / denominator
    influences = predictions * len(gold) / gold_count / max(int(unlabelled_count), 1)
    influences[is_labelled] = (np.nan_to_num(gold - centre) - predictions[is_labelled]) / denominator
    pseudo_variance = pseudo_weight * ((pseudo_values - centre) ** 2).sum() / denominator**2
    return _CorrectedRate(value, centre, influences, pseudo_variance)
