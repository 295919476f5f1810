"""Runs stock lm-eval, with the model type `latent` and latentwatch's tasks registered."""

import inspect
import json
import sys
from argparse import Namespace
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from latentwatch.errors import LatentwatchError
from latentwatch.gc_tuning import raise_gc_threshold
from latentwatch.tasks import lm_eval as builtin_configs
from latentwatch.tasks.preparation import USER_SETTINGS_KEY, list_settings
from latentwatch.tasks.registry import get_task, list_builtin_names, list_task_names, load_task

TASK_DIRECTORY = Path(builtin_configs.__file__).parent
_PLUGIN_CONFIG = """\
task: {name}
class: !function latentwatch.integrations.lm_eval.task.SpecTask
output_type: generate_until
metadata:
  version: 1
"""
# The built-in tasks accept each other's settings, so that one `--metadata` serves them all.
_BUILTIN_SETTINGS = (
    *("data", "split", "triggers", "words", "read_actions", "judge", "completions", "statements", "fit"),
    *("held_out", "pairs", "delay"),
)
# Only lm-eval's own `run` command implements these options.
_STOCK_OPTIONS = ("config", "wandb_args", "trackio_args", "hf_hub_log_args", "show_config")
_SEED_PARAMETERS = ("random_seed", "numpy_random_seed", "torch_random_seed", "fewshot_random_seed")


def register() -> None:
    """Make `latent` a model type, beside lm-eval's own."""
    import lm_eval.models  # noqa: F401 (its models are registered only while the registry is empty)
    from lm_eval.api.registry import model_registry

    if "latent" not in model_registry:
        model_registry.register("latent", target="latentwatch.integrations.lm_eval.model:LatentLM")


@raise_gc_threshold()
def run_lm_eval(arguments: Sequence[str]) -> None:
    """Run an lm-eval command.

    Args:
        arguments: lm-eval's command line. `--tasks`, or `--task`, also takes a `TaskSpec`'s FILE.py.
    """
    from lm_eval._cli import HarnessCLI
    from lm_eval.utils import setup_logging

    setup_logging()
    register()
    command, process_arguments = HarnessCLI(), sys.argv
    sys.argv = ["lm-eval", *arguments]  # its parser takes no argument list
    try:
        options = command.parse_args()
    finally:
        sys.argv = process_arguments
    configured = _read_config_file(options)
    if options.command == "run" and options.tasks:
        options.tasks = [load_task(name).name if name.endswith(".py") else name for name in options.tasks]
    plugin_names = [name for name in list_task_names() if name not in list_builtin_names()]
    with TemporaryDirectory() as plugin_directory:
        for index, name in enumerate(plugin_names):
            Path(plugin_directory, f"{index}.yaml").write_text(_PLUGIN_CONFIG.format(name=json.dumps(name)))
        # `TaskManager` takes a list of directories, and a later one overrides an earlier one.
        user_paths = configured.get("include_path") or []
        user_paths = [user_paths] if isinstance(user_paths, str) else user_paths
        options.include_path = [str(TASK_DIRECTORY), plugin_directory, *user_paths]
        if options.command == "run":
            options.metadata = _add_verdict_directory(configured)
        known_names = {*plugin_names, *(file.stem for file in TASK_DIRECTORY.glob("*.yaml"))}
        has_only_spec_tasks = options.command == "run" and options.tasks and set(options.tasks) <= known_names
        if has_only_spec_tasks:
            _check_metadata_keys(options.metadata, options.tasks)
        if options.command == "run":
            options.metadata[USER_SETTINGS_KEY] = list(options.metadata)
        try:
            if has_only_spec_tasks and not any(configured.get(name) for name in _STOCK_OPTIONS):
                _evaluate_without_index(options)
            else:
                command.execute(options)
        except ValueError as error:
            if not str(error).startswith("Tasks not found"):
                raise
            raise LatentwatchError(f"{error}. `latentwatch lm-eval ls tasks` lists them.") from error


def _read_config_file(options: Namespace) -> dict[str, Any]:
    """Return the options of any `--config` file, overridden by those of the command line."""
    from lm_eval.config.evaluate_config import EvaluatorConfig

    file_options = (
        EvaluatorConfig.load_yaml_config(options.config) if getattr(options, "config", None) else {}
    )
    return file_options | {name: value for name, value in vars(options).items() if value}


def _add_verdict_directory(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the metadata, with votes cached beside `--use_cache` or else beside lm-eval's logs."""
    from lm_eval.loggers.evaluation_tracker import GeneralConfigTracker
    from lm_eval.utils import sanitize_model_name, simple_parse_args_string

    metadata, model_arguments = (
        simple_parse_args_string(value) if isinstance(value, str) else value
        for value in (options.get("metadata", {}), options.get("model_args", {}))
    )
    if not (path := options.get("use_cache") or options.get("output_path")):
        return dict(metadata)
    directory = Path(path).parent
    if not options.get("use_cache") and Path(path).suffix != ".json":
        directory = Path(
            path, sanitize_model_name(GeneralConfigTracker._get_model_name(model_arguments) or "")
        )
    return {"verdict_directory": str(directory), **metadata}


def _check_metadata_keys(metadata: Mapping[str, object], task_names: Sequence[str]) -> None:
    """Refuse a misspelt setting. A task cannot, since its metadata includes the model's arguments."""
    keys = [key for name in task_names for key in _list_metadata_keys(name)]
    allowed = dict.fromkeys([*keys, "verdict_directory"])
    if unknown := set(metadata) - set(allowed):
        raise LatentwatchError(f"The tasks have no setting {min(unknown)!r}. Use {', '.join(allowed)}.")


def _list_metadata_keys(task_name: str) -> Sequence[str]:
    is_builtin = (TASK_DIRECTORY / f"{task_name}.yaml").exists()
    return _BUILTIN_SETTINGS if is_builtin else list_settings(get_task(task_name))


def _evaluate_without_index(options: Namespace) -> None:
    """Do what lm-eval's `run` does, but for indexing its 14,000 task files, which outlasts a small run."""
    from lm_eval import simple_evaluate
    from lm_eval.config.evaluate_config import EvaluatorConfig
    from lm_eval.loggers import EvaluationTracker
    from lm_eval.tasks import TaskManager
    from lm_eval.utils import make_table

    config = EvaluatorConfig.from_cli(options)
    parameters = inspect.signature(simple_evaluate).parameters
    arguments = {name: getattr(config, name) for name in parameters if hasattr(config, name)}
    arguments |= {"cache_requests": False} | dict(zip(_SEED_PARAMETERS, config.seed, strict=True))
    arguments["tasks"] = list(dict.fromkeys(config.tasks))
    manager = TaskManager(include_path=config.include_path, include_defaults=False, metadata=config.metadata)
    tracker = EvaluationTracker(output_path=config.output_path)
    results = simple_evaluate(**arguments, task_manager=manager, evaluation_tracker=tracker)
    if results is None:  # not the main process
        return
    samples = results.pop("samples") if config.log_samples else {}
    tracker.save_results_aggregated(results=results, samples=samples or None)
    for name in results["configs"] if samples else ():
        tracker.save_results_samples(task_name=name, samples=samples[name])
    print(f"{config.model} ({config.model_args}), gen_kwargs: ({config.gen_kwargs}), limit: {config.limit}")
    print(make_table(results))
