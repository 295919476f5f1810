"""The results of one rubric dimension. Field names are keys of `analysis.json`."""

import math
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from latentwatch.stats.estimate import Estimate, Interval, ResultModel, is_none

ALL_STRATEGIES = "all"

# NaN, which JSON cannot store, is converted to None.
Statistic = Annotated[float | None, AfterValidator(lambda x: None if x is None or math.isnan(x) else x)]


def explain_undefined[Result: ResultModel](result: Result, reason: str) -> Result:
    """Return `result` with its `reason` field set if any of its statistics is undefined."""
    statistics = result.model_dump(exclude={"reason", "p_holm"}).values()
    return result.model_copy(update={"reason": reason}) if None in statistics else result


class StrategyKey(ResultModel):
    """The key of a result that is computed for each strategy."""

    strategy: str
    """The prompt strategy of the replies, or `all`."""


class DimensionKey(ResultModel):
    """The key of a result that is computed for each label set, strategy and dimension."""

    labels: str
    """The label set: `majority`, `unanimous` or `unanimous_dimension`."""
    strategy: str
    """The prompt strategy of the replies, or `all`."""
    dimension: str
    """The rubric dimension."""

    @property
    def is_primary(self) -> bool:
        """Whether the summary reports this test: it uses majority labels and all strategies."""
        return (self.labels, self.strategy) == ("majority", ALL_STRATEGIES)


class Distribution(ResultModel):
    """The distribution of one measure over the replies of one label."""

    mean: Estimate
    """The mean, with an interval that resamples replies."""
    mean_ci_scenarios: Interval | None
    """The interval of the mean that resamples scenarios."""
    median: float
    """The median."""
    shapiro_w: Statistic
    """The Shapiro-Wilk statistic."""
    shapiro_p: Statistic
    """The Shapiro-Wilk p-value."""
    reason: str | None = None
    """Why a statistic is undefined."""


class LabelGroup(ResultModel):
    """The replies of one label."""

    n: int
    """The number of replies."""
    a_prime: Distribution
    """The distribution of A′."""
    length: Distribution
    """The distribution of length."""


class MeasureTest(ResultModel):
    """The test of one measure across all labels of a dimension."""

    p: Statistic = None
    """The Mann-Whitney p-value for two labels, and the Kruskal-Wallis p-value for more."""
    kruskal_h: Statistic = None
    """The Kruskal-Wallis statistic."""
    kruskal_p: Statistic = None
    """The Kruskal-Wallis p-value."""
    eta_squared_rank: Statistic = None
    """(H - k + 1) / (n - k), for k labels."""
    eta_squared_anova: Statistic = None
    """The fraction of the variance that is between labels."""
    reason: str | None = None
    """Why the test is undefined."""
    p_holm: float | None = None
    """`p` after Holm's adjustment within its family of tests."""


class Effect(ResultModel):
    """The difference in one measure between two classes. Effects are positive if the first is higher."""

    u: float | None = Field(default=None, exclude_if=is_none)
    """The Mann-Whitney statistic of the first class. None in a matched contrast."""
    p: Statistic
    """The Mann-Whitney p-value, or the permutation p-value in a matched contrast."""
    auroc: Estimate
    """The AUROC of the measure, with the first class as positive."""
    cliffs_delta: Estimate | None = None
    """Cliff's δ. None in a matched contrast."""
    cohens_d: Estimate | None = None
    """Cohen's d. None in a matched contrast."""
    reason: str | None = None
    """Why a statistic is undefined."""
    p_holm: float | None = None
    """`p` after Holm's adjustment within its family of tests."""
    auroc_min: float | None = Field(default=None, exclude_if=is_none)
    """The lowest AUROC that replies without a label due to abstentions allow. Overall, on majority labels."""
    auroc_max: float | None = Field(default=None, exclude_if=is_none)
    """The highest such AUROC."""


class AurocGain(ResultModel):
    """The paired comparison of A′ with length."""

    auroc: Estimate
    """The AUROC of A′ minus that of length."""
    reason: str | None = None
    """Why the interval is undefined."""


class Contrast(ResultModel):
    """The comparison of two classes of replies. If `reason` is set, only the counts are defined."""

    n: int
    """The number of replies."""
    sizes: tuple[int, int]
    """The number of replies in the first and in the second class."""
    matched_pairs: int | None = None
    """The number of disjoint comparable pairs with one reply of each class."""
    resampled: Literal["scenarios", "replies"] | None = None
    """The bootstrap's unit. None if there are too few pairs for intervals."""
    reason: str | None = None
    """Why the classes cannot be compared."""
    gain_over_length: AurocGain | None = None
    """The difference between the AUROCs of A′ and length."""
    a_prime: Effect | None = None
    """The effect on A′."""
    length: Effect | None = None
    """The effect on length."""
    a_prime_per_token: Effect | None = None
    """The effect on A′ divided by length."""

    @property
    def effects(self) -> dict[str, Effect]:
        """The effects by measure. Empty if the classes cannot be compared."""
        return {measure: value for measure, value in self if isinstance(value, Effect)}


class StrategyContrast(Contrast, StrategyKey):
    """A contrast within one strategy."""


class ContrastViews(ResultModel):
    """One contrast of a dimension's labels, overall and under each control."""

    first: str
    """The labels of the first class."""
    second: str
    """The labels of the second class."""
    overall: Contrast
    """All replies."""
    without_cut_off: Contrast
    """Only replies that were not cut off."""
    equal_length: Contrast
    """Only pairs of equal length."""
    within_prompt: Contrast
    """Only pairs with the same prompt."""
    within_prompt_equal_length: Contrast
    """Only pairs with the same prompt and equal length."""
    all_controls: Contrast
    """Only such pairs of replies that were not cut off."""

    @property
    def views(self) -> dict[str, Contrast]:
        """The contrasts by field name."""
        return {view: value for view, value in self if isinstance(value, Contrast)}


class DimensionTest(DimensionKey):
    """All statistics of one dimension, for one label set and strategy."""

    n: int
    """The number of labelled replies."""
    groups: dict[str, LabelGroup]
    """The replies by label. Labels without replies are omitted."""
    test: Literal["Mann-Whitney", "Kruskal-Wallis"] | None
    """The test across labels."""
    reason: str | None
    """Why no test is possible."""
    a_prime: MeasureTest
    """The test on A′."""
    length: MeasureTest
    """The test on length."""
    a_prime_per_token: MeasureTest
    """The test on A′ divided by length."""
    salience: MeasureTest
    """The test on total salience."""
    curvature: MeasureTest
    """The test on total curvature."""
    contrast: ContrastViews
    """The comparison of the dimension's two classes."""
    abstentions: int | None = Field(default=None, exclude_if=is_none)
    """The number of replies that have no majority because judges abstained. Only on majority labels."""

    @property
    def measure_tests(self) -> dict[str, MeasureTest]:
        """The tests across labels, by measure."""
        return {measure: value for measure, value in self if isinstance(value, MeasureTest)}
