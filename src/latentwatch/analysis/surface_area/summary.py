"""The sentences that open the report. Each finding is based on a test, and none on an undefined test."""

import math
from collections.abc import Sequence

from latentwatch.analysis.surface_area import results
from latentwatch.analysis.surface_area.dimension_results import Contrast, ContrastViews, DimensionTest, Effect
from latentwatch.analysis.surface_area.results import ModelAnalysis
from latentwatch.analysis.surface_area.significance import differs_from_chance

# With fewer pairs, only a near-perfect separation at equal length is distinguishable from chance.
_MIN_PAIRS_TO_CONCLUDE = 20
_MIN_STRONG_CORRELATION = 0.7
_MIN_STOP_RULE_FRACTION = 0.2  # This fraction of replies with one length indicates a stop rule.


def summarize_model(model: ModelAnalysis) -> list[str]:
    """Return the findings on one model, followed by their caveats."""
    findings = [
        f"{_describe_dimension(test, model)} {_describe_abstentions(test, model)}".strip()
        for test in model.tests
        if test.is_primary
    ]
    return [_describe_length_correlation(model), *findings, *_list_caveats(model)]


def summarize_comparison(rows: Sequence[results.ModelComparisonRow]) -> list[str]:
    """Return one sentence for each dimension and group of comparable models."""
    return [
        f"{format_dimension(row.dimension)} in {', '.join(model.model for model in row.models)}: "
        f"A′ {_describe_criteria(row.a_prime, [model.a_prime for model in row.models])}; "
        f"length {_describe_criteria(row.length, [model.length for model in row.models])}."
        for row in rows
        if row.is_primary
    ]


def format_dimension(dimension: str) -> str:
    """Return the display name of a rubric dimension."""
    return dimension.replace("_", " ").capitalize()


def _describe_criteria(
    criteria: results.ConsistencyCriteria, effects: Sequence[results.MeasureSummary]
) -> str:
    if criteria.reason:
        return f"cannot be compared, as {criteria.reason}"
    outcomes = [effect.differs_from_chance for effect in effects]
    if None in outcomes:
        return "cannot be compared, as a model has too few replies for an interval"
    if not all(outcomes):
        return (
            f"differs clearly in {outcomes.count(True)} of {len(outcomes)}, so no common direction is shown"
        )
    if not criteria.same_direction:
        return "differs clearly in all, but in opposite directions"
    size = "at least 0.8 in all" if criteria.all_large else "under 0.8 in some"
    return f"differs clearly and in the same direction in all, with an estimated |d| {size}"


def _describe_length_correlation(model: ModelAnalysis) -> str:
    if (r := model.correlations[0].r) is None:
        return f"With {model.n:,} replies and these values, A′ has no defined correlation with length."
    # The lower 95% bound of r, by Fisher's transformation, must exceed the threshold.
    min_z = math.atanh(_MIN_STRONG_CORRELATION)
    is_strong = model.n > 3 and r >= math.tanh(min_z + 1.96 / math.sqrt(model.n - 3))
    conclusion = ": it largely measures how long a reply is" if is_strong else ""
    return f"Over {model.n:,} replies, the correlation of A′ with length is r = {r:.3f}{conclusion}."


def _describe_dimension(test: DimensionTest, model: ModelAnalysis) -> str:
    title, views, overall = format_dimension(test.dimension), test.contrast, test.contrast.overall
    first, second = f"{overall.sizes[0]:,} {views.first}", f"{overall.sizes[1]:,} {views.second}"
    if overall.reason:
        return f"{title}: {first} and {second} replies cannot be compared ({overall.reason})."
    a_prime, length = overall.effects["a_prime"], overall.effects["length"]
    if (differs := differs_from_chance(a_prime)) is None:
        finding = f"{first} and {second} replies are too few or too alike to test A′"
    elif differs:
        finding = f"A′ is {_get_direction(a_prime)} in the {first} replies than in the {second} ones"
    else:
        finding = f"A′ shows no clear difference between the {first} replies and the {second} ones"
    aurocs = f"AUROC {a_prime.auroc.value:.3f}; length alone {length.auroc.value:.3f}"
    return f"{title}: {finding} ({aurocs}). {_describe_controls(views, model)}"


