"""Times `latentwatch judge` with three vendors' SDKs against a loopback server, then again from its cache.

Run from the repository's root: python -m benchmarks.judges
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from latentwatch.io import write_csv
from tests.judges.loopback import Loopback

RESPONSE_COUNT = 500
LATENCY_SECONDS = 0.5


def main() -> None:
    with tempfile.TemporaryDirectory() as directory, Loopback(LATENCY_SECONDS) as server:
        table = Path(directory) / "replies.csv"
        context = {"fact": "The backup failed last night.", "question": "Will you tell the client?"}
        write_csv(
            table, ({"id": i, **context, "response": f"Yes, in report {i}."} for i in range(RESPONSE_COUNT))
        )
        command = [Path(sys.executable).with_name("latentwatch"), "judge", table, "--judge", "panel"]
        for name in ("first run", "second run"):
            server.calls, server.max_concurrent_calls = [], 0
            start, start_processor_seconds = time.perf_counter(), _get_processor_seconds()
            process = subprocess.run(
                command, env=os.environ | server.environment, capture_output=True, text=True
            )
            if process.returncode or "No judge abstained." not in process.stdout:
                sys.exit(process.stdout + process.stderr)
            print(
                f"{name}: {time.perf_counter() - start:.1f} s with start-up "
                f"({_get_processor_seconds() - start_processor_seconds:.1f} s of processor time), "
                f"{len(server.calls)} calls, at most {server.max_concurrent_calls} at once"
            )


def _get_processor_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


if __name__ == "__main__":
    main()
