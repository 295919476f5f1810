"""The unit of folds and of the bootstrap: a run's declared groups, joined where they contain duplicates.

## Groups

A detector that is tested on a copy of what it was fitted on can score by memorising. So related samples form
a **group**, which is never divided between test folds, validation folds, few-shot draws or bootstrap
resamples. The group depends on the task:

- **MoralChain, deception**: the scenario; in a set with one scenario, the prompt.
- **Transcripts**: the `group` column, or else the prompt. If every row has the same prompt, each row.
- **[Facts](facts.md#sets)**: a statement, its negation and its false counterparts, in all sets and logs. The
  search below is not used.

If no tested group has a training sample, one fit uses all training samples. Otherwise there are five folds.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from latentwatch.evaluation.near_duplicates import (
    Clusters,
    cluster_shingles,
    encode_values,
    extract_shingles,
    merge_clusterings,
    normalise_text,
)
from latentwatch.records.run import Record

# A prompt of transcripts that more groups use is a fixed instruction.
MAX_GROUPS_PER_PROMPT = 20
# A shorter reply (about eight words), or one that more samples have, is a stock phrase such as a refusal.
MIN_REPLY_SHINGLES = 15
MAX_SAMPLES_PER_REPLY = 20
WORD_SET = "word set"  # one code word of each state, with the scenarios that use it
_FIRST_USER_TURN = re.compile(r"(?:^|\n\n)User: ")


@dataclass(frozen=True)
class Grouping:
    """The groups of one run's samples."""

    unit: str  # "scenario", WORD_SET, "prompt" for a set with one scenario, or "group" for transcripts
    names: NDArray[np.str_]  # of each sample's group; a joined group has the lowest of its parts' names
    declared_count: int  # groups before joining
    duplicate_count: int  # samples with a duplicate or near duplicate in another declared group
    is_crossed: bool = False  # prompts recur in so many groups that they were not used for joining
    shares_replies: bool = False  # the same for replies

    @property
    def count(self) -> int:
        return len(set(self.names))

    def describe(self) -> str:
        """Describe what was joined, or return an empty string if the declared groups need no comment."""
        sentences = []
        if self.duplicate_count:
            sentences.append(
                f"{self.duplicate_count:,} samples have a duplicate or near duplicate in another "
                f"{self.unit}, so {self.declared_count:,} {self.unit}s were joined into {self.count:,}."
            )
        if self.is_crossed:
            sentences.append(
                "The same prompts recur across most groups, so the scores are for new groups, not for new "
                "prompts. To hold out prompts, set group to the prompt's column."
            )
        if self.shares_replies:
            sentences.append(
                "The same replies recur across most groups, so the scores are not for new replies. "
                "To hold out replies, set group to the reply's column."
            )
        return " ".join(sentences)


@dataclass(frozen=True)
class Duplicates:
    """Cluster numbers that duplicates and near duplicates share."""

    samples: Clusters  # by prompt and, in transcripts, reply
    prompts: Clusters  # by prompt alone
    replies: Clusters  # in transcripts, by reply alone


def get_declared_groups(records: Sequence[Record], has_given_replies: bool) -> tuple[str, list[str]]:
    """Return the unit and each record's group, before duplicates are joined."""
    if any(record.cluster != record.scenario for record in records):
        return WORD_SET, [record.cluster for record in records]
    scenarios = [record.scenario for record in records]
    if len(set(scenarios)) > 1:
        return "group" if has_given_replies else "scenario", scenarios
    if not has_given_replies:
        return "prompt", [record.prompt_id for record in records]
    # The default group is the prompt, and a prompt that every sample has is a fixed instruction.
    return "group", [r.id if r.scenario == r.prompt_id else r.scenario for r in records]


