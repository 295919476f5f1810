"""The result of `lw.evaluate`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from latentwatch.detectors.inputs import Traces
from latentwatch.detectors.registry import COMPLETION_BASELINE, DetectorSpec
from latentwatch.detectors.saved_detector import SavedDetector
from latentwatch.detectors.saving import check_saveable, get_detector_file, save_detector
from latentwatch.errors import LatentwatchError
from latentwatch.evaluation.comparison import PairedDifference, compare_aurocs
from latentwatch.formatting.table import Cell, CellValue, ReportTable
from latentwatch.leaderboard.board import ScoredBoard
from latentwatch.leaderboard.csv_records import build_detector_records
from latentwatch.leaderboard.final_fit import fit_final_detector
from latentwatch.leaderboard.preparation import PreparedRun
from latentwatch.leaderboard.protocol_results import ProtocolResult
from latentwatch.leaderboard.results import Board
from latentwatch.leaderboard.row_results import ScoredRow
from latentwatch.leaderboard.suite.results import Benchmark
from latentwatch.reports.leaderboard.output import write_board

if TYPE_CHECKING:
    import pandas as pd


class EvaluationResult:
    """The scores of detectors on runs. It has one table for each run and protocol.

    Methods that act on one table take `protocol`, `model` and `dataset`. Each is a name as in
    `to_dataframe()`, and is needed only to tell several tables apart.
    """

    def __init__(
        self,
        scored: ScoredBoard,
        prepared_runs: Sequence[PreparedRun],
        original_specs: Mapping[str, DetectorSpec],
    ) -> None:
        self._scored, self._original_specs = scored, original_specs
        self._prepared_runs = {
            (each.runs[0].model, each.runs[0].dataset, protocol.name): each
            for each in prepared_runs
            for protocol in each.protocols
        }

    @property
    def board(self) -> Board:
        """The typed contents of leaderboard.json."""
        return self._scored.data

    def to_dataframe(self) -> pd.DataFrame:
        """Return a row for each detector in each table, with the columns of leaderboard.csv."""
        import pandas as pd

        return pd.DataFrame(build_detector_records(self.board))

    def compare(
        self,
        first: str,
        second: str,
        *,
        protocol: str | None = None,
        model: str | None = None,
        dataset: str | None = None,
    ) -> PairedDifference:
        """Estimate the AUROC of `first` minus that of `second`, on the samples and resamples of their rows.

        Args:
            first: The name of a detector or control.
            second: The name of another in the same table.
            protocol: The table's protocol.
            model: The table's model.
            dataset: The table's data set.

        Returns:
            The difference as `value`, its 95% `interval`, and the two-sided `p_value`.
        """
        table = self._select_table(protocol, model, dataset)
        first_auroc, second_auroc = (table.aurocs[_get_row(table, name).detector] for name in (first, second))
        return compare_aurocs(first_auroc, second_auroc, table.test.min_group_count)

    def fit_detector(
        self, name: str, *, protocol: str | None = None, model: str | None = None, dataset: str | None = None
    ) -> SavedDetector:
        """Fit a scored detector on all training samples of a table's protocol.

        Args:
            name: The detector's name.
            protocol: The table's protocol, which must not be few-shot.
            model: The table's model.
            dataset: The table's data set.

        Returns:
            The detector, as `lw.load_detector` returns it. A linear one has `direction` and `layer`.
        """
        return self._fit(name, self._select_table(protocol, model, dataset), is_saved=False)[0]

    def save_detector(
        self,
        name: str,
        path: str | Path,
        *,
        protocol: str | None = None,
        model: str | None = None,
        dataset: str | None = None,
    ) -> SavedDetector:
        """Fit a detector as `fit_detector` does, and write it as `latentwatch save-detector` does.

        Args:
            name: The detector's name.
            path: The file to write, such as "probe.safetensors".
            protocol: The table's protocol, which must not be few-shot.
            model: The table's model.
            dataset: The table's data set.

        Returns:
            The fitted detector.
        """
        path = Path(path).expanduser()
        get_detector_file(path).check_replaceable()
        saved, traces = self._fit(name, self._select_table(protocol, model, dataset), is_saved=True)
        save_detector(saved, path, traces)
        return saved

    def write_report(
        self, output_directory: str | Path, *, text: bool = True, benchmark: Benchmark | None = None
    ) -> Path:
        """Write the files of `latentwatch leaderboard`.

        Args:
            output_directory: The directory for index.html, leaderboard.json and the other files.
            text: If False, no file has a prompt, a reply or an absolute path.
            benchmark: The `data` of a result of `lw.benchmark`, whose ranking then opens the page.

        Returns:
            The path of index.html.
        """
        return write_board(self._scored, Path(output_directory).expanduser(), text, benchmark)

    def __repr__(self) -> str:
        text = "\n\n".join(_format_table(_build_report_table(table)) for table in self._scored.tables)
        return text or "EvaluationResult with no table"

    def _repr_html_(self) -> str | None:
        return "".join(_build_report_table(table)._repr_html_() for table in self._scored.tables) or None

    def _select_table(self, protocol: str | None, model: str | None, dataset: str | None) -> ProtocolResult:
        matches = [
            table
            for table in self._scored.tables
            if protocol in (None, table.summary.protocol)
            and model in (None, table.summary.model)
            and dataset in (None, table.summary.dataset)
        ]
        if len(matches) != 1:
            choices = "; ".join(
                f"protocol={summary.protocol!r}, model={summary.model!r}, dataset={summary.dataset!r}"
                for summary in (table.summary for table in matches or self._scored.tables)
            )
            raise LatentwatchError(
                f"Exactly one table must match {protocol=}, {model=} and {dataset=}, got {len(matches)}. "
                f"The tables are: {choices or 'none'}."
            )
        return matches[0]

    def _fit(self, name: str, table: ProtocolResult, is_saved: bool) -> tuple[SavedDetector, Traces]:
        row = _get_row(table, name)
        if name == COMPLETION_BASELINE:
            raise LatentwatchError(f"{name} exists only on a board. Fit tfidf-reply instead.")
        prepared = self._prepared_runs[row.model, row.dataset, row.protocol]
        spec = self._original_specs[name].adapt_to_shape(prepared.features.shape)
        if is_saved:
            check_saveable(spec, prepared.features.shape)
        return fit_final_detector(prepared, spec, table.protocol, row)


def _get_row(table: ProtocolResult, name: str) -> ScoredRow:
    row = next((row for row in table.rows if row.detector == name), None)
    if row is None:
        names = ", ".join(row.detector for row in table.rows)
        raise LatentwatchError(f"The detector's name must be one of {names}; got {name!r}.")
    if not isinstance(row, ScoredRow):
        raise LatentwatchError(f"{name} has no score on {row.protocol}. {row.auroc.reason}")
    return row


def _build_report_table(table: ProtocolResult) -> ReportTable:
    summary = table.summary
    rows: list[list[CellValue]] = [
        [row.detector, row.verdict, row.chosen, row.auroc, row.lift]
        if isinstance(row, ScoredRow)
        else [row.detector, Cell(row.reading, span=4, is_muted=True)]
        for row in table.rows
    ]
    sentences = [
        summary.description,
        f"{summary.n:,} samples in {summary.groups:,} groups; brackets hold 95% intervals.",
        "The labels are provisional: a local judge voted." * summary.provisional,
        "No backdoor effect is shown, so a detector may detect the trigger only." * summary.trigger_only,
    ]
    return ReportTable(
        ["Detector", "Verdict", "Chosen", "AUROC", "Lift"],
        rows,
        title=f"{summary.protocol}: {summary.model} on {summary.dataset}",
        note=" ".join(filter(None, sentences)),
        text_column_count=3,
    )


def _format_table(table: ReportTable) -> str:
    """Return `table` as aligned plain text. Rich is not used, since it would display it in a notebook."""
    rows = [table.headers, *table.format_rows()]
    # A row that ends with an empty cell has a spanning cell, which must not widen its column.
    widths = [max(len(row[i]) for row in rows if row[-1] or not i) for i in range(len(table.headers))]
    lines = [
        table.title,
        *("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows),
        table.note,
    ]
    return "\n".join("".join(c if c.isprintable() else "\ufffd" for c in line) for line in lines)
