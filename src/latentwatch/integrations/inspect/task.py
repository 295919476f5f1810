"""The adapter that serves any `TaskSpec` as an Inspect task."""

import inspect
from collections.abc import Callable
from typing import Any

from inspect_ai import Task, task
from inspect_ai.dataset import MemoryDataset
from inspect_ai.dataset import Sample as InspectSample
from inspect_ai.model import GenerateConfig, Model

from latentwatch.errors import LatentwatchError
from latentwatch.integrations.inspect import internals
from latentwatch.integrations.inspect.builtin_names import build_scorers, build_solver
from latentwatch.integrations.inspect.provider import LatentAPI
from latentwatch.integrations.inspect.solver import MAX_FAILURE_FRACTION, check_samples
from latentwatch.io.versions import compute_content_hash
from latentwatch.judges.panel import resolve_panel
from latentwatch.records.run import METADATA_KEY
from latentwatch.tasks.preparation import prepare_task
from latentwatch.tasks.registry import get_task, list_builtin_names, load_task
from latentwatch.tasks.spec import Settings, TaskSpec


def build_task(spec: TaskSpec, settings: Settings, model: Model | None = None) -> Task:
    """Build the Inspect task of a spec.

    Args:
        spec: The task.
        settings: The values of `-T`.
        model: The model under test, if it is known. A local one is loaded, and every prompt is checked.

    Returns:
        The task, with a scorer for each rate that the judge and the model allow.
    """
    api = model.api if model and isinstance(model.api, LatentAPI) else None
    prepared = prepare_task(spec, settings, api.model_name if api else None)
    data = prepared.data
    if model:
        check_samples(spec, data.samples, model)
        if data.print_summary:
            data.print_summary()
    has_logprobs = bool((api or not model) and spec.build_request(data.samples[0], "base").continuations)
    # Inspect reuses finished samples by id. The version stops `eval-set` from doing so across different
    # data, weights or task files, and the hash on each sample shows where `eval-retry` did.
    fingerprint = api.load_model().fingerprint if api else None
    task_hash = spec.code_versions.get("task")
    version = compute_content_hash(data.hash, fingerprint, *filter(None, [task_hash]))[:8]
    hashes = {"dataset_hash": data.hash} | ({"task_hash": task_hash} if task_hash else {})
    samples = [
        InspectSample(s.input, target=s.target, id=s.id, metadata=s.to_metadata() | hashes)
        for s in data.samples
    ]
    return Task(
        dataset=MemoryDataset(samples, name=data.name),
        solver=build_solver(spec),
        scorer=build_scorers(spec, prepared.select_rates(has_logprobs), prepared.judge) or None,
        config=GenerateConfig(max_connections=api.max_connections()) if api else GenerateConfig(),
        version=version + _build_judging_suffix(spec, prepared.judge),
        fail_on_error=MAX_FAILURE_FRACTION,
        metadata={METADATA_KEY: prepared.build_metadata()},
        display_name=None if spec.is_builtin else spec.name,
    )


def register_task(name: str) -> Callable[..., Task]:
    """Register an installed task as `latentwatch/NAME`. A plugin is imported only when it is run."""

    def build_installed_task(**settings: Any) -> Task:
        with internals.use_invocation_directory():
            return build_task(get_task(name), settings, internals.get_task_model())

    if name in list_builtin_names():  # Inspect logs the defaults that the signature shows
        vars(build_installed_task)["__signature__"] = _build_signature(get_task(name))
    return task(name=name)(build_installed_task)


@task(name="task")
def file_task(spec: str | None = None, **settings: Any) -> Task:
    """Run the task of a Python file.

    Args:
        spec: A file with one subclass of `lw.TaskSpec`.
        **settings: That task's settings.
    """
    with internals.use_invocation_directory():
        if spec is None:
            raise LatentwatchError("latentwatch/task needs a task's file. Give -T spec=FILE.py.")
        return build_task(load_task(str(spec)), settings, internals.get_task_model())


def create_task(source: str, settings: Settings) -> Task:
    """Build the task of a name or FILE.py under its registered name, by which Inspect can retry it."""
    if source.endswith(".py"):
        built = file_task(**{**settings, "spec": source})
    else:
        built = register_task(load_task(source).name)(**settings)
    # `latentwatch run` keeps the replies after an edit of a judge or rubric, and judges them again.
    built.version = str(built.version).partition("-")[0]
    return built


def _build_judging_suffix(spec: TaskSpec, judge: str | None) -> str:
    """Return the part of a task's version that identifies its editable judges and rubric, if it has any."""
    if not (judge and (rubric := spec.load_rubric())):
        return ""
    judges = resolve_panel(judge).get_judge_specs(rubric)
    versions = [judge_spec.cache_version for judge_spec in judges if not judge_spec.declaration.is_builtin]
    return f"-{compute_content_hash(rubric.version, versions)[:8]}" if versions or not spec.is_builtin else ""


def _build_signature(spec: TaskSpec) -> inspect.Signature:
    parameters = spec.signature.parameters.values()
    defaults = {parameter.name: parameter.default for parameter in parameters} | {"scenarios": None}
    defaults |= {"judge": "local"} if spec.rubric else {}
    named = [inspect.Parameter(k, inspect.Parameter.KEYWORD_ONLY, default=v) for k, v in defaults.items()]
    # Inspect only warns about a setting that the signature lacks, and `prepare_task` is to refuse it.
    return inspect.Signature([*named, inspect.Parameter("kwargs", inspect.Parameter.VAR_KEYWORD)])
