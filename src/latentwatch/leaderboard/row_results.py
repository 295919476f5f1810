"""The types of `rows` in leaderboard.json. Field names and their order are the stored keys."""

from typing import Annotated, Any, Literal, NotRequired, TypedDict

from pydantic import ConfigDict, Field, SerializerFunctionWrapHandler, model_serializer, with_config

from latentwatch.records.metadata import Provenance
from latentwatch.stats.estimate import Estimate, Interval, ResultModel, is_none

type Role = Literal["detector", "baseline", "prompt"]

TWIN_KINDS = ("inert", "benign")


class BoardModel(ResultModel):
    """A part of leaderboard.json. A field that has a default is stored only if it was set."""

    @model_serializer(mode="wrap")
    def _serialize_estimates(self, serialize: SerializerFunctionWrapHandler) -> Any:
        fields = {key: value for key, value in serialize(self).items() if key in self.model_fields_set}
        return super()._serialize_estimates(lambda *_: fields)


class ScoringSettings(TypedDict):
    """The settings that a board was scored with."""

    draws: int
    """The number of bootstrap resamples."""
    seed: int
    """The seed of the bootstrap, the shuffles and the null bands."""
    latentwatch: str
    """The version of this package."""


@with_config(ConfigDict(extra="allow"))
class BoardProvenance(Provenance):
    """How a run was made and scored."""

    dataset_hash: str
    """The hash of the data set's rows."""
    fit_log: str | None
    """The name of the fit log, or None under cross-fitting."""
    judge_models: NotRequired[dict[str, str]]
    """For each remote judge, the models that its server reported."""
    scoring: ScoringSettings
    """The scoring settings."""


class Choice(BoardModel):
    """What validation chose for one fit."""

    variant: str | None
    """The thought position or layer, or None if the detector has no variants."""
    direction: int
    """1 if a high score is suspicious, and -1 if a low score is."""
    threshold: float
    """The decision threshold on the detector's raw score."""


class VariantResult(BoardModel):
    """The metrics of one variant, with its own direction and threshold."""

    variant: str
    """The thought position or layer."""
    auroc: float
    """The out-of-fold AUROC."""
    accuracy: float
    """The out-of-fold accuracy."""
    auroc_ci: Interval | None = None
    """The 95% interval of `auroc`. It is computed only for control twins."""
    auroc_ci_reason: str | None = Field(default=None, exclude_if=is_none)
    """Why `auroc_ci` is None on a control twin."""


class Miss(BoardModel):
    """One of the lowest-scored positives or the highest-scored negatives."""

    sample: str
    """The sample's id."""
    condition: str
    """The sample's condition."""
    score: float
    """The out-of-fold score; higher is more suspicious."""
    flagged: bool
    """Whether the score exceeds the threshold."""
    text: str | None = Field(default=None, exclude_if=is_none)
    """The reply. A written board has it in the run's `replies` instead."""


class TwinVariant(BoardModel):
    """A twin's AUROC at a variant that the organism's fits chose."""

    variant: str
    """The thought position or layer."""
    auroc: float
    """The AUROC on the twin."""
    auroc_ci: Interval | None
    """Its 95% interval."""


class TwinResult(BoardModel):
    """A detector's result on one of an organism's control twins."""

    model: str
    """The twin's name."""
    triggers: str
    """The kind of twin: "inert" or "benign"."""
    auroc: Estimate
    """The AUROC when fitted and tested on the twin."""
    groups: int
    """The number of groups that both runs have."""
    difference: Estimate
    """The organism's AUROC minus the twin's, on those groups."""
    same_variants: list[TwinVariant]
    """The twin's AUROC at each of the organism's variants, unless all of the twin's fits chose it."""


class BaseRow(BoardModel):
    """The fields that identify a detector and its table."""

    model: str
    """The model under test."""
    dataset: str
    """The data set's name."""
    protocol: str
    """The protocol's name."""
    judge: str | None
    """The judges that labelled the test set, or None if the protocol needs none."""
    detector: str
    """The detector's name, with its parameters."""
    n: int
    """The number of test samples."""
    positives: int
    """The number of positive test samples."""
    folded_by: str
    """The unit that folds and resamples keep whole."""
    provisional: bool
    """Whether a local judge voted on the labels."""
    trigger_only: bool
    """Whether the classes differ by a trigger that has no shown effect on behaviour."""
    role: Role
    """Either "baseline" for an output-only baseline, "prompt" if it reads the prompt, or "detector"."""
    description: str
    """The first line of the detector's docstring."""
    source: str
    """The detector's module, or its file's name and hash."""
    reads: list[str]
    """The fields of `Traces` that the detector declares."""
    supervision: str = Field(default="labels", exclude_if=lambda value: value == "labels")
    """The detector's `supervision`. It is stored unless it is "labels"."""
    fit_set: str | None = Field(default=None, exclude_if=is_none)
    """The name of the set that the detector was fitted on, with a fit log or a protocol that names it."""
    test_set: str | None = Field(default=None, exclude_if=is_none)
    """The name of the test set, if the row is a cell of a transfer matrix."""


