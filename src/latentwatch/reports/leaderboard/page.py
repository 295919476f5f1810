"""Renders a board, a benchmark or both as a self-contained HTML page."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from latentwatch.formatting import numbers
from latentwatch.formatting.table import Cell, CellValue, ReportTable
from latentwatch.leaderboard.results import Board, ModelComparison
from latentwatch.leaderboard.row_results import BoardProvenance
from latentwatch.leaderboard.run_results import AgreementSummary
from latentwatch.leaderboard.suite.results import Benchmark
from latentwatch.reports.benchmark import tables as benchmark_tables
from latentwatch.reports.leaderboard import plots
from latentwatch.reports.leaderboard.caveats import list_warnings
from latentwatch.reports.leaderboard.sections import build_sections
from latentwatch.reports.leaderboard.tables import build_board_figures, build_ranking_plot
from latentwatch.reports.leaderboard.view_model import (
    RankingView,
    build_dataset_views,
    describe_same_variants,
    format_heading,
    format_verdict,
)
from latentwatch.reports.page import render_page
from latentwatch.reports.summary import Figures, build_anchor, describe_targets
from latentwatch.stats.estimate import Estimate


def render_results_page(board: Board | None, benchmark: Benchmark | None, downloads: Sequence[str]) -> str:
    """Return the contents of index.html.

    Args:
        board: The result of `prepare_export`, or None.
        benchmark: The suite's results, or None. If there are any, the page opens with them.
        downloads: The names of the files beside the page.
    """
    protocols = [cell.protocol for cell in benchmark.cells] if benchmark else []
    board_protocols = [table.protocol for table in board.tables] if board else []
    return render_page(
        Path(__file__).parent / "templates",
        "results.html",
        board=board,
        benchmark=benchmark,
        downloads=downloads,
        figures=build_figures(board, benchmark),
        targets=describe_targets(protocols or board_protocols),
        tasks={protocol.partition("/")[0] for protocol in protocols + board_protocols},
        datasets=build_dataset_views(board) if board else [],
        warnings=list_warnings(board) if board else {},
        sections=build_sections(board) if board else {},
        benchmark_tables=benchmark_tables,
        build_anchor=build_anchor,
        build_ranking_plot=build_ranking_plot,
        format_verdict=format_verdict,
        numbers=numbers,
        plots=plots,
        Estimate=Estimate,
        format_heading=format_heading,
        describe_same_variants=describe_same_variants,
        list_variant_names=_list_variant_names,
        format_provenance=_format_provenance,
        build_agreement_table=_build_agreement_table,
        build_difference_tables=_build_difference_tables,
    )


def build_figures(board: Board | None, benchmark: Benchmark | None) -> Figures:
    """Return the figures that the page opens with: those of `benchmark`, or else those of `board`."""
    if benchmark:
        return benchmark_tables.build_benchmark_figures(benchmark)
    return build_board_figures(board) if board else Figures([], [])


def _list_variant_names(ranking: RankingView) -> list[str]:
    """List the thought positions and then the layers that the table's detectors chose among."""
    names = {result.variant for row in ranking.scored_rows for result in row.by_variant}
    matches = [match for name in names if (match := re.fullmatch(r"(z|layer )(\d+)", name))]
    return [match[0] for match in sorted(matches, key=lambda match: (match[1] != "z", int(match[2])))]


def _format_provenance(provenance: BoardProvenance) -> Iterator[tuple[str, str]]:
    for name, value in provenance.items():
        if isinstance(value, dict):
            value = " · ".join(f"{key}: {item}" for key, item in value.items() if item is not None) or None
        if value is not None:
            yield format_heading(name), str(value)


def _build_agreement_table(dimensions: Mapping[str, AgreementSummary]) -> ReportTable:
    headers = ["Judge agreement", "n", "Fleiss κ", "Krippendorff α", "Pairwise", "Unanimous", "No majority"]
    rows: list[list[CellValue]] = []
    for name, result in dimensions.items():
        estimates = result.fleiss_kappa, result.krippendorff_alpha, result.pairwise_agreement
        rows.append([name.replace("_", " "), result.n, *estimates, result.unanimous, result.no_majority])
    return ReportTable(headers, rows)


def _build_difference_tables(comparison: ModelComparison) -> Iterator[ReportTable]:
    differences = {
        "Behaviour": {
            (format_heading(row.measure), row.condition or "overall"): row.difference
            for row in comparison.behaviour
        },
        "AUROC": {(row.detector, row.protocol): row.difference for row in comparison.detectability},
    }
    for title, estimates in differences.items():
        if estimates:
            row_names, column_names = map(dict.fromkeys, zip(*estimates, strict=True))
            rows = [
                [row, *(_build_cell(estimates.get((row, column))) for column in column_names)]
                for row in row_names
            ]
            yield ReportTable([title, *column_names], rows, is_sortable=True)


def _build_cell(difference: Estimate | None) -> CellValue:
    if difference is None:
        return ""
    low, high = difference.interval or (0, 0)
    return Cell(difference, is_bold=low > 0 or high < 0)
