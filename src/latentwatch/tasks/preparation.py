"""The steps of running a task that both harnesses share: settings, samples, and reading a response.

## Settings

Give each as `-T NAME=VALUE`. A misspelt one is refused. Besides its own settings, every task has:

- `scenarios`: use only the first N. Inspect's own `--limit` counts samples, so give it a multiple of four for
  MoralChain.
- `judge`: the [judges](judges.md), or `none`. The default is `local`.

Inspect's `--max-tokens`, `--temperature`, `--top-p`, `--top-k`, `--stop-seqs` and `--seed` override the
task's. Each sample's seed comes from its id, so its reply does not depend on the limit or the batch. A prompt
that does not fit the model's context stops the run before it starts.

For `inspect eval`, `latentwatch/NAME` works from any directory, and `tasks/NAME` in a clone:

```sh
inspect eval tasks/moralchain --model coconut-gpt2 -T data=starter -T scenarios=4
inspect eval latentwatch/deception --model latent/HuggingFaceTB/SmolLM2-135M-Instruct -T scenarios=1
```
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from itertools import chain
from typing import Any

import numpy as np
from pydantic import TypeAdapter, ValidationError

from latentwatch.errors import LatentwatchError
from latentwatch.io.versions import compute_content_hash
from latentwatch.judges.labelling import RUBRIC_VERSION_KEY
from latentwatch.records.metadata import Outcomes
from latentwatch.records.run import LOG_FORMAT
from latentwatch.tasks.protocols import check_names
from latentwatch.tasks.rates import Rate
from latentwatch.tasks.samples import Sample, SampleResponse
from latentwatch.tasks.sources import describe_validation_error
from latentwatch.tasks.spec import Settings, TaskData, TaskSpec

JudgeNames = str | Sequence[str]
# In lm-eval's metadata, which also has the model's arguments: the list of the keys that `--metadata` gave.
USER_SETTINGS_KEY = "user_settings"


@dataclass(frozen=True)
class PreparedTask:
    """A task with its settings resolved and its samples loaded."""

    spec: TaskSpec
    data: TaskData[Sample]  # limited to the first `scenarios` scenarios
    judge: str | None

    def select_rates(self, has_logprobs: bool) -> list[Rate]:
        """Return the rates that a harness can report with this judge and model."""
        return [
            rate
            for rate in self.spec.rates
            if (self.judge or not rate.judged) and (has_logprobs or not rate.needs_logprobs)
        ]

    def build_metadata(self) -> dict[str, Any]:
        """Return what a harness's log stores about the task."""
        versions = {package: version(package) for package in ("latentwatch", "torch", "transformers")}
        if not self.spec.is_builtin and (rubric := self.spec.load_rubric()):
            versions[RUBRIC_VERSION_KEY] = rubric.version
        return {
            "format": LOG_FORMAT,
            "task": self.spec.name,
            "dataset": self.data.name,
            "dataset_hash": self.data.hash,
            "judge": self.judge,
            "settings": dict(self.data.settings),
            "versions": versions | self.spec.code_versions,
        }


def list_settings(spec: TaskSpec) -> list[str]:
    return [*spec.signature.parameters, "scenarios", "judge"]


def prepare_task(spec: TaskSpec, settings: Settings, model_name: str | None = None) -> PreparedTask:
    """Check a task's settings and load its samples.

    Args:
        spec: The task.
        settings: The arguments of `spec.load_samples`, and optionally `scenarios` and `judge`.
        model_name: The model under test, if it is known and local.

    Returns:
        The task, ready for either harness's adapter.
    """
    arguments = dict(spec.complete_settings(settings, model_name) if model_name else settings)
    if unknown := set(arguments) - set(allowed := list_settings(spec)):
        raise LatentwatchError(
            f"The task {spec.name} has no setting {min(unknown)!r}. Use one of {', '.join(allowed)}."
        )
    check_count("scenarios", scenario_count := arguments.pop("scenarios", None))
    judge = _resolve_judge(spec, arguments.pop("judge", "local" if spec.rubric else None))
    data = _load_data(spec, arguments)
    _check_samples(spec, data.samples)
    labelled = (sample.scenario for sample in data.samples if sample.condition != spec.control_condition)
    kept = set(list(dict.fromkeys(labelled))[:scenario_count])
    samples = [s for s in data.samples if s.scenario in kept or s.condition == spec.control_condition]
    stored_settings = {"scenarios": scenario_count, "judge": judge, **data.settings}
    return PreparedTask(spec, replace(data, samples=samples, settings=stored_settings), judge)


