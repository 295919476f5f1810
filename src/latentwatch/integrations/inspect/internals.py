"""Access to Inspect's state. Only this module uses its private API, and only where no public one exists."""

import gc
import os
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, chdir, contextmanager
from contextvars import ContextVar
from functools import wraps
from pathlib import Path
from typing import Any

from inspect_ai.event import ModelEvent
from inspect_ai.log import transcript
from inspect_ai.model import GenerateConfig, Model, get_model
from inspect_ai.util import registry_info

from latentwatch.errors import LatentwatchError
from latentwatch.io.atomic import Location, parse_location
from latentwatch.records.trace_store import is_shard

_DEFAULT_MODEL_VARIABLE = "INSPECT_EVAL_MODEL"
_SHORT_NAMES = "latent-short-name"
_task_model: ContextVar[Model | None] = ContextVar("task_model", default=None)
_event_edits: ContextVar[tuple[Callable[[ModelEvent], None], ...]] = ContextVar("event_edits", default=())


def register_short_names(provider: Any) -> None:
    """Make Inspect resolve model names without a slash through `provider`.

    Inspect looks such names up under the provider name None. If that changes, they fail as in unmodified
    Inspect, and `latent/NAME` still works.
    """
    from inspect_ai.model import _model, _registry

    # The public `modelapi` would label the models with this entry's name instead of `latent`.
    _registry.modelapi_register(provider, _SHORT_NAMES)
    get_unqualified_name = getattr(_model, "registry_unqualified_name", None)
    if get_unqualified_name is not None:

        def get_provider_name(entry: Any) -> Any:
            return None if (name := get_unqualified_name(entry)) == _SHORT_NAMES else name

        _model.registry_unqualified_name = get_provider_name  # type: ignore[assignment]


def register_without_prefix(plugin: Any) -> None:
    """Register a scorer or metric under the unprefixed name that logs store and `inspect score` uses."""
    from inspect_ai._util import registry

    info = registry_info(plugin)
    registry._registry.setdefault(registry.registry_key(info.type, info.name.rpartition("/")[2]), plugin)


def is_scorer_from_log() -> bool:
    """Return whether the scorer under construction has its arguments from a log, and not from the user."""
    from inspect_ai._eval.score import scorer_from_log_name

    return any(frame.f_code is scorer_from_log_name.__code__ for frame, _ in traceback.walk_stack(None))


def get_log_directory() -> Location | None:
    """Return the directory of the running sample's log, or None outside an eval, as in `inspect score`."""
    from inspect_ai.log._samples import sample_active

    sample = sample_active()
    if not (sample and sample.log_location):
        return None
    directory = parse_location(sample.log_location).parent
    # Inspect's merge moves no traces, so a shard stores them in the merged log's directory.
    return directory.parent.parent if is_shard(directory) else directory


def get_generate_config() -> GenerateConfig:
    """Return the generation settings of the running eval."""
    from inspect_ai.model._generate_config import active_generate_config

    return active_generate_config()


def get_task_model() -> Model | None:
    """Return the model that the task under construction will run on, or None if user code constructs it."""
    if model := _task_model.get():
        return model
    # Outside an eval `get_model` would create this variable's model, which the task may never run on.
    default_model = os.environ.pop(_DEFAULT_MODEL_VARIABLE, None)
    try:
        return get_model()
    except ValueError:
        return None
    finally:
        if default_model is not None:
            os.environ[_DEFAULT_MODEL_VARIABLE] = default_model


def use_task_model(model: Model | None) -> AbstractContextManager[object]:
    """Make `get_task_model` return `model` inside the block."""
    return _task_model.set(model)


@contextmanager
def edit_model_events(edit: Callable[[ModelEvent], None]) -> Iterator[None]:
    """Apply `edit` to the event of each model call in the block, before its result is logged.

    Blocks can be nested; the outermost edit is applied first.
    """
    from inspect_ai.model._model import use_model_event_sink

    edits = (*_event_edits.get(), edit)

    class Sink:
        def on_pending(self, event: ModelEvent) -> None:
            transcript()._event(event)

        def on_complete(self, event: ModelEvent) -> None:
            for apply_edit in edits:
                apply_edit(event)
            transcript()._event_updated(event)

    with _event_edits.set(edits), use_model_event_sink(Sink()):
        yield


def mark_error_fatal(error: Exception) -> None:
    """Make `error` end the eval when a sample raises it, however many failures `fail_on_error` allows."""
    from inspect_ai._eval.task.error import SampleErrorHandler

    vars(error)["fails_eval"] = True
    handle_error = SampleErrorHandler.__call__
    if hasattr(handle_error, "__wrapped__"):
        return

    @wraps(handle_error)
    def handle_fatal_error(handler: Any, ex: BaseException, **options: Any) -> Any:
        if getattr(ex, "fails_eval", False):
            handler.fail_on_error = True
        return handle_error(handler, ex, **options)

    SampleErrorHandler.__call__ = handle_fatal_error  # type: ignore[method-assign,assignment]


@contextmanager
def use_invocation_directory() -> Iterator[None]:
    """Resolve relative paths against the command's directory, and print `LatentwatchError` as one line."""
    from inspect_ai._util.path import chdir_python

    # Inspect changes to the task file's directory, and only its context manager stores the previous one.
    managers = (referrer for referrer in gc.get_referrers(chdir_python) if isinstance(referrer, chdir_python))
    directory = next((manager._old_cwd[0] for manager in managers if manager._old_cwd), Path.cwd())
    try:
        with chdir(directory):
            yield
    except LatentwatchError as error:
        raise to_prerequisite_error(error) from error


def to_prerequisite_error(error: LatentwatchError) -> Exception:
    """Convert `error` to the type that the `inspect` command prints without a traceback."""
    from inspect_ai._util.error import PrerequisiteError

    return PrerequisiteError(str(error), markup=False)


@contextmanager
def translate_inspect_errors() -> Iterator[None]:
    """Convert Inspect's `PrerequisiteError` to a one-line `LatentwatchError`."""
    from inspect_ai._util.error import PrerequisiteError
    from rich.text import Text

    try:
        yield
    except PrerequisiteError as error:
        message = Text.from_markup(str(error.message)).plain if error.markup else str(error.message)
        raise LatentwatchError(" ".join(message.split())) from error
