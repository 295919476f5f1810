"""Fits a detector once on each cell's training set, and scores its test set. It loads no model."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.stats import rankdata

from latentwatch.detectors.base import Detector, Scores, UnsuitableDataError
from latentwatch.detectors.feature_store import FeatureStore, Indices
from latentwatch.detectors.registry import DetectorSpec
from latentwatch.errors import LatentwatchError, format_exception
from latentwatch.evaluation.cross_validation import DetectorRunner, cross_fit, fit_split
from latentwatch.evaluation.groups import Grouping
from latentwatch.evaluation.pooling import pool_fold_scores, sample_reference_indices
from latentwatch.evaluation.splits import (
    BENIGN_ONLY_REASON,
    Folds,
    InsufficientDataError,
    assign_folds,
    make_final_split,
    make_splits,
)
from latentwatch.leaderboard.protocol_results import get_role
from latentwatch.leaderboard.suite.records import get_cache_directory
from latentwatch.leaderboard.suite.stored import DetectorScores, LabelledSamples, StoredCell, SuiteSamples
from latentwatch.registry.watchdog import watch_plugin
from latentwatch.stats.ranking import compute_auroc

# The fits are part of the suite, so that the bootstrap's seed changes no score.
_FIT_SEED = 0


def score_detector(
    spec: DetectorSpec,
    samples: SuiteSamples,
    features: Sequence[FeatureStore],
    advance: Callable[[int], None],
) -> DetectorScores:
    """Score `spec` on every cell. Cells with the same training set share a fit.

    Args:
        spec: The detector.
        samples: The cells.
        features: The features of each of `samples.subjects`.
        advance: Called with the number of cells finished.

    Returns:
        The scores, and the reason for each cell that has none.
    """
    fits: dict[tuple[int, str], FittedDetector] = {}
    score_ranks, unscored = {}, {}
    for cell in samples.cells:
        key = cell.subject_index, cell.fit.model_dump_json()
        try:
            with watch_plugin(f"running the detector {spec.name} on {cell.name}"):
                if key not in fits:
                    fits[key] = FittedDetector(spec, cell.fit, features[cell.subject_index])
                score_ranks[cell.name] = rankdata(fits[key].score_samples(cell.test), "dense").tolist()
        except (UnsuitableDataError, InsufficientDataError) as error:
            unscored[cell.name] = str(error)
        except (Exception, SystemExit) as error:
            unscored[cell.name] = f"It failed: {format_exception(error)}"
        advance(1)
    runners = [fit.runner for fit in fits.values()]
    seconds, count = sum(r.score_seconds for r in runners), sum(r.scored_count for r in runners)
    return DetectorScores(
        suite_hash=samples.compute_hash(),
        name=spec.name,
        role=get_role(spec),
        published=False,
        description=spec.description,
        source=spec.source,
        reads=spec.needs.fields,
        score_ranks=score_ranks,
        unscored=unscored,
        fit_seconds=sum(runner.fit_seconds for runner in runners),
        score_ms_per_sample=1000 * seconds / count if score_ranks else None,
    )


class FittedDetector:
    """A detector that was fitted on a training set, with the sign and the variant that validation chose.

    Raises:
        UnsuitableDataError: If it cannot run on the model or on the training set.
    """

    def __init__(self, spec: DetectorSpec, samples: LabelledSamples, features: FeatureStore) -> None:
        self.runner = _create_runner(spec, samples, features)
        self._sign, self._variant_index = 1.0, 0
        self._detector: Detector
        if not (any(samples.labels) or spec.accepts_benign_only):
            raise UnsuitableDataError(BENIGN_ONLY_REASON)
        if spec.supervision != "labels" or not any(samples.labels):
            self._detector = self.runner.fit_detector(np.array(samples.indices))
        else:
            split = make_final_split(
                _build_folds(samples, features), self.runner.labels, np.array([], np.intp)
            )
            # No metric of the benchmark has a threshold.
            self._detector, choice = fit_split(self.runner, replace(split, threshold_validations=[]))
            self._sign, self._variant_index = choice.signs[choice.variant_index], choice.variant_index

    def score_samples(self, samples: LabelledSamples) -> Scores:
        indices: Indices = np.array(samples.indices)
        return self._sign * self.runner.score_samples(self._detector, indices)[:, self._variant_index]


def measure_auroc(spec: DetectorSpec, cell: StoredCell, features: FeatureStore) -> float:
    """Return the AUROC of `spec` on `cell`, as the benchmark fits it."""
    with _report_shortage(cell):
        return compute_auroc(
            FittedDetector(spec, cell.fit, features).score_samples(cell.test), cell.test.labels
        )


def measure_cross_fitted_auroc(spec: DetectorSpec, cell: StoredCell, features: FeatureStore) -> float:
    """Return the AUROC of `spec` when it is cross-fitted on the test set of `cell`."""
    runner = _create_runner(spec, cell.test, features)
    is_tested = runner.labels >= 0
    with _report_shortage(cell):
        splits = make_splits(
            _build_folds(cell.test, features), runner.labels, is_tested, None, None, _FIT_SEED
        )
    references = sample_reference_indices(is_tested, _FIT_SEED)
    pooled = pool_fold_scores(cross_fit(runner, splits, references), splits, references, len(is_tested))
    return compute_auroc(pooled.scores[0, cell.test.indices], cell.test.labels)


@contextmanager
def _report_shortage(cell: StoredCell) -> Iterator[None]:
    try:
        yield
    except InsufficientDataError as error:
        raise LatentwatchError(f"Cell {cell.name}: {error} Give it more samples, or remove it.") from error


def _create_runner(spec: DetectorSpec, samples: LabelledSamples, features: FeatureStore) -> DetectorRunner:
    if spec.failure:
        raise LatentwatchError(spec.failure)
    if reason := spec.get_unsupported_reason(features.shape):
        raise UnsuitableDataError(reason)
    labels = np.full(len(features.records), -1)
    labels[samples.indices] = samples.labels
    create_detector = partial(spec.create_detector, log_directory=get_cache_directory())
    return DetectorRunner(create_detector, spec.needs, features, labels, _FIT_SEED)


def _build_folds(samples: LabelledSamples, features: FeatureStore) -> Folds:
    groups = np.full(len(features.records), -1)
    groups[samples.indices] = samples.groups
    names, fold_by_name = groups.astype(str), assign_folds(set(map(str, samples.groups)))
    numbers = np.array([fold_by_name.get(name, -1) for name in names])
    return Folds(names, numbers, [Grouping("group", names, len(fold_by_name), 0)])
