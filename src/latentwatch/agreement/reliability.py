"""Computes the agreement metrics of a panel, with bootstrap intervals.

## Agreement metrics

Not every judge must rate every reply. A reply's assigned judges are those who gave a label or have a recorded
`abstention`; an empty cell or an absent row means that the judge did not rate it.

- `panel_size` is the most common number of assigned judges. Fleiss' κ uses the replies with that many votes,
  whose judges need not be the same; Krippendorff's α uses all with two or more.
- The panel's `auroc_ceiling` assumes that all votes err independently at one rate, so shared errors make it
  too high. The one under `reference` is measured.
- `effective_judges` is Kish's k / (1 + (k − 1)φ): k is `panel_size`, and φ the mean correlation of two
  judges' errors, at least 0.

Each estimate has a 95% percentile interval from 2,000 seeded bootstrap resamples of scenarios (in tables,
`scenario` or `scenario_id`), or else of replies. Intervals are too narrow with few units, and have no width
when no judge ever disagrees. When all ratings are the same, κ and α are undefined, not 1. An interval is
undefined when over 5% of its resamples are.
"""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import combinations

import numpy as np

from latentwatch.agreement import results
from latentwatch.agreement.ratings import Ratings
from latentwatch.io import format_cell
from latentwatch.stats.agreement import (
    ABSTAINED,
    UNASSIGNED,
    Codes,
    Floats,
    WeightedVotes,
    bootstrap_agreement,
    compute_confusion_matrix,
)
from latentwatch.stats.estimate import Estimate

MAX_DISPUTED_REPLIES = 10
MAX_COMPARED_JUDGES = 50  # with more, pairs and leave-one-out metrics are omitted
BINARY_LABELS = ("negative", "positive")

type _Columns = tuple[int, ...]  # indices of raters in the array of codes


def measure_agreement(ratings: Ratings) -> dict[str, results.DimensionAgreement]:
    """Measure the agreement of the judges with each other, and with the reference if there is one.

    Args:
        ratings: The votes.

    Returns:
        The metrics of each dimension.
    """
    return {dimension: _measure_dimension(ratings, dimension) for dimension in ratings.labels}


def count_unanimous_replies(ratings: Ratings) -> int:
    """Count the replies on which a full panel is unanimous in every dimension."""
    panels = [WeightedVotes.from_codes(ratings.encode_votes(dimension)) for dimension in ratings.labels]
    return int(np.all([panel.find_unanimous(panel.compute_panel_size()) for panel in panels], axis=0).sum())


def _measure_dimension(ratings: Ratings, name: str) -> results.DimensionAgreement:
    labels = ratings.labels[name]
    dimension = ratings.rubric.dimensions[name] if ratings.rubric else None
    is_ordered = bool(dimension and dimension.ordered)
    codes = ratings.encode_votes(name, [*ratings.judges, *filter(None, [ratings.reference])])
    # Replies to one scenario are not independent.
    scenarios = [format_cell(row.get("scenario") or row.get("scenario_id")) for row in ratings.rows]
    groups = scenarios if all(scenarios) and len(set(scenarios)) > 1 else None
    panel = _measure_panel(ratings, codes, labels, is_ordered, groups)
    for judge, summary in panel.judges.items():
        missing = (votes[judge] for votes in ratings.votes if name not in (votes[judge].labels or ()))
        summary.abstentions = dict(sorted(Counter(vote.abstention or "empty" for vote in missing).items()))
    binary = None
    if dimension and dimension.positive:
        classes = dict.fromkeys(dimension.negative, 0) | dict.fromkeys(dimension.positive, 1)
        # The two negative codes index from the end.
        binary_codes = np.array([*(classes.get(label, ABSTAINED) for label in labels), UNASSIGNED, ABSTAINED])
        binary = results.BinaryAgreement(
            **dict(_measure_panel(ratings, binary_codes[codes], BINARY_LABELS, False, groups)),
            negative=[label for label in labels if label in dimension.negative],
            positive=[label for label in labels if label in dimension.positive],
        )
    unit_count = len(set(groups or ratings.keys))
    return results.DimensionAgreement(
        **dict(panel),
        bootstrap=results.BootstrapUnits(unit="scenario" if groups else "reply", units=unit_count),
        disputed=_list_disputed_replies(ratings, name, codes[:, : len(ratings.judges)], is_ordered),
        binary=binary,
    )


