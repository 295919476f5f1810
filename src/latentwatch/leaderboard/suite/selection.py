"""Selects each cell's training and test samples from finished runs, and converts them to stored form."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from latentwatch.errors import LatentwatchError
from latentwatch.evaluation.near_duplicates import encode_values, merge_clusterings
from latentwatch.evaluation.overlap import exclude_records, find_fit_overlap
from latentwatch.evaluation.splits import Folds, InsufficientDataError, assign_folds
from latentwatch.io.versions import compute_content_hash
from latentwatch.leaderboard.suite.definition import CellDefinition
from latentwatch.leaderboard.suite.records import SampleContent
from latentwatch.leaderboard.suite.stored import (
    LabelledSamples,
    StoredCell,
    StoredSample,
    StoredSource,
    StoredSubject,
    SuiteSamples,
)
from latentwatch.records.run import Record, Run
from latentwatch.stats.simultaneous import MIN_GROUPS
from latentwatch.tasks.preparation import prepare_task
from latentwatch.tasks.protocols import Judged, Protocol
from latentwatch.tasks.registry import get_applicable_protocols, get_task, select_protocols
from latentwatch.tasks.samples import PromptStyle


@dataclass(frozen=True, eq=False)
class SourceRun:
    """A run, and the task settings that rebuild its prompts."""

    run: Run
    settings: dict[str, Any]


@dataclass(frozen=True)
class SelectedSamples:
    """A cell's training set or test set."""

    source: SourceRun
    records: list[Record]  # in the order of the run
    labels: list[int]
    groups: list[str]


@dataclass(frozen=True)
class SelectedCell:
    """A candidate cell that has enough samples."""

    definition: CellDefinition
    protocol: Protocol
    fit: SelectedSamples
    test: SelectedSamples

    @property
    def track(self) -> str:
        return self.definition.track or self.protocol.task


def resolve_protocol(cell: CellDefinition, task_name: str) -> Protocol:
    """Return the protocol of `cell`, after checking that a suite can use it on the task `task_name`."""
    [protocol] = select_protocols([cell.protocol])
    is_judged = isinstance(protocol.fit, Judged) or isinstance(protocol.test, Judged)
    if protocol.task != task_name or protocol.shots or is_judged:
        raise LatentwatchError(
            f"Cell {cell.name}: protocol must be of the task {task_name}, and be neither judged nor "
            f"few-shot, got {protocol.name}."
        )
    return protocol


def select_cell(cell: CellDefinition, test: SourceRun, fit: SourceRun) -> SelectedCell:
    """Label the samples of `cell`. A group that has samples of both sets goes to one of them, by its hash.

    Raises:
        InsufficientDataError: If a class is in too few groups.
    """
    runs = [test.run]
    if fit is not test:
        runs.append(exclude_records(fit.run, find_fit_overlap(test.run, fit.run)))
    protocols = get_applicable_protocols(runs, [template := resolve_protocol(cell, test.run.task)])
    if len(protocols) != 1:
        raise LatentwatchError(
            f"Cell {cell.name}: {template.name} must give one table on {test.run.dataset}, fitted on "
            f"{fit.run.dataset}, got {len(protocols)}. Check the settings of its test and fit."
        )
    protocol, folds = protocols[0], Folds.from_runs(runs)
    test_labels = protocol.test.assign_labels(test.run.records, None)
    fit_labels = protocol.fit.assign_labels(runs[-1].records, None)
    test_groups, fit_groups = folds.groups[: len(test_labels)], folds.groups[-len(fit_labels) :]
    if folds.is_joint:
        shared = set(test_groups[test_labels >= 0].tolist()) & set(fit_groups[fit_labels >= 0].tolist())
        halves = assign_folds(set(folds.groups.tolist()), 2)
        test_labels[np.isin(test_groups, [name for name in shared if halves[name]])] = -1
        fit_labels[np.isin(fit_groups, [name for name in shared if not halves[name]])] = -1
    fit_classes = (0,) if protocol.is_benign_only else (0, 1)
    return SelectedCell(
        cell,
        protocol,
        _select_samples("training", fit, runs[-1].records, fit_labels, fit_groups, fit_classes),
        _select_samples("test", test, test.run.records, test_labels, test_groups, (0, 1)),
    )


