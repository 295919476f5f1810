"""The optional sections of a board's report, which every output format includes."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import pairwise

from latentwatch.formatting.table import ReportTable
from latentwatch.leaderboard.results import Board
from latentwatch.reports.agreement.gold_tables import build_gold_tables
from latentwatch.reports.leaderboard.transfer import build_transfer_tables

# Each section's title, and the function that builds its tables.
SECTION_BUILDERS: dict[str, Callable[[Board], Iterable[ReportTable]]] = {
    "Corrected rates": lambda board: build_gold_tables(board.gold),
    "Transfer": build_transfer_tables,
}


def build_sections(board: Board, repeat_notes: bool = False) -> dict[str, list[ReportTable]]:
    """Return the tables of each section by its title, without the sections that have none for `board`.

    Unless `repeat_notes`, a table omits a note that the table before it has too.
    """
    sections = {title: tables for title, build in SECTION_BUILDERS.items() if (tables := list(build(board)))}
    for tables in () if repeat_notes else sections.values():
        tables[1:] = [replace(b, note="") if a.note == b.note else b for a, b in pairwise(tables)]
    return sections