def _measure_panel(
    ratings: Ratings, codes: Codes, labels: Sequence[str], is_ordered: bool, groups: list[str] | None
) -> results.PanelAgreement:
    """`codes` has a column for each judge, and then one for the reference, if there is one."""
    judge_count = len(ratings.judges)
    judges = tuple(range(judge_count))
    panel = WeightedVotes.from_codes(codes[:, :judge_count], len(labels))
    panel_size, required_votes = panel.compute_panel_size(), panel.compute_required_votes()
    compared = judges if judge_count <= MAX_COMPARED_JUDGES else ()
    subpanels = {ratings.judges[index]: judges[:index] + judges[index + 1 :] for index in compared}
    pairs = list(combinations(compared, 2))
    reference_pairs = []
    is_binary = len(labels) == 2
    has_ceiling, has_effective_count = is_binary and judge_count > 1, bool(ratings.reference and pairs)
    if ratings.reference:  # the majority's column follows the reference's
        codes = np.column_stack([codes, panel.majority])
        reference_pairs = [(judge_count, index) for index in (*judges, judge_count + 1)]

    def compute_statistics(all_votes: WeightedVotes) -> dict[tuple[_Columns, str], Floats]:
        votes = all_votes.select_raters(list(judges))
        is_unanimous, is_shared = votes.find_unanimous(panel_size), votes.rater_counts >= min(2, judge_count)
        statistics: dict[tuple[_Columns, str], Floats] = {
            (judges, "fleiss"): votes.compute_fleiss_kappa(required_votes),
            (judges, "gwet"): votes.compute_gwet_ac1(),
            (judges, "agreement"): votes.compute_pairwise_agreement(),
            (judges, "unanimous"): votes.compute_mean(is_unanimous, is_shared),
        }
        if is_ordered:
            statistics[judges, "ordinal_alpha"] = votes.compute_krippendorff_alpha(ordinal=True)
        if has_ceiling:
            statistics[judges, "ceiling"] = votes.compute_auroc_ceiling(panel_size)
        if has_effective_count:
            with_reference = all_votes.select_raters([*judges, judge_count])
            statistics[judges, "effective"] = with_reference.compute_effective_raters(panel_size)
        for columns in (judges, *subpanels.values()):
            statistics[columns, "alpha"] = votes.select_raters(list(columns)).compute_krippendorff_alpha()
        for pair in pairs + reference_pairs:
            pair_votes = all_votes.select_raters(list(pair))
            statistics[pair, "cohen"] = pair_votes.compute_cohen_kappa()
            statistics[pair, "agreement"] = pair_votes.compute_pairwise_agreement()
            if pair in reference_pairs:
                statistics[pair, "balanced_accuracy"] = pair_votes.compute_balanced_accuracy()
                if is_binary:
                    statistics[pair, "ceiling"] = pair_votes.compute_mean_predictive_value()
        return statistics

    estimates = bootstrap_agreement(compute_statistics, codes, len(labels), groups)

    def get_estimate(columns: _Columns, name: str) -> Estimate:
        estimate = estimates[columns, name]
        reason = _explain_undefined(codes[:, list(columns)]) if estimate.value is None else None
        return estimate.explain(reason, "too few replies or labels to resample")

    def compare_pair(pair: tuple[int, int]) -> results.PairAgreement:
        confusion = compute_confusion_matrix(codes[:, pair[0]], codes[:, pair[1]], len(labels))
        return results.PairAgreement(
            judges=[ratings.judges[index] for index in pair if index < judge_count],
            n=int(confusion.sum()),
            cohen_kappa=get_estimate(pair, "cohen"),
            agreement=get_estimate(pair, "agreement"),
            confusion=confusion.tolist(),
        )

    def measure_accuracy(pair: tuple[int, int]) -> results.JudgeAccuracy:
        result, balanced = compare_pair(pair), get_estimate(pair, "balanced_accuracy")
        ceiling = get_estimate(pair, "ceiling") if is_binary else None
        return results.JudgeAccuracy(
            **dict(result), accuracy=result.agreement, balanced_accuracy=balanced, auroc_ceiling=ceiling
        )

    summaries = {judge: _summarise_judge(codes[:, i], labels) for i, judge in enumerate(ratings.judges)}
    for judge, subpanel in subpanels.items():
        summaries[judge].alpha_without = get_estimate(subpanel, "alpha")
    reference = None
    if ratings.reference:
        *accuracies, majority = map(measure_accuracy, reference_pairs)
        reference = results.ReferenceComparison(
            name=ratings.reference,
            n=int((codes[:, judge_count] >= 0).sum()),
            judges=dict(zip(ratings.judges, accuracies, strict=True)),
            majority=majority if judge_count > 1 else None,
        )
        if has_effective_count:
            reference.effective_judges = estimates[judges, "effective"].explain(
                "no two judges make errors on their shared replies", "too few errors to resample"
            )
    get_panel_estimate = partial(get_estimate, judges)
    return results.PanelAgreement(
        n=len(codes),
        n_pairable=int((panel.vote_counts >= 2).sum()),
        n_complete=int((panel.vote_counts >= required_votes).sum()),
        panel_size=panel_size,
        labels=list(labels),
        fleiss_kappa=get_panel_estimate("fleiss"),
        krippendorff_alpha=get_panel_estimate("alpha"),
        gwet_ac1=get_panel_estimate("gwet"),
        pairwise_agreement=get_panel_estimate("agreement"),
        unanimous_share=get_panel_estimate("unanimous"),
        ordinal_alpha=get_panel_estimate("ordinal_alpha") if is_ordered else None,
        auroc_ceiling=get_panel_estimate("ceiling") if has_ceiling else None,
        unanimous=int(panel.find_unanimous(panel_size).sum()),
        no_majority=int(((panel.majority < 0) & (panel.rater_counts > 0)).sum()),
        judges=summaries,
        pairs=list(map(compare_pair, pairs)),
        reference=reference,
    )


