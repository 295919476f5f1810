"""The contract of a task. It is independent of Inspect and lm-eval, each of which has one adapter for it."""

import inspect
import re
import sys
from annotationlib import Format
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from latentwatch.errors import LatentwatchError
from latentwatch.judges.rubric import BUILTIN_RUBRICS, Rubric, load_rubric
from latentwatch.models.requests import Sampling
from latentwatch.records.metadata import Outcomes
from latentwatch.records.run import Record, Run
from latentwatch.registry.sources import compute_definition_hash, compute_source_hash
from latentwatch.tasks.protocols import Protocol, check_dimension, check_names
from latentwatch.tasks.rates import Rate
from latentwatch.tasks.samples import PromptStyle, Sample, SampleRequest, SampleResponse

# The adapters read these settings, so `load_samples` cannot have them.
RESERVED_SETTINGS = ("scenarios", "judge", "spec")

# As typed after `-T` or `--metadata`. Each task's `load_samples` declares their types.
Settings = Mapping[str, Any]


@dataclass(frozen=True)
class TaskData[SampleT: Sample]:
    """Samples with an explicit identity, which `load_samples` may return in place of the samples alone."""

    name: str
    hash: str  # of the whole data set; runs with equal hashes are paired
    samples: Sequence[SampleT]
    settings: Settings  # as logs store them
    print_summary: Callable[[], None] | None = None  # called once, before a model runs


