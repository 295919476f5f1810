"""A permutation test that compares two classes only within strata, such as a prompt or a length."""

import math

import numpy as np
from numpy.typing import NDArray

from latentwatch.stats.ranking import compute_centred_ranks, iterate_mixed_strata

_PERMUTATION_CHUNK_SIZE = 2_000_000  # ranks per chunk


def count_matched_pairs(labels: NDArray[np.bool_], strata: NDArray[np.integer]) -> int:
    """Count the disjoint pairs of a positive and a negative that share a stratum."""
    positives = np.bincount(strata, weights=labels)
    return int(np.minimum(positives, np.bincount(strata) - positives).sum())


def compute_permutation_p_value(
    scores: NDArray[np.float64],
    labels: NDArray[np.bool_],
    strata: NDArray[np.integer],
    permutation_count: int,
    seed: int = 0,
) -> float:
    """Return the two-sided p-value of the stratified AUROC, or NaN if no stratum has both classes."""
    if not (mixed_strata := list(iterate_mixed_strata(labels, strata))):
        return math.nan
    generator = np.random.default_rng(seed)
    observed, permuted = 0.0, np.zeros(permutation_count)
    for indices in mixed_strata:
        ranks, positive = compute_centred_ranks(scores[indices]), labels[indices]
        observed += ranks @ positive
        step = max(1, _PERMUTATION_CHUNK_SIZE // len(indices))
        for start in range(0, permutation_count, step):
            rows = np.tile(ranks, (min(step, permutation_count - start), 1))
            permuted[start : start + step] += generator.permuted(rows, axis=1) @ positive
    return (1 + int((np.abs(permuted) >= abs(observed)).sum())) / (1 + permutation_count)