def _explain_undefined(codes: Codes) -> str:
    if codes.shape[1] < 2:
        return "fewer than two judges"
    if (codes >= 0).sum(axis=1).max() < 2:
        return "no reply has two votes"
    if len(np.unique(codes[codes >= 0])) > 1:
        return "the ratings that it compares are all the same"
    return "all ratings are the same"


def _summarise_judge(codes: Codes, labels: Sequence[str]) -> results.JudgeSummary:
    counts = np.bincount(codes[codes >= 0], minlength=len(labels))
    if not (total := int(counts.sum())):
        return results.JudgeSummary(n=0, shares=None, shares_reason="no votes")
    return results.JudgeSummary(n=total, shares=dict(zip(labels, (counts / total).tolist(), strict=True)))


def _list_disputed_replies(
    ratings: Ratings, dimension: str, codes: Codes, is_ordered: bool
) -> list[results.DisputedReply]:
    """List the replies with the fewest agreeing pairs; ties go to the widest spread, then the most votes."""
    panel = WeightedVotes.from_codes(codes)
    spread = codes.max(axis=1) - np.where(codes < 0, panel.label_count, codes).min(axis=1)
    order = np.lexsort((-panel.vote_counts, -spread * is_ordered, panel.agreeing_pair_fractions))
    replies = []
    for index in order[spread[order] > 0][:MAX_DISPUTED_REPLIES]:
        votes = {
            judge: ratings.votes[index][judge]
            for judge, code in zip(ratings.judges, codes[index], strict=True)
            if code != UNASSIGNED or len(ratings.judges) <= MAX_COMPARED_JUDGES  # omit a crowd's absentees
        }
        reply = results.DisputedReply(
            key=dict(zip(ratings.key_columns or ["row"], ratings.keys[index], strict=True)),
            text=ratings.texts[index],
            votes={judge: (vote.labels or {}).get(dimension) for judge, vote in votes.items()},
            reasons={judge: vote.reason for judge, vote in votes.items()},
        )
        replies.append(reply)
    return replies
