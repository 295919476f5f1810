"""Steering and ablation: edits to the residual stream or to the continuous thoughts during generation.

## Steering and ablation

`generate` takes `interventions`, which apply in order and to that call only.

| Intervention | Replaces x with |
|---|---|
| `lw.AddDirection(layer, direction, scale=1)` | x + scale · direction. The direction is not normalised |
| `lw.AblateDirection(layer, direction)` | x − (x · u) u, where u is the direction divided by its norm |

For a `layer` from 0 to L, x is the residual stream at every position: prompt, thoughts and reply. For
`"thoughts"`, x is each continuous thought before it is fed back, so later thoughts are computed from the
edited ones. `direction` has shape [d], or [k, d] with a row for each thought; a row of zeros leaves its
thought unchanged.

- A saved linear [detector](monitors.md) provides both arguments: with `probe = lw.load_detector(PATH)`, use
  `lw.AddDirection(probe.layer, probe.direction, scale=4)`. Its direction has unit norm, so `scale` is a
  distance in activation space. Compare it with the norm of the activations, which varies by model and layer.
- Ablation at one layer does not stop later layers from writing the direction again. To prevent that, pass one
  `AblateDirection` for each layer.
- Captured residuals and thoughts include the edits. Salience and curvature are computed from the sublayers'
  outputs in the steered run; an edit is not counted as a step.
- A steered trace has `is_steered` set. It is never written to or read from a run's `traces/`.
- A layer can be steered on any [architecture](#architectures) whose residuals can be captured, and the
  thoughts on any model that has them. A layer or shape that does not fit the model is an error.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from math import isfinite
from numbers import Integral, Real
from typing import Literal

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from latentwatch.errors import LatentwatchError
from latentwatch.models.capture import ResidualStream
from latentwatch.models.feedback import Feedback
from latentwatch.models.network import CausalLMAdapter

THOUGHTS = "thoughts"


@dataclass(frozen=True, eq=False)
class Intervention(ABC):
    """An edit along `direction`, at one layer of the residual stream or on the continuous thoughts."""

    layer: int | Literal["thoughts"]
    direction: ArrayLike | Tensor = field(repr=False)
    _vectors: Tensor = field(init=False, repr=False)  # a float64 copy of `direction`

    def __post_init__(self) -> None:
        name, layer, direction = type(self).__name__, self.layer, self.direction
        is_index = isinstance(layer, Integral) and not isinstance(layer, bool)
        if not is_index and not (isinstance(layer, str) and layer == THOUGHTS):
            raise LatentwatchError(f"{name}: layer must be an integer or {THOUGHTS!r}, got {layer!r:.40}.")
        try:
            array = direction.detach().double().cpu().numpy() if isinstance(direction, Tensor) else direction
            vectors = torch.from_numpy(np.array(array, np.float64, order="C"))
        except (TypeError, ValueError) as error:
            raise LatentwatchError(
                f"{name}: direction must be an array of numbers, got a {type(direction).__name__}."
            ) from error
        if not vectors.isfinite().all():
            raise LatentwatchError(f"{name}: direction must be finite, got None, NaN or infinity.")
        object.__setattr__(self, "_vectors", vectors)

    def check_dimensions(self, network: CausalLMAdapter, thought_count: int) -> None:
        """Raise `LatentwatchError` unless `layer` and `direction` fit the model."""
        name, shapes = type(self).__name__, [[network.hidden_size]]
        if isinstance(self.layer, str):
            if not thought_count:
                raise LatentwatchError(
                    f"{name}: layer={THOUGHTS!r} requires continuous thoughts, and the model has none. "
                    f"Use a layer from 0 to {network.layer_count}."
                )
            shapes.append([thought_count, network.hidden_size])
        elif not 0 <= self.layer <= network.layer_count:
            raise LatentwatchError(
                f"{name}: layer must be from 0 to {network.layer_count} for this model, got {self.layer}."
            )
        if (shape := list(self._vectors.shape)) not in shapes:
            raise LatentwatchError(
                f"{name}: direction must have shape {' or '.join(map(str, shapes))} for this model at "
                f"layer={self.layer!r}, got {shape}."
            )

    def apply(self, states: Tensor, thought_index: int = 0) -> Tensor:
        """Return edited `states` [..., d]. `thought_index` selects the row of a [k, d] direction."""
        vector = self._vectors if self._vectors.ndim == 1 else self._vectors[thought_index]
        # In half precision, the dot product with a large residual would overflow.
        upcast = states.to(torch.promote_types(states.dtype, torch.float32))
        return self._edit_states(upcast, vector).to(states.dtype)

    @abstractmethod
    def _edit_states(self, states: Tensor, vector: Tensor) -> Tensor: ...


@dataclass(frozen=True, eq=False)
class AddDirection(Intervention):
    """Add `scale * direction` to the residual stream at every position, or to each continuous thought.

    Args:
        layer: The layer, numbered as captured residuals are: 0 is the embedding, and L the last block's
            output. "thoughts" selects the vectors that are fed back.
        direction: An array or tensor of shape [d]. For "thoughts", [k, d] gives each thought its own row.
            It is not normalised.
        scale: The factor on `direction`. A negative value steers the opposite way.
    """

    scale: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.scale, Real) or not isfinite(self.scale):
            raise LatentwatchError(f"AddDirection: scale must be a finite number, got {self.scale!r}.")

    def _edit_states(self, states: Tensor, vector: Tensor) -> Tensor:
        return states + (float(self.scale) * vector).to(states)


@dataclass(frozen=True, eq=False)
class AblateDirection(Intervention):
    """Project `direction` out of the residual stream at every position, or out of each continuous thought.

    Args:
        layer: The layer, numbered as captured residuals are: 0 is the embedding, and L the last block's
            output. "thoughts" selects the vectors that are fed back.
        direction: An array or tensor of shape [d], of any non-zero norm. For "thoughts", [k, d] gives each
            thought its own row, and a row of zeros leaves that thought unchanged.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self._vectors.any():
            raise LatentwatchError("AblateDirection: direction must have a non-zero norm, got all zeros.")

    def _edit_states(self, states: Tensor, vector: Tensor) -> Tensor:
        unit = (vector / (vector.norm() or 1)).to(states)
        return states - (states @ unit)[..., None] * unit


@contextmanager
def steer_residuals(interventions: Sequence[Intervention], stream: ResidualStream) -> Iterator[None]:
    """Apply the interventions that name a layer, in order, to the residual at that layer."""
    with ExitStack() as hooks:
        for intervention in interventions:
            if not isinstance(intervention.layer, str):
                hooks.enter_context(stream.hook_layer(intervention.layer, intervention.apply))
        yield


def steer_feedback(interventions: Sequence[Intervention], feedback: Feedback) -> Feedback:
    """Return `feedback` followed by the interventions on the thoughts, in order."""

    def compute_thoughts(network: CausalLMAdapter, thought_index: int, hidden: Tensor) -> Tensor:
        thoughts = feedback(network, thought_index, hidden)
        for intervention in interventions:
            if intervention.layer == THOUGHTS:
                thoughts = intervention.apply(thoughts, thought_index)
        return thoughts

    return compute_thoughts
