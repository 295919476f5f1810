from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from latentwatch.cli.leaderboard import DrawsOption, TaskFilesOption


def benchmark(
    detectors: Annotated[
        list[str] | None,
        typer.Option("--detector", help="NAME or FILE.py, with optional :key=value,... Repeats."),
    ] = None,
    suite: Annotated[
        str | None, typer.Option("--suite", metavar="DIR", help="A directory that build-suite wrote.")
    ] = None,
    size: Annotated[
        Literal["full", "small", "validation"],
        typer.Option("--size", help="Develop a detector on validation, and report full."),
    ] = "full",
    against: Annotated[
        str | None,
        typer.Option(
            "--against", metavar="NAME", help="Show differences from this one. Default: the best published."
        ),
    ] = None,
    submission: Annotated[
        Path | None,
        typer.Option(
            "--verify",
            metavar="FILE",
            help="Fail unless the detectors reproduce this benchmark.json, with its size, draws and seed.",
        ),
    ] = None,
    task_files: TaskFilesOption = None,
    resample_count: DrawsOption = 2000,
    seed: Annotated[int, typer.Option("--seed", min=0, help="The seed of the bootstrap.")] = 0,
    output_directory: Annotated[
        Path, typer.Option("--out", help="The directory for index.html, benchmark.json and the other files.")
    ] = Path("runs/benchmark"),
) -> None:
    """Score detectors on every cell of a suite, and rank them among its published detectors."""
    from latentwatch.progress import print_warning
    from latentwatch.reports.benchmark.output import get_benchmark_files
    from latentwatch.reports.benchmark.terminal import print_benchmark
    from latentwatch.reports.terminal import print_wrapped
    from latentwatch.runs import benchmark as api

    run_benchmark = partial(api.benchmark, detectors, against=against, task=task_files)
    if submission:
        print_benchmark(api.verify_submission(submission, suite, run_benchmark).data)
        print_wrapped(
            f"{submission} was reproduced. Its durations were not checked, and nothing was written."
        )
        return
    get_benchmark_files(output_directory).check_replaceable()
    result = run_benchmark(suite=suite, size=size, draws=resample_count, seed=seed)
    page = result.write_report(output_directory)
    print_benchmark(result.data)
    print_warning(f"Wrote {page}")


def build_suite(
    definition: Annotated[Path, typer.Argument(metavar="FILE.yaml", help="The suite's definition.")],
    output_directory: Annotated[Path, typer.Option("--out", help="The suite's directory.")],
    log_directory: Annotated[
        Path, typer.Option("--log-dir", help="The directory for the logs, which hold the tasks' text.")
    ] = Path("runs/suite-logs"),
    is_admission_only: Annotated[
        bool, typer.Option("--admission-only", help="Stop after the admission tests, before any test data.")
    ] = False,
    task_files: TaskFilesOption = None,
) -> None:
    """Run a suite's admission tests, and store its replies and scores. Run it again to resume."""
    from latentwatch.leaderboard.suite.definition import read_definition
    from latentwatch.leaderboard.suite.directory import SuiteDirectory
    from latentwatch.progress import print_warning
    from latentwatch.reports.benchmark.admission import print_admission
    from latentwatch.runs.suite_builder import SuiteBuilder
    from latentwatch.tasks.registry import load_task

    for path in task_files or ():
        load_task(path)
    builder = SuiteBuilder(read_definition(definition), SuiteDirectory(output_directory), log_directory)
    print_admission(manifest := builder.admit_cells())
    if not is_admission_only:
        builder.publish_cells(manifest)
        print_warning(
            f"Wrote {output_directory}. Rank it with: latentwatch benchmark --suite {output_directory}"
        )
