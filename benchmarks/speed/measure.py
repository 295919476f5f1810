"""The time and peak memory of whole processes and of calls, and the search for a peer's best batch size."""

import json
import multiprocessing
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile

import torch

REPOSITORY = Path(__file__).parents[2]
# latentwatch's default device, which the peers also use.
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_GIGABYTES_PER_RSS_UNIT = 1e-9 if sys.platform == "darwin" else 1024e-9
# A child process inherits its parent's peak memory, so a small process starts the command.
_LAUNCHER = """
import json, resource, subprocess, sys
status, usage = subprocess.call(sys.argv[2:]), resource.getrusage(resource.RUSAGE_CHILDREN)
with open(sys.argv[1], "w") as file:
    json.dump([usage.ru_maxrss, usage.ru_utime + usage.ru_stime], file)
sys.exit(status)
"""


@dataclass(frozen=True)
class Usage:
    seconds: float
    peak_gigabytes: float  # of the largest process, without GPU memory
    cpu_seconds: float

    def __add__(self, other: Usage) -> Usage:
        """Return the usage of both, run one after the other."""
        peak = max(self.peak_gigabytes, other.peak_gigabytes)
        return Usage(self.seconds + other.seconds, peak, self.cpu_seconds + other.cpu_seconds)


@dataclass(frozen=True)
class Result:
    """A line of the table: latentwatch and, optionally, a peer on the same work."""

    workload: str
    usage: Usage
    peer: str = ""
    peer_usage: Usage | None = None
    peak_fraction: float | None = None  # of the processor's matrix throughput


def run_command(
    program: str, *arguments: object, cwd: Path = REPOSITORY, environment: Mapping[str, str] | None = None
) -> Usage:
    """Run a program of this Python environment, with `environment` added to the current variables."""
    command = [str(Path(sys.executable).with_name(program)), *map(str, arguments)]
    with NamedTemporaryFile("r") as usage_file:
        start = time.perf_counter()
        process = subprocess.run(
            [sys.executable, "-I", "-S", "-c", _LAUNCHER, usage_file.name, *command],
            cwd=cwd,
            env={**os.environ, **(environment or {})},
            capture_output=True,
            text=True,
        )
        seconds = time.perf_counter() - start
        if process.returncode:
            raise RuntimeError(f"{' '.join(command)} failed:\n{process.stdout}{process.stderr}")
        peak, cpu_seconds = json.load(usage_file)
    return Usage(seconds, peak * _GIGABYTES_PER_RSS_UNIT, cpu_seconds)


def run_in_process[T](function: Callable[..., T], *arguments: object) -> T:
    """Call a module-level function in a new process, whose peak memory starts from that of bare Python."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as process:
        return process.submit(function, *arguments).result()


def measure_call(function: Callable[[], object]) -> Usage:
    """Time `function`. The peak memory is that of the process so far, so use it under `run_in_process`."""
    start, cpu_start = time.perf_counter(), time.process_time()
    function()
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _GIGABYTES_PER_RSS_UNIT
    return Usage(time.perf_counter() - start, peak, time.process_time() - cpu_start)


def time_call(function: Callable[[], object]) -> float:
    return measure_call(function).seconds


def find_best_batch_size(on_cpu: Sequence[int], on_gpu: Sequence[int], cost: Callable[[int], float]) -> int:
    costs = {size: cost(size) for size in (on_cpu if DEVICE == "cpu" else on_gpu)}
    print("  by batch size:", ", ".join(f"{size}: {s:.2f}" for size, s in costs.items()), file=sys.stderr)
    return min(costs, key=costs.__getitem__)
