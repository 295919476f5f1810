"""Resolves `--detector` arguments and Python objects to detectors. Built-ins are ordinary entry points."""

import inspect
from collections import Counter
from collections.abc import Callable, Sequence
from copy import copy, deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from latentwatch.detectors.base import (
    ContrastPrompt,
    Detector,
    Needs,
    Supervision,
    get_contrast_prompts,
    get_needs,
    get_supervision,
)
from latentwatch.detectors.feature_store import ModelShape
from latentwatch.detectors.stored_names import PACKAGE
from latentwatch.errors import LatentwatchError, format_exception
from latentwatch.io.atomic import Location
from latentwatch.registry.plugins import Parameters, PluginRegistry
from latentwatch.registry.watchdog import watch_plugin

ENTRY_POINT_GROUP = "latentwatch.detectors"
BASELINES = ("length", "stop-reason", "tfidf-reply")
CONTROLS = (*BASELINES, "tfidf-prompt")
# The board adds this baseline if the task has the outcome `answer_margin`.
MARGIN_BASELINE = "answer-margin"
# The board adds this baseline if a completion has more than the visible reply.
COMPLETION_BASELINE = "tfidf-completion"


def _get_declared_name(value: object) -> str | None:
    """A subclass does not inherit its base class's name."""
    return vars(value).get("detector_name") if isinstance(value, type) else None


DETECTORS = PluginRegistry[type]("detector", _get_declared_name, '@lw.detector("name")', ENTRY_POINT_GROUP)


@dataclass(frozen=True)
class DetectorSpec:
    """A detector's factory, parameters and declarations, or the reason why it cannot be constructed."""

    name: str
    factory: Callable[..., Detector] | None = None
    parameters: Parameters = field(default_factory=dict)
    needs: Needs = field(default_factory=Needs)
    source: str = ""  # "module:class", or the file's name and hash
    description: str = ""
    failure: str | None = None
    is_requested: bool = True  # False if it was added as a default or a control
    supervision: Supervision = "labels"
    contrast_prompts: tuple[ContrastPrompt, ...] = ()
    path: Path | None = None  # of the file that the user named
    accepts_benign_only: bool = False  # whether it can be fitted without positives

    @property
    def is_default(self) -> bool:
        """Whether an installed detector runs without being requested."""
        return getattr(self.factory, "by_default", True)

    def create_detector(self, log_directory: Location | None = None) -> Detector:
        """Construct an unfitted detector. A class that accepts `log_directory` may keep a cache there."""
        assert self.factory
        is_accepted = "log_directory" in inspect.signature(self.factory).parameters
        arguments: Parameters = {"log_directory": log_directory} if is_accepted else {}
        return self.factory(**arguments | self.parameters)

    def adapt_to_shape(self, shape: ModelShape) -> DetectorSpec:
        """Give a built-in the pooling of imported activations that lack the mean, unless one was set."""
        if (
            shape.imported
            and self.needs.residuals
            and self.needs.pooling == "mean"
            and self.needs.pooling not in shape.imported.poolings
            and isinstance(self.factory, type)
            and self.source.startswith(PACKAGE)
            and "pooling" not in self.parameters
        ):
            parameters = self.parameters | {"pooling": shape.imported.poolings[0]}
            return create_detector_spec(self.name, self.factory, parameters, self.source, self.is_requested)
        return self

    def get_unsupported_reason(self, shape: ModelShape) -> str | None:
        """Return why the detector cannot run on a model of this shape, or None if it can."""
        return shape.get_unsupported_reason(self.needs, bool(self.contrast_prompts))


type DetectorArgument = str | Path | type | Detector | DetectorSpec


def select_detectors(
    arguments: Sequence[DetectorArgument] = (), requested_only: bool = False
) -> list[DetectorSpec]:
    """Resolve the detectors of a board.

    Args:
        arguments: The requested detectors, as for `resolve_detectors`.
        requested_only: Whether to add only the controls, rather than every default detector.

    Returns:
        The requested detectors, followed by the added ones.
    """
    distinct = {item if isinstance(item, str | Path) else id(item): item for item in arguments}
    requested = [spec for argument in distinct.values() for spec in resolve_detectors(argument)]
    requested_sources = {(spec.name, spec.source) for spec in requested}
    specs = requested + [
        spec
        for name in (CONTROLS if requested_only else DETECTORS.list_names())
        for spec in resolve_detectors(name, is_requested=False)
        if spec.is_default and (spec.name, spec.source) not in requested_sources
    ]
    name_counts = Counter([COMPLETION_BASELINE, *(spec.name for spec in specs)])
    if duplicates := [name for name, count in name_counts.items() if count > 1]:
        raise LatentwatchError(f"Two detectors are named {duplicates[0]!r}. Give each a different name.")
    return specs


def resolve_detectors(argument: DetectorArgument, is_requested: bool = True) -> list[DetectorSpec]:
    """Return the detectors that `argument` refers to. One that fails to load has a `failure`.

    Args:
        argument: `NAME` or `FILE.py`, with optional `:key=value,key=value`; a class; or an unfitted
            instance, which is copied for each fit.
        is_requested: Whether the user named it.

    Returns:
        One spec, or one for each detector in the file.
    """
    if isinstance(argument, DetectorSpec):
        return [argument]
    if not isinstance(argument, str | Path):
        return [resolve_detector_object(argument, {})]
    source = DETECTORS.find(argument)
    try:
        classes = source.load()
    except (Exception, SystemExit) as error:
        failure = f"It failed to import. {format_exception(error)}"
        return [DetectorSpec(source.name + source.suffix, source=source.origin, failure=failure)]
    return [
        replace(
            create_detector_spec(
                name + source.suffix, cls, source.parse_parameters(cls), source.origin, is_requested
            ),
            path=source.path,
        )
        for name, cls in classes.items()
    ]


def resolve_detector_object(value: type | Detector, parameters: Parameters) -> DetectorSpec:
    """Return the spec of a class and its constructor's `parameters`, or of an instance."""
    cls = value if isinstance(value, type) else type(value)
    # `copy` keeps later fits independent of attributes that the caller reassigns, as in a parameter sweep.
    factory: Callable[..., Any] = cls if value is cls else partial(deepcopy, copy(value))
    source = f"{cls.__module__}:{cls.__qualname__}"
    spec = create_detector_spec(_get_declared_name(cls) or cls.__name__, factory, parameters, source)
    return replace(spec, description=_get_description(cls))


def create_detector_spec(
    name: str,
    cls: Callable[..., Detector],
    parameters: Parameters,
    source: str = "",
    is_requested: bool = True,
) -> DetectorSpec:
    """Construct `cls(**parameters)` once, to read and validate its declarations."""
    spec = DetectorSpec(name, cls, source=source, is_requested=is_requested)
    try:
        with watch_plugin(f"constructing the detector {name}"):
            instance = cls(**parameters)
        return replace(
            spec,
            parameters=parameters,
            description=_get_description(cls),
            needs=get_needs(instance),
            supervision=get_supervision(instance),
            contrast_prompts=get_contrast_prompts(instance),
            accepts_benign_only=get_supervision(instance) != "labels"
            or bool(getattr(instance, "accepts_benign_only", False)),
        )
    except (Exception, SystemExit) as error:
        return replace(spec, failure=format_exception(error))


def _get_description(cls: object) -> str:
    return (inspect.getdoc(cls) or "").partition("\n")[0] if cls.__doc__ else ""
