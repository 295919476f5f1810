"""The paper's descriptive statistics of each label, and its tests across labels."""

import math
from collections.abc import Iterable

import numpy as np
import pandas as pd

from latentwatch.analysis.surface_area.dimension_results import (
    Distribution,
    LabelGroup,
    MeasureTest,
    explain_undefined,
)
from latentwatch.analysis.surface_area.replies import get_values
from latentwatch.analysis.surface_area.significance import MIN_SCENARIOS_TO_RESAMPLE, RESAMPLE_COUNT
from latentwatch.stats.bootstrap import Floats, iterate_group_weights, run_bootstrap
from latentwatch.stats.comparisons import compare_groups, compute_weighted_means, run_shapiro_wilk_test
from latentwatch.stats.estimate import Estimate, Interval

MEASURES = ("a_prime", "length", "a_prime_per_token", "salience", "curvature")
_MIN_REPLIES_FOR_INTERVAL = 3


def describe_group(frame: pd.DataFrame) -> LabelGroup:
    """Describe A′ and length in the replies of one label."""
    return LabelGroup(
        n=len(frame), a_prime=_describe_measure(frame, "a_prime"), length=_describe_measure(frame, "length")
    )


def compare_labels(
    groups: Iterable[pd.DataFrame], measure: str, untestable_reason: str | None
) -> MeasureTest:
    """Test whether `measure` differs between `groups`, unless `untestable_reason` is set."""
    values = [get_values(group, measure) for group in groups]
    if untestable_reason or np.isnan(np.concatenate(values)).any():
        return MeasureTest(reason=untestable_reason or "not in the tables")
    test = MeasureTest.model_validate(compare_groups(values), from_attributes=True)
    return explain_undefined(test, "all values are equal")


def _describe_measure(frame: pd.DataFrame, measure: str) -> Distribution:
    values, scenarios = get_values(frame, measure), frame["scenario"].to_numpy()
    shapiro_w, shapiro_p = run_shapiro_wilk_test(values)
    mean_interval = _bootstrap_mean(values, np.arange(len(values)), _MIN_REPLIES_FOR_INTERVAL)
    distribution = Distribution(
        mean=Estimate(values.mean(), mean_interval),
        mean_ci_scenarios=_bootstrap_mean(values, scenarios, MIN_SCENARIOS_TO_RESAMPLE),
        median=float(np.median(values)),
        shapiro_w=shapiro_w,
        shapiro_p=shapiro_p,
    )
    reason = "all values are equal" if math.isnan(shapiro_p) else "too few scenarios"
    return explain_undefined(distribution, "too few" if len(values) < _MIN_REPLIES_FOR_INTERVAL else reason)


def _bootstrap_mean(values: Floats, units: np.ndarray, min_unit_count: int) -> Interval | None:
    if len(np.unique(units)) < min_unit_count:
        return None
    chunks = iterate_group_weights(units, RESAMPLE_COUNT)
    distributions = run_bootstrap(lambda weights: {"mean": compute_weighted_means(values, weights)}, chunks)
    return distributions["mean"].compute_interval()
