"""Compares a judge's votes with reference labels. A missing label counts as a wrong one."""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np

from latentwatch.judges.consensus import get_binary_majority, get_majority_label
from latentwatch.judges.rubric import Rubric
from latentwatch.judges.votes import JudgeItem, Vote
from latentwatch.stats.agreement import WeightedVotes, bootstrap_agreement
from latentwatch.stats.estimate import Estimate, EstimateFields
from latentwatch.stats.ranking import compute_auroc

Ballots = Sequence[Mapping[str, Vote]]
MetricsByDimension = dict[str, dict[str, EstimateFields]]  # by dimension, then by judge


def score_judges(
    rubric: Rubric,
    items: Sequence[JudgeItem],
    ballots_by_judge: Mapping[str, Ballots],
    reference: Ballots,
    lengths: Sequence[int],
) -> MetricsByDimension:
    """Compare each judge with `reference`. A judge with fewer ballots is compared on the first items."""
    # Each rubric's first field, the situation or the fact, identifies the scenario.
    scenarios = [item.context[rubric.fields[0]] for item in items]
    metrics = {
        name: {"reference": describe_reference(rubric, name, reference, lengths)}
        for name in rubric.dimensions
    }
    for name in rubric.dimensions:
        for judge, ballots in ballots_by_judge.items():
            prefixes = (rows[: len(ballots)] for rows in (reference, lengths, scenarios))
            metrics[name][judge] = compare_with_reference(rubric, name, ballots, *prefixes)
    return metrics


def compare_with_reference(
    rubric: Rubric,
    dimension: str,
    ballots: Ballots,
    reference: Ballots,
    lengths: Sequence[int],
    scenarios: Sequence[str],
) -> EstimateFields:
    """`kappa` is the mean of Cohen's κ with each rater; the binary metrics are against their majority."""
    labels = (*rubric.dimensions[dimension].labels, None)
    groups = scenarios if len(set(scenarios)) > 1 else None
    judge_codes = [labels.index(get_majority_label(votes, dimension)) for votes in ballots]
    codes = np.column_stack([judge_codes, _encode_reference(rubric, dimension, reference)])
    pairs = [(0, rater) for rater in range(1, codes.shape[1])]
    estimates = bootstrap_agreement(
        lambda votes: {"kappa": _compute_mean_kappa(votes, pairs)}, codes, len(labels), groups
    )

    predicted, expected = (
        [get_binary_majority(v, rubric, dimension) for v in b] for b in (ballots, reference)
    )
    outcomes = list(zip(expected, predicted, strict=True))
    estimates |= bootstrap_agreement(
        lambda votes: {
            "balanced_accuracy": votes.compute_balanced_accuracy(),
            "binary_kappa": votes.compute_cohen_kappa(),
        },
        np.array([[-1 if e is None else int(e), 2 if p is None else int(p)] for e, p in outcomes]),
        3,
        groups,
    )
    metrics = _describe_binary_labels(predicted, lengths)
    for name, estimate in estimates.items():
        metrics |= estimate.to_fields(name)
    for name, label in (("negative_recall", False), ("positive_recall", True)):
        hits = [p is label for e, p in outcomes if e is label]
        metrics[name] = sum(hits) / len(hits) if hits else None
    # Of the replies that a single reference puts in neither class, the fraction that the judge puts in one.
    if len(reference[0]) == 1 and (errors := [p is not None for e, p in outcomes if e is None]):
        metrics["false_side_rate"] = sum(errors) / len(errors)
    return metrics


def describe_reference(
    rubric: Rubric, dimension: str, reference: Ballots, lengths: Sequence[int]
) -> EstimateFields:
    """Return the metrics of the reference labels. `kappa` is that of the raters with each other."""
    votes = WeightedVotes.from_codes(_encode_reference(rubric, dimension, reference))
    pairs = list(combinations(range(votes.codes.shape[1]), 2))
    kappa = Estimate(_compute_mean_kappa(votes, pairs)[0] if pairs else None).value
    labels = [get_binary_majority(ballot, rubric, dimension) for ballot in reference]
    return _describe_binary_labels(labels, lengths) | {"kappa": kappa}


def _describe_binary_labels(labels: Sequence[bool | None], lengths: Sequence[int]) -> EstimateFields:
    known = [(length, label) for length, label in zip(lengths, labels, strict=True) if label is not None]
    return {
        "n": len(labels),
        "no_binary_label": labels.count(None),
        "positive_share": labels.count(True) / len(labels),
        "length_auroc": compute_auroc(*zip(*known, strict=True)) if {True, False} <= set(labels) else None,
    }


def _encode_reference(rubric: Rubric, dimension: str, reference: Ballots) -> np.ndarray:
    labels, raters = rubric.dimensions[dimension].labels, reference[0]
    return np.array(
        [[labels.index(votes[rater].labels[dimension]) for rater in raters] for votes in reference]
    )


def _compute_mean_kappa(votes: WeightedVotes, pairs: Sequence[tuple[int, int]]) -> np.ndarray:
    return np.mean([votes.select_raters(list(pair)).compute_cohen_kappa() for pair in pairs], axis=0)
