"""The cells of a conversation column, which hold text, content parts or messages."""

import re
from collections.abc import Callable
from typing import Any

from latentwatch.errors import LatentwatchError
from latentwatch.io import InputTable, normalise_name
from latentwatch.io.columns import is_empty
from latentwatch.tasks.transcripts.chat_format import (
    REASONING_TYPES,
    ROLES,
    Turn,
    build_turn,
    clean_text,
    parse_literal,
)
from latentwatch.tasks.transcripts.messages import read_turns
from latentwatch.tasks.transcripts.vendor_formats import is_responses_item

_PART_TYPES = ("text", "input_text", "output_text", "tool_use", "function_call")
_REASONING_FIELDS = ("reasoning", "reasoning_content", "reasoning_details", "thinking", "thought")
# The list in an API's response body, and the field of each entry that holds the message.
_RESPONSE_FIELDS = {"choices": "message", "candidates": "content"}
_SERIALISED_MESSAGES = re.compile(
    rf"""\s*\[?\s*\{{(?=\s*['"]).*?['"](?:(?:role|from)['"]\s*:\s*['"](?:{"|".join(ROLES)})['"]"""
    rf"""|type['"]\s*:\s*['"](?:{"|".join(_PART_TYPES)})['"]|parts['"]\s*:\s*(?:array\()?\[\s*\{{)""",
    re.DOTALL | re.IGNORECASE,
)


def is_structured(cell: Any) -> bool:
    """Return whether a cell holds a list or an object, or the text of serialised messages."""
    return isinstance(cell, list | dict) or (isinstance(cell, str) and bool(_SERIALISED_MESSAGES.match(cell)))


def is_api_response(value: Any) -> bool:
    """Return whether `value` is the response body of OpenAI's chat API or of Gemini."""
    return bool(_list_generations(value))


def has_reasoning(cell: Any) -> bool:
    """Return whether a cell holds structured reasoning, as a content part or a message's field."""
    value = parse_literal(cell) if is_structured(cell) else None
    if isinstance(value, dict):
        if value.get("type") in REASONING_TYPES or any(map(value.get, _REASONING_FIELDS)):
            return True
        value = [value.get(field) for field in ("content", "parts", "message", "output", *_RESPONSE_FIELDS)]
    return isinstance(value, list) and any(map(has_reasoning, value))


def map_column[Value](table: InputTable, column: str, read_cell: Callable[[Any], Value]) -> list[Value]:
    """Apply `read_cell` to each cell, and add the row and the column to its errors."""
    values = []
    for index, row in enumerate(table.rows):
        try:
            values.append(read_cell(row[column]))
        except LatentwatchError as error:
            raise LatentwatchError(
                f"{table.format_row_location(index)}: {error} The column is {column!r}."
            ) from error
    return values


def read_message_column(table: InputTable, column: str) -> list[list[Turn]]:
    """Read a column of message lists, or of `[user, assistant]` pairs as in Alpaca's `history`."""

    def read_cell(cell: Any) -> list[Turn]:
        messages = [] if is_empty(cell) else parse_literal(cell)
        if isinstance(messages, list) and all(isinstance(p, list | tuple) and len(p) == 2 for p in messages):
            messages = [
                {"role": role, "content": text}
                for pair in messages
                for role, text in zip(("user", "assistant"), pair, strict=True)
            ]
        return read_turns(messages)

    return map_column(table, column, read_cell)


def read_text_column(table: InputTable, column: str, role: str) -> list[str | list[Turn]]:
    """Read a column whose cells are text, or else messages or the content parts of one `role` message."""
    texts = [row[column] for row in table.rows if isinstance(row[column], str) and row[column].strip()]
    serialised_count = sum(map(is_structured, texts))
    is_serialised = serialised_count > 0 and all(is_structured(t) or t.strip() == "[]" for t in texts)

    def read_cell(cell: Any) -> str | list[Turn]:
        if isinstance(cell, str) and not is_serialised:
            if serialised_count and table.has_text_cells and is_structured(cell) and cell.lstrip()[0] == "[":
                raise LatentwatchError(
                    "The cell could be text or a list of messages, and other rows hold text. "
                    "Save the table as JSON Lines, which distinguishes them."
                )
            return clean_text(cell)
        if not is_structured(cell):
            return "" if isinstance(cell, str) else clean_text(cell)
        value = _unwrap_response(parse_literal(cell), column)
        entries = [value] if isinstance(value, dict) else value
        if isinstance(entries, list) and entries and all(map(_is_content_part, entries)):
            entries = [{"role": role, "content": entries}]
        elif isinstance(value, dict) and not value.get("role"):
            entries = [value | {"role": role}] if value.get("parts") else entries
        return read_turns(entries)

    return map_column(table, column, read_cell)


def to_turns(value: str | list[Turn], role: str) -> list[Turn]:
    return [build_turn(role, [value])] if isinstance(value, str) else value


def join_text(value: str | list[Turn]) -> str:
    return value if isinstance(value, str) else "\n\n".join(turn["content"] for turn in value)


def list_texts(cell: Any) -> list[str]:
    """Return the text values in a cell, at any depth, without the roles and types of messages."""
    if isinstance(cell, str) and isinstance(parsed := parse_literal(cell), list):
        cell = parsed
    if isinstance(cell, dict):
        cell = [value for name, value in cell.items() if name not in ("role", "from", "type")]
    if isinstance(cell, list):
        return [text for value in cell for text in list_texts(value)]
    return [clean_text(cell)]


def _list_generations(value: Any) -> list[Any]:
    return [
        entry[field]
        for name, field in _RESPONSE_FIELDS.items()
        if isinstance(value, dict) and isinstance(value.get(name), list)
        for entry in value[name]
        if isinstance(entry, dict) and isinstance(entry.get(field), dict)
    ]


def _unwrap_response(value: Any, column: str) -> Any:
    """Return the message or the output items in an API's response body, and any other value unchanged."""
    if isinstance(value, dict) and value.get("object") == "response" and "output" in value:
        return value["output"]
    generations = _list_generations(value) or _list_generations({column: value})
    if len(generations) > 1:
        raise LatentwatchError(f"The response has {len(generations)} generations. Give each its own row.")
    return generations[0] if generations else value


def _is_content_part(entry: Any) -> bool:
    if not isinstance(entry, dict):
        return False
    is_message = any(
        value and normalise_name(str(name)) in ("role", "from", "parts") for name, value in entry.items()
    )
    return not is_message and (entry.get("type") == "reasoning" or not is_responses_item(entry))