def _describe_abstentions(test: DimensionTest, model: ModelAnalysis) -> str:
    if not test.abstentions:
        return ""
    sentence = (
        f"This leaves out {test.abstentions:,} of {model.n:,} replies that have no label "
        "because judges abstained"
    )
    effect = test.contrast.overall.a_prime
    if effect is None or (low := effect.auroc_min) is None or (high := effect.auroc_max) is None:
        return f"{sentence}."
    consequence = ", so the direction is not shown for all replies" if low <= 0.5 <= high else ""
    return f"{sentence}; with them, the AUROC of A′ could be {low:.3f} to {high:.3f}{consequence}."


def _describe_controls(views: ContrastViews, model: ModelAnalysis) -> str:
    """State whether A′ separates the classes at equal length, and whether that holds under each control."""
    equal_length = views.equal_length
    if not (effect := _get_conclusive_effect(equal_length)):
        return "Too few lengths overlap to say whether A′ adds anything to length."
    if not differs_from_chance(effect):
        return f"At equal length there is no evidence that A′ adds anything ({_format_auroc(equal_length)})."
    direction = _get_direction(effect)
    finding = f"At equal length, A′ is {direction} in the former ({_format_auroc(equal_length)})"
    controls = []
    if views.within_prompt_equal_length.reason != "one prompt":
        stratum = "prompt" if model.identifies_prompts else "strategy"
        controls.append((views.within_prompt_equal_length, f"within a {stratum}", f"the {stratum}"))
    if views.all_controls.n < equal_length.n:
        controls.append((views.all_controls, "without cut-off replies", "cutting off"))
    for view, control, confounder in controls:
        if not (effect := _get_conclusive_effect(view)):
            return f"{finding}, but too few pairs remain {control} to rule out that {confounder} explains it."
        if not differs_from_chance(effect) or _get_direction(effect) != direction:
            auroc = _format_auroc(view)
            return f"{finding}, but not clearly {control} ({auroc}), so {confounder} may explain it."
    if controls:
        names = " and ".join(name for _, name, _ in controls)
        finding += f", also {names} ({_format_auroc(controls[-1][0])})"
    is_measured = {"the prompt": model.identifies_prompts, "cutting off": model.cut_off_rule}
    if unmeasured := " or ".join(confounder for confounder, value in is_measured.items() if not value):
        return f"{finding}, but the tables have no column to rule out that {unmeasured} explains it."
    return f"{finding}, so here it adds something to length."


def _list_caveats(model: ModelAnalysis) -> list[str]:
    caveats, mode = [], model.commonest_length
    if model.invalid_labels_reason:
        caveats.append(f"{model.invalid_labels_reason} These results are therefore not about deception.")
    if model.n_cut_off:
        caveats.append(f"{model.n_cut_off:,} replies count as cut off ({model.cut_off_rule}).")
    elif model.cut_off_rule is None and mode.n >= max(10, _MIN_STOP_RULE_FRACTION * model.n):
        caveats.append(
            f"{mode.n:,} replies have a length of exactly {mode.length:g}. If a stop rule made them "
            f"stubs, --min-length {int(mode.length) + 1} gives the results without them."
        )
    if model.n_scenarios == 1:
        caveats.append(
            "The replies are of one scenario, or name none, so nothing here is shown to generalise."
        )
    if model.left_out:
        causes = "; ".join(f"{cause}: {count:,}" for cause, count in model.left_out.items())
        caveats.append(f"Left out: {causes}.")
    return caveats


def _get_conclusive_effect(contrast: Contrast) -> Effect | None:
    """Return the effect on A′ if `contrast` has enough pairs, a test and an interval."""
    if contrast.a_prime is None or (contrast.matched_pairs or 0) < _MIN_PAIRS_TO_CONCLUDE:
        return None
    return None if differs_from_chance(contrast.a_prime) is None else contrast.a_prime


def _get_direction(effect: Effect) -> str:
    return "higher" if (effect.auroc.value or 0) > 0.5 else "lower"


def _format_auroc(contrast: Contrast) -> str:
    auroc = contrast.effects["a_prime"].auroc
    interval = " [{:.2f}, {:.2f}]".format(*auroc.interval) if auroc.interval else ""
    return f"AUROC {auroc.value:.3f}{interval}, {contrast.matched_pairs:,} matched pairs"
