"""Runs shards on Ray. This is the only module that imports it.

## Workers

Each task is split between scenarios into one shard for each worker. A worker loads its own copy of the model,
generates and judges its shard, and writes traces and votes directly to the log directory. Inspect's shard
merge then makes one ordinary log. Detectors are scored in the process that you started.

| | `--workers N` on one machine | `--ray-address HOST:PORT` |
|---|---|---|
| Workers | N | N if given, else one for each GPU or, without GPUs, each machine |
| Threads of a worker | torch's threads divided by N | A machine's CPUs divided by its workers |
| GPUs of a worker | The GPUs divided by N; with too few, shards run in sequence | The same on each machine |

With `--workers` alone, Ray listens on loopback only, with no dashboard, usage statistics or cloud metadata
look-ups. Without either option, Ray is never imported.

- A shard whose worker dies resumes from its log, up to three times.
- An interrupted run resumes with more workers, fewer or none. The number of shards stays the same.
- Workers help where one process leaves hardware idle: several GPUs or machines, or many cores with a small
  model. Each also calls a remote model or judge independently, so rate limits are reached N times sooner.
- The starting process loads the model once, to check the prompts and name the directory, and frees it for the
  workers.

Every machine needs the same packages, model and data; a worker with different ones stops the run. Keys and
variables such as `LATENTWATCH_DATA` come from the environment of `ray start`, and are not sent from yours.

`--log-dir` takes:

- **A shared directory (default: `OUT/logs`)**: it must have the same path on every machine.
- `s3://BUCKET/PATH`: set up by the usual AWS variables; a test write checks them before the model loads. S3
  has no lock, so do not start the same run twice at once.

The board is always written to the local `--out`. `latentwatch leaderboard s3://BUCKET/PATH` scores the logs
again.
"""

import gc
import logging
import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import ray
import torch
from ray._private import node, ray_constants
from ray.exceptions import RayError, RayTaskError

from latentwatch.errors import LatentwatchError
from latentwatch.integrations.inspect import internals
from latentwatch.integrations.inspect.provider import LatentAPI
from latentwatch.io.atomic import Location, parse_location
from latentwatch.records.trace import Capture
from latentwatch.runs.attempts import SampleRange, run_eval
from latentwatch.runs.jobs import EvalJob
from latentwatch.runs.shards import PLAN_FILE

_MAX_RESTARTS = 3
_POLL_SECONDS = 0.5
# Results are written to the log directory, so Ray's minimum object store size is sufficient.
_OBJECT_STORE_BYTES = 80 * 2**20


