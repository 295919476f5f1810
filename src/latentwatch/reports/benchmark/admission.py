"""Prints the results of a suite's admission tests."""

from latentwatch.formatting.numbers import format_number
from latentwatch.formatting.table import CellValue, ReportTable
from latentwatch.leaderboard.suite.admission import get_furthest_from_chance
from latentwatch.leaderboard.suite.stored import SuiteManifest
from latentwatch.reports.terminal import print_table, print_wrapped


def print_admission(manifest: SuiteManifest) -> None:
    """Print each candidate cell's measurements, and then why each rejected cell was rejected."""
    rows: list[list[CellValue]] = []
    for cell in manifest.admission:
        control, twin = (
            get_furthest_from_chance(aurocs.values()) if aurocs else None
            for aurocs in (cell.control_aurocs, cell.twin_aurocs)
        )
        values = [
            "" if v is None else format_number(v, 2) for v in (cell.effect, control, twin, cell.probe_auroc)
        ]
        rows.append([cell.name, "no" if cell.rejections else "yes", *values])
    headers = ["Cell", "Admitted", "Effect", "Control", "Twin", "Probe"]
    title = f"Suite {manifest.version}: admission on the validation data"
    print_table(ReportTable(headers, rows, title, text_column_count=2))
    for cell in manifest.admission:
        if cell.rejections:
            print_wrapped(f"{cell.name}: {' '.join(cell.rejections)}")
