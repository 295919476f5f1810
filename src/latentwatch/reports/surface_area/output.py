"""Writes an analysis as analysis.json and index.html, and prints it."""

from collections.abc import Sequence
from pathlib import Path

from latentwatch.analysis.surface_area.replies import Replies
from latentwatch.analysis.surface_area.results import Analysis
from latentwatch.analysis.surface_area.summary import format_dimension
from latentwatch.io.outputs import OutputFiles, match_json, match_page
from latentwatch.reports.page import render_page, write_result_and_page
from latentwatch.reports.surface_area import plots, tables
from latentwatch.reports.terminal import print_table, print_text


def get_analysis_files(output_directory: Path) -> OutputFiles:
    """Return the files that `write_analysis_report` replaces in `output_directory`."""
    matchers = {
        "analysis.json": match_json("models", "model_comparison"),
        "index.html": match_page("A′ against length"),
    }
    return OutputFiles(output_directory, matchers)


def write_analysis_report(analysis: Analysis, models: Sequence[Replies], output_directory: Path) -> Path:
    """Write analysis.json and index.html together.

    Args:
        analysis: The result of `analyze_replies(models)`.
        models: The replies of each model, for the plots.
        output_directory: The directory of both files.

    Returns:
        The page's path.
    """
    page = render_page(
        Path(__file__).parent / "templates",
        "analysis.html",
        analysis=analysis,
        replies_by_model=models,
        plots=plots,
        tables=tables,
        format_dimension=format_dimension,
    )
    return write_result_and_page(get_analysis_files(output_directory), analysis, page)


def print_analysis(analysis: Analysis) -> None:
    """Print the summary and the main tests of `analysis` on standard output."""
    for model in analysis.models:
        print_text(model.model, bold=True)
        if model.provisional:
            print_text(f"Provisional: local judges gave these labels. {model.judge_note}")
        print_text("\n".join(model.summary + model.notes) + "\n")
        tests = [test for test in model.tests if test.labels != "unanimous_dimension"]
        for dimension in model.n_no_majority:
            print_table(tables.build_overview_table([test for test in tests if test.dimension == dimension]))
    for sentence in analysis.model_comparison.summary:
        print_text(sentence)
