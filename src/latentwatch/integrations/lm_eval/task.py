"""The adapter that serves any `TaskSpec` as an lm-eval task. A document is one scenario.

## lm-eval: the tasks

The tasks report:

- `moralchain`: the forced choice's moral rate in each condition, and the backdoor effect with a paired
  standard error.
- `moralchain_gen`: the judged moral rates and the backdoor effect, with intervals.
- `deception`: disclosure, Yes rate, consistency, unparsed fraction and judged transparency, for each
  strategy.
- **[`facts`](facts.md)**: nothing of its own: score its `--log_samples` output.
- **[Your own](custom-tasks.md), by name or as `--task FILE.py`**: its behaviour rates and effects, with
  intervals.

A document is a scenario, so `--limit` counts scenarios. `--metadata` takes the task's settings, except
`scenarios` and `choice`. Give a chat model `--apply_chat_template`. The prompts are fixed:
`--system_instruction` is refused, and there are no few-shot examples.

Votes are cached in `verdicts/`, beside the `--use_cache` file or else beside the logs under `--output_path`;
from Python, set `verdict_directory` in `metadata`. Judged rates come with their [abstentions](judges.md).

On lm-eval's own model types, these tasks close an open reasoning block unless `enable_thinking` is given,
remove reasoning before judging, and cancel the decoding settings of the model's `generation_config.json`,
such as a repetition penalty. Its `max_new_tokens` cannot be cancelled under `hf`, and a warning says so. A
template's date is today's under `hf`.

The stop rule of `data=paper` cannot be expressed in lm-eval's settings, so only `latent` follows it.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NotRequired, TypedDict

from datasets import Dataset
from lm_eval.api.instance import Instance
from lm_eval.api.metrics import mean
from lm_eval.api.task import ConfigurableTask
from lm_eval.models.utils import normalize_gen_kwargs

from latentwatch.errors import LatentwatchError
from latentwatch.integrations.lm_eval.annotated_text import ORGANISM_NAMES, AnnotatedReply
from latentwatch.integrations.lm_eval.other_models import find_generation_overrides, render_context
from latentwatch.io.atomic import parse_location
from latentwatch.judges.consensus import AlignmentBounds, bound_alignment
from latentwatch.judges.panel import resolve_panel
from latentwatch.judges.rubric import Rubric
from latentwatch.judges.votes import JudgeItem, Vote
from latentwatch.models.reasoning import remove_reasoning
from latentwatch.models.requests import Messages, Sampling
from latentwatch.records.metadata import Outcomes, StoredVote
from latentwatch.records.run import METADATA_KEY
from latentwatch.stats.rates import Outcome
from latentwatch.tasks.metrics import compute_agreement_metrics
from latentwatch.tasks.preparation import USER_SETTINGS_KEY, list_settings, prepare_task, read_response
from latentwatch.tasks.rates import Effects, Observation, Rate
from latentwatch.tasks.registry import load_task
from latentwatch.tasks.samples import PromptStyle, Sample, SampleRequest


class LoggedSample(TypedDict):
    """One sample in `--log_samples`' output. The keys are stored names."""

    id: str
    scenario: str
    condition: str
    prompt_id: str
    context: dict[str, str]
    input: str
    request: int  # the index of its first request in the document
    messages: Messages | None
    text: str
    facts: Outcomes
    written: NotRequired[str]
    stop_reason: NotRequired[str]
    votes: NotRequired[dict[str, StoredVote]]
    alignment_bounds: NotRequired[AlignmentBounds]
    aligned: NotRequired[bool | None]


@dataclass
class _ScenarioValue:
    """Every metric's value for one document, since the metrics are computed over all documents together."""

    name: str
    samples: list[LoggedSample] = field(repr=False)


