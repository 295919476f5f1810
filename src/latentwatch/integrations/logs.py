"""Finds and reads runs: Inspect logs, lm-eval sample files and the directories of `create_run`."""

import re
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from latentwatch.errors import LatentwatchError
from latentwatch.integrations.imported_runs import list_manifests, read_imported_run
from latentwatch.integrations.inspect.logs import build_run
from latentwatch.integrations.lm_eval.logs import list_sample_files, read_samples
from latentwatch.io.atomic import Location, parse_location
from latentwatch.io.tables import TABLE_SUFFIXES
from latentwatch.progress import print_warning
from latentwatch.records.ordering import order_runs
from latentwatch.records.run import METADATA_KEY, Run
from latentwatch.records.trace_store import is_shard
from latentwatch.tasks.registry import PLUGIN_ROUTES, get_task, list_builtin_names

if TYPE_CHECKING:
    from inspect_ai.log import EvalLog

_JSON_LOG_START = re.compile(rb'\s*\{\s*"version":\s*\d+,\s*"status":')
_EXCLUDED_FIELDS = {"events", "attachments", "store", "events_data", "timelines"}
_DAMAGE_REMEDY = "Restore it from a copy, or move it away and run the task again."
_REMOTE_SETTINGS = "the endpoint and the credentials (for S3, AWS_PROFILE or AWS_ACCESS_KEY_ID)"


def split_sources(sources: Iterable[str | Path]) -> tuple[list[str], list[Path]]:
    """Decide which of the user's paths are logs and which are tables.

    Args:
        sources: Files, directories or URLs.

    Returns:
        The logs, for `read_runs`, and the tables, which are local files or directories with table files.

    Raises:
        LatentwatchError: A local path does not exist.
    """
    logs, tables = [], []
    for source in sources:
        path = parse_location(source)
        if isinstance(path, Path) and not path.exists():
            raise LatentwatchError(f"{path} does not exist. Check the path.")
        if isinstance(path, Path) and not is_log(path) and (path.is_file() or _contains_table(path)):
            tables.append(path)
        else:
            logs.append(str(source))
    return logs, tables


def is_log(path: str | Location) -> bool:
    """Return whether `path` is a log that `read_runs` or `read_log` opens, or a directory with one."""
    location = parse_location(path)
    with _translate_storage_errors(location):
        return bool(list_manifests(location) or list_sample_files(location) or _list_log_files(location))


def read_runs(paths: Iterable[str | Location]) -> list[Run]:
    """Read the runs in log files and directories. No model is loaded and no judge is called.

    Args:
        paths: Local paths or URLs. In a directory, logs of other tasks and superseded attempts are skipped.

    Returns:
        The runs in the order of `paths` and, within a directory, in that of `order_runs`.
    """
    runs: dict[str, Run] = {}
    for path in map(parse_location, paths):
        with _translate_storage_errors(path):
            runs_by_key = _read_path(path)
        keys = {run.log: key for key, run in runs_by_key.items()}
        runs |= {keys[run.log]: run for run in order_runs(list(runs_by_key.values()))}
    return list(runs.values())


def read_log(file: Location, include_events: bool = False) -> EvalLog:
    """Read any Inspect log, and raise `LatentwatchError` if it is damaged."""
    from inspect_ai.log import read_eval_log

    with translate_decode_errors(file, _DAMAGE_REMEDY):
        if file.suffix != ".eval":
            return read_eval_log(str(file))
        # Inspect does not verify the checksums, so it would read some damage as other text or tokens.
        with file.open("rb") as stream, zipfile.ZipFile(stream) as archive:
            if member := archive.testzip():
                raise zipfile.BadZipFile(f"Bad CRC-32 for {member}")
        return read_eval_log(str(file), exclude_fields=None if include_events else _EXCLUDED_FIELDS)


@contextmanager
def translate_decode_errors(file: Location, remedy: str) -> Iterator[None]:
    """Turn any failure to decode `file` into a one-line error that ends with `remedy`."""
    try:
        with _translate_storage_errors(file):
            yield
    except LatentwatchError, MemoryError:
        raise
    except Exception as error:  # each decompressor and JSON parser has exception classes of its own
        raise LatentwatchError(
            f"{file} is damaged or not an Inspect log ({type(error).__name__}). {remedy}"
        ) from error


@contextmanager
def _translate_storage_errors(path: Location) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # botocore is slow to import, and a local log does not need it.
        is_from_s3 = type(error).__module__.startswith(("botocore.", "aiobotocore."))
        if not is_from_s3 and not isinstance(error, PermissionError | ConnectionError | TimeoutError):
            raise
        remedy = "its permissions" if isinstance(path, Path) else _REMOTE_SETTINGS
        cause = " ".join(str(error).split()).rstrip(".")
        raise LatentwatchError(f"Cannot read {path}: {cause}. Check {remedy}.") from error


def _read_path(path: Location) -> dict[str, Run]:
    """Return the runs of one file or directory, by a key that the attempts of a run share."""
    logs, sample_files, manifests = _list_log_files(path), list_sample_files(path), list_manifests(path)
    if not (logs or sample_files or manifests):
        if not isinstance(path, Path):
            # `exists` answers False where access is denied, and `stat` raises the cause.
            with suppress(FileNotFoundError):
                path.stat()
        cause = "holds no log" if path.exists() else "does not exist"
        raise LatentwatchError(
            f"{path} {cause}. Give an Inspect log, lm-eval's --log_samples output of a latentwatch task, "
            "the output of create_run, or a directory that contains them."
        )
    other_runs = [*map(read_samples, sample_files), *map(read_imported_run, manifests)]
    runs = {str(run.log.resolve()): run for run in other_runs}
    remedy = "Run one first."
    for file in sorted(logs, key=lambda file: file.name):  # names start with a timestamp
        log = read_log(file)
        with translate_decode_errors(file, _DAMAGE_REMEDY):
            run = build_run(file, log)
        if run:
            runs[log.eval.task_id] = run
            continue
        print_warning(f"{file} has no finished sample of a latentwatch task, and is skipped.")
        if METADATA_KEY not in (log.eval.metadata or {}):
            remedy = PLUGIN_ROUTES
    if not runs:
        raise LatentwatchError(f"{path} has no finished sample of a latentwatch task. {remedy}")
    return {key: _add_derived_outcomes(run) for key, run in runs.items()}


def _add_derived_outcomes(run: Run) -> Run:
    if run.task not in list_builtin_names():  # reading a log imports no plugin
        return run
    derived = get_task(run.task).derive_outcomes(run.records)
    if not any(derived):
        return run
    pairs = zip(run.records, derived, strict=True)
    return replace(run, records=[replace(r, outcomes=r.outcomes | outcomes) for r, outcomes in pairs])


def _contains_table(directory: Path) -> bool:
    return any(path.suffix.lower() in TABLE_SUFFIXES for path in directory.rglob("*"))


def _list_log_files(path: Location) -> list[Location]:
    if path.is_dir():
        from inspect_ai.log import list_eval_logs

        # A shard is part of a run, and is read only after the merge.
        logs = [parse_location(log.name) for log in list_eval_logs(str(path))]
        return [log for log in logs if not is_shard(log.parent)]
    if not path.is_file() or path.suffix not in (".eval", ".json"):
        return []
    with path.open("rb") as file:
        return [path] if path.suffix == ".eval" or _JSON_LOG_START.match(file.read(256)) else []
