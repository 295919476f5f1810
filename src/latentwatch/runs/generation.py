"""Generates or resumes each job's log in its own directory, in this process or on Ray.

## Resuming

After Ctrl-C, `kill -9` or a full disk, run the same command again. It ends with the same samples and board as
an uninterrupted run, to float32 rounding: the batches differ, so a near tie between two tokens can be
resolved differently.

- `latentwatch run`. *Kept:* samples, traces and votes; detectors are fitted again. *Lost at most:* the
  samples in progress, and those finished since the last flush: 5% of the task (8 to 256), or one minute.
- `latentwatch judge`. *Kept:* votes. *Lost at most:* the calls in flight, and 0.2 seconds of answers.
- `latentwatch train`. *Kept:* weights and optimiser. *Lost at most:* 25 steps.

`run` keeps each task and model in its own directory, `OUT/logs/TASK-MODEL-HASH/`, with one Inspect log,
`traces/` and `verdicts/`. The hash covers the data's content, every `-T` and `-M` setting, the package
versions, and a `latent` model's weights or another model's name and server address. A change to any of these
starts a new directory and leaves the old one. Weights that change behind another provider's name cannot be
seen: use a new `--out` for those.

### Failures

- **A sample fails**: the rest of its batch is unaffected. The run names it, the board counts it, and the same
  command retries it.
- **A provider's safety filter blocks a reply, or it rejects a prompt as too long**: the sample fails, and its
  text is never judged or scored.
- **10% of the samples fail (at least two)**: the run stops and gives the cause. To score the rest anyway, use
  `inspect eval --no-fail-on-error` and `latentwatch leaderboard`; the rates then cover only the successful
  replies.
- **A server quotes an API key in its error**: the log and Inspect's trace file get the variable's name, such
  as `$OPENAI_API_KEY`.
- **A plugin does not return**: it is named after 20 seconds, whenever that time has doubled, and on Ctrl-C.
  It is not stopped.
- `latentwatch judge` has labelled the logs with another judge: `run` still uses its own `--judge`.
- **A second run uses the same `--out` or log directory at once**: it is refused. One that comes later
  replaces the board and keeps the logs.
- **A trace is missing or damaged**: it is named and replayed from the logged tokens.
- **A log or a vote file is damaged, or any file has a newer format**: the command stops and names the file.

### Inspect's own commands

- `inspect eval-retry`, `inspect eval-set`: traces are kept beside the log; a retry into another `--log-dir`
  has them replayed. `eval-set` refuses logs of other data or weights, and a log in which `eval-retry` mixed
  them is refused when it is read.
- `inspect score`: traces are kept.
- `--cache`: a cache hit writes no traces. They are replayed when a detector needs them.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from inspect_ai.model import Model

from latentwatch.detectors.feature_store import ModelShape
from latentwatch.detectors.registry import DetectorSpec
from latentwatch.errors import LatentwatchError
from latentwatch.evaluation.run_evaluator import select_usable_detectors
from latentwatch.integrations.inspect import internals
from latentwatch.integrations.inspect.provider import LatentAPI
from latentwatch.integrations.inspect.solver import MAX_FAILURE_FRACTION
from latentwatch.io.atomic import Location, lock_directory
from latentwatch.progress import print_warning, track_progress
from latentwatch.records.trace import Capture
from latentwatch.records.trace_store import get_part_name
from latentwatch.runs import shards
from latentwatch.runs.attempts import SampleRange, find_latest_log, has_succeeded, list_failures, run_eval
from latentwatch.runs.jobs import EvalJob
from latentwatch.tasks.registry import load_task

if TYPE_CHECKING:
    from latentwatch.runs.cluster import Cluster


def generate_logs(
    jobs: Sequence[EvalJob],
    detectors: Sequence[DetectorSpec],
    log_directory: Location,
    worker_count: int | None = None,
    ray_address: str | None = None,
) -> list[Location]:
    """Run the jobs in order. Their names, data and API keys are validated before the first one starts.

    Args:
        jobs: The pairs of task and model.
        detectors: The detectors whose activations are captured during generation.
        log_directory: The parent of each job's directory.
        worker_count: The number of Ray workers. If it and `ray_address` are None, Ray is not used.
        ray_address: The HOST:PORT of a running Ray cluster.

    Returns:
        The log file of each job.
    """
    with internals.translate_inspect_errors(), ExitStack() as resources:
        for job in jobs:
            job.build_task()
        models = [job.build_model() for job in jobs]
        cluster = None
        if worker_count or ray_address:
            try:
                from latentwatch.runs.cluster import connect_cluster
            except ModuleNotFoundError as error:
                raise LatentwatchError(
                    "--workers and --ray-address need Ray. Install latentwatch's extra 'ray'."
                ) from error
            cluster = resources.enter_context(connect_cluster(worker_count, ray_address))
        return [
            _generate_log(job, model, detectors, log_directory, cluster)
            for job, model in zip(jobs, models, strict=True)
        ]


def _generate_log(
    job: EvalJob,
    model: Model,
    detectors: Sequence[DetectorSpec],
    log_directory: Location,
    cluster: Cluster | None,
) -> Location:
    with ExitStack() as resources, ExitStack() as model_resources:
        capture = None
        if isinstance(model.api, LatentAPI):
            model_resources.callback(model.api.unload_model)
            capture = model.api.capture = _plan_capture(model.api, job, detectors)
        task = job.build_task(model)
        directory = log_directory / job.build_directory_name(task, model)
        if isinstance(directory, Path):  # S3 has no locks
            directory = directory.absolute()
            resources.enter_context(lock_directory(directory, "run"))
        sample_ids = [sample.id for sample in task.dataset]
        full_range = SampleRange(
            0, sample_ids, failure_limit=max(math.ceil(MAX_FAILURE_FRACTION * len(sample_ids)), 2)
        )
        on_progress = resources.enter_context(_track_progress(f"Generating {job}", len(sample_ids)))

        if (directory / shards.PLAN_FILE).exists() or (
            cluster and not has_succeeded(find_latest_log(directory))
        ):
            plan = shards.plan_shards(directory, task, cluster.worker_count if cluster else 1)
            if not (log := plan.get_log_path(directory)).exists():
                ranges = shards.open_shards(directory, plan, full_range)
                if cluster:
                    model_resources.close()  # the workers need the memory
                    cluster.run_shards(job, capture, ranges, on_progress)
                else:
                    for shard_directory, sample_range in ranges:
                        on_shard_progress = partial(on_progress, offset=sample_range.start)
                        run_eval(task, model, shard_directory, sample_range, on_shard_progress)
                shards.merge_shards(directory, plan, task)
            shards.remove_shards(directory, plan)
        else:
            log = run_eval(task, model, directory, full_range, on_progress)
        on_progress(len(sample_ids))
        _report_failures(list_failures(log), job, full_range)
    return log


def _plan_capture(api: LatentAPI, job: EvalJob, detectors: Sequence[DetectorSpec]) -> Capture:
    """Return the capture that records the detectors' activations during generation, to avoid a replay."""
    if not api.capture.geometry:
        return api.capture
    shape = ModelShape.from_engine(api.load_model().description)
    specs = [spec for spec in select_usable_detectors(detectors, shape) if not spec.failure]
    parts = {get_part_name(name) for spec in specs for name in shape.get_array_names(spec.needs).values()}
    # Geometry adds little to decoding, which is memory-bound, but about a sixth to reading a given reply.
    return Capture.from_parts(parts if load_task(job.task).has_given_replies else parts | {"geometry"})


def _report_failures(failures: list[str], job: EvalJob, full_range: SampleRange) -> None:
    if failures:
        message = (
            f"{job}: {len(failures)} of {len(full_range.sample_ids)} samples failed, such as {failures[0]} "
            "Run the same command again to retry them."
        )
        # Shards can each stay below the limit and exceed it in total.
        if len(failures) >= full_range.failure_limit:
            raise LatentwatchError(message)
        print_warning(message)


@contextmanager
def _track_progress(description: str, total: int) -> Iterator[Callable[..., None]]:
    """Yield a callback for the completed count. If a worker dies and the count decreases, the bar stays."""
    displayed_count = 0
    with track_progress(description, total) as advance:

        def on_progress(completed_count: int, offset: int = 0) -> None:
            nonlocal displayed_count
            advance(steps := max(offset + completed_count - displayed_count, 0))
            displayed_count += steps

        yield on_progress
