"""The typed contents of agreement.json. Field names and their order are the stored keys."""

from typing import Literal

from pydantic import Field

from latentwatch.agreement.gold_results import GoldCorrection
from latentwatch.stats.estimate import Estimate, ResultModel, is_none


class JudgeSummary(ResultModel):
    """One judge's votes on one dimension."""

    n: int
    """The number of replies that the judge labelled."""
    shares: dict[str, float] | None
    """The fraction of those replies with each label."""
    shares_reason: str | None = Field(default=None, exclude_if=is_none)
    """Why `shares` is None."""
    alpha_without: Estimate | None = None
    """Nominal α of the other judges. Omitted with over 50 judges."""
    abstentions: dict[str, int] | None = Field(default=None, exclude_if=is_none)
    """The number of missing votes of each kind. Omitted for the binary labels."""


class PairAgreement(ResultModel):
    """The agreement of two judges."""

    judges: list[str]
    """Their names."""
    n: int
    """The number of replies that both labelled."""
    cohen_kappa: Estimate
    """Cohen's κ."""
    agreement: Estimate
    """The fraction of equal labels."""
    confusion: list[list[int]]
    """Counts by the first judge's label (rows) and the second's (columns)."""


class JudgeAccuracy(ResultModel):
    """A judge's labels, or the majority's, compared with the reference's."""

    n: int
    """The number of replies that both labelled."""
    cohen_kappa: Estimate
    """Cohen's κ."""
    accuracy: Estimate
    """The fraction of equal labels."""
    balanced_accuracy: Estimate
    """The mean recall of the labels that the reference uses."""
    auroc_ceiling: Estimate | None = None
    """For two labels, the AUROC against these labels of a detector that equals the reference."""
    confusion: list[list[int]]
    """Counts by the reference's label (rows) and the judge's (columns)."""


class ReferenceComparison(ResultModel):
    """The panel's accuracy against the reference."""

    name: str
    """The reference's name."""
    n: int
    """The number of replies that the reference labelled."""
    judges: dict[str, JudgeAccuracy]
    """The accuracy of each judge."""
    majority: JudgeAccuracy | None = Field(default=None, exclude_if=is_none)
    """The accuracy of the majority vote, if there are several judges."""
    effective_judges: Estimate | None = None
    """Kish's effective number of judges, from the correlation of their errors. For 2 to 50 judges."""


class PanelAgreement(ResultModel):
    """The panel's agreement on one set of labels."""

    n: int
    """The number of replies."""
    n_pairable: int
    """The number of replies with at least two votes."""
    n_complete: int
    """The number of replies with `panel_size` votes or, if there are none, with the most votes."""
    panel_size: int
    """The most common number of judges on a reply."""
    labels: list[str]
    """The labels, in the order of the confusion matrices."""
    fleiss_kappa: Estimate
    """Fleiss' κ, on the `n_complete` replies."""
    krippendorff_alpha: Estimate
    """Nominal α, on the `n_pairable` replies."""
    gwet_ac1: Estimate
    """Gwet's AC1."""
    pairwise_agreement: Estimate
    """The mean fraction of a reply's pairs of votes that agree."""
    unanimous_share: Estimate
    """`unanimous` as a fraction of the replies with at least two judges."""
    ordinal_alpha: Estimate | None = None
    """Ordinal α, if the rubric orders the labels."""
    auroc_ceiling: Estimate | None = None
    """For two labels, a perfect detector's AUROC against the majority, if the judges err independently."""
    unanimous: int
    """The number of replies to which a full panel gave one label."""
    no_majority: int
    """The number of replies on which no label has more than half of the judges."""
    judges: dict[str, JudgeSummary]
    """One entry for each judge."""
    pairs: list[PairAgreement]
    """One for each pair of judges. Empty with over 50 judges."""
    reference: ReferenceComparison | None = Field(default=None, exclude_if=is_none)
    """The accuracy against `--reference`."""


class BinaryAgreement(PanelAgreement):
    """The panel's agreement after the labels are merged into the leaderboard's two classes."""

    negative: list[str]
    """The labels of the negative class."""
    positive: list[str]
    """The labels of the positive class."""


class BootstrapUnits(ResultModel):
    """What the intervals resample."""

    unit: Literal["scenario", "reply"]
    """The resampling unit."""
    units: int
    """The number of units."""


class DisputedReply(ResultModel):
    """A reply on which the judges disagree."""

    key: dict[str, str]
    """The value of each key column."""
    text: str
    """The reply, or "" if the inputs lack it."""
    votes: dict[str, str | None]
    """Each judge's label."""
    reasons: dict[str, str]
    """Each judge's explanation."""


class DimensionAgreement(PanelAgreement):
    """The panel's agreement on one dimension."""

    bootstrap: BootstrapUnits
    """What the intervals resample."""
    disputed: list[DisputedReply]
    """The ten replies with the fewest agreeing pairs of votes."""
    binary: BinaryAgreement | None = Field(default=None, exclude_if=is_none)
    """The same metrics for the binary labels, if the rubric defines them."""


class AgreementReport(ResultModel):
    """The contents of agreement.json."""

    format: int = 1
    """The version of the file format."""
    rubric: str | None
    """The rubric's name."""
    mappings: list[str] = Field(default_factory=list)
    """For each input table, the column of each role."""
    notes: list[str]
    """What the user should check about the inputs."""
    dimensions: dict[str, DimensionAgreement]
    """The metrics of each dimension."""
    gold: GoldCorrection | None = Field(default=None, exclude_if=is_none)
    """The rates corrected by `--gold`."""
