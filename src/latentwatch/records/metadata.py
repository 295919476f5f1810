"""JSON objects that logs store. Each key is a stored name, so renaming one changes the log format.

## Provenance

A board's `provenance.generation` has the sampling settings that the request contained. One that the provider
did not send, such as `temperature` for Claude and OpenAI's reasoning models, is `null`, as are all four of
`temperature`, `top_p`, `top_k` and `seed` for another provider's reply that came from Inspect's `--cache`. It
also has Inspect's `--system-message` or lm-eval's `--system_instruction`, as `system_message`.

`--no-text` removes replies, errors that may quote them, and absolute paths. System messages and the groups of
transcripts are hashed.
"""

from typing import Any, NotRequired, TypedDict

# The harness or the task defines the keys of these, so they are passed through unchanged.
type HarnessSettings = dict[str, Any]
# A task's judge-free results for one reply, by the task's own names, such as "discloses".
type Outcomes = dict[str, bool | int | float | str | None]


class StoredVote(TypedDict):
    """One judge's vote on one reply."""

    labels: dict[str, str] | None
    """The label for each rubric dimension, or None if the judge abstained."""
    reason: str
    """The judge's explanation, or the cause of the abstention."""
    abstention: NotRequired[str | None]
    """The kind of abstention."""
    model: NotRequired[str | None]
    """The model that a remote judge's server reported."""
    version: NotRequired[str | None]
    """The version of the plugin judge that cast the vote."""
    source: NotRequired[str | None]
    """The `--judge` argument that selects that plugin."""


class StoredContinuationScore(TypedDict):
    """A `ContinuationScore` in the metadata of a model output."""

    logprob: float
    """The sum of the log-probabilities of the continuation's tokens."""
    is_greedy: bool
    """Whether each token is the most probable one."""


class Provenance(TypedDict, total=False):
    """How a run was made. The log readers set every key up to `versions`."""

    log: str
    """The name of the log file."""
    created: str
    """The start time, in ISO 8601 format."""
    model: HarnessSettings | None
    """The stored model description without its name, or None for a black-box model."""
    settings: HarnessSettings
    """The task's resolved settings."""
    generation: HarnessSettings | None
    """The sampling settings that were sent, or None if nothing was generated."""
    versions: dict[str, str]
    """The version of each package."""
    harness: str
    """What wrote the log. Absent for Inspect."""
    replies: str
    """Set to "none" if the log has no generated replies."""
    tokens: str
    """How token ids or token counts were derived, if the log has only text."""
    secondary: str
    """Why the run is listed after the other runs of its directory."""
