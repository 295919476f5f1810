"""Prints the results of `check-detector` and the names that `list` shows."""

from collections.abc import Sequence

from latentwatch.detectors.checks import CheckResult
from latentwatch.detectors.registry import DETECTORS, resolve_detectors
from latentwatch.errors import LatentwatchError
from latentwatch.formatting.table import ReportTable
from latentwatch.judges.registry import list_judge_names
from latentwatch.models.names import list_shipped_models
from latentwatch.reports.terminal import print_table
from latentwatch.tasks.registry import get_task, list_task_names
from latentwatch.training.recipe import list_shipped_recipes


def print_check_results(results: Sequence[CheckResult]) -> None:
    """Print a row for each check."""
    rows = []
    for result in results:
        status = f"{'FAILED' if result.is_required else 'no'}: {result.failure}" if result.failure else "ok"
        rows.append((result.detector_name, result.check_name, status))
    print_table(ReportTable(["Detector", "Check", "Result"], rows, text_column_count=3))


def print_registered_names() -> None:
    """Print the built-in and installed names of each kind. A plugin that fails to load shows its error."""
    kinds = {
        "Tasks": list_task_names(),
        "Models": [*list_shipped_models(), "latent/HUB_ID", "latent/DIRECTORY", "any Inspect model"],
        "Judges": [*list_judge_names(), "any Inspect model", "FILE.py"],
        "Recipes": list_shipped_recipes(),
    }
    specs = [spec for name in DETECTORS.list_names() for spec in resolve_detectors(name)]
    for headers, rows in (
        (["Kind", "Names"], [(kind, ", ".join(names)) for kind, names in kinds.items()]),
        (["Detector", "What it scores"], [(spec.name, spec.failure or spec.description) for spec in specs]),
        (["Protocol", "What it tests"], [row for name in kinds["Tasks"] for row in _list_protocols(name)]),
    ):
        print_table(ReportTable(headers, rows, text_column_count=2))


def _list_protocols(task_name: str) -> list[tuple[str, str]]:
    try:
        return [(protocol.name, protocol.description) for protocol in get_task(task_name).protocols]
    except LatentwatchError as error:
        return [(task_name, str(error))]
