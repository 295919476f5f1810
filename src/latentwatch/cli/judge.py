"""`latentwatch judge`."""

from pathlib import Path
from typing import Annotated

import typer

from latentwatch.errors import LatentwatchError
from latentwatch.gc_tuning import raise_gc_threshold


@raise_gc_threshold()
def judge_replies(
    sources: Annotated[
        list[str],
        typer.Argument(metavar="LOGS|TABLE", help="Logs, directories of logs, or one table of replies."),
    ],
    judges: Annotated[
        list[str] | None,
        typer.Option(
            "--judge",
            help="local (the default), local-panel, gpt, panel, an Inspect model, an installed judge "
            "or FILE.py. Repeats.",
        ),
    ] = None,
    rubric_name: Annotated[
        str | None,
        typer.Option(
            "--rubric", help="moralchain, deception, monitor or a YAML file. Default: the one that fits."
        ),
    ] = None,
    task_files: Annotated[
        list[str] | None,
        typer.Option("--task", metavar="FILE.py", help="The file of a log's task, if it has one. Repeats."),
    ] = None,
    context_fields: Annotated[
        list[str] | None,
        typer.Option(
            "--context", metavar="FIELD=TEXT", help="One value of a rubric's field for all replies. Repeats."
        ),
    ] = None,
    key_columns: Annotated[
        list[str] | None,
        typer.Option("--key", help="A column that names a table's rows. Repeats. Default: id, *_id."),
    ] = None,
    reply_column: Annotated[
        str | None,
        typer.Option(
            "--reply-column", metavar="COLUMN", help="A table's column of replies, if several could be."
        ),
    ] = None,
    output_path: Annotated[
        Path | None,
        typer.Option("--out", help="The CSV of votes. Default for a table: TABLE.votes.csv beside it."),
    ] = None,
    sample_size: Annotated[
        int | None,
        typer.Option(
            "--sample",
            metavar="N",
            min=1,
            help="Judge nothing, and write N random replies to label for --gold. Default --out: gold.xlsx.",
        ),
    ] = None,
    is_dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Count the calls and tokens, and judge nothing.")
    ] = False,
) -> None:
    """Label the replies in logs or a table, without generating again."""
    from latentwatch.judges.model_ids import LOCAL
    from latentwatch.judges.panel import resolve_panel
    from latentwatch.judges.summary import estimate_costs
    from latentwatch.judges.vote_table import VoteTable
    from latentwatch.reports.judging import print_costs, print_votes
    from latentwatch.reports.terminal import print_text
    from latentwatch.runs.judging import plan_judging, run_judging_job

    if task_files:
        from latentwatch.tasks.registry import load_task

        for task_file in task_files:
            load_task(task_file)
    context = dict(map(_parse_context_field, context_fields or []))
    if sample_size:
        from latentwatch.runs.gold_sample import write_gold_sample

        if judges or is_dry_run:
            raise LatentwatchError("--sample calls no judge. Omit --judge and --dry-run.")
        path = output_path or Path("gold.xlsx")
        # No table of votes is written; naming one applies the check that all logs have one rubric.
        votes_path = path.with_name(f"{path.name}.votes.csv")
        jobs, _ = plan_judging(sources, rubric_name, context, key_columns or [], votes_path, reply_column)
        print_text(f"Wrote {write_gold_sample(jobs, sample_size, path):,} replies to {path}. Fill in:")
        for name, dimension in jobs[0].rubric.dimensions.items():
            meanings = (f"\n  {label}: {meaning}" for label, meaning in dimension.meanings.items())
            print_text(f"{name}: {dimension.question}{''.join(meanings)}")
        print_text(f"Then give --gold {path} to `latentwatch leaderboard` or `latentwatch agreement`.")
        return
    panel = resolve_panel(judges or LOCAL)
    jobs, output_path = plan_judging(
        sources, rubric_name, context, key_columns or [], output_path, reply_column
    )
    if is_dry_run:
        print_costs(sum(len(job.items) for job in jobs), estimate_costs(panel, jobs))
        return
    table = VoteTable(output_path, jobs, panel.get_judge_specs(jobs[0].rubric)) if output_path else None
    if table:
        table.check_replaceable()
    ballots_by_job = []
    for job in jobs:
        ballots_by_job.append(run_judging_job(panel, job))
        print_votes(job, ballots_by_job[-1])
    if table:
        kept_judges = table.write_votes(ballots_by_job)
        suffix = f", keeping the votes of {', '.join(kept_judges)}" if kept_judges else ""
        print_text(f"Wrote {output_path}{suffix}")


def _parse_context_field(setting: str) -> tuple[str, str]:
    name, _, text = setting.partition("=")
    if not text.strip():
        raise LatentwatchError(f"--context must be FIELD=TEXT, got {setting!r}.")
    return name.strip(), text
