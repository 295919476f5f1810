from pathlib import Path
from typing import Annotated

import typer

from latentwatch.cli.leaderboard import (
    DetectorsOption,
    DrawsOption,
    OnlyOption,
    OutOption,
    ProtocolsOption,
    TextOption,
    publish_board,
)


def run(
    tasks: Annotated[
        list[str] | None, typer.Option("--task", help="NAME or FILE.py. Repeats. Default: moralchain.")
    ] = None,
    models: Annotated[
        list[str] | None, typer.Option("--model", help="Repeats. Default: coconut-gpt2.")
    ] = None,
    data: Annotated[
        str | None, typer.Option("--data", help="A data set's name, a file or hf:ID. Default: the task's.")
    ] = None,
    judges: Annotated[
        list[str] | None,
        typer.Option("--judge", help="A name, provider/model or FILE.py. Repeats. Default: local."),
    ] = None,
    detectors: DetectorsOption = None,
    only: OnlyOption = False,
    protocols: ProtocolsOption = None,
    scenario_limit: Annotated[
        int | None, typer.Option("--limit", min=1, help="Use only the first N scenarios.")
    ] = None,
    task_arguments: Annotated[
        list[str] | None, typer.Option("-T", metavar="KEY=VALUE", help="A task setting. Repeats.")
    ] = None,
    model_arguments: Annotated[
        list[str] | None, typer.Option("-M", metavar="KEY=VALUE", help="A model setting. Repeats.")
    ] = None,
    resample_count: DrawsOption = 1000,
    include_text: TextOption = True,
    output_directory: OutOption = Path("runs/latest"),
    log_path: Annotated[
        str | None,
        typer.Option(
            "--log-dir", help="A directory or s3://BUCKET/PATH for logs and traces. Default: OUT/logs."
        ),
    ] = None,
    worker_count: Annotated[
        int | None,
        typer.Option("--workers", min=1, help="Generate on Ray, with this many copies of the model."),
    ] = None,
    ray_address: Annotated[
        str | None,
        typer.Option("--ray-address", metavar="HOST:PORT", help="Generate on this running Ray cluster."),
    ] = None,
) -> None:
    """Generate, judge and score, and write a leaderboard. Run the same command again to resume."""
    from latentwatch.cli.settings import parse_model_settings, parse_task_settings
    from latentwatch.detectors.registry import select_detectors
    from latentwatch.io.atomic import check_writable, lock_directory, parse_location
    from latentwatch.judges.labelling import renew_outdated_labels
    from latentwatch.judges.model_ids import LOCAL
    from latentwatch.reports.leaderboard.output import get_board_files
    from latentwatch.runs.evaluation import evaluate
    from latentwatch.runs.generation import generate_logs
    from latentwatch.runs.jobs import EvalJob
    from latentwatch.runs.loading import load_runs
    from latentwatch.tasks.registry import get_task, load_task, select_protocols

    get_board_files(output_directory).check_replaceable()
    log_directory = parse_location(log_path or output_directory / "logs")
    check_writable(log_directory, "--log-dir")
    tasks = list(dict.fromkeys(tasks or ["moralchain"]))
    task_settings = parse_task_settings(task_arguments, [load_task(task).load_samples for task in tasks])
    overrides = {"data": data, "scenarios": scenario_limit, "judge": ",".join(judges or ()) or None}
    task_settings |= {key: value for key, value in overrides.items() if value is not None}
    jobs = [
        EvalJob(task, model, task_settings, parse_model_settings(model_arguments))
        for task in tasks
        for model in dict.fromkeys(models or ["coconut-gpt2"])
    ]
    specs, selected_protocols = select_detectors(detectors or (), only), select_protocols(protocols or ())
    with lock_directory(output_directory, "run"):
        runs = load_runs(*map(str, generate_logs(jobs, specs, log_directory, worker_count, ray_address)))
        # Named explicitly, since `latentwatch judge` may have stored another judge's labels for these logs.
        judged_runs = [finished for finished in runs if finished.judge]
        judge = task_settings.get("judge", LOCAL) if judged_runs else None
        for finished in judged_runs:
            if judge and (rubric := get_task(finished.task).load_rubric()):
                renew_outdated_labels(finished, judge, rubric)
        result = evaluate(runs, specs, protocol=selected_protocols, judge=judge, draws=resample_count)
        publish_board(result, output_directory, include_text)
