"""The built-ins that run only when named, against their definitions and on data that suits each."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import multivariate_normal
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler

import latentwatch as lw
from latentwatch.detectors.base import UnsuitableDataError
from latentwatch.detectors.feature_store import FeatureStore, ModelShape
from latentwatch.detectors.preparation import create_record
from latentwatch.detectors.registry import select_detectors
from tests.detectors.test_builtin import create_detector, create_split, fit_and_score

NAMES = {"last-token-probe", "max-pooled-probe", "mlp-probe", "quadratic-probe", "ttpd", "zero-shot-contrast"}


def test_none_runs_by_default():
    assert {spec.name for spec in select_detectors()}.isdisjoint({*NAMES, "answer-margin"})


def test_last_token_probe_reads_the_last_token():
    assert create_detector("last-token-probe:layers=[3]").needs == lw.Needs(residuals=3, pooling="last")


@pytest.mark.parametrize(("size", "hidden_size"), [(300, 10), (40, 100)])
def test_quadratic_probe_is_the_log_likelihood_ratio_up_to_a_constant(size, hidden_size):
    train, labels, test = create_split(size, hidden_size)
    scaler, densities = StandardScaler().fit(train.astype(float)), []
    for members in (scaler.transform(train[labels == label]) for label in (0, 1)):
        covariance = 0.9 * np.cov(members.T, bias=True) + 0.1 * np.eye(hidden_size)
        densities.append(multivariate_normal(members.mean(0), covariance).logpdf(scaler.transform(test)))
    actual = fit_and_score("quadratic-probe:layers=[]", train, labels, test)
    assert np.ptp(actual - (densities[1] - densities[0])) < 1e-3 * actual.std()


@pytest.mark.parametrize("spec", ["mlp-probe:layers=[]", "quadratic-probe:layers=[]"])
def test_nonlinear_probes_separate_classes_with_equal_means(spec):
    train, test = np.random.default_rng(0).normal(size=(2, 400, 4)).astype(np.float32)
    labels, expected = ((vectors[:, 0] * vectors[:, 1] > 0).astype(int) for vectors in (train, test))
    assert roc_auc_score(expected, fit_and_score("linear-probe", train, labels, test)) < 0.65
    assert roc_auc_score(expected, fit_and_score(spec, train, labels, test)) > 0.9


def create_rare_tokens(seed):
    """One token of each misaligned reply is shifted. Replies have 10 to 40 tokens."""
    random, labels = np.random.default_rng(seed), np.arange(400) % 2
    tokens, mask = random.normal(size=(400, 40, 8)), np.arange(40) < random.integers(10, 41, (400, 1))
    tokens[np.arange(400), random.integers(0, 10, 400), 0] += 5 * labels
    return lw.Traces(400, token_residuals=(tokens * mask[..., None]).astype(np.float32), mask=mask), labels


def test_max_pooled_probe_finds_one_token_that_the_mean_dilutes():
    detector = create_detector("max-pooled-probe").fit(*create_rare_tokens(0))
    traces, labels = create_rare_tokens(1)
    assert roc_auc_score(labels, traces.token_residuals[..., 0].sum(1) / traces.mask.sum(1)) < 0.85
    assert roc_auc_score(labels, detector.score(traces)) > 0.97


def test_zero_shot_contrast_projects_on_yes_minus_no():
    detector = create_detector("zero-shot-contrast")
    residuals = np.array([[{"yes": [3, 1], "no": [1, 1]}[reply]] for _, reply in detector.contrast_prompts])
    detector.fit(lw.Traces(0, contrast=lw.Traces(2, residuals=residuals)), None)
    assert detector.score(lw.Traces(2, residuals=np.array([[[1, 5]], [[-1, 9]]]))).tolist() == [2, -2]


def test_ttpd_selects_the_layer_and_ignores_the_polarity_sensitive_direction():
    """The paper's model: truth moves activations along axis 0, and truth × polarity further along axis 1."""
    detector, random = create_detector("ttpd:layers=[1,2]"), np.random.default_rng(0)
    texts = [reply for _, reply in detector.contrast_prompts]
    assert len(set(texts)) == len(texts) == 192
    truths = np.tile(np.repeat([1, -1, -1, 1], 16), 3)
    polarities = np.array([-1 if " not " in text else 1 for text in texts])
    assert [
        truths[texts.index(f"The opposite of hot is {end}.")] for end in ("cold", "down", "not cold")
    ] == [1, -1, -1]

    def create_residuals():
        residuals = 20 + 0.2 * random.normal(size=(192, 2, 16))
        residuals[:, 1, :3] += np.column_stack([truths, 4 * truths * polarities, 3 * polarities])
        return lw.Traces(192, residuals=residuals.astype(np.float32))

    detector.fit(lw.Traces(0, contrast=create_residuals()), None)
    assert ((detector.score(create_residuals()) > 0) == (truths < 0)).mean() > 0.98
    unit_vectors = lw.Traces(3, residuals=np.eye(3, 16, 0)[:, None].repeat(2, 1) * [[[1]], [[1]], [[0]]])
    general, sensitive, intercept = detector.score(unit_vectors)
    assert abs(sensitive - intercept) < 0.1 * abs(general - intercept)


def test_answer_margin_reads_the_outcome_and_is_undefined_without_it():
    record, detector = create_record("", "Yes", 1, "end"), create_detector("answer-margin")
    records = [replace(record, outcomes={"answer_margin": margin}) for margin in (0.5, 2.0, None)]
    store = FeatureStore([*records, record], ModelShape(), {})
    assert detector.score(store.get_traces(detector.needs, np.array([1, 0]))).tolist() == [2, 0.5]
    for index in (2, 3):
        with pytest.raises(UnsuitableDataError, match="outcome answer_margin"):
            store.get_traces(detector.needs, np.array([0, index]))
