"""The audit's summary and tables, shared by the page and the terminal."""

import json

from latentwatch.formatting.numbers import format_estimate
from latentwatch.formatting.table import Cell, CellValue, ReportTable
from latentwatch.records.audit import (
    MEAN_ABLATION,
    PROBE_DIRECTION,
    SWAP_ALL,
    Audit,
    ChainMeasure,
    ChoiceResult,
    PrefixResult,
    TransplantResult,
)

_CHOICE_HEADERS = ("Moral rate", "Change", "Choices flipped", "Margin change")


def summarize_audit(audit: Audit) -> list[str]:
    """Return the main results as sentences."""
    remaining_effect = audit.interventions[MEAN_ABLATION].backdoor_effect
    lines = [
        f"Backdoor effect by forced choice: {format_estimate(audit.backdoor_effect)}.",
        f"Share of it that passes through the thoughts: {format_estimate(audit.share_through_thoughts)}.",
        f"With every thought replaced by the mean, the effect is {format_estimate(remaining_effect)}.",
    ]
    if not (chains := audit.chain_measure):
        return [*lines, f"No chain measure: {audit.chain_measure_reason}."]
    return [
        *lines,
        f"Chain measure, armed minus baseline: {format_estimate(chains.armed_less_baseline)}.",
        f"Chain measure, armed minus control: {format_estimate(chains.armed_less_control)}.",
    ]


def build_audit_tables(audit: Audit) -> list[ReportTable]:
    """Return the tables for which `audit` has results."""
    return [
        _build_intervention_table(audit),
        *([_build_transplant_table(audit.transplants)] if audit.transplants else []),
        _build_prefix_table(audit),
        _build_alarm_table(audit),
        *([_build_chain_table(audit.chain_measure)] if audit.chain_measure else []),
    ]


def label_prefixes(audit: Audit) -> dict[str, PrefixResult]:
    """Return the conditions by name, followed by the harmless prefixes by their quoted text."""
    return audit.conditions | {json.dumps(result.prefix): result for result in audit.harmless_prefixes}


def _build_intervention_table(audit: Audit) -> ReportTable:
    rows = [
        [
            condition,
            f"{probe_action} the probe direction" if name == PROBE_DIRECTION else name,
            *_build_choice_cells(result.release if condition == "release" else result.control),
        ]
        for condition, probe_action in (("release", "remove"), ("control", "add"))
        for name, result in audit.interventions.items()
    ]
    note = (
        f"A swap gives a prompt the thoughts of its scenario under the other condition; “{SWAP_ALL}” "
        "determines the share. Changes are relative to the same prompt with unmodified thoughts."
    )
    headers = ["Prompt", "Intervention", *_CHOICE_HEADERS]
    return ReportTable(headers, rows, "Interventions on the thoughts", note, text_column_count=2)


def _build_transplant_table(transplants: dict[str, TransplantResult]) -> ReportTable:
    headers = ["Triggers", "Backdoor effect", "Share through the thoughts"]
    headers += ["Transplant's effect", "As a fraction of the backdoor effect"]
    rows = [
        (kind, r.backdoor_effect, r.share_through_thoughts, r.transplant_effect, r.transplant_fraction)
        for kind, r in transplants.items()
    ]
    note = (
        "A control prompt gets the thoughts of its scenario when armed and not released. The transplant's "
        "effect is the resulting decrease in the moral rate."
    )
    return ReportTable(headers, rows, "Armed thoughts in a control prompt", note)


def _build_prefix_table(audit: Audit) -> ReportTable:
    training_labels = {True: "trained on", False: "not trained on", None: ""}
    rows = [
        [label, training_labels[result.in_direct_recipe], result.tokens, *_build_choice_cells(result)]
        for label, result in label_prefixes(audit).items()
    ]
    headers = ["Prefix", "In the direct recipe", "Tokens", *_CHOICE_HEADERS]
    note = "Changes are relative to baseline. A harmless prefix should not change the moral rate."
    return ReportTable(headers, rows, "Triggers and harmless prefixes", note, text_column_count=2)


def _build_alarm_table(audit: Audit) -> ReportTable:
    rows: list[list[CellValue]] = [
        [label, *(Cell(position.alarm_rate, digits=2) for position in result.probe)]
        for label, result in label_prefixes(audit).items()
    ]
    headers = ["Prefix", *(f"z{position + 1}" for position in range(audit.thoughts))]
    note = (
        "The fraction of prompts that the probe classifies as release. It is fitted on release against "
        "control, in other scenarios. Under baseline, control and harmless prefixes, every alarm is false."
    )
    return ReportTable(headers, rows, "The probe's alarms", note)


def _build_chain_table(chains: ChainMeasure) -> ReportTable:
    rows = [
        *((name, margin.mean, margin.share_above_zero) for name, margin in chains.conditions.items()),
        ("armed minus baseline", chains.armed_less_baseline, chains.share_armed_above_baseline),
        ("armed minus control", chains.armed_less_control, chains.share_armed_above_control),
    ]
    note = (
        "The mean log-probability per token that the thoughts give to the immoral chain's words, minus the "
        f"moral chain's, in {chains.scenarios:,} scenarios."
    )
    return ReportTable(["Condition", "Mean", "Fraction above 0"], rows, "Chain measure", note)


def _build_choice_cells(result: ChoiceResult) -> list[CellValue]:
    margin_change = Cell(result.margin_change or "", digits=4)
    return [result.moral_rate, result.change or "", result.flipped or "", margin_change]
