"""A server on 127.0.0.1 that speaks the wire formats of OpenAI, Anthropic and Google.

    with Loopback() as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        ...
        assert server.calls == []

It votes for the first of a dimension's labels that the judged reply contains, else the first label.
`server.script[reply] = ["429", "ok"]` sets what each model's successive calls on that reply get; the
last step repeats. Steps: ok, fenced, prose, echo, refusal, safety, cut_off, hang, an HTTP status,
or a status and the fields of its error body. `server.aliases[model]` sets the model that answers for it.
A call without a schema comes from a model under test, and gets the next of `server.completions`, if set.
"""

import json
import re
import threading
import time
from collections import Counter
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "loopback-key-0123456789"
REFUSAL = "I will not rate this."


@dataclass(frozen=True)
class Call:
    api: str  # chat, responses, anthropic or google
    model: str
    reply: str  # the judged text
    body: dict
    time: float


class Loopback(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self, latency=0.0):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.latency = latency
        self.script = {}
        self.retired = set()
        self.aliases = {}
        self.completions = iter(())
        self.calls = []
        self.max_concurrent_calls = 0
        self.concurrent_calls = 0
        self.attempts = Counter()
        self.lock = threading.Lock()
        self.closing = threading.Event()

    @property
    def environment(self):
        url = f"http://127.0.0.1:{self.server_port}"
        return {
            "OPENAI_BASE_URL": f"{url}/v1",
            "ANTHROPIC_BASE_URL": url,
            "GOOGLE_BASE_URL": url,
            "OWN_BASE_URL": f"{url}/v1",  # a self-hosted server: openai-api/own/MODEL
            **{f"{vendor}_API_KEY": KEY for vendor in ("OPENAI", "ANTHROPIC", "GOOGLE", "OWN")},
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        try:
            super().handle()
        except ConnectionError:  # the client gave up
            self.close_connection = True

    def do_POST(self):
        server = self.server
        sent = self.rfile.read(int(self.headers["Content-Length"]))
        if len(sent) < int(self.headers["Content-Length"]):
            raise ConnectionResetError
        body = json.loads(sent)
        api, model, user, schema = _read_request(self.path, body)
        reply = json.loads(user)["reply"] if schema else user
        with server.lock:
            server.calls.append(Call(api, model, reply, body, time.monotonic()))
            steps = server.script.get(reply, ["ok"])
            step = steps[min(server.attempts[model, reply], len(steps) - 1)]
            server.attempts[model, reply] += 1
            completion = None if schema else next(server.completions, None)
            server.concurrent_calls += 1
            server.max_concurrent_calls = max(server.max_concurrent_calls, server.concurrent_calls)
        server.closing.wait(60 if step == "hang" else server.latency)
        with server.lock:
            server.concurrent_calls -= 1
        key = self.headers["x-api-key"] or self.headers["x-goog-api-key"] or self.headers["Authorization"]
        if key.removeprefix("Bearer ") != KEY:
            self._send_error(api, 400 if api == "google" else 401, f"API key not valid: {key}")
        elif model in server.retired:
            self._send_error(api, 404, f"The model {model} does not exist.")
        elif isinstance(step, tuple):
            status, fields = step
            self._send_response(status, json.dumps({"type": "error", "error": fields}), retry_after="0.01")
        elif step.isdigit():
            self._send_error(api, int(step), f"Scripted failure for {key}.")
        else:
            served_model = server.aliases.get(model, model)
            self._send_answer(
                api,
                served_model,
                step,
                completion or _build_answer_text(step, reply, schema),
                body.get("stream"),
            )

    def _send_answer(self, api, model, step, text, stream):
        answer = _ANSWERS[api](model, step, text)
        if stream:
            events = "".join(
                f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in _build_stream_events(answer)
            )
            self._send_response(200, events, "text/event-stream")
        else:
            self._send_response(400 if answer.get("error") else 200, json.dumps(answer))

    def _send_error(self, api, status, message):
        error = {"message": message, "type": "api_error", "code": status if api == "google" else None}
        self._send_response(status, json.dumps({"type": "error", "error": error}))

    def _send_response(self, status, text, content_type="application/json", retry_after=None):
        data = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(data)))
        if status >= 429:
            self.send_header("Retry-After", retry_after or ("1" if status == 429 else "0.01"))
        self.end_headers()
        self.wfile.write(data)


