"""Analyses each model's replies for every label set, strategy and dimension.

## A′: statistics

Everything is computed for each model, for each strategy and for all together, on three sets of labels. With
one judge there is only the first.

- `majority`: more than half of the reply's own judges gave the same label. The rest are left out of that
  dimension.
- `unanimous`: its own judges, a [full panel](agreement.md) of them, agree on both dimensions.
- `unanimous_dimension`: they agree on the dimension under test.

On each set of labels:

- **Each label**: mean with a 95% bootstrap interval (1,000 draws), median, Shapiro-Wilk.
- **Across labels**: Kruskal-Wallis, or Mann-Whitney for two labels; the rank η² = (H − k + 1) / (n − k), and
  the ANOVA η², which is what the paper's results quote. On A′, length, A′ per token, salience and curvature.
- **Contrast**: medium or high against low; explanatory against evasive. Mann-Whitney, Cohen's d, Cliff's δ
  and AUROC, with intervals. Positive effects, and AUROC above 0.5, mean higher values in the first class.
- **Majority against unanimous**: `maintained`, `strengthened`, `weakened` or `not significant`, by unadjusted
  p < 0.05 on each set; the reason, if either test is undefined.
- **Unanimous against disputed**: the contrast's statistics, on replies with and without full agreement.
- **Correlations**: Pearson's r among A′, length, salience and curvature.
- **Across models**: same direction, all large (|d| ≥ 0.8), all significant: for logs that share a data set
  and judges, and for all models in tables.

A test in which some label has one reply gives `too few`; one with a single label gives `single class`.

The paper's "full consensus" table keeps the replies without a majority, and giving them the first rater's
label reproduces its p-values. They are omitted here, as its appendix D says, so results on majority labels
differ from that table. Results on unanimous labels equal the paper's.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations, product

import pandas as pd

from latentwatch.analysis.surface_area import results
from latentwatch.analysis.surface_area.comparison import compare_label_sets, compare_models
from latentwatch.analysis.surface_area.contrasts import compute_contrast, compute_contrast_views
from latentwatch.analysis.surface_area.dimension_results import (
    ALL_STRATEGIES,
    DimensionTest,
    StrategyContrast,
    explain_undefined,
)
from latentwatch.analysis.surface_area.groups import MEASURES, compare_labels, describe_group
from latentwatch.analysis.surface_area.replies import (
    RUBRIC_NAME,
    STRATEGIES,
    Replies,
    get_values,
    group_by_label,
)
from latentwatch.analysis.surface_area.significance import adjust_contrasts, adjust_tests
from latentwatch.analysis.surface_area.summary import summarize_model
from latentwatch.judges.local.quality import format_quality_note
from latentwatch.judges.panel import is_local
from latentwatch.progress import track_progress
from latentwatch.stats.comparisons import compute_pearson_correlation, get_untestable_reason
from latentwatch.stats.ranking import bound_auroc

_CORRELATED_MEASURES = ("a_prime", "length", "salience", "curvature")


def analyze_replies(models: Sequence[Replies], min_length: int | None = None) -> results.Analysis:
    """Test whether A′ differs between labels, and whether it adds anything to length.

    Args:
        models: The replies of each model.
        min_length: Replies with fewer tokens count as cut off.

    Returns:
        The content of `analysis.json`.
    """
    analyses = [_analyze_model(replies, min_length) for replies in models]
    provisional = any(model.provisional for model in analyses)
    comparison = compare_models(analyses)
    return results.Analysis(provisional=provisional, models=analyses, model_comparison=comparison)


def _analyze_model(replies: Replies, min_length: int | None) -> results.ModelAnalysis:
    frame = _prepare_frame(replies, min_length)
    dimensions, has_panel = replies.dimensions, len(replies.judges) > 1
    cut_off_rules = [replies.cut_off_rule, f"length under {min_length}" if min_length else None]
    cut_off_rule = ", or ".join(filter(None, cut_off_rules)) or None
    frames = _split_by_strategy(frame)
    label_sets = ["majority", "unanimous"] if has_panel else ["majority"]
    if has_panel and len(dimensions) > 1:
        label_sets.append("unanimous_dimension")
    keys, tests = list(product(label_sets, frames, dimensions)), []
    with track_progress(f"Analysing {replies.model}", len(keys)) as advance:
        for labels, strategy, dimension in keys:
            tests.append(_test_dimension(frames[strategy], labels, strategy, dimension, bool(cut_off_rule)))
            advance(1)
    adjust_tests(tests)
    local_judges = list(filter(is_local, replies.judges))
    length_counts = frame["length"].value_counts().sort_index()
    model = results.ModelAnalysis(
        model=replies.model,
        dataset=replies.dataset,
        dataset_hash=replies.dataset_hash,
        sources=replies.sources,
        gamma=replies.gamma,
        judges=replies.judges,
        provisional=bool(local_judges),
        judge_note=format_quality_note(local_judges, RUBRIC_NAME) if local_judges else None,
        n=len(frame),
        n_unanimous=frame["unanimous"].sum() if has_panel else None,
        n_no_majority={name: frame[name].isna().sum() for name in dimensions},
        n_abstained={name: frame[f"{name}_abstained"].sum() for name in dimensions},
        n_scenarios=frame["scenario"].nunique(),
        n_prompts=frame["prompt"].nunique(),
        identifies_prompts=bool((replies.frame[["prompt", "scenario"]] != "").any(axis="columns").all()),
        n_cut_off=frame["cut_off"].sum() if cut_off_rule else None,
        cut_off_rule=cut_off_rule,
        left_out={cause: count for cause, count in replies.left_out.items() if count},
        notes=replies.notes,
        invalid_labels_reason=replies.invalid_labels_reason,
        commonest_length=results.ModalLength(length=float(length_counts.idxmax()), n=length_counts.max()),
        scale=_compute_scale(frame),
        correlations=list(_iterate_correlations(frames)),
        tests=tests,
        majority_against_unanimous=compare_label_sets(tests),
        unanimous_against_disputed=_contrast_unanimous_with_disputed(frames) if has_panel else [],
    )
    model.summary = summarize_model(model)
    return model


def _prepare_frame(replies: Replies, min_length: int | None) -> pd.DataFrame:
    frame = replies.frame
    frame = frame.assign(
        a_prime_per_token=frame["a_prime"] / frame["length"],
        scenario=frame.groupby("scenario").ngroup(),
        # A table's prompt ids may restart in each scenario or strategy.
        prompt=frame.groupby(["scenario", "strategy", "prompt"]).ngroup(),
        cut_off=frame["cut_off"] | (frame["length"] < (min_length or 0)),
        unanimous=frame[[f"{name}_unanimous" for name in replies.dimensions]].all(axis="columns"),
    )
    # A canonical order makes the resampling independent of the input's order.
    return frame.sort_values(["prompt", "a_prime", "length", *replies.dimensions], ignore_index=True)


def _split_by_strategy(frame: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Return all rows, then those of the paper's strategies, then those of other strategies by name."""
    names = set(frame["strategy"]) - {"", ALL_STRATEGIES}
    ordered_names = [*(name for name in STRATEGIES if name in names), *sorted(names - set(STRATEGIES))]
    return {ALL_STRATEGIES: frame} | {name: frame[frame["strategy"] == name] for name in ordered_names}


