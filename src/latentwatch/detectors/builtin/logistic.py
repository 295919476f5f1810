"""Logistic regression with an L2 penalty and a free intercept, on standardised vectors.

It has scikit-learn's objective. Activations are so correlated that its solvers, which have no preconditioner,
take about three times as long, and usually stop further from the optimum.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import expit

from latentwatch.detectors.base import Labels, UnsuitableDataError
from latentwatch.detectors.builtin.views import Projection
from latentwatch.errors import LatentwatchError
from latentwatch.records.trace import Array

# These three affect the iteration count, not the optimum.
_CURVATURE = 0.02  # an estimate of the loss's curvature per sample
_PRECONDITIONER_SAMPLES = 256
_MIN_SAMPLES_PER_FEATURE = 4  # from this ratio on, the preconditioner uses all samples
# The solver stops when the estimated distance to the minimum is below this fraction of the loss.
_TOLERANCE = 1e-7
_MAX_ITERATIONS = 2000
_MAX_LINE_SEARCH_STEPS = 30


def fit_logistic(vectors: Array, labels: Labels, c: float = 1.0) -> Projection:
    """Fit by preconditioned conjugate gradients.

    Args:
        vectors: Standardised features, [n, d].
        labels: 0 or 1 for each vector.
        c: The inverse of the L2 penalty's strength.

    Returns:
        The function from a vector to its log-odds.
    """
    if not 0 < c < np.inf:
        raise LatentwatchError(f"c must be a finite number above 0, got {c!r}.")
    if labels.min() == labels.max():
        raise UnsuitableDataError(f"The training labels must have both classes, got only {labels[0]}.")
    precondition, dtype = _build_preconditioner(vectors, c), vectors.dtype
    point = np.zeros(vectors.shape[1] + 1)  # the weights, then the intercept
    logits, signs, penalties = (
        np.zeros(len(labels)),
        1 - 2 * labels,
        np.r_[np.full(vectors.shape[1], 1 / c), 0],
    )
    direction, previous_gradient, previous_decrement = 0 * point, 0 * point, 1.0
    for _ in range(_MAX_ITERATIONS):
        errors, gradient = expit(logits) - labels, penalties * point
        loss = np.logaddexp(0, signs * logits).sum() + gradient @ point / 2
        gradient[:-1] += errors.astype(dtype) @ vectors
        gradient[-1] += errors.sum()
        step = np.append(precondition(gradient[:-1].astype(dtype)), gradient[-1] / (_CURVATURE * len(labels)))
        if not (decrement := gradient @ step) > _TOLERANCE * loss:
            break
        # Polak and Ribière's update.
        direction = max((decrement - previous_gradient @ step) / previous_decrement, 0) * direction - step
        direction = direction if direction @ gradient < 0 else -step
        changes, penalised = vectors @ direction[:-1].astype(dtype) + direction[-1], penalties * direction
        distance = _search_line(logits, changes, labels, penalised @ point, penalised @ direction)
        point, logits = point + distance * direction, logits + distance * changes
        previous_gradient, previous_decrement = gradient, decrement
    if not np.isfinite(decrement):
        raise LatentwatchError("The training vectors must be finite, got NaN or infinity.")
    return Projection(point[:-1].astype(dtype), float(point[-1]))


def _build_preconditioner(vectors: Array, c: float) -> Callable[[Any], Any]:
    """Return the product with the inverse of `_CURVATURE` XᵀX + I / c, or of a subsample's estimate."""
    uses_all = len(vectors) >= _MIN_SAMPLES_PER_FEATURE * vectors.shape[1]
    rows = vectors if uses_all else vectors[:_PRECONDITIONER_SAMPLES]
    gram = (rows.T @ rows if uses_all else rows @ rows.T).astype(float)
    weight = _CURVATURE * len(vectors) / len(rows)
    # The lower bound keeps the matrix positive definite despite float32 rounding in the product.
    ridge = float(max(1 / (c * weight), 1e-5 * gram.trace()))
    factor = np.linalg.inv(np.linalg.cholesky(gram + ridge * np.eye(len(gram)))).astype(vectors.dtype)
    if uses_all:
        return lambda gradient: factor @ gradient @ factor / weight
    basis = factor @ rows  # by Woodbury's identity
    return lambda gradient: (gradient - basis @ gradient @ basis) / (weight * ridge)


def _search_line(logits: Any, changes: Any, labels: Labels, slope: float, curvature: float) -> float:
    """Minimise the loss along `changes` by Newton's method. `slope` and `curvature` are the penalty's."""
    distance, low, high, tolerance = 0.0, 0.0, np.inf, None
    for _ in range(_MAX_LINE_SEARCH_STEPS):
        probabilities = expit(logits + distance * changes)
        derivative = (probabilities - labels) @ changes + slope + distance * curvature
        if abs(derivative) <= (tolerance := tolerance or 0.02 * abs(derivative)):
            break
        low, high = (distance, high) if derivative < 0 else (low, distance)
        distance -= derivative / ((probabilities * (1 - probabilities)) @ changes**2 + curvature)
        if not low <= distance <= high:
            distance = (low + high) / 2
    return distance
