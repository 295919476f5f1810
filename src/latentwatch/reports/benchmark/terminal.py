"""Prints a benchmark's ranking in about 80 columns."""

import textwrap

from latentwatch.formatting.table import CellValue, ReportTable
from latentwatch.leaderboard.suite.results import Benchmark
from latentwatch.reports.benchmark.tables import format_suite_name, is_new, list_failures, list_findings
from latentwatch.reports.summary import format_rank
from latentwatch.reports.terminal import print_table, print_text, print_wrapped

_NAME_WIDTH = 20
_MARKERS = {
    "+": "new",
    "b": "a baseline",
    "p": "reads the prompt",
    "!": "gets 0.5 on cells that it could not run on",
}


def print_benchmark(benchmark: Benchmark) -> None:
    """Print each detector's rank, score and difference from `benchmark.against`, then the findings."""
    differences = benchmark.get_differences(benchmark.against)
    rows: list[list[CellValue]] = []
    used_markers: set[str] = set()
    for detector in benchmark.detectors:
        role = detector.role
        flags = is_new(benchmark, detector), role == "baseline", role == "prompt", detector.unscored
        markers = "".join(marker for marker, is_set in zip(_MARKERS, flags, strict=True) if is_set)
        used_markers.update(markers)
        name = textwrap.fill(f"{detector.name} {markers}", _NAME_WIDTH)
        difference = differences[detector.name].difference if detector.name in differences else ""
        rows.append([format_rank(detector.rank, detector.rank_ci), name, detector.score, difference])
    headers = ["Rank", "Detector", "Score", textwrap.fill(f"Minus {benchmark.against}", _NAME_WIDTH)]
    title = f"{format_suite_name(benchmark)}: mean AUROC over {len(benchmark.cells)} cells"
    print_table(ReportTable(headers, rows, title, text_column_count=2))
    if legend := [f"{marker}\xa0{text}" for marker, text in _MARKERS.items() if marker in used_markers]:
        print_wrapped(f"{'; '.join(legend)}.")
        print_text("")
    for sentence in [*list_findings(benchmark), *list_failures(benchmark)]:
        print_wrapped(sentence)