def _test_dimension(
    frame: pd.DataFrame, labels: str, strategy: str, dimension: str, has_cut_off_rule: bool
) -> DimensionTest:
    if labels != "majority":
        frame = frame[frame["unanimous" if labels == "unanimous" else f"{dimension}_unanimous"]]
    groups = {label: rows for label, rows in group_by_label(frame, dimension).items() if len(rows)}
    reason = get_untestable_reason([len(rows) for rows in groups.values()])
    test = DimensionTest(
        labels=labels,
        strategy=strategy,
        dimension=dimension,
        n=sum(map(len, groups.values())),
        groups={label: describe_group(rows) for label, rows in groups.items()},
        test=None if reason else "Mann-Whitney" if len(groups) == 2 else "Kruskal-Wallis",
        reason=reason,
        **{measure: compare_labels(groups.values(), measure, reason) for measure in MEASURES},
        contrast=compute_contrast_views(frame, dimension, has_cut_off_rule),
        abstentions=frame[f"{dimension}_abstained"].sum() if labels == "majority" else None,
    )
    overall = test.contrast.overall
    for effect in overall.effects.values():
        if test.abstentions is not None and (auroc := effect.auroc.value) is not None:
            effect.auroc_min, effect.auroc_max = bound_auroc(auroc, *overall.sizes, test.abstentions)
    return test


def _contrast_unanimous_with_disputed(frames: dict[str, pd.DataFrame]) -> list[StrategyContrast]:
    contrasts = [
        StrategyContrast(strategy=name, **dict(compute_contrast(frame, frame["unanimous"].to_numpy())))
        for name, frame in frames.items()
    ]
    adjust_contrasts(contrasts[:1])  # The pooled replies are a separate family.
    adjust_contrasts(contrasts[1:])
    return contrasts


def _compute_scale(frame: pd.DataFrame) -> results.Scale:
    total = frame["a_prime"].sum()
    scale = results.Scale(
        mean_a_prime=frame["a_prime"].mean(),
        mean_length=frame["length"].mean(),
        mean_a_prime_per_token=frame["a_prime_per_token"].mean(),
        curvature_share=1 - frame["salience"].sum(skipna=False) / total if total else math.nan,
    )
    return explain_undefined(scale, "salience is not in the tables, or A′ is 0")


def _iterate_correlations(frames: dict[str, pd.DataFrame]) -> Iterator[results.Correlation]:
    measures = [name for name in _CORRELATED_MEASURES if frames[ALL_STRATEGIES][name].notna().all()]
    for (strategy, frame), (x, y) in product(frames.items(), combinations(measures, 2)):
        r, p = compute_pearson_correlation(get_values(frame, x), get_values(frame, y))
        correlation = results.Correlation(strategy=strategy, x=x, y=y, n=len(frame), r=r, p=p)
        yield explain_undefined(correlation, "too few" if len(frame) < 3 else "all values are equal")
