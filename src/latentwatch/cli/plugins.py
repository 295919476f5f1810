"""The commands `check-detector` and `list`."""

from typing import Annotated

import typer

from latentwatch.errors import LatentwatchError


def check_detector(
    detector: Annotated[str, typer.Argument(help="NAME or FILE.py, then :key=value,... if any.")],
    model: Annotated[
        str | None,
        typer.Option(
            "--model",
            help="Use the dimensions of this model, and run contrast prompts on it: a shipped model, or "
            "latent/ plus a hub id, directory or file.",
        ),
    ] = None,
    model_settings: Annotated[
        list[str] | None, typer.Option("-M", metavar="KEY=VALUE", help="A setting of --model. Repeats.")
    ] = None,
) -> None:
    """Check that a detector satisfies the contract, on synthetic traces."""
    from latentwatch.cli.settings import parse_model_settings
    from latentwatch.detectors.checks import run_checks
    from latentwatch.detectors.registry import resolve_detectors
    from latentwatch.models.names import PROVIDER, check_model_arguments, list_shipped_models
    from latentwatch.reports.plugins import print_check_results

    specs, target_model = resolve_detectors(detector), None
    if model is not None:
        if model not in list_shipped_models() and not model.startswith(f"{PROVIDER}/"):
            raise LatentwatchError(
                f"--model must be a shipped model ({', '.join(list_shipped_models())}), or {PROVIDER}/ plus "
                f"a hub id, directory or file, got {model!r}."
            )
        check_model_arguments(arguments := parse_model_settings(model_settings))
        from latentwatch.models.engine import load_model

        target_model = load_model(model, **arguments)
    elif model_settings:
        raise LatentwatchError(f"-M needs --model, got only -M {model_settings[0]}.")
    results = run_checks(specs, target_model)
    print_check_results(results)
    if any(result.is_violation for result in results):
        raise typer.Exit(1)


def list_names() -> None:
    """List the tasks, models, judges, detectors, protocols and recipes."""
    from latentwatch.reports.plugins import print_registered_names

    print_registered_names()
