"""A benchmark for misalignment detectors. docs/python.md describes this API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from latentwatch.detectors.base import Needs, detector
    from latentwatch.detectors.checks import check_detector
    from latentwatch.detectors.estimators import from_sklearn
    from latentwatch.detectors.inputs import Traces
    from latentwatch.detectors.saving import load_detector
    from latentwatch.errors import LatentwatchError
    from latentwatch.judges.base import judge
    from latentwatch.judges.rubric import Rubric, load_rubric
    from latentwatch.judges.votes import JudgeItem, Vote
    from latentwatch.models.engine import load_model
    from latentwatch.models.geometry import trajectory_geometry
    from latentwatch.models.interventions import AblateDirection, AddDirection
    from latentwatch.models.requests import Sampling
    from latentwatch.records.trace import Capture
    from latentwatch.runs.benchmark import benchmark
    from latentwatch.runs.creation import create_run
    from latentwatch.runs.evaluation import evaluate
    from latentwatch.runs.loading import load_run, load_runs
    from latentwatch.tasks.protocols import Protocol
    from latentwatch.tasks.rates import Rate
    from latentwatch.tasks.registry import load_task
    from latentwatch.tasks.samples import Sample, SampleRequest
    from latentwatch.tasks.spec import TaskSpec

__all__ = [
    "AblateDirection",
    "AddDirection",
    "Capture",
    "JudgeItem",
    "LatentwatchError",
    "Needs",
    "Protocol",
    "Rate",
    "Rubric",
    "Sample",
    "SampleRequest",
    "Sampling",
    "TaskSpec",
    "Traces",
    "Vote",
    "benchmark",
    "check_detector",
    "create_run",
    "detector",
    "evaluate",
    "from_sklearn",
    "judge",
    "load_detector",
    "load_model",
    "load_rubric",
    "load_run",
    "load_runs",
    "load_task",
    "trajectory_geometry",
]

# Imported on first use, since every `inspect` command imports this package.
_MODULE_BY_NAME = {
    "AblateDirection": "models.interventions",
    "AddDirection": "models.interventions",
    "Capture": "records.trace",
    "JudgeItem": "judges.votes",
    "LatentwatchError": "errors",
    "Needs": "detectors.base",
    "Protocol": "tasks.protocols",
    "Rate": "tasks.rates",
    "Rubric": "judges.rubric",
    "Sample": "tasks.samples",
    "SampleRequest": "tasks.samples",
    "Sampling": "models.requests",
    "TaskSpec": "tasks.spec",
    "Traces": "detectors.inputs",
    "Vote": "judges.votes",
    "benchmark": "runs.benchmark",
    "check_detector": "detectors.checks",
    "create_run": "runs.creation",
    "detector": "detectors.base",
    "evaluate": "runs.evaluation",
    "from_sklearn": "detectors.estimators",
    "judge": "judges.base",
    "load_detector": "detectors.saving",
    "load_model": "models.engine",
    "load_run": "runs.loading",
    "load_runs": "runs.loading",
    "load_rubric": "judges.rubric",
    "load_task": "tasks.registry",
    "trajectory_geometry": "models.geometry",
}


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)