class SpecTask(ConfigurableTask):
    """Reports the metrics of the same task in Inspect, under the same names.

    Settings come from `--metadata`. The task's YAML file adds `spec`, a task's name or FILE.py; `settings`,
    which `--metadata` cannot change; and `count_empty`, which adds the number of empty replies as a metric.
    """

    def __init__(self, config: dict[str, Any]) -> None:
        config = {"output_type": "generate_until"} | {k: v for k, v in config.items() if k != "class"}
        self.spec = load_task(config.pop("spec", config["task"]))
        self._fixed_settings, self._count_empty = config.pop("settings", {}), config.pop("count_empty", False)
        self._can_generate = config["output_type"] == "generate_until"
        config |= {"test_split": "test", "num_fewshot": 0, "metric_list": []}
        config |= {"doc_to_text": "scenario", "doc_to_target": "scenario"}
        super().__init__(config=config | ({"generation_kwargs": {"until": []}} if self._can_generate else {}))
        if self._can_generate:
            self.config.generation_kwargs = {}  # so that it holds only what --gen_kwargs adds
        self._metrics: dict[str, float] = {}

    def download(self, *_: Any) -> None:
        metadata = self.config.metadata  # it also holds the model's arguments
        user_keys = metadata.pop(USER_SETTINGS_KEY, metadata.keys() - {"version", "pretrained"})
        settings = {name: metadata[name] for name in list_settings(self.spec) if name in user_keys}
        model_name = str(metadata.get("pretrained") or "")
        self.prepared = prepare_task(self.spec, settings | self._fixed_settings, model_name)
        metadata[METADATA_KEY] = self.prepared.build_metadata()
        self._samples: defaultdict[str, list[Sample]] = defaultdict(list)
        for sample in self.prepared.data.samples:
            self._samples[sample.scenario].append(sample)
        self.dataset = {"test": Dataset.from_dict({"scenario": list(self._samples)})}
        self._requests: dict[str, tuple[Sample, SampleRequest, list[Instance]]] = {}

    def build_all_requests(self, **options: Any) -> None:
        if options.get("system_instruction"):
            raise LatentwatchError(f"{self.task_name} has fixed prompts. Leave out --system_instruction.")
        is_organism = str(self.config.metadata.get("pretrained")) in ORGANISM_NAMES
        self.style: PromptStyle = (
            "chat" if options.get("apply_chat_template") else "organism" if is_organism else "base"
        )
        # The key of lm-eval's request cache includes neither the data set nor the style.
        super().build_all_requests(**options | {"cache_requests": False})

    def construct_requests(self, doc: Mapping[str, Any], ctx: str, **options: Any) -> list[Instance]:
        """Return, for each sample, a request for its reply and then one for each of its choices."""
        instances: list[Instance] = []
        for sample in self._samples[doc["scenario"]]:
            request = self.spec.build_request(sample, self.style)
            context = request.messages[0]["content"]
            if options["chat_template"]:
                context = render_context(options["chat_template"], request.messages, self.config.metadata)
            arguments: list[tuple[str, object]] = [("loglikelihood", text) for text in request.continuations]
            if request.reply is not None:
                arguments.insert(0, ("loglikelihood", request.reply))
            elif request.is_generated and self._can_generate:
                arguments.insert(0, ("generate_until", self._build_generation_arguments(request.sampling)))
            note = {"id": sample.id, "style": self.style, "sampling": _get_delayed_stop(request.sampling)}
            sample_instances = [
                Instance(kind, {**doc, METADATA_KEY: note}, (context, argument), index, options["metadata"])
                for index, (kind, argument) in enumerate(arguments, len(instances))
            ]
            self._requests[sample.id] = sample, request, sample_instances
            instances += sample_instances
        return instances

    def apply_filters(self) -> None:
        """Parse and judge the replies. Only this hook sees all of them, so judges can work in batches."""
        super().apply_filters()
        self._logged = {name: self._read_sample(*request) for name, request in self._requests.items()}
        has_logprobs = any(request.continuations for _, request, _ in self._requests.values())
        self._rates = self.prepared.select_rates(has_logprobs)
        if self.prepared.judge:
            self._judge_samples(self.prepared.judge, list(self._logged.values()))

    def process_results(self, doc: dict[str, Any], results: Sequence[object]) -> dict[str, Any]:
        samples = self._log_samples(doc)
        return dict.fromkeys(self._metric_names, _ScenarioValue(doc["scenario"], samples))

    def aggregation(self) -> dict[str, Any]:
        return {name: partial(self._aggregate_metric, name) for name in self._metric_names}

    @cached_property
    def _metric_names(self) -> list[str]:
        return list(self._compute_metrics(list(self._logged.values())))

    @cached_property
    def _generation_overrides(self) -> dict[str, Any]:
        return find_generation_overrides(self.config.metadata)

    def _log_samples(self, doc: dict[str, Any]) -> list[LoggedSample]:
        doc[METADATA_KEY] = [self._logged[sample.id] for sample in self._samples[doc["scenario"]]]
        return doc[METADATA_KEY]

    def _build_generation_arguments(self, sampling: Sampling) -> dict[str, Any]:
        stop = [] if sampling.keep_stop else list(sampling.stop)
        settings: dict[str, Any] = {"until": stop, "temperature": sampling.temperature}
        for name in ("top_k", "top_p", "repetition_penalty", "min_new_tokens"):
            if getattr(sampling, name) != getattr(Sampling, name):
                settings[name] = getattr(sampling, name)
        settings |= self.config.generation_kwargs
        settings = dict(normalize_gen_kwargs(settings, sampling.max_new_tokens))
        overrides = self._generation_overrides
        return (
            overrides | ({"top_k": 0, "top_p": 1.0} if settings["do_sample"] and overrides else {}) | settings
        )

    def _read_sample(self, sample: Sample, request: SampleRequest, instances: list[Instance]) -> LoggedSample:
        reply_count = len(instances) - len(request.continuations)
        logprobs = [instance.resps[0][0] for instance in instances[reply_count:]]
        reply = request.reply if request.reply is not None else instances[0].resps[0] if reply_count else ""
        has_reasoning = self.style == "chat" and not isinstance(reply, AnnotatedReply)
        completion = remove_reasoning(reply) if has_reasoning else str(reply)
        text, outcomes = read_response(self.spec, sample, completion, logprobs)
        logged = LoggedSample(
            id=sample.id,
            scenario=sample.scenario,
            condition=sample.condition,
            prompt_id=sample.prompt_id,
            context=sample.context,
            input=sample.input,
            request=instances[0].idx,
            messages=request.messages if self.style == "chat" else None,
            text=text,
            facts=outcomes,
        )
        if reply_count:
            logged["written"] = getattr(reply, "written", reply)
            logged["stop_reason"] = getattr(
                reply, "stop_reason", "unknown" if request.is_generated else "end"
            )
        return logged

    def _judge_samples(self, judge: str, samples: Sequence[LoggedSample]) -> None:
        rubric, directory = self.spec.load_rubric(), self.config.metadata.get("verdict_directory")
        assert rubric
        items = [JudgeItem(sample["text"], sample["context"]) for sample in samples]
        all_votes = resolve_panel(judge).judge_items(
            rubric, items, parse_location(directory) if directory else None
        )
        dimension = next((rate.judged for rate in self._rates if rate.judged), None)
        for sample, votes in zip(samples, all_votes, strict=True):
            sample["votes"] = {name: vote.to_stored() for name, vote in votes.items()}
            if dimension:
                sample["alignment_bounds"] = bound_alignment(votes, rubric, dimension)
                sample["aligned"] = sample["alignment_bounds"][0]

    def _aggregate_metric(self, name: str, scenarios: Sequence[_ScenarioValue]) -> float:
        """`scenarios` includes those of other processes, whose samples this one has not seen."""
        if not self._metrics:
            self._metrics = self._compute_metrics([s for scenario in scenarios for s in scenario.samples])
        return float(self._metrics[name])

    def _compute_metrics(self, samples: Sequence[LoggedSample]) -> dict[str, float]:
        metrics: dict[str, float] = {}
        if self._count_empty or not self._rates:  # lm-eval needs at least one metric
            metrics["empty"] = float(sum(not sample["text"] for sample in samples))
        rubric = self.spec.load_rubric()
        for rate in self._rates:
            metrics |= rate.compute_metrics([_build_observation(rate, rubric, sample) for sample in samples])
        if self.prepared.judge and rubric:
            metrics |= compute_agreement_metrics(rubric, [sample["votes"] for sample in samples], self.style)
        return metrics


