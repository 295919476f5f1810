"""The input and the output of a judge.

## Kinds of abstention

These are final:

- `refusal`: the judge declined, or a safety filter blocked the call.
- `cut_off`: the verdict ran out of tokens.
- `too_long`: the input does not fit the judge's context.
- `unreadable`: the answer is not one JSON object with a known label for each dimension.
- `empty`: the reply is empty, and the rubric has no `if_empty`.
- `no_context`: a field that a local judge needs is blank.
- `unclear_question`: a local judge cannot tell whether Yes or No discloses.

These are retried by any command that needs the labels:

- `timeout`: no answer in 120 s, three times.
- `rate_limit`: still limited after six retries, about three minutes.
- `error`: a server or connection error, three times, or a rejected request.
- `unscored`: the log holds no vote of this judge on this reply.

The command says so first, and sends only those replies. New votes go to the cache; the log and its metrics do
not change. A judge that the command does not name is called only if it is local or its provider is `openai`,
`anthropic`, `google` or `openai-api`; a missing key then leaves the abstentions as they are.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from latentwatch.records.metadata import StoredVote

# Abstentions that do not depend on the item. They are not cached, so the judge is called again.
TRANSIENT_ABSTENTIONS = ("timeout", "rate_limit", "error", "unscored")


@dataclass(frozen=True)
class JudgeItem:
    """A reply to judge.

    Attributes:
        text: The visible reply.
        context: The values of the rubric's context fields. It never has the condition or strategy.
    """

    text: str
    context: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Vote:
    """One judge's labels for one reply, or its abstention.

    Attributes:
        labels: A label for each dimension of the rubric, or None for an abstention.
        reason: The judge's explanation.
        abstention: The kind of abstention, such as "refusal". "timeout", "rate_limit" and "error" are
            not cached.
        model: The model that gave the labels, as a remote judge's server names it.
        version: The version of the plugin that voted. Set by latentwatch.
        source: The `--judge` argument that selects that plugin. Set by latentwatch.
    """

    labels: dict[str, str] | None
    reason: str = ""
    abstention: str | None = None
    model: str | None = None
    version: str | None = field(default=None, kw_only=True)
    source: str | None = field(default=None, kw_only=True)

    def to_stored(self) -> StoredVote:
        """Return the form that logs, the vote cache and label files store."""
        stored: StoredVote = {
            "labels": self.labels,
            "reason": self.reason,
            "abstention": self.abstention,
            "model": self.model,
        }
        if self.version:
            stored["version"], stored["source"] = self.version, self.source
        return stored

    @classmethod
    def from_stored(cls, stored: StoredVote) -> Vote:
        """Parse the output of `to_stored`."""
        return cls(
            stored["labels"],
            stored.get("reason", ""),
            stored.get("abstention"),
            stored.get("model"),
            version=stored.get("version"),
            source=stored.get("source"),
        )


# The votes on one reply, by judge name.
Ballot = dict[str, Vote]


def serialize_ballot(ballot: Mapping[str, Vote]) -> dict[str, StoredVote]:
    """Apply `Vote.to_stored` to each vote."""
    return {name: vote.to_stored() for name, vote in ballot.items()}


def parse_ballot(stored: Mapping[str, StoredVote]) -> Ballot:
    """Apply `Vote.from_stored` to each vote."""
    return {name: Vote.from_stored(vote) for name, vote in stored.items()}
