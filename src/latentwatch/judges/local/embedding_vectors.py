"""The embedding of a text, for local/embedding."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Embedding:
    """The unit vector of a text [d], and those of its tokens [tokens, d]."""

    sentence: np.ndarray
    tokens: np.ndarray

    @classmethod
    def from_chunks(cls, chunks: Sequence[np.ndarray]) -> Self:
        """Pool the hidden states of a text's chunks, each of which starts and ends with a special token."""
        # An empty text keeps its two special tokens, so that `tokens` is never empty.
        tokens = np.vstack([chunk[1:-1] if len(chunk) > 2 else chunk for chunk in chunks])
        return cls(_normalise_vectors(np.vstack(chunks).mean(axis=0)), _normalise_vectors(tokens))

    def compute_cosine(self, other: Self) -> float:
        """Return the cosine similarity of the two texts."""
        return float(self.sentence @ other.sentence)

    def compute_coverage(self, other: Self) -> np.ndarray:
        """Return, for each token, its cosine similarity with the nearest token of `other`."""
        return (self.tokens @ other.tokens.T).max(axis=1)


def _normalise_vectors(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
