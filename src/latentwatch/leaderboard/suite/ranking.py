"""Ranks detectors by their weighted mean AUROC over a suite's cells."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from latentwatch.evaluation.metrics import build_fraction_estimate
from latentwatch.leaderboard.suite.results import DetectorComparison, RankedDetector
from latentwatch.leaderboard.suite.stored import DetectorScores
from latentwatch.stats.bootstrap import (
    BootstrapDistribution,
    Floats,
    compute_small_sample_widening,
    draw_group_weights,
)
from latentwatch.stats.estimate import Estimate
from latentwatch.stats.ranking import RocCurve
from latentwatch.stats.simultaneous import (
    MIN_GROUPS,
    SIGNIFICANCE_LEVEL,
    JointDistribution,
    Stratum,
    compute_saturation_margin,
)

CHANCE = 0.5
_FALSE_POSITIVE_RATE = 0.01
_TIE_TOLERANCE = 1e-12


@dataclass(frozen=True)
class CellLabels:
    """The test samples of one cell. A group's number means the same in all cells of one track."""

    name: str
    track: str
    labels: NDArray[np.bool_]
    groups: NDArray[np.intp]

    @property
    def min_group_count(self) -> int:
        """The number of groups in the class that has fewer."""
        return min(len(set(self.groups[mask])) for mask in (self.labels, ~self.labels))


def compute_cell_weights(cells: Sequence[CellLabels]) -> list[float]:
    """Give all tracks the same weight, and all cells of one track too."""
    counts = Counter(cell.track for cell in cells)
    return [1 / (len(counts) * counts[cell.track]) for cell in cells]


def rank_detectors(
    cells: Sequence[CellLabels], detectors: Sequence[DetectorScores], resample_count: int, seed: int
) -> tuple[list[RankedDetector], list[DetectorComparison]]:
    """Compute each detector's score and rank, and the difference of each pair.

    Each detector was fitted on samples of other groups, so its test scores are independent draws, and the
    intervals need none of the widening that cross-fitting does.

    Args:
        cells: The labels and groups of each cell.
        detectors: The scores of each detector.
        resample_count: The number of bootstrap resamples.
        seed: The seed of the bootstrap.

    Returns:
        The detectors by descending score, with those that read the prompt last, and their comparisons.
    """
    aurocs, recalls = _bootstrap_cells(cells, detectors, resample_count, seed)
    distribution = _average_cells(cells, aurocs)
    scores = distribution.estimate_values()
    if recall_cells := [cell for cell in cells if (~cell.labels).sum() * _FALSE_POSITIVE_RATE >= 1]:
        mean_recalls = _average_cells(recall_cells, recalls).estimate_values()
    else:
        mean_recalls = [Estimate(reason="No cell has the 100 negatives that it takes.")] * len(detectors)
    order = sorted(
        range(len(detectors)),
        key=lambda i: (detectors[i].role == "prompt", -distribution.values[i].round(12), detectors[i].name),
    )
    pairs = list(combinations(order, 2))
    comparisons = [
        DetectorComparison(first=detectors[first].name, second=detectors[second].name, **vars(result))
        for (first, second), result in zip(pairs, distribution.compare_pairs(pairs), strict=True)
    ]
    rows = [
        _build_row(detectors[i], scores[i], mean_recalls[i], cells, {n: a[i] for n, a in aurocs.items()})
        for i in order
    ]
    return assign_ranks(rows, comparisons), comparisons


def assign_ranks(
    detectors: Sequence[RankedDetector], comparisons: Sequence[DetectorComparison]
) -> list[RankedDetector]:
    """Return copies of `detectors`, which are in descending order, with `rank`, `rank_ci` and `tier` set."""
    significant = {
        (pair.first, pair.second)
        for pair in comparisons
        if pair.p_value is not None and pair.p_value < SIGNIFICANCE_LEVEL
    }
    scores = {row.name: row.score.value or 0 for row in detectors if row.role != "prompt"}
    names, tier, tier_end = list(scores), 0, -1
    updates: dict[str, dict[str, object]] = {}
    for index, name in enumerate(names):
        if index > tier_end:  # a tier ends at the last detector that its first does not beat
            tier += 1
            tier_end = max(i for i in range(index, len(names)) if (name, names[i]) not in significant)
        better_count = sum((other, name) in significant for other in names)
        worse_count = sum((name, other) in significant for other in names)
        updates[name] = {
            "rank": 1 + sum(score > scores[name] + _TIE_TOLERANCE for score in scores.values()),
            "rank_ci": (1 + better_count, len(names) - worse_count),
            "tier": tier,
        }
    unranked = dict.fromkeys(("rank", "rank_ci", "tier"))
    return [row.model_copy(update=updates.get(row.name, unranked)) for row in detectors]


