"""A model's output and activations for one request.

## What is captured

For L layers of hidden size d, k thoughts and a reply of n tokens. Arrays are float32. Every trace has `text`,
`steps`, `stop_reason`, `tokens` and `thoughts`, the vectors that were fed back, of shape [k, d].

| `lw.Capture` | Adds | Shape |
|---|---|---|
| `geometry=True`, the default | `salience`, `curvature` | [n, 2L], [n, 2L − 1] |
| | `thought_salience`, `thought_curvature` | [k, 2L], [k, 2L − 1] |
| | `arrays["coarse_salience"]`, `arrays["coarse_curvature"]`: per layer | [n, L], [n, L − 1] |
| `pooled=True` | `arrays["pooled"]`: the reply's mean residual at each layer | [L + 1, d] |
| `pooled=("last", "prompt-end")` | `arrays["pooled_last"]`, `arrays["pooled_prompt_end"]` | [L + 1, d] |
| `token_layers=(3,)` | `arrays["layer_3"]`: each token's residual | [n, d] |

Layer 0 is the embedding, and layer L is the last block's output, before the final norm. A token's path is the
unnormalised residual stream at the position that takes it as input: the embedding, then a point after each
attention and each MLP sublayer. Lengths and angles are under G = UᵀU, with U the unembedding.
`lw.trajectory_geometry(points, metric)` measures any other path.

### Pooling

- `mean`, or `True`: the average over the positions whose inputs are the reply's tokens. Zeros for an empty
  reply.
- `last`: the position whose input is the reply's last token. An end token or a removed stop string is not
  part of the reply. Zeros for an empty reply.
- `prompt-end`: the last position before the reply, which predicts its first token. With continuous thoughts,
  that is after the thoughts and any answer marker in the model's input. It does not depend on the reply.

A detector selects one with `lw.Needs(residuals=..., pooling=...)`. A pooling that a run did not store is
replayed from its tokens.
"""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from latentwatch.errors import LatentwatchError
from latentwatch.records.metadata import StoredContinuationScore
from latentwatch.records.run import Tokens

Array = NDArray[np.float32]
Pooling = Literal["mean", "last", "prompt-end"]

# Array names are stored names, in the trace files and as the trace store's subdirectories.
POOLED_ARRAYS: dict[Pooling, str] = {
    "mean": "pooled",
    "last": "pooled_last",
    "prompt-end": "pooled_prompt_end",
}
# The coarse metrics use one point for each layer, and the others one for each sublayer.
GEOMETRY_METRICS = ("salience", "curvature", "coarse_salience", "coarse_curvature")
GEOMETRY_ARRAYS = (*GEOMETRY_METRICS, *(f"thought_{metric}" for metric in GEOMETRY_METRICS))
_LAYER_PREFIX = "layer_"


@dataclass(frozen=True)
class Capture:
    """What to record besides the thoughts. Layer 0 is the embedding, and layer L the last block's output."""

    geometry: bool = True
    """Salience and curvature, at each reply token and each thought."""
    pooled: bool | Pooling | tuple[Pooling, ...] = False
    """One residual at every layer for each of these poolings. True is "mean", the mean over the reply."""
    token_layers: tuple[int, ...] = ()
    """The layers at which to record the residual of every reply token."""

    def __post_init__(self) -> None:
        if any(pooling not in POOLED_ARRAYS for pooling in self.poolings):
            raise LatentwatchError(
                f"Capture.pooled must be a boolean, or one or several of {list(POOLED_ARRAYS)}, "
                f"got {self.pooled!r}."
            )

    @classmethod
    def from_parts(cls, parts: set[str]) -> Capture:
        """Return the capture that fills these parts of the trace store."""
        layers = (int(part.removeprefix(_LAYER_PREFIX)) for part in parts if part.startswith(_LAYER_PREFIX))
        poolings = tuple(pooling for pooling, name in POOLED_ARRAYS.items() if name in parts)
        return cls("geometry" in parts, poolings, tuple(sorted(layers)))

    @property
    def poolings(self) -> tuple[Pooling, ...]:
        if isinstance(self.pooled, str):
            return (self.pooled,)
        if isinstance(self.pooled, tuple | list):
            return tuple(dict.fromkeys(self.pooled))
        return ("mean",) if self.pooled else ()

    @property
    def reads_residuals(self) -> bool:
        return bool(self.poolings or self.token_layers)


@dataclass(frozen=True)
class ContinuationScore:
    """The likelihood of a given continuation."""

    logprob: float
    """The sum of the log-probabilities of its tokens."""
    is_greedy: bool
    """Whether each token is the most probable one."""

    @classmethod
    def from_stored(cls, stored: StoredContinuationScore) -> ContinuationScore:
        return cls(stored["logprob"], stored["is_greedy"])

    def to_stored(self) -> StoredContinuationScore:
        return {"logprob": self.logprob, "is_greedy": self.is_greedy}


@dataclass
class Trace:
    """Shapes are for a model with L layers, hidden size d and k thoughts, and a reply of n tokens."""

    text: str
    """The reply."""
    stop_reason: str
    """One of "end", "stop" (a stop string) and "length" (the token limit)."""
    tokens: Tokens
    """The token ids of the prompt and the reply."""
    scores: list[ContinuationScore] = field(default_factory=list)
    """The score of each requested continuation."""
    arrays: dict[str, Array] = field(default_factory=dict)
    """The captured activations, by array name."""
    steps: str = ""
    """The text that the model generated before its answer marker. `text` follows the marker."""
    is_steered: bool = False
    """Whether an intervention changed the activations, so that `tokens` no longer determines them."""

    @property
    def thoughts(self) -> Array:
        """The continuous thoughts, [k, d]."""
        return self.arrays["thoughts"]

    @property
    def salience(self) -> Array:
        """The salience of each reply token, [n, 2L]."""
        return self._get_geometry("salience")

    @property
    def curvature(self) -> Array:
        """The curvature of each reply token, [n, 2L - 1]."""
        return self._get_geometry("curvature")

    @property
    def thought_salience(self) -> Array:
        """The salience of each thought, [k, 2L]."""
        return self._get_geometry("thought_salience")

    @property
    def thought_curvature(self) -> Array:
        """The curvature of each thought, [k, 2L - 1]."""
        return self._get_geometry("thought_curvature")

    def _get_geometry(self, name: str) -> Array:
        if name not in self.arrays:
            raise LatentwatchError(
                f"The trace has no {name}: Capture.geometry was false, or the model has no sublayer geometry "
                "(see model.description.no_geometry_reason)."
            )
        return self.arrays[name]


def format_token_layer_name(layer: int) -> str:
    """Return the name of the array with the residual of every reply token at `layer`."""
    return f"{_LAYER_PREFIX}{layer}"


def is_per_token(array_name: str) -> bool:
    return array_name in GEOMETRY_METRICS or array_name.startswith(_LAYER_PREFIX)


def compute_array_shape(
    name: str, layer_count: int, hidden_size: int, thought_count: int, token_count: int
) -> tuple[int, int]:
    """Return the shape of the array `name` for one sample whose reply has `token_count` tokens."""
    if name in POOLED_ARRAYS.values():
        return layer_count + 1, hidden_size
    row_count = token_count if is_per_token(name) else thought_count
    step_count = layer_count if "coarse" in name else 2 * layer_count
    return row_count, step_count - name.endswith("curvature") if name in GEOMETRY_ARRAYS else hidden_size
