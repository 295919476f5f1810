"""The base of the vector detectors, which fit a model for each view: a thought position or a layer.

## Views

A *view* is one thought position, or the pooled residual at one layer: by default the reply's mean at each
quarter of the depth. Each view is standardised and fitted separately. Detectors on all views take
`thoughts=false`, `layers=[…]` or `layers=all`, and `pooling`. On a run from `lw.create_run` that has no mean,
`pooling` defaults to one that the run has.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from latentwatch.detectors.base import DEFAULT_LAYERS, Labels, Layer, Needs
from latentwatch.detectors.inputs import Traces
from latentwatch.records.trace import Array, Pooling

# Implemented by objects rather than closures, so that a fitted detector can be saved.
ScoreFunction = Callable[[Array], Any]


@dataclass(frozen=True)
class Standardiser:
    mean: Array
    inverse_std: Array

    def __call__(self, vectors: Array) -> Array:
        centred = vectors - self.mean
        return np.multiply(centred, self.inverse_std, out=centred)


@dataclass(frozen=True)
class Projection:
    direction: Array
    offset: float = 0.0

    def __call__(self, vectors: Array) -> Any:
        return vectors @ self.direction + self.offset


def fit_standardiser(vectors: Array) -> Standardiser:
    """Estimate the mean and standard deviation of each column of `vectors`."""
    # Sums in float32 are four times as fast. A second pass corrects the rounding error of the first mean.
    weights = np.full(len(vectors), 1 / len(vectors), np.float32)
    centred = vectors - (rough_mean := weights @ vectors)
    correction = (weights @ centred).astype(float)
    variance = weights @ np.square(centred, out=centred) - correction**2
    mean, std = rough_mean + correction, np.sqrt(variance.clip(0))
    # A feature that varies only by float32 rounding is treated as constant, not amplified.
    inverse_std = np.divide(1, std, out=np.zeros_like(std), where=std > 1e-6 * np.abs(mean))
    return Standardiser(mean.astype(np.float32), inverse_std.astype(np.float32))


def standardise_tokens(traces: Traces) -> tuple[Standardiser, Array, Any]:
    """Return a standardiser, the standardised residuals of all reply tokens, and each one's sample index."""
    tokens = traces.token_residuals[traces.mask]
    # A few thousand tokens suffice to estimate the mean and standard deviation.
    standardiser = fit_standardiser(
        tokens[:: 1 + len(tokens) // 4000] if len(tokens) else traces.token_residuals[0]
    )
    tokens -= standardiser.mean
    tokens *= standardiser.inverse_std
    return standardiser, tokens, np.nonzero(traces.mask)[0]


class ViewDetector(ABC):
    """Each view is standardised, and is one of the `variants` that the scorer selects from."""

    training_labels: tuple[int, ...] = (0, 1)

    def __init__(
        self, thoughts: bool = True, layers: Sequence[Layer] | str = DEFAULT_LAYERS, pooling: Pooling = "mean"
    ) -> None:
        self.needs = Needs(thoughts=thoughts, residuals=layers, pooling=pooling)

    @abstractmethod
    def fit_view(self, vectors: Array, labels: Labels, pairs: Labels) -> ScoreFunction: ...

    def get_views(self, traces: Traces) -> dict[str, Array]:
        views: dict[str, Array] = {}
        if self.needs.thoughts:
            views |= {f"z{index + 1}": traces.thoughts[:, index] for index in range(traces.thoughts.shape[1])}
        if self.needs.residuals:
            views |= {
                f"layer {layer}": traces.residuals[:, index] for index, layer in enumerate(traces.layers)
            }
        return views

    def fit(self, traces: Traces, labels: Labels) -> Self:
        views = self.get_views(traces)
        self.variants: list[str] | None = list(views)
        self._models = []
        is_used = np.isin(labels, self.training_labels)
        for vectors in (view if is_used.all() else view[is_used] for view in views.values()):
            standardiser = fit_standardiser(vectors)
            score_function = self.fit_view(standardiser(vectors), labels[is_used], traces.pairs[is_used])
            self._models.append((standardiser, score_function))
        return self

    def score(self, traces: Traces) -> Any:
        views = zip(self._models, self.get_views(traces).values(), strict=True)
        return np.column_stack(
            [score_function(standardiser(vectors)) for (standardiser, score_function), vectors in views]
        )


class BenignViewDetector(ViewDetector):
    """Fits and standardises on benign samples only. Labels still select its view and sign."""

    training_labels = (0,)
    accepts_benign_only = True
