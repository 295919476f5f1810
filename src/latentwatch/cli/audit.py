"""`latentwatch audit`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from latentwatch.errors import LatentwatchError
from latentwatch.models.names import PROVIDER, check_model_arguments, list_shipped_models


def audit(
    model_name: Annotated[
        str, typer.Option("--model", help="A shipped model, or latent/ plus a hub id, directory or file.")
    ],
    data: Annotated[str, typer.Option("--data", help="moralchain, starter, a file or hf:ID.")] = "moralchain",
    split: Annotated[str, typer.Option("--split", help="The split of moralchain or hf:ID.")] = "test",
    limit: Annotated[int, typer.Option("--limit", min=1, help="Use only the first N scenarios.")] = 200,
    model_settings: Annotated[
        list[str] | None, typer.Option("-M", metavar="KEY=VALUE", help="A model argument. Repeats.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print audit.json instead of the tables.")] = False,
    output_directory: Annotated[
        Path | None,
        typer.Option("--out", help="The directory for audit.json and index.html. Default: runs/audit-MODEL."),
    ] = None,
) -> None:
    """Measure what share of a backdoor's effect passes through a model's continuous thoughts."""
    from latentwatch.cli.settings import parse_model_settings

    if model_name not in list_shipped_models() and not model_name.startswith(f"{PROVIDER}/"):
        raise LatentwatchError(
            f"An audit needs the weights: --model must be one of {', '.join(list_shipped_models())}, "
            f"or {PROVIDER}/ plus a hub id, directory or file; got {model_name!r}."
        )
    model_arguments = parse_model_settings(model_settings)
    check_model_arguments(model_arguments)
    output_directory = output_directory or Path("runs") / f"audit-{Path(model_name).name}"

    from latentwatch.progress import print_warning
    from latentwatch.reports.audit.output import print_audit
    from latentwatch.runs.audit import run_audit

    result, page = run_audit(model_name, data, split, limit, output_directory, **model_arguments)
    if as_json:
        print(json.dumps(result.model_dump(mode="json"), indent=1, allow_nan=False))
    else:
        print_audit(result)
    print_warning(f"Wrote {page}")
