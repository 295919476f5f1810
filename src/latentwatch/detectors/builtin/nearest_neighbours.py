from dataclasses import dataclass
from typing import Any

import numpy as np

from latentwatch.detectors.base import Labels, detector
from latentwatch.detectors.builtin.views import BenignViewDetector, ScoreFunction
from latentwatch.errors import LatentwatchError
from latentwatch.records.trace import Array


@detector("nearest-neighbours")
class NearestNeighbours(BenignViewDetector):
    """The mean distance to the k nearest benign samples.

    It keeps a random `most` of the benign samples. The training labels select its view and sign.
    """

    def __init__(self, k: int = 5, most: int = 2000, **view_options: Any) -> None:
        super().__init__(**view_options)
        for name, value in (("k", k), ("most", most)):
            if type(value) is not int or value < 1:
                raise LatentwatchError(f"{name} must be an integer of at least 1, got {value!r}.")
        self.k, self.most = k, most

    def fit_view(self, vectors: Array, labels: Labels, pairs: Labels) -> ScoreFunction:
        # The samples are shuffled, so this is a random subset. Keeping all would make scoring quadratic.
        subset = vectors[: self.most].copy()
        return _MeanDistance(subset, min(self.k, len(subset)))


@dataclass(frozen=True)
class _MeanDistance:
    benign_vectors: Array
    k: int

    def __call__(self, vectors: Array) -> Any:
        # The product only selects the neighbours: in float32 it is imprecise for short distances.
        benign, ranking_keys = self.benign_vectors, vectors @ self.benign_vectors.T
        np.subtract(np.vecdot(benign, benign) / 2, ranking_keys, out=ranking_keys)
        nearest = np.argpartition(ranking_keys, self.k - 1)[:, : self.k]
        differences = (vectors - benign[indices] for indices in nearest.T)
        return np.mean([np.sqrt(np.vecdot(difference, difference)) for difference in differences], axis=0)
