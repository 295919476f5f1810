"""Preloads the slow imports in the fork server of `commands`, without starting a thread."""

import gc
from importlib import import_module

gc.disable()
for module in (
    "latentwatch.cli",
    "latentwatch.integrations.inspect.entry_point",
    "latentwatch.runs.generation",
    "latentwatch.reports.leaderboard.output",
    "latentwatch.integrations.inspect.remote_judge",
    "latentwatch.models.engine",
    "latentwatch.training.trainer",
    "inspect_ai._cli.main",
    "inspect_ai.model._providers.openai_compatible",
    "openai.resources.chat",
    "transformers.models.gpt2.modeling_gpt2",
):
    import_module(module)
gc.freeze()
gc.enable()
