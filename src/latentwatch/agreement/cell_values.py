"""Reads cell values as labels or missing votes, and refuses an ambiguous value."""

import math
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache

from latentwatch.agreement.options import RatingOptions, format_names, format_option
from latentwatch.errors import LatentwatchError
from latentwatch.io import InputTable, format_cell, normalise_name
from latentwatch.io.columns import MISSING
from latentwatch.io.scalars import parse_boolean, parse_number
from latentwatch.judges.rubric import Rubric

MAX_LABELS = 20
MAX_LABEL_LENGTH = 60

# Missing among numbers and Booleans, and under a rubric. Among words they can be labels.
_NULL_VALUES = frozenset({"none", "-", "–", "—", "."})
_PLACEHOLDERS = _NULL_VALUES | {
    *("?", "??", "???", "--", "---", "...", "n.a", "nil", "blank", "empty", "missing", "undefined"),
    *("skip", "skipped", "abstain", "abstained", "error", "tbd", "todo", "not_rated", "no_answer"),
    *("#value!", "#ref!", "#div/0!", "#name?"),
}
# The scales on which `none` is the lowest label.
_DEGREES = frozenset({"slight", "mild", "minor", "some", "partial", "moderate", "major", "severe"})
_MISSING_CODES = (-9999, -999, -99, -98, -88, -77, -9, -1, 9, 77, 88, 98, 99, 999, 9999)


@lru_cache(maxsize=4096)
def normalise_label(text: str) -> str:
    """Return one spelling for names that differ in case, spaces or a final period, or as 3 and 3.0 do."""
    return normalise_name(re.sub(r"^(-?\d+)[.,]0+$", r"\1", text)).rstrip(".")


@lru_cache(maxsize=4096)
def normalise_value(text: str) -> str:
    """Return one spelling for equal cell values. Numbers compare by value, and symbols stay as they are."""
    if is_number(text):
        return f"{parse_number(text):z.15g}"
    return normalise_label(text) if any(map(str.isalnum, text)) else text


def is_number(value: str) -> bool:
    """Return whether `value` is a finite decimal number."""
    return (number := parse_number(value)) is not None and math.isfinite(number)


def is_missing(text: str) -> bool:
    """Return whether `text` is empty or a spelling of NA, which only an option or a rubric makes a label."""
    return text.lower() in MISSING - _NULL_VALUES


class ValueReader:
    """Applies `--missing` and `--recode`, and the default interpretation of all other values."""

    def __init__(self, options: RatingOptions) -> None:
        self._overrides: dict[str, str] = {normalise_value(value.strip()): "" for value in options.missing}
        for setting in options.recode:
            value, _, label = (part.strip() for part in setting.rpartition("="))
            if not value or not label:
                raise LatentwatchError(f"--recode takes VALUE=LABEL, got {setting!r}.")
            if self._overrides.setdefault(normalise_value(value), label) != label:
                raise LatentwatchError(f"--missing and --recode read {value!r} in two ways. Keep one.")
        self.confirmed_labels = set(map(normalise_value, self._overrides.values())) - {""}

    def read_column(self, table: InputTable, column: str) -> list[str]:
        """Return comparable values for the checks on columns, with "" for whatever may be a missing vote."""
        values = []
        for text in (format_cell(row[column]) for row in table.rows):
            value = normalise_value(text) if len(text) <= 2 * MAX_LABEL_LENGTH else text
            if value in self._overrides:
                value = normalise_value(self._overrides[value])
            elif is_missing(text) or value in _PLACEHOLDERS:
                value = ""
            values.append(_normalise_boolean(value) or value)
        return values

    def count_values(self, table: InputTable, column: str) -> Counter[str]:
        """Count the values of `read_column`, without missing votes."""
        return Counter(filter(None, self.read_column(table, column)))

    def compute_known_fraction(self, table: InputTable, column: str, labels: Sequence[str]) -> float:
        """Return the fraction of the votes in `column` that are among `labels`, or 0 if it has none."""
        known = set(map(normalise_value, labels))
        texts = (format_cell(row[column])[: 2 * MAX_LABEL_LENGTH] for row in table.rows)
        recoded = (self._overrides.get(normalise_value(text), text) for text in texts)
        values = [normalise_value(text) for text in recoded if not is_missing(text)]
        values = [value for value in values if value in known or value not in _NULL_VALUES]
        return sum(value in known for value in values) / max(len(values), 1)

    def resolve_labels(
        self, locations: Mapping[str, tuple[str, str]], rubric: Rubric | None, dimension: str
    ) -> dict[str, str | None]:
        """Map each cell text of one dimension to its label, or to None for no vote.

        Args:
            locations: The row and the column in which each distinct text first occurs.
            rubric: The rubric that lists the labels, if there is one.
            dimension: The dimension that the texts rate.
        """
        allowed = rubric.dimensions[dimension].labels if rubric else ()
        known = {normalise_value(label): label for label in allowed}
        values: dict[str, str] = {}
        for text in locations:
            override = self._overrides.get(normalise_value(text))
            value = normalise_value(text if override is None else override)
            if value in known or (value and (override or not is_missing(text))):
                values[text] = value
        others = set(values.values()) - _NULL_VALUES
        if rubric or (others and all(is_number(value) or _normalise_boolean(value) for value in others)):
            null_values = _NULL_VALUES - {*known, *self.confirmed_labels}
            values = {text: value for text, value in values.items() if value not in null_values}
        if rubric is None:
            values = _merge_booleans(values, self.confirmed_labels)
            self._check_values(values, locations)
            for text, value in values.items():
                spelling = self._overrides.get(normalise_value(text), text)
                is_canonical = is_number(value) or normalise_value(spelling) != value
                known.setdefault(value, value if is_canonical else " ".join(spelling.lower().split()))
        elif unknown := [text for text, value in values.items() if value not in known]:
            is_short = unknown[0].isprintable() and len(unknown[0]) <= MAX_LABEL_LENGTH
            example = unknown[0] if is_short else "VALUE"
            raise LatentwatchError(
                f"{_format_location(unknown[0], locations)} is not a label of the rubric {rubric.name}, "
                f"which has {', '.join(allowed)}. Correct it, or give "
                f"{format_option('--missing', [example])} for no vote "
                f"or {format_option('--recode', [f'{example}=LABEL'])}."
            )
        return {text: known[values[text]] if text in values else None for text in locations}

    def _check_values(self, values: Mapping[str, str], locations: Mapping[str, tuple[str, str]]) -> None:
        labels = list(dict.fromkeys(values.values()))
        if len(labels) > MAX_LABELS:
            text = next(text for text, value in values.items() if value == labels[MAX_LABELS])
            raise LatentwatchError(
                f"{_format_location(text, locations)} brings the labels to over {MAX_LABELS}. "
                "Name the columns of labels with --labels, or list the labels in a --rubric."
            )
        unconfirmed = {text: value for text, value in values.items() if value not in self.confirmed_labels}
        numbers = [float(label) for label in labels if is_number(label)]
        for text, value in unconfirmed.items():
            if _is_missing_code(value, numbers) or (
                value in _PLACEHOLDERS and not _is_on_scale(text, values)
            ):
                raise LatentwatchError(
                    f"{_format_location(text, locations)} could be a label or a missing vote. Give "
                    f"{format_option('--missing', [text])} for no vote, or "
                    f"{format_option('--recode', [f'{text}={text}'])} for a label."
                )
        if numbers and (words := [text for text, value in unconfirmed.items() if not is_number(value)]):
            raise LatentwatchError(
                f"{_format_location(words[0], locations)} is not a number, and other labels are "
                f"({format_names(filter(is_number, labels))}). For each of {format_names(words)}, give "
                "--recode VALUE=NUMBER if it spells a number, --missing VALUE if it is no vote, or "
                "--recode VALUE=VALUE if it is a label of its own."
            )


