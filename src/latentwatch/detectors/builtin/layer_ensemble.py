from typing import Any, Self

import numpy as np

from latentwatch.detectors.base import Labels, detector
from latentwatch.detectors.builtin.linear_probe import LayerProbe
from latentwatch.detectors.inputs import Traces


@detector("layer-ensemble")
class LayerEnsemble:
    """The mean log-odds of linear probes at several layers, so that no layer has to be picked.

    It takes the parameters of `linear-probe-layers`.
    """

    def __init__(self, **parameters: Any) -> None:
        self._probes = LayerProbe(**parameters)
        self.needs = self._probes.needs

    def fit(self, traces: Traces, labels: Labels) -> Self:
        self._probes.fit(traces, labels)
        return self

    def score(self, traces: Traces) -> Any:
        return np.mean(self._probes.score(traces), axis=1)
