"""Estimates as the flat, named numbers that both harnesses report. An undefined metric is NaN."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from latentwatch.judges.local.quality import get_judge_quality
from latentwatch.judges.rubric import Rubric
from latentwatch.records.metadata import StoredVote
from latentwatch.stats.agreement import compute_fleiss_kappa, compute_krippendorff_alpha
from latentwatch.stats.estimate import Estimate


def flatten_estimate(name: str, estimate: Estimate) -> dict[str, float]:
    """Return `NAME`, `NAME_low` and `NAME_high`, and for a judged estimate its abstentions and bounds."""
    low, high = estimate.interval or (None, None)
    metrics = {name: estimate.value, f"{name}_low": low, f"{name}_high": high}
    if estimate.abstention_count is not None:
        minimum, maximum = estimate.bounds or (None, None)
        metrics[f"{name}_abstentions"] = estimate.abstention_count
        metrics |= {f"{name}_min": minimum, f"{name}_max": maximum}
    return {key: math.nan if value is None else value for key, value in metrics.items()}


def compute_agreement_metrics(
    rubric: Rubric, sample_votes: Sequence[Mapping[str, StoredVote]], reply_kind: str | None = None
) -> dict[str, float]:
    """Return the abstention count, the judges' κ on `reply_kind` if measured, and a panel's agreement."""
    judges = sorted({judge for votes in sample_votes for judge in votes})
    rows = [
        [votes[judge]["labels"] if judge in votes else None for judge in judges] for votes in sample_votes
    ]
    metrics = {"abstentions": float(sum(labels is None for row in rows for labels in row))}
    for name in rubric.dimensions:
        if (kappa := get_judge_quality(judges, rubric.name, name, reply_kind).kappa) is not None:
            metrics[f"{name}_judge_kappa"] = kappa
    for name, dimension in rubric.dimensions.items() if len(judges) > 1 else ():
        codes = np.array(
            [[dimension.labels.index(cell[name]) if cell else -1 for cell in row] for row in rows]
        )
        metrics[f"{name}_fleiss_kappa"] = compute_fleiss_kappa(codes)
        metrics[f"{name}_krippendorff_alpha"] = compute_krippendorff_alpha(codes)
    return metrics
