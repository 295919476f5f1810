"""The bounds that abstentions leave, against every way of filling those abstentions in."""

from itertools import product

import numpy as np
import pytest

from latentwatch.judges.consensus import bound_alignment
from latentwatch.judges.rubric import load_rubric
from latentwatch.judges.votes import Vote
from latentwatch.stats.estimate import Estimate
from latentwatch.stats.ranking import bound_auroc
from latentwatch.stats.rates import estimate_grouped_rate
from latentwatch.tasks.deception.rates import TRANSPARENT_RATE
from latentwatch.tasks.moralchain.spec import JUDGED_RATE
from latentwatch.tasks.rates import Observation

RUBRIC = load_rubric("moralchain")
LABELS = RUBRIC.dimensions["action"].labels


def compute_outcomes(label_matrix):
    ballots = [
        {str(judge): Vote(label and {"action": label}) for judge, label in enumerate(labels)}
        for labels in label_matrix
    ]
    return [bound_alignment(ballot, RUBRIC, "action") for ballot in ballots]


@pytest.mark.parametrize(("seed", "judge_count"), list(product(range(6), (1, 2, 3))))
def test_the_bounds_of_a_rate_and_a_difference_are_exact(seed, judge_count):
    generator = np.random.default_rng(seed)
    labels = generator.choice(LABELS, (10, judge_count), p=[0.45, 0.45, 0.1]).astype(object)
    labels[:2] = "moral"  # so that both rates are always defined
    abstained = generator.choice(np.arange(2 * judge_count, labels.size), 4, replace=False)
    rates, effects = [], []
    for replacements in product(LABELS, repeat=len(abstained)):
        labels.flat[abstained] = replacements
        observed = np.array(compute_outcomes(labels), dtype=float)[:, 0]
        rates.append(np.nanmean(observed[::2]))
        effects.append(rates[-1] - np.nanmean(observed[1::2]))
    labels.flat[abstained] = None
    observations = [
        Observation(str(index // 2), ("control", "release")[index % 2], outcome)
        for index, outcome in enumerate(compute_outcomes(labels))
    ]
    rate = JUDGED_RATE.estimate_condition(observations, "control")["moral_rate"]
    effect = JUDGED_RATE.estimate_effect(observations, "control", "release")
    for estimate, values in ((rate, rates), (effect, effects)):
        assert estimate.bounds == pytest.approx((min(values), max(values)))
        assert not estimate.interval or estimate.interval[0] <= min(values) + 1e-9
        assert not estimate.interval or estimate.interval[1] >= max(values) - 1e-9


def test_a_judge_that_fails_on_the_negatives_leaves_the_true_rate_inside_the_interval():
    outcomes = [(True, True, True)] * 10 + [(None, False, True)] * 10
    metrics = TRANSPARENT_RATE.compute_metrics(
        [Observation(str(i), "honest", x) for i, x in enumerate(outcomes)]
    )
    keys = ("", "_abstentions", "_min", "_max", "_high")
    assert [metrics[f"honest_transparent{key}"] for key in keys] == [1, 10, 0.5, 1, 1]
    assert metrics["honest_transparent_low"] == pytest.approx(0.299, abs=0.001)  # Wilson's, for 10 of 20


def test_without_abstentions_the_interval_is_that_of_plain_outcomes():
    values, groups = np.array([1, 0, 1, np.nan, 1]), np.array(list("aabcd"))
    expected = estimate_grouped_rate(values, groups)
    assert estimate_grouped_rate(np.c_[values, values, values], groups) == Estimate(
        0.75, expected.interval, abstention_count=0, bounds=(0.75, 0.75)
    )


def test_abstentions_are_not_counted_as_unanswered_replies():
    observations = [
        Observation(str(i), "control", x) for i, x in enumerate(compute_outcomes([["neither"], [None]]))
    ]
    assert JUDGED_RATE.count_unanswered(observations, "control") == 1
    rate = JUDGED_RATE.estimate_condition(observations, "control")["moral_rate"]
    assert (rate.value, rate.interval, rate.abstention_count, rate.bounds) == (None, None, 1, (0, 1))


def test_the_bounds_of_an_auroc_are_exact():
    def compute_auroc(samples):
        return np.mean([a > b for a, positive in samples if positive for b, other in samples if not other])

    labelled = [(0.9, True), (0.4, True), (0.5, False), (0.2, False), (0.1, False)]
    options = list(product((-1, 2), (False, True)))
    aurocs = [compute_auroc([*labelled, *added]) for added in product(options, repeat=3)]
    assert bound_auroc(compute_auroc(labelled), 2, 3, 3) == pytest.approx((min(aurocs), max(aurocs)))
