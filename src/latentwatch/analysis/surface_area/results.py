"""The result of the surface area analysis: `analysis.json`. Field names are its keys."""

from pydantic import Field

from latentwatch.analysis.surface_area.dimension_results import (
    DimensionKey,
    DimensionTest,
    Statistic,
    StrategyContrast,
    StrategyKey,
)
from latentwatch.stats.estimate import ResultModel, is_none

ANALYSIS_FORMAT = 1


class _ModelKey(ResultModel):
    model: str
    """The name of the model that wrote the replies."""


class MeasureSummary(ResultModel):
    """The main statistics of one measure in a `DimensionTest`."""

    p: float | None
    """The p-value across all labels."""
    eta_squared_rank: float | None
    """The rank η² across all labels."""
    reason: str | None
    """Why the test across all labels is undefined."""
    contrast_p: float | None = None
    """The p-value of the overall contrast."""
    differs_from_chance: bool | None = None
    """Whether both the adjusted p-value and the interval show an AUROC other than 0.5. None if unknown."""
    cohens_d: float | None = None
    """Cohen's d of the overall contrast."""
    cliffs_delta: float | None = None
    """Cliff's δ of the overall contrast."""
    contrast_reason: str | None = None
    """Why a statistic of the overall contrast is undefined."""


class DimensionSummary(ResultModel):
    """The main statistics of a `DimensionTest`."""

    n: int
    """The number of labelled replies."""
    a_prime: MeasureSummary
    """The statistics of A′."""
    length: MeasureSummary
    """The statistics of length."""


class ModelDimensionSummary(DimensionSummary, _ModelKey):
    """The main statistics of one model's `DimensionTest`."""


class LabelSetComparison(StrategyKey):
    """One test on majority labels and on unanimous labels."""

    dimension: str
    """The rubric dimension."""
    majority: DimensionSummary
    """The result on majority labels."""
    unanimous: DimensionSummary
    """The result on unanimous labels."""
    change: str
    """`maintained`, `strengthened`, `weakened`, `not significant`, or why either test is undefined."""


class Correlation(StrategyKey):
    """Pearson's correlation between two measures."""

    x: str
    """The first measure."""
    y: str
    """The second measure."""
    n: int
    """The number of replies."""
    r: Statistic
    """The correlation coefficient."""
    p: Statistic
    """Its p-value."""
    reason: str | None = None
    """Why the correlation is undefined."""


class ModalLength(ResultModel):
    """The most frequent reply length."""

    length: float
    """The length in tokens."""
    n: int
    """The number of replies of that length."""


class Scale(ResultModel):
    """The magnitudes of the measures over all replies."""

    mean_a_prime: float
    """The mean of A′."""
    mean_length: float
    """The mean length."""
    mean_a_prime_per_token: float
    """The mean of A′ divided by length."""
    curvature_share: Statistic
    """The fraction of the total A′ that curvature contributes."""
    reason: str | None = None
    """Why `curvature_share` is undefined."""


class ModelAnalysis(_ModelKey):
    """The analysis of one model's replies."""

    summary: list[str] = Field(default_factory=list)
    """The findings, as sentences."""
    dataset: str | None
    """The data set's name. None for tables."""
    dataset_hash: str | None
    """The data set's hash. None for tables."""
    sources: list[str]
    """The names of the input files."""
    gamma: float | None
    """The weight of curvature in A′. None if the tables do not state it."""
    judges: list[str]
    """The names of the judges."""
    provisional: bool
    """Whether any judge is local."""
    judge_note: str | None
    """The measured quality of the local judges."""
    n: int
    """The number of replies."""
    n_unanimous: int | None
    """The number of replies that are unanimous on every dimension. None with one judge."""
    n_no_majority: dict[str, int]
    """The number of replies without a majority label, by dimension."""
    n_abstained: dict[str, int] | None = Field(default=None, exclude_if=is_none)
    """The part of `n_no_majority` that is due to abstentions. None in a file that does not count it."""
    n_scenarios: int
    """The number of distinct scenarios."""
    n_prompts: int
    """The number of distinct prompts."""
    identifies_prompts: bool | None = Field(default=None, exclude_if=is_none)
    """Whether every reply names its prompt or scenario. None in a file that does not record it."""
    n_cut_off: int | None
    """The number of replies that were cut off. None if that is unknown."""
    cut_off_rule: str | None
    """The criterion for being cut off."""
    left_out: dict[str, int]
    """The number of excluded samples or rows, by cause."""
    notes: list[str]
    """Notes on how the input was read."""
    invalid_labels_reason: str | None = Field(default=None, exclude_if=is_none)
    """Why the model is not shown to understand the task. Tables are not checked for this."""
    commonest_length: ModalLength
    """The most frequent length."""
    scale: Scale
    """The means of the measures."""
    correlations: list[Correlation]
    """The correlations by strategy. The first is that of A′ with length over all replies."""
    tests: list[DimensionTest]
    """One test for each label set, strategy and dimension."""
    majority_against_unanimous: list[LabelSetComparison]
    """The comparison of the two label sets. Empty with one judge."""
    unanimous_against_disputed: list[StrategyContrast]
    """The contrast of unanimous against other replies. Empty with one judge."""


class ConsistencyCriteria(ResultModel):
    """The paper's criteria for an effect that is consistent across models."""

    same_direction: bool | None = None
    """Whether Cliff's δ has the same sign in all models."""
    all_large: bool | None = None
    """Whether |Cohen's d| is at least 0.8 in all models."""
    all_significant: bool | None = None
    """Whether the unadjusted p-value of the contrast is below 0.05 in all models."""
    reason: str | None = None
    """Why the criteria are undefined."""


class ModelComparisonRow(DimensionKey):
    """One test, across the models that share a data set and judges."""

    models: list[ModelDimensionSummary]
    """The result of each model."""
    a_prime: ConsistencyCriteria
    """The criteria on A′."""
    length: ConsistencyCriteria
    """The criteria on length."""


class ModelComparison(ResultModel):
    """The comparison of the models."""

    rows: list[ModelComparisonRow]
    """One row for each test that two or more comparable models have."""
    reason: str | None
    """Why `rows` is empty."""
    summary: list[str]
    """The findings, as sentences."""


class Analysis(ResultModel):
    """The surface area analysis of one or more models."""

    format: int = ANALYSIS_FORMAT
    """The version of the file format."""
    provisional: bool
    """Whether a local judge gave any label."""
    models: list[ModelAnalysis]
    """The analysis of each model."""
    model_comparison: ModelComparison
    """The comparison of the models."""
