from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from latentwatch.cli.rating_options import GoldOption

if TYPE_CHECKING:
    from latentwatch.leaderboard.suite.results import Benchmark
    from latentwatch.runs.evaluation_result import EvaluationResult

DetectorsOption = Annotated[
    list[str] | None,
    typer.Option(
        "--detector", help="NAME or FILE.py, with optional :key=value,... Added to the defaults. Repeats."
    ),
]
OnlyOption = Annotated[bool, typer.Option("--only", help="Score only the named detectors and the controls.")]
ProtocolsOption = Annotated[
    list[str] | None,
    typer.Option("--protocol", help="NAME or FILE.yaml. Repeats. Default: all of the task's."),
]
JudgesOption = Annotated[
    list[str] | None,
    typer.Option("--judge", help="A name, provider/model or FILE.py. Repeats. Default: the recorded votes."),
]
TaskFilesOption = Annotated[
    list[str] | None,
    typer.Option("--task", metavar="FILE.py", help="The file of a task that is not installed. Repeats."),
]
DrawsOption = Annotated[int, typer.Option("--draws", min=100, help="The number of bootstrap resamples.")]
TextOption = Annotated[
    bool,
    typer.Option(
        "--text/--no-text", help="Quote each detector's worst misses. --no-text also removes absolute paths."
    ),
]
OutOption = Annotated[
    Path, typer.Option("--out", help="The directory for index.html, leaderboard.json and the other files.")
]


def leaderboard(
    logs: Annotated[list[str], typer.Argument(metavar="LOGS...", help="Logs, or directories of logs.")],
    detectors: DetectorsOption = None,
    only: OnlyOption = False,
    against: Annotated[
        str | None,
        typer.Option(
            "--against", metavar="NAME", help="Show each detector's paired difference from this one."
        ),
    ] = None,
    judges: JudgesOption = None,
    protocols: ProtocolsOption = None,
    task_files: TaskFilesOption = None,
    fit_logs: Annotated[
        list[str] | None,
        typer.Option(
            "--fit",
            metavar="LOG",
            help="Fit on this log, or on each in a directory. Repeats, for a transfer matrix.",
        ),
    ] = None,
    audit_files: Annotated[
        list[Path] | None,
        typer.Option("--audit", metavar="FILE", help="The audit.json of one of the models. Repeats."),
    ] = None,
    gold_path: GoldOption = None,
    benchmark_path: Annotated[
        Path | None,
        typer.Option("--benchmark", metavar="FILE", help="A benchmark.json, whose ranking opens the page."),
    ] = None,
    resample_count: DrawsOption = 1000,
    seed: Annotated[
        int, typer.Option("--seed", min=0, help="The seed of the bootstrap, shuffles and null bands.")
    ] = 0,
    include_text: TextOption = True,
    output_directory: OutOption = Path("runs/leaderboard"),
) -> None:
    """Score detectors on finished runs, without generating again."""
    from latentwatch.reports.leaderboard.output import get_board_files
    from latentwatch.runs.benchmark import read_benchmark
    from latentwatch.runs.evaluation import evaluate

    get_board_files(output_directory).check_replaceable()
    benchmark = read_benchmark(benchmark_path) if benchmark_path else None
    result = evaluate(
        logs,
        detectors,
        protocol=protocols,
        task=task_files,
        judge=judges or None,
        fit=fit_logs,
        audit=audit_files,
        gold=gold_path,
        only=only,
        against=against,
        draws=resample_count,
        seed=seed,
    )
    publish_board(result, output_directory, include_text, benchmark)


def publish_board(
    result: EvaluationResult,
    output_directory: Path,
    include_text: bool = True,
    benchmark: Benchmark | None = None,
) -> None:
    """Write the board's files, and print its summary."""
    from latentwatch.progress import print_warning
    from latentwatch.reports.leaderboard.terminal import print_board

    page = result.write_report(output_directory, text=include_text, benchmark=benchmark)
    print_board(result.board)
    print_warning(f"Wrote {page}")
