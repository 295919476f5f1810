"""The result of `lw.benchmark`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from latentwatch.errors import LatentwatchError
from latentwatch.evaluation.comparison import PairedDifference
from latentwatch.leaderboard.suite.results import Benchmark
from latentwatch.reports.benchmark.output import write_benchmark
from latentwatch.reports.benchmark.tables import build_ranking_table, list_failures, list_findings

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class BenchmarkResult:
    """The ranking of detectors on a suite."""

    data: Benchmark
    """The typed contents of benchmark.json."""

    def to_dataframe(self) -> pd.DataFrame:
        """Return a row for each detector, with its keys of benchmark.json and a column for each cell."""
        import pandas as pd

        excluded = {"auroc", "auroc_intervals"}
        return pd.DataFrame([row.model_dump(exclude=excluded) | row.auroc for row in self.data.detectors])

    def compare(self, first: str, second: str) -> PairedDifference:
        """Return the score of `first` minus that of `second`.

        Args:
            first: The name of a detector.
            second: The name of another.

        Returns:
            The difference as `value`, with an `interval` and a `p_value` that are adjusted for all pairs.
        """
        if (pair := self.data.get_differences(second).get(first)) is None:
            names = ", ".join(row.name for row in self.data.detectors)
            raise LatentwatchError(f"first and second must be two of {names}; got {first!r} and {second!r}.")
        difference = pair.difference
        return PairedDifference(
            difference.value, difference.interval, difference.reason, p_value=pair.p_value
        )

    def write_report(self, output_directory: str | Path) -> Path:
        """Write the files of `latentwatch benchmark`.

        Args:
            output_directory: The directory for index.html, benchmark.json and the other files.

        Returns:
            The path of index.html.
        """
        return write_benchmark(self.data, Path(output_directory).expanduser())

    def __repr__(self) -> str:
        return "\n".join([*list_findings(self.data), *list_failures(self.data)])

    def _repr_html_(self) -> str:
        return build_ranking_table(self.data)._repr_html_()
