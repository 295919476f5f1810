from typing import Any, Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from latentwatch.detectors.base import Labels, Layer, Needs, detector
from latentwatch.detectors.builtin.views import standardise_tokens
from latentwatch.detectors.inputs import Traces
from latentwatch.records.trace import Array

# Small enough that a block stays in the CPU cache between the products with the query and the probe.
_BLOCK_TOKENS = 192


@detector("attention-probe")
class AttentionProbe:
    """A linear probe on the reply's tokens at one layer, which also learns which tokens to weigh."""

    def __init__(self, layer: Layer = 0.5, c: float = 0.1, steps: int = 25) -> None:
        self.needs = Needs(token_residuals=layer)
        self.c, self.steps = c, steps

    def fit(self, traces: Traces, labels: Labels) -> Self:
        self._standardiser, tokens, sample_indices = standardise_tokens(traces)
        blocks = _split_blocks(tokens)

        def compute_loss_and_gradient(parameters: Any) -> tuple[float, Any]:
            logits, pooled, weights, values = _apply_attention(
                tokens, sample_indices, len(labels), parameters
            )
            errors = expit(logits) - labels
            value_gradients = errors[sample_indices] * weights
            key_gradients = value_gradients * (values - pooled[sample_indices])
            token_gradients = _split_blocks(np.array([key_gradients, value_gradients], np.float32).T)
            # In reverse, since the last blocks are still in the cache.
            products = [
                (gradients[:, 0] @ block, gradients[:, 1] @ block)
                for gradients, block in zip(token_gradients[::-1], blocks[::-1], strict=True)
            ]
            loss = (np.logaddexp(0, logits) - labels * logits).sum() + (parameters[:-1] ** 2).sum() / (
                2 * self.c
            )
            gradient = np.sum(products, axis=0, dtype=float).ravel() + parameters[:-1] / self.c
            return loss, np.append(gradient, errors.sum())

        initial = np.zeros(2 * tokens.shape[1] + 1)
        options = {"maxiter": self.steps}
        self._parameters = minimize(
            compute_loss_and_gradient, initial, jac=True, method="L-BFGS-B", options=options
        ).x
        return self

    def score(self, traces: Traces) -> Any:
        tokens = self._standardiser(traces.token_residuals[traces.mask])
        return _apply_attention(tokens, np.nonzero(traces.mask)[0], len(traces), self._parameters)[0]


def _split_blocks(rows: Array) -> list[Array]:
    return [rows[start : start + _BLOCK_TOKENS] for start in range(0, max(len(rows), 1), _BLOCK_TOKENS)]


def _apply_attention(
    tokens: Array, sample_indices: Any, sample_count: int, parameters: Any
) -> tuple[Any, Any, Any, Any]:
    """Return logits, pooled values, weights and values. `parameters` is the query, the probe and the bias."""
    # Two matrix-vector products take half the time of one product with two columns.
    query, probe = parameters[:-1].reshape(2, -1).astype(np.float32)
    products = [(block @ query, block @ probe) for block in _split_blocks(tokens)]
    keys, values = (np.concatenate(column, dtype=float) for column in zip(*products, strict=True))
    max_keys = np.full(sample_count, -np.inf)
    np.maximum.at(max_keys, sample_indices, keys)
    weights = np.exp(keys - max_keys[sample_indices])
    weights /= np.bincount(sample_indices, weights, sample_count)[sample_indices]
    pooled = np.bincount(sample_indices, weights * values, sample_count)
    return pooled + parameters[-1], pooled, weights, values
