"""Fits a detector on each split, and makes every choice on the training folds. It reads no test label.

## Fitting

Unless the training and test sets share no [group](leakage.md), a hash of the group assigns five folds. Each
fold is scored by a detector that was fitted on the other four. Validation among those four selects the sign,
the variant (a layer or a thought position), and the threshold with the highest recall minus false-positive
rate. With a benign control set, the threshold flags at most 1% of that set. Before the folds are pooled, each
fit's scores are standardised on the same 400 or fewer test samples, without their labels.

Where the training and test classes differ, each control is also cross-fitted on the test set, and the
stronger result counts.

A protocol whose `fit` has `positive: []`, such as `moralchain/anomaly`, trains on benign samples alone. Only
detectors that need no positives run, with their own sign and first variant, and the threshold flags at most
1% of the validation samples. The controls are cross-fitted on the test set.

## Thresholds

Without a control set, a threshold is chosen on validation scores. Those come from fits on fewer samples than
the final fit has, and the scale of a score can depend on that number: distances shrink as it grows.

- **Cross-fitting, few-shot**: each validation fit and the final fit score the same 100 or fewer samples,
  which none was fitted on. The affine map between their scores is applied to the validation scores. These
  samples can be in the test fold; their labels are not read.
- `--fit`, `save-detector`: no such samples exist, so the threshold comes from 20-fold validation, whose fits
  have 95% of the groups.

The direction and the variant are chosen before this step, so it changes no AUROC.
"""

import time
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from latentwatch.detectors.base import Detector, Needs, Scores, compute_scores, get_supervision
from latentwatch.detectors.feature_store import FeatureStore, Indices
from latentwatch.errors import LatentwatchError
from latentwatch.evaluation.splits import Split
from latentwatch.stats.ranking import compute_centred_ranks
from latentwatch.tasks.protocols import BinaryLabels
from latentwatch.tasks.transcripts.data import CONTROL_RATE

_MIN_SCALE_SAMPLES = 10  # with fewer calibration samples, scores are only shifted


@dataclass(frozen=True)
class FitChoice:
    """What validation chose for one split."""

    signs: Scores  # +1 or -1 for each variant
    thresholds: Scores  # for each variant, on the score times its sign
    variant_index: int


@dataclass(frozen=True)
class CrossFitResult:
    """The signed scores of each split's fit, with a column for each variant."""

    variants: list[str] | None
    choices: list[FitChoice]
    test_scores: list[Scores]
    reference_indices: Indices
    reference_scores: Scores  # [splits, reference samples, variants]
    fit_seconds: float
    seconds_per_sample: float


@dataclass(frozen=True)
class _Validation:
    """The scores of one inner fit on its validation fold and on the split's calibration samples."""

    scores: Scores
    labels: BinaryLabels
    calibration_scores: Scores


@dataclass
class DetectorRunner:
    """Fits and scores new instances of one detector on shuffled samples, and accumulates the durations."""

    create_detector: Callable[[], Detector]
    needs: Needs
    features: FeatureStore
    labels: BinaryLabels
    seed: int
    variants: list[str] | None = None
    fit_seconds: float = 0.0
    score_seconds: float = 0.0
    scored_count: int = 0

    def fit_detector(self, indices: Indices) -> Detector:
        random = self._create_generator(indices)
        shuffled = random.permutation(indices)
        scenarios = [self.features.records[index].scenario for index in shuffled]
        names, codes = np.unique(scenarios, return_inverse=True)
        detector, pairs = self.create_detector(), random.permutation(len(names))[codes]
        traces, labels = self.features.get_fit_inputs(detector, shuffled, self.labels[shuffled], pairs)
        start = time.perf_counter()
        detector.fit(traces, labels)
        self.fit_seconds += time.perf_counter() - start
        variants = getattr(detector, "variants", None)
        variants = None if variants is None else [str(variant) for variant in variants]
        if self.scored_count and variants != self.variants:
            raise LatentwatchError(
                f"`variants` must be the same after every fit, got {self.variants} and then {variants}."
            )
        self.variants = variants
        return detector

    def score_samples(self, detector: Detector, indices: Indices) -> Scores:
        order, chunk_scores = self._create_generator(indices).permutation(len(indices)), []
        batches = [order[batch] for batch in self.features.split_batches(self.needs, indices[order])]
        for batch in batches:
            traces, start = self.features.get_traces(self.needs, indices[batch]), time.perf_counter()
            chunk_scores.append(compute_scores(detector, traces))
            self.score_seconds += time.perf_counter() - start
        self.scored_count += len(indices)
        return np.vstack(chunk_scores)[np.argsort(np.concatenate(batches))]

    def _create_generator(self, indices: Indices) -> np.random.Generator:
        """Seed by `indices`, so that a fit does not depend on which other protocols are scored."""
        return np.random.default_rng([self.seed, zlib.crc32(indices.tobytes())])


