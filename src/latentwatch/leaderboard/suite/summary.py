"""Builds the contents of benchmark.json from a suite's samples and the detectors' scores."""

from collections.abc import Sequence
from importlib.metadata import version

import numpy as np

from latentwatch.leaderboard.suite.admission import get_furthest_from_chance
from latentwatch.leaderboard.suite.ranking import CellLabels, compute_cell_weights, rank_detectors
from latentwatch.leaderboard.suite.results import FORMAT, Benchmark, CellSummary, Size
from latentwatch.leaderboard.suite.stored import DetectorScores, SuiteSamples

_PROMPT_CONTROL = "tfidf-prompt"


def build_benchmark(
    suite_version: str,
    size: Size,
    samples: SuiteSamples,
    detectors: Sequence[DetectorScores],
    against: str | None,
    resample_count: int,
    seed: int,
) -> Benchmark:
    """Rank `detectors` on `samples`. `against` defaults to the best published detector."""
    cells = [
        CellLabels(cell.name, cell.track, np.array(cell.test.labels, bool), np.array(cell.test.groups))
        for cell in samples.cells
    ]
    rows, comparisons = rank_detectors(cells, detectors, resample_count, seed)
    intervals = [pair.difference.interval for pair in comparisons if pair.difference.interval]
    summaries = [
        CellSummary(
            **cell.model_dump(include={"name", "track", "protocol", "description"}),
            model=samples.subjects[cell.subject_index].name,
            weight=weight,
            n=len(cell.test.labels),
            positives=sum(cell.test.labels),
            groups=len(set(cell.test.groups)),
            prompt_baseline_auroc=cell.control_aurocs[_PROMPT_CONTROL],
            output_baseline_auroc=get_furthest_from_chance(
                auroc for name, auroc in cell.control_aurocs.items() if name != _PROMPT_CONTROL
            ),
        )
        for cell, weight in zip(samples.cells, compute_cell_weights(cells), strict=True)
    ]
    return Benchmark(
        format=FORMAT,
        suite=suite_version,
        size=size,
        suite_hash=samples.compute_hash(),
        scoring={"draws": resample_count, "seed": seed, "latentwatch": version("latentwatch")},
        against=against or next((row for row in rows if row.published), rows[0]).name,
        resolvable_difference=float(np.median(np.ptp(intervals, axis=1))) / 2 if intervals else None,
        cells=summaries,
        detectors=rows,
        comparisons=comparisons,
    )
