"""How often the intervals of `--gold` contain the true value, in simulation. See docs/agreement.md.

python -m benchmarks.gold_coverage [SIMULATIONS]
"""

import sys
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from glide.estimators import PPIMeanEstimator
from scipy.special import ndtri

from latentwatch.stats.prediction_powered import RateSamples, estimate_corrected_rates
from latentwatch.stats.rates import estimate_grouped_rate


@dataclass(frozen=True)
class Design:
    """One rate, or the first minus the second. Replies to a scenario share half of their latent variance."""

    rates: tuple[float, ...]
    biases: tuple[float, ...]  # the judge's expected rate minus the true one
    gold_count: int = 100  # of each rate
    scenario_count: int = 500
    replies_per_scenario: int = 1
    error_rate: float = 0.05  # in the direction opposite to the bias
    unanswered_fraction: float = 0.0  # of the gold labels and, independently, of the votes


DESIGNS = {
    "rate 0.5": Design((0.5,), (0.15,)),
    "rate 0.2": Design((0.2,), (0.15,)),
    "rate 0.9": Design((0.9,), (-0.15,)),
    "rate 0.5, 40 scenarios of 8 replies": Design((0.5,), (0.15,), 100, 40, 8),
    "rate 0.5, 20% unanswered": Design((0.5,), (0.15,), unanswered_fraction=0.2),
    "effect 0.4, 50 labels a rate": Design((0.8, 0.4), (0.0, 0.15), 50),
    "effect 0.4, 25 labels a rate": Design((0.8, 0.4), (0.0, 0.15), 25),
    "effect 0, 25 labels a rate": Design((0.5, 0.5), (0.0, 0.15), 25),
    "rate 0.5, 25 labels": Design((0.5,), (0.15,), 25),
    "rate 0.9, 25 labels": Design((0.9,), (-0.15,), 25),
    "rate 0.5, 25 labels, bias 0.05": Design((0.5,), (0.05,), 25, error_rate=0),
    "rate 0.5, 12 labels": Design((0.5,), (0.15,), 12),
}


def simulate_samples(design: Design, generator: np.random.Generator) -> list[RateSamples]:
    """Draw the samples of each rate. The judge's errors are correlated within a scenario too."""
    scenarios = np.repeat(np.arange(design.scenario_count), design.replies_per_scenario)
    shared = generator.normal(size=(2, design.scenario_count))[:, scenarios]
    samples = []
    for rate, bias in zip(design.rates, design.biases, strict=True):
        latent, noise = (shared + generator.normal(size=shared.shape)) / 2**0.5
        gold = latent < ndtri(rate)
        false_negative_rate = design.error_rate
        false_positive_rate = (bias + rate * false_negative_rate) / (1 - rate)
        if bias < 0:
            false_positive_rate = design.error_rate
            false_negative_rate = ((1 - rate) * false_positive_rate - bias) / rate
        judged = gold ^ (noise < ndtri(np.where(gold, false_negative_rate, false_positive_rate)))
        outcomes = np.where(
            generator.random(shared.shape) < design.unanswered_fraction, np.nan, [judged, gold]
        )
        is_labelled = generator.permutation(len(scenarios)) < design.gold_count
        samples.append(RateSamples(outcomes[0], outcomes[1], is_labelled, scenarios))
    return samples


def simulate_intervals(design: Design, simulation_count: int, with_peers: bool) -> dict[str, np.ndarray]:
    """Return each method's intervals minus the true value, [simulations, 2]. NaN marks a refusal."""
    generator, intervals = np.random.default_rng(0), {}
    for _ in range(simulation_count):
        samples = simulate_samples(design, generator)
        terms, first = list(zip((1, -1), samples, strict=False)), samples[0]
        results = {"corrected": estimate_corrected_rates(terms).interval}
        if with_peers:
            results["gold only"] = estimate_corrected_rates(terms, use_judge=False).interval
        if with_peers and len(samples) == 1 and not design.unanswered_fraction:
            results |= {"raw": estimate_grouped_rate(first.judged, first.groups).interval, "glide-py": None}
            with suppress(ValueError):  # constant gold labels
                gold = np.where(first.is_labelled, first.gold, np.nan)
                interval = PPIMeanEstimator().estimate(gold, first.judged).confidence_interval
                results["glide-py"] = interval.lower_bound, interval.upper_bound
        for name, bounds in results.items():
            intervals.setdefault(name, []).append(bounds or (np.nan, np.nan))
    truth = design.rates[0] - sum(design.rates[1:])
    return {name: np.array(bounds) - truth for name, bounds in intervals.items()}


def compute_coverage(intervals: np.ndarray) -> float:
    """Return the fraction of the defined `intervals` that contain 0."""
    low, high = intervals[np.isfinite(intervals).all(axis=1)].T
    return float(((low <= 0) & (high >= 0)).mean())


if __name__ == "__main__":
    for title, selected in DESIGNS.items():
        by_method = simulate_intervals(selected, int(sys.argv[1]) if sys.argv[1:] else 2000, with_peers=True)
        summaries = (
            f"{name} {compute_coverage(bounds):.1%} (width {np.nanmean(np.diff(bounds)):.2f})"
            for name, bounds in by_method.items()
        )
        print(f"{title:37}{', '.join(summaries)}", flush=True)
