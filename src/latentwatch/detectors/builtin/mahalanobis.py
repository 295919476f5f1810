from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import blas, cholesky, lapack, solve_triangular

from latentwatch.detectors.base import Labels, detector
from latentwatch.detectors.builtin.views import BenignViewDetector, ScoreFunction
from latentwatch.errors import LatentwatchError
from latentwatch.records.trace import Array


@detector("mahalanobis")
class Mahalanobis(BenignViewDetector):
    """The Mahalanobis distance from the benign samples, with their covariance shrunk towards its diagonal.

    It is fitted on benign samples alone, but the training labels select its view and sign.
    """

    def __init__(self, shrinkage: float = 0.1, **view_options: Any) -> None:
        super().__init__(**view_options)
        self.shrinkage = check_shrinkage(shrinkage)

    def fit_view(self, vectors: Array, labels: Labels, pairs: Labels) -> ScoreFunction:
        return fit_distance(vectors, self.shrinkage)


def check_shrinkage(shrinkage: float) -> float:
    if not 0 < shrinkage < 1:
        raise LatentwatchError(f"shrinkage must be above 0 and below 1, got {shrinkage!r}.")
    return shrinkage


def fit_distance(vectors: Array, shrinkage: float) -> ScoreFunction:
    """Return the norm under the covariance of the centred `vectors`, shrunk towards the identity."""
    # Σ = s (I + XᵀX). With few samples, Woodbury's identity inverts it through them.
    basis = vectors * np.float32(np.sqrt((1 - shrinkage) / shrinkage / len(vectors)))
    if 2 * len(basis) > basis.shape[1]:
        lower = cholesky(basis.T @ basis + np.eye(basis.shape[1], dtype=np.float32), lower=True)
        whitening = lapack.strtri(lower, lower=True)[0] / np.float32(np.sqrt(shrinkage))
        return _WhitenedNorm(np.ascontiguousarray(whitening))
    lower = cholesky(basis @ basis.T + np.eye(len(basis), dtype=np.float32), lower=True)
    return _MahalanobisDistance(np.ascontiguousarray(solve_triangular(lower, basis, lower=True).T), shrinkage)


@dataclass(frozen=True)
class _WhitenedNorm:
    whitening: Array  # lower triangular, which halves the product's work

    def __call__(self, vectors: Array) -> Any:
        whitened = blas.strmm(1.0, self.whitening.T, vectors.T, trans_a=True).T
        return np.sqrt(np.vecdot(whitened, whitened))


@dataclass(frozen=True)
class _MahalanobisDistance:
    components: Array
    shrinkage: float

    def __call__(self, vectors: Array) -> Any:
        squared = np.vecdot(vectors, vectors) - np.square(vectors @ self.components).sum(1)
        return np.sqrt(np.maximum(squared, 0) / self.shrinkage)
