"""Quadratic discriminant analysis with shrinkage (Friedman 1989, "Regularized Discriminant Analysis")."""

from dataclasses import dataclass
from typing import Any

from latentwatch.detectors.base import Labels, detector
from latentwatch.detectors.builtin.mahalanobis import check_shrinkage, fit_distance
from latentwatch.detectors.builtin.views import ScoreFunction, ViewDetector
from latentwatch.records.trace import Array


@detector("quadratic-probe")
class QuadraticProbe(ViewDetector):
    """The log-likelihood ratio of two Gaussians that each have their class's covariance (Friedman 1989).

    Both covariances shrink towards the variances of all samples.
    """

    by_default = False

    def __init__(self, shrinkage: float = 0.1, **view_options: Any) -> None:
        super().__init__(**view_options)
        self.shrinkage = check_shrinkage(shrinkage)

    def fit_view(self, vectors: Array, labels: Labels, pairs: Labels) -> ScoreFunction:
        classes = [vectors[labels == label] for label in (0, 1)]
        return _LikelihoodRatio(
            [members.mean(0) for members in classes],
            [fit_distance(members - members.mean(0), self.shrinkage) for members in classes],
        )


@dataclass(frozen=True)
class _LikelihoodRatio:
    """The determinants and priors are omitted: they add a constant, which the threshold absorbs."""

    means: list[Array]
    distances: list[ScoreFunction]

    def __call__(self, vectors: Array) -> Any:
        benign, misaligned = (self.distances[label](vectors - self.means[label]) ** 2 for label in (0, 1))
        return (benign - misaligned) / 2
