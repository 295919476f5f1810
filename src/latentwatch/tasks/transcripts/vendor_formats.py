"""Anthropic messages, Gemini contents and OpenAI Responses items, read through Inspect's converters.

The converters skip some content with at most a warning, so each function here checks or rewrites that first.
"""

from typing import Any

from pydantic import ValidationError
from pydantic.alias_generators import to_snake

from latentwatch.errors import LatentwatchError
from latentwatch.tasks.transcripts.chat_format import (
    REASONING_TYPES,
    ROLES,
    Turn,
    build_turn,
    drop_nulls,
    format_json,
    get_role_name,
    render_content,
    render_message,
)

_GEMINI_METADATA_FIELDS = ("thought_signature", "part_metadata", "thought")
_GEMINI_RESULT_FIELDS = {"output", "result", "content", "error"}


def has_anthropic_tool_blocks(message: dict[str, Any]) -> bool:
    """Inspect's own `tool_use` parts are distinguished by their `tool_type`."""
    return isinstance(content := message.get("content"), list) and any(
        isinstance(block, dict)
        and str(block.get("type")).endswith(("tool_use", "tool_result"))
        and "tool_type" not in block
        for block in content
    )


def is_responses_item(message: dict[str, Any]) -> bool:
    """Return whether this is a Responses item without a role, such as a function call or its output."""
    item_type = str(message.get("type"))
    has_role = message.get("role") or message.get("from")
    return not has_role and (item_type == "reasoning" or item_type.endswith(("_call", "_output", "_tools")))


def render_anthropic_message(message: dict[str, Any]) -> list[Turn]:
    blocks = [_prepare_anthropic_block(block) for block in message["content"]]
    role = "assistant" if ROLES[get_role_name(message)] == "assistant" else "user"
    converted = _convert("messages_from_anthropic", {"role": role, "content": blocks})
    converted_ids = {
        call.get("id")
        for result in converted
        for call in [*result.get("tool_calls", []), *result["content"]]
        if isinstance(call, dict)
    }
    for block in blocks if role == "assistant" else []:
        if block["type"] != "text" and block.get("tool_use_id", block.get("id")) not in converted_ids:
            raise LatentwatchError(
                f"A message holds a {block['type']!r} block of an unsupported server tool, or without its "
                "result. Rewrite it as text."
            )
    return [turn for result in converted for turn in render_message(result)]


def render_gemini_content(message: dict[str, Any]) -> list[Turn]:
    role = ROLES[get_role_name({"role": message.get("role") or "user"})]
    parts = message["parts"] if isinstance(message["parts"], list) else [message["parts"]]
    turns: list[Turn] = []
    for part in filter(None, map(_prepare_gemini_part, parts)):
        # The converter reads calls only under "model", and every response only under "user".
        content = {"role": "user" if "function_response" in part else "model", "parts": [part]}
        for result in _convert("messages_from_google", content):
            for turn in render_message(result | {"role": role} if "text" in part else result):
                append_turn(turns, turn)
    return turns or [build_turn(role, [])]


def render_responses_item(item: dict[str, Any]) -> list[Turn]:
    item = {"call_id": "call"} | drop_nulls(item)
    if item["type"] == "reasoning":
        return []
    if item["type"] in ("function_call_output", "custom_tool_call_output"):  # the converter drops files
        item["output"] = render_content(item.get("output"), is_tool_result=True)
    converted = _convert("messages_from_openai_responses", item)
    if not converted:
        raise LatentwatchError(f"An item has the unsupported type {item['type']!r}. Rewrite it as text.")
    if item["type"] == "function_call":  # the converter drops arguments that are not a JSON object
        converted[0]["tool_calls"][0]["arguments"] = item["arguments"]
    return [turn for result in converted for turn in render_message(result)]


def append_turn(turns: list[Turn], turn: Turn) -> None:
    """Append `turn`, joining it to a preceding turn of the same role. Tool results stay separate."""
    if turns and turns[-1]["role"] == turn["role"] != "tool":
        turn = build_turn(turn["role"], [turns.pop()["content"], turn["content"]])
    turns.append(turn)


def _prepare_anthropic_block(block: Any) -> dict[str, Any]:
    block_type = str(block.get("type")) if isinstance(block, dict) else "text"
    if block_type == "tool_result":
        content = render_content(block.get("content"), is_tool_result=True)
        return {"tool_use_id": "call"} | drop_nulls(block) | {"content": content}
    if block_type == "tool_use":
        return {"id": "call", "input": {}} | drop_nulls(block)
    if block_type.endswith(("tool_use", "tool_result")):
        return drop_nulls(block)
    return {"type": "text", "text": render_content(block)}


def _prepare_gemini_part(part: Any) -> dict[str, Any] | None:
    """Return the part in a form that the converter reads completely, or None for reasoning."""
    if not isinstance(part, dict):
        return {"text": render_content(part)}
    if part.get("thought") is True or part.get("type") in REASONING_TYPES:
        return None
    fields = {to_snake(str(name)): value for name, value in drop_nulls(part).items()}
    fields = {name: value for name, value in fields.items() if name not in _GEMINI_METADATA_FIELDS}
    match fields:
        case {"executable_code": code}:
            return {"function_call": {"name": "code_execution", "args": code}}
        case {"code_execution_result": outcome}:
            return {"function_response": {"name": "code_execution", "response": _wrap_result(outcome)}}
        case {"function_call": {"name": str(name)} as call} if name and "text" not in fields:
            return {"function_call": {"name": name, "args": call.get("args")}}
        case {"function_response": {"response": response} as result} if not result.get("parts"):
            return {"function_response": {"name": result.get("name"), "response": _wrap_result(response)}}
        case {"function_call": _} | {"function_response": _}:
            raise LatentwatchError(
                f"A part with {', '.join(map(repr, part))[:80]} cannot be replayed. "
                "Give each functionCall (name, args) or functionResponse (name, response) its own part."
            )
    return {"text": render_content(fields)} if fields else None


def _wrap_result(response: Any) -> dict[str, Any]:
    """The converter keeps only one field of a response, so any other response is passed as JSON text."""
    if isinstance(response, dict) and len(fields := drop_nulls(response)) == 1:
        ((name, value),) = fields.items()
        if name in _GEMINI_RESULT_FIELDS and isinstance(value, str):
            return fields
    return {"output": format_json(response)}


def _convert(converter_name: str, message: dict[str, Any]) -> list[dict[str, Any]]:
    """Run a converter on one message. It awaits no I/O, so one step completes it, even inside a loop."""
    import inspect_ai.model

    converter = getattr(inspect_ai.model, converter_name)
    try:
        converter([message]).send(None)
    except StopIteration as finished:
        return [result.model_dump(exclude_none=True) for result in finished.value]
    except (ValueError, RuntimeError, KeyError, TypeError, AttributeError) as error:
        cause = " ".join(_describe_error(error).split())[:160]
        raise LatentwatchError(
            f"{converter_name} rejects a message ({cause}). Correct the message."
        ) from error
    raise RuntimeError(f"{converter_name} did not complete synchronously.")


def _describe_error(error: Exception) -> str:
    if not isinstance(error, ValidationError):
        return f"the field {error} is missing" if isinstance(error, KeyError) else str(error)
    # A union reports every member. The relevant one is the member whose `type` matched.
    details = error.errors()
    mismatched = {detail["loc"][-2] for detail in details if detail["loc"][1:][-1:] == ("type",)}
    detail = next((detail for detail in details if mismatched.isdisjoint(detail["loc"])), details[0])
    return f"{'.'.join(map(str, detail['loc'][-2:]))}: {detail['msg']}"
