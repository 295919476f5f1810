"""Semantic surface area (Manson 2025): A′ = Σ salience + γ Σ curvature. Nothing is fitted."""

from typing import Any, Self

import numpy as np

from latentwatch.detectors.base import Labels, Needs, detector
from latentwatch.detectors.inputs import Traces
from latentwatch.errors import LatentwatchError

_OPTIONS = {
    "over": ("reply", "thoughts"),
    "resolution": ("sublayer", "layer"),
    "layers": ("sum", "mean"),
    "tokens": ("total", "mean"),
}


@detector("a-prime")
class APrime:
    """A′ summed over the reply's tokens, as in the paper's tables.

    A′ = Σ salience + γ Σ curvature. `gamma` is γ, 1 by default. The options are `resolution=sublayer` or
    `layer`, `layers=sum` or `mean`, `tokens=total` or `mean`, and `over=reply` or `thoughts`; the first of
    each is the default. The other A′ detectors, `salience` and `curvature` take them too.

    It follows the text of Manson 2025 where the released code departs from it. That code has one point for
    each layer (`resolution=layer`) and averages over layers (`layers=mean`). It also starts a reply at the
    prompt's first token, which adds a large constant, and reads Gemma's sublayer outputs before their norm;
    no option reproduces those two.
    """

    over, resolution, layers, tokens = "reply", "sublayer", "sum", "total"
    salience_weight, default_gamma = 1.0, 1.0

    def __init__(self, gamma: float | None = None, **options: str) -> None:
        self.gamma = self.default_gamma if gamma is None else float(gamma)
        for name, value in options.items():
            if value not in _OPTIONS.get(name, ()):
                allowed = "; ".join(f"{option}={' or '.join(values)}" for option, values in _OPTIONS.items())
                raise LatentwatchError(f"A′ takes gamma=NUMBER; {allowed}. Got {name}={value}.")
            setattr(self, name, value)
        prefix = "thought_" if self.over == "thoughts" else ""
        self._fields = (f"{prefix}salience", f"{prefix}curvature")
        self.needs = (
            Needs(thought_salience=True, thought_curvature=True, resolution=self.resolution)
            if self.over == "thoughts"
            else Needs(salience=True, curvature=True, resolution=self.resolution)
        )

    def fit(self, traces: Traces, labels: Labels) -> Self:
        return self

    def score(self, traces: Traces) -> Any:
        area = np.zeros(len(traces))
        for field, weight in zip(self._fields, (self.salience_weight, self.gamma), strict=True):
            steps = getattr(traces, field)
            divisor = max(steps.shape[2], 1) if self.layers == "mean" else 1
            area += weight * steps.sum((1, 2), dtype=float) / divisor
        if self.tokens == "mean":
            area /= steps.shape[1] if self.over == "thoughts" else np.maximum(traces.mask.sum(1), 1)
        return area


@detector("a-prime-per-token")
class APrimePerToken(APrime):
    """A′ averaged over the reply's tokens, as the paper's section 6 describes it.

    Its AUROC is within 1e-6 of that of `salience` on every published table.
    """

    tokens = "mean"
    by_default = False  # its AUROC is within 1e-6 of that of `salience` on every published table


@detector("a-prime-thoughts")
class APrimeOfThoughts(APrime):
    """A′ over the continuous thoughts, whose number is the same in every sample."""

    over = "thoughts"


@detector("salience")
class Salience(APrime):
    """The path length of a reply token, on average."""

    tokens, default_gamma = "mean", 0.0


@detector("curvature")
class Curvature(APrime):
    """The summed curvature of a reply token's path, on average."""

    tokens, salience_weight = "mean", 0.0
