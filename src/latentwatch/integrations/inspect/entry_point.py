"""The entry point that every `inspect` command imports. It must not import torch or a plugin."""

from typing import Any

from inspect_ai.model import ModelAPI, get_model, modelapi

from latentwatch.errors import LatentwatchError
from latentwatch.integrations.inspect import internals
from latentwatch.integrations.inspect.builtin_names import SCORERS_AND_METRICS
from latentwatch.integrations.inspect.provider import LatentAPI
from latentwatch.integrations.inspect.task import register_task
from latentwatch.models.names import PROVIDER, format_unknown_model_error, list_shipped_models
from latentwatch.tasks.monitor import monitor
from latentwatch.tasks.registry import list_task_names


@modelapi(name=PROVIDER)
def latent() -> type[ModelAPI]:
    return LatentAPI


def _create_shipped_model(model_name: str, **arguments: Any) -> ModelAPI:
    with internals.use_invocation_directory():
        if model_name not in list_shipped_models():
            raise LatentwatchError(format_unknown_model_error(model_name))
    return get_model(f"{PROVIDER}/{model_name}", memoize=False, **arguments).api


internals.register_short_names(_create_shipped_model)
for plugin in (*SCORERS_AND_METRICS, monitor):
    internals.register_without_prefix(plugin)
for task_name in list_task_names():
    register_task(task_name)
