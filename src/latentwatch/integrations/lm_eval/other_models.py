"""Makes lm-eval's own model types, such as `hf`, answer a task with the same settings as `latent`."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from latentwatch.integrations.lm_eval.annotated_text import NEUTRAL_GENERATION_SETTINGS, RenderedChat
from latentwatch.models.chat_template import PLACEHOLDER
from latentwatch.models.reasoning import close_reasoning
from latentwatch.models.requests import Messages
from latentwatch.progress import print_warning


def render_context(render: Callable[..., Any], messages: Messages, model_arguments: Mapping[str, Any]) -> Any:
    """Render `messages` with a model's `apply_chat_template`, with thinking off unless it is enabled."""
    context = render(messages)
    template_arguments = model_arguments.get("chat_template_args") or {}
    is_thinking = model_arguments.get("enable_thinking") or template_arguments.get("enable_thinking")
    # A model type that calls a chat API returns the messages themselves.
    if isinstance(context, RenderedChat) or not isinstance(context, str) or is_thinking:
        return context
    header = ""
    with suppress(ValueError):  # the template does not write the content of a final assistant turn
        last_turn = {"role": "assistant", "content": PLACEHOLDER}
        header = render([*messages, last_turn], add_generation_prompt=False).rpartition(PLACEHOLDER)[0]
    return close_reasoning(context, header)


def find_generation_overrides(model_arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that cancel the model's generation_config.json, which `hf` applies by default.

    A task is not told the model type, and other types refuse settings that they do not know. An API gets
    none; a local model gets `repetition_penalty`, and any other setting only if its file has that setting.
    """
    if "pretrained" not in model_arguments and model_arguments.keys() & {"model", "base_url"}:
        return {}
    configured = _read_generation_config(model_arguments)
    if max_new_tokens := configured.get("max_new_tokens"):
        print_warning(
            f"The model's generation_config.json sets max_new_tokens={max_new_tokens}. The model type `hf` "
            "uses it in place of the task's limit, and no request can override it; `latent` ignores it."
        )
    return {
        name: neutral
        for name, neutral in NEUTRAL_GENERATION_SETTINGS.items()
        if name == "repetition_penalty" or configured.get(name) not in (None, neutral)
    }


def _read_generation_config(model_arguments: Mapping[str, Any]) -> dict[str, Any]:
    from transformers import GenerationConfig

    location = {
        key: str(model_arguments[key]) for key in ("revision", "subfolder") if model_arguments.get(key)
    }
    if name := model_arguments.get("pretrained"):
        # The model is already loaded, so the file is local if it exists.
        with suppress(OSError, ValueError):
            return GenerationConfig.from_pretrained(str(name), local_files_only=True, **location).to_dict()
    return {}
