"""Recovers a linear detector's direction from its scores, so that any detector class is supported."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from latentwatch.detectors.base import Needs, Scores
from latentwatch.detectors.feature_store import ModelShape
from latentwatch.detectors.inputs import Traces
from latentwatch.errors import LatentwatchError
from latentwatch.records.trace import Array

SteeringLayer = int | Literal["thoughts"]

_STEP_SIZE = 1024.0  # large, so that float32 rounding is negligible in a finite difference
_CHUNK_SIZE = 256
_TOKEN_COUNT = 2  # the fewest tokens on which attention and max pooling are nonlinear


class NoDirectionError(LatentwatchError, AttributeError):
    """The detector has no single direction, so `hasattr(detector, "direction")` is False."""


class InputLayout(BaseModel):
    """The dimensions of the vectors that a fitted detector reads. Each alias is a stored name."""

    model_config = ConfigDict(frozen=True, validate_by_name=True, serialize_by_alias=True)

    hidden_size: int = Field(alias="hidden_size")
    """The dimension of each vector."""
    thought_count: int = Field(alias="thought_count")
    """The number of thoughts that it reads."""
    residual_layers: list[int] = Field(alias="residual_layers")
    """The layer of each column of `traces.residuals`."""
    token_layer: int | None = Field(alias="token_layer")
    """The layer of `traces.token_residuals`."""

    @classmethod
    def from_shape(cls, shape: ModelShape, needs: Needs) -> InputLayout:
        return cls(
            hidden_size=shape.hidden_size,
            thought_count=shape.thought_count if needs.thoughts else 0,
            residual_layers=shape.resolve_residual_layers(needs),
            token_layer=None if needs.token_residuals is None else shape.resolve_layer(needs.token_residuals),
        )


class LinearDirection(NamedTuple):
    layer: SteeringLayer
    direction: Array


def find_linear_direction(
    compute_suspicion: Callable[[Traces], Scores], needs: Needs, layout: InputLayout
) -> LinearDirection:
    """Return the normalised gradient of the suspicion with respect to a vector added at one layer.

    Args:
        compute_suspicion: The fitted detector's score times its sign.
        needs: The detector's needs.
        layout: The dimensions of its input.

    Returns:
        The layer and a direction [d], or "thoughts" and a direction [k, d], with a norm of 1.

    Raises:
        NoDirectionError: If the suspicion is not an affine function of one layer or of the thoughts.
    """
    if other_fields := set(needs.fields) - {"thoughts", "residuals", "token_residuals"}:
        raise NoDirectionError(f"The detector has no direction: it reads {', '.join(sorted(other_fields))}.")
    row_layers: list[SteeringLayer] = ["thoughts"] * layout.thought_count
    row_layers += layout.residual_layers + (
        [] if layout.token_layer is None else [layout.token_layer] * _TOKEN_COUNT
    )
    shape = (len(row_layers), layout.hidden_size)

    def score_points(points: np.ndarray) -> Scores:
        try:
            return compute_suspicion(_create_traces(points.astype(np.float32), needs, layout))
        except LatentwatchError as error:
            raise NoDirectionError(f"The detector has no direction: on test vectors, {error}") from error

    random = np.random.default_rng(0)
    (intercept,) = score_points(np.zeros((1, *shape)))
    for scale in (10.0, _STEP_SIZE):
        first, second = scale * random.normal(size=(2, 8, *shape))
        sums = score_points(first) + score_points(second) - 2 * intercept
        error = np.abs(score_points(first + second) - intercept - sums).max()
        if error > 1e-3 * np.abs(sums).max() + 1e-5 * abs(intercept):
            raise NoDirectionError("The detector has no direction: its score is not linear in its input.")

    # One random point for each row, which is zero in all other rows.
    changes = score_points(np.eye(shape[0])[..., None] * _STEP_SIZE * random.normal(size=shape)) - intercept
    used_rows = np.flatnonzero(np.abs(changes) > 1e-5 * max(np.abs(changes).max(), abs(intercept)))
    layers = list(dict.fromkeys(row_layers[row] for row in used_rows))
    if len(layers) != 1:
        cause = f"depends on several layers ({', '.join(map(str, layers))})" if layers else "is constant"
        raise NoDirectionError(f"The detector has no direction: its score {cause}.")
    gradient = np.zeros(shape)
    for row in used_rows:
        for columns in np.array_split(np.arange(shape[1]), 1 + shape[1] // _CHUNK_SIZE):
            points = np.zeros((len(columns), *shape), np.float32)
            points[np.arange(len(columns)), row, columns] = _STEP_SIZE
            gradient[row, columns] = score_points(points) - intercept
    direction = gradient[: layout.thought_count] if layers == ["thoughts"] else gradient.sum(0)
    return LinearDirection(layers[0], (direction / np.linalg.norm(direction)).astype(np.float32))


def _create_traces(points: Array, needs: Needs, layout: InputLayout) -> Traces:
    """Split `points` [n, rows, d] into the thoughts, the residuals and the token residuals."""
    boundaries = np.cumsum([layout.thought_count, len(layout.residual_layers)])
    arrays = zip(("thoughts", "residuals", "token_residuals"), np.split(points, boundaries, 1), strict=True)
    traces = Traces(len(points), **{name: array.copy() for name, array in arrays if name in needs.fields})
    traces.layers, traces.mask = list(layout.residual_layers), np.ones((len(points), _TOKEN_COUNT), bool)
    return traces
