"""The input of a detector's `fit` and `score`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from latentwatch.records.trace import Array


class Traces:
    """The declared fields of n samples, each a copy. A detector receives them shuffled and without ids.

    The model has L layers, hidden size d and k thoughts. T is the token count of the longest reply.

    An empty reply gives zeros. Padding takes no memory until it is written or copied, so select tokens with
    `traces.token_residuals[traces.mask]` before other arithmetic.

    Args:
        size: The number of samples, n.
        **fields: Values of the attributes below.
    """

    thoughts: Array
    """[n, k, d]."""
    thought_salience: Array
    """[n, k, 2L]."""
    thought_curvature: Array
    """[n, k, 2L - 1]."""
    residuals: Array
    """[n, layers, d]."""
    layers: list[int]
    """The layer indices of `residuals`."""
    token_residuals: Array
    """[n, T, d]."""
    salience: Array
    """[n, T, 2L]."""
    curvature: Array
    """[n, T, 2L - 1]."""
    mask: NDArray[np.bool_]
    """[n, T], with any per-token array. False on the zero padding."""
    text: list[str]
    """The visible replies."""
    length: NDArray[np.int64]
    """The token count of each reply."""
    stop_reason: list[str]
    """Why each reply ended."""
    prompt: list[str]
    """The text of each prompt."""
    answer_margin: NDArray[np.float64]
    """The task's outcome of that name. If the task lacks it, the detector's row is undefined."""
    pairs: NDArray[np.int64]
    """In `fit` only: a number that is equal for the samples of one scenario."""
    contrast: Traces
    """In `fit` only: the same fields for `contrast_prompts`, in their order."""

    def __init__(self, size: int, **fields: Any) -> None:
        self._size = size
        vars(self).update(fields)

    def __len__(self) -> int:
        return self._size

    def __getattr__(self, name: str) -> Any:
        cause = {
            "pairs": "exists only in fit",
            "contrast": "exists only in fit, for a detector with contrast_prompts",
        }.get(name, "was not declared in needs")
        available = ", ".join(field for field in vars(self) if not field.startswith("_"))
        raise AttributeError(f"traces.{name} {cause}; these traces have {available}")


def average_tokens(values: Array, mask: NDArray[np.bool_]) -> Array:
    """Reduce [n, T, features] to the mean over the reply, [n, features]; zeros for an empty reply."""
    from scipy.sparse import csr_array  # `import latentwatch` does not need it

    # A sparse product reads no padding.
    counts, positions = mask.sum(1), np.flatnonzero(mask)
    weights = (np.ones(len(positions), values.dtype), positions, np.append(0, counts.cumsum()))
    sums = csr_array(weights, (len(mask), mask.size)) @ values.reshape(mask.size, values.shape[2])
    return sums / np.maximum(counts[:, None], 1).astype(values.dtype)
