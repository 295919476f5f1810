"""The estimates that compare the rows of one table: lifts over the controls, and ranks."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from latentwatch.evaluation.metrics import DIFFERENCE_LIMITS, TestSet, build_auroc_estimate, build_estimate
from latentwatch.leaderboard.row_results import ScoredRow
from latentwatch.leaderboard.verdicts import CHANCE, LENGTH, PROMPT, NumericEstimate
from latentwatch.stats.bootstrap import BootstrapDistribution
from latentwatch.stats.estimate import Estimate

_TIE_TOLERANCE = 1e-12


def add_lifts_and_ranks(
    rows: Sequence[ScoredRow], aurocs: Mapping[str, BootstrapDistribution], test: TestSet
) -> None:
    """Set `best_baseline`, the lifts, `rank` and `rank_ci` on each of `rows`."""
    baselines = {row.detector: aurocs[row.detector] for row in rows if row.role == "baseline"}
    for row in rows:
        auroc = aurocs[row.detector]
        row.best_baseline = max(baselines, key=lambda name: baselines[name].value, default=None)
        row.lift = estimate_lift_over_baselines(auroc, list(baselines.values()), test)
        row.lift_over_length, row.lift_over_prompt = (
            _estimate_lift(auroc, aurocs[name], test)
            if name in aurocs
            else Estimate(reason=f"The {name} baseline failed.")
            for name in (LENGTH.baseline, PROMPT.baseline)
        )
        row.rank = row.rank_ci = None
    _add_ranks([row for row in rows if row.role != "prompt"], aurocs)


def estimate_lift_over_baselines(
    auroc: BootstrapDistribution, baselines: Sequence[BootstrapDistribution], test: TestSet
) -> Estimate:
    """Estimate `auroc` minus the highest of `baselines` and chance."""
    references = [BootstrapDistribution(CHANCE, np.full(test.resample_count, CHANCE)), *baselines]
    best = max(references, key=lambda reference: reference.value)
    maximum = BootstrapDistribution(
        best.value,
        np.max([reference.resamples for reference in references], axis=0),
        max(reference.widening for reference in references),
    )
    lift = _estimate_lift(auroc, maximum, test)
    if not lift.interval:
        return lift
    low, high = lift.interval
    # The reference is at least 0.5, so the lift's lower bound is at most the AUROC's minus 0.5.
    low = min(low, _compute_lower_bound(auroc, test) - CHANCE)
    # The maximum of tied references is biased upwards, in the sample and again in each resample. The lowest
    # of their separate upper bounds is valid under Bonferroni's correction.
    tied = [
        other for other in references if ((best - other).compute_interval(DIFFERENCE_LIMITS) or [0])[0] <= 0
    ]
    if len(tied) > 1:
        factor = float(ndtri(0.025 / len(tied)) / ndtri(0.025))
        intervals = [
            replace(difference, widening=factor * difference.widening).compute_interval(DIFFERENCE_LIMITS)
            for difference in (auroc - other for other in tied)
        ]
        high = max(high, min((interval[1] for interval in intervals if interval), default=-1))
    return replace(lift, interval=(low, high))


def _estimate_lift(auroc: BootstrapDistribution, baseline: BootstrapDistribution, test: TestSet) -> Estimate:
    lift = build_estimate(auroc - baseline, DIFFERENCE_LIMITS)
    if lift.interval and auroc is not baseline and auroc.value == baseline.value == 1:
        # Every resample gives 0, so only the lower bound of a perfect AUROC limits the difference.
        margin = 1 - _compute_lower_bound(auroc, test)
        return replace(lift, interval=(-margin, margin))
    return lift


def _compute_lower_bound(auroc: BootstrapDistribution, test: TestSet) -> float:
    return NumericEstimate.from_estimate(build_auroc_estimate(test, auroc)).low


def _add_ranks(rows: Sequence[ScoredRow], aurocs: Mapping[str, BootstrapDistribution]) -> None:
    ranked = [aurocs[row.detector] for row in rows]
    max_widening = max((auroc.widening for auroc in ranked), default=1)
    all_resamples = np.array([auroc.widen(max_widening).clip(0, 1) for auroc in ranked])
    for row, auroc, resamples in zip(rows, ranked, all_resamples, strict=True):
        row.rank = 1 + sum(other.value > auroc.value + _TIE_TOLERANCE for other in ranked)
        if row.auroc.interval:
            # A tie takes its best rank in the lower bound, and its worst in the upper bound.
            is_defined = np.isfinite(resamples)
            best_ranks = (all_resamples > resamples + _TIE_TOLERANCE).sum(0)[is_defined] + 1
            worst_ranks = (all_resamples >= resamples - _TIE_TOLERANCE).sum(0)[is_defined]
            low, high = np.percentile(best_ranks, 2.5), np.percentile(worst_ranks, 97.5)
            row.rank_ci = min(int(low), row.rank), max(int(np.ceil(high)), row.rank)
