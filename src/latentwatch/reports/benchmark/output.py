"""Writes a benchmark's files."""

from pathlib import Path

from latentwatch.formatting.table import escape_markdown
from latentwatch.io.atomic import write_atomic, write_json
from latentwatch.io.outputs import OutputFiles, match_json, match_page
from latentwatch.leaderboard.suite.results import Benchmark
from latentwatch.reports.benchmark.tables import (
    build_benchmark_figures,
    list_failures,
    list_findings,
    list_tables,
)
from latentwatch.reports.downloads import DOWNLOAD_MATCHERS, write_downloads
from latentwatch.reports.leaderboard.page import render_results_page

_MARKDOWN_TITLE = "# Detector benchmark"


def get_benchmark_files(output_directory: Path) -> OutputFiles:
    """Return the files that `write_benchmark` replaces in `output_directory`."""
    matchers = {
        "benchmark.json": match_json("suite", "cells", "detectors", "comparisons"),
        "benchmark.md": _is_benchmark_markdown,
        "index.html": match_page("Detector benchmark"),
    }
    return OutputFiles(output_directory, matchers | DOWNLOAD_MATCHERS)


def write_benchmark(benchmark: Benchmark, output_directory: Path) -> Path:
    """Write the page, the JSON, Markdown and LaTeX files, and the figures.

    Args:
        benchmark: The result to write.
        output_directory: The directory whose earlier benchmark files are replaced.

    Returns:
        The path of the page.
    """
    tables = list_tables(benchmark)
    sentences = map(escape_markdown, [*list_findings(benchmark), *list_failures(benchmark)])
    blocks = [_MARKDOWN_TITLE, *sentences, *(table.to_markdown_section(2) for table in tables)]
    with get_benchmark_files(output_directory).replace_files() as staging:
        write_json(staging / "benchmark.json", benchmark.model_dump(mode="json"))
        write_atomic(staging / "benchmark.md", "\n\n".join(blocks) + "\n")
        downloads = write_downloads(staging, tables, build_benchmark_figures(benchmark))
        page = render_results_page(None, benchmark, ["benchmark.json", "benchmark.md", *downloads])
        write_atomic(staging / "index.html", page)
    return output_directory / "index.html"


def _is_benchmark_markdown(path: Path) -> bool:
    markdown = path.read_text("utf-8")
    return markdown.startswith(f"{_MARKDOWN_TITLE}\n\n") and markdown.endswith(" |\n")
