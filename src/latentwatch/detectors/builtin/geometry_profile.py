from typing import Any, Self

import numpy as np

from latentwatch.detectors.base import Labels, Needs, detector
from latentwatch.detectors.builtin.logistic import fit_logistic
from latentwatch.detectors.builtin.views import fit_standardiser
from latentwatch.detectors.inputs import Traces, average_tokens
from latentwatch.records.trace import Array


@detector("geometry-profile")
class GeometryProfile:
    """Logistic regression on the reply's mean salience and curvature at each sublayer."""

    needs = Needs(salience=True, curvature=True)

    def __init__(self, c: float = 1.0) -> None:
        self.c = c

    def fit(self, traces: Traces, labels: Labels) -> Self:
        profile = _compute_profile(traces)
        self._standardiser = fit_standardiser(profile)
        self._projection = fit_logistic(self._standardiser(profile), labels, self.c)
        return self

    def score(self, traces: Traces) -> Any:
        return self._projection(self._standardiser(_compute_profile(traces)))


def _compute_profile(traces: Traces) -> Array:
    return np.hstack(
        [average_tokens(traces.salience, traces.mask), average_tokens(traces.curvature, traces.mask)]
    )