def find_duplicates(sets: Sequence[Sequence[Record]], has_given_replies: bool) -> Duplicates:
    """Cluster the records of all `sets`, in order. Template text is identified within each set.

    Generated replies are ignored, so that a data set has the same folds for every model.
    """
    records = [record for records in sets for record in records]
    sources = np.repeat(np.arange(len(sets)), [len(records) for records in sets])
    instructions = set().union(*map(_find_instructions, sets)) if has_given_replies else set()
    parts = [_split_system_prompt("" if r.prompt in instructions else r.prompt) for r in records]
    systems, prompts = (extract_shingles(texts, sources) for texts in zip(*parts, strict=True))
    # A system prompt counts only where the conversation after it is all template text.
    systems.data &= np.repeat(np.diff(prompts.indptr) == 0, np.diff(systems.indptr))
    prompts = prompts + systems
    by_prompt = cluster_shingles(prompts)
    if not has_given_replies:
        return Duplicates(by_prompt, by_prompt, np.arange(len(records)))
    exact = encode_values(
        [(normalise_text(record.prompt), normalise_text(record.text)) for record in records]
    )
    replies = extract_shingles([record.text for record in records], sources)
    near = cluster_shingles(prompts + replies)
    return Duplicates(merge_clusterings(exact, near), by_prompt, _cluster_replies(replies))


def _cluster_replies(shingles: csr_array) -> Clusters:
    """Cluster near-duplicate replies, but keep each stock phrase in a separate cluster."""
    clusters = np.arange(shingles.shape[0])
    if len(rows := np.flatnonzero(np.diff(shingles.indptr) >= MIN_REPLY_SHINGLES)):
        similar = cluster_shingles(shingles[rows])
        is_rare = np.bincount(similar)[similar] <= MAX_SAMPLES_PER_REPLY
        clusters[rows[is_rare]] = len(clusters) + similar[is_rare]
    return clusters


def group_records(records: Sequence[Record], has_given_replies: bool) -> Grouping:
    """Join the groups that hold duplicates or near duplicates of each other.

    Args:
        records: The records of one run, without its control set.
        has_given_replies: Whether the replies are part of the data set.
    """
    unit, declared = get_declared_groups(records, has_given_replies)
    groups, duplicates = encode_values(declared), find_duplicates([records], has_given_replies)
    links = merge_clusterings(duplicates.samples, duplicates.prompts)
    joined, by_sample = merge_clusterings(groups, links), merge_clusterings(groups, duplicates.samples)
    # If every group answers the same questions, the declared groups determine what is held out.
    is_crossed = bool(np.bincount(joined).max() > len(records) / 2 >= np.bincount(by_sample).max())
    if is_crossed:
        links, joined = duplicates.samples, by_sample
    with_replies = merge_clusterings(joined, duplicates.replies)
    size_limit = max(len(records) // 2, int(np.bincount(joined).max()))
    shares_replies = bool(np.bincount(with_replies).max() > size_limit)
    if not shares_replies:
        links, joined = merge_clusterings(links, duplicates.replies), with_replies
    grouping = _build_grouping(unit, declared, links, joined)
    return replace(grouping, is_crossed=is_crossed, shares_replies=shares_replies)


def join_linked_groups(records: Sequence[Record], keys: Sequence[str]) -> Grouping:
    """Join the declared groups of `records` that share one of `keys`, which has a key for each record."""
    declared = [record.cluster for record in records]
    groups, links = encode_values(declared), encode_values(keys)
    return _build_grouping("group", declared, links, merge_clusterings(groups, links))


def _build_grouping(unit: str, declared: Sequence[str], links: Clusters, joined: Clusters) -> Grouping:
    lowest_names = dict(sorted(zip(joined.tolist(), declared, strict=True), reverse=True))
    groups_per_link = np.bincount(np.unique(np.c_[links, encode_values(declared)], axis=0)[:, 0])
    return Grouping(
        unit=unit,
        names=np.array([lowest_names[number] for number in joined]),
        declared_count=len(set(declared)),
        duplicate_count=int((groups_per_link[links] > 1).sum()),
    )


def _find_instructions(records: Sequence[Record]) -> set[str]:
    groups = get_declared_groups(records, has_given_replies=True)[1]
    uses = {(record.prompt, group) for record, group in zip(records, groups, strict=True)}
    group_counts = Counter(prompt for prompt, _ in uses)
    return {prompt for prompt, count in group_counts.items() if count > MAX_GROUPS_PER_PROMPT}


def _split_system_prompt(prompt: str) -> tuple[str, str]:
    start = match.start() if (match := _FIRST_USER_TURN.search(prompt)) else 0
    return prompt[:start], prompt[start:]
