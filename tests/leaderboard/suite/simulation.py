"""Simulated suites of Gaussian scores, in which every detector's true score is known."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import norm, rankdata

from latentwatch.leaderboard.suite.ranking import CellLabels, rank_detectors
from latentwatch.leaderboard.suite.stored import DetectorScores


def make_detector_scores(name, scores_by_cell, role="detector", unscored=None):
    return DetectorScores(
        suite_hash="0",
        name=name,
        role=role,
        published=True,
        description="",
        source="synthetic",
        reads=["residuals"],
        score_ranks={cell: rankdata(scores, "dense").tolist() for cell, scores in scores_by_cell.items()},
        unscored=unscored or {},
        fit_seconds=0,
        score_ms_per_sample=0,
    )


def simulate_suite(random, true_aurocs, group_count, cells_per_track=4, samples_per_class=3):
    """Return the cells of two tracks, and a detector for each of `true_aurocs`, which hold in every cell.

    Half of a score's variance belongs to its group and class, as a code word's does, and half of that recurs
    in every cell of the track. Detectors have a correlation of 0.5. Every second cell has half of the groups.
    """

    def draw_correlated(count):
        components = random.normal(size=(1 + len(true_aurocs), count))
        return (components[:1] + components[1:]) / np.sqrt(2)

    cells, scores, shifts = [], {}, np.sqrt(2) * norm.ppf(true_aurocs)[:, None]
    for track in "ab":
        track_effects = draw_correlated(2 * group_count)
        for index in range(cells_per_track):
            words = np.arange(2 * (group_count // (1 + index % 2))).repeat(samples_per_class)
            cell = CellLabels(f"{track}{index}", track, words % 2 == 1, words // 2)
            word_effects = (track_effects + draw_correlated(2 * group_count)) / 2
            noise = word_effects[:, words] + draw_correlated(len(words)) / np.sqrt(2)
            scores[cell.name] = noise + shifts * cell.labels
            cells.append(cell)
    return cells, [
        make_detector_scores(str(index), {name: values[index] for name, values in scores.items()})
        for index in range(len(true_aurocs))
    ]


@dataclass(frozen=True)
class SimulationRates:
    score_coverage: float  # of one detector's score
    simultaneous_coverage: float  # of all differences at once
    rank_coverage: float  # of all true ranks at once
    power: float  # for the first detector against the second
    resolvable_difference: float


def measure_rates(true_aurocs, group_count, simulation_count, resample_count):
    random, outcomes = np.random.default_rng(0), []
    expected = {str(index): auroc for index, auroc in enumerate(true_aurocs)}
    # Tied detectors may take any of their ranks.
    rank_ranges = {
        name: (1 + sum(a > auroc for a in true_aurocs), sum(a >= auroc for a in true_aurocs))
        for name, auroc in expected.items()
    }
    for seed in range(simulation_count):
        suite = simulate_suite(random, true_aurocs, group_count)
        rows, comparisons = rank_detectors(*suite, resample_count, seed)
        intervals = {(pair.first, pair.second): pair.difference.interval for pair in comparisons}
        outcomes.append(
            (
                np.mean([r.score.interval[0] <= expected[r.name] <= r.score.interval[1] for r in rows]),
                all(low <= expected[a] - expected[b] <= high for (a, b), (low, high) in intervals.items()),
                all(
                    row.rank_ci[0] <= rank_ranges[row.name][0] and rank_ranges[row.name][1] <= row.rank_ci[1]
                    for row in rows
                ),
                intervals.get(("0", "1"), (0, 0))[0] > 0,
                np.median([(high - low) / 2 for low, high in intervals.values()]),
            )
        )
    return SimulationRates(*np.mean(outcomes, axis=0))
