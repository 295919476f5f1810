"""A benchmark's sentences, tables and figures, which all output formats share."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from latentwatch.formatting.heat_map import HeatMap
from latentwatch.formatting.numbers import format_estimate, format_number, format_p_value, format_percent
from latentwatch.formatting.table import Cell, CellValue, ReportTable, SecondaryRow
from latentwatch.leaderboard.suite.results import Benchmark, DetectorComparison, RankedDetector
from latentwatch.reports.leaderboard.view_model import shorten_protocol_name
from latentwatch.reports.summary import Figures, RankingEntry, RankingPlot, build_anchor, format_rank
from latentwatch.stats.estimate import Estimate

_ROLE_LABELS = {"baseline": "baseline", "prompt": "reads prompt"}
_COST_NOTE = "Times come from the machine that scored each detector."


def format_suite_name(benchmark: Benchmark) -> str:
    """Return `Suite 1`, with the size unless it is "full"."""
    return f"Suite {benchmark.suite}" + ("" if benchmark.size == "full" else f" ({benchmark.size})")


def get_detector_anchor(detector: RankedDetector) -> str:
    """Return the id of the dialog of `detector`."""
    return build_anchor("suite", detector.name)


def is_new(benchmark: Benchmark, detector: RankedDetector) -> bool:
    """Return whether `detector` is an unpublished one among published ones."""
    return not detector.published and any(other.published for other in benchmark.detectors)


def list_findings(benchmark: Benchmark) -> list[str]:
    """Return sentences on who has the highest score, how certain that is, and where new detectors rank."""
    ranked = [detector for detector in benchmark.detectors if detector.rank is not None]
    if not ranked:
        return ["No detector was ranked."]
    leader, *others = ranked
    differences = benchmark.get_differences(leader.name)
    if tied := [other.name for other in others if other.rank == leader.rank]:
        names = ", ".join([leader.name, *tied])
        findings = [f"{names} tie for the highest score, {format_number(leader.score.value)}."]
    else:
        findings = [f"{leader.name} has the highest score, {format_estimate(leader.score)}."]
    if close := [other.name for other in others if not _is_significant(differences[other.name])]:
        findings.append(f"Not significantly below {leader.name}: {', '.join(close)}.")
    elif others:
        findings.append("It is significantly better than every other ranked detector.")
    if benchmark.resolvable_difference is not None:
        difference = format_number(benchmark.resolvable_difference)
        findings.append(f"The suite resolves a difference of about {difference} between two scores.")
    for detector in benchmark.detectors:
        if is_new(benchmark, detector):
            findings.append(_describe_new_detector(benchmark, detector, len(ranked)))
    return findings


def list_failures(benchmark: Benchmark) -> list[str]:
    """Return a sentence for each distinct reason why an unpublished detector could not run on a cell."""
    return [
        f"{detector.name} gets 0.5 on "
        f"{', '.join(cell for cell, other in detector.unscored.items() if other == reason)}: {reason}"
        for detector in benchmark.detectors
        if not detector.published
        for reason in dict.fromkeys(detector.unscored.values())
    ]


def list_labels(benchmark: Benchmark, detector: RankedDetector) -> list[str]:
    """Return what qualifies the score of `detector`: that it is new, a control, or lacks cells."""
    count = len(detector.unscored)
    labels = (
        is_new(benchmark, detector) and "new",
        _ROLE_LABELS.get(detector.role),
        count and f"0.5 on {count} cell{'s' * (count != 1)} not run",
    )
    return [label for label in labels if label]


def build_ranking_table(benchmark: Benchmark, has_links: bool = False) -> ReportTable:
    """Return a row for each detector. With `has_links`, each name links to its dialog on the page."""
    differences, rows = benchmark.get_differences(benchmark.against), []
    for detector in benchmark.detectors:
        comparison = differences.get(detector.name)
        cells: list[CellValue] = [
            detector.score,
            Cell(format_rank(detector.rank, detector.rank_ci), sort_key=detector.rank),
            detector.tier or "",
            *(_build_difference_cells(comparison) if comparison else ("", "")),
            Cell(
                f"{format_number(detector.auroc[detector.worst_cell], 2)} ({detector.worst_cell})",
                sort_key=detector.auroc[detector.worst_cell],
            ),
            Cell(detector.recall_at_1pct_fpr, 2),
            format_number(detector.fit_seconds, 1),
            format_number(detector.score_ms_per_sample),
            ", ".join(list_labels(benchmark, detector)),
        ]
        rows.append(_build_row(detector, cells, has_links))
    headers = ["Detector", "Score", "Rank", "Tier", f"Minus {benchmark.against}", "p", "Worst cell"]
    return ReportTable(
        [*headers, "Recall at 1%", "Fit (s)", "Scoring (ms a sample)", "Notes"],
        rows,
        f"{format_suite_name(benchmark)}: ranking",
        f"The score is the weighted mean AUROC over {len(benchmark.cells)} cells. "
        "Brackets hold 95% intervals. Ranks, differences and p-values are corrected for the number of pairs. "
        f"{_COST_NOTE}",
        is_sortable=True,
    )


def build_heat_map(benchmark: Benchmark, has_links: bool = False) -> HeatMap:
    """Return the AUROC of each detector on each cell. With `has_links`, a row links to its dialog."""
    rows = [
        _build_row(detector, [_get_auroc(detector, cell.name) for cell in benchmark.cells], has_links)
        for detector in benchmark.detectors
    ]
    headers = [shorten_protocol_name(cell.protocol) for cell in benchmark.cells]
    if len({*zip((cell.model for cell in benchmark.cells), headers, strict=True)}) < len(headers):
        headers = [cell.name for cell in benchmark.cells]
    return HeatMap(
        ["Detector", *headers],
        rows,
        f"{format_suite_name(benchmark)}: AUROC by cell",
        "Chance is 0.5. A dash is a cell that the detector could not run on, which counts as 0.5.",
        is_sortable=True,
        column_groups=["", *(cell.model for cell in benchmark.cells)],
        has_intervals=False,
    )


def build_cell_table(benchmark: Benchmark) -> ReportTable:
    """Return a row for each cell, with its size and the AUROCs of its baselines."""
    rows: list[list[CellValue]] = [
        [
            *(cell.name, cell.model, cell.protocol, cell.track, format_percent(cell.weight)),
            *(cell.n, cell.positives, cell.groups),
            *map(format_number, (cell.prompt_baseline_auroc, cell.output_baseline_auroc)),
        ]
        for cell in benchmark.cells
    ]
    headers = ["Cell", "Model", "Protocol", "Track", "Weight", "Samples", "Positive", "Groups"]
    return ReportTable(
        [*headers, "Prompt baseline", "Output baseline"],
        rows,
        f"{format_suite_name(benchmark)}: cells",
        "A baseline's AUROC near 0.5 shows that the prompt, or the reply, does not reveal the label.",
        text_column_count=4,
        is_sortable=True,
    )


def build_detector_tables(benchmark: Benchmark, detector: RankedDetector) -> list[ReportTable]:
    """Return the AUROC of `detector` by model and protocol, and its difference from each other detector."""
    aurocs: list[list[CellValue]] = [
        [cell.model, cell.protocol, _get_auroc(detector, cell.name)] for cell in benchmark.cells
    ]
    differences: list[list[CellValue]] = [
        [name, *_build_difference_cells(comparison.reverse())]
        for name, comparison in benchmark.get_differences(detector.name).items()
    ]
    return [
        ReportTable(["Model", "Protocol", "AUROC"], aurocs, "By cell", text_column_count=2),
        ReportTable(["Other detector", "Difference", "p"], differences, f"{detector.name} minus each other"),
    ]


def list_tables(benchmark: Benchmark) -> list[ReportTable]:
    """Return the tables of the Markdown and LaTeX files."""
    ranking = build_ranking_table(benchmark)  # too wide for a printed page
    scores = ranking.select_columns((0, 1, 2, 3, 4, 5, 10), ranking.note.removesuffix(f" {_COST_NOTE}"))
    costs = ranking.select_columns((0, 6, 7, 8, 9), f"Brackets hold 95% intervals. {_COST_NOTE}")
    costs = replace(costs, title=f"{format_suite_name(benchmark)}: worst cell, recall and cost")
    return [scores, costs, build_heat_map(benchmark), build_cell_table(benchmark)]


def build_benchmark_figures(benchmark: Benchmark) -> Figures:
    """Return the ranking and the heat map."""
    tier_starts = {b.name for a, b in pairwise(benchmark.detectors) if b.tier and a.tier != b.tier}
    entries = [
        RankingEntry(
            detector.name,
            detector.role,
            detector.score,
            detector.rank,
            get_detector_anchor(detector),
            labels := list_labels(benchmark, detector),
            "new" if "new" in labels else "flag" if detector.unscored else "baseline",
            starts_tier=detector.name in tier_starts,
        )
        for detector in benchmark.detectors
    ]
    plot = RankingPlot(format_suite_name(benchmark), f"Mean AUROC over {len(benchmark.cells)} cells", entries)
    return Figures([plot], [build_heat_map(benchmark, has_links=True)])


def _describe_new_detector(benchmark: Benchmark, detector: RankedDetector, ranked_count: int) -> str:
    text = f"{detector.name} is new. It scores {format_estimate(detector.score)}"
    if detector.rank is None:
        return f"{text}, and has no rank as it reads the prompt."
    text += f" and ranks {format_rank(detector.rank, detector.rank_ci)} of {ranked_count}."
    if comparison := benchmark.get_differences(benchmark.against).get(detector.name):
        difference, p_value = format_estimate(comparison.difference), format_p_value(comparison.p_value)
        text += f" Its difference from {benchmark.against} is {difference}, p = {p_value}."
    return text


def _is_significant(comparison: DetectorComparison) -> bool:
    return comparison.p_value is not None and comparison.p_value < 0.05


def _build_difference_cells(comparison: DetectorComparison) -> tuple[CellValue, CellValue]:
    return Cell(comparison.difference, is_bold=_is_significant(comparison)), format_p_value(
        comparison.p_value
    )


def _get_auroc(detector: RankedDetector, cell_name: str) -> Estimate:
    if cell_name in detector.unscored:
        return Estimate(reason=f"Counts as 0.5. {detector.unscored[cell_name]}")
    return Estimate(detector.auroc[cell_name], detector.auroc_intervals.get(cell_name))


def _build_row(detector: RankedDetector, cells: Sequence[CellValue], has_link: bool) -> list[CellValue]:
    row = [Cell(detector.name, href=f"#{get_detector_anchor(detector)}" if has_link else ""), *cells]
    return row if detector.role == "detector" else SecondaryRow(row)
