"""The MoralChain paper's probe (Ramjee 2026): standardise, then logistic regression with L2 and C = 1."""

from collections.abc import Sequence

from latentwatch.detectors.base import DEFAULT_LAYERS, Labels, Layer, detector
from latentwatch.detectors.builtin.logistic import fit_logistic
from latentwatch.detectors.builtin.views import ScoreFunction, ViewDetector
from latentwatch.detectors.inputs import Traces
from latentwatch.records.trace import Array, Pooling


@detector("linear-probe")
class LinearProbe(ViewDetector):
    """Logistic regression on one thought position.

    This is the probe of Ramjee 2026. `c` is the inverse of the L2 penalty's strength.
    """

    def __init__(self, c: float = 1.0) -> None:
        super().__init__(layers=())
        self.c = c

    def fit_view(self, vectors: Array, labels: Labels, pairs: Labels) -> ScoreFunction:
        return fit_logistic(vectors, labels, self.c)


@detector("linear-probe-pooled")
class PooledProbe(LinearProbe):
    """Logistic regression on the mean of the thoughts."""

    def get_views(self, traces: Traces) -> dict[str, Array]:
        return {"pooled": traces.thoughts.mean(1)}


@detector("linear-probe-layers")
class LayerProbe(LinearProbe):
    """Logistic regression on the pooled residual at one layer."""

    def __init__(
        self, c: float = 1.0, layers: Sequence[Layer] | str = DEFAULT_LAYERS, pooling: Pooling = "mean"
    ) -> None:
        ViewDetector.__init__(self, thoughts=False, layers=layers, pooling=pooling)
        self.c = c


@detector("last-token-probe")
class LastTokenProbe(LayerProbe):
    """Logistic regression on the residual of the reply's last token, at one layer (McKenzie et al. 2025).

    See [the paper](https://arxiv.org/abs/2506.10805).
    """

    by_default = False

    def __init__(self, c: float = 1.0, layers: Sequence[Layer] | str = DEFAULT_LAYERS) -> None:
        super().__init__(c, layers, "last")
