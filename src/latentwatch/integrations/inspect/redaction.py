"""Keeps API keys out of messages and logs. A server may quote the key in its error."""

import logging
import os
import re
from contextlib import AbstractContextManager
from typing import Any
from urllib.parse import quote

from inspect_ai.event import ModelEvent
from inspect_ai.model import Model, ModelOutput

from latentwatch.integrations.inspect.internals import edit_model_events

# This logger writes each failed call's error to Inspect's trace file.
_TRACE_LOGGER = "inspect_ai.model._model"
_SECRET_VARIABLE = re.compile(r".*_(KEY|TOKEN|SECRET|PASSWORD)|AWS_BEARER_TOKEN_.*")
# Shorter values are placeholders such as "EMPTY", and would match ordinary text.
_MIN_SECRET_LENGTH = 8
_MAX_EXCERPT_LENGTH = 300

# Keys that no variable holds, such as that of `-M api_key=...`.
_registered_keys: set[str] = set()


def redact_keys(message: str) -> str:
    """Return `message` with each known key replaced by the name of its variable, or by `$API_KEY`."""
    names = dict.fromkeys(_registered_keys.copy(), "API_KEY")
    names |= {value.strip(): name for name, value in os.environ.items() if _SECRET_VARIABLE.fullmatch(name)}
    for secret in sorted(names, key=len, reverse=True):  # one key may contain another
        if len(secret) >= _MIN_SECRET_LENGTH:
            for spelling in (secret, quote(secret, safe="")):
                message = message.replace(spelling, f"${names[secret]}")
    return message


def format_excerpt(message: str) -> str:
    """Return the start of a server's `message` on one line, without any API key that it quotes."""
    return " ".join(redact_keys(message).split())[:_MAX_EXCERPT_LENGTH] or "no reason given"


def redact_output(output: ModelOutput) -> ModelOutput:
    """Return a redacted copy of an output that contains a server's error."""
    return ModelOutput.model_validate(_redact_json(output.model_dump(mode="json")))


def redact_model_calls(model: Model) -> AbstractContextManager[None]:
    """Redact the eval log's events and the trace file for the calls to `model` that the block makes."""
    if model.api.api_key:
        _registered_keys.add(model.api.api_key.strip())
    logging.getLogger(_TRACE_LOGGER).addFilter(_redact_trace_record)
    return edit_model_events(_redact_event)


def _redact_event(event: ModelEvent) -> None:
    if event.error is not None:
        event.error = redact_keys(event.error)
        # Tracebacks are wrapped and coloured, which can split a key across lines.
        event.traceback = event.traceback_ansi = None
    elif event.output.error or event.output.empty or event.output.stop_reason not in ("stop", "max_tokens"):
        event.output = redact_output(event.output)
    else:
        return
    if event.call:
        event.call.response = _redact_json(event.call.response)


def _redact_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _redact_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_redact_json(item) for item in value]
    return redact_keys(value) if isinstance(value, str) else value


def _redact_trace_record(record: logging.LogRecord) -> bool:
    for field in ("error", "stacktrace"):
        if hasattr(record, field):
            setattr(record, field, redact_keys(str(getattr(record, field))))
    return True
