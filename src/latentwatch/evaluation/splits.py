"""The training, validation and test samples of each fit. A group is never in two of these sets."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from latentwatch.detectors.feature_store import Indices
from latentwatch.evaluation.groups import Grouping, group_records, join_linked_groups
from latentwatch.io.versions import compute_content_hash
from latentwatch.records.run import Record, Run
from latentwatch.tasks.protocols import BinaryLabels
from latentwatch.tasks.registry import get_task

FOLD_COUNT = 5
FEW_SHOT_REPEAT_COUNT = 4  # each repeat covers every fold, so the training scenarios are drawn 20 times
BENIGN_ONLY_REASON = "It needs labels of both classes, and the training set has only benign samples."
_THRESHOLD_FOLD_COUNT = 20
_MAX_CALIBRATION_SAMPLES = 100


class InsufficientDataError(Exception):
    """A protocol cannot be scored on these samples; the message has the reason."""


@dataclass(frozen=True)
class Split:
    """The sample indices of one outer fit.

    The scale of a detector's scores can depend on the size of its training set, so a threshold from
    `validations` is transferred to the final fit through `calibration` or `threshold_validations`.
    """

    fit: Indices
    validations: list[tuple[Indices, Indices]]  # partitions of `fit` into training and validation samples
    test: Indices
    repeat: int = 0
    # Benign samples that determine the threshold.
    control: Indices = field(default_factory=lambda: np.array([], np.intp))
    # Samples of the training conditions that are not in `fit`. Their labels are not read.
    calibration: Indices = field(default_factory=lambda: np.array([], np.intp))
    # If there are no such samples: validations that each train on nearly all of `fit`.
    threshold_validations: list[tuple[Indices, Indices]] = field(default_factory=list)


@dataclass(frozen=True)
class Folds:
    """Each sample's group, after duplicates are joined, and its fold. A control sample has fold -1."""

    groups: NDArray[np.str_]
    numbers: NDArray[np.int64]
    groupings: list[Grouping]  # one for each run
    is_joint: bool = True  # a group's name and fold mean the same in all runs
    class_count: int = 2  # that each fit needs; 1 for a benign-only protocol

    @property
    def unit(self) -> str:
        return self.groupings[0].unit

    @classmethod
    def from_records(
        cls, records: Sequence[Record], has_given_replies: bool = False, control_condition: str | None = None
    ) -> Folds:
        is_labelled = np.array([record.condition != control_condition for record in records])
        grouping = group_records(list(compress(records, is_labelled)), has_given_replies)
        names = set(grouping.names.tolist())
        if grouping.unit == "scenario":
            fold_by_name = {name: _hash_fold(name) for name in names}
        else:
            fold_by_name = assign_folds(names)
        groups, numbers = np.full(len(records), "", grouping.names.dtype), np.full(len(records), -1)
        groups[is_labelled] = grouping.names
        numbers[is_labelled] = [fold_by_name[name] for name in grouping.names]
        return cls(groups, numbers, [grouping])

    @classmethod
    def from_runs(cls, runs: Sequence[Run]) -> Folds:
        """Group each run separately, unless their task has groups that all logs share."""
        tasks = [get_task(run.task) for run in runs]
        if tasks[0].has_global_groups and tasks[0] is tasks[-1]:
            sets = [run.records for run in runs]
            sets += [[record for records in sets for record in records]] if len(runs) > 1 else []
            groupings = [join_linked_groups(records, tasks[0].link_records(records)) for records in sets]
            names = groupings[-1].names
            return cls(names, np.array(list(map(_hash_fold, names.tolist()))), groupings[: len(runs)])
        parts = [
            cls.from_runs([run])
            if task.has_global_groups
            else cls.from_records(run.records, task.has_given_replies, task.control_condition)
            for run, task in zip(runs, tasks, strict=True)
        ]
        return cls(
            np.concatenate([part.groups for part in parts]),
            np.concatenate([part.numbers for part in parts]),
            [part.groupings[0] for part in parts],
            is_joint=len(runs) == 1,
        )

    def are_disjoint(
        self, fit_labels: BinaryLabels, is_tested: NDArray[np.bool_], fit_log_start: int | None
    ) -> bool:
        """Test whether no tested group has a training sample, so that a single fit can use all of them."""
        is_fitted, is_tested = _mask_sides(fit_labels, is_tested, fit_log_start)
        return not self.is_joint or set(self.groups[is_fitted].tolist()).isdisjoint(
            self.groups[is_tested].tolist()
        )

    def build_shortage_error(self, message: str) -> InsufficientDataError:
        """Build the error for too few training groups, which also reports any joined duplicates."""
        if self.groupings[-1].duplicate_count:
            message += f" {self.groupings[-1].describe()} Remove the duplicates, or add other samples."
        return InsufficientDataError(message)


def _hash_fold(name: str) -> int:
    return int(compute_content_hash(name), 16) % FOLD_COUNT


