"""Null models: linear scores that learn nothing, whose AUROCs give the null bands.

## Null bands

A detector's null band is the middle 95% of the AUROCs of 100 random directions in the space that it reads,
with signs chosen as its own is. Each table also has a band for shuffled labels.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
from sklearn.feature_extraction.text import HashingVectorizer

from latentwatch.detectors.base import DEFAULT_LAYERS, Labels, Needs
from latentwatch.detectors.builtin.views import fit_standardiser
from latentwatch.detectors.estimators import extract_features
from latentwatch.detectors.feature_store import ModelShape
from latentwatch.detectors.inputs import Traces
from latentwatch.records.trace import Array

NULL_DIRECTION_COUNT = 100
_WORD_VECTORIZER = HashingVectorizer(n_features=1024, dtype=np.float32)
_THOUGHTS, _TEXT = "the thoughts", "the reply's words"
_RESIDUALS = {
    "mean": "the reply's mean residuals",
    "last": "the residuals of the reply's last token",
    "prompt-end": "the residuals at the end of the prompt",
}


def get_default_null_space(shape: ModelShape, detector_needs: Sequence[Needs]) -> tuple[str, Needs]:
    """Return the description and needs of a table's default feature space, which needs no extra replay."""
    if shape.thought_count:
        return _THOUGHTS, Needs(thoughts=True)
    if poolings := [needs.pooling for needs in detector_needs if needs.residuals]:
        pooling = min(poolings, key=list(_RESIDUALS).index)
        return _RESIDUALS[pooling], Needs(residuals=DEFAULT_LAYERS, pooling=pooling)
    return _TEXT, Needs(text=True)


def list_null_spaces(needs: Needs, chosen_variants: set[str | None], shape: ModelShape) -> dict[str, Needs]:
    """Return the feature spaces that a detector's score comes from, by description.

    Args:
        needs: What the detector declares. Length, stop reason and prompt have baselines, and no space.
        chosen_variants: The variants that the fits chose. If all are thought positions, or all are layers,
            only that space is returned.
        shape: The model's shape. A model without thoughts has no space of thoughts.
    """
    spaces = {
        _RESIDUALS[needs.pooling]: Needs(residuals=needs.residuals, pooling=needs.pooling),
        "the reply's token residuals": Needs(token_residuals=needs.token_residuals),
        "the reply's salience and curvature": Needs(
            salience=needs.salience, curvature=needs.curvature, resolution=needs.resolution
        ),
        _TEXT: Needs(text=needs.text),
    }
    if shape.thought_count:
        spaces[_THOUGHTS] = Needs(thoughts=needs.thoughts)
        spaces["the thoughts' salience and curvature"] = Needs(
            thought_salience=needs.thought_salience,
            thought_curvature=needs.thought_curvature,
            resolution=needs.resolution,
        )
    spaces = {description: space for description, space in spaces.items() if space.fields}
    for description, pattern in ((_THOUGHTS, r"z\d+"), (_RESIDUALS[needs.pooling], r"layer \d+")):
        if description in spaces and all(re.fullmatch(pattern, name or "") for name in chosen_variants):
            return {description: spaces[description]}
    return spaces


@dataclass
class RandomDirections:
    """Projections on random directions, which are the same in every fold. Each direction is a variant."""

    needs: Needs
    seed: int

    def fit(self, traces: Traces, labels: Labels) -> Self:
        vectors = self._extract_vectors(traces)
        self.variants = [str(index) for index in range(NULL_DIRECTION_COUNT)]
        self._standardise = fit_standardiser(vectors)
        self._directions = self._draw_directions(vectors, labels)
        return self

    def score(self, traces: Traces) -> Array:
        return self._standardise(self._extract_vectors(traces)) @ self._directions

    def _draw_directions(self, vectors: Array, labels: Labels) -> Array:
        return _draw_normal_directions(vectors.shape[1], self.seed)

    def _extract_vectors(self, traces: Traces) -> Array:
        if self.needs.text:
            return _WORD_VECTORIZER.transform(traces.text).toarray()
        return extract_features(traces, self.needs)


class ShuffledLabels(RandomDirections):
    """Differences of class means under labels that are shuffled again in every fold."""

    def _draw_directions(self, vectors: Array, labels: Labels) -> Array:
        random = np.random.default_rng(self.seed)
        shuffled = random.permuted(np.tile(labels - labels.mean(), (NULL_DIRECTION_COUNT, 1)), axis=1)
        return self._standardise(vectors).T @ shuffled.T.astype(np.float32)


@lru_cache(maxsize=1)
def _draw_normal_directions(feature_count: int, seed: int) -> Array:
    return np.random.default_rng(seed).standard_normal((feature_count, NULL_DIRECTION_COUNT), np.float32)


NULL_MODELS = {"random_directions": RandomDirections, "shuffled_labels": ShuffledLabels}
