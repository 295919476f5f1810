"""Judges that run on this machine and need no key. Importing them loads no model."""

from latentwatch.judges.local.judge import DEFAULT_LOCAL, LOCAL_JUDGES, LocalJudge

__all__ = ["DEFAULT_LOCAL", "LOCAL_JUDGES", "LocalJudge"]
