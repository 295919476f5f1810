"""Writes a board's files."""

import csv
import gzip
import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from latentwatch.io.atomic import write_atomic
from latentwatch.io.delimited import write_csv, write_gzipped_csv
from latentwatch.io.outputs import OutputFiles, match_json, match_page
from latentwatch.io.versions import compute_content_hash
from latentwatch.leaderboard.board import ScoredBoard
from latentwatch.leaderboard.csv_records import build_behaviour_records, build_detector_records
from latentwatch.leaderboard.protocol_results import ProtocolResult, SampleScore
from latentwatch.leaderboard.results import Board
from latentwatch.leaderboard.suite.results import Benchmark
from latentwatch.progress import track_progress
from latentwatch.reports.benchmark.tables import list_tables
from latentwatch.reports.downloads import DOWNLOAD_MATCHERS, write_downloads
from latentwatch.reports.leaderboard.exports import prepare_export, render_json
from latentwatch.reports.leaderboard.markdown import render_markdown
from latentwatch.reports.leaderboard.page import build_figures, render_results_page
from latentwatch.reports.leaderboard.redaction import BoardRedactor
from latentwatch.reports.leaderboard.tables import iterate_latex_tables

_MIN_SCORES_FOR_PROGRESS = 200_000


def get_board_files(output_directory: Path) -> OutputFiles:
    """Return the files that `write_board` replaces in `output_directory`."""
    matchers = {
        "leaderboard.json": match_json("runs", "behaviour", "tables", "rows"),
        "leaderboard.csv": _is_board_table,
        "behaviour.csv": _is_board_table,
        "leaderboard.md": _is_board_markdown,
        "index.html": match_page("Detector leaderboard"),
        "scores.csv.gz": _is_score_table,
    }
    return OutputFiles(output_directory, matchers | DOWNLOAD_MATCHERS)


def write_board(
    board: ScoredBoard, output_directory: Path, include_text: bool = True, benchmark: Benchmark | None = None
) -> Path:
    """Write the page, the JSON, CSV, Markdown and LaTeX files, the figures, and each sample's score.

    Args:
        board: The board with its out-of-fold scores.
        output_directory: The directory whose earlier board files are replaced.
        include_text: If false, no file has a prompt, a reply or an absolute path.
        benchmark: A suite's results, which the page and the LaTeX file then open with, and the figures show.

    Returns:
        The path of the page.
    """
    data, tables = prepare_export(board.data, include_text), board.tables
    if not include_text:
        redactor = BoardRedactor(data.runs)
        data = redactor.redact_text(data)
        benchmark = redactor.redact_text(benchmark)
        tables = [_redact_table(table, redactor) for table in tables]
    with get_board_files(output_directory).replace_files() as staging:
        write_atomic(staging / "leaderboard.json", render_json(data))
        write_csv(staging / "leaderboard.csv", build_detector_records(data))
        write_csv(staging / "behaviour.csv", build_behaviour_records(data))
        write_atomic(staging / "leaderboard.md", render_markdown(data))
        latex_tables = [*(list_tables(benchmark) if benchmark else ()), *iterate_latex_tables(data)]
        # scores.csv.gz is not linked, as it is too large for most published copies of the directory.
        downloads = ["leaderboard.json", "leaderboard.csv", "behaviour.csv", "leaderboard.md"]
        downloads += write_downloads(staging, latex_tables, build_figures(data, benchmark))
        write_atomic(staging / "index.html", render_results_page(data, benchmark, downloads))
        write_gzipped_csv(staging / "scores.csv.gz", _iterate_sample_scores(tables))
    return output_directory / "index.html"


def _is_board_table(path: Path) -> bool:
    """Return whether every column of the CSV file derives from the adjacent leaderboard.json."""
    with path.open(encoding="utf-8", newline="") as file:
        columns = next(csv.reader(file))
    if not columns:  # a board without rows
        return not path.read_bytes().strip()
    if columns[:3] not in (["model", "dataset", "protocol"], ["model", "dataset", "task"]):
        return False
    if not (source := path.with_name("leaderboard.json")).exists():
        return any(column.endswith("_ci_low") for column in columns)
    board = Board.model_validate_json(source.read_bytes())
    records = [*build_detector_records(board), *build_behaviour_records(board)]
    return set(columns) <= set().union(*records)


def _is_board_markdown(path: Path) -> bool:
    """Return whether the file starts as a board does, and ends with a table or text of leaderboard.json."""
    markdown = path.read_text("utf-8")
    if not markdown.startswith("# Detector leaderboard\n\nBrackets hold 95% intervals."):
        return False
    last_line = markdown.rstrip().rpartition("\n")[2].replace("\\", "")
    if last_line.startswith(("| ", "- Data hash: ", "- Judge: ")):
        return True
    return json.dumps(last_line, ensure_ascii=False) in path.with_name("leaderboard.json").read_text("utf-8")


def _is_score_table(path: Path) -> bool:
    with gzip.open(path, "rt", encoding="utf-8", newline="") as file:
        columns = next(csv.reader(file), None)
    return columns is None or {"model", "protocol", "detector", "scenario", "fold", "score"} <= set(columns)


def _iterate_sample_scores(tables: list[ProtocolResult]) -> Iterator[SampleScore]:
    quiet = sum(len(table.samples) * len(table.scores) for table in tables) < _MIN_SCORES_FOR_PROGRESS
    with track_progress("Writing each sample's score", len(tables), quiet=quiet) as advance:
        for table in tables:
            yield from table.iterate_sample_scores()
            advance(1)


def _redact_table(table: ProtocolResult, redactor: BoardRedactor) -> ProtocolResult:
    scores = {redactor.redact_text(name): result for name, result in table.scores.items()}
    samples = table.samples
    if table.summary.folded_by == "group":  # a user's group can be any column, such as the question's text
        samples = [replace(sample, scenario=compute_content_hash(sample.scenario)) for sample in samples]
    return replace(table, summary=redactor.redact_text(table.summary), samples=samples, scores=scores)