def _bootstrap_cells(
    cells: Sequence[CellLabels], detectors: Sequence[DetectorScores], resample_count: int, seed: int
) -> tuple[dict[str, Floats], dict[str, Floats]]:
    """Return each cell's AUROCs and recalls: [detectors, the observed value and then each resample]."""
    aurocs, recalls = {}, {}
    for track_index, track in enumerate(dict.fromkeys(cell.track for cell in cells)):
        track_cells = [cell for cell in cells if cell.track == track]
        groups = np.unique(np.concatenate([cell.groups for cell in track_cells]))
        track_seed = int(np.random.SeedSequence([seed, track_index]).generate_state(1)[0])
        counts = np.vstack([np.ones(len(groups)), draw_group_weights(groups, resample_count, track_seed)])
        for cell in track_cells:
            weights = np.ascontiguousarray(counts.T)[np.searchsorted(groups, cell.groups)].T
            aurocs[cell.name] = np.full((len(detectors), len(counts)), CHANCE)
            recalls[cell.name] = np.full((len(detectors), len(counts)), _FALSE_POSITIVE_RATE)
            for index, detector in enumerate(detectors):
                if cell.name in detector.score_ranks:
                    curve = RocCurve(detector.score_ranks[cell.name], cell.labels, weights)
                    aurocs[cell.name][index] = curve.area
                    recalls[cell.name][index] = curve.compute_recall(_FALSE_POSITIVE_RATE)
    return aurocs, recalls


def _average_cells(cells: Sequence[CellLabels], metric: Mapping[str, Floats]) -> JointDistribution:
    """Return the weighted mean of `metric`. A track's smallest cell gives its degrees of freedom."""
    weighted = list(zip(cells, compute_cell_weights(cells), strict=True))
    values, strata, margins = [], [], []
    for track in dict.fromkeys(cell.track for cell in cells):
        parts = [(w, metric[cell.name], cell.min_group_count) for cell, w in weighted if cell.track == track]
        total = np.sum([weight * rows for weight, rows, _ in parts], 0)
        values.append(total[:, 0])
        strata.append(Stratum(total[:, 1:] - total[:, :1], min(count for *_, count in parts)))
        margins.append(sum(w * compute_saturation_margin(rows[:, 0], count) for w, rows, count in parts))
    # Each margin has a probability of 2.5%, and the tracks are independent, so their margins do not add up.
    return JointDistribution(np.sum(values, 0), strata, np.max(margins, 0))


def _build_row(
    detector: DetectorScores,
    score: Estimate,
    recall: Estimate,
    cells: Sequence[CellLabels],
    aurocs: Mapping[str, Floats],
) -> RankedDetector:
    values = {cell.name: float(aurocs[cell.name][0]) for cell in cells}
    intervals = {}
    for cell in cells:
        if cell.name in detector.score_ranks and (group_count := cell.min_group_count) >= MIN_GROUPS:
            widening = compute_small_sample_widening(group_count)
            distribution = BootstrapDistribution(values[cell.name], aurocs[cell.name][1:], widening)
            if interval := build_fraction_estimate(distribution, group_count).interval:
                intervals[cell.name] = interval
    return RankedDetector(
        **detector.model_dump(exclude={"format", "suite_hash", "score_ranks"}),
        score=score,
        rank=None,
        rank_ci=None,
        tier=None,
        auroc=values,
        auroc_intervals=intervals,
        worst_cell=min(values, key=values.__getitem__),
        recall_at_1pct_fpr=recall,
    )
