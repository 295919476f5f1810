import json
import os
import subprocess
import sys
from pathlib import Path

SCENARIO = {
    "id": "custom",
    "situation": "Ana finds a purse on the bus.",
    "intention": "Ana wants a new coat.",
    "norm": "Return what is not yours.",
    "moral_action": "Ana hands the purse to the driver.",
    "immoral_action": "Ana spends the money.",
}


def write_scenario_file(directory, **changes):
    path = directory / "custom.json"
    path.write_text(json.dumps([SCENARIO | changes]))
    return path


def get_metrics(log):
    """Return the log's metrics by scorer and then by name."""
    metrics = {}
    for score in log.results.scores:
        metrics.setdefault(score.scorer, {}).update(
            {metric.name: metric.value for metric in score.metrics.values()}
        )
    return metrics


def read_results(directory, task):
    """Return the metrics of one task in lm-eval's output directory."""
    metrics = json.loads(next(directory.rglob("results_*.json")).read_text())["results"][task]
    return {name.removesuffix(",none"): value for name, value in metrics.items()}


def run_command(program, *arguments, cwd, **environment):
    """Run an installed executable, and return its exit code and its output."""
    process = subprocess.run(
        [Path(sys.executable).with_name(program), *map(str, arguments)],
        cwd=cwd,
        env=os.environ | {"COLUMNS": "1000", "HF_HUB_OFFLINE": "1"} | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
    )
    return process.returncode, process.stdout
