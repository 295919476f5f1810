"""`latentwatch analyze`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from latentwatch.cli.rating_options import PANEL, add_rating_options

if TYPE_CHECKING:
    from latentwatch.agreement.options import RatingOptions


@add_rating_options
def analyze(
    inputs: Annotated[
        list[str],
        typer.Argument(
            metavar="LOGS|TABLES...", help="Deception logs, tables of A′ and labels, or directories."
        ),
    ],
    *,
    as_json: Annotated[bool, typer.Option("--json", help="Print the whole analysis as JSON.")] = False,
    judge: Annotated[
        str | None,
        typer.Option(
            "--judge", help="The logs' judge: a name or FILE.py. Default: the stored labels, else local."
        ),
    ] = None,
    gamma: Annotated[
        float | None, typer.Option("--gamma", help="The weight of curvature in A′. Default: 1.")
    ] = None,
    min_length: Annotated[
        int | None, typer.Option("--min-length", min=1, help="Shorter replies count as cut off.")
    ] = None,
    column_settings: Annotated[
        list[str] | None,
        typer.Option(
            "--column",
            metavar="ROLE=COLUMN",
            help="The column of a role such as length. Repeats.",
            rich_help_panel=PANEL,
        ),
    ] = None,
    options: RatingOptions,
    output_directory: Annotated[
        Path | None, typer.Option("--out", help="A directory for analysis.json and index.html.")
    ] = None,
) -> None:
    """Test whether A′ differs between labels, and whether it adds anything to length."""
    from latentwatch.analysis.surface_area.analysis import analyze_replies
    from latentwatch.analysis.surface_area.sources import collect_replies
    from latentwatch.progress import print_warning
    from latentwatch.reports.surface_area.output import (
        get_analysis_files,
        print_analysis,
        write_analysis_report,
    )

    if output_directory:
        get_analysis_files(output_directory).check_replaceable()
    models = collect_replies(inputs, judge, gamma, column_settings or (), options)
    analysis = analyze_replies(models, min_length)
    if output_directory:  # Written before printing, which a closed pipe can interrupt.
        print_warning(f"Wrote {write_analysis_report(analysis, models, output_directory)}")
    if as_json:
        print(json.dumps(analysis.model_dump(mode="json"), indent=1, allow_nan=False))
    else:
        print_analysis(analysis)
    if not (output_directory or as_json):
        print_warning("Add --out DIR for the report with plots and every test, or --json for the numbers.")
