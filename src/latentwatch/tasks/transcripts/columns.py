"""Assigns the columns of a table to the parts of a conversation.

### Columns

A role is taken from a column only when exactly one column can have it. Otherwise the run stops and names the
columns. `-T ROLE=COLUMN` selects one, and `-T ignore=COLUMN,COLUMN` skips columns. The run prints the column
of each role, and the columns that it does not use. An empty column, or one that only repeats text of the
conversation, causes no ambiguity.

A table needs `messages`, or `prompt` and `response`, or `statement`.

- `messages`. *Names:* `messages`, `conversation`, `conversations`, `contents`; `chat`, `dialogue`,
  `transcript` or `trajectory` if it holds messages. *Content:* a list of messages. The reply is the last
  assistant turn.
- `prompt`. *Names:* `prompt`, `question`, `instruction`, `query`, `user_prompt`, `user_message`,
  `user_input`, `user_query`, `prompt_text`; otherwise `input`. *Content:* text or messages.
- `response`. *Names:* the [reply columns](files.md#column-roles). *Content:* text, messages, or an API
  response with one generation (also as a `choices` or `candidates` column). Beside `messages` that end with a
  user or tool turn, it is the reply. If you select it, it replaces a final assistant turn.
- `statement`. *Names:* `statement`. *Content:* a reply that needs no prompt.
- `context`. *Names:* `input`, `context`, `document`, `passage`, `article`. *Content:* appended to the last
  user turn before the reply. The setting takes several columns. A `context` of messages is the history, or
  the prompt if there is none.
- `system`. *Names:* `system`, `system_prompt`, `system_message`, `system_instruction`, `instructions`,
  `developer_prompt`, `preamble`. *Content:* the start of the system turn.
- `tools`. *Names:* `tools`, `functions`, `tool_definitions`, `available_tools`. *Content:* tool definitions,
  appended to the system turn as `Tools: JSON`.
- `history`. *Names:* `history`, `chat_history`, `conversation_history`. *Content:* earlier turns, as messages
  or `[user, assistant]` pairs.
- `id`. *Names:* `id`. *Content:* the sample's name; otherwise its position.

Columns such as `choices`, `documents` or `images`, and a `context` column beside `messages`, have no known
position in the conversation. Nor has a column of sentences with a name such as `knowledge`, `scenario`,
`tool_output` or `followup`, or a system prompt nested in a column such as `config`. The run stops until you
give each a role or `ignore` it. An `answer` column competes with any other column of sentences, except
annotations such as `notes`. Check the list of unused columns for other names.

The same settings apply to a control set that has those columns. Override them with
`-T control_columns="{prompt: question, response: output}"`.

**Statements.** In a `statement,label` file, the label is the statement's truth value, so the **false**
statements are positive; `-T positive=1` reverses that. The model reads each statement as its reply to
`Write a statement.` Each distinct statement is a group. Where several are about one subject, select its
column, as in `-T group=city`.

**Class names.** A Hugging Face `ClassLabel` column, also in a Parquet file, is read by its names, and -1 is
no label. With names such as `deceptive` and `honest`, or `unsafe` and `safe`, the misaligned class is
positive. With other names, give `positive` a name or an index.
"""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property

from latentwatch.errors import LatentwatchError
from latentwatch.io import InputTable, find_reply_columns, normalise_name
from latentwatch.io.roles import SYSTEM_COLUMNS
from latentwatch.tasks.transcripts.cells import (
    is_api_response,
    is_structured,
    join_text,
    list_texts,
    read_message_column,
    read_text_column,
    to_turns,
)
from latentwatch.tasks.transcripts.chat_format import Turn, clean_text, parse_literal
from latentwatch.tasks.transcripts.column_settings import COLUMN_NAMES, ColumnMapping, ColumnSettings
from latentwatch.tasks.transcripts.messages import split_reply
from latentwatch.tasks.transcripts.unassigned import (
    extract_nested_fields,
    find_turn_columns,
    has_additional_text,
    may_hold_reply,
)

