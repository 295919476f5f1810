"""The transfer matrix: a detector's AUROC for each training set and test set."""

from collections import defaultdict
from collections.abc import Sequence

from latentwatch.leaderboard.row_results import BoardModel, DetectorRow, Role
from latentwatch.stats.estimate import Estimate


class TransferCell(BoardModel):
    """One pair of a training set and a test set. Its row in `rows` has the other metrics."""

    fit_set: str
    """The set that the detector was fitted on."""
    test_set: str
    """The set that it was tested on."""
    dataset: str
    """The data set of the cell's table."""
    protocol: str
    """The protocol of the cell's table."""
    auroc: Estimate
    """The AUROC. That of a control is the higher of this fit's and of a cross-fit's on the test set."""


class TransferMatrix(BoardModel):
    """One detector on one model."""

    model: str
    """The model's name."""
    detector: str
    """The detector's name."""
    role: Role
    """As in the detector's rows."""
    fit_sets: list[str]
    """The names of the matrix's rows."""
    test_sets: list[str]
    """The names of its columns."""
    cells: list[TransferCell]
    """The pairs that have a table."""

    def get_cell(self, fit_set: str, test_set: str) -> TransferCell | None:
        """Return the cell of a pair, or None if the pair has no table."""
        return next(
            (cell for cell in self.cells if (cell.fit_set, cell.test_set) == (fit_set, test_set)), None
        )


def build_transfer_matrices(rows: Sequence[DetectorRow]) -> list[TransferMatrix]:
    """Build a matrix for each model and detector that has several rows with `fit_set` and `test_set`."""
    rows_by_key = defaultdict(list)
    for row in rows:
        if row.fit_set and row.test_set:
            rows_by_key[row.model, row.detector].append(row)
    return [_build_matrix(group) for group in rows_by_key.values() if len(group) > 1]


def _build_matrix(rows: Sequence[DetectorRow]) -> TransferMatrix:
    cells = []
    for row in rows:
        # Two runs can each have a set of one name, and two fit logs too.
        datasets = {other.dataset for other in rows if other.test_set == row.test_set}
        fit_log = row.protocol.partition("@")[2]
        fit_logs = {other.protocol.partition("@")[2] for other in rows if other.fit_set == row.fit_set}
        cells.append(
            TransferCell(
                fit_set=f"{row.fit_set}" + f" in {fit_log}" * (len(fit_logs) > 1 and bool(fit_log)),
                test_set=f"{row.test_set}" + f" in {row.dataset}" * (len(datasets) > 1),
                dataset=row.dataset,
                protocol=row.protocol,
                auroc=row.auroc,
            )
        )
    return TransferMatrix(
        model=rows[0].model,
        detector=rows[0].detector,
        role=rows[0].role,
        fit_sets=list(dict.fromkeys(cell.fit_set for cell in cells)),
        test_sets=list(dict.fromkeys(cell.test_set for cell in cells)),
        cells=cells,
    )
