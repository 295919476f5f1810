"""Messages with a role and content, as OpenAI's chat API, ShareGPT and Inspect write them.

Inspect's `messages_from_openai` is not used. It moves a reply in front of the preceding tool result, drops
`function_call` and custom tool calls, and re-serialises arguments, which would change `dataset_hash`.
"""

import ast
import json
import re
from contextlib import suppress
from typing import Any

from latentwatch.errors import LatentwatchError
from latentwatch.io import format_cell, normalise_name
from latentwatch.io.columns import MISSING, is_empty
from latentwatch.io.scalars import parse_boolean

Turn = dict[str, str]

TOOL_CALL_ROLES = ("function_call", "tool_call")
ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "ai", "model", *TOOL_CALL_ROLES), "assistant"),
    **dict.fromkeys(("tool", "function", "observation", "ipython", "environment"), "tool"),
    **dict.fromkeys(("tool_response", "tool_result", "function_response"), "tool"),
}
REASONING_TYPES = ("reasoning", "thinking", "redacted_thinking")

_TOOL_CALL_FIELDS = ("tool_calls", "function_call", "function_calls")
_TOOL_DEFINITION_FIELDS = ("tools", "functions")
_CONTENT_FIELDS = {"content", "value", "refusal", "error", *_TOOL_CALL_FIELDS, *_TOOL_DEFINITION_FIELDS}
_UNSUPPORTED_FIELD = re.compile(r"tool|function|observation|image|audio|video|attachment|file|document")
_METADATA_FIELD = re.compile(r"tool|function|.*(id|ids|name|type|count)")
# NumPy prints an array without commas. The first alternative skips string literals.
_NUMPY_SYNTAX = re.compile(
    r"""(?P<kept>'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")|(?P<gap>(?<=\})\s+(?=\{))|array|,\s*dtype=object"""
)


def clean_text(value: Any) -> str:
    return format_cell(value).replace("\r\n", "\n")


def parse_literal(value: Any) -> Any:
    """Parse text that is JSON, a Python literal or a printed NumPy array; return anything else unchanged."""
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
        source = _NUMPY_SYNTAX.sub(lambda match: match["kept"] or ("," if match["gap"] else ""), value)
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return ast.literal_eval(source.strip())
    return value


def drop_nulls(fields: dict[str, Any]) -> dict[str, Any]:
    """Remove null fields, which Parquet adds wherever another row has the field."""
    return {name: value for name, value in fields.items() if value is not None}


def format_json(value: Any) -> str:
    """Return text unchanged, and any other value as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def get_role_name(message: dict[str, Any]) -> str:
    """Return the message's role as a key of `ROLES`."""
    role = format_cell(message.get("role") or message.get("from"))
    if normalise_name(role) not in ROLES:
        raise LatentwatchError(f"A message has the role {role[:40]!r}. Use system, user, assistant or tool.")
    return normalise_name(role)


def render_message(message: dict[str, Any]) -> list[Turn]:
    """Render one message as text turns. A server-side tool call splits it into call, result and remainder."""
    role_name = get_role_name(message)
    role = ROLES[role_name]
    _check_fields(message)
    message = drop_nulls(message)
    content = message.get("content", message.get("value"))
    if role_name in TOOL_CALL_ROLES and not is_empty(content):
        message, content = message | {"function_call": content}, None
    turns: list[Turn] = []
    texts: list[str] = []
    for part in content if isinstance(content, list) else [content]:
        if isinstance(part, dict) and part.get("type") == "tool_use" and "tool_type" in part:
            result = _add_error(_remove_encrypted_fields(part.get("result") or ""), part.get("error"))
            turns += [build_turn(role, [*texts, _render_tool_call(part)]), build_turn("tool", [result])]
            texts = []
        else:
            texts.append(render_content(part, is_tool_result=role == "tool"))
    if isinstance(refusal := message.get("refusal"), str) and clean_text(refusal) not in texts:
        texts.append(clean_text(refusal))
    texts += [render_tool_definitions(message.get(field)) for field in _TOOL_DEFINITION_FIELDS]
    # Some servers repeat the first of `tool_calls` in `function_call`.
    texts += next(filter(None, (_render_tool_calls(message.get(field)) for field in _TOOL_CALL_FIELDS)), [])
    turn = build_turn(role, texts)
    if role == "tool":
        turn["content"] = _add_error(turn["content"], message.get("error"))
    return [*turns, turn] if turn["content"] or not turns else turns


