"""Number formatting for pages, Markdown and the terminal. None, NaN and infinity print as `undefined`."""

import math
from collections.abc import Sequence

from latentwatch.stats.estimate import Estimate

UNDEFINED = "undefined"
_MAX_DIGITS = 6

type Bounds = Sequence[float | None] | None


def to_finite_float(value: float | None) -> float | None:
    """Return `value` as a plain float, or None if it is None, NaN or infinite."""
    return float(value) if value is not None and math.isfinite(value) else None


def format_number(value: float | None, digits: int = 3) -> str:
    """Format `value` with `digits` decimals and thousands separators."""
    return UNDEFINED if to_finite_float(value) is None else f"{value:z,.{digits}f}"


def format_percent(value: float | None, digits: int = 1) -> str:
    """Format the fraction `value` as a percentage with `digits` decimals."""
    return UNDEFINED if to_finite_float(value) is None else f"{value:z.{digits}%}"


def format_p_value(value: float | None) -> str:
    """Format `value` with 3 decimals, or in scientific notation below 0.001."""
    return f"{value:.1e}" if value is not None and 0 < value < 0.001 else format_number(value)


def format_interval(bounds: Bounds, digits: int = 3) -> str:
    """Return `[low, high]` with at least `digits` decimals, or "" if a bound is undefined."""
    if bounds is None or any(to_finite_float(bound) is None for bound in bounds):
        return ""
    digits = choose_digits(None, bounds, digits)
    return f"[{format_number(bounds[0], digits)}, {format_number(bounds[1], digits)}]"


def format_estimate(estimate: Estimate, digits: int = 3) -> str:
    """Return `0.364 [0.301, 0.420]` or `undefined (reason)`, followed by any abstentions in parentheses."""
    if to_finite_float(estimate.value) is None:
        text = f"{UNDEFINED} ({estimate.reason})" if estimate.reason else UNDEFINED
    else:
        digits = choose_digits(estimate.value, estimate.interval, digits)
        text = f"{format_number(estimate.value, digits)} {format_interval(estimate.interval, digits)}"
    return append_abstentions(text.rstrip(), estimate)


def format_abstentions(estimate: Estimate) -> str:
    """Return `10 abstained: 0.50 to 1.00`, or "" if `estimate` has no abstentions."""
    if not estimate.abstention_count:
        return ""
    text = f"{estimate.abstention_count:,} abstained"
    if estimate.bounds is None:
        return text
    return f"{text}: {format_number(estimate.bounds[0], 2)} to {format_number(estimate.bounds[1], 2)}"


def append_abstentions(text: str, estimate: Estimate) -> str:
    """Return `text`, followed by the abstentions of `estimate` in parentheses if it has any."""
    abstentions = format_abstentions(estimate)
    return f"{text} ({abstentions})" if abstentions else text


def choose_digits(value: float | None, bounds: Bounds, digits: int = 3) -> int:
    """Return `digits`, or more where rounding would misstate the estimate.

    Two different bounds never print alike. Up to 3 digits are also used so that no number prints as one of
    the reference values 0, 0.5 and 1 that it does not equal.
    """
    finite_bounds = [bound for bound in map(to_finite_float, bounds or ()) if bound is not None]
    numbers = [number for number in (to_finite_float(value), *finite_bounds) if number is not None]
    if 0 < digits < 3 and any(_is_rounded_to_reference(number, digits) for number in numbers):
        digits = 3
    distinct_count = _count_distinct(finite_bounds, _MAX_DIGITS)
    while 0 < digits < _MAX_DIGITS and _count_distinct(finite_bounds, digits) < distinct_count:
        digits += 1
    return digits


def _is_rounded_to_reference(value: float, digits: int) -> bool:
    return round(value, digits) in (0, 0.5, 1) and round(value, 3) != round(value, digits)


def _count_distinct(values: Sequence[float], digits: int) -> int:
    return len({round(value, digits) for value in values})
