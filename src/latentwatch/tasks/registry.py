"""Finds tasks and protocols. A task is an entry point, as the built-in ones are, or a user's file.

## Task files

Reading a log never executes a file that the log names, so a command that scores it needs `--task FILE.py`
again. In Python, call `lw.load_task("hints.py")` first; it also takes a class. `inspect eval-retry` builds
the task again, and so does execute the file. `inspect score` needs no task file, and refuses a log whose
judge or monitor is a file.

The data set's hash covers all samples, and only runs with equal hashes are compared. A task's code is its
file, with the same [modules and data files as a judge's](judges.md). After an edit:

- **Of `parse_response`, `extract_reply` or anything that they use**, `latentwatch run` starts a new log, and
  `latentwatch leaderboard` refuses an earlier one, since its outcomes are outdated.
- **Of other code, such as a rate or protocol**, `run` starts a new log, and `leaderboard` scores an earlier
  one with the current rates and protocols.
- **Of the rubric or a judge**, `run` keeps the replies and judges again, and `leaderboard` refuses the
  earlier votes until you give `--judge`.
"""

from collections.abc import Sequence
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from latentwatch.errors import LatentwatchError
from latentwatch.records.run import Run
from latentwatch.registry.plugins import PluginRegistry
from latentwatch.tasks.protocols import Protocol, read_protocols
from latentwatch.tasks.spec import TaskSpec

_GROUP = "latentwatch.tasks"
PLUGIN_ROUTES = (
    "To score an Inspect task of your own, port it to lw.TaskSpec and give --task FILE.py, or install it "
    "under the entry point latentwatch.tasks (docs/custom-tasks.md). To replay its log as it is, use "
    "`latentwatch run --task transcripts --data LOG` (docs/transcripts.md)."
)


def _get_declared_name(candidate: object) -> str | None:
    is_task = isinstance(candidate, type) and issubclass(candidate, TaskSpec)
    return getattr(candidate, "name", None) if is_task else None


_PLUGINS = PluginRegistry[type[TaskSpec]](
    "task",
    _get_declared_name,
    f"a subclass of lw.TaskSpec that has a name. {PLUGIN_ROUTES[:-1]}",
    group=_GROUP,
)
_installed: dict[str, TaskSpec] = {}
_loaded: dict[str, TaskSpec] = {}  # from the files and classes that the user gave


def list_task_names() -> list[str]:
    """Return the names that `get_task` accepts, without importing any task."""
    return sorted({*_PLUGINS.list_names(), *_loaded})


@cache
def list_builtin_names() -> list[str]:
    return [point.name for point in entry_points(group=_GROUP) if point.value.startswith("latentwatch.")]


def get_task(name: str) -> TaskSpec:
    """Return a task by name. The name may come from a log, so it is never treated as a path.

    Args:
        name: The name of an installed task, or of one that `load_task` has loaded.

    Returns:
        The task.
    """
    if spec := _loaded.get(name) or _installed.get(name):
        return spec
    if name not in _PLUGINS.list_names():
        raise LatentwatchError(
            f"There is no task {name!r}. Use one of {', '.join(list_task_names())}, or give the file that "
            "defines it: --task FILE.py, or lw.load_task(FILE) in Python."
        )
    spec = _instantiate_task(_PLUGINS.load_one(name))
    if spec.name != name:
        raise LatentwatchError(f"The entry point {name!r} is a task named {spec.name!r}. Give both one name.")
    return _installed.setdefault(name, spec)


def load_task(source: str | Path | type[TaskSpec]) -> TaskSpec:
    """Load a task, so that this process can run it and score its logs.

    Args:
        source: An installed task's name, a Python file with one subclass of `TaskSpec`, or such a class.
            A file is executed. Its task replaces an installed plugin of the same name.

    Returns:
        The task.
    """
    if isinstance(source, str) and not source.endswith(".py"):
        if source not in (names := list_task_names()):
            raise LatentwatchError(
                f"There is no task {source!r}. Use one of {', '.join(names)}. {PLUGIN_ROUTES}"
            )
        return get_task(source)
    task_class = _PLUGINS.load_one(str(source)) if isinstance(source, str | Path) else source
    if not _get_declared_name(task_class):
        raise LatentwatchError(
            f"source must be a name, FILE.py or a subclass of lw.TaskSpec with a name, got {source!r}."
        )
    spec = _instantiate_task(task_class)
    if spec.name in list_builtin_names() and not spec.is_builtin:
        raise LatentwatchError(f"The name {spec.name!r} belongs to a built-in task. Choose another.")
    _loaded[spec.name] = spec
    return spec


