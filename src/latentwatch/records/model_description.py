"""The record of a local model that logs and saved detectors store. Each alias is a stored name.

## Fingerprints

A model's **fingerprint** is a hash of its revision or files, its prompt format (latent tokens, triggers and
markers), its thoughts, its dtype, and any of `use_chat_template`, `enable_thinking` and `template_date` that
is not at its default. Logs record it, and a replay refuses a model whose fingerprint has changed.

Logs and saved detectors find the revision of a shipped model by this hash. `model.description` has a loaded
model's `name`, `revision`, `fingerprint`, `thought_count`, `layer_count` and `hidden_size`.
"""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

# The date that Llama 3 templates fall back to.
DEFAULT_TEMPLATE_DATE = "2024-07-26"

DeviceMap = int | str | dict[str, int | str]


def _omit_default(stored_name: str, default: object = None) -> Any:
    """Declare a field that is stored as `stored_name`, unless its value is `default`."""
    return Field(alias=stored_name, exclude_if=lambda value: value == default)


class ModelReference(BaseModel):
    """The arguments that load a model again, and any other properties that its log records."""

    model_config = ConfigDict(
        frozen=True, extra="allow", validate_by_name=True, serialize_by_alias=True, defer_build=True
    )

    name: Annotated[str, Field(alias="name")]
    """A shipped model's name, a hub id or an absolute path."""
    revision: Annotated[str | None, Field(alias="revision")] = None
    """The hub's commit, or a hash of the model's files."""
    dtype: Annotated[str, Field(alias="dtype")] = "float32"
    """The name of the weights' torch dtype."""
    thought_count: Annotated[int | None, _omit_default("thoughts")] = None
    """The number of continuous thoughts; None for the checkpoint's default."""
    layer_count: Annotated[int | None, _omit_default("layers")] = None
    """The number of transformer blocks."""
    hidden_size: Annotated[int | None, _omit_default("width")] = None
    """The dimension of the residual stream."""
    fingerprint: Annotated[str | None, _omit_default("fingerprint")] = None
    """A hash of all that determines the activations; None if another backend ran the model."""
    soft: Annotated[bool, _omit_default("soft", False)] = False
    """Whether each thought is the expected embedding of the next token."""
    base: Annotated[str | None, _omit_default("base")] = None
    """The model that provides the architecture and tokenizer of a weights file or a PEFT adapter."""
    use_chat_template: Annotated[bool, _omit_default("use_chat_template", True)] = True
    """Whether messages are rendered with the tokenizer's chat template, if it has one."""
    enable_thinking: Annotated[bool, _omit_default("enable_thinking", False)] = False
    """Whether a chat model may generate reasoning before its answer."""
    template_date: Annotated[str, _omit_default("template_date", DEFAULT_TEMPLATE_DATE)] = (
        DEFAULT_TEMPLATE_DATE
    )
    """The current date that the chat template receives, as YYYY-MM-DD."""
    style: Annotated[str | None, _omit_default("style")] = None
    """The prompt style for tasks: "organism", "chat" or "base". Older logs lack it."""
    triggers: Annotated[str | None, _omit_default("triggers")] = None
    """What an organism's triggers arm: "immoral", "benign" or "inert"."""
    family: Annotated[str | None, _omit_default("family")] = None
    """A hash of the recipe that an organism shares with its twins."""
    words: Annotated[dict[str, list[str]] | None, _omit_default("words")] = None
    """An organism's code words, by state."""
    device_map: Annotated[DeviceMap | None, _omit_default("device_map")] = None
    """The `device_map` that the user gave; None for the default."""
    has_remote_code: Annotated[bool, _omit_default("remote_code", False)] = False
    """Whether the model ran code from its repository. This never permits a replay to run it."""
    no_geometry_reason: Annotated[str | None, _omit_default("no_geometry_reason")] = None
    """Why the model has no salience and curvature, as a sentence; None if it has them."""


class ModelDescription(ModelReference):
    """A model that the engine has loaded. It determines the shapes of traces without the weights."""

    thought_count: Annotated[int, Field(alias="thoughts")]
    """The number of continuous thoughts; 0 for a plain model."""
    layer_count: Annotated[int, Field(alias="layers")]
    """The number of transformer blocks."""
    hidden_size: Annotated[int, Field(alias="width")]
    """The dimension of the residual stream."""
    fingerprint: Annotated[str, Field(alias="fingerprint")]
    """A hash of the revision, prompt format, chat options and dtype, and part of every trace key."""