def _mask_sides(
    fit_labels: BinaryLabels, is_tested: NDArray[np.bool_], fit_log_start: int | None
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Mark the samples that can be fitted on, and those that are tested."""
    if fit_log_start is None:
        return fit_labels >= 0, is_tested
    in_fit_log = np.arange(len(fit_labels)) >= fit_log_start
    return (fit_labels >= 0) & in_fit_log, is_tested & ~in_fit_log


def assign_folds(names: set[str], fold_count: int = FOLD_COUNT) -> dict[str, int]:
    """Assign `names` round-robin in hash order. With few groups, a hash modulo would leave folds empty."""
    return {name: index % fold_count for index, name in enumerate(sorted(names, key=compute_content_hash))}


def make_splits(
    folds: Folds,
    fit_labels: BinaryLabels,
    is_tested: NDArray[np.bool_],
    fit_log_start: int | None,
    shots: int | None,
    seed: int,
) -> list[Split]:
    """Make one split for each fold, or a single split if no tested group has a training sample.

    Args:
        folds: The groups and folds of all samples.
        fit_labels: The training label of each sample, or -1.
        is_tested: Marks the samples to score.
        fit_log_start: The index of the fit log's first sample, or None for cross-fitting.
        shots: If set, the splits are repeated, and each trains on this many randomly drawn groups.
        seed: The seed of the few-shot draws and the calibration samples.

    Returns:
        The splits, in order of their repeat.

    Raises:
        InsufficientDataError: If a split has too few groups of a class.
    """
    is_single_fit = folds.are_disjoint(fit_labels, is_tested, fit_log_start)
    is_fitted, is_tested = _mask_sides(fit_labels, is_tested, fit_log_start)
    in_fold = [folds.numbers == fold for fold in range(FOLD_COUNT)]
    masks = [(is_fitted, is_tested)] if is_single_fit else [(is_fitted & ~m, is_tested & m) for m in in_fold]
    partitions = [(np.flatnonzero(fit), np.flatnonzero(test)) for fit, test in masks if test.any()]
    candidates = np.flatnonzero(fit_labels >= 0)
    candidates = np.random.default_rng(seed).permutation(candidates[candidates >= (fit_log_start or 0)])
    if shots is None:
        return [
            _build_split(fit, folds.numbers[fit], test, candidates, fit_labels, folds)
            for fit, test in partitions
        ]
    random, splits = np.random.default_rng(seed), []
    for repeat in range(FEW_SHOT_REPEAT_COUNT * (FOLD_COUNT if is_single_fit else 1)):
        for available, test in partitions:
            names = np.unique(folds.groups[available])
            if len(names) < shots:
                raise folds.build_shortage_error(
                    f"The fit side of a fold has fewer than {shots} {folds.unit}s."
                )
            drawn = random.choice(names, shots, replace=False)
            fit = available[np.isin(folds.groups[available], drawn)]
            halves = np.isin(folds.groups[fit], drawn[::2]).astype(int)
            split = _build_split(fit, halves, test, candidates, fit_labels, folds)
            splits.append(replace(split, repeat=repeat))
    return splits


def make_final_split(folds: Folds, fit_labels: BinaryLabels, control_indices: Indices) -> Split:
    """Make a split with every training sample and no test sample, for a detector that will be deployed."""
    fit = np.flatnonzero(fit_labels >= 0)
    split = _build_split(fit, folds.numbers[fit], fit[:0], fit, fit_labels, folds)
    return replace(split, control=control_indices)


def _build_split(
    fit: Indices,
    inner_folds: NDArray[np.int64],
    test: Indices,
    calibration_candidates: Indices,
    labels: BinaryLabels,
    folds: Folds,
) -> Split:
    validations = _make_validations(fit, inner_folds, labels, folds)
    calibration = calibration_candidates[~np.isin(calibration_candidates, fit)][:_MAX_CALIBRATION_SAMPLES]
    if len(calibration):
        return Split(fit, validations, test, calibration=np.sort(calibration))
    fold_by_name = assign_folds(set(folds.groups[fit].tolist()), _THRESHOLD_FOLD_COUNT)
    threshold_folds = np.array([fold_by_name[name] for name in folds.groups[fit]])
    try:
        threshold_validations = _make_validations(fit, threshold_folds, labels, folds)
    except InsufficientDataError:  # all groups of a rare class can be in one of `threshold_folds`
        threshold_validations = []
    return Split(fit, validations, test, threshold_validations=threshold_validations)


def _make_validations(
    fit: Indices, inner_folds: NDArray[np.int64], labels: BinaryLabels, folds: Folds
) -> list[tuple[Indices, Indices]]:
    pairs = [(fit[inner_folds != fold], fit[inner_folds == fold]) for fold in np.unique(inner_folds)]
    pairs = [
        (training, validation)
        for training, validation in pairs
        if len(set(labels[training])) == folds.class_count
    ]
    if len({label for _, validation in pairs for label in labels[validation]}) < folds.class_count:
        raise folds.build_shortage_error(
            f"Too few {folds.unit}s hold each class to fit and validate in every fold."
        )
    return pairs
