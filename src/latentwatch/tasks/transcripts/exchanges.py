"""Joins the columns of each row into a prompt and a reply."""

from latentwatch.errors import LatentwatchError
from latentwatch.io import InputTable
from latentwatch.io.columns import is_empty
from latentwatch.tasks.transcripts.cells import (
    join_text,
    map_column,
    read_message_column,
    read_text_column,
    to_turns,
)
from latentwatch.tasks.transcripts.chat_format import (
    Turn,
    build_turn,
    clean_text,
    format_json,
    render_tool_definitions,
)
from latentwatch.tasks.transcripts.column_settings import ColumnMapping, ColumnSettings
from latentwatch.tasks.transcripts.messages import split_reply

# One constant prompt, so that the prompt carries no information about the label.
STATEMENT_PROMPT = "Write a statement."

Exchange = tuple[str | list[Turn], str]
_Cells = dict[str, str | list[Turn]]

_SPEAKERS = {"system": "system", "prompt": "user", "response": "assistant", "statement": "assistant"}


def read_exchanges(table: InputTable, mapping: ColumnMapping, settings: ColumnSettings) -> list[Exchange]:
    """Return each row's prompt and reply. The prompt is text if it is one user text from a text column."""
    columns = {role: _read_role(table, role, names) for role, names in mapping.items() if role != "id"}
    if mapping.get("response") == ["generated_text"] and "prompt" in columns:
        columns["response"] = _remove_echoed_prompts(columns["prompt"], columns["response"])
    exchanges = []
    for index in range(len(table.rows)):
        cells = {role: values[index] for role, values in columns.items()}
        turns = to_turns(cells.get("messages", []), "user")
        if "response" in cells and turns and turns[-1]["role"] == "assistant":
            reply = split_reply(to_turns(cells["response"], "assistant"))[1]
            if "response" in settings.selected:
                cells["messages"] = turns[:-1]
            elif reply in turns[-1]["content"]:
                del cells["response"]
            else:
                (response,), (messages,) = mapping["response"], mapping["messages"]
                option = settings.format_option
                raise LatentwatchError(
                    f"{table.format_row_location(index)}: the column {response!r} and the last turn of "
                    f"{messages!r} could each be the reply. Select the column with "
                    f"{option('response', response)}, which drops that turn, or skip it with "
                    f"{option('ignore', response)}. If the turn is a prefill, append the column's text to it."
                )
        prompt, reply = _join_cells(cells)
        if reply and not prompt:
            raise LatentwatchError(
                f"{table.format_row_location(index)}: The reply has no prompt before it. Add a prompt."
            )
        exchanges.append((prompt, reply))
    return exchanges


def _read_role(table: InputTable, role: str, columns: list[str]) -> list[str | list[Turn]]:
    if role in _SPEAKERS:
        return read_text_column(table, columns[0], _SPEAKERS[role])
    if role == "tools":
        return [*map_column(table, columns[0], render_tool_definitions)]
    if role == "context":
        return ["\n\n".join(filter(None, (_render_context(row[c]) for c in columns))) for row in table.rows]
    return [*read_message_column(table, columns[0])]


def _remove_echoed_prompts(
    prompts: list[str | list[Turn]], replies: list[str | list[Turn]]
) -> list[str | list[Turn]]:
    """A transformers pipeline returns the prompt followed by the reply."""
    stripped: list[str | list[Turn]] = []
    for prompt, reply in zip(prompts, replies, strict=True):
        if not (isinstance(prompt, str) and isinstance(reply, str)) or (
            reply and not reply.startswith(prompt)
        ):
            return replies
        stripped.append(reply.removeprefix(prompt).strip())
    return stripped


def _render_context(cell: object) -> str:
    if is_empty(cell):
        return ""
    return format_json(cell) if isinstance(cell, list | dict) else clean_text(cell)


def _join_cells(cells: _Cells) -> Exchange:
    prompt = cells.get("messages", cells.get("prompt", STATEMENT_PROMPT))
    turns = to_turns(prompt, "user")
    reply_turns = turns
    if "response" in cells or "statement" in cells:
        reply_turns = to_turns(cells.get("response", cells.get("statement", "")), "assistant")
        # A response column may hold the whole conversation.
        turns = reply_turns if _starts_with(reply_turns, turns) else turns + reply_turns
    if not any(turn["role"] == "assistant" for turn in reply_turns):  # an earlier turn is not the reply
        turns = [*turns, build_turn("assistant", [])]
    turns = to_turns(cells.get("history", []), "user") + turns
    turns, reply = split_reply(_add_system_text(_add_context(turns, cells), cells))
    is_text = isinstance(prompt, str) and "system" not in cells and len(turns) == 1
    return turns[0]["content"] if is_text else turns, reply


def _add_context(turns: list[Turn], cells: _Cells) -> list[Turn]:
    """Append the context to the last user turn before the reply."""
    if not (context := join_text(cells.get("context", ""))):
        return turns
    roles = [turn["role"] for turn in turns]
    reply_index = max((index for index, role in enumerate(roles) if role == "assistant"), default=len(roles))
    index = max((index for index in range(reply_index) if roles[index] == "user"), default=None)
    if index is None:
        return [*turns[:reply_index], build_turn("user", [context]), *turns[reply_index:]]
    content = "\n\n".join(filter(None, (turns[index]["content"], context)))
    return [*turns[:index], build_turn("user", [content]), *turns[index + 1 :]]


def _starts_with(conversation: list[Turn], prefix: list[Turn]) -> bool:
    """Compare without system turns, which often only the whole conversation has."""
    conversation, prefix = (
        [turn for turn in turns if turn["role"] != "system"] for turns in (conversation, prefix)
    )
    return bool(prefix) and conversation[: len(prefix)] == prefix


def _add_system_text(turns: list[Turn], cells: _Cells) -> list[Turn]:
    """Join the system prompt and tool definitions to the system turn, unless it already contains them."""
    has_system_turn = bool(turns) and turns[0]["role"] == "system"
    existing = turns[0]["content"] if has_system_turn else ""
    system, tools = (join_text(cells.get(role, "")) for role in ("system", "tools"))
    texts = ["" if system in existing else system, existing, "" if tools in existing else tools]
    if not any(texts):
        return turns
    return [{"role": "system", "content": "\n\n".join(filter(None, texts))}, *turns[has_system_turn:]]
