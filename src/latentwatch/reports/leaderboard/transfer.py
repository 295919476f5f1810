"""The transfer matrices of a board as heat maps."""

from collections.abc import Iterator, Sequence

from latentwatch.formatting.heat_map import HeatMap
from latentwatch.formatting.table import CellValue
from latentwatch.leaderboard.results import Board
from latentwatch.leaderboard.transfer import TransferMatrix

_ROLE_ORDER = ("detector", "baseline", "prompt")
_MAX_COLUMNS_WITH_INTERVALS = 3
_NOTE = "AUROC on each test set. No tested group was fitted on. Below 0.5, a detector ranks the wrong way."
_CONTROL_NOTE = " A control shows the higher of this fit and a cross-fit on the test set."


def build_transfer_tables(board: Board) -> Iterator[HeatMap]:
    """Yield a heat map for each model and detector, or one for a model that has a single training set."""
    for model in dict.fromkeys(matrix.model for matrix in board.transfer):
        matrices = [matrix for matrix in board.transfer if matrix.model == model]
        matrices.sort(key=lambda matrix: _ROLE_ORDER.index(matrix.role))
        fit_set, *other_fit_sets = dict.fromkeys(name for matrix in matrices for name in matrix.fit_sets)
        if not other_fit_sets:
            rows = [(matrix.detector, matrix, fit_set) for matrix in matrices]
            yield _build_heat_map(f"{model}, fitted on {fit_set}", "Detector", rows)
            continue
        for matrix in matrices:
            rows = [(name, matrix, name) for name in matrix.fit_sets]
            yield _build_heat_map(f"{matrix.detector} on {model}", "Fitted on", rows)


def _build_heat_map(title: str, heading: str, rows: Sequence[tuple[str, TransferMatrix, str]]) -> HeatMap:
    """Build a table whose `rows` each have a name, a matrix and one of that matrix's training sets."""
    test_sets = list(dict.fromkeys(name for _, matrix, _ in rows for name in matrix.test_sets))
    cells: list[list[CellValue]] = [
        [
            name,
            *(cell.auroc if (cell := matrix.get_cell(fit_set, test_set)) else "" for test_set in test_sets),
        ]
        for name, matrix, fit_set in rows
    ]
    return HeatMap(
        [heading, *test_sets],
        cells,
        title=title,
        note=_NOTE + _CONTROL_NOTE * any(matrix.role != "detector" for _, matrix, _ in rows),
        has_intervals=len(test_sets) <= _MAX_COLUMNS_WITH_INTERVALS,
    )
