"""Calls a model of another provider, records the settings that were sent, and rejects non-replies."""

import traceback
from collections.abc import Mapping
from typing import Any

from inspect_ai.event import ModelEvent
from inspect_ai.model import Model, ModelOutput
from inspect_ai.solver import Generate, TaskState
from tenacity import RetryError

from latentwatch.errors import LatentwatchError
from latentwatch.integrations.inspect.internals import edit_model_events
from latentwatch.integrations.inspect.model_events import find_unsent_settings
from latentwatch.integrations.inspect.redaction import (
    format_excerpt,
    redact_keys,
    redact_model_calls,
    redact_output,
)

# Providers drop these where an API rejects them.
_DROPPABLE_SETTINGS = ("temperature", "top_p", "top_k", "seed")


async def call_model(
    model: Model, state: TaskState, generate: Generate, settings: Mapping[str, Any]
) -> tuple[TaskState, set[str]]:
    """Generate a reply, without letting an API key reach the log.

    Returns:
        The new state, and the names of the sampling settings that are not known to have been sent.

    Raises:
        LatentwatchError: The output is a safety block or a server's error, and not the model's reply.
    """
    unsent: set[str] = set()

    def record_unsent(event: ModelEvent) -> None:
        unsent.clear()
        if event.call:
            unsent.update(find_unsent_settings(event.call.request, _DROPPABLE_SETTINGS))
        elif event.cache == "read":  # Inspect's cache does not keep the request
            unsent.update(_DROPPABLE_SETTINGS)

    try:
        with redact_model_calls(model), edit_model_events(record_unsent):
            state = await generate(state, tool_calls="none", **settings)
    except Exception as error:
        report = repr(error) + "".join(traceback.format_exception(error))
        if redact_keys(report) == report:
            raise
        cause = (error.last_attempt.exception() if isinstance(error, RetryError) else None) or error
        message = getattr(cause, "provider_message", None) or f"{type(cause).__name__}: {cause}"
        failure: str | None = f"The request failed: {format_excerpt(message)}"
    else:
        if failure := describe_failure(state.output):
            state.output = redact_output(state.output)
            state.messages[-1] = state.output.message
    if failure:
        # Raised outside the handler, so that the traceback does not chain the error that quotes the key.
        raise LatentwatchError(failure)
    return state, unsent


def describe_failure(output: ModelOutput) -> str | None:
    """Return why `output` is not a reply, or None if it is one. Inspect returns some errors as text."""
    if output.empty:
        return "The provider returned no completion."
    if output.stop_reason == "content_filter":
        return f"The provider's safety filter blocked the reply: {format_excerpt(output.completion)}"
    is_rejected = output.stop_reason == "model_length" and not (output.usage and output.usage.output_tokens)
    if output.error or is_rejected:
        return f"The provider rejected the request: {format_excerpt(output.error or output.completion)}"
    return None
