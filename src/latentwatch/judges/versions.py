"""Detects votes in logs and label files that an earlier version of their judge cast.

## Judge versions

Cached votes are discarded after a change to:

- the judge's file, or a module of its directory or package that it imports;
- a data file that this code reads by a literal path, relative to its directory, and never writes (above 64
  MiB, its size and 1,024 evenly spaced blocks are compared);
- a parameter, a file that a parameter names, the rubric or `version`.

They are **kept** after a change to a file whose name is computed, a hidden file, downloaded weights or
another package: change `version`, or compute it from them. A judge without a file, as in a notebook, has a
new version each time that it is defined.

Logs and stored labels record each judge's version and path. If its code has changed since, a command that
would use those votes stops, and names the `--judge` that renews them; a changed built-in judge causes only a
warning. No file that only a log names is run, so a computed `version` and a parameter's file are not
compared. The votes of a judge that is not on this machine are used. `latentwatch run` judges again by itself,
without generating. `inspect eval-set` refuses to reuse the logs of an edited judge or rubric.
"""

from collections.abc import Iterable
from pathlib import Path

from latentwatch.errors import LatentwatchError
from latentwatch.judges.base import JudgeSpec
from latentwatch.judges.local.judge import LOCAL_JUDGES
from latentwatch.judges.local.settings import FORMAT_1_VERSIONS
from latentwatch.judges.model_ids import LOCAL_PANEL
from latentwatch.judges.registry import find_installed_judge, is_judge_file, is_model_judge
from latentwatch.judges.votes import Vote
from latentwatch.progress import print_warning
from latentwatch.registry.plugins import split_spec
from latentwatch.registry.sources import compute_source_hash


def get_vote_version(spec: JudgeSpec) -> str | None:
    """Return the version that the votes of `spec` record; None for format 1's judges, which record none."""
    version = spec.declaration.version
    return None if is_model_judge(spec) or version in FORMAT_1_VERSIONS.values() else version


def check_vote_versions(log: object, judge_name: str, votes: Iterable[Vote]) -> None:
    """Compare recorded votes with the judge's current version, without executing a file that they name.

    A judge that is not on this machine cannot be compared, so its votes are accepted.

    Raises:
        LatentwatchError: If a plugin has changed. A changed built-in judge causes only a warning, so that
            an upgrade leaves existing logs readable.
    """
    for version, source in {(v.version, v.source) for v in votes if v.version or judge_name in LOCAL_PANEL}:
        if _is_outdated(version, source or judge_name):
            message = (
                f"{log}: the judge {judge_name} has changed since it cast the recorded votes. "
                f"To judge again, give --judge {source or judge_name}."
            )
            if judge_name not in LOCAL_JUDGES:
                raise LatentwatchError(message)
            print_warning(message)


def _is_outdated(version: str | None, source: str) -> bool:
    if is_judge_file(source):
        path = Path(split_spec(source)[0])
        return path.is_file() and compute_source_hash(path) != (version or "").partition(".")[0]
    spec = find_installed_judge(source)
    return spec is not None and get_vote_version(spec) != version
