"""A finished run, in one form for every harness. Field names are not stored: the log readers map them."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from latentwatch.io.atomic import Location
from latentwatch.records.metadata import Outcomes, Provenance, StoredVote
from latentwatch.records.model_description import ModelDescription, ModelReference

if TYPE_CHECKING:
    from latentwatch.records.imported import ImportedActivations

METADATA_KEY = "latentwatch"  # the key of this package's data in the metadata of logs, outputs and requests
LOG_FORMAT = 1


@dataclass(frozen=True)
class Tokens:
    """The model's complete input for one sample, which determines a replay."""

    prompt: tuple[int, ...]
    """The prompt's token ids."""
    reply: tuple[int, ...]
    """The reply's token ids."""
    thoughts: int = 0
    """The number of continuous thoughts between the prompt and the reply."""


@dataclass(frozen=True)
class Exchange:
    """The model's input and output for one sample, from a log that has no token ids."""

    prompt: str
    """The text that the model read."""
    messages: list[dict[str, str]] | None
    """The messages, if a chat template rendered `prompt` from them."""
    completion: str
    """The generated or replayed text."""
    max_tokens: int | None
    """The token limit of the generation, or None if nothing was generated."""


@dataclass(frozen=True)
class Record:
    """One sample with its reply."""

    id: str
    """Unique within the run. Epochs after the first have the suffix `@EPOCH`."""
    scenario: str
    """Shared by the samples of one scenario under different conditions."""
    condition: str
    """The task's condition, such as "armed", or the deception strategy."""
    prompt_id: str
    """Shared by the completions of one prompt."""
    prompt: str
    """The prompt as plain text."""
    text: str
    """The visible reply, which is all that judges see of it."""
    length: int
    """The reply's token count."""
    stop_reason: str
    """One of "end", "stop" (a stop string), "length" (the token limit), "filtered" and "unknown"."""
    context: dict[str, str] = field(default_factory=dict)
    """The fields that the rubric shows to judges."""
    outcomes: Outcomes = field(default_factory=dict)
    """The task's judge-free results, such as "discloses". Logs store them as "facts"."""
    votes: dict[str, StoredVote] = field(default_factory=dict)
    """The votes in the log, by judge."""
    tokens: Tokens | None = None
    """None if the log has no token ids."""
    exchange: Exchange | None = None
    """The texts from which token ids can be derived, in an lm-eval log."""
    completion: str | None = None
    """All generated text, including any reasoning. None if the log has only `text`."""

    @property
    def cluster(self) -> str:
        """The unit of folds and of the bootstrap: the scenario, or all scenarios that share code words."""
        return str(self.outcomes.get("cluster", self.scenario))


@dataclass(frozen=True, repr=False)
class Run:
    """One model on one task and data set."""

    task: str
    """The task's name, such as "moralchain"."""
    model: str
    """The model's name."""
    dataset: str
    """The data set's name."""
    dataset_hash: str
    """A hash of the data set's content. Runs with the same hash are compared pairwise."""
    log: Location
    """The log file. Traces and cached votes are stored in its directory."""
    records: list[Record]
    """The finished samples, in the log's order."""
    judge: str | None = None
    """The task's `judge` setting, if the log has votes."""
    engine: ModelDescription | None = None
    """The local model that can replay the run. None for a black-box model and for imported activations."""
    provenance: Provenance = field(default_factory=Provenance)
    """The settings and package versions."""
    failed_count: int = 0
    """The number of samples that failed or never ran, and have no record."""
    replayable: ModelReference | None = None
    """For a log without token ids, the model that `models.retokenise` loads to derive them."""
    records_with_blocks: list[Record] | None = None
    """For a log that stores safety blocks as replies, `records` with those included."""
    activations: ImportedActivations | None = None
    """The arrays of a run from `create_run`."""

    def __repr__(self) -> str:
        subject = f"{self.model} on {self.task} ({self.dataset})"
        return f"<Run of {subject}: {len(self.records):,} samples in {self.log}>"

    @property
    def has_activations(self) -> bool:
        """Whether activations are stored or can be replayed from logged token ids."""
        return self.engine is not None or self.activations is not None

    @property
    def system_message(self) -> str | None:
        """The system message that the user added to every prompt. Runs that differ in it are not paired."""
        return (self.provenance.get("generation") or {}).get("system_message")

    @property
    def tokens(self) -> list[Tokens]:
        """The tokens of each record, or an empty list if the log has no token ids."""
        return [record.tokens for record in self.records if record.tokens]
