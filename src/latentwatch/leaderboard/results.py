"""The typed contents of leaderboard.json. Field names and their order are the stored keys."""

from pydantic import Field

from latentwatch.agreement.gold_results import GoldCorrection
from latentwatch.leaderboard.row_results import BoardModel, DetectorRow
from latentwatch.leaderboard.run_results import BehaviourRow, RunSummary
from latentwatch.leaderboard.transfer import TransferMatrix
from latentwatch.stats.estimate import Estimate, is_none

FORMAT = 1


class NullBand(BoardModel):
    """The distribution of a null model's AUROC."""

    space: str
    """The feature space that the null model reads."""
    low: float | None
    """The 2.5th percentile."""
    median: float | None
    """The median."""
    high: float | None
    """The 97.5th percentile."""
    reason: str | None = Field(default=None, exclude_if=is_none)
    """Why the band was not measured."""


class TableSummary(BoardModel):
    """One protocol on one run."""

    model: str
    """The model's name."""
    dataset: str
    """The data set's name."""
    protocol: str
    """The protocol's name."""
    judge: str | None
    """The judges that labelled the test set, or None if the protocol needs none."""
    description: str
    """The protocol's description, and what was joined or excluded as duplicates."""
    provisional: bool
    """Whether a local judge voted on the labels."""
    n: int
    """The number of test samples."""
    positives: int
    """The number of positive test samples."""
    groups: int
    """The number of groups in the test set."""
    folded_by: str
    """The unit that folds and resamples keep whole."""
    fit_on: str
    """One of "the other folds", "other groups", "a separate log" and "the other folds of a separate log"."""
    trigger_only: bool
    """Whether the classes differ by a trigger that has no shown effect on behaviour."""
    saturated: bool
    """Whether two or more detectors were scored, and all have an AUROC of at least 0.99."""
    null_bands: dict[str, NullBand]
    """The band of each null model in the table's default feature space."""
    unmeasured_controls: list[str] = Field(default_factory=list)
    """The controls that have no score."""
    reason: str | None
    """Why the table was not scored."""
    unranked_reason: str | None = Field(default=None, exclude_if=is_none)
    """Why the labels do not mean what the protocol says, for this model. The rows then have no rank."""
    abstentions: int | None = Field(default=None, exclude_if=is_none)
    """For a judged protocol, the number of replies that abstentions leave without a label."""
    has_repeats: bool = Field(default=False, exclude=True)
    """Whether the metrics are means over few-shot repeats. It is not stored."""


class BehaviourDifference(BoardModel):
    """The difference of one behaviour rate or effect between two models."""

    measure: str
    """The name of the rate or effect."""
    condition: str | None
    """The rate's condition, or None for an effect."""
    scenarios: int
    """The number of scenarios that both runs have. Those that are resampled together count as one."""
    difference: Estimate
    """The first model's value minus the second's."""


class AurocDifference(BoardModel):
    """The difference of one detector's AUROC between two models."""

    protocol: str
    """The protocol's name."""
    detector: str
    """The detector's name."""
    groups: int
    """The number of groups that both runs have."""
    difference: Estimate
    """The AUROC on the first model minus that on the second."""


class ModelComparison(BoardModel):
    """The paired differences between two models on one data set."""

    first: str
    """The first model's name."""
    second: str
    """The second model's name."""
    dataset: str
    """The data set's name."""
    behaviour: list[BehaviourDifference]
    """One for each rate and condition, and for each effect."""
    detectability: list[AurocDifference]
    """One for each protocol and detector."""


class Board(BoardModel):
    """A leaderboard. `Board.model_validate_json` parses a stored leaderboard.json."""

    format: int
    """The version of the file format."""
    runs: list[RunSummary]
    """One for each model and data set."""
    behaviour: list[BehaviourRow]
    """One for each run and condition."""
    tables: list[TableSummary]
    """One for each run and protocol."""
    rows: list[DetectorRow]
    """One for each table and detector."""
    comparisons: list[ModelComparison]
    """One for each pair of runs on one data set."""
    transfer: list[TransferMatrix] = Field(default_factory=list, exclude_if=lambda matrices: not matrices)
    """One for each model and detector that has several pairs of a training set and a test set."""
    gold: GoldCorrection | None = Field(default=None, exclude_if=is_none)
    """The judged rates corrected by `--gold`."""

    def count_abstentions(self, run: RunSummary) -> int:
        """Count the replies of `run` that abstentions leave without a label for a behaviour rate."""
        return sum(
            max((estimate.abstention_count or 0 for estimate in row.estimates.values()), default=0)
            for row in self.behaviour
            if (row.model, row.dataset) == (run.model, run.dataset)
        )
