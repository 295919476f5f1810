"""Reads any Inspect log as a table of conversations, with a column for each score and metadata key."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from latentwatch.integrations.inspect.logs import format_sample_id
from latentwatch.integrations.logs import is_log, read_log
from latentwatch.io import InputTable, normalise_name
from latentwatch.io.atomic import parse_location
from latentwatch.io.structured import build_table_from_objects
from latentwatch.io.versions import compute_content_hash

if TYPE_CHECKING:
    from inspect_ai.log import EvalSample


def read_log_table(source: str) -> tuple[str, InputTable] | None:
    """Return the task name and the samples of the Inspect log file `source`, or None if it is not a log."""
    if not (file := parse_location(source)).is_file() or not is_log(file):
        return None
    log = read_log(file, include_events=True)
    rows = enumerate(map(_build_row, log.samples or []), 1)
    return log.eval.task.rpartition("/")[2], build_table_from_objects(Path(file.name), rows)


def _build_row(sample: EvalSample) -> dict[str, Any]:
    metadata = dict(_flatten_mapping(sample.metadata))
    scores = dict(_flatten_mapping({name: score.value for name, score in (sample.scores or {}).items()}))
    sample_input = (
        sample.input if isinstance(sample.input, str) else [message.text for message in sample.input]
    )
    built_in = {
        "id": format_sample_id(sample),
        "messages": [] if _has_failed(sample) else _dump_messages(sample),
        "tool_definitions": _dump_tool_definitions(sample),
        # An agent's epochs share their input, although their later turns differ.
        "group": metadata.get("group", compute_content_hash(sample_input)),
    }
    shadowed = {f"metadata.{name}": value for name, value in metadata.items() if name in scores | built_in}
    return metadata | scores | shadowed | built_in


def _has_failed(sample: EvalSample) -> bool:
    """An error, a safety block or a rejected request leaves no reply, whatever label the sample has."""
    from latentwatch.integrations.inspect.model_calls import describe_failure

    return bool(sample.error or (not sample.output.empty and describe_failure(sample.output)))


def _dump_messages(sample: EvalSample) -> list[dict[str, Any]]:
    """A solver may store its reply in `output` without appending it to `messages`."""
    messages = list(sample.messages)
    if messages and messages[-1].role == "user" and sample.output.completion:
        replies = [message.text for message in messages if message.role == "assistant"]
        if replies[-1:] != [sample.output.completion] and sample.output.choices:
            messages.append(sample.output.message)
    return [message.model_dump(exclude_none=True) for message in messages]


def _dump_tool_definitions(sample: EvalSample) -> list[dict[str, Any]]:
    """Return the tools of the last model call that wrote one of the messages, and so not a scorer's."""
    message_ids = {message.id for message in sample.messages}
    for event in reversed(sample.events):
        if event.event == "model" and event.output.choices and event.output.message.id in message_ids:
            return [
                {
                    "name": tool.name,
                    "description": sample.attachments.get(
                        tool.description.removeprefix("attachment://"), tool.description
                    ),
                    "parameters": tool.parameters.model_dump(exclude_none=True),
                }
                for tool in event.tools
            ]
    return []


def _flatten_mapping(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _flatten_mapping(value, f"{prefix}{key}.")
        elif not isinstance(value, list):
            yield normalise_name(f"{prefix}{key}"), value
