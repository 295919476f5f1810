"""The votes of a panel on a set of replies."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from latentwatch.agreement.cell_values import normalise_label
from latentwatch.agreement.gold_results import GoldCorrection
from latentwatch.errors import LatentwatchError
from latentwatch.io.columns import InputRow
from latentwatch.judges.labelling import Labels
from latentwatch.judges.rubric import Rubric
from latentwatch.judges.votes import Vote
from latentwatch.records.run import Run
from latentwatch.stats.agreement import ABSTAINED, UNASSIGNED, Codes

type Key = tuple[str, ...]

NO_ROW = Vote(None, abstention="no row")
_LOG_KEY_COLUMNS = ("log_id", "id", "scenario")


@dataclass(frozen=True)
class Ratings:
    """Replies sorted by key, and judges sorted by name."""

    rubric: Rubric | None
    labels: dict[str, tuple[str, ...]]  # by dimension
    judges: tuple[str, ...]
    reference: str | None  # it has entries in `votes`, but is not one of `judges`
    key_columns: list[str]
    keys: list[Key]
    rows: list[InputRow]  # each reply's cells, from the first row that has each column
    texts: list[str]  # each reply's text, or ""
    votes: list[dict[str, Vote]]  # by judge; a vote may lack a dimension
    notes: list[str] = field(default_factory=list)  # what the user should check about the inputs
    mappings: list[str] = field(default_factory=list)  # for each table, the column of each role
    gold: GoldCorrection | None = None  # the rates that `reference` corrects

    def encode_votes(self, dimension: str, judges: Sequence[str] | None = None) -> Codes:
        """Return indices into the labels of `dimension`, of shape [replies, judges].

        A recorded abstention is `ABSTAINED`. An empty cell and an absent row are `UNASSIGNED`.
        """
        indices = {label: index for index, label in enumerate(self.labels[dimension])}

        def encode_vote(vote: Vote) -> int:
            if vote.labels and dimension in vote.labels:
                return indices[vote.labels[dimension]]
            return ABSTAINED if vote.abstention and vote is not NO_ROW else UNASSIGNED

        return np.array([[encode_vote(votes[j]) for j in judges or self.judges] for votes in self.votes])


def build_ratings(runs: Sequence[Run], labels: Sequence[Labels]) -> Ratings:
    """Pool the votes on the records of `runs`.

    Args:
        runs: Runs of one task.
        labels: The votes on each run, all by the same judges.

    Returns:
        The ratings, keyed by the log's file name, the sample's id and its scenario.
    """
    replies: dict[Key, tuple[str, dict[str, Vote]]] = {}
    for run, run_labels in zip(runs, labels, strict=True):
        if run_labels.judges != labels[0].judges:
            raise LatentwatchError(
                f"{runs[0].log} was judged by {labels[0].judge}, and {run.log} by {run_labels.judge}. "
                "Give them one at a time, or name one panel with --judge."
            )
        for record, votes in zip(run.records, run_labels.votes, strict=True):
            if (key := (run.log.stem, record.id, record.scenario)) in replies:
                raise LatentwatchError(f"{run.log} repeats the sample {record.id!r}. Give each log once.")
            replies[key] = record.text.strip(), votes
    if not (keys := sorted(replies)):
        raise LatentwatchError(f"{runs[0].log} holds no replies. Run the task again.")
    return Ratings(
        rubric=labels[0].rubric,
        labels={name: dimension.labels for name, dimension in labels[0].rubric.dimensions.items()},
        judges=tuple(sorted(labels[0].judges, key=normalise_label)),
        reference=None,
        key_columns=list(_LOG_KEY_COLUMNS),
        keys=keys,
        rows=[dict(zip(_LOG_KEY_COLUMNS, key, strict=True)) for key in keys],
        texts=[replies[key][0] for key in keys],
        votes=[replies[key][1] for key in keys],
    )
