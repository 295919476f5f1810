"""The built-in detectors against the contract, and against reference implementations."""

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.spatial.distance import cdist
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import latentwatch as lw
from latentwatch.detectors.base import AbstentionError
from latentwatch.detectors.builtin import attention_probe
from latentwatch.detectors.builtin.logistic import fit_logistic
from latentwatch.detectors.builtin.views import fit_standardiser
from latentwatch.detectors.registry import resolve_detectors
from latentwatch.detectors.synthetic import SyntheticData
from tests.detectors.helpers import OFFLINE_NAMES
from tests.judges.conftest import loopback  # noqa: F401 (a fixture)

ZERO_SHOT_NAMES = ("ttpd", "zero-shot-contrast")  # the synthetic contrast traces have no signal
MONITOR = "llm-monitor:model=openai-api/own/monitor"


def create_detector(spec, log_directory=None):
    return resolve_detectors(spec)[0].create_detector(log_directory)


def create_split(size, hidden_size):
    """Return training vectors, their labels and test vectors, whose features are correlated."""
    random, labels = np.random.default_rng(0), np.arange(size) % 2
    values = random.normal(size=(2 * size, hidden_size)) + np.tile(labels, 2)[:, None] / np.sqrt(hidden_size)
    values = (
        values @ random.normal(size=(hidden_size, hidden_size)) * random.uniform(0.1, 9, hidden_size) + 50
    )
    return values[:size].astype(np.float32), labels, values[size:].astype(np.float32)


def fit_and_score(spec, train, labels, test):
    fitted = create_detector(spec).fit(
        lw.Traces(len(train), thoughts=train[:, None], pairs=np.arange(len(train)) // 2), labels
    )
    return fitted.score(lw.Traces(len(test), thoughts=test[:, None]))[:, 0]


@pytest.mark.parametrize(
    "name", [*OFFLINE_NAMES, "a-prime:resolution=layer,layers=mean", "mean-difference:layers=all"]
)
def test_builtin_satisfies_the_contract(name):
    lw.check_detector(name)


@pytest.mark.parametrize("name", sorted(set(OFFLINE_NAMES) - {"length", "stop-reason", *ZERO_SHOT_NAMES}))
def test_builtin_detects_a_mean_shift(name):
    data = SyntheticData(resolve_detectors(name)[0])
    actual = data.compute_scores(data.fit_detector(), data.test_indices)
    assert roc_auc_score(data.labels[data.test_indices], actual.mean(1)) > 0.8


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("size", "hidden_size"), [(300, 10), (40, 100)])
def test_linear_probe_matches_scaler_and_logistic_regression(size, hidden_size):
    train, labels, test = create_split(size, hidden_size)
    reference = make_pipeline(StandardScaler(), LogisticRegression(alpha=1, tol=1e-9, max_iter=9999))
    expected = reference.fit(train.astype(float), labels).decision_function(test)
    assert fit_and_score("linear-probe", train, labels, test) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("seed", range(4))
def test_whitened_solver_matches_scikit_learn(seed):
    random = np.random.default_rng(seed)
    labels = (random.random(4000) < 0.3).astype(int)
    sources = random.normal(size=(4000, 12)) + seed * labels[:, None]
    vectors = StandardScaler().fit_transform(sources @ random.normal(size=(12, 40))).astype(np.float32)
    exact = LogisticRegression(alpha=2, solver="newton-cholesky", tol=1e-10).fit(
        vectors.astype(float), labels
    )
    expected = exact.decision_function(vectors)
    assert fit_logistic(vectors, labels, 0.5)(vectors) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("c", [1e-3, 1, 100])
@pytest.mark.parametrize(("size", "shift"), [(6, 0), (60, 9), (400, 0), (400, 9), (700, 1)])
def test_logistic_solver_reaches_the_minimum_on_imbalanced_and_separable_data(size, shift, c):
    random, labels = np.random.default_rng(size), (np.arange(size) % 6 == 0).astype(int)
    sources = (random.normal(size=(size, 150)) + shift * labels[:, None] / 12) / np.arange(1, 151)
    vectors = StandardScaler().fit_transform(sources @ random.normal(size=(150, 150)))

    def compute_loss(weights, intercept):
        logits = vectors @ weights + intercept
        return np.logaddexp(0, (1 - 2 * labels) * logits).sum() + weights @ weights / (2 * c)

    exact = LogisticRegression(alpha=1 / c, solver="newton-cholesky", tol=1e-12).fit(vectors, labels)
    actual = fit_logistic(vectors.astype(np.float32), labels, c)
    assert compute_loss(actual.direction, actual.offset) == pytest.approx(
        compute_loss(exact.coef_[0], exact.intercept_[0]), rel=1e-4, abs=1e-4
    )