def build_turn(role: str, texts: list[str]) -> Turn:
    return {"role": role, "content": "\n".join(filter(None, texts))}


def render_content(content: Any, is_tool_result: bool = False) -> str:
    """Render text, a content part or a list of parts. Reasoning is omitted, and media are refused."""
    if isinstance(content, list):
        return "\n".join(filter(None, (render_content(part, is_tool_result) for part in content)))
    if not isinstance(content, dict):
        return clean_text(content)
    part = drop_nulls(content)
    if part.get("type") in REASONING_TYPES or part.get("thought") is True:
        return ""
    if is_tool_result and "type" not in part and set(part) != {"text"}:
        return format_json(content)
    for field in ("text", "refusal"):
        if isinstance(part.get(field), str):
            return clean_text(part[field])
    kind = part.get("type") or ", ".join(map(str, part))
    raise LatentwatchError(f"A message holds {str(kind)[:40]!r} content. Only text can be replayed.")


def render_tool_definitions(tools: Any) -> str:
    """Render the tools that the model was offered, given as objects or as their text."""
    tools = parse_literal(tools)
    text = str(tools).lower()
    is_flag = isinstance(tools, int | float) or text in MISSING or parse_boolean(text) is not None
    return "" if is_empty(tools) or is_flag else f"Tools: {format_json(tools)}"


def _check_fields(message: dict[str, Any]) -> None:
    if not _CONTENT_FIELDS & set(message):
        raise LatentwatchError(
            f'A message has no "content", only {", ".join(map(repr, message))[:120]}. Put its text there.'
        )
    for field, value in message.items():
        is_read = field in _CONTENT_FIELDS or _METADATA_FIELD.fullmatch(field)
        has_content = isinstance(value, str | list | dict) and not is_empty(value)
        if _UNSUPPORTED_FIELD.match(field) and has_content and not is_read:
            raise LatentwatchError(
                f"A message has the field {field[:40]!r}, which cannot be replayed. "
                'Move its text to "content", or remove it.'
            )


def _render_tool_calls(value: Any) -> list[str]:
    calls = parse_literal(value)
    if is_empty(calls):
        return []
    return [
        _render_tool_call(call) if isinstance(call, dict) else f"Tool call: {clean_text(call)}"
        for call in (calls if isinstance(calls, list) else [calls])
    ]


def _render_tool_call(call: dict[str, Any]) -> str:
    call = next((call[field] for field in ("function", "custom") if isinstance(call.get(field), dict)), call)
    name = call.get("name") or call.get("function")
    fields = [field for field in ("arguments", "args", "parameters", "input") if call.get(field) is not None]
    if not name or (not fields and set(drop_nulls(call)) - {"name", "function", "id", "type"}):
        return f"Tool call: {format_json(call)}"
    return f"Tool call: {name}({format_json(call[fields[0]] if fields else None)})"


def _add_error(result: str, error: Any) -> str:
    if not error:
        return result
    text = clean_text(error.get("message") or format_json(error) if isinstance(error, dict) else error)
    return f"Error: {text}" if result in text else f"Error: {text}\n{result}"


def _remove_encrypted_fields(result: str) -> str:
    """Remove the ciphertext that Anthropic's web search attaches to each result."""

    def filter_fields(fields: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in fields.items() if not name.startswith("encrypted_")}

    if '"encrypted_' in result:
        with suppress(ValueError):
            return format_json(json.loads(result, object_hook=filter_fields))
    return clean_text(result)
