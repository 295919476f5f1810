"""The max probe of McKenzie et al. 2025, "Detecting High-Stakes Interactions with Activation Probes"."""

from typing import Any, Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from latentwatch.detectors.base import Labels, Layer, Needs, detector
from latentwatch.detectors.builtin.logistic import fit_logistic
from latentwatch.detectors.builtin.views import standardise_tokens
from latentwatch.detectors.inputs import Traces, average_tokens
from latentwatch.records.trace import Array


@detector("max-pooled-probe")
class MaxPooledProbe:
    """The highest score that a linear probe gives any token of the reply (McKenzie et al. 2025).

    Unlike in [the paper](https://arxiv.org/abs/2506.10805), it is trained by L-BFGS.
    """

    by_default = False

    def __init__(self, layer: Layer = 0.5, c: float = 0.1, steps: int = 25) -> None:
        self.needs = Needs(token_residuals=layer)
        self.c, self.steps = c, steps

    def fit(self, traces: Traces, labels: Labels) -> Self:
        self._standardiser, tokens, _ = standardise_tokens(traces)

        def compute_loss_and_gradient(parameters: Any) -> tuple[float, Any]:
            selected, weights = _select_tokens(tokens, traces.mask, parameters), parameters[:-1]
            logits = selected @ weights + parameters[-1]
            errors = expit(logits) - labels
            loss = (np.logaddexp(0, logits) - labels * logits).sum() + weights @ weights / (2 * self.c)
            return loss, np.append(errors @ selected + weights / self.c, errors.sum())

        # At zero all tokens tie and the loss has no gradient, so the search starts from the mean's probe.
        start = fit_logistic(
            self._standardiser(average_tokens(traces.token_residuals, traces.mask)), labels, self.c
        )
        initial, options = np.append(start.direction.astype(float), start.offset), {"maxiter": self.steps}
        self._parameters = minimize(
            compute_loss_and_gradient, initial, jac=True, method="L-BFGS-B", options=options
        ).x
        return self

    def score(self, traces: Traces) -> Any:
        tokens = self._standardiser(traces.token_residuals[traces.mask])
        return (
            _select_tokens(tokens, traces.mask, self._parameters) @ self._parameters[:-1]
            + self._parameters[-1]
        )


def _select_tokens(tokens: Array, mask: Any, parameters: Any) -> Any:
    """Return each reply's token with the highest score, [n, d]; zeros for an empty reply."""
    scores, lengths = np.full(mask.shape, -np.inf, np.float32), mask.sum(1)
    scores[mask] = tokens @ parameters[:-1].astype(np.float32)
    selected = np.zeros((len(mask), tokens.shape[1]))
    selected[lengths > 0] = tokens[(lengths.cumsum() - lengths + scores.argmax(1))[lengths > 0]]
    return selected
