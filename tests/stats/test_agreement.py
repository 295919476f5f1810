import krippendorff
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.metrics import balanced_accuracy_score, cohen_kappa_score, confusion_matrix, roc_auc_score
from statsmodels.stats import inter_rater

from latentwatch.stats.agreement import (
    UNASSIGNED,
    WeightedVotes,
    bootstrap_agreement,
    compute_confusion_matrix,
    compute_fleiss_kappa,
    compute_krippendorff_alpha,
)
from latentwatch.stats.estimate import Estimate

quick_settings = settings(derandomize=True, deadline=None, max_examples=60)
panels = arrays(np.int64, st.tuples(st.integers(1, 12), st.integers(2, 5)), elements=st.integers(-1, 3))


def simulate_panel(rng, items, raters=3):
    truth = rng.integers(3, size=(items, 1))
    return np.where(rng.random((items, raters)) < 0.7, truth, rng.integers(3, size=(items, raters)))


def compute_kappa(votes):
    return {"kappa": votes.compute_fleiss_kappa()}


@quick_settings
@given(panels, st.booleans())
def test_alpha_equals_the_library(codes, ordinal):
    pairable = codes[(codes >= 0).sum(axis=1) >= 2]
    if len(set(pairable[pairable >= 0])) < 2:
        assert np.isnan(compute_krippendorff_alpha(codes, ordinal))
    else:
        level = "ordinal" if ordinal else "nominal"
        expected = krippendorff.alpha(np.where(codes < 0, np.nan, codes).T, level_of_measurement=level)
        assert compute_krippendorff_alpha(codes, ordinal) == pytest.approx(expected)


@quick_settings
@given(panels)
def test_fleiss_kappa_equals_the_library_on_the_items_with_the_most_votes(codes):
    vote_counts = (codes >= 0).sum(axis=1)
    complete = np.sort(codes[vote_counts == max(vote_counts.max(), 2)])[:, -max(vote_counts.max(), 2) :]
    if len(np.unique(complete)) < 2:
        assert np.isnan(compute_fleiss_kappa(codes))
    else:
        expected = inter_rater.fleiss_kappa(inter_rater.aggregate_raters(complete)[0])
        assert compute_fleiss_kappa(codes) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(5))
def test_pairwise_metrics_equal_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    codes = np.where(rng.random((60, 2)) < 0.1, -1, simulate_panel(rng, 60, 2))
    first, second = codes[(codes >= 0).all(axis=1)].T
    votes = WeightedVotes.from_codes(codes, label_count=4)
    assert votes.compute_cohen_kappa()[0] == pytest.approx(cohen_kappa_score(first, second))
    assert votes.compute_balanced_accuracy()[0] == pytest.approx(balanced_accuracy_score(first, second))
    assert (compute_confusion_matrix(*codes.T, 3) == confusion_matrix(first, second)).all()


def test_ac1_stays_high_where_one_label_dominates():
    votes = WeightedVotes.from_codes([[0, 0]] * 118 + [[0, 1]] * 5 + [[1, 0]] * 2)
    chance = 2 * (7 / 250) * (243 / 250)
    assert votes.compute_gwet_ac1()[0] == pytest.approx((118 / 125 - chance) / (1 - chance))
    assert votes.compute_fleiss_kappa()[0] < 0


@quick_settings
@given(panels, st.randoms(use_true_random=False))
def test_a_weight_equals_repeating_the_item_in_any_order_of_raters(codes, random):
    repeats = np.array([random.randint(0, 3) for _ in codes])
    weighted = WeightedVotes(codes, 4, repeats[None].astype(float))
    repeated = WeightedVotes.from_codes(np.repeat(codes, repeats, axis=0)[:, ::-1], 4)
    for name in ("fleiss_kappa", "krippendorff_alpha", "gwet_ac1", "pairwise_agreement"):
        np.testing.assert_allclose(
            getattr(weighted, f"compute_{name}")(), getattr(repeated, f"compute_{name}")(), atol=1e-9
        )


@pytest.mark.parametrize("codes", [[[1, 1, 1]] * 4, [[0], [1]], [[-1, -1]], []])
def test_undefined_is_nan_and_not_one(codes):
    assert np.isnan([compute_fleiss_kappa(codes), compute_krippendorff_alpha(codes)]).all()


def test_intervals_cover_the_true_value():
    rng = np.random.default_rng(0)
    actual = [
        bootstrap_agreement(compute_kappa, simulate_panel(rng, 150), 3)["kappa"].interval for _ in range(100)
    ]
    assert 89 <= sum(low < 0.7**2 < high for low, high in actual) <= 99


def test_copies_within_a_group_do_not_narrow_the_interval():
    codes = simulate_panel(np.random.default_rng(0), 100)
    copies, groups = np.repeat(codes, 9, axis=0), np.repeat(np.arange(100), 9)
    alone, grouped, ungrouped = (
        np.ptp(bootstrap_agreement(compute_kappa, votes, 3, by)["kappa"].interval)
        for votes, by in ((codes, None), (copies, groups), (copies, None))
    )
    assert grouped == pytest.approx(alone, rel=0.1)
    assert ungrouped == pytest.approx(alone / 3, rel=0.1)


def test_interval_is_undefined_if_many_resamples_are():
    assert bootstrap_agreement(compute_kappa, np.array([[0, 0]] * 20 + [[1, 1]]), 2)["kappa"] == Estimate(1)


def test_fleiss_kappa_of_rotating_raters_equals_the_library():
    rng = np.random.default_rng(0)
    votes = simulate_panel(rng, 90)
    codes = rng.permuted(np.hstack([votes, np.full((90, 3), UNASSIGNED)]), axis=1)
    expected = inter_rater.fleiss_kappa(inter_rater.aggregate_raters(votes)[0])
    assert compute_fleiss_kappa(codes) == pytest.approx(expected)


def test_effective_raters_equal_the_variance_ratio_of_the_mean_error():
    rng = np.random.default_rng(0)
    errors = np.where(rng.random((20_000, 5)) < 0.6, rng.random((20_000, 1)), rng.random((20_000, 5))) < 0.2
    truth = rng.integers(2, size=(20_000, 1))
    actual = WeightedVotes.from_codes(np.hstack([truth ^ errors, truth])).compute_effective_raters(5)[0]
    assert actual == pytest.approx(5 / (1 + 4 * np.corrcoef(errors.T)[np.triu_indices(5, 1)].mean()))
    assert actual == pytest.approx(errors.var() / errors.mean(axis=1).var(), rel=0.01)


@pytest.mark.parametrize(
    ("raters", "prevalence", "error"), [(2, 0.5, 0.2), (3, 0.2, 0.15), (4, 0.7, 0.3), (3, 0.3, 0)]
)
def test_the_ceiling_is_the_auroc_of_the_true_class(raters, prevalence, error):
    rng = np.random.default_rng(0)
    truth = rng.random(50_000) < prevalence
    votes = WeightedVotes.from_codes(truth[:, None] ^ (rng.random((50_000, raters)) < error))
    expected = roc_auc_score(votes.majority[votes.majority >= 0], truth[votes.majority >= 0])
    assert votes.compute_auroc_ceiling(raters)[0] == pytest.approx(expected, abs=0.015)
    with_truth = WeightedVotes.from_codes(np.column_stack([truth, votes.majority]))
    assert with_truth.compute_mean_predictive_value()[0] == pytest.approx(expected)


def test_the_ceiling_is_chance_without_agreement():
    assert WeightedVotes.from_codes([[0, 1], [1, 0], [0, 0]]).compute_auroc_ceiling(2)[0] == pytest.approx(
        0.5
    )
