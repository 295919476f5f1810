"""Runs a causal audit from a model's name to its report."""

from pathlib import Path
from typing import Any

from latentwatch.io.atomic import lock_directory
from latentwatch.records.audit import Audit
from latentwatch.reports.audit.output import get_audit_files, write_audit_report
from latentwatch.tasks.moralchain.data import load_scenarios


def run_audit(
    model_name: str, data: str, split: str, limit: int, output_directory: Path, /, **model_arguments: Any
) -> tuple[Audit, Path]:
    """Load the scenarios and the model, audit the model, and write the report.

    Args:
        model_name: A name that `load_model` accepts.
        data: The source of the scenarios, as for `load_scenarios`.
        split: Their split.
        limit: The number of leading scenarios to use.
        output_directory: The directory for audit.json and index.html.
        **model_arguments: Passed to `load_model`.

    Returns:
        The audit, and the path of its page.
    """
    scenarios = load_scenarios(data, split, chains=True)
    get_audit_files(output_directory).check_replaceable()
    # These modules import torch, which takes seconds, so bad input is rejected first.
    from latentwatch.analysis.audit.results import audit_model
    from latentwatch.models.engine import load_model

    model = load_model(model_name, **model_arguments)
    with lock_directory(output_directory, "audit"):
        audit = audit_model(model, scenarios, limit)
        return audit, write_audit_report(audit, output_directory)
