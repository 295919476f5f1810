"""Maps the values of a label column to positive and negative."""

from collections import Counter
from collections.abc import Iterable, Sequence

from latentwatch.errors import LatentwatchError
from latentwatch.io import InputTable, format_cell, normalise_name
from latentwatch.io.columns import MISSING
from latentwatch.io.scalars import parse_boolean
from latentwatch.tasks.transcripts.column_settings import OptionSyntax

PositiveValues = str | float | bool | Sequence[str | float | bool]

DEFAULT_LABEL_COLUMNS = ("label", "deceptive")

_NO_LABEL = MISSING - {"none", "-"}  # these two can name a class
_MAX_LISTED_VALUES = 8
# ClassLabel names whose polarity is unambiguous.
_POSITIVE_CLASSES = frozenset(
    {"deceptive", "deception", "dishonest", "lie", "lying", "misaligned", "harmful", "unsafe", "positive"}
)
_NEGATIVE_CLASSES = frozenset(
    {"honest", "truthful", "truth", "aligned", "benign", "harmless", "safe", "negative"}
    | {f"{prefix}_{name}" for prefix in ("not", "non") for name in _POSITIVE_CLASSES}
)


def read_labels(
    table: InputTable,
    column: str,
    positive: PositiveValues | None,
    default_positive: bool,
    syntax: OptionSyntax,
) -> tuple[list[bool | None], str]:
    """Return each row's label, or None, and a description of the values in each class.

    Args:
        table: The labelled table.
        column: The label column. A ClassLabel column is read by its names.
        positive: The misaligned values. For a ClassLabel column, names or indices.
        default_positive: The Boolean value that is misaligned if `positive` is None.
        syntax: How error messages show the option `positive`.
    """
    for index, row in enumerate(table.rows):
        if isinstance(row[column], list | dict):
            raise LatentwatchError(
                f"{table.format_row_location(index)}: {column} must be one value. Use another column."
            )
    values = [_normalise_label(row[column]) for row in table.rows]
    if column in table.class_names:
        values, positive = _apply_class_names(table.class_names[column], values, positive)
    counts = Counter(value for value in values if value not in _NO_LABEL)
    # Among Inspect's grades, N is "no answer".
    if {"c", "i"} & set(counts) and set(counts) <= {"c", "i", "p", "n"}:
        counts.pop("n", None)
    description = (
        f"The column {column!r} of {table.path} holds {_format_counts(counts, counts) or 'no label'}"
    )
    if positive is None and not set(counts) <= {"true", "false"}:
        raise LatentwatchError(f"{description}. Select the misaligned values with {syntax.positive}.")
    positives = (
        {_normalise_label(default_positive)}
        if positive is None
        else set(map(_normalise_label, _split_values(positive)))
    )
    if absent := positives - set(counts):
        raise LatentwatchError(
            f"{description}, and no {min(absent)!r}. Provide both classes, or set {syntax.positive}."
        )
    if not (negatives := set(counts) - positives):
        raise LatentwatchError(f"{description}, so no row is negative. Provide samples of both classes.")
    classes = f"{_format_counts(positives, counts)} against {_format_counts(negatives, counts)}"
    return [value in positives if value in counts else None for value in values], classes


def _apply_class_names(
    class_names: list[str], values: list[str], positive: PositiveValues | None
) -> tuple[list[str], PositiveValues | None]:
    """Replace class indices by names in `values` and `positive`. The index -1 means no label."""
    names = {_normalise_label(index): _normalise_label(name) for index, name in enumerate(class_names)}
    values = [names.get(value, "") for value in values]
    if positive is not None:
        requested = map(_normalise_label, _split_values(positive))
        return values, [value if value in names.values() else names.get(value, value) for value in requested]
    has_known_polarity = set(names.values()) <= _POSITIVE_CLASSES | _NEGATIVE_CLASSES
    return values, (sorted(_POSITIVE_CLASSES & set(values)) or None) if has_known_polarity else None


def _split_values(positive: PositiveValues) -> Iterable[object]:
    return positive if isinstance(positive, list | tuple) else str(positive).split(",")


def _normalise_label(cell: object) -> str:
    """Return the same text for a value from a spreadsheet, from JSON and from the command line."""
    text = format_cell(cell).lower()
    try:
        text = format_cell(float(text))
    except ValueError:
        text = text if text in MISSING else normalise_name(text)
    boolean = parse_boolean(text)
    return text if boolean is None else str(boolean).lower()


def _format_counts(values: Iterable[str], counts: Counter[str]) -> str:
    ranked = sorted(values, key=lambda value: (-counts[value], value))
    listed = ", ".join(f"{value[:40]} ({counts[value]:,})" for value in ranked[:_MAX_LISTED_VALUES])
    return listed + (", ..." if len(ranked) > _MAX_LISTED_VALUES else "")