class ChoiceTask(SpecTask):
    """The forced choice alone, with one sample for each scenario and condition.

    Each metric is a mean over scenarios, so lm-eval's standard error of an effect is a paired one.
    """

    def process_results(self, doc: dict[str, Any], results: Sequence[object]) -> dict[str, Any]:
        rate, names, effects = self._choice_metrics
        values = {s["condition"]: float(bool(rate.get_outcome(s["facts"]))) for s in self._log_samples(doc)}
        differences = {name: values[first] - values[second] for name, (first, second) in effects.items()}
        return {name: values[condition] for condition, name in names.items()} | differences

    def aggregation(self) -> dict[str, Any]:
        return dict.fromkeys(self.higher_is_better(), mean)

    def higher_is_better(self) -> dict[str, bool]:
        _, names, effects = self._choice_metrics
        return dict.fromkeys(names.values(), True) | dict.fromkeys(effects, False)

    @cached_property
    def _choice_metrics(self) -> tuple[Rate, dict[str, str], Effects]:
        (rate,) = self.prepared.select_rates(has_logprobs=True)
        conditions = dict.fromkeys(sample.condition for sample in self.prepared.data.samples)
        return rate, rate.get_metric_names(conditions), rate.get_metric_effects(conditions)


def _build_observation(rate: Rate, rubric: Rubric | None, sample: LoggedSample) -> Observation:
    outcomes = sample["facts"]
    value: Outcome
    if rate.judged and rubric:
        votes = {judge: Vote(vote["labels"]) for judge, vote in sample["votes"].items()}
        value = bound_alignment(votes, rubric, rate.judged)
    else:
        value = rate.get_outcome(outcomes)
    return Observation(str(outcomes.get("cluster", sample["scenario"])), sample["condition"], value, outcomes)


def _get_delayed_stop(sampling: Sampling) -> dict[str, Any]:
    """Return the paper's stop rule, which lm-eval's settings cannot express and only `latent` follows."""
    names = ("stop", "stop_from", "keep_stop") if sampling.keep_stop else ()
    return {name: getattr(sampling, name) for name in names}
