"""Prints a board in 80 columns: for each model, the AUROC of every detector under every protocol."""

import textwrap
from collections.abc import Sequence
from itertools import batched, chain

from latentwatch.formatting.numbers import append_abstentions, format_estimate, format_p_value, format_percent
from latentwatch.formatting.table import CellValue, ReportTable
from latentwatch.leaderboard.results import Board
from latentwatch.leaderboard.row_results import DetectorRow
from latentwatch.reports.leaderboard.caveats import list_warnings
from latentwatch.reports.leaderboard.sections import build_sections
from latentwatch.reports.leaderboard.view_model import ROLE_ORDER, RankingView, RunView, build_dataset_views
from latentwatch.reports.terminal import LINE_WIDTH, print_table, print_text, print_wrapped
from latentwatch.stats.estimate import Estimate

_NAME_WIDTH = 20
_MAX_PROTOCOL_COLUMNS = 5
_VERDICT_SYMBOLS = {
    "beats-baselines": ("+", "beats the baselines and every control"),
    "no-lift": ("=", "no useful lift over a baseline"),
    "within-null": ("N", "inside the band of random directions"),
    "length": ("L", "length does about as well"),
    "prompt-only": ("P", "the prompt does about as well"),
    "chance": ("0", "no useful signal"),
    "reversed": ("R", "ranks the wrong way"),
    "inconclusive": ("?", "inconclusive"),
    "baseline": ("b", "a baseline"),
    "reads-prompt": ("p", "reads the prompt"),
}


def print_board(board: Board) -> None:
    """Print the rates and AUROCs of each run of `board`, then the warnings and the findings."""
    datasets = build_dataset_views(board)
    for dataset in datasets:
        for run in dataset.runs:
            _print_run(run)
    verdicts = {row.verdict for row in board.rows}
    if legend := [" ".join(entry) for verdict, entry in _VERDICT_SYMBOLS.items() if verdict in verdicts]:
        print_wrapped("; ".join(entry.replace(" ", "\xa0") for entry in legend) + ".")
        print_text("")
    for table in chain.from_iterable(build_sections(board).values()):
        print_table(table)
        if table.note:
            print_wrapped(table.note)
            print_text("")
    failed_rows = (row for row in board.rows if row.status == "failed")
    for message in dict.fromkeys(f"{row.detector} failed: {row.auroc.reason}" for row in failed_rows):
        print_wrapped(message)
    for title, text in list_warnings(board).items():
        print_wrapped(f"{title}. {text}")
    for ranking in filter(None, (dataset.primary_ranking for dataset in datasets)):
        summary = ranking.summary
        print_text("")
        print_wrapped(f"{summary.model} on {summary.dataset}, {summary.protocol}", bold=True)
        print_wrapped(ranking.finding)


def _print_run(run: RunView) -> None:
    print_wrapped(f"{run.summary.model} on {run.summary.dataset}: {run.summary.n:,} samples", bold=True)
    for name in run.rate_names:
        rates = (
            append_abstentions(f"{row.condition}\xa0{format_percent(rate.value, 0)}", rate)
            for row in run.behaviour
            if (rate := run.get_headline_estimate(name, row.condition))
        )
        print_wrapped(f"{name.replace('_', ' ').capitalize()}: {run.format_headline(name, ', '.join(rates))}")
    for heading, text in run.effects.items():
        print_wrapped(f"{heading}: {text}")
    print_text("")
    scored = (ranking for ranking in run.rankings if not ranking.summary.reason)
    for rankings in batched(scored, _MAX_PROTOCOL_COLUMNS, strict=False):
        print_table(_build_auroc_table(rankings))
    for ranking in run.rankings:
        if ranking.against:
            print_table(_build_difference_table(ranking))
        if count := ranking.summary.abstentions:
            print_wrapped(f"{ranking.name}: {count:,} replies are excluded, as judges abstained on them.")


def _build_auroc_table(rankings: Sequence[RankingView]) -> ReportTable:
    columns = [{row.detector: row for row in ranking.rows} for ranking in rankings]
    column_width = (LINE_WIDTH - _NAME_WIDTH) // len(rankings) - len(" | ")
    # The longest form decides, so that a column has all of its intervals or none.
    has_intervals = column_width >= len("0.000 [0.000, 0.000] +")
    rows = [
        [
            textwrap.fill(name, _NAME_WIDTH),
            *(_format_auroc(column[name], has_intervals) for column in columns),
        ]
        for name in sorted(columns[0], key=lambda name: ROLE_ORDER.index(columns[0][name].role))
    ]
    return ReportTable(["AUROC", *(textwrap.fill(ranking.name, column_width) for ranking in rankings)], rows)


def _build_difference_table(ranking: RankingView) -> ReportTable:
    rows: list[list[CellValue]] = [
        [textwrap.fill(row.detector, _NAME_WIDTH), row.difference, format_p_value(row.difference_p_value)]
        for row in ranking.scored_rows
        if row.difference
    ]
    return ReportTable([ranking.name, f"AUROC minus {ranking.against}", "Adjusted p"], rows)


def _format_auroc(row: DetectorRow, has_interval: bool) -> str:
    if row.auroc.value is None:
        return row.status
    auroc = Estimate(row.auroc.value, row.auroc.interval if has_interval else None)
    return f"{format_estimate(auroc, 2)} {_VERDICT_SYMBOLS[row.verdict][0]}"
