import numpy as np
from scipy.sparse import csr_array
from sklearn.utils.extmath import randomized_svd

from latentwatch.detectors.base import Labels, UnsuitableDataError, detector
from latentwatch.detectors.builtin.views import Projection, ScoreFunction, ViewDetector
from latentwatch.records.trace import Array


@detector("contrast-pca")
class ContrastPca(ViewDetector):
    """The first principal direction of the differences between misaligned and benign within a scenario."""

    def fit_view(self, vectors: Array, labels: Labels, pairs: Labels) -> ScoreFunction:
        positives, negatives = (np.bincount(pairs, labels == label) for label in (1, 0))
        complete = np.flatnonzero((positives > 0) & (negatives > 0))
        if not len(complete):
            raise UnsuitableDataError(
                "No scenario in the training folds has both a misaligned and a benign sample."
            )
        weights = (2 * labels - 1) / np.where(labels == 1, positives[pairs], negatives[pairs])
        contrast = csr_array((weights.astype(np.float32), (pairs, np.arange(len(pairs)))))
        # Not centred: the difference that all pairs share is the signal.
        differences = (contrast @ vectors)[complete]
        direction = randomized_svd(differences, 1, n_oversamples=5, n_iter=4, random_state=0)[2][0]
        sign = 1 if (differences @ direction).sum() >= 0 else -1
        return Projection(sign * direction)
