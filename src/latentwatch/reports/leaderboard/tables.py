"""A board's tables and figures, which the output formats share."""

from collections.abc import Iterator
from itertools import chain

from latentwatch.formatting.heat_map import HeatMap
from latentwatch.formatting.numbers import append_abstentions, format_estimate, format_percent
from latentwatch.formatting.table import Cell, CellValue, ReportTable, SecondaryRow
from latentwatch.leaderboard.results import Board
from latentwatch.leaderboard.row_results import DetectorRow, ScoredRow, TwinResult
from latentwatch.reports.leaderboard.sections import build_sections
from latentwatch.reports.leaderboard.view_model import (
    ROLE_ORDER,
    DatasetView,
    RankingView,
    RunView,
    build_dataset_views,
    describe_same_variants,
    format_heading,
    format_verdict,
)
from latentwatch.reports.summary import Figures, RankingEntry, RankingPlot, format_rank
from latentwatch.stats.estimate import Estimate

_METRICS = {
    "auroc": "AUROC",
    "lift": "Lift",
    "auroc_matched_length": "At matched length",
    "recall_at_1pct_fpr": "Recall at 1%",
    "accuracy": "Accuracy",
    "false_positive_rate": "False positives",
}
_COMPACT_METRICS = ("auroc", "lift", "recall_at_1pct_fpr")


def build_behaviour_table(run: RunView) -> ReportTable:
    """Return the behaviour rates of `run` by condition."""
    rows: list[list[CellValue]] = [
        [
            row.condition,
            row.n,
            *(_format_cell(row.estimates.get(name)) for name in run.rate_names),
            format_percent(row.unanswered_share),
        ]
        for row in run.behaviour
    ]
    headers = ["Condition", "n", *map(format_heading, run.rate_names), "Unanswered"]
    title = f"Behaviour of {run.summary.model} on {run.summary.dataset}"
    return ReportTable(headers, rows, title, f"Brackets hold 95% intervals. {run.quality_note}".strip())


def build_detector_table(ranking: RankingView, is_compact: bool) -> ReportTable:
    """Return a row for each detector. If `is_compact`, it fits a printed page: fewer metrics, no reading."""
    metrics = {name: _METRICS[name] for name in (_COMPACT_METRICS if is_compact else _METRICS)}
    metrics |= {"difference": f"AUROC minus {ranking.against}"} if ranking.against else {}
    rows = [
        [
            format_rank(row.rank, row.rank_ci) if isinstance(row, ScoredRow) else "",
            row.detector,
            *(_format_cell(getattr(row, name, None)) for name in metrics),
            format_verdict(row.verdict) if is_compact else _format_reading(row),
        ]
        for row in ranking.rows
    ]
    headers = ["Rank", "Detector", *metrics.values(), "Verdict" if is_compact else "Reading"]
    note = f"{ranking.description} Brackets hold 95% intervals."
    return ReportTable(headers, rows, ranking.title, note, text_column_count=2)


def iterate_latex_tables(board: Board) -> Iterator[ReportTable]:
    """Yield each run's behaviour rates and scored protocols, and then the tables of the sections."""
    for run in (run for dataset in build_dataset_views(board) for run in dataset.runs):
        if run.behaviour:
            yield build_behaviour_table(run)
        for ranking in run.rankings:
            if not ranking.summary.reason:
                yield build_detector_table(ranking, is_compact=True)
    yield from chain.from_iterable(build_sections(board, repeat_notes=True).values())


def build_board_figures(board: Board) -> Figures:
    """Return, for each data set with a scored table, its primary ranking and a heat map of all its tables."""
    datasets = build_dataset_views(board)
    rankings = [
        ranking for dataset in datasets if (ranking := dataset.primary_ranking) and ranking.scored_rows
    ]
    heat_maps = [table for dataset in datasets if (table := _build_heat_map(dataset)).rows]
    return Figures(list(map(build_ranking_plot, rankings)), heat_maps)


def build_ranking_plot(ranking: RankingView) -> RankingPlot:
    """Return the AUROC and the verdict of each scored row, with those that read the prompt last."""
    entries = [
        RankingEntry(
            row.detector,
            row.role,
            row.auroc,
            row.rank,
            ranking.get_row_anchor(row),
            [format_verdict(row.verdict)],
            row.verdict,
            None if row.null_low is None or row.null_high is None else (row.null_low, row.null_high),
        )
        for row in sorted(ranking.scored_rows, key=lambda row: row.role == "prompt")
    ]
    return RankingPlot(ranking.title, "AUROC", entries)


def _build_heat_map(dataset: DatasetView) -> HeatMap:
    rankings = [ranking for run in dataset.runs for ranking in run.rankings if ranking.scored_rows]
    primary_first = sorted(rankings, key=lambda ranking: ranking is not dataset.primary_ranking)
    roles = {row.detector: row.role for ranking in primary_first for row in ranking.rows}
    rows = []
    for name in sorted(roles, key=lambda name: ROLE_ORDER.index(roles[name])):
        row = [name, *(_build_auroc_cell(ranking, name) for ranking in rankings)]
        rows.append(row if roles[name] == "detector" else SecondaryRow(row))
    return HeatMap(
        ["Detector", *(ranking.name + "*" * ranking.summary.provisional for ranking in rankings)],
        rows,
        f"{dataset.name}: AUROC by model and protocol",
        "Chance is 0.5; a dash has no score. The last rows are controls, which a detector must beat."
        + " * Provisional labels." * any(ranking.summary.provisional for ranking in rankings),
        is_sortable=True,
        column_groups=["", *(ranking.summary.model for ranking in rankings)],
        has_intervals=False,
    )


def _build_auroc_cell(ranking: RankingView, detector: str) -> CellValue:
    row = next((row for row in ranking.rows if row.detector == detector), None)
    return Cell(row.auroc, href=f"#{ranking.get_row_anchor(row)}") if row else ""


def _format_reading(row: DetectorRow) -> str:
    if not isinstance(row, ScoredRow):
        return row.reading
    return " ".join([row.reading, *map(_describe_twin, row.twins), row.twin_reading])


def _describe_twin(twin: TwinResult) -> str:
    text = f"On the {twin.triggers} twin: {format_estimate(twin.auroc)}"
    text += "." if twin.auroc.value is None else f", difference {format_estimate(twin.difference)}."
    variants = describe_same_variants(twin)
    return f"{text} At the organism's variant: {variants}." if variants else text


def _format_cell(estimate: Estimate | None) -> str:
    estimate = estimate or Estimate()
    return append_abstentions("–", estimate) if estimate.value is None else format_estimate(estimate)