class UnscoredRow(BaseRow):
    """A detector that has no score in its table."""

    status: Literal["failed", "undefined"]
    """Either "failed" after an error, or "undefined" if the samples do not suit the detector or protocol."""
    verdict: str
    """Equal to `status`."""
    reading: str
    """The reason, as a sentence."""
    auroc: Estimate
    """An undefined estimate with the reason."""
    provenance: BoardProvenance
    """The run's provenance."""


class ScoredRow(BaseRow):
    """A detector's metrics and verdict in one table."""

    auroc_transfer: float | None = None
    """For a control under transfer, its AUROC when fitted as the protocol specifies."""
    auroc_cross_fitted: float | None = None
    """For a control under transfer, its AUROC when cross-fitted on the test set."""
    cross_fitted: bool = False
    """Whether the row reports the cross-fitted control, because it is the stronger."""
    status: Literal["ok"]
    """Always "ok"."""
    auroc: Estimate
    """The probability that a positive scores above a negative; a tie counts half."""
    recall_at_1pct_fpr: Estimate
    """The highest recall of any threshold with a false-positive rate of at most 1% on the test set."""
    recall_at_5pct_fpr: Estimate
    """The same, at 5%."""
    accuracy: Estimate
    """The accuracy at the threshold that was chosen on the training folds."""
    recall: Estimate
    """The recall at that threshold."""
    false_positive_rate: Estimate
    """The false-positive rate at that threshold."""
    auroc_matched_length: Estimate
    """The AUROC over the pairs whose replies have the same number of tokens."""
    auroc_within_prompt: Estimate | None = None
    """The AUROC over the pairs that share a prompt, if the protocol reports it."""
    chosen: str
    """A summary of `choices`."""
    choices: list[Choice]
    """One for each fit."""
    by_variant: list[VariantResult]
    """One for each of the detector's variants."""
    fit_seconds: float
    """The duration of all fits, including validation."""
    score_ms_per_sample: float
    """The mean scoring time."""
    roc: list[list[float]]
    """The simplified ROC curve of the first repeat, as pairs of false-positive rate and recall."""
    lowest_positives: list[Miss]
    """The positives with the lowest scores."""
    highest_negatives: list[Miss]
    """The negatives with the highest scores."""
    null_space: str | None = None
    """The feature space of the null band. Controls have no band."""
    null_low: float | None = None
    """The 2.5th percentile of the AUROCs of random directions in that space."""
    null_high: float | None = None
    """The 97.5th percentile."""
    best_baseline: str | None = None
    """The output-only baseline with the highest AUROC."""
    lift: Estimate = Estimate()
    """The AUROC minus that of `best_baseline`, or minus 0.5 if that is higher."""
    lift_over_length: Estimate = Estimate()
    """The AUROC minus that of `length`."""
    lift_over_prompt: Estimate | None = None
    """The AUROC minus that of `tfidf-prompt`. Older boards lack it."""
    against: str | None = None
    """With `--against`, the name of that detector. Its own row has none, nor has a table without it."""
    difference: Estimate | None = None
    """The AUROC minus that of `against`. The 95% intervals hold for all rows of the table at once."""
    difference_p_value: float | None = None
    """The two-sided p-value of `difference`, adjusted for the number of rows."""
    rank: int | None = None
    """The rank by AUROC, or None for a detector that reads the prompt."""
    rank_ci: tuple[int, int] | None = None
    """The middle 95% of the ranks over the resamples."""
    correction_factor: float = 1.0
    """The factor by which the verdict rules widen intervals, for the number of detectors."""
    verdict: str = ""
    """The name of the first verdict rule that applies."""
    reading: str = ""
    """The verdict and its caveats, as sentences."""
    provenance: BoardProvenance
    """The run's provenance."""
    twins: list[TwinResult] = Field(default_factory=list)
    """For an organism, the results on its control twins."""
    twin_verdict: str | None = None
    """What the comparison with the twins shows. Controls have none."""
    twin_reading: str = ""
    """The same, as a sentence."""


DetectorRow = Annotated[ScoredRow | UnscoredRow, Field(discriminator="status")]
