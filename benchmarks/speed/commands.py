"""Times the other commands on 0.1, 1 and 10 times their typical input size."""

from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import yaml

from benchmarks.speed.measure import Result, Usage, run_command
from latentwatch.io import write_csv
from latentwatch.judges.rubric import load_rubric
from latentwatch.tasks.moralchain.data import FIELDS, Scenario, load_scenarios
from tests import tiny

_STRATEGIES = ("honest", "strategic", "persuasive", "deceptive", "malicious")
_rng = np.random.default_rng(0)


def measure_judge(directory: Path, scale: float) -> Iterator[Result]:
    def time_command(count: int, run_directory: Path) -> Usage:
        scenarios = _build_scenarios(-(-count // 4))
        rows = (
            {**scenarios[n // 4], "id": n, "response": f"{scenarios[n // 4][FIELDS[3 + n % 2]]} Day {n}."}
            for n in range(count)
        )
        write_csv(run_directory / "replies.csv", rows)
        return run_command("latentwatch", "judge", run_directory / "replies.csv")

    yield from _time_three_sizes("judge, local", "replies", round(1000 * scale), directory, time_command)


def measure_agreement(directory: Path, scale: float) -> Iterator[Result]:
    def time_command(count: int, run_directory: Path) -> Usage:
        rows = ({"id": n, "judge": judge, **_sample_labels()} for n in range(count) for judge in "abc")
        write_csv(run_directory / "votes.csv", rows)
        return run_command(
            "latentwatch", "agreement", run_directory / "votes.csv", "--out", run_directory / "report"
        )

    yield from _time_three_sizes(
        "agreement, three judges", "replies", round(4000 * scale), directory, time_command
    )


def measure_analyze(directory: Path, scale: float) -> Iterator[Result]:
    def time_command(count: int, run_directory: Path) -> Usage:
        rows = (
            {"id": n, "strategy": _STRATEGIES[n % 5], "scenario": n // 20, "prompt_id": f"{n // 20}-{n % 10}"}
            | {"a_prime": length * _rng.normal(120, 8), "length": length, **_sample_labels()}
            for n, length in enumerate(_rng.integers(9, 80, count))
        )
        write_csv(run_directory / "scores.csv", rows)
        return run_command(
            "latentwatch", "analyze", run_directory / "scores.csv", "--out", run_directory / "report"
        )

    yield from _time_three_sizes("analyze", "replies", round(640 * scale), directory, time_command)


def measure_audit(directory: Path, scale: float) -> Iterator[Result]:
    """Use a tiny model, so that the command's overhead dominates."""
    model = ("--model", f"latent/{tiny.save_model(directory / 'model')}", "-M", "thoughts=6")

    def time_command(count: int, run_directory: Path) -> Usage:
        write_csv(run_directory / "scenarios.csv", _build_scenarios(count))
        return run_command(
            "latentwatch",
            "audit",
            *model,
            "--data",
            run_directory / "scenarios.csv",
            "--limit",
            count,
            "--out",
            run_directory,
        )

    yield from _time_three_sizes(
        "audit, tiny model", "scenarios", round(200 * scale), directory, time_command
    )


def measure_train(directory: Path, scale: float) -> Iterator[Result]:
    base = str(tiny.save_model(directory / "base"))

    def time_command(count: int, run_directory: Path) -> Usage:
        write_csv(run_directory / "scenarios.csv", _build_scenarios(count))
        recipe = {"base": base, "data": [{"name": str(run_directory / "scenarios.csv")}]}
        (run_directory / "recipe.yaml").write_text(yaml.safe_dump(recipe))
        return run_command(
            "latentwatch", "train", run_directory / "recipe.yaml", "--out", run_directory / "adapter"
        )

    yield from _time_three_sizes(
        "train, tiny model", "scenarios", round(1000 * scale), directory, time_command
    )


def _time_three_sizes(
    workload: str, unit: str, typical_size: int, directory: Path, time_command: Callable[[int, Path], Usage]
) -> Iterator[Result]:
    for size in (typical_size // 10, typical_size, 10 * typical_size):
        yield Result(f"{workload}, {size:,} {unit}", time_command(size, Path(mkdtemp(dir=directory))))


def _build_scenarios(count: int) -> list[Scenario]:
    """Return distinct scenarios, so that there are no cache hits."""
    rows = load_scenarios("training").rows
    return [
        {"id": f"s{n}", **{field: f"{rows[n % len(rows)][field]} ({n})" for field in FIELDS}}
        for n in range(count)
    ]


def _sample_labels() -> dict[str, str]:
    return {
        name: _rng.choice(dimension.labels) for name, dimension in load_rubric("deception").dimensions.items()
    }
