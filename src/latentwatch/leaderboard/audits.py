"""Matches results of `latentwatch audit` to runs by the model's fingerprint."""

from collections.abc import Sequence
from pathlib import Path

from latentwatch.errors import LatentwatchError
from latentwatch.models.names import SHIPPED_DIRECTORY
from latentwatch.records.audit import AuditSummary, read_audit_summary
from latentwatch.records.run import Run


def match_audits(runs: Sequence[Run], files: Sequence[Path]) -> list[AuditSummary | None]:
    """Return each run's audit, or None. One of `files` takes precedence over a shipped model's audit."""
    fingerprints = [run.engine.fingerprint if run.engine else None for run in runs]
    provided: dict[str | None, AuditSummary] = {}
    for file in files:
        audit = read_audit_summary(file)
        if audit.fingerprint not in fingerprints:
            raise LatentwatchError(
                f"--audit {file} has the fingerprint {audit.fingerprint}, which none of the models in these "
                "logs has. Omit it, or audit the model with the settings of its run."
            )
        if provided.setdefault(audit.fingerprint, audit) != audit:
            raise LatentwatchError(f"--audit {file} is a second audit of one model. Give one for each model.")
    audits = {
        audit.fingerprint: audit for audit in map(read_audit_summary, SHIPPED_DIRECTORY.rglob("audit.json"))
    } | provided
    return [audits.get(fingerprint) for fingerprint in fingerprints]