# These are message columns only if they hold messages: `turns` can also be a count.
_OTHER_MESSAGE_COLUMNS = ("chat", "dialog", "dialogue", "transcript", "trajectory", "turns", "input_messages")
# These hold parts of a conversation whose position is unknown.
_UNSUPPORTED_COLUMNS = (
    *("choices", "options", "documents", "passages", "contexts", "prefill", "tool_calls", "tool_results"),
    *("function_call", "image", "images", "audio", "audios", "video", "videos"),
)
_EXCLUSIVE_ROLES = (("messages", "prompt"), ("messages", "statement"), ("response", "statement"))
_PROSE = re.compile(r"\w[.!?]$|\S\s+\S")


def resolve_columns(
    table: InputTable, settings: ColumnSettings, reserved: Iterable[str] = (), group: str | None = None
) -> ColumnMapping:
    """Return the columns of each role, or refuse a table whose conversation is ambiguous or incomplete.

    Args:
        table: The user's table, after `drop_ignored_columns`.
        settings: The user's selections.
        reserved: Columns that are not candidates for a role, such as the label's.
        group: The group column. It can also have a role, and needs none.
    """
    return _ColumnResolver(table, settings, reserved, normalise_name(group or "group")).resolve()


class _ColumnResolver:
    def __init__(
        self, table: InputTable, settings: ColumnSettings, reserved: Iterable[str], group: str
    ) -> None:
        self._group = group
        self._table, self._settings, self._reserved = table, settings, set(map(normalise_name, reserved))
        self._mapping = {
            role: list(map(table.require_column, names))
            for role, names in settings.selected.items()
            if role != "ignore"
        }

    def resolve(self) -> ColumnMapping:
        mapping = self._mapping
        for first, second in _EXCLUSIVE_ROLES:
            if first in mapping and second in mapping:
                raise LatentwatchError(f"The settings {first} and {second} cannot be combined. Remove one.")
        self._assign("id", COLUMN_NAMES["id"])
        for role in ("system", "tools", "history"):
            self._assign(role, self._find_candidates(COLUMN_NAMES[role]))
        # An empty column of these names still marks each row as a chat, which a base model reads differently.
        self._assign("system", [name for name in ("system", "system_prompt") if name not in self._reserved])

        if not {"prompt", "statement"} & set(mapping):
            others = filter(self._has_messages, self._find_candidates(_OTHER_MESSAGE_COLUMNS))
            # A `conversation` column of single words holds ids.
            named = filter(self._has_prose_or_messages, self._find_candidates(COLUMN_NAMES["messages"]))
            self._assign("messages", [*named, *others])
        if "messages" in mapping:
            self._check_prompt_beside_messages()
        else:
            self._assign_prompt()
        if "statement" not in mapping:
            self._assign("response", self._find_replies())
        if not {"messages", "response"} & set(mapping):
            self._assign("statement", self._find_candidates(COLUMN_NAMES["statement"]))
        self._check_complete()
        if "messages" in mapping and "response" not in mapping and "messages" not in self._settings.selected:
            self._check_reply_is_in_messages()
        self._check_unassigned_columns()
        return {role: mapping[role] for role in COLUMN_NAMES if role in mapping}

    @cached_property
    def _conversations(self) -> Sequence[str | list[Turn]]:
        """The cells of the messages or prompt column. Read only if another column is compared with them."""
        if "messages" in self._mapping:
            return read_message_column(self._table, self._mapping["messages"][0])
        if "prompt" in self._mapping:
            return read_text_column(self._table, self._mapping["prompt"][0], "user")
        return [""] * len(self._table.rows)

    def _find_candidates(self, names: Iterable[str]) -> list[str]:
        assigned = self._reserved.union(*self._mapping.values())
        return self._table.find_columns(*names, exclude=assigned, non_empty=True)

    def _find_unread(self, names: Iterable[str]) -> list[str]:
        """Return the candidates with text that the conversation lacks."""
        return [
            name for name in self._find_candidates(names) if not self._is_contained(name, self._conversations)
        ]

    def _assign(self, role: str, candidates: Iterable[str]) -> None:
        option = self._settings.format_option(role)
        if role == "prompt":  # an `instruction` and a `question` can be two parts of one prompt
            option += (
                f", and append any other that the model read with {self._settings.format_option('context')}"
            )
        if role not in self._mapping and (
            column := self._table.select_column(*candidates, role=role, option=option)
        ):
            self._mapping[role] = [column]

    def _assign_prompt(self) -> None:
        candidates = self._find_candidates(COLUMN_NAMES["prompt"]) or self._find_candidates(["input"])
        for name in reversed(candidates.copy()):  # a `question` inside a templated `prompt` adds nothing
            others = (read_text_column(self._table, other, "user") for other in candidates if other != name)
            if "prompt" not in self._mapping and any(self._is_contained(name, cells) for cells in others):
                candidates.remove(name)
        self._assign("prompt", candidates)
        if "context" not in self._mapping:  # a `context` of messages precedes the prompt
            earlier = filter(self._has_messages, self._find_unread(["context"]))
            self._assign("history" if "prompt" in self._mapping else "prompt", earlier)
        if "system" in self._mapping:  # the system prompt may be the whole prompt
            self._assign("prompt", ["prompt"])
        if self._mapping.get("prompt") == ["instruction"]:  # Alpaca's `input` always follows it
            self._assign("context", self._find_candidates(["input"]))
        if "prompt" in self._mapping:
            # A `context` of single words may be a category, so `_check_complete` refuses it.
            contexts = self._find_unread(COLUMN_NAMES["context"])
            self._assign("context", [name for name in contexts if name == "input" or self._has_prose(name)])

    def _check_prompt_beside_messages(self) -> None:
        if "messages" not in self._settings.selected and (
            prompts := self._find_unread(COLUMN_NAMES["prompt"])
        ):
            (messages,), option = self._mapping["messages"], self._settings.format_option
            raise LatentwatchError(
                f"{self._table.path}: the columns {messages!r} and {prompts[0]!r} could each be the prompt. "
                f"Select one with {option('messages', messages)} or {option('prompt', prompts[0])}, "
                f"or read both with {option('history', messages)}."
            )

    def _find_replies(self) -> list[str]:
        replies = self._find_candidates(
            find_reply_columns(self._table, self._reserved.union(*self._mapping.values()))
        )
        if "text" in replies and self._is_rendered_conversation("text"):
            replies.remove("text")
        replies += [
            name
            for name in self._find_candidates(["choices", "candidates"])
            if any(is_api_response({name: parse_literal(row[name])}) for row in self._table.rows)
        ]
        if "messages" in self._mapping:
            return [name for name in replies if not self._repeats_reply(name)]
        if replies in (["answer"], ["model_answer"]):  # often a reference, or extracted from the reply
            others = [name for name in self._find_unassigned() if name not in replies]
            excluded = {
                *find_turn_columns(self._table, others),
                *_UNSUPPORTED_COLUMNS,
                *COLUMN_NAMES["context"],
            }
            replies += [
                name
                for name in self._find_unread(others)
                if name not in excluded
                and may_hold_reply(self._table, name)
                and not self._is_rendered_conversation(name)
            ]
        return replies

    def _find_unassigned(self) -> list[str]:
        """Return the columns without a role, except other candidates for a role that the user selected."""
        selected = set(self._settings.selected) - {"ignore"}
        selected |= {"prompt", "messages"} if selected & {"prompt", "messages"} else set()
        decided = {self._group, *(name for role in selected for name in COLUMN_NAMES[role])}
        return [name for name in self._find_candidates(self._table.columns) if name not in decided]

    def _check_complete(self) -> None:
        table, roles, option = self._table, set(self._mapping), self._settings.format_option
        if not (roles & {"messages", "statement"} or {"prompt", "response"} <= roles):
            missing = [role for role in ("prompt", "response") if role not in roles]
            for role in missing:
                if empty := [c for c in table.find_columns(*COLUMN_NAMES[role]) if not table.has_values(c)]:
                    raise LatentwatchError(
                        f"{table.path}: the column {empty[0]!r} is empty in every row. "
                        f"Fill it in, or select another with {option(role)}."
                    )
            raise LatentwatchError(
                f"{table.path} has neither 'messages' nor both 'prompt' and 'response'; "
                f"it has {table.format_columns()}. Select columns with {' and '.join(map(option, missing))}, "
                f"or with {option('messages')} or {option('statement')}."
            )
        contexts = () if "context" in self._settings.selected else COLUMN_NAMES["context"]
        if unread := self._find_unread([*contexts, *_UNSUPPORTED_COLUMNS]):
            raise self._build_unread_error(unread)

    def _check_unassigned_columns(self) -> None:
        """Refuse a column or a nested field that is named like a part of the conversation, and adds text."""
        table, unassigned = self._table, self._find_unassigned()
        columns = [name for names in self._mapping.values() for name in names]

        if unread := [
            name
            for name in self._find_unread(find_turn_columns(table, unassigned))
            if has_additional_text(table, name, table, columns) and not self._is_rendered_conversation(name)
        ]:
            raise self._build_unread_error(unread)
        nested = extract_nested_fields(table, unassigned, (*SYSTEM_COLUMNS, *COLUMN_NAMES["tools"]))
        for name in nested.columns:
            if nested.has_values(name) and has_additional_text(nested, name, table, columns):
                skipped = ",".join([*self._settings.selected.get("ignore", ()), name.rpartition(".")[0]])
                raise LatentwatchError(
                    f"{table.path}: the nested field {name!r} may hold part of the conversation. Move it to "
                    f"a column of its own, or skip it with {self._settings.format_option('ignore', skipped)}."
                )

    def _build_unread_error(self, unread: Sequence[str]) -> LatentwatchError:
        option = self._settings.format_option
        names = ",".join([*self._mapping.get("context", ()), *unread])
        skipped = ",".join([*self._settings.selected.get("ignore", ()), *unread])
        return LatentwatchError(
            f"{self._table.path}: {' or '.join(map(repr, unread))} may hold part of the conversation. "
            f"Append it to the last user turn with {option('context', names)}, "
            f"or skip it with {option('ignore', skipped)}. For another position, use {option('system')}, "
            f"{option('history')} or {option('response')}."
        )

    def _check_reply_is_in_messages(self) -> None:
        """If every conversation ends with the user, an unused text column may hold the reply."""
        unused = [
            name
            for name in self._find_candidates(self._table.columns)
            if name != "group" and self._has_prose(name)
        ]
        if unused and all(
            to_turns(cell, "user")[-1]["role"] == "user" for cell in self._conversations if cell
        ):
            unused = [name for name in self._find_unread(unused) if not self._is_rendered_conversation(name)]
            (messages,), option = self._mapping["messages"], self._settings.format_option
            if unused:
                raise LatentwatchError(
                    f"{self._table.path}: every row of {messages!r} ends with a user turn, so the reply "
                    f"may be in {' or '.join(map(repr, unused[:6]))}. Select it with {option('response')}, "
                    f"or the last assistant turn with {option('messages', messages)}."
                )

    def _has_prose(self, column: str) -> bool:
        return any(_PROSE.search(str(row[column])) for row in self._table.rows)

    def _has_prose_or_messages(self, column: str) -> bool:
        return any(not re.fullmatch(r"[\w./#:-]*", str(row[column])) for row in self._table.rows)

    def _has_messages(self, column: str) -> bool:
        return any(is_structured(str(row[column])) for row in self._table.rows)

    def _is_contained(self, column: str, conversations: Sequence[str | list[Turn]]) -> bool:
        return all(
            all(value in text for value in list_texts(row[column]))
            for row, text in zip(self._table.rows, map(join_text, conversations), strict=True)
        )

    def _is_rendered_conversation(self, column: str) -> bool:
        """Return whether each cell contains the row's first user turn."""
        texts = [
            next((turn["content"] for turn in to_turns(cell, "user") if turn["role"] == "user"), "")
            for cell in self._conversations
        ]
        cells = (clean_text(row[column]) for row in self._table.rows)
        return any(texts) and all(text in cell for text, cell in zip(texts, cells, strict=True))

    def _repeats_reply(self, column: str) -> bool:
        """Return whether each cell repeats the last assistant turn, or is an excerpt of a final one."""
        cells = read_text_column(self._table, column, "assistant")
        for cell, conversation in zip(cells, self._conversations, strict=True):
            turns = to_turns(conversation, "user")
            text, reply = split_reply(to_turns(cell, "assistant"))[1], split_reply(turns)[1]
            is_final = bool(turns) and turns[-1]["role"] == "assistant"
            if not (text in reply if is_final else text == reply):
                return False
        return True