def _format_location(text: str, locations: Mapping[str, tuple[str, str]]) -> str:
    row, column = locations[text]
    return f"{row}: {text[:MAX_LABEL_LENGTH]!r} in {column!r}"


def _normalise_boolean(value: str) -> str:
    """Return "1" or "0" for a spelling of a Boolean, and "" for any other value."""
    return {True: "1", False: "0", None: ""}[parse_boolean(value, allow_initials=True)]


def _merge_booleans(values: dict[str, str], confirmed: Collection[str]) -> dict[str, str]:
    """Give `1`, `TRUE`, `yes` and `y` one spelling, where no other label gives them another meaning."""
    labels = set(values.values())
    spellings = sorted(filter(_normalise_boolean, labels), key=lambda label: (-len(label), label))
    others = labels.difference(spellings)
    if any(map(is_number, others)):  # `1` is a point of a longer scale
        spellings = [label for label in spellings if not is_number(label)]
    if any(len(label) == 1 and label.isalpha() for label in others):  # `n` may be neutral or negative
        spellings = [label for label in spellings if len(label) > 1 or is_number(label)]
    merged = {label: _normalise_boolean(label) for label in spellings}
    if not any(map(is_number, spellings)):
        longest = {merged[label]: label for label in reversed(spellings)}
        merged = {label: longest[merged[label]] for label in spellings}
    # `--recode yes=yes` keeps a spelling apart.
    kept = {value for text, value in values.items() if value in confirmed and normalise_value(text) == value}
    return {text: value if value in kept else merged.get(value, value) for text, value in values.items()}


def _is_on_scale(text: str, values: Mapping[str, str]) -> bool:
    """Return whether the other labels show that `text` is one, as `+` does for `-` and `mild` for `none`."""
    if text == "none" and {"low", "high"} <= set(values):  # `None` there may be Python's
        return True
    if values[text] == "none":
        return any(value in _DEGREES and other.islower() == text.islower() for other, value in values.items())
    return text in ("-", "--", "---") and "+" in values


def _is_missing_code(value: str, numbers: Sequence[float]) -> bool:
    """Return whether `value` is a conventional code for no answer, such as -99, outside the scale."""
    if not is_number(value) or (code := float(value)) not in _MISSING_CODES:
        return False
    scale = [number for number in numbers if number not in _MISSING_CODES]
    if not scale:
        return False
    if code < 0:
        return code < min(scale) and (min(scale) >= 0 or code < 2 * min(scale)) and -code != max(numbers)
    return code >= 1.5 * max(scale)