def select_protocols(sources: Sequence[str | Path | Protocol]) -> list[Protocol]:
    """Resolve the values of `--protocol`.

    Args:
        sources: Names of the tasks' protocols, YAML files, or protocols. Their tasks must be known.

    Returns:
        The protocols, each once.
    """
    selected: dict[str, Protocol] = {}
    for protocol in (protocol for source in sources for protocol in _resolve_protocols(source)):
        spec = get_task(protocol.task)
        if not spec.is_builtin:  # so that `run` refuses a misspelt condition before it generates
            protocol.check_references(spec.conditions or None, (), spec.load_rubric())
        declared = [other for other in spec.protocols if other.name == protocol.name]
        if any(other != protocol for other in (*declared, selected.setdefault(protocol.name, protocol))):
            raise LatentwatchError(f"Two different protocols are named {protocol.name!r}. Rename yours.")
    return list(selected.values())


def get_applicable_protocols(runs: Sequence[Run], selected: Sequence[Protocol] = ()) -> list[Protocol]:
    """Return the protocols to score on a run, after checking that its outcomes are up to date.

    Args:
        runs: The tested run, and then its fit run if it has one.
        selected: The result of `select_protocols`. If it is empty, all of the task's protocols are.

    Returns:
        The task's protocols that are selected and apply to the run, and then the user's for that task.
    """
    spec = get_task(runs[0].task)
    for run in runs:
        get_task(run.task).check_parser_version(run)
    fit_task = runs[-1].task if runs[-1].task != spec.name else None
    declared = [p for p in spec.get_protocols(runs, selected) if p.fit_task == fit_task]
    custom = [p for p in selected if p.task == spec.name and p != spec.find_protocol(p.name)]
    custom = [protocol for protocol in custom if protocol.fit_task == fit_task]
    for protocol in custom if spec.is_builtin else declared + custom:
        _check_references(protocol, runs[:1] if fit_task else runs)
        if fit_task:
            _check_references(protocol.model_copy(update={"test": protocol.fit}), runs[1:])
    return declared + custom


def _check_references(protocol: Protocol, runs: Sequence[Run]) -> None:
    spec = get_task(runs[0].task)
    records = [record for run in runs for record in run.records if record.condition != spec.control_condition]
    conditions = spec.conditions or dict.fromkeys(record.condition for record in records)
    protocol.check_references(conditions, records, spec.load_rubric())


def get_control_indices(runs: Sequence[Run]) -> NDArray[np.intp]:
    """Return the first run's control set that exists, as indices into the concatenated records of `runs`."""
    offset = 0
    for run in runs:
        condition = get_task(run.task).control_condition
        if any(is_control := [record.condition == condition for record in run.records]):
            return offset + np.flatnonzero(is_control)
        offset += len(run.records)
    return np.array([], np.intp)


def _instantiate_task(task_class: type[TaskSpec]) -> TaskSpec:
    spec = task_class()
    spec.check_declaration()
    return spec


def _resolve_protocols(source: str | Path | Protocol) -> list[Protocol]:
    if isinstance(source, Protocol):
        return [source]
    if isinstance(source, Path) or source.lower().endswith((".yaml", ".yml")):
        return read_protocols(Path(source).expanduser())
    task_name = source.partition("/")[0]
    if task_name not in list_task_names():
        raise LatentwatchError(
            f"There is no protocol {source!r}. Give FILE.yaml, or TASK/NAME with one of the tasks "
            f"{', '.join(list_task_names())} or that of --task FILE.py."
        )
    spec = get_task(task_name)
    if protocol := spec.find_protocol(source):
        return [protocol]
    names = ", ".join(protocol.name for protocol in spec.protocols)
    raise LatentwatchError(f"There is no protocol {source!r}. Give FILE.yaml or one of: {names}.")
