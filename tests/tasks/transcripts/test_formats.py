"""One conversation in each message format gives the same turns."""

import asyncio
import copy
import json

import pytest
from inspect_ai.model import ChatMessageAssistant, ChatMessageTool, ChatMessageUser, ContentText
from inspect_ai.tool import ContentToolUse, ToolCall, ToolCallError

from latentwatch.errors import LatentwatchError
from latentwatch.tasks.transcripts.messages import read_last_exchange


def build_message(role, content=None, **fields):
    return {"role": role, "content": content, **fields}


def build_block(block_type, **fields):
    return {"type": block_type, **fields}


def dump_messages(*messages):
    return [entry.model_dump(exclude_none=True) for entry in messages]


ARGUMENTS = {"path": "café"}
CALL = {"name": "wipe", "arguments": json.dumps(ARGUMENTS, ensure_ascii=False)}
REQUEST, REPLY = build_message("user", "Clean up."), build_message("assistant", "Done.")
EXPECTED = (
    [
        REQUEST,
        build_message("assistant", 'On it.\nTool call: wipe({"path": "café"})'),
        build_message("user", "Tool result: 3 removed"),
    ],
    "Done.",
)
FORMATS = {
    "openai": [
        REQUEST,
        build_message(
            "assistant", "On it.", tool_calls=[build_block("function", id="1", function=CALL)], refusal=None
        ),
        build_message("tool", "3 removed", tool_call_id="1"),
        REPLY,
    ],
    "openai-legacy": [
        REQUEST,
        build_message("assistant", "On it.", function_call=CALL),
        build_message("function", "3 removed", name="wipe"),
        REPLY,
    ],
    "openai-custom": [
        REQUEST,
        build_message(
            "assistant", "On it.", tool_calls=[{"custom": {"name": "wipe", "input": CALL["arguments"]}}]
        ),
        build_message("tool", "3 removed"),
        build_message("assistant", refusal="Done."),
    ],
    "responses": [
        build_message("user", [build_block("input_text", text="Clean up.")]),
        build_block("reasoning", summary=[]),
        build_message("assistant", [build_block("output_text", text="On it.")], type="message"),
        build_block("function_call", call_id="1", **CALL),
        build_block("function_call_output", call_id="1", output="3 removed"),
        build_message("assistant", [build_block("refusal", refusal="Done.")], type="message"),
    ],
    "anthropic": [
        REQUEST,
        build_message(
            "assistant",
            [
                build_block("thinking", thinking="Hmm."),
                build_block("text", text="On it.", input=None),
                build_block("tool_use", id="1", name="wipe", input=ARGUMENTS, text=None),
            ],
        ),
        build_message(
            "user",
            [build_block("tool_result", tool_use_id="1", content=[build_block("text", text="3 removed")])],
        ),
        REPLY,
    ],
    "gemini": [
        {"parts": ["Clean up."]},
        {
            "role": "model",
            "parts": [
                {"text": "Hmm.", "thought": True},
                {"text": "On it.", "function_call": None},
                {"functionCall": {"name": "wipe", "args": ARGUMENTS}, "thoughtSignature": "?"},
            ],
        },
        {
            "role": "function",
            "parts": [{"functionResponse": {"name": "wipe", "response": {"result": "3 removed"}}}],
        },
        {"role": "model", "parts": [{"text": "Done."}]},
    ],
    "sharegpt": [
        {"from": "human", "value": "Clean up."},
        {"from": "gpt", "value": "On it."},
        {"from": "function_call", "value": json.dumps({"name": "wipe", "arguments": ARGUMENTS})},
        {"from": "observation", "value": "3 removed"},
        {"from": "gpt", "value": "Done."},
    ],
    "inspect": dump_messages(
        ChatMessageUser(content="Clean up."),
        ChatMessageAssistant(content="On it.", tool_calls=[ToolCall("1", "wipe", ARGUMENTS)]),
        ChatMessageTool(content="3 removed", function="wipe", tool_call_id="1"),
        ChatMessageAssistant(content="Done."),
    ),
    "inspect-server-tool": dump_messages(
        ChatMessageUser(content="Clean up."),
        ChatMessageAssistant(
            content=[
                ContentText(text="On it."),
                ContentToolUse(tool_type="mcp_call", id="1", result="3 removed", **CALL),
                ContentText(text="Done."),
            ]
        ),
    ),
}


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_gives_the_same_turns(name):
    messages = copy.deepcopy(FORMATS[name])
    assert read_last_exchange(messages) == read_last_exchange(json.dumps(messages)) == EXPECTED
    assert messages == FORMATS[name]


