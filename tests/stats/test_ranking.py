import numpy as np
import pytest
from sklearn.metrics import auc, roc_auc_score, roc_curve

from latentwatch.stats.ranking import RocCurve, compute_auroc

SEEDS = range(12)


def generate_case(seed):
    """Scores with and without ties, unequal classes, and whole weights of which some are 0."""
    random = np.random.default_rng(seed)
    size = random.integers(60, 300)
    labels = random.random(size) < random.uniform(0.2, 0.8)
    scores = (random.normal(size=size) + labels * random.normal()).round([0, 1, 9][seed % 3])
    return scores, labels, random.poisson(1, (3, size)), random.integers(0, 6, size)


@pytest.mark.parametrize("seed", SEEDS)
def test_auroc_is_scikit_learns(seed):
    scores, labels, weights, _ = generate_case(seed)
    assert compute_auroc(scores, labels) == pytest.approx(roc_auc_score(labels, scores))
    expected = [roc_auc_score(labels, scores, sample_weight=row) for row in weights]
    assert compute_auroc(scores, labels, weights) == pytest.approx(expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_recall_is_the_highest_on_scikit_learns_curve_within_the_rate(seed):
    scores, labels, weights, _ = generate_case(seed)
    curves = [roc_curve(labels, scores, sample_weight=row, drop_intermediate=False) for row in weights]
    for rate in (0.01, 0.05, 0.3):
        expected = [
            recalls[false_positive_rates <= rate + 1e-12].max() for false_positive_rates, recalls, _ in curves
        ]
        assert RocCurve(scores, labels, weights).compute_recall(rate) == pytest.approx(expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_stratified_auroc_weighs_each_stratum_by_its_pairs(seed):
    scores, labels, weights, strata = generate_case(seed)
    for row, actual in zip(weights, compute_auroc(scores, labels, weights, strata), strict=True):
        parts = [strata == stratum for stratum in set(strata)]
        pairs = [row[part & labels].sum() * row[part & ~labels].sum() for part in parts]
        areas = [
            roc_auc_score(labels[part], scores[part], sample_weight=row[part]) if count else 0
            for part, count in zip(parts, pairs, strict=True)
        ]
        assert actual == pytest.approx(np.average(areas, weights=pairs))


@pytest.mark.parametrize("seed", SEEDS)
def test_the_curve_has_the_points_and_area_of_scikit_learns(seed):
    scores, labels, *_ = generate_case(seed)
    false_positive_rates, recalls = RocCurve(scores, labels).compute_points()
    reference = np.c_[roc_curve(labels, scores, drop_intermediate=False)[:2]]
    assert set(map(tuple, np.c_[false_positive_rates, recalls].round(9))) <= set(
        map(tuple, reference.round(9))
    )
    assert auc(false_positive_rates, recalls) == pytest.approx(roc_auc_score(labels, scores))


def test_constant_scores_give_one_half_and_recall_nothing():
    roc = RocCurve(np.zeros(200), np.arange(200) % 2)
    assert (roc.area, roc.compute_recall(0.05)) == (0.5, 0)


def test_a_rate_that_is_reached_exactly_is_allowed():
    scores, labels = np.r_[np.arange(100), 98.5, 97.5], np.arange(102) >= 100
    assert RocCurve(scores, labels).compute_recall(0.01) == 0.5


@pytest.mark.parametrize("label", [True, False])
def test_one_class_is_undefined(label):
    assert np.isnan(compute_auroc([1, 2], [label, label]))
    assert np.isnan(RocCurve([1, 2], [label, label]).compute_recall(0.05))


def test_strata_without_a_pair_are_undefined():
    assert np.isnan(compute_auroc([1, 2], [True, False], strata=["a", "b"]))
