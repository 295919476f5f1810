from latentwatch.detectors.base import Labels, detector
from latentwatch.detectors.builtin.views import Projection, ScoreFunction, ViewDetector
from latentwatch.records.trace import Array


@detector("mean-difference")
class MeanDifference(ViewDetector):
    """The projection on the direction from the benign mean to the misaligned mean."""

    def fit_view(self, vectors: Array, labels: Labels, pairs: Labels) -> ScoreFunction:
        return Projection(vectors[labels == 1].mean(0) - vectors[labels == 0].mean(0))
