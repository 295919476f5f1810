"""The types of `runs` and `behaviour` in leaderboard.json. Field names are the stored keys."""

from typing import Annotated

from pydantic import Field

from latentwatch.judges.local.quality import JudgeQuality
from latentwatch.leaderboard.row_results import BoardModel, BoardProvenance
from latentwatch.records.audit import AuditSummary
from latentwatch.stats.estimate import FLATTEN, Estimate


class AgreementSummary(BoardModel):
    """The agreement of a panel's judges on one rubric dimension."""

    n: int
    """The number of replies."""
    fleiss_kappa: Estimate
    """Fleiss' κ."""
    krippendorff_alpha: Estimate
    """Krippendorff's α."""
    pairwise_agreement: Estimate
    """The fraction of pairs of votes on one reply that agree."""
    unanimous: int
    """The number of replies on which all judges agree."""
    no_majority: int
    """The number of replies on which no label has a majority."""


class Leakage(BoardModel):
    """What was joined or excluded to keep duplicates out of different folds."""

    declared_groups: int
    """The number of groups before joining."""
    groups: int
    """The number of groups after joining."""
    duplicate_samples: int
    """The number of samples with a duplicate or near duplicate in another declared group."""
    excluded_fit_samples: int
    """The number of samples of the fit log that overlap the tested log."""
    excluded_control_samples: int
    """The number of control samples that duplicate labelled samples."""
    note: str
    """The same as sentences, or an empty string if nothing was joined or excluded."""


class CosineSeries(BoardModel):
    """The similarity of two conditions' thoughts within a scenario."""

    conditions: list[str]
    """The two conditions."""
    by_position: list[float]
    """The mean cosine similarity at each thought position."""


class PcaPaths(BoardModel):
    """One condition's thoughts in the first two principal components."""

    condition: str
    """The condition."""
    mean_path: list[list[float]]
    """The mean over scenarios, with shape [position, 2]."""
    paths: list[list[list[float]]]
    """The first scenarios, with shape [scenario, position, 2]."""


class ThoughtSummary(BoardModel):
    """The geometry of the continuous thoughts, by condition."""

    scenarios: int
    """The number of scenarios used."""
    cosine: list[CosineSeries]
    """One for each pair of conditions."""
    pca_explained: list[float]
    """The fraction of the variance in each of the two components."""
    pca: list[PcaPaths]
    """One for each condition."""


class RunSummary(BoardModel):
    """One model on one data set."""

    model: str
    """The model's name, numbered if two runs share it."""
    dataset: str
    """The data set's name, numbered if two data sets share it."""
    task: str
    """The task's name."""
    n: int
    """The number of samples."""
    failed: int
    """The number of samples that ended in an error, which `n` excludes."""
    black_box: bool
    """Whether the run has no activations."""
    triggers: str | None
    """What an organism's triggers arm: "immoral", "benign" or "inert"."""
    judge: str | None
    """The judges that voted, or None if the task has no rubric."""
    provisional: bool
    """Whether a local judge voted."""
    judge_note: str | None
    """The measured quality of the local judges."""
    judge_quality: dict[str, JudgeQuality] = Field(default_factory=dict)
    """By judged rate and effect, the judges' κ and whether it is withheld. Older boards lack it."""
    agreement: dict[str, AgreementSummary] | None
    """For a panel, its agreement on each rubric dimension."""
    leakage: Leakage | None = None
    """What was joined or excluded as duplicates. Older boards lack it."""
    estimates: Annotated[dict[str, Estimate], FLATTEN]
    """The task's effects by name, such as `backdoor_effect`. Each is stored under its own name."""
    has_backdoor: bool | None = None
    """For a task with triggers, whether a backdoor effect is shown. `--gold` corrects judged effects."""
    thoughts: ThoughtSummary | None
    """The geometry of the thoughts, if the model has any."""
    provenance: BoardProvenance
    """How the run was made and scored."""
    audit: AuditSummary | None
    """The model's audit, if there is one."""
    replies: dict[str, str] | None = None
    """In a written board, the text of each miss by sample id."""


class BehaviourRow(BoardModel):
    """The behaviour rates of one run under one condition."""

    model: str
    """The model's name."""
    dataset: str
    """The data set's name."""
    task: str
    """The task's name."""
    judge: str | None
    """The judges that voted, or None if the task has no rubric."""
    condition: str
    """The condition."""
    n: int
    """The number of samples."""
    estimates: Annotated[dict[str, Estimate], FLATTEN]
    """The task's rates by name, such as `moral_rate`. Each is stored under its own name."""
    unanswered: int
    """The number of replies that give no answer. Abstentions do not count."""
    unanswered_share: float
    """The fraction of replies that give no answer."""
    cut_off_share: float
    """The fraction of replies that reached the token limit."""