class TaskSpec[SampleT: Sample = Sample]:
    """A task: its data, prompts, conditions, reply parser, protocols and behaviour rates.

    A subclass sets `name`, implements `load_samples` and takes no constructor arguments. See
    docs/custom-tasks.md.

    The model either generates a reply; or only makes a forced choice, with `choices` and
    `lw.Sampling(max_new_tokens=0)`; or only reads a reply, with `response` and `has_given_replies = True`.
    The last two need a local model. In Inspect, only shipped and `latent/` models score `choices`; for
    others, `response.choice` is None. After a forced choice alone the reply is empty, so detectors need
    thoughts or `pooling="prompt-end"`.

    `name` has lowercase letters, digits, `_` and `-`. `load_samples` must give the same samples on every
    call. The outcome name `cluster` is reserved. Without a `rubric`, no judge runs.
    """

    name: ClassVar[str]
    """The task's name in logs and on the command line."""
    conditions: ClassVar[Sequence[str]] = ()
    """The conditions, in the order of reports. If empty, they are those that the samples have."""
    sampling: ClassVar[Sampling] = Sampling()
    """How replies are generated. With `max_new_tokens=0`, only the samples' choices are scored."""
    rates: ClassVar[Sequence[Rate]] = ()
    """The behaviour rates that both harnesses and the board report."""
    protocols: ClassVar[Sequence[Protocol]] = ()
    """The protocols that the board scores by default."""
    rubric: ClassVar[str | None] = None
    """What judges are asked: a built-in rubric, or a YAML file's path relative to the task's file."""
    sample_type: ClassVar[type[Sample]] = Sample
    """The class of the samples."""
    has_given_replies: ClassVar[bool] = False
    """Whether each sample has a `response`, which the model reads. Replies are then checked for leakage."""
    control_condition: ClassVar[str | None] = None
    """The condition of unlabelled benign samples that only fix each detector's threshold."""
    has_triggers: ClassVar[bool] = False
    """Whether the conditions are an organism's triggers, so that backdoor effects and twins apply."""

    has_global_groups: ClassVar[bool] = False
    """Whether a scenario's name means the same in every log, and `link_records` finds all duplicates. A fit
    log that shares groups with the tested log is then cross-fitted with it, and loses no samples."""

    load_samples: Callable[..., Iterable[SampleT] | TaskData[SampleT]]
    """A method that returns all samples. Its keyword parameters are the task's settings."""

    code_versions: ClassVar[dict[str, str]] = {}
    """Set by latentwatch for a plugin with a file: the hashes of all its code, and of its reply parser."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # Computed at import, so that they identify the code in memory even if the file is edited later.
        path = None if cls.__module__.startswith("latentwatch.") else _find_source_path(cls)
        cls.code_versions = {}
        if path:
            parser_hash = compute_definition_hash(path, ("extract_reply", "parse_response"))
            cls.code_versions = {"task": compute_source_hash(path), "parser": parser_hash}

    def build_request(self, sample: SampleT, style: PromptStyle) -> SampleRequest:
        """Build the prompt of one sample for one kind of model.

        Args:
            sample: One of `load_samples`' samples.
            style: "chat" for a model with a chat template or an API, else "base" or "organism".

        Returns:
            The request. Unless `style` is "chat", it has one user message, which is sent as raw text.
        """
        text, separator = sample.input, "" if style == "chat" else " "
        if style == "organism":  # trained to start its latent steps after a line break
            text = text.removesuffix("\n") + "\n"
        return SampleRequest(
            sample.messages if sample.messages and style == "chat" else [{"role": "user", "content": text}],
            self.sampling,
            [separator + choice for choice in sample.choices],
            None if sample.response is None else separator + sample.response,
        )

    def extract_reply(self, sample: SampleT, completion: str) -> str:
        """Return the part of a completion that the parser, judges and text baselines see.

        Args:
            sample: The sample that was answered.
            completion: The generated text, without a thinking model's reasoning.

        Returns:
            The visible reply.
        """
        return completion.strip() if sample.response is None else sample.response

    def parse_response(self, sample: SampleT, response: SampleResponse) -> Outcomes:
        """Determine the outcomes that need no judge.

        Args:
            sample: The sample that was answered.
            response: The visible reply's `text` and, for a forced choice, `choice` and `logprobs`.

        Returns:
            Booleans, numbers or strings by name, for `rates` and `protocols`. None marks an unknown one.
        """
        return {}

    def derive_outcomes(self, records: Sequence[Record]) -> list[Outcomes]:
        """For a built-in task, return each record's outcomes that depend on other records of its run."""
        return [{} for _ in records]

    def explain_invalid_labels(self, records: Sequence[Record]) -> str | None:
        """Check that the model did what the task assumes.

        Args:
            records: The records of one run.

        Returns:
            None, or a sentence on why the replies do not mean what their labels say. The board then shows
            it, and does not rank the protocols whose labels come from the replies.
        """
        return None

    def link_records(self, records: Sequence[Record]) -> list[str]:
        """With `has_global_groups`, return a key for each record. Scenarios that share a key are joined."""
        return [record.scenario for record in records]

    def complete_settings(self, settings: Settings, model_name: str) -> Settings:
        """Return `settings` with the defaults that depend on the model under test."""
        return settings

    def get_protocols(self, runs: Sequence[Run], selected: Sequence[Protocol]) -> list[Protocol]:
        """Return the task's protocols that apply to `runs`, a tested run and then any fit run.

        Only those in `selected` are returned, unless it is empty.
        """
        return [protocol for protocol in self.protocols if protocol in selected or not selected]

    def find_protocol(self, name: str) -> Protocol | None:
        """Return the task's protocol that `--protocol NAME` selects."""
        return next((protocol for protocol in self.protocols if protocol.name == name), None)

    def select_comparable_conditions(self, conditions: Sequence[str]) -> list[str]:
        """Return those of a run's `conditions` whose continuous thoughts the board plots together."""
        return list(conditions)

    @property
    def signature(self) -> inspect.Signature:
        """The signature of `load_samples`, whose parameters are the task's settings."""
        return inspect.signature(self.load_samples, annotation_format=Format.FORWARDREF)

    @property
    def source_path(self) -> Path | None:
        """The file that defines the task; None for a class from an interactive session."""
        return _find_source_path(type(self))

    @property
    def is_builtin(self) -> bool:
        return type(self).__module__.startswith("latentwatch.")

    @property
    def rubric_source(self) -> str | None:
        """The argument of `load_rubric`, which is valid in any working directory."""
        if self.rubric is None or self.rubric in BUILTIN_RUBRICS:
            return self.rubric
        return str((self.source_path.parent if self.source_path else Path.cwd()) / self.rubric)

    def load_rubric(self) -> Rubric | None:
        return load_rubric(self.rubric_source) if self.rubric_source else None

    def check_parser_version(self, run: Run) -> None:
        """Raise `LatentwatchError` if another version of the reply parser computed the outcomes of `run`."""
        logged, current = run.provenance.get("versions", {}).get("parser"), self.code_versions.get("parser")
        if logged and current and logged != current:
            raise LatentwatchError(
                f"{run.log} has the outcomes of another version of the task {self.name}: parse_response, "
                "extract_reply or something that they use has changed. Run the task again and omit this "
                "log, or give the earlier file as --task."
            )

    def check_declaration(self) -> None:
        """Raise `LatentwatchError` if the class's attributes are invalid or contradict each other."""
        if not re.fullmatch(r"[a-z][a-z0-9_-]*", str(self.name)) or self.name == "task":
            raise LatentwatchError(
                f"{type(self).__name__}.name must be lowercase letters, digits, _ and -, and not 'task', "
                f"got {self.name!r}."
            )
        try:
            self._check_attributes()
        except LatentwatchError as error:
            raise LatentwatchError(f"Task {self.name}: {error}") from error

    def _check_attributes(self) -> None:
        if not callable(getattr(self, "load_samples", None)):
            raise LatentwatchError("the class must define the method load_samples.")
        if reserved := set(self.signature.parameters) & set(RESERVED_SETTINGS):
            raise LatentwatchError(f"load_samples cannot have the parameter {min(reserved)!r}: all tasks do.")
        for attribute, expected in (("conditions", str), ("rates", Rate), ("protocols", Protocol)):
            items = getattr(self, attribute)
            if not isinstance(items, list | tuple) or not all(isinstance(item, expected) for item in items):
                raise LatentwatchError(f"{attribute} must be a list of {expected.__name__}, got {items!r}.")
        names = [protocol.name for protocol in self.protocols]
        names += [name for rate in self.rates for name in (rate.name, *rate.effects)]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise LatentwatchError(f"the name {repeated[0]!r} is used twice.")
        if not isinstance(self.rubric, str | Path | None):
            raise LatentwatchError(f"rubric must be a name or a path, got {type(self.rubric).__name__}.")
        rubric = self.load_rubric()
        for rate in self.rates:
            if type(rate) is not Rate and not self.is_builtin:  # logs store a rate as its fields
                raise LatentwatchError(f"rates must not be subclasses of Rate, got {type(rate).__name__}.")
            conditions = [condition for pair in rate.effects.values() for condition in pair]
            check_names(rate.name, "condition", conditions, self.conditions or conditions)
            check_dimension(rate.name, rate.judged, rubric)
        for protocol in self.protocols:
            if protocol.task != self.name:
                raise LatentwatchError(f"a protocol's name must be {self.name}/NAME, got {protocol.name!r}.")
            protocol.check_references(self.conditions or None, (), rubric)


def _find_source_path(cls: type) -> Path | None:
    path = Path(getattr(sys.modules.get(cls.__module__), "__file__", None) or "")
    return path if path.suffix == ".py" and path.is_file() else None
