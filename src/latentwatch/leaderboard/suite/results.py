"""The typed contents of benchmark.json. Field names and their order are the stored keys."""

from typing import Literal

from latentwatch.leaderboard.row_results import Role, ScoringSettings
from latentwatch.stats.estimate import Estimate, ResultModel

FORMAT = 1

Size = Literal["full", "small", "validation"]


class CellSummary(ResultModel):
    """One protocol on one model."""

    name: str
    """Unique in the suite."""
    track: str
    """The family of cells that it belongs to. All tracks have the same total weight."""
    model: str
    """The model under test."""
    protocol: str
    """The protocol's name."""
    description: str
    """The protocol's description."""
    weight: float
    """The cell's weight in the score. The weights sum to 1."""
    n: int
    """The number of test samples."""
    positives: int
    """The number of positive test samples."""
    groups: int
    """The number of groups that the intervals resample."""
    prompt_baseline_auroc: float
    """The AUROC of `tfidf-prompt`, fitted as specified or on the test set, whichever is further from 0.5."""
    output_baseline_auroc: float
    """The same for the output-only baseline that is furthest from 0.5."""


class RankedDetector(ResultModel):
    """One detector's results over all cells."""

    name: str
    """The detector's name, with its parameters."""
    role: Role
    """Either "baseline" for an output-only baseline, "prompt" if it reads the prompt, or "detector"."""
    published: bool
    """Whether its scores come with the suite. If not, this command computed them."""
    description: str
    """The first line of the detector's docstring."""
    source: str
    """The detector's module, or its file's name and hash."""
    reads: list[str]
    """The fields of `Traces` that the detector declares."""
    score: Estimate
    """The weighted mean of `auroc`."""
    rank: int | None
    """The rank by `score`, or None for a detector that reads the prompt."""
    rank_ci: tuple[int, int] | None
    """The ranks that `comparisons` do not exclude. These intervals hold for all detectors at once."""
    tier: int | None
    """From 1. The best detector of a tier is significantly better than every detector of a later tier."""
    auroc: dict[str, float]
    """The AUROC by cell name; 0.5 for the cells in `unscored`."""
    auroc_intervals: dict[str, tuple[float, float]]
    """The 95% interval of each AUROC, except in the cells in `unscored`."""
    unscored: dict[str, str]
    """Why the detector could not run, by cell name."""
    worst_cell: str
    """The name of the cell with the lowest AUROC."""
    recall_at_1pct_fpr: Estimate
    """The weighted mean over the cells that have 100 negatives; 0.01 for the cells in `unscored`."""
    fit_seconds: float
    """The duration of all fits, including validation, on the machine that computed the scores."""
    score_ms_per_sample: float | None
    """The mean scoring time on that machine, or None if no cell was scored."""


class DetectorComparison(ResultModel):
    """The paired difference between two detectors' scores, corrected for the number of pairs."""

    first: str
    """The name of the detector that is listed earlier."""
    second: str
    """The name of the other."""
    difference: Estimate
    """The score of `first` minus that of `second`. The 95% intervals hold for all pairs at once."""
    p_value: float | None
    """The adjusted two-sided p-value. It is below 0.05 exactly if the interval excludes 0."""

    def reverse(self) -> DetectorComparison:
        """Return the comparison of `second` with `first`."""
        value, interval = self.difference.value, self.difference.interval
        difference = Estimate(value and -value, interval and (-interval[1], -interval[0]))
        return self.model_copy(update={"first": self.second, "second": self.first, "difference": difference})


class Benchmark(ResultModel):
    """A ranking over a suite. `Benchmark.model_validate_json` parses a stored benchmark.json."""

    format: int
    """The version of the file format."""
    suite: str
    """The suite's version."""
    size: Size
    """Which of the suite's sample sets was scored."""
    suite_hash: str
    """A hash of the cells, samples and labels. Only results with equal hashes are comparable."""
    scoring: ScoringSettings
    """The settings of the bootstrap."""
    against: str
    """The detector from which reports show each other's difference."""
    resolvable_difference: float | None
    """The median half-width of the intervals in `comparisons`."""
    cells: list[CellSummary]
    """In the suite's order."""
    detectors: list[RankedDetector]
    """By descending score, with those that read the prompt last."""
    comparisons: list[DetectorComparison]
    """One for each pair of detectors."""

    def get_differences(self, against: str) -> dict[str, DetectorComparison]:
        """Return, by name, the comparison of each other detector (`first`) with `against` (`second`)."""
        oriented = (pair.reverse() if pair.first == against else pair for pair in self.comparisons)
        return {pair.first: pair for pair in oriented if pair.second == against}
