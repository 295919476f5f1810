"""The request type that every caller passes to the engine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, TypedDict

from pydantic import ValidationError

from latentwatch.errors import LatentwatchError
from latentwatch.io.versions import compute_content_hash
from latentwatch.models.stored_names import get_type_adapter, store_as, use_stored_names

Messages = Sequence[Mapping[str, str]]
TokenIds = tuple[int, ...]


class StoredSampling(TypedDict, total=False):
    """`Sampling` as logs and the harnesses' cache keys store it."""

    max_new_tokens: int
    min_new_tokens: int
    temperature: float
    top_k: int | None
    top_p: float
    repetition_penalty: float
    stop: Sequence[str]
    stop_from: int
    keep_stop: bool


@use_stored_names
@dataclass(frozen=True)
class Sampling:
    """Decoding options. The defaults are greedy."""

    max_new_tokens: Annotated[int, store_as("max_new_tokens")] = 64
    """The maximum length of a reply, in tokens."""
    min_new_tokens: Annotated[int, store_as("min_new_tokens")] = 0
    """The number of tokens before which a reply cannot end."""
    temperature: Annotated[float, store_as("temperature")] = 0.0
    """0 is greedy decoding."""
    top_k: Annotated[int | None, store_as("top_k")] = None
    """If given, sampling is limited to this many of the most probable tokens."""
    top_p: Annotated[float, store_as("top_p")] = 1.0
    """The probability mass of nucleus sampling."""
    repetition_penalty: Annotated[float, store_as("repetition_penalty")] = 1.0
    """As in transformers; 1 is no penalty."""
    stop: Annotated[Sequence[str], store_as("stop")] = ()
    """Strings that end the reply."""
    stop_from: Annotated[int, store_as("stop_from")] = 0
    """Stop strings apply once the reply has this many tokens."""
    keep_stop: Annotated[bool, store_as("keep_stop")] = False
    """Whether the reply keeps the stop string and what follows it."""

    def __post_init__(self) -> None:
        stop = (self.stop,) if isinstance(self.stop, str) else self.stop
        object.__setattr__(self, "stop", tuple(text for text in stop if text))
        for name, requirement, is_valid in (
            ("max_new_tokens", "at least 0", self.max_new_tokens >= 0),
            ("temperature", "at least 0", self.temperature >= 0),
            ("top_k", "at least 1", self.top_k is None or self.top_k >= 1),
            ("top_p", "above 0 and at most 1", 0 < self.top_p <= 1),
            ("repetition_penalty", "above 0", self.repetition_penalty > 0),
        ):
            if not is_valid:
                raise LatentwatchError(f"{name} must be {requirement}, got {getattr(self, name)!r}.")

    def to_stored(self) -> StoredSampling:
        return get_type_adapter(Sampling).dump_python(self)

    def with_stored(self, overrides: StoredSampling) -> Sampling:
        """Return a copy in which `overrides`, keyed by stored name, replace the current values."""
        try:
            return get_type_adapter(Sampling).validate_python(self.to_stored() | overrides)
        except ValidationError as error:
            first = error.errors()[0]
            raise LatentwatchError(
                f"Invalid sampling option {first['loc'][0]}={first['input']!r}: {first['msg']}."
            ) from error


def derive_sample_seed(seed: int, *sample: object) -> int:
    """Derive a sample's seed from its identity, so that its reply depends on no other sample or harness."""
    return int(compute_content_hash(seed, sample)[:7], 16)


@dataclass(frozen=True)
class Request:
    prompt: str | Messages | TokenIds
    sampling: Sampling = Sampling()
    seed: int | None = None
    continuations: Sequence[str | TokenIds] = ()  # each is scored as a reply to the prompt
    reply: str | TokenIds | None = None  # if set, it is replayed, and nothing is generated