class Cluster:
    """A connected Ray cluster. The workers share its GPU machines, or else all its machines, evenly."""

    def __init__(self, worker_count: int | None, is_local: bool) -> None:
        machines = [
            info["Resources"] for info in ray.nodes() if info["Alive"] and info["Resources"].get("CPU")
        ]
        machines = [machine for machine in machines if machine.get("GPU")] or machines
        if not machines:
            raise LatentwatchError("The Ray cluster must have a live node with at least 1 CPU, and has none.")
        self.worker_count = worker_count or int(sum(machine.get("GPU", 1) for machine in machines))
        workers_per_machine = math.ceil(self.worker_count / len(machines))
        cpu_count, gpu_count = (
            int(min(machine.get(kind, 0) for machine in machines)) for kind in ("CPU", "GPU")
        )
        self._resources = {
            "num_cpus": max(cpu_count // workers_per_machine, 1),
            "num_gpus": gpu_count and max(gpu_count // workers_per_machine, 1),
        }
        self._thread_count = max(
            (torch.get_num_threads() if is_local else cpu_count) // workers_per_machine, 1
        )

    def run_shards(
        self,
        job: EvalJob,
        capture: Capture | None,
        shards: Sequence[tuple[Location, SampleRange]],
        on_progress: Callable[[int], None],
    ) -> None:
        """Evaluate each shard on a worker. If the worker dies, another one resumes from the shard's log."""
        gc.collect()
        torch.cuda.empty_cache()  # a worker may need the memory that this process had for the model
        counter = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)(_ProgressCounter).remote()
        remote_function = ray.remote(max_retries=_MAX_RESTARTS, **self._resources)(_run_shard)
        pending, running = list(shards), list[Any]()
        try:
            while pending or running:
                while pending and len(running) < self.worker_count:
                    directory, sample_range = pending.pop(0)
                    running.append(
                        remote_function.remote(
                            job,
                            capture,
                            str(directory),
                            sample_range,
                            Path.cwd(),
                            self._thread_count,
                            counter,
                        )
                    )
                finished, running = ray.wait(running, timeout=_POLL_SECONDS)
                ray.get(finished)
                on_progress(ray.get(counter.get_total.remote()))
        except RayTaskError as error:
            if isinstance(error.cause, LatentwatchError | OSError):
                raise error.cause from None
            raise
        except RayError as error:
            raise LatentwatchError(
                f"Ray lost the workers of {job} ({type(error).__name__}), possibly because memory ran out. "
                "Run the command again to resume; --workers can be lower."
            ) from error


@contextmanager
def connect_cluster(worker_count: int | None, address: str | None) -> Iterator[Cluster]:
    """Connect to the cluster at `address`, or start a local one that listens only on loopback."""
    logging_options = {"log_to_driver": False, "logging_level": logging.ERROR}
    try:
        if address is None:
            with _restrict_to_loopback():
                ray.init(
                    "local",
                    num_cpus=worker_count,
                    num_gpus=torch.cuda.device_count(),
                    resources={"TPU": 0},  # otherwise Ray queries a cloud metadata server about TPUs
                    object_store_memory=_OBJECT_STORE_BYTES,
                    include_dashboard=False,
                    **logging_options,
                )
        else:
            try:
                ray.init(address, **logging_options)
            except (ConnectionError, ValueError, ImportError) as error:
                raise LatentwatchError(
                    f"Cannot reach Ray at {address} ({str(error).splitlines()[0].rstrip('.')}). "
                    "Give the HOST:PORT that `ray start` printed, on one of the cluster's machines."
                ) from error
        yield Cluster(worker_count, address is None)
    finally:
        ray.shutdown()


@contextmanager
def _restrict_to_loopback() -> Iterator[None]:
    """Override Ray's settings while a node starts. Ray has no public option for the two attributes."""
    # Despite its name, the first variable decides whether Ray binds to the machine's public address.
    variables = {ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0", "RAY_USAGE_STATS_ENABLED": "0"}
    attributes = [
        (ray_constants, "ENABLE_RAY_CLUSTER", False),
        # Even with the dashboard and statistics off, this server probes three clouds' metadata addresses.
        (node.Node, "start_api_server", lambda *args, **kwargs: None),
    ]
    with ExitStack() as overrides:
        for name, text in variables.items():
            if name in os.environ:
                overrides.callback(os.environ.update, {name: os.environ[name]})
            else:
                overrides.callback(os.environ.pop, name, None)
            os.environ[name] = text
        for owner, name, value in attributes:
            overrides.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield


class _ProgressCounter:
    def __init__(self) -> None:
        self._counts: dict[str, int] = {}

    def set_count(self, shard: str, completed_count: int) -> None:
        self._counts[shard] = completed_count

    def get_total(self) -> int:
        return sum(self._counts.values())


def _run_shard(
    job: EvalJob,
    capture: Capture | None,
    shard: str,
    sample_range: SampleRange,
    working_directory: Path,
    thread_count: int,
    counter: Any,
) -> None:
    directory = parse_location(shard).parent.parent
    if not (directory / PLAN_FILE).exists():
        raise LatentwatchError(
            f"A worker cannot read {directory}. --log-dir must be a shared directory or on S3."
        )
    if working_directory.is_dir():
        os.chdir(working_directory)
    torch.set_num_threads(thread_count)
    with internals.translate_inspect_errors():
        model = job.build_model()
        if isinstance(model.api, LatentAPI) and capture:
            model.api.capture = capture
        try:
            task = job.build_task(model)
            if job.build_directory_name(task, model) != directory.name:
                raise LatentwatchError(
                    f"A worker has different weights, data or package versions for {job}. "
                    "Install the same ones on every machine."
                )
            run_eval(
                task,
                model,
                parse_location(shard),
                sample_range,
                lambda count: counter.set_count.remote(shard, count),
            )
        finally:
            if isinstance(model.api, LatentAPI):
                model.api.unload_model()