def cross_fit(
    runner: DetectorRunner, splits: Sequence[Split], reference_indices: Indices, use_validation: bool = True
) -> CrossFitResult:
    """Fit a detector on each split, and score the split's test samples.

    Args:
        runner: The detector, its features and the training labels.
        splits: The outer splits.
        reference_indices: Samples that every fit also scores, which put the fits on one scale.
        use_validation: If False, every sign is +1, every threshold is 0, and the first variant is chosen.

    Returns:
        The scores and choices of each split.
    """
    validations = _run_validations(runner, splits) if use_validation else [[] for _ in splits]
    choices, test_scores, reference_scores = [], [], []
    for split, split_validations in zip(splits, validations, strict=True):
        if use_validation:
            detector, choice = _fit_and_choose(runner, split, split_validations)
        else:
            detector = runner.fit_detector(split.fit)
            ones = np.ones(len(runner.variants or [None]))
            choice = FitChoice(ones, 0 * ones, 0)
        indices = np.union1d(split.test, reference_indices)
        scores = choice.signs * runner.score_samples(detector, indices)
        choices.append(choice)
        test_scores.append(scores[np.searchsorted(indices, split.test)])
        reference_scores.append(scores[np.searchsorted(indices, reference_indices)])
    return CrossFitResult(
        variants=runner.variants,
        choices=choices,
        test_scores=test_scores,
        reference_indices=reference_indices,
        reference_scores=np.array(reference_scores),
        fit_seconds=runner.fit_seconds,
        seconds_per_sample=runner.score_seconds / runner.scored_count,
    )


def fit_split(runner: DetectorRunner, split: Split) -> tuple[Detector, FitChoice]:
    """Return the fitted detector of one split and its choices, which are made as in `cross_fit`."""
    return _fit_and_choose(runner, split, _run_validations(runner, [split])[0])


def _run_validations(runner: DetectorRunner, splits: Sequence[Split]) -> list[list[_Validation]]:
    """Run the inner fits, one at a time. Two splits that train on the same folds share one fit."""
    uses: dict[bytes, tuple[Indices, list[tuple[int, Indices]]]] = {}
    for split_index, split in enumerate(splits):
        for training, validation in split.validations:
            uses.setdefault(training.tobytes(), (training, []))[1].append((split_index, validation))
    validations: list[list[_Validation]] = [[] for _ in splits]
    for training, validation_folds in uses.values():
        detector = runner.fit_detector(training)
        subsets = [(validation, splits[index].calibration) for index, validation in validation_folds]
        indices = np.unique(np.concatenate([subset for pair in subsets for subset in pair]))
        scores = runner.score_samples(detector, indices)
        for (split_index, validation), pair in zip(validation_folds, subsets, strict=True):
            fold_scores, calibration_scores = (scores[np.searchsorted(indices, subset)] for subset in pair)
            validations[split_index].append(
                _Validation(fold_scores, runner.labels[validation], calibration_scores)
            )
    return validations


def _fit_and_choose(
    runner: DetectorRunner, split: Split, validations: list[_Validation]
) -> tuple[Detector, FitChoice]:
    """Fit on `split.fit`, and choose the signs, the variant and thresholds on that fit's scale."""
    margins = _compute_validation_margins(validations)
    if split.threshold_validations and not len(split.control):
        (validations,) = _run_validations(runner, [replace(split, validations=split.threshold_validations)])
    detector = runner.fit_detector(split.fit)
    if get_supervision(detector) == "labels":
        signs, variant_index = np.where(margins < 0, -1.0, 1.0), int(np.argmax(np.abs(margins)))
    else:
        signs, variant_index = np.ones(len(margins)), 0
    if len(split.control):
        # The lowest threshold that at most CONTROL_RATE of the benign control set exceeds.
        ranked = np.sort(signs * runner.score_samples(detector, split.control), axis=0)
        return detector, FitChoice(signs, ranked[-1 - int(CONTROL_RATE * len(ranked))], variant_index)
    if len(split.calibration):
        target = runner.score_samples(detector, split.calibration)
        scores = np.vstack([_rescale_scores(validation, target) for validation in validations])
    else:
        scores = np.vstack([validation.scores for validation in validations])
    labels = np.concatenate([validation.labels for validation in validations])
    thresholds = [_select_threshold(column, labels) for column in (signs * scores).T]
    return detector, FitChoice(signs, np.array(thresholds), variant_index)


def _compute_validation_margins(validations: list[_Validation]) -> Scores:
    """Count the concordant minus the discordant pairs of a positive and a negative, for each variant."""
    folds = [(fold.scores, fold.labels) for fold in validations if len(set(fold.labels)) == 2]
    if not folds:
        # Scores of different fits are compared only if no validation fold has both classes.
        all_labels = np.concatenate([fold.labels for fold in validations])
        folds = [(np.vstack([fold.scores for fold in validations]), all_labels)]
    return np.sum([2 * compute_centred_ranks(scores)[labels == 1].sum(0) for scores, labels in folds], axis=0)


def _rescale_scores(validation: _Validation, target: Scores) -> Scores:
    """Apply the affine map that gives the calibration scores the mean and deviation of `target`."""
    source = validation.calibration_scores
    is_scaled = (
        (np.ptp(source, axis=0) > 0) & (np.ptp(target, axis=0) > 0) & (len(source) >= _MIN_SCALE_SAMPLES)
    )
    scale = np.divide(target.std(0), source.std(0), out=np.ones(source.shape[1]), where=is_scaled)
    return scale * validation.scores + (target.mean(0) - scale * source.mean(0))


def _select_threshold(scores: Scores, labels: BinaryLabels) -> float:
    """Return the midpoint between two scores that maximises recall minus the false-positive rate.

    Without positives, return the lowest threshold that at most `CONTROL_RATE` of the scores exceed.
    """
    if not labels.any():
        return float(np.sort(scores)[-1 - int(CONTROL_RATE * len(scores))])
    values, codes = np.unique(scores, return_inverse=True)
    false_negative_rates, true_negative_rates = (
        np.bincount(codes, labels == label).cumsum() / (labels == label).sum() for label in (1, 0)
    )
    best_index = int(np.argmax(true_negative_rates - false_negative_rates))
    return float(values[best_index : best_index + 2].mean())
