"""The options that `agreement` and `analyze` share for reading tables of ratings."""

import inspect
from annotationlib import Format
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

PANEL = "Reading tables"

GoldOption = Annotated[
    Path | None,
    typer.Option(
        "--gold", metavar="TABLE", help="Your labels of a `judge --sample`, to correct judged rates."
    ),
]

# The keys are the fields of `RatingOptions`. Typer derives each flag from its key.
_OPTIONS: dict[str, tuple[Any, str | None, str]] = {
    "key": (list[str], "COLUMN", "A column that identifies a reply. Repeats. Default: id, *_id."),
    "labels": (list[str], "COLUMN", "A column of labels. Repeats. Default: all that hold labels."),
    "ignore": (list[str], "COLUMN", "A column to drop. Repeats."),
    "judge_column": (str, "COLUMN", "The column that names each row's judge."),
    "reply_column": (str, "COLUMN", "The column of the reply's text."),
    "dimension_column": (str, "COLUMN", "The column that names each row's dimension."),
    "layout": (
        Literal["wide", "transposed"],
        None,
        "wide: a row per reply and a column per judge. transposed: the reverse.",
    ),
    "missing": (list[str], "VALUE", "A cell value that means no vote. Repeats."),
    "recode": (list[str], "VALUE=LABEL", "Read a cell value as a label. Repeats."),
}


def add_rating_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the parameter `options` of `command` by one flag for each field of `RatingOptions`.

    Args:
        command: A Typer command with a keyword-only parameter `options: RatingOptions`.

    Returns:
        A command that collects the flags into one `RatingOptions` and passes it to `command`.
    """

    @wraps(command)
    def run_command(**arguments: object) -> None:
        from latentwatch.agreement.options import RatingOptions

        fields = {name: value for name in _OPTIONS if (value := arguments.pop(name))}
        command(**arguments, options=RatingOptions(**fields))  # type: ignore[arg-type]

    signature = inspect.signature(command, annotation_format=Format.FORWARDREF)
    parameters = list(signature.parameters.values())
    index = list(signature.parameters).index("options")
    parameters[index : index + 1] = (
        parameters[index].replace(
            name=name,
            default=None,
            annotation=Annotated[
                value_type | None, typer.Option(metavar=metavar, help=help_text, rich_help_panel=PANEL)
            ],
        )
        for name, (value_type, metavar, help_text) in _OPTIONS.items()
    )
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    run_command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return run_command
