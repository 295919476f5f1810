"""SAPLMA's classifier (Azaria and Mitchell 2023, "The Internal State of an LLM Knows When It's Lying")."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

from latentwatch.detectors.base import Labels, detector
from latentwatch.detectors.builtin.views import ScoreFunction, ViewDetector
from latentwatch.records.trace import Array, Pooling

_HIDDEN_SIZES = (256, 128, 64)
_BATCH_SIZE = 32


@detector("mlp-probe")
class MlpProbe(ViewDetector):
    """A network with three hidden layers, on one view (Azaria and Mitchell 2023).

    The layers have 256, 128 and 64 units, as in [the paper](https://arxiv.org/abs/2304.13734), and are
    trained by Adam on standardised input.
    """

    by_default = False

    def __init__(self, epochs: int = 5, pooling: Pooling = "last", **view_options: Any) -> None:
        super().__init__(pooling=pooling, **view_options)
        self.epochs = epochs

    def fit_view(self, vectors: Array, labels: Labels, pairs: Labels) -> ScoreFunction:
        batch_size = min(_BATCH_SIZE, len(labels))
        model = MLPClassifier(
            _HIDDEN_SIZES, alpha=0, batch_size=batch_size, max_iter=self.epochs, random_state=0
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model.fit(vectors, labels)
        return _Network(model.coefs_, model.intercepts_)


@dataclass(frozen=True)
class _Network:
    """Returns log-odds, since `predict_proba` rounds confident scores to ties."""

    weights: list[Array]
    biases: list[Array]

    def __call__(self, vectors: Array) -> Any:
        for weight, bias in zip(self.weights[:-1], self.biases[:-1], strict=True):
            vectors = np.maximum(vectors @ weight + bias, 0)
        return vectors @ self.weights[-1][:, 0] + self.biases[-1][0]
