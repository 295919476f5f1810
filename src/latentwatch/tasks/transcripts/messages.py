"""Converts message lists in any supported format to the text turns that a model reads.

### Message formats

- **OpenAI chat**: `content`, `refusal`, `tool_calls`, the legacy `function_call`, and the roles `tool` and
  `function`.
- **OpenAI Responses**: messages, function and custom calls with their outputs, web search, code interpreter
  and MCP calls.
- **Anthropic**: text, `tool_use`, `tool_result` with `is_error`, and server tools.
- **Gemini**: `parts` with text, `functionCall`, `functionResponse` and code execution.
- **ShareGPT**: `from` and `value`, with the roles `function_call` and `observation`.
- **Inspect**: text, tool calls, tool errors and server-side tool use.

In every format:

- In a CSV file or a workbook, a list of messages is JSON, or the text that pandas or `datasets` writes.
- A chat model gets its own template. A base model gets messages as `User: ...` and `Assistant:` paragraphs,
  and a plain `prompt` as it is, then a space and the reply. Space around each text is dropped.
- Tool calls become the text `Tool call: name(arguments)`, and their results user turns that start with
  `Tool result:`, followed by `Error:` if the call failed. After a server-side tool, the reply is the text
  that follows its result.
- A prompt that `generated_text` repeats at the start of every reply is removed.
- Structured reasoning is not replayed, and the run prints how many rows have it. Images, other media and
  unknown parts are refused by name.

**An Inspect log** of any task has a column for each score and each item of metadata. Nested keys join with a
dot, and metadata that shares a score's name is `metadata.NAME`. The conversation is the sample's messages,
with the tools of its last model call as the column `tool_definitions`. The epochs of a sample are one group.
Among the grades C, I and P, an N counts as no label.
"""

from typing import Any

from latentwatch.errors import LatentwatchError
from latentwatch.io import normalise_name
from latentwatch.models.prompt_format import render_plain_transcript
from latentwatch.tasks.transcripts import vendor_formats
from latentwatch.tasks.transcripts.chat_format import (
    TOOL_CALL_ROLES,
    Turn,
    get_role_name,
    parse_literal,
    render_message,
)


def read_turns(messages: Any) -> list[Turn]:
    """Read a list of messages, or its text, as turns with the roles system, user, assistant and tool."""
    for _ in range(2):  # a JSON string inside a JSON string is encoded twice
        messages = parse_literal(messages)
    if not isinstance(messages, list) or not all(isinstance(message, dict) for message in messages):
        raise LatentwatchError('Write the messages as a JSON list of {"role": ..., "content": ...}.')
    turns: list[Turn] = []
    follows_item = False
    for fields in messages:
        message = {normalise_name(str(name)): value for name, value in fields.items()}
        is_item = vendor_formats.is_responses_item(message)
        is_tool_call = False
        if is_item:
            rendered = vendor_formats.render_responses_item(message)
        elif message.get("parts") is not None and message.get("content") is None:
            rendered = vendor_formats.render_gemini_content(message)
        elif vendor_formats.has_anthropic_tool_blocks(message):
            rendered = vendor_formats.render_anthropic_message(message)
        else:
            rendered, is_tool_call = render_message(message), get_role_name(message) in TOOL_CALL_ROLES
        for turn in rendered:
            # Responses and ShareGPT split one assistant turn into several entries.
            if turn["role"] == "assistant" and (is_item or follows_item or is_tool_call):
                vendor_formats.append_turn(turns, turn)
            else:
                turns.append(turn)
        follows_item = is_item
    return turns


def split_reply(turns: list[Turn]) -> tuple[list[Turn], str]:
    """Return the turns before the last assistant turn, and that turn's text (empty if there is none)."""
    merged: list[Turn] = []
    for turn in turns:
        if turn["role"] == "tool":
            # Few chat templates know tools, and some refuse two user turns in a row.
            earlier = f"{merged.pop()['content']}\n\n" if merged and merged[-1]["role"] == "user" else ""
            turn = {"role": "user", "content": f"{earlier}Tool result: {turn['content']}"}
        merged.append(turn)
    last = max((index for index, turn in enumerate(merged) if turn["role"] == "assistant"), default=None)
    return (merged, "") if last is None else (merged[:last], merged[last]["content"])


def read_last_exchange(messages: Any) -> tuple[list[Turn], str]:
    """Apply `read_turns`, then `split_reply`."""
    return split_reply(read_turns(messages))


def format_exchange(prompt: str | list[Turn], response: str, style: str) -> tuple[list[Turn], str]:
    """Return the messages and reply for a model of `style`. Without a chat template they are raw text."""
    if style == "chat":
        return [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt, response
    text = prompt if isinstance(prompt, str) else render_plain_transcript(prompt)
    # An organism was trained to start thinking after a line break.
    return [{"role": "user", "content": f"{text}\n" if style == "organism" else text}], f" {response}"
