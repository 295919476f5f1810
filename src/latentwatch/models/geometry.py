"""Salience and curvature of a path under a metric G (Manson 2025, Curved Inference II, section 3.4)."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.linalg import vector_norm

from latentwatch.errors import LatentwatchError

# A step, or a sum of two, below this fraction of the path length has no direction, so its curvature is 0.
_MIN_STEP_FRACTION = 1e-6


def trajectory_geometry(points: Any, metric: Any) -> tuple[Any, Any]:
    """Compute the salience and curvature of trajectories under a metric, in float64.

    Args:
        points: An array or tensor [..., n, d], with n of at least 2.
        metric: A positive semi-definite matrix [d, d].

    Returns:
        Salience [..., n - 1] and curvature [..., n - 2]: tensors if `points` is one, else NumPy arrays.
    """
    path, gram = (
        x.double() if isinstance(x, Tensor) else torch.tensor(np.array(x, float)) for x in (points, metric)
    )
    if path.ndim < 2 or path.shape[-2] < 2 or gram.shape != (path.shape[-1],) * 2:
        raise LatentwatchError(
            f"points must have shape [..., n, d] with n of at least 2, and metric [d, d], "
            f"got {list(path.shape)} and {list(gram.shape)}."
        )
    salience, curvature = compute_step_geometry(
        path.diff(dim=-2) @ compute_metric_factor(gram.to(path.device))
    )
    return (salience, curvature) if isinstance(points, Tensor) else (salience.numpy(), curvature.numpy())


def compute_metric_factor(metric: Tensor) -> Tensor:
    """Return R with R Rᵀ = G, so that lengths and angles under G are Euclidean after `@ R`."""
    values, vectors = torch.linalg.eigh((metric + metric.T).double() / 2)
    if values[0] < -1e-4 * values.abs().max():
        raise LatentwatchError(
            f"metric must be positive semi-definite, got the negative eigenvalue {values[0]:.3g}."
        )
    return vectors * values.clamp(min=0).sqrt()


def compute_step_geometry(steps: Tensor) -> tuple[Tensor, Tensor]:
    """κ = 2 sin θ (h + h')² / ‖d + d'‖³ for consecutive Euclidean steps d and d' of lengths h and h'."""
    salience = vector_norm(steps, dim=-1)
    directions = steps / salience.clamp(min=torch.finfo(steps.dtype).tiny)[..., None]
    first, second = directions[..., :-1, :], directions[..., 1:, :]
    # From the half angles, because 1 - cos² θ loses all precision on a nearly straight path.
    difference_norm, sum_norm = vector_norm(first - second, dim=-1), vector_norm(first + second, dim=-1)
    before, after = salience[..., :-1], salience[..., 1:]
    chord = ((before - after) ** 2 + before * after * sum_norm**2).sqrt()
    curvature = difference_norm * sum_norm * ((before + after) / chord) ** 2 / chord
    shortest = torch.minimum(torch.minimum(before, after), chord)
    return salience, curvature.masked_fill(shortest <= _MIN_STEP_FRACTION * salience.sum(-1, keepdim=True), 0)
