"""python -m benchmarks.speed [ROW...]: latentwatch against its peers. It needs an idle machine.

Each finished row is stored in --out, and is not run again with the same --scale, unless it is named.
"""

import argparse
import os
import platform
import sys
import traceback
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from pydantic import BaseModel

from benchmarks.speed.measure import DEVICE, Result, Usage
from latentwatch.io.atomic import write_atomic

# The two longest rows are last.
MODULE_BY_ROW = {
    "generation": "harnesses",
    "architectures": "architectures",
    "long_inputs": "long_inputs",
    "start_up": "harnesses",
    "forced_choice": "harnesses",
    "generation_large": "harnesses",
}
# These run only by name.
OPTIONAL_MODULE_BY_ROW = {
    "memory_growth": "harnesses",
    **dict.fromkeys(("judge", "agreement", "analyze", "audit", "train"), "commands"),
}
_MODULES = MODULE_BY_ROW | OPTIONAL_MODULE_BY_ROW
_HEADER = (
    "| Work | latentwatch | Peer | Its time and memory | Speed-up | Fraction of the limit |\n"
    + "|---" * 6
    + "|"
)


class Report(BaseModel):
    environment: str
    rows: dict[str, list[Result]] = {}
    scales: dict[str, float] = {}

    def format_markdown(self) -> str:
        lines = [format_result(result) for row in _MODULES for result in self.rows.get(row, ())]
        return "\n".join([self.environment, "", _HEADER, *lines, ""])


def describe_environment() -> str:
    device = torch.cuda.get_device_name() if DEVICE == "cuda" else "no GPU"
    versions = ", ".join(
        f"{name} {version(name)}" for name in ("torch", "transformers", "inspect-ai", "lm-eval")
    )
    return (
        f"{os.process_cpu_count()} {platform.machine()} cores, {torch.get_num_threads()} torch threads; "
        f"{device}; Python {platform.python_version()}, {versions}."
    )


def format_result(result: Result) -> str:
    def format_usage(usage: Usage) -> str:
        return f"{usage.seconds:.{2 if usage.seconds < 10 else 0}f} s, {usage.peak_gigabytes:.2f} GB"

    peer_cells = ["", ""]
    if peer := result.peer_usage:
        peer_cells = [format_usage(peer), f"{peer.seconds / result.usage.seconds:.2f}×"]
    fraction = "" if result.peak_fraction is None else f"{result.peak_fraction:.0%}"
    return (
        f"| {' | '.join([result.workload, format_usage(result.usage), result.peer, *peer_cells, fraction])} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", choices=_MODULES, help=", ".join(_MODULES))
    parser.add_argument("--scale", type=float, default=1.0, help="the factor on the number of samples")
    parser.add_argument("--out", type=Path, default=Path("runs/bench"), help="for results.json and table.md")
    arguments = parser.parse_args()
    path, environment = arguments.out / "results.json", describe_environment()
    report = (
        Report.model_validate_json(path.read_bytes()) if path.exists() else Report(environment=environment)
    )
    if report.environment != environment:
        parser.error(
            f"{path} was measured in another environment. Use another --out. It has: {report.environment}"
        )
    print(report.format_markdown(), end="", flush=True)
    failed_rows = []
    for row in arguments.rows or [row for row in MODULE_BY_ROW if report.scales.get(row) != arguments.scale]:
        results = []
        try:
            measure_row = getattr(import_module(f"benchmarks.speed.{_MODULES[row]}"), f"measure_{row}")
            with TemporaryDirectory() as directory:
                for result in measure_row(Path(directory), arguments.scale):
                    print(format_result(result), flush=True)
                    results.append(result)
        except Exception:  # the other rows still run
            traceback.print_exc()
            failed_rows.append(row)
            continue
        report.rows[row], report.scales[row] = results, arguments.scale
        write_atomic(path, report.model_dump_json(indent=1))
        write_atomic(arguments.out / "table.md", report.format_markdown())
    if failed_rows:
        sys.exit(f"These rows failed: {', '.join(failed_rows)}.")


if __name__ == "__main__":
    main()