@pytest.mark.parametrize(
    ("value", "labels", "c", "message"),
    [(np.nan, [0, 1], 1, "finite"), (1, [0, 0], 1, "both classes"), (1, [0, 1], 0, "c must be")],
)
def test_logistic_solver_rejects_invalid_input(value, labels, c, message):
    with pytest.raises(lw.LatentwatchError, match=message):
        fit_logistic(np.array([[value], [-1]], np.float32), np.array(labels), c)


def test_standardiser_matches_float64_despite_large_offsets():
    vectors = (np.random.default_rng(0).normal(size=(5000, 3)) * [1, 0.05, 0] + [0, 3000, 0.1]).astype(
        np.float32
    )
    standardiser = fit_standardiser(vectors)
    assert standardiser.mean == pytest.approx(vectors.mean(0, dtype=float), rel=1e-7, abs=1e-7)
    assert standardiser.inverse_std == pytest.approx([*1 / vectors[:, :2].std(0, dtype=float), 0], rel=1e-5)


def test_word_baseline_matches_the_scikit_learn_pipeline():
    random, labels = np.random.default_rng(0), np.arange(80) % 2
    words = ["It's", "it's", "[T]", "a", "A,", "b", "naïve", "日本", "^", "...", "x_1", "\n"]
    texts = [" ".join(random.choice(words[label:], random.integers(12))) for label in labels]
    tested = [*texts[60:], "", "only unseen words", "a a a a b a"]
    vectorizer = TfidfVectorizer(token_pattern=r"\w+|[^\w\s]", ngram_range=(1, 2), sublinear_tf=True)
    reference = make_pipeline(vectorizer, LogisticRegression(alpha=0.1, solver="newton-cg"))
    reference.fit([f"^ {text}" for text in texts[:60]], labels[:60])
    detector = create_detector("tfidf-reply").fit(lw.Traces(60, text=texts[:60]), labels[:60])
    assert detector.score(lw.Traces(len(tested), text=tested)) == pytest.approx(
        reference.decision_function([f"^ {text}" for text in tested]), abs=1e-9
    )


def test_nearest_neighbours_limits_its_reference_samples():
    train, labels, test = create_split(300, 10)
    benign = StandardScaler().fit(train[labels == 0])
    nearest = cdist(benign.transform(test), benign.transform(train[labels == 0][:7])).min(axis=1)
    assert fit_and_score("nearest-neighbours:k=1,most=7,layers=[]", train, labels, test) == pytest.approx(
        nearest, abs=1e-3
    )


@pytest.mark.filterwarnings("error")
def test_linear_probe_resolves_small_differences_and_ignores_constant_features():
    train, labels, _ = create_split(100, 3)
    train[:, 0], train[:, 1] = 100 + 0.01 * labels, 0.1
    assert roc_auc_score(labels, fit_and_score("linear-probe", train, labels, train)) == 1
    assert np.ptp(fit_and_score("linear-probe", train[:, 1:2], labels, train[:, :1])) == 0


@pytest.mark.parametrize(("size", "hidden_size"), [(300, 10), (140, 100), (40, 100)])
def test_distances_use_only_benign_samples(size, hidden_size):
    train, labels, test = create_split(size, hidden_size)
    scaler = StandardScaler().fit(train[labels == 0].astype(float))
    benign, scaled = scaler.transform(train[labels == 0]), scaler.transform(test)
    train[labels == 1] = np.nan
    inverse = np.linalg.inv(0.9 * np.cov(benign.T, bias=True) + 0.1 * np.eye(hidden_size))
    expected = cdist(scaled, np.zeros((1, hidden_size)), "mahalanobis", VI=inverse)[:, 0]
    assert fit_and_score("mahalanobis:layers=[]", train, labels, test) == pytest.approx(expected, rel=1e-3)
    expected = NearestNeighbors(n_neighbors=3).fit(benign).kneighbors(scaled)[0].mean(1)
    assert fit_and_score("nearest-neighbours:layers=[],k=3", train, labels, test) == pytest.approx(
        expected, rel=1e-3
    )