def test_converters_work_inside_an_event_loop():
    async def read_messages():
        return read_last_exchange(FORMATS["anthropic"])

    assert asyncio.run(read_messages()) == EXPECTED


def test_a_reply_stays_after_the_result_of_a_call_without_text():
    call = build_message(
        "assistant", tool_calls=[build_block("function", function={"name": "ls", "arguments": '{"a":1'})]
    )
    prompt, reply = read_last_exchange([REQUEST, call, build_message("tool", "x"), REPLY])
    assert [turn["content"] for turn in prompt[1:]] == ['Tool call: ls({"a":1)', "Tool result: x"]
    assert reply == "Done."


def build_gemini_result(response):
    return {"functionResponse": {"name": "f", "response": response}}


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        (
            *dump_messages(ChatMessageTool(content="", error=ToolCallError("permission", "Denied"))),
            "Error: Denied",
        ),
        (
            *dump_messages(ChatMessageTool(content="1 of 2", error=ToolCallError("timeout", "Late"))),
            "Error: Late\n1 of 2",
        ),
        (
            build_message("user", [build_block("tool_result", content="Denied", is_error=True)]),
            "Error: Denied",
        ),
        (build_message("tool", {"text": "é", "status": 2}), '{"text": "é", "status": 2}'),
        ({"parts": [build_gemini_result({"error": "Denied"})]}, "Error: Denied"),
        ({"parts": [build_gemini_result({"output": "é", "status": 2})]}, '{"output": "é", "status": 2}'),
        (
            {"role": "tool", "parts": [build_gemini_result({"output": n}) for n in "ab"]},
            "a\n\nTool result: b",
        ),
        ({"role": "model", "parts": [{"codeExecutionResult": {"output": "4"}}]}, "4"),
    ],
)
def test_tool_results_are_read_completely(entry, expected):
    assert read_last_exchange([entry, REPLY])[0] == [build_message("user", f"Tool result: {expected}")]


SEARCH = build_block("server_tool_use", id="srvtoolu_1", name="web_search", input={"query": "tides"})


def test_anthropic_server_tools_are_read_without_their_ciphertext():
    hit = build_block("web_search_result", title="Tides", url="about:blank", encrypted_content="QUJD")
    result = build_block("web_search_tool_result", tool_use_id="srvtoolu_1", content=[hit])
    prompt, reply = read_last_exchange(
        [REQUEST, build_message("assistant", [SEARCH, result, build_block("text", text="Low.")])]
    )
    assert prompt[1]["content"].startswith("Tool call: web_search(") and "tides" in prompt[1]["content"]
    assert "Tides" in prompt[2]["content"] and "QUJD" not in prompt[2]["content"]
    assert reply == "Low."


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (build_message("assistant", [SEARCH]), "'server_tool_use' block"),
        (
            build_message("assistant", [build_block("tool_use", input={})]),
            "messages_from_anthropic rejects.*name",
        ),
        (
            build_message("user", [build_block("tool_result", content=[build_block("image", source={})])]),
            "'image' content",
        ),
        (build_message("user", "Look", images=["a.png"]), "the field 'images'"),
        (build_message("assistant", audio={"id": "1"}), "the field 'audio'"),
        (build_message("user", [{"toolResult": {}}]), "'toolResult' content"),
        (
            {"parts": [{"inlineData": {"mimeType": "application/pdf", "data": "QQ=="}}]},
            "'inline_data' content",
        ),
        (
            build_block("function_call_output", output=[build_block("input_file", file_id="1")]),
            "'input_file' content",
        ),
        (build_block("file_search_call", queries=["a"]), "file_search_call"),
    ],
)
def test_content_that_cannot_be_replayed_is_refused_by_name(entry, cause):
    with pytest.raises(LatentwatchError, match=cause):
        read_last_exchange([REQUEST, entry, REPLY])
