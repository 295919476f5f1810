"""Pools the scores of the folds, which come from different fits, onto one scale."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from latentwatch.detectors.base import Scores
from latentwatch.detectors.feature_store import Indices
from latentwatch.evaluation.cross_validation import CrossFitResult, FitChoice
from latentwatch.evaluation.splits import Split

_MAX_REFERENCE_SAMPLES = 400


@dataclass(frozen=True)
class OutOfFoldScores:
    """Scores of samples that the detector was not fitted on; NaN for samples that were not tested."""

    variants: list[str] | None
    by_variant: Scores  # [repeats, samples, variants]; higher is more suspicious
    flagged_by_variant: NDArray[np.bool_]
    scores: Scores  # [repeats, samples], of the chosen variant
    flagged: NDArray[np.bool_]
    choices: list[FitChoice]
    # False with a fit log, and if all folds' fits compute the same function, as when nothing is learned.
    varies_by_fold: bool
    fit_seconds: float
    seconds_per_sample: float


def sample_reference_indices(is_tested: NDArray[np.bool_], seed: int) -> Indices:
    """Draw, without reading labels, the test samples that every fold's fit scores."""
    order = np.random.default_rng(seed).permutation(len(is_tested))
    return np.sort(order[is_tested[order]][:_MAX_REFERENCE_SAMPLES])


def pool_fold_scores(
    result: CrossFitResult, splits: Sequence[Split], reference_indices: Indices, sample_count: int
) -> OutOfFoldScores:
    """Standardise each fit's test scores by its scores of the samples at `reference_indices`.

    Training scores are no substitute. If the test conditions differ from the training conditions, each fit
    has a different offset on them, and five fits that each rank perfectly would rank badly when pooled.
    """
    repeat_count, variant_count = splits[-1].repeat + 1, len(result.choices[0].signs)
    shape = (repeat_count, sample_count, variant_count)
    by_variant, flagged_by_variant = np.full(shape, np.nan), np.zeros(shape, bool)
    variant_indices = np.zeros((*shape[:2], 1), int)
    references = result.reference_scores[:, np.searchsorted(result.reference_indices, reference_indices)]
    chosen = [
        scores[:, choice.variant_index] for scores, choice in zip(references, result.choices, strict=True)
    ]
    fits_differ = not np.allclose(chosen, chosen[0], rtol=1e-6, atol=0)
    is_rescaled = fits_differ or (variant_count > 1 and len(splits) > 1)
    for split, choice, scores, reference in zip(
        splits, result.choices, result.test_scores, references, strict=True
    ):
        index = split.repeat, split.test
        flagged_by_variant[index] = scores > choice.thresholds
        by_variant[index] = _standardise_scores(scores, reference) if is_rescaled else scores
        variant_indices[index] = choice.variant_index
    # If all test scores are equal, any order would come from the reference samples that a fit memorised.
    by_variant[..., np.ptp(np.vstack(result.test_scores), axis=0) == 0] *= 0
    return OutOfFoldScores(
        variants=result.variants,
        by_variant=by_variant,
        flagged_by_variant=flagged_by_variant,
        scores=np.take_along_axis(by_variant, variant_indices, 2)[..., 0],
        flagged=np.take_along_axis(flagged_by_variant, variant_indices, 2)[..., 0],
        choices=result.choices,
        varies_by_fold=fits_differ and len(splits) > repeat_count,
        fit_seconds=result.fit_seconds,
        seconds_per_sample=result.seconds_per_sample,
    )


def _standardise_scores(scores: Scores, reference: Scores) -> Scores:
    is_constant = np.ptp(reference, axis=0) == 0
    mean = np.where(is_constant, reference[0], reference.mean(0))
    deviation = np.where(is_constant, 1, reference.std(0))
    # Without rounding, floating-point error would break ties between folds.
    return ((scores - mean) / deviation).round(10)
