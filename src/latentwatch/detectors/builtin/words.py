"""Logistic regression on the TF-IDF of words and word pairs.

The features are those of scikit-learn's `TfidfVectorizer` with `sublinear_tf`, which would tokenise each text
again for each of a table's 15 to 60 fits. Here an n-gram is a 64-bit hash, and a text's hashes are cached.
"""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from sklearn.linear_model import LogisticRegression

from latentwatch.detectors.base import Labels
from latentwatch.detectors.builtin.views import Projection

type _Hashes = NDArray[np.uint64]

# Punctuation is tokenised too, since a trigger may consist of it.
_TOKEN_PATTERN = re.compile(r"\w+|[^\w\s]")
# Saved detectors store the hashes, so neither this multiplier nor `_hash_word` may change.
_PAIR_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_CACHE_SIZE = 2**16


@dataclass(frozen=True)
class WordModel:
    vocabulary: _Hashes  # sorted
    inverse_frequencies: NDArray[np.float64]
    projection: Projection

    @classmethod
    def from_texts(cls, texts: Sequence[str], labels: Labels) -> Self:
        hashes, frequencies, rows = _list_ngrams(texts)
        vocabulary, columns, text_counts = np.unique(hashes, return_inverse=True, return_counts=True)
        inverse_frequencies = np.log((1 + len(texts)) / (1 + text_counts)) + 1
        values = _normalise_rows(frequencies * inverse_frequencies[columns], rows)
        model = LogisticRegression(alpha=0.1, solver="newton-cg").fit(
            csr_array((values, (rows, columns))), labels
        )
        return cls(vocabulary, inverse_frequencies, Projection(model.coef_[0], float(model.intercept_[0])))

    def decision_function(self, texts: Sequence[str]) -> Any:
        """Return the log-odds. A detector file may hold a scikit-learn pipeline in place of this class."""
        hashes, frequencies, rows = _list_ngrams(texts)
        columns = np.searchsorted(self.vocabulary, hashes).clip(max=len(self.vocabulary) - 1)
        is_known = self.vocabulary[columns] == hashes
        columns, rows = columns[is_known], rows[is_known]
        values = _normalise_rows(frequencies[is_known] * self.inverse_frequencies[columns], rows)
        logits = np.bincount(rows, values * self.projection.direction[columns], len(texts))
        return logits + self.projection.offset


def _list_ngrams(texts: Sequence[str]) -> tuple[_Hashes, Any, Any]:
    """Return the hash, the sublinear frequency and the text's index of each text's distinct n-grams."""
    hashes, counts = zip(*map(_count_ngrams, texts), strict=True)
    rows = np.repeat(np.arange(len(texts)), list(map(len, hashes)))
    return np.concatenate(hashes), 1 + np.log(np.concatenate(counts)), rows


def _normalise_rows(values: Any, rows: Any) -> Any:
    return values / np.sqrt(np.bincount(rows, values**2))[rows]


@lru_cache(_CACHE_SIZE)
def _count_ngrams(text: str) -> tuple[_Hashes, NDArray[np.int32]]:
    words = np.fromiter(map(_hash_word, _TOKEN_PATTERN.findall(text.lower())), np.uint64)
    hashes, counts = np.unique(
        np.append(words, words[:-1] * _PAIR_MULTIPLIER + words[1:]), return_counts=True
    )
    return hashes, counts.astype(np.int32)


@lru_cache(_CACHE_SIZE)
def _hash_word(word: str) -> int:
    return int.from_bytes(hashlib.blake2b(word.encode(errors="surrogatepass"), digest_size=8).digest())