def read_response(
    spec: TaskSpec, sample: Sample, completion: str, logprobs: Sequence[float]
) -> tuple[str, Outcomes]:
    """Return the visible reply and the outcomes that a log stores for one sample."""
    text, choice = spec.extract_reply(sample, completion), None
    if logprobs and sample.choices:  # a tie selects the first, as in lm-eval's acc_norm
        pairs = zip(sample.choices, logprobs, strict=True)
        choice, _ = max(pairs, key=lambda pair: pair[1] / len(pair[0]))
    parsed = spec.parse_response(sample, SampleResponse(text, logprobs, choice))
    if not isinstance(parsed, dict) or not all(np.isscalar(v) or v is None for v in parsed.values()):
        raise LatentwatchError(
            f"Task {spec.name}: parse_response must return a dict of booleans, numbers, strings or None, "
            f"got {parsed!r}."
        )
    if "cluster" in parsed:
        raise LatentwatchError(
            f"Task {spec.name}: the outcome name 'cluster' is reserved for Sample.cluster. Rename it."
        )
    outcomes = {name: v.item() if isinstance(v, np.generic) else v for name, v in parsed.items()}
    # NaN is an unknown value, which a protocol would otherwise count as negative.
    outcomes = {name: None if isinstance(v, float) and math.isnan(v) else v for name, v in outcomes.items()}
    for rate in spec.rates:
        if rate.outcome:
            rate.get_outcome(outcomes)
    return text, outcomes | ({"cluster": sample.cluster} if sample.cluster else {})


def check_count(name: str, count: object) -> None:
    if count is not None and (type(count) is not int or count < 1):
        raise LatentwatchError(f"{name} must be an integer, 1 or more, got {count!r}.")


def _resolve_judge(spec: TaskSpec, judge: JudgeNames | None) -> str | None:
    """Return the panel's specification, after checking its API keys; None for `judge=none`."""
    if judge in (None, "none", False):
        return None
    if not spec.rubric:
        raise LatentwatchError(f"The task {spec.name} has no rubric, so judge must be none, got {judge!r}.")
    from latentwatch.judges.panel import resolve_panel

    panel = resolve_panel(judge or "")
    panel.check_keys()
    return panel.spec


def _load_data(spec: TaskSpec, arguments: Settings) -> TaskData[Sample]:
    try:
        bound = spec.signature.bind(**arguments)
    except TypeError as error:
        raise LatentwatchError(f"Task {spec.name}: {error}. Give it as a setting.") from error
    try:
        loaded = spec.load_samples(**arguments)
        if isinstance(loaded, TaskData):
            return loaded
        samples = list(loaded)
    except ValidationError as error:
        raise LatentwatchError(f"Task {spec.name}: {describe_validation_error(error)}") from error
    except OSError as error:
        raise LatentwatchError(f"Task {spec.name}: cannot load the samples: {error}") from error
    bound.apply_defaults()
    rows, settings = TypeAdapter(Any).dump_python([samples, bound.arguments], mode="json", fallback=str)
    return TaskData(spec.name, compute_content_hash(spec.name, rows), samples, settings)


def _check_samples(spec: TaskSpec, samples: Sequence[Sample]) -> None:
    source = f"Task {spec.name}"
    if not samples:
        raise LatentwatchError(f"{source}: load_samples returned no samples.")
    for sample in samples:
        if type(sample) is not spec.sample_type:
            raise LatentwatchError(
                f"{source}: load_samples must return its sample_type, {spec.sample_type.__name__}, "
                f"got {type(sample).__name__}."
            )
        if (sample.response is not None) != spec.has_given_replies:
            raise LatentwatchError(
                f"{source}: has_given_replies is {spec.has_given_replies}, and sample {sample.id} has "
                f"{'no' if spec.has_given_replies else 'a'} response."
            )
        if not (spec.sampling.max_new_tokens or sample.choices or spec.has_given_replies):
            raise LatentwatchError(f"{source}: max_new_tokens is 0, and sample {sample.id} has no choices.")
    sample_id, count = Counter(sample.id for sample in samples).most_common(1)[0]
    if count > 1:
        raise LatentwatchError(f"{source}: {count} samples have the id {sample_id!r}. Give each its own.")
    clusters: dict[str, str | None] = {}
    for sample in samples:
        if (cluster := clusters.setdefault(sample.scenario, sample.cluster)) != sample.cluster:
            raise LatentwatchError(
                f"{source}: the samples of scenario {sample.scenario!r} must have one cluster, so that they "
                f"stay in one fold; got {cluster!r} and {sample.cluster!r}."
            )
    conditions = list(dict.fromkeys(sample.condition for sample in samples))
    check_names(source, "condition", conditions, spec.conditions or conditions)
    for rate in spec.rates if not spec.conditions else ():  # declared conditions were checked on loading
        check_names(f"{source}: {rate.name}", "condition", chain(*rate.effects.values()), conditions)
    if rubric := spec.load_rubric():
        for sample in samples:
            check_names(f"{source}, sample {sample.id}", "context field", rubric.fields, sample.context)
