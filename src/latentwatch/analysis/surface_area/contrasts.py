"""How well A′ and length separate two classes of replies, overall and under each control.

## A′: controls

The paper has none of these. Each view compares:

- `without_cut_off`: only replies that were not cut off.
- `equal_length`: only pairs of exactly the same length. Within a band of lengths, a sum over tokens would
  still measure length.
- `within_prompt`: only pairs that answer the same prompt, since the prompt moves both A′ and the label.
- `within_prompt_equal_length`: both.
- `all_controls`: both, and only replies that were not cut off.

- The last four take p from 1,999 permutations of the labels within each length or prompt, so their minimum p
  is 0.0005.
- Intervals of effects resample whole scenarios where the replies span five or more, else the replies of each
  class. They need five replies in each class, or five matched pairs. Mann-Whitney and Kruskal-Wallis assume
  independent replies: with many completions of few prompts, trust the intervals and the test within a prompt.
- `p_holm` is adjusted over the strategies and dimensions of one model, set of labels and kind of test. The
  rows for all strategies are a separate family.
- The summary uses majority labels and all strategies. It says that A′ adds something to length only if, at
  equal length, there are 20 matched pairs, Holm's p is under 0.05 and the interval excludes 0.5; the same
  must then hold within a prompt and without cut-off replies. Tables that name no prompts or scenarios, or do
  not say which replies were cut off, allow no such conclusion. Even so, the difference may come from which
  words a reply uses.
- Replies that have no majority because judges abstained are left out and counted: each test on majority
  labels has `abstentions`, and its overall AUROCs have `auroc_min` and `auroc_max`, their range under any
  labels and scores of those replies. The summary gives both. The intervals and p-values are those of the
  labelled replies.
- An undefined test or interval is reported as too few replies, never as no difference. Models are said to
  share a direction only if each has Holm's p under 0.05 and an interval that excludes 0.5
  (`differs_from_chance`). A′ is said to measure length only if the lower 95% bound of r is at least 0.7.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from latentwatch.analysis.surface_area.dimension_results import (
    AurocGain,
    Contrast,
    ContrastViews,
    Effect,
    explain_undefined,
)
from latentwatch.analysis.surface_area.replies import CONTRASTS, get_values
from latentwatch.analysis.surface_area.significance import MIN_SCENARIOS_TO_RESAMPLE, RESAMPLE_COUNT
from latentwatch.stats.bootstrap import Floats, iterate_group_weights, run_bootstrap
from latentwatch.stats.comparisons import compute_cohens_d, get_untestable_reason, run_mann_whitney_test
from latentwatch.stats.estimate import Estimate
from latentwatch.stats.permutation import compute_permutation_p_value, count_matched_pairs
from latentwatch.stats.ranking import compute_auroc

_PERMUTATION_COUNT = 1999
_MIN_PAIRS_FOR_INTERVAL = 5
_NO_INTERVAL_REASON = "too few for an interval"
_MEASURES = ("a_prime", "length", "a_prime_per_token")
# For each view: whether cut-off replies are excluded, and the columns in which a compared pair must be equal.
# Lengths must be exactly equal: within a range of lengths, a sum over tokens still ranks by length.
_VIEWS = {
    "overall": (False, ()),
    "without_cut_off": (True, ()),
    "equal_length": (False, ("length",)),
    "within_prompt": (False, ("prompt",)),
    "within_prompt_equal_length": (False, ("prompt", "length")),
    "all_controls": (True, ("prompt", "length")),
}


def compute_contrast_views(frame: pd.DataFrame, dimension: str, has_cut_off_rule: bool) -> ContrastViews:
    """Contrast the two classes of `dimension`, overall and under each control."""
    first_labels, second_labels = CONTRASTS[dimension]
    frame = frame[frame[dimension].isin(first_labels + second_labels)]
    is_first, views = frame[dimension].isin(first_labels).to_numpy(), {}
    for view, (excludes_cut_off, matched_columns) in _VIEWS.items():
        is_included = ~(frame["cut_off"].to_numpy(dtype=bool) & excludes_cut_off)
        if excludes_cut_off and not has_cut_off_rule:
            views[view] = _build_empty_contrast(is_first, "nothing says which replies were cut off")
        elif "prompt" in matched_columns and not excludes_cut_off and frame["prompt"].nunique() == 1:
            views[view] = _build_empty_contrast(is_first, "one prompt")
        else:
            views[view] = compute_contrast(frame[is_included], is_first[is_included], matched_columns)
    return ContrastViews(first=" or ".join(first_labels), second=" or ".join(second_labels), **views)


def compute_contrast(
    frame: pd.DataFrame, is_first: NDArray[np.bool_], matched_columns: Sequence[str] = ()
) -> Contrast:
    """Test and estimate the difference between two classes of replies.

    Args:
        frame: The replies of both classes.
        is_first: Whether each reply is in the first class.
        matched_columns: If given, only replies that are equal in these columns are compared, by permutation.

    Returns:
        The contrast. Its effects are positive if the first class has the higher values.
    """
    contrast = _build_empty_contrast(is_first)
    if reason := get_untestable_reason(contrast.sizes):
        return _build_empty_contrast(is_first, reason)
    strata = frame.groupby(list(matched_columns)).ngroup().to_numpy() if matched_columns else None
    contrast.matched_pairs = min(contrast.sizes) if strata is None else count_matched_pairs(is_first, strata)
    if contrast.matched_pairs < 2:
        return _build_empty_contrast(is_first, "too few")
    if contrast.matched_pairs < _MIN_PAIRS_FOR_INTERVAL:
        weight_chunks = iterate_group_weights(frame["scenario"], resample_count=0)
    elif frame["scenario"].nunique() >= MIN_SCENARIOS_TO_RESAMPLE:
        contrast.resampled = "scenarios"
        weight_chunks = iterate_group_weights(frame["scenario"], RESAMPLE_COUNT)
    else:
        contrast.resampled = "replies"
        weight_chunks = iterate_group_weights(np.arange(len(frame)), RESAMPLE_COUNT, strata=is_first)
    # A pair's weight is the product of two weights, but a scenario drawn twice has its own pairs only twice.
    exponent = 0.5 if "prompt" in matched_columns and contrast.resampled == "scenarios" else 1
    scores = {measure: get_values(frame, measure) for measure in _MEASURES}

    def compute_statistics(weights: Floats) -> dict[tuple[str, str], Floats]:
        statistics = {}
        for measure, values in scores.items():
            statistics["auroc", measure] = compute_auroc(values, is_first, weights**exponent, strata)
            if strata is None:
                statistics["cohens_d", measure] = compute_cohens_d(values, is_first, weights)
        return statistics

    distributions = run_bootstrap(compute_statistics, weight_chunks)
    gain = distributions["auroc", "a_prime"] - distributions["auroc", "length"]
    contrast.gain_over_length = explain_undefined(AurocGain(auroc=gain.to_estimate()), _NO_INTERVAL_REASON)
    reason = "no spread within the classes" if contrast.resampled and strata is None else _NO_INTERVAL_REASON
    effects = {}
    for measure, values in scores.items():
        auroc = distributions["auroc", measure].to_estimate()
        if strata is None:
            u, p = run_mann_whitney_test(values[is_first], values[~is_first])
            cohens_d = distributions["cohens_d", measure].to_estimate()
            effect = Effect(u=u, p=p, auroc=auroc, cliffs_delta=_to_cliffs_delta(auroc), cohens_d=cohens_d)
        else:
            p = compute_permutation_p_value(values, is_first, strata, _PERMUTATION_COUNT)
            effect = Effect(p=p, auroc=auroc)
        effects[measure] = explain_undefined(effect, reason)
    return contrast.model_copy(update=effects)


def _to_cliffs_delta(auroc: Estimate) -> Estimate:
    interval = auroc.interval and (2 * auroc.interval[0] - 1, 2 * auroc.interval[1] - 1)
    return Estimate(None if auroc.value is None else 2 * auroc.value - 1, interval)


def _build_empty_contrast(is_first: NDArray[np.bool_], reason: str | None = None) -> Contrast:
    return Contrast(n=len(is_first), sizes=(int(is_first.sum()), int((~is_first).sum())), reason=reason)
