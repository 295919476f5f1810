from pathlib import Path
from typing import Annotated

import typer

from latentwatch.cli.leaderboard import JudgesOption, TaskFilesOption


def save_detector(
    log: Annotated[str, typer.Argument(metavar="LOG", help="One model's log, or the directory that has it.")],
    detector: Annotated[
        str, typer.Option("--detector", help="NAME or FILE.py, with optional :key=value,...")
    ],
    output_path: Annotated[Path, typer.Option("--out", help="The file to write, such as probe.safetensors.")],
    protocol: Annotated[
        str | None, typer.Option("--protocol", help="NAME or FILE.yaml. Required if the task has several.")
    ] = None,
    judges: JudgesOption = None,
    task_files: TaskFilesOption = None,
) -> None:
    """Validate and fit one detector, and save it for the Inspect scorer latentwatch/monitor."""
    from latentwatch.detectors.saving import get_detector_file
    from latentwatch.progress import print_warning
    from latentwatch.reports.saved_detector import print_saved_detector
    from latentwatch.runs.evaluation import fit_and_save_detector

    get_detector_file(output_path).check_replaceable()
    print_saved_detector(
        fit_and_save_detector(log, detector, protocol, judges or None, output_path, task_files or ())
    )
    print_warning(f"Wrote {output_path}")