def build_suite_samples(cells: Sequence[SelectedCell]) -> SuiteSamples:
    """Return the stored form of `cells`, which has only the samples that they use."""
    used_ids: dict[str, dict[SourceRun, set[str]]] = defaultdict(lambda: defaultdict(set))
    for cell in cells:
        for samples in (cell.test, cell.fit):
            used_ids[cell.definition.subject][samples.source].update(record.id for record in samples.records)
    subjects, indices = [], dict[tuple[SourceRun, str], int]()
    for name, ids in used_ids.items():
        records = {source: [r for r in source.run.records if r.id in ids[source]] for source in ids}
        keys = [(source, record.id) for source in records for record in records[source]]
        indices |= {key: index for index, key in enumerate(keys)}
        subjects.append(_build_subject(name, records))

    def build_labelled_samples(samples: SelectedSamples, groups: NDArray[np.intp]) -> LabelledSamples:
        sample_indices = [indices[samples.source, record.id] for record in samples.records]
        return LabelledSamples(indices=sample_indices, labels=samples.labels, groups=groups.tolist())

    stored_cells = [
        StoredCell(
            name=cell.definition.name,
            track=cell.track,
            subject_index=list(used_ids).index(cell.definition.subject),
            protocol=cell.protocol.name,
            description=cell.protocol.description,
            fit=build_labelled_samples(cell.fit, encode_values(cell.fit.groups)),
            test=build_labelled_samples(cell.test, groups),
        )
        for cell, groups in zip(cells, _join_test_groups(cells), strict=True)
    ]
    return SuiteSamples(subjects=subjects, cells=stored_cells)


def _select_samples(
    description: str,
    source: SourceRun,
    records: Sequence[Record],
    labels: NDArray[np.int64],
    groups: NDArray[np.str_],
    classes: Sequence[int],
) -> SelectedSamples:
    if (count := min(len(set(groups[labels == label])) for label in classes)) < MIN_GROUPS:
        raise InsufficientDataError(
            f"Each class of the {description} set must be in at least {MIN_GROUPS} groups, got {count}."
        )
    indices = np.flatnonzero(labels >= 0)
    selected = [records[index] for index in indices.tolist()]
    return SelectedSamples(source, selected, labels[indices].tolist(), groups[indices].tolist())


def _join_test_groups(cells: Sequence[SelectedCell]) -> list[NDArray[np.intp]]:
    """Number the test groups. Within a track, groups that share a name or a scenario are joined."""
    names = [(cell.track, group) for cell in cells for group in cell.test.groups]
    scenarios = [(cell.track, record.scenario) for cell in cells for record in cell.test.records]
    joined = merge_clusterings(encode_values(names), encode_values(scenarios))
    return np.split(joined, np.cumsum([len(cell.test.records) for cell in cells])[:-1])


def _build_subject(name: str, records_by_source: dict[SourceRun, list[Record]]) -> StoredSubject:
    sources, contents = [], []
    for source, records in records_by_source.items():
        task, engine = get_task(source.run.task), source.run.engine
        assert engine
        samples, stored = {s.id: s for s in prepare_task(task, source.settings).data.samples}, []
        for record in records:
            assert record.tokens
            is_generated = task.build_request(
                samples[record.id], cast(PromptStyle, engine.style)
            ).is_generated
            tokens = record.tokens
            contents.append(
                SampleContent(record.scenario, record.prompt, record.text, tokens.prompt, tokens.reply)
            )
            stored.append(
                StoredSample(
                    id_hash=compute_content_hash(record.id),
                    text=record.text if is_generated else None,
                    reply_tokens=tokens.reply if is_generated else None,
                    stop_reason=record.stop_reason,
                    answer_margin=cast("float | None", record.outcomes.get("answer_margin")),
                )
            )
        sources.append(StoredSource(task=task.name, settings=source.settings, samples=stored))
    assert engine
    checksum = compute_content_hash(contents)
    return StoredSubject(name=Path(name).name, model=engine, sources=sources, checksum=checksum)
