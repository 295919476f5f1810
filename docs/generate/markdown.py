"""Markdown tables whose cells are themselves Markdown, which the reports' tables would escape."""

from collections.abc import Iterable, Sequence


def render_table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return the table without its empty columns, or "" if it has no rows."""
    if not (rows := list(rows)):
        return ""
    indices = [index for index in range(len(headers)) if any(row[index] for row in rows)]
    lines = [headers, ["---"] * len(headers), *rows]
    return "\n".join(f"| {' | '.join(_format_cell(line[index]) for index in indices)} |" for line in lines)


def format_code(value: object) -> str:
    """Return `value` as inline code, or "" if it is None."""
    return "" if value is None else f"`{value}`"


def _format_cell(text: str) -> str:
    return " ".join(text.split()).replace("|", r"\|")
