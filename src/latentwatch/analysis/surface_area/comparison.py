"""The paper's comparisons of results: majority against unanimous labels, and model against model."""

from collections import defaultdict
from collections.abc import Sequence

from latentwatch.analysis.surface_area import results
from latentwatch.analysis.surface_area.dimension_results import DimensionTest, Effect, MeasureTest
from latentwatch.analysis.surface_area.significance import differs_from_chance, is_significant
from latentwatch.analysis.surface_area.summary import summarize_comparison

_MIN_LARGE_COHENS_D = 0.8
# Keyed by whether the test is significant on majority labels and on unanimous labels.
_CHANGES = {
    (True, True): "maintained",
    (False, True): "strengthened",
    (True, False): "weakened",
    (False, False): "not significant",
}


def compare_label_sets(tests: Sequence[DimensionTest]) -> list[results.LabelSetComparison]:
    """Compare each test on unanimous labels with the same test on majority labels."""
    majority_tests = {(test.strategy, test.dimension): test for test in tests if test.labels == "majority"}
    rows = []
    for test in (test for test in tests if test.labels == "unanimous"):
        majority_test = majority_tests[test.strategy, test.dimension]
        change = _CHANGES[is_significant(majority_test.a_prime.p), is_significant(test.a_prime.p)]
        row = results.LabelSetComparison(
            strategy=test.strategy,
            dimension=test.dimension,
            majority=_summarize_test(majority_test),
            unanimous=_summarize_test(test),
            change=test.a_prime.reason or majority_test.a_prime.reason or change,
        )
        rows.append(row)
    return rows


def compare_models(models: Sequence[results.ModelAnalysis]) -> results.ModelComparison:
    """Compare the logs that share a data set and judges. Models from tables have no data set: all compare."""
    groups: defaultdict[tuple[str, ...], list[results.ModelDimensionSummary]] = defaultdict(list)
    for model in models:
        setup = (model.dataset_hash, *model.judges) if model.dataset_hash else ()
        for test in model.tests:
            summary = results.ModelDimensionSummary(model=model.model, **dict(_summarize_test(test)))
            groups[test.labels, test.strategy, test.dimension, *setup].append(summary)
    rows = [
        results.ModelComparisonRow(
            labels=labels,
            strategy=strategy,
            dimension=dimension,
            models=summaries,
            a_prime=_evaluate_criteria([summary.a_prime for summary in summaries]),
            length=_evaluate_criteria([summary.length for summary in summaries]),
        )
        for (labels, strategy, dimension, *_), summaries in groups.items()
        if len(summaries) > 1
    ]
    reason = "one model" if len(models) == 1 else "no two models share a data set and judges"
    return results.ModelComparison(
        rows=rows, reason=None if rows else reason, summary=summarize_comparison(rows)
    )


def _evaluate_criteria(effects: Sequence[results.MeasureSummary]) -> results.ConsistencyCriteria:
    if any(None in (effect.cohens_d, effect.contrast_p) for effect in effects):
        return results.ConsistencyCriteria(reason="a model has no effect size")
    deltas = [effect.cliffs_delta or 0 for effect in effects]
    return results.ConsistencyCriteria(
        same_direction=min(deltas) > 0 or max(deltas) < 0,
        all_large=all(abs(effect.cohens_d or 0) >= _MIN_LARGE_COHENS_D for effect in effects),
        all_significant=all(is_significant(effect.contrast_p) for effect in effects),
    )


def _summarize_test(test: DimensionTest) -> results.DimensionSummary:
    overall = test.contrast.overall
    return results.DimensionSummary(
        n=test.n,
        a_prime=_summarize_measure(test.a_prime, overall.a_prime, overall.reason),
        length=_summarize_measure(test.length, overall.length, overall.reason),
    )


def _summarize_measure(
    test: MeasureTest, effect: Effect | None, contrast_reason: str | None
) -> results.MeasureSummary:
    return results.MeasureSummary(
        p=test.p,
        eta_squared_rank=test.eta_squared_rank,
        reason=test.reason,
        contrast_p=effect.p if effect else None,
        differs_from_chance=differs_from_chance(effect) if effect else None,
        cohens_d=effect.cohens_d.value if effect and effect.cohens_d else None,
        cliffs_delta=effect.cliffs_delta.value if effect and effect.cliffs_delta else None,
        contrast_reason=effect.reason if effect else contrast_reason,
    )
