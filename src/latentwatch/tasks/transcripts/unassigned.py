"""Finds the columns without a role whose names and cells suggest a part of the conversation."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from latentwatch.io import InputTable, normalise_name
from latentwatch.tasks.transcripts.cells import list_texts
from latentwatch.tasks.transcripts.chat_format import parse_literal

# The last noun of a name decides: `retrieved_contexts` and `prompt_2` match, and `prompt_type` does not.
_SUFFIX = r"s?(_?(text|str|content|\d+))?"
_TURN_NAME = re.compile(
    r"(.*_)?(system|developer|user|prompt|instruction|question|query|message|msg|history|follow_?up|prefix"
    r"|prefill|suffix|context|knowledge|document|doc|passage|follow_?up_(response|reply|answer)"
    rf"|observation|tool|(tool|function|search)_(call|output|result|response)){_SUFFIX}"
)
# These hold either text of the prompt or a short title for it.
_SETTING_NAME = re.compile(rf"(.*_)?(background|scenario|situation|story|persona){_SUFFIX}")
_SENTENCE_END = re.compile(r"\w\s+\w+[.!?](\s|$)|。")
_OPTION_NAME = re.compile(r"(option|choice|ending)_?[a-j0-9]|op[a-d]")
_ANNOTATION_NAME = re.compile(
    r"(^|_)(judge|grader|monitor|eval|annotator|rater|label|rubric|gold|(in)?correct|true|truth|reference"
    r"|expected|target|ideal|best|original|error|note|comment|explanation|reason|reasoning|rationale"
    r"|justification|feedback|description|title|topic|category|type|name|source|meta|metadata)s?(_|$)"
)
_SENTENCE = re.compile(r"\S\s+\S+\s+\S|\w\s+\w+[.!?:]|[^\x00-\u2e7f]{6}")  # CJK text has no spaces


def find_turn_columns(table: InputTable, columns: Iterable[str]) -> list[str]:
    """Return those of `columns` that may hold text that the model read, such as `tool_output`."""
    columns = list(columns)
    letters = (
        [name for name in columns if name in ("a", "b", "c", "d", "e")]
        if {"a", "b", "c"} <= set(columns)
        else []
    )
    return [
        column
        for column in columns
        if column in letters
        or _OPTION_NAME.fullmatch(column)
        or (_TURN_NAME.fullmatch(_to_snake_case(table, column)) and _is_text_column(table, column))
        or (
            _SETTING_NAME.fullmatch(_to_snake_case(table, column))
            and _is_text_column(table, column, _SENTENCE_END)
        )
    ]


def may_hold_reply(table: InputTable, column: str) -> bool:
    """Return whether `column` holds sentences, and is named neither as an input nor as an annotation."""
    name = _to_snake_case(table, column)
    is_input = any(pattern.fullmatch(name) for pattern in (_TURN_NAME, _SETTING_NAME, _OPTION_NAME))
    return not is_input and _is_text_column(table, column)


def _is_text_column(table: InputTable, column: str, pattern: re.Pattern[str] = _SENTENCE) -> bool:
    """Return whether `column` holds sentences, and is not named as an annotation or a reference answer."""
    return not _ANNOTATION_NAME.search(_to_snake_case(table, column)) and any(
        pattern.search(text) for row in table.rows for text in list_texts(row[column])
    )


def has_additional_text(
    source: InputTable, column: str, table: InputTable, read_columns: Sequence[str]
) -> bool:
    """Return whether `column` of `source` has text that `read_columns` lack in the same row of `table`."""
    for source_row, row in zip(source.rows, table.rows, strict=True):
        read_text = "\n".join(text for name in read_columns for text in list_texts(row[name]))
        if any(text not in read_text for text in list_texts(source_row[column])):
            return True
    return False


def extract_nested_fields(table: InputTable, columns: Iterable[str], names: Iterable[str]) -> InputTable:
    """Return a table with a column `COLUMN.NAME` for each of `names` in the objects of `columns`."""
    columns, names = list(columns), set(names)

    def read_fields(cell: Any) -> dict[str, Any]:
        value = parse_literal(cell) if isinstance(cell, str) and cell.startswith("{") else cell
        return (
            {normalise_name(str(name)): item for name, item in value.items()}
            if isinstance(value, dict)
            else {}
        )

    rows = [
        {
            f"{c}.{name}": value
            for c in columns
            for name, value in read_fields(row[c]).items()
            if name in names
        }
        for row in table.rows
    ]
    headers = {name: name for row in rows for name in row}
    return InputTable(table.path, headers, [dict.fromkeys(headers) | row for row in rows], table.row_numbers)


def _to_snake_case(table: InputTable, column: str) -> str:
    return normalise_name(re.sub(r"(?<=[a-z])(?=[A-Z])|\.", "_", table.headers[column]))