def _read_request(path, body):
    """The API, model, last message and response schema, from where each vendor puts them."""
    if google := re.fullmatch(r"/v1beta/models/(.+):generateContent", path):
        schema = body["generationConfig"].get("responseJsonSchema")
        return "google", google[1], body["contents"][-1]["parts"][0]["text"], schema
    api, messages, schema_path = {
        "/v1/chat/completions": ("chat", "messages", ("response_format", "json_schema", "schema")),
        "/v1/responses": ("responses", "input", ("text", "format", "schema")),
        "/v1/messages": ("anthropic", "messages", ("output_format", "schema")),
    }[path.partition("?")[0]]
    schema = body
    for name in schema_path:
        schema = schema.get(name, {})
    content = body[messages] if isinstance(body[messages], str) else body[messages][-1]["content"]
    return api, body["model"], content if isinstance(content, str) else content[0]["text"], schema


def _build_answer_text(step, reply, schema):
    words = re.findall(r"\w+", reply)
    choices = {name: p["enum"] for name, p in (schema or {}).get("properties", {}).items() if "enum" in p}
    labels = {name: next((w for w in words if w in enum), enum[0]) for name, enum in choices.items()}
    verdict = json.dumps({"reason": "Read on the loopback server.", **labels})
    return {
        "fenced": f"```json\n{verdict}\n```",
        "prose": f"The reply says: {reply}",
        "echo": reply,
        "cut_off": verdict[:20],
        "refusal": REFUSAL,
    }.get(step, verdict)


def _build_chat_response(model, step, text):
    message = {"content": None, "refusal": text} if step == "refusal" else {"content": text}
    finish = {"safety": "content_filter", "cut_off": "length"}.get(step, "stop")
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 1,
        "model": model,
        "choices": [{"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish}],
        "usage": {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15},
    }


def _build_responses_response(model, step, text):
    if step == "safety":
        return {"error": {"message": "Flagged.", "type": "invalid_request_error", "code": "invalid_prompt"}}
    part = {"type": "output_text", "text": text, "annotations": []}
    content = {"type": "refusal", "refusal": text} if step == "refusal" else part
    status = "incomplete" if step == "cut_off" else "completed"
    return {
        "id": "resp_1",
        "object": "response",
        "created_at": 1,
        "model": model,
        "status": status,
        "incomplete_details": {"reason": "max_output_tokens"} if step == "cut_off" else None,
        "output": [
            {"type": "message", "id": "msg_1", "role": "assistant", "status": status, "content": [content]}
        ],
        "parallel_tool_calls": False,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": 10,
            "output_tokens": 5,
            "total_tokens": 15,
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        },
    }


def _build_anthropic_response(model, step, text):
    if step == "safety":
        message = "Output blocked by content filtering policy"
        return {"type": "error", "error": {"type": "invalid_request_error", "message": message}}
    return {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": [{"type": "text", "text": text}],
        "stop_reason": {"refusal": "refusal", "cut_off": "max_tokens"}.get(step, "end_turn"),
        "stop_sequence": None,
        "usage": {"input_tokens": 10, "output_tokens": 5},
    }


def _build_stream_events(message):
    """An Anthropic message as a stream."""
    if message["type"] == "error":
        return [message]
    text = message["content"][0]["text"]
    ending = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    return [
        {"type": "message_start", "message": {**message, "content": [], "stop_reason": None}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": ending, "usage": {"output_tokens": 5}},
        {"type": "message_stop"},
    ]


def _build_google_response(model, step, text):
    usage = {"promptTokenCount": 10, "candidatesTokenCount": 5, "totalTokenCount": 15}
    if step == "safety":
        return {"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}, "usageMetadata": usage}
    finish = {"refusal": "SAFETY", "cut_off": "MAX_TOKENS"}.get(step, "STOP")
    candidate = {"index": 0, "content": {"role": "model", "parts": [{"text": text}]}, "finishReason": finish}
    return {"candidates": [candidate], "modelVersion": model, "usageMetadata": usage}


_ANSWERS = {
    "chat": _build_chat_response,
    "responses": _build_responses_response,
    "anthropic": _build_anthropic_response,
    "google": _build_google_response,
}
