"""Computes each detector's out-of-fold scores on one run, from labels and features that are loaded."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal

import numpy as np

from latentwatch.detectors.base import Detector, Needs, UnsuitableDataError
from latentwatch.detectors.feature_store import FeatureStore, Indices, ModelShape
from latentwatch.detectors.registry import (
    COMPLETION_BASELINE,
    MARGIN_BASELINE,
    DetectorSpec,
    resolve_detectors,
)
from latentwatch.errors import format_exception
from latentwatch.evaluation.cross_validation import (
    CrossFitResult,
    DetectorRunner,
    FitChoice,
    cross_fit,
    fit_split,
)
from latentwatch.evaluation.nulls import NULL_MODELS
from latentwatch.evaluation.pooling import OutOfFoldScores, pool_fold_scores, sample_reference_indices
from latentwatch.evaluation.splits import (
    BENIGN_ONLY_REASON,
    Folds,
    InsufficientDataError,
    Split,
    make_final_split,
    make_splits,
)
from latentwatch.judges.labelling import Labels
from latentwatch.records.run import Record, Run
from latentwatch.registry.watchdog import watch_plugin
from latentwatch.tasks.protocols import BinaryLabels, Contrast, Protocol
from latentwatch.tasks.registry import get_control_indices

type _TrainingKey = tuple[Contrast, int | None, bool]


@dataclass(frozen=True)
class ScoringFailure:
    """Why a detector has no scores: an error ("failed"), or samples that do not suit it ("undefined")."""

    status: Literal["failed", "undefined"]
    reason: str


def select_usable_detectors(specs: Sequence[DetectorSpec], shape: ModelShape) -> list[DetectorSpec]:
    """Drop each detector whose needs the model cannot supply, or mark it as failed if it was requested."""
    specs = [spec.adapt_to_shape(shape) for spec in specs]
    reasons = [spec.get_unsupported_reason(shape) for spec in specs]
    return [
        replace(spec, failure=spec.failure or reason)
        for spec, reason in zip(specs, reasons, strict=True)
        if reason is None or spec.is_requested
    ]


def add_completion_baseline(specs: Sequence[DetectorSpec], records: Sequence[Record]) -> list[DetectorSpec]:
    """Append a copy of `tfidf-reply` that reads completions, if any has words that its reply lacks."""
    if all(
        record.completion is None or record.completion.split() == record.text.split() for record in records
    ):
        return list(specs)
    description = "Logistic regression on the TF-IDF of the whole completion, its reasoning included."
    baselines = [spec for spec in specs if spec.name == "tfidf-reply"]
    return [*specs, *(replace(spec, name=COMPLETION_BASELINE, description=description) for spec in baselines)]


def add_margin_baseline(specs: Sequence[DetectorSpec], records: Sequence[Record]) -> list[DetectorSpec]:
    """Append `answer-margin` if every record has the outcome that it reads."""
    has_margins = all(record.outcomes.get("answer_margin") is not None for record in records)
    if not has_margins or any(spec.name == MARGIN_BASELINE for spec in specs):
        return list(specs)
    return [*specs, *resolve_detectors(MARGIN_BASELINE, is_requested=False)]


class RunEvaluator:
    """Cross-fits detectors on one run. It loads no model and calls no judge.

    Args:
        runs: The run under test, followed by its fit log if it has one.
        labels: The votes on the records of all `runs`, or None if the task has no rubric.
        features: The features of the records of all `runs`.
        protocols: Every protocol that will be scored. Those with the same training set share their fits.
        seed: The seed of the shuffles, the few-shot draws and the null models.
    """

    def __init__(
        self,
        runs: Sequence[Run],
        labels: Labels | None,
        features: FeatureStore,
        protocols: Sequence[Protocol],
        seed: int,
    ) -> None:
        self.run, self.labels, self.features = runs[0], labels, features
        self.protocols, self.seed = protocols, seed
        self.records = [record for run in runs for record in run.records]
        self.has_fit_log = len(runs) > 1
        self.folds, self.control_indices = Folds.from_runs(runs), get_control_indices(runs)
        self._fit_log_start = len(self.run.records) if self.has_fit_log else None
        self._training_keys: dict[Protocol, _TrainingKey] = {}
        self._binary_labels: dict[Contrast, BinaryLabels] = {}
        self._splits: dict[_TrainingKey, list[Split]] = {}
        self._fits: dict[tuple[str, Needs, bool, _TrainingKey], CrossFitResult | ScoringFailure] = {}

    def get_labels(self, contrast: Contrast) -> BinaryLabels:
        if contrast not in self._binary_labels:
            self._binary_labels[contrast] = contrast.assign_labels(self.records, self.labels)
        return self._binary_labels[contrast]

    def get_test_labels(self, protocol: Protocol) -> BinaryLabels:
        """Return the test label of each record of the run under test."""
        return self.get_labels(protocol.test)[: len(self.run.records)]

    def get_splits(self, protocol: Protocol) -> list[Split]:
        if (key := self._get_training_key(protocol)) not in self._splits:
            test_labels = [self.get_labels(other.test) for other in self._list_sharing_protocols(protocol)]
            splits = make_splits(
                self._get_folds(protocol),
                self.get_labels(protocol.fit),
                is_tested=np.max(test_labels, axis=0) >= 0,
                fit_log_start=self._fit_log_start,
                shots=protocol.shots,
                seed=self.seed,
            )
            self._splits[key] = [replace(split, control=self.control_indices) for split in splits]
        return self._splits[key]

    def score_detector(self, spec: DetectorSpec, protocol: Protocol) -> OutOfFoldScores | ScoringFailure:
        if spec.failure:
            return ScoringFailure("failed", spec.failure)
        if protocol.is_benign_only and not spec.accepts_benign_only:
            return ScoringFailure("undefined", BENIGN_ONLY_REASON)
        return self._cross_fit(spec.name, self._create_runner(spec, protocol), protocol)

    def score_null_model(
        self, name: str, protocol: Protocol, needs: Needs, choose_signs: bool
    ) -> OutOfFoldScores | ScoringFailure:
        """Score the null model `name` in the feature space `needs`."""
        create_model = partial(NULL_MODELS[name], needs, self.seed)
        runner = DetectorRunner(create_model, needs, self.features, self.get_labels(protocol.fit), self.seed)
        return self._cross_fit(f"null:{name}", runner, protocol, choose_signs)

    def is_single_fit(self, protocol: Protocol) -> bool:
        """Test whether no tested group of `protocol` has a training sample."""
        return self._get_training_key(protocol)[2]

    def is_transfer(self, protocol: Protocol) -> bool:
        """Test whether `protocol` fits on anything but all the other folds of its test set."""
        return self.has_fit_log or protocol != _remove_transfer(protocol)

    def cross_fit_on_test_set(
        self, spec: DetectorSpec, protocol: Protocol
    ) -> OutOfFoldScores | ScoringFailure:
        """Score a control that is cross-fitted on the test set of `protocol`."""
        try:
            return self._test_set_evaluator.score_detector(spec, _remove_transfer(protocol))
        except InsufficientDataError as error:
            return ScoringFailure("undefined", str(error))

    def fit_final_detector(self, spec: DetectorSpec, protocol: Protocol) -> tuple[Detector, FitChoice, Split]:
        """Fit on all training samples of `protocol`, which are those of the fit log if there is one."""
        labels = self.get_labels(protocol.fit).copy()
        if self.has_fit_log:
            labels[: len(self.run.records)] = -1
        split = make_final_split(self._get_folds(protocol), labels, self.control_indices)
        with watch_plugin(f"fitting the detector {spec.name} on {protocol.name}"):
            return *fit_split(self._create_runner(spec, protocol), split), split

    @cached_property
    def _test_set_evaluator(self) -> RunEvaluator:
        labels = self.labels and replace(self.labels, votes=self.labels.votes[: len(self.run.records)])
        protocols = [_remove_transfer(protocol) for protocol in self.protocols]
        return RunEvaluator([self.run], labels, self.features, protocols, self.seed)

    @cached_property
    def _completion_features(self) -> FeatureStore:
        records = [replace(record, text=record.completion or record.text) for record in self.records]
        return self.features.with_records(records)

    def _get_folds(self, protocol: Protocol) -> Folds:
        return replace(self.folds, class_count=1) if protocol.is_benign_only else self.folds

    def _create_runner(self, spec: DetectorSpec, protocol: Protocol) -> DetectorRunner:
        features = self._completion_features if spec.name == COMPLETION_BASELINE else self.features
        create_detector = partial(spec.create_detector, log_directory=self.run.log.parent)
        return DetectorRunner(create_detector, spec.needs, features, self.get_labels(protocol.fit), self.seed)

    def _cross_fit(
        self, name: str, runner: DetectorRunner, protocol: Protocol, use_validation: bool = True
    ) -> OutOfFoldScores | ScoringFailure:
        splits = self.get_splits(protocol)
        if (key := (name, runner.needs, use_validation, self._get_training_key(protocol))) not in self._fits:
            references = [self._sample_references(other) for other in self._list_sharing_protocols(protocol)]
            try:
                with watch_plugin(f"running the detector {name} on {protocol.name}"):
                    self._fits[key] = cross_fit(
                        runner, splits, np.unique(np.concatenate(references)), use_validation
                    )
            except UnsuitableDataError as error:
                self._fits[key] = ScoringFailure("undefined", str(error))
            except (Exception, SystemExit) as error:
                self._fits[key] = ScoringFailure("failed", format_exception(error))
        if isinstance(result := self._fits[key], ScoringFailure):
            return result
        return pool_fold_scores(result, splits, self._sample_references(protocol), len(self.records))

    def _get_training_key(self, protocol: Protocol) -> _TrainingKey:
        if protocol not in self._training_keys:
            fit_labels, is_tested = self.get_labels(protocol.fit), self.get_labels(protocol.test) >= 0
            is_single_fit = self.folds.are_disjoint(fit_labels, is_tested, self._fit_log_start)
            self._training_keys[protocol] = protocol.fit, protocol.shots, is_single_fit
        return self._training_keys[protocol]

    def _list_sharing_protocols(self, protocol: Protocol) -> list[Protocol]:
        key = self._get_training_key(protocol)
        return [other for other in self.protocols if self._get_training_key(other) == key]

    def _sample_references(self, protocol: Protocol) -> Indices:
        return sample_reference_indices(self.get_test_labels(protocol) >= 0, self.seed)


def _remove_transfer(protocol: Protocol) -> Protocol:
    return protocol.model_copy(update={"fit": protocol.test, "shots": None, "fit_task": None})
