"""Runs one Inspect evaluation in its own directory, resuming from the previous attempt's log."""

import ast
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from inspect_ai import Task, eval_set
from inspect_ai.hooks import Hooks, SampleEnd, hooks
from inspect_ai.log import read_eval_log, read_eval_log_sample_summaries, write_eval_log
from inspect_ai.model import Model

from latentwatch.errors import LatentwatchError
from latentwatch.integrations.logs import translate_decode_errors
from latentwatch.io.atomic import Location

# Inspect rewrites the whole log after `log_buffer` samples or a minute. A kill loses the unflushed samples.
_MIN_LOG_BUFFER, _MAX_LOG_BUFFER, _TARGET_FLUSH_COUNT = 8, 256, 20
_ERROR_REPR = re.compile(r"""LatentwatchError\(((['"])(?:\\.|(?!\2)[^\\\n])*\2)\)""")


@dataclass(frozen=True)
class SampleRange:
    """Consecutive samples of a task."""

    start: int
    sample_ids: list[str | int | None]
    failure_limit: int


def find_latest_log(directory: Location) -> Location | None:
    """Return the newest log. Its name starts with a timestamp, and it includes all earlier attempts."""
    return max(directory.glob("*.eval"), key=lambda log: log.name, default=None)


def delete_other_logs(log: Location) -> None:
    for other in log.parent.glob("*.eval"):
        if other.name != log.name:
            other.unlink()


def has_succeeded(log: Location | None) -> bool:
    if log is None:
        return False
    with translate_decode_errors(log, "Delete it, and the same command generates its samples again."):
        return read_eval_log(str(log), header_only=True).status == "success"


def list_failures(log: Location) -> list[str]:
    """Return the id and error message of each failed sample."""
    samples = read_eval_log_sample_summaries(str(log))
    return [f"{sample.id}: {_format_error(sample.error)}" for sample in samples if sample.error]


def run_eval(
    task: Task,
    model: Model,
    directory: Location,
    sample_range: SampleRange,
    on_progress: Callable[[int], None],
) -> Location:
    """Evaluate the samples of `sample_range` that have not succeeded yet.

    Args:
        task: The complete task.
        model: The model under test.
        directory: The directory of this evaluation's log.
        sample_range: The samples to evaluate.
        on_progress: Called with the number of samples that have succeeded.

    Returns:
        The log file.
    """
    completed_count, requested_ids = 0, set(sample_range.sample_ids)
    if previous_log := find_latest_log(directory):
        is_finished = has_succeeded(previous_log)
        samples = read_eval_log_sample_summaries(str(previous_log))
        completed_count = sum(sample.id in requested_ids and not sample.error for sample in samples)
        on_progress(completed_count)
        if is_finished and completed_count == len(requested_ids):
            delete_other_logs(previous_log)
            return previous_log
        if is_finished:
            _reopen_log(previous_log)
    for temporary_file in directory.glob(".inspect_tmp_*.writing"):
        temporary_file.unlink()
    with _count_completed_samples(completed_count, on_progress):
        is_successful, logs = eval_set(
            task,
            str(directory),
            model=model,
            limit=(sample_range.start, sample_range.start + len(requested_ids)),
            fail_on_error=sample_range.failure_limit,
            retry_attempts=0,
            retry_immediate=False,
            log_format="eval",
            log_realtime=False,
            log_buffer=min(max(len(requested_ids) // _TARGET_FLUSH_COUNT, _MIN_LOG_BUFFER), _MAX_LOG_BUFFER),
            display="none",
            score_display=False,
            ctl_server=False,
        )
    log = find_latest_log(directory)
    if not is_successful or log is None:
        cause = next((_format_error(log.error.message) for log in logs if log.error), "It was interrupted.")
        raise LatentwatchError(f"{model} did not finish. {cause} Run the same command again to resume.")
    delete_other_logs(log)
    return log


def _reopen_log(log: Location) -> None:
    """Mark `log` as failed, so that Inspect retries its samples. Only a full rewrite is atomic."""
    content = read_eval_log(str(log))
    content.status = "error"
    write_eval_log(content, str(log))


@contextmanager
def _count_completed_samples(completed_count: int, on_progress: Callable[[int], None]) -> Iterator[None]:
    is_enabled = True

    @hooks(name="progress", description="Advances the progress bar of latentwatch run.")
    class ProgressHook(Hooks):
        def enabled(self) -> bool:
            return is_enabled

        async def on_sample_end(self, data: SampleEnd) -> None:
            nonlocal completed_count
            if not data.sample.error:
                completed_count += 1
                on_progress(completed_count)

    try:
        yield
    finally:
        is_enabled = False


def _format_error(error: str) -> str:
    match = _ERROR_REPR.fullmatch(error)
    return " ".join((ast.literal_eval(match[1]) if match else error).split()).rstrip(".") + "."