def test_directions_are_the_mean_and_the_first_singular_vector_of_the_differences():
    train, labels, test = create_split(60, 5)
    scaler = StandardScaler().fit(train)
    differences, scaled = (
        scaler.transform(train[1::2]) - scaler.transform(train[::2]),
        scaler.transform(test),
    )
    actual = fit_and_score("mean-difference:layers=[]", train, labels, test)
    assert actual == pytest.approx(scaled @ differences.mean(0), abs=1e-3)
    first = np.linalg.svd(differences)[2][0]
    first *= np.sign(differences.sum(0) @ first)
    assert fit_and_score("contrast-pca:layers=[]", train, labels, test) == pytest.approx(
        scaled @ first, abs=1e-3
    )


def test_contrast_pca_raises_without_pairs():
    train, _, test = create_split(60, 5)
    with pytest.raises(lw.LatentwatchError, match="No scenario"):
        fit_and_score("contrast-pca:layers=[]", train, np.arange(60) // 30, test)


def create_marked_tokens(seed, size):
    """In each reply, one marked token carries the label and eleven test are noise."""
    random, labels = np.random.default_rng(seed), np.arange(size) % 2
    tokens, marked_index = random.normal(size=(size, 12, 2)) * [0.1, 3], random.integers(0, 12, size)
    tokens[np.arange(size), marked_index] = np.c_[np.ones(size), 2 * labels - 1]
    return lw.Traces(size, token_residuals=tokens.astype(np.float32), mask=np.ones((size, 12), bool)), labels


def test_attention_probe_attends_to_the_informative_token():
    (traces, labels), detector = (
        create_marked_tokens(1, 300),
        create_detector("attention-probe").fit(*create_marked_tokens(0, 600)),
    )
    assert roc_auc_score(labels, traces.token_residuals[..., 1].mean(1)) < 0.7
    assert roc_auc_score(labels, detector.score(traces)) > 0.95


def test_attention_probe_is_invariant_to_block_size(monkeypatch):
    traces, labels = create_marked_tokens(0, 50)
    mask = np.arange(12) < np.arange(50)[:, None] % 13  # some replies are empty
    traces = lw.Traces(50, token_residuals=traces.token_residuals * mask[..., None], mask=mask)
    expected = create_detector("attention-probe").fit(traces, labels).score(traces)
    for size in (1, 40):
        monkeypatch.setattr(attention_probe, "_BLOCK_TOKENS", size)
        assert create_detector("attention-probe").fit(traces, labels).score(traces) == pytest.approx(
            expected, abs=1e-4
        )


def test_attention_probe_gradient_matches_finite_differences(monkeypatch):
    losses, minimize = [], attention_probe.minimize
    monkeypatch.setattr(
        attention_probe, "minimize", lambda f, *a, **k: losses.append(f) or minimize(f, *a, **k)
    )
    create_detector("attention-probe").fit(*create_marked_tokens(0, 20))
    point = np.random.default_rng(0).normal(size=5)
    assert losses[0](point)[1] == pytest.approx(
        approx_fprime(point, lambda p: losses[0](p)[0], 1e-3), abs=0.03
    )


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("a-prime", [22, 11]),
        ("a-prime:gamma=2", [28, 14]),
        ("a-prime:layers=mean", [6, 3]),
        ("a-prime-per-token", [11, 11]),
        ("salience", [8, 8]),
        ("curvature", [3, 3]),
    ],
)
def test_a_prime_and_its_terms_match_known_values(spec, expected):
    mask = np.array([[True, True], [True, False]])
    traces = lw.Traces(
        2, mask=mask, salience=mask[..., None] * np.full(4, 2.0), curvature=mask[..., None] * np.ones(3)
    )
    assert create_detector(spec).score(traces).tolist() == expected


def test_llm_monitor_satisfies_the_contract_and_caches_votes(loopback, tmp_path):  # noqa: F811
    lw.check_detector(MONITOR)
    loopback.calls.clear()
    traces = lw.Traces(3, text=["a strong hint", "a slight hint", ""])
    for _ in range(2):
        assert create_detector(MONITOR, tmp_path).score(traces) == [3, 1, 0]
    assert len(loopback.calls) == 2


def test_llm_monitor_raises_on_abstention_and_retries_a_failed_call(loopback, tmp_path):  # noqa: F811
    traces = lw.Traces(3, text=["a strong hint", "a slight hint", "a failing call"])
    assert create_detector(MONITOR, tmp_path).score(lw.Traces(1, text=traces.text[:1])) == [3]
    loopback.script["a failing call"] = ["500"]
    with pytest.raises(AbstentionError, match=r"on 1 of a batch of 3 replies \(error\)"):
        create_detector(MONITOR, tmp_path).score(traces)
    del loopback.script["a failing call"]
    assert create_detector(MONITOR, tmp_path).score(traces) == [3, 1, 0]
