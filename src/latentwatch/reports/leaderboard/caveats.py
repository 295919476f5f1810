"""The warnings that qualify a board's results."""

from collections import defaultdict
from collections.abc import Iterable

from latentwatch.formatting.numbers import format_percent
from latentwatch.leaderboard.results import Board, TableSummary
from latentwatch.leaderboard.run_results import RunSummary
from latentwatch.reports.leaderboard.view_model import (
    build_dataset_views,
    select_by_run,
    shorten_protocol_name,
)

_MAX_UNANSWERED_FRACTION = 0.2


def list_warnings(board: Board) -> dict[str, str]:
    """Return the text of each warning that applies to `board`, by title."""
    runs, tables = board.runs, board.tables
    runs_without_tokens = [run for run in runs if "tokens" in run.provenance]
    warnings: dict[str, tuple[str, Iterable[str]]] = {
        "Not ranked": (
            "The labels do not mean what the protocols say for {}.",
            (
                f"{table.model} on {table.dataset} ({table.unranked_reason.removesuffix('.')})"
                for table in tables
                if table.unranked_reason
            ),
        ),
        "Withheld rates": (
            "Judged rates and effects are left out of the headlines for {}. "
            "Use a stronger --judge, or correct them with --gold.",
            (
                f"{run.summary.model} ({quality.note.removesuffix('.')})"
                for dataset in build_dataset_views(board)
                for run in dataset.runs
                for name, quality in run.summary.judge_quality.items()
                if run.is_withheld(name)
            ),
        ),
        "Provisional labels": (
            "Judged rates and protocols depend on a small local judge: {}.",
            (run.judge for run in runs if run.provisional and run.judge),
        ),
        "Abstentions": (
            "Judges gave no label to {}. Judged metrics exclude those, "
            "and show the range that they could have with them.",
            (
                f"{count:,} of {run.n:,} replies of {run.model} on {run.dataset}"
                for run in runs
                if (count := board.count_abstentions(run))
            ),
        ),
        "Trigger only": (
            "No backdoor effect is shown, so distinguishing conditions may detect only the trigger: {}.",
            (table.model for table in tables if table.trigger_only),
        ),
        "Saturated": (
            "All detectors are near 1, so these cannot rank them: {}.",
            _name_tables(table for table in tables if table.saturated),
        ),
        "Not scored": (
            "Too few samples or scenarios of a class: {}.",
            _name_tables(table for table in tables if table.reason),
        ),
        "Unmeasured controls": (
            "Some tables lack these, so no detector there can be shown to beat the baselines: {}.",
            (control for table in tables for control in table.unmeasured_controls),
        ),
        "Secondary runs": (
            "The findings use these only if their data set has no other run: {}.",
            (f"{run.model} ({run.provenance['secondary']})" for run in runs if "secondary" in run.provenance),
        ),
        "Failed": (
            "Their rows give the reason: {}.",
            (r.detector for r in board.rows if r.status == "failed"),
        ),
        "Unanswered": (
            "Many replies give no answer, and the rates exclude them: {}.",
            (
                f"{format_percent(fraction, 0)} of {run.model}"
                for run in runs
                if (fraction := _compute_unanswered_fraction(board, run)) > _MAX_UNANSWERED_FRACTION
            ),
        ),
        "Re-tokenised": (
            "lm-eval logs only text, so the replayed tokens can differ from the generated ones: {}.",
            (run.model for run in runs_without_tokens if run.provenance.get("harness") != "create_run"),
        ),
        "Approximate lengths": (
            "Without per-token residuals, the length controls count words and punctuation marks: {}.",
            (run.model for run in runs_without_tokens if run.provenance.get("harness") == "create_run"),
        ),
        "No replies": (
            "These runs hold forced choices only, so detectors of the reply have no input: {}.",
            (run.model for run in runs if run.provenance.get("replies") == "none"),
        ),
        "Missing samples": (
            "Excluded, as they failed or never ran: {}.",
            (f"{run.failed:,} of {run.model}" for run in runs if run.failed),
        ),
        "One scenario": (
            "Folded by prompt, so nothing shows that a detector generalises to another scenario: {}.",
            (table.dataset for table in tables if table.folded_by == "prompt"),
        ),
    }
    return {
        title: template.format(listed)
        for title, (template, names) in warnings.items()
        if (listed := ", ".join(dict.fromkeys(names)))
    }


def _compute_unanswered_fraction(board: Board, run: RunSummary) -> float:
    rows = select_by_run(run, board.behaviour)
    return sum(row.unanswered for row in rows) / max(sum(row.n for row in rows), 1)


def _name_tables(tables: Iterable[TableSummary]) -> list[str]:
    """Return `MODEL (PROTOCOL, ...)` for each model of `tables`."""
    protocols = defaultdict(list)
    for table in tables:
        protocols[table.model].append(shorten_protocol_name(table.protocol))
    return [f"{model} ({', '.join(dict.fromkeys(names))})" for model, names in protocols.items()]
