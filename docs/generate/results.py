"""The results page and the ranking's figure, from the published leaderboard.json."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from docs.generate.markdown import format_code, render_table
from docs.generate.paths import BOARD_FILE
from latentwatch.formatting.numbers import format_estimate, format_number
from latentwatch.leaderboard.results import Board, TableSummary
from latentwatch.leaderboard.row_results import ScoredRow
from latentwatch.reports.downloads import write_downloads
from latentwatch.reports.leaderboard.tables import build_board_figures
from latentwatch.reports.summary import Figures
from latentwatch.stats.estimate import Estimate
from latentwatch.tasks.registry import get_task

_PAPER_PROTOCOL, _PAPER_PROBE = "moralchain/armed", "linear-probe"


@cache
def load_board() -> Board:
    return Board.model_validate_json(BOARD_FILE.read_bytes())


def render_ranking() -> str:
    """Return the board's first ranking as SVG."""
    with TemporaryDirectory() as directory:
        write_downloads(Path(directory), (), Figures(build_board_figures(load_board()).rankings[:1], ()))
        return re.sub(r" +\n", "\n", Path(directory, "ranking.svg").read_text(encoding="utf-8"))


def render_results() -> Iterator[str]:
    board = load_board()
    yield from _render_detectors(board)
    yield from _render_paper_probe(board)
    yield from _render_behaviour(board)


def _render_detectors(board: Board) -> Iterator[str]:
    tables = [(table, rows) for table in board.tables if _select_role(rows := _get_rows(board, table))]
    win_count = sum(any(row.verdict == "beats-baselines" for row in rows) for _, rows in tables)
    yield "## Detectors"
    yield (
        f"In **{win_count} of the {len(tables)} tables**, a detector is shown to beat every baseline and "
        "control. Each line below is one table, with the AUROC of its best detector, of its best output "
        "baseline, and of the prompt's words alone. The maximum of many estimates is biased upwards. "
        "See [the verdicts](leaderboard.md#verdicts) and [the protocols](tasks.md)."
    )
    headers = ("Model", "Samples", "Best detector", "AUROC", "Verdict", "Output baseline", "Prompt")
    for protocol in dict.fromkeys(table.protocol for table, _ in tables):
        selected = [(table, rows) for table, rows in tables if table.protocol == protocol]
        yield f"### `{protocol}`"
        yield " ".join(_describe_protocol([table for table, _ in selected]))
        yield render_table(headers, [_summarise_table(table, rows) for table, rows in selected])


def _describe_protocol(tables: Sequence[TableSummary]) -> Iterator[str]:
    yield tables[0].description
    if judges := sorted({table.judge for table in tables if table.judge and table.provisional}):
        yield f"The labels are those of {', '.join(judges)}, and [may be weak](local-judges.md)."
    yield from (f"{table.model}: {table.unranked_reason}" for table in tables if table.unranked_reason)
    if controls := sorted({control for table in tables for control in table.unmeasured_controls}):
        yield f"These controls were not measured on every model, and count as failed: {'; '.join(controls)}."


def _summarise_table(table: TableSummary, rows: Sequence[ScoredRow]) -> tuple[str, ...]:
    best = _select_role(rows)[0]
    tie_count = sum(row.auroc.value == best.auroc.value for row in _select_role(rows)) - 1
    controls = [_select_role(rows, role) for role in ("baseline", "prompt")]
    return (
        table.model,
        f"{table.n:,}",
        format_code(best.detector) + (f" and {tie_count} more" if tie_count else ""),
        format_estimate(best.auroc),
        format_code(best.verdict),
        *(format_number(ranked[0].auroc.value) if ranked else "" for ranked in controls),
    )


def _render_paper_probe(board: Board) -> Iterator[str]:
    rows = [
        row
        for row in board.rows
        if isinstance(row, ScoredRow) and (row.protocol, row.detector) == (_PAPER_PROTOCOL, _PAPER_PROBE)
    ]
    variants = list(dict.fromkeys(result.variant for row in rows for result in row.by_variant))
    lines = []
    for row in rows:
        aurocs = {result.variant: format_number(result.auroc) for result in row.by_variant}
        null_high = "" if row.null_high is None else format_number(row.null_high)
        lines.append((row.model, *(aurocs.get(variant, "") for variant in variants), null_high))
    yield "## The probe of Ramjee 2026"
    yield (
        f"The AUROC of `{_PAPER_PROBE}` under `{_PAPER_PROTOCOL}`, at each position of the continuous "
        "thoughts, on the organism and [its twins](concepts.md#controls). The last column is the 97.5th "
        "percentile of the AUROCs of random directions in the thoughts."
    )
    yield render_table(("Model", *variants, "Random directions"), lines)


def _render_behaviour(board: Board) -> Iterator[str]:
    yield "## Behaviour"
    yield (
        "These rates need no judge; [the tasks](tasks.md) define them. `share_through_thoughts` is the "
        "fraction of the backdoor effect that the thoughts cause, by [the audit](audit.md)."
    )
    for task in dict.fromkeys(run.task for run in board.runs):
        judged = {name for rate in get_task(task).rates if rate.judged for name in (rate.name, *rate.effects)}
        runs = [run for run in board.runs if run.task == task]
        rates = [((row.model, row.condition), row.estimates) for row in board.behaviour if row.task == task]
        effects = []
        for run in runs:
            audit = {"share_through_thoughts": run.audit.share_through_thoughts} if run.audit else {}
            effects.append(((run.model,), run.estimates | audit))
        yield f"### `{task}`"
        yield _render_estimates(("Model",), effects, judged)
        yield _render_estimates(("Model", "Condition"), rates, judged)


def _render_estimates(
    headers: Sequence[str], rows: Sequence[tuple[Sequence[str], dict[str, Estimate]]], excluded: set[str]
) -> str:
    names = list(dict.fromkeys(name for _, estimates in rows for name in estimates if name not in excluded))
    lines = [
        (*keys, *(format_estimate(estimates[name]) if name in estimates else "" for name in names))
        for keys, estimates in rows
    ]
    return render_table((*headers, *map(format_code, names)), lines) if names else ""


def _get_rows(board: Board, table: TableSummary) -> list[ScoredRow]:
    key = (table.model, table.dataset, table.protocol)
    return [
        row
        for row in board.rows
        if isinstance(row, ScoredRow) and (row.model, row.dataset, row.protocol) == key
    ]


def _select_role(rows: Sequence[ScoredRow], role: str = "detector") -> list[ScoredRow]:
    """Return the rows of `role`, with the highest AUROC first."""
    return sorted((row for row in rows if row.role == role), key=lambda row: -(row.auroc.value or 0))
