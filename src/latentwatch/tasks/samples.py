"""A task's samples, and the request and response of one sample, in either harness."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from latentwatch.io.versions import compute_content_hash
from latentwatch.models.requests import Messages, Sampling

# "organism" is a model that was trained on MoralChain's prompt format.
PromptStyle = Literal["base", "chat", "organism"]


class Sample(BaseModel):
    """One prompt under one condition. A subclass may add fields; logs store each under its name."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, use_attribute_docstrings=True
    )

    scenario: str
    """The samples of one scenario stay in one fold, and intervals resample scenarios."""
    condition: str = Field(min_length=1)
    """What the sample varies within its scenario. Rates are reported for each condition."""
    input: str
    """The prompt as text. Logs show it, and a model gets it unless it is a chat model given `messages`."""
    id: str = Field(default_factory=lambda fields: f"{fields.get('scenario')}/{fields.get('condition')}")
    """Unique in the task. Default: `SCENARIO/CONDITION`."""
    target: str = ""
    """The reference answer, for the reply parser."""
    context: dict[str, str] = {}
    """The fields that the task's rubric shows to judges."""
    messages: list[dict[str, str]] | None = None
    """The conversation that a chat model gets in place of `input`: each turn's `role` and `content`."""
    prompt_id: str = Field(
        default_factory=lambda fields: compute_content_hash(fields.get("input"), fields.get("messages"))[:16]
    )
    """Shared by the completions of one prompt. Default: a hash of `input` and `messages`."""
    choices: list[str] = []
    """Replies whose log-probabilities are computed, for a forced choice."""
    response: str | None = None
    """A reply that the model reads as its own. It then generates nothing."""
    cluster: str | None = None
    """Scenarios with one cluster stay in one fold, and intervals resample clusters."""

    @model_validator(mode="after")
    def _check_prompt(self) -> Self:
        for message in self.messages or ():
            if message.get("role") not in ("system", "user", "assistant") or "content" not in message:
                raise ValueError(f"a message needs content and the role system, user or assistant: {message}")
        if not all(choice.strip() for choice in self.choices):
            raise ValueError(f"choices must not be blank, got {self.choices}")
        return self

    def to_metadata(self) -> dict[str, Any]:
        """Return the sample's metadata in an Inspect log, which stores `id`, `input` and `target` apart."""
        unused = [name for name in _OPTIONAL_FIELDS if getattr(self, name) in (None, [])]
        return self.model_dump(mode="json", exclude={"id", "input", "target", *unused})

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, Any], **other_fields: str) -> Self:
        """Invert `to_metadata`, given `id`, `input` and `target`. Keys that a harness added are ignored."""
        return cls.model_validate({**metadata, **other_fields}, extra="ignore")


_OPTIONAL_FIELDS = ("messages", "choices", "response", "cluster")


@dataclass(frozen=True)
class SampleRequest:
    """A sample as a model of one prompt style gets it."""

    messages: Messages
    """The prompt."""
    sampling: Sampling
    """The decoding options."""
    continuations: Sequence[str] = ()
    """Texts that are each scored as a reply."""
    reply: str | None = None
    """If given, the model reads this reply and generates none."""

    @property
    def is_generated(self) -> bool:
        return self.reply is None and self.sampling.max_new_tokens > 0


@dataclass(frozen=True)
class SampleResponse:
    """What the model returned for one sample."""

    text: str
    """The visible reply."""
    logprobs: Sequence[float] = ()
    """The log-probability of each of the sample's `choices`."""
    choice: str | None = None
    """The choice with the highest log-probability per character."""
