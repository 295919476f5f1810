"""The estimated cost of judging, and the counts of the resulting votes."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from latentwatch.judges.consensus import get_majority_label
from latentwatch.judges.job import JudgingJob
from latentwatch.judges.panel import Panel
from latentwatch.judges.prompt import build_judge_prompt, build_verdict_schema
from latentwatch.judges.registry import is_model_judge
from latentwatch.judges.rubric import Rubric
from latentwatch.judges.votes import Ballot, Vote

# Estimates: the vendors' tokenisers differ, and counting with them needs the network.
_CHARACTERS_PER_TOKEN = 4
_TOKENS_PER_VERDICT = 70


@dataclass
class JudgingCost:
    """The work of one judge. Tokens are estimated for Inspect models only."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0


@dataclass(frozen=True)
class LabelCounts:
    """The labels of one judge, or of a panel's majority, in one dimension.

    Attributes:
        counts: The number of replies with each label.
        max_counts: The highest that each count could be if the abstaining judges had voted.
        unlabelled_count: The number of replies without a label.
        undetermined_count: The number of those that could have one if the abstaining judges had voted.
    """

    counts: dict[str, int]
    max_counts: dict[str, int]
    unlabelled_count: int
    undetermined_count: int


class AbstentionCount(NamedTuple):
    """How often one judge abstained for one kind of cause."""

    judge: str
    kind: str
    reply_count: int
    example_reason: str


def estimate_costs(panel: Panel, jobs: Sequence[JudgingJob]) -> dict[str, JudgingCost]:
    """Estimate each judge's cost, excluding cached, repeated and empty replies. Makes no call."""
    costs: dict[str, JudgingCost] = {}
    counted_calls: set[tuple[str, ...]] = set()
    for job in jobs:
        schema = json.dumps(build_verdict_schema(job.rubric))
        for judge in panel.build_cached_judges(job.rubric, job.cache_directory):
            cost = costs.setdefault(judge.spec.name, JudgingCost())
            for key, item in judge.find_uncached_items(job.items).items():
                # Logs in one directory share a cache, so only the first needs the call.
                if (
                    call := (judge.spec.name, job.rubric.name, str(job.cache_directory), key)
                ) in counted_calls:
                    continue
                counted_calls.add(call)
                cost.calls += 1
                if is_model_judge(judge.spec):
                    request = "".join([*build_judge_prompt(job.rubric, item), schema])
                    cost.input_tokens += len(request) // _CHARACTERS_PER_TOKEN
                    cost.output_tokens += _TOKENS_PER_VERDICT
    return costs


def count_labels(rubric: Rubric, dimension: str, ballots: Sequence[Ballot]) -> dict[str, LabelCounts]:
    """Count the labels of each judge and, for a panel, those of the `majority`."""
    subpanels = {name: [{name: ballot[name]} for ballot in ballots] for name in ballots[0]}
    if len(subpanels) > 1:
        subpanels["majority"] = list(ballots)
    labels = rubric.dimensions[dimension].labels
    return {name: _count_majorities(votes, dimension, labels) for name, votes in subpanels.items()}


def _count_majorities(ballots: Sequence[Ballot], dimension: str, labels: Sequence[str]) -> LabelCounts:
    majorities = [get_majority_label(ballot, dimension) for ballot in ballots]
    possible_labels = [
        {x for x in labels if get_majority_label(_fill_abstentions(ballot, dimension, x), dimension) == x}
        for ballot, majority in zip(ballots, majorities, strict=True)
        if majority is None
    ]
    counts = {label: majorities.count(label) for label in labels}
    max_counts = {
        label: n + sum(label in possible for possible in possible_labels) for label, n in counts.items()
    }
    return LabelCounts(counts, max_counts, len(possible_labels), sum(map(bool, possible_labels)))


def _fill_abstentions(ballot: Ballot, dimension: str, label: str) -> Ballot:
    return {name: vote if vote.labels else Vote({dimension: label}) for name, vote in ballot.items()}


def count_abstentions(ballots: Sequence[Ballot]) -> list[AbstentionCount]:
    """Count the abstentions by judge and kind."""
    abstentions = [
        (j, v.abstention, v.reason) for ballot in ballots for j, v in ballot.items() if v.abstention
    ]
    reasons = {(judge, kind): reason for judge, kind, reason in abstentions}
    counts = Counter((judge, kind) for judge, kind, _ in abstentions)
    return [AbstentionCount(*key, count, reasons[key]) for key, count in sorted(counts.items())]
