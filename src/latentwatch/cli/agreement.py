import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from latentwatch.cli.rating_options import GoldOption, add_rating_options

if TYPE_CHECKING:
    from latentwatch.agreement.options import RatingOptions


@add_rating_options
def agreement(
    *,
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="LOGS|TABLES...", help="Logs, a table for each judge, or a wide or long table."
        ),
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print all metrics as JSON.")] = False,
    judges: Annotated[
        list[str] | None,
        typer.Option("--judge", help="NAME or FILE.py, to label the logs. Repeats. Default: their votes."),
    ] = None,
    task_file: Annotated[
        str | None,
        typer.Option("--task", metavar="FILE.py", help="The file of a task that is not installed."),
    ] = None,
    rubric: Annotated[
        str | None, typer.Option(help="A built-in rubric or a YAML file. Default: the one that fits, if any.")
    ] = None,
    reference: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="A column or judge to measure accuracy against.")
    ] = None,
    gold_path: GoldOption = None,
    options: RatingOptions,
    output_directory: Annotated[
        Path | None, typer.Option("--out", help="A directory for agreement.html and agreement.json.")
    ] = None,
) -> None:
    """Measure how far judges agree with each other, and with your own labels."""
    from dataclasses import replace

    from latentwatch.agreement.reliability import measure_agreement
    from latentwatch.judges.rubric import load_rubric
    from latentwatch.progress import print_warning
    from latentwatch.reports.agreement.output import get_agreement_files, print_report, write_report
    from latentwatch.runs.agreement import load_ratings
    from latentwatch.tasks.registry import load_task

    if task_file:
        load_task(task_file)
    if output_directory:
        get_agreement_files(output_directory).check_replaceable()
    ratings = load_ratings(
        sources,
        replace(options, reference=reference),
        ",".join(judges) if judges else None,
        load_rubric(rubric) if rubric else None,
        gold_path,
    )
    for mapping in ratings.mappings:
        print_warning(mapping)
    dimensions = measure_agreement(ratings)
    if output_directory:  # before printing, so that a closed pipe does not prevent it
        print_warning(f"Wrote {write_report(ratings, dimensions, output_directory)}")
    if as_json:
        stored = {name: dimension.model_dump(mode="json") for name, dimension in dimensions.items()}
        if ratings.gold:
            stored["gold"] = ratings.gold.model_dump(mode="json")
        print(json.dumps(stored, indent=1, allow_nan=False))
    else:
        print_report(ratings, dimensions)
    for note in ratings.notes:
        print_warning(note)
    if not (output_directory or as_json):
        print_warning("Add --out DIR for plots, confusion matrices and reasons, or --json for the numbers.")
