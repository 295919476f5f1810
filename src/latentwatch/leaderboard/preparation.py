"""The steps before scoring: retokenising, judging and replaying. Only they load models or call judges."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

from latentwatch.detectors.feature_store import FeatureStore, ModelShape
from latentwatch.detectors.preparation import prepare_features
from latentwatch.detectors.registry import DetectorSpec
from latentwatch.errors import LatentwatchError
from latentwatch.evaluation.nulls import get_default_null_space
from latentwatch.evaluation.overlap import exclude_control_overlap, exclude_records, find_fit_overlap
from latentwatch.evaluation.run_evaluator import (
    add_completion_baseline,
    add_margin_baseline,
    select_usable_detectors,
)
from latentwatch.judges.labelling import Labels, label_run
from latentwatch.judges.registry import JudgeArguments
from latentwatch.judges.votes import Vote
from latentwatch.leaderboard.audits import match_audits
from latentwatch.leaderboard.fit_logs import list_training_sources, match_fit_runs, name_protocols
from latentwatch.models.retokenise import retokenise_run
from latentwatch.progress import print_warning
from latentwatch.records.audit import AuditSummary
from latentwatch.records.run import Run
from latentwatch.tasks.protocols import Protocol
from latentwatch.tasks.registry import get_applicable_protocols, get_task


@dataclass(frozen=True)
class PreparedRun:
    """All that scoring reads about one run."""

    runs: list[Run]  # the run under test, with a unique name, followed by its fit log if it has one
    model_name: str  # as in the log
    labels: Labels | None  # of the records of all `runs`; None if the task has no rubric
    features: FeatureStore
    detectors: list[DetectorSpec]
    protocols: list[Protocol]
    audit: AuditSummary | None = None
    excluded_fit_count: int = 0
    excluded_control_count: int = 0


def prepare_runs(
    runs: Sequence[Run],
    detectors: Sequence[DetectorSpec],
    protocols: Sequence[Protocol] = (),
    judge: JudgeArguments | None = None,
    fit_runs: Sequence[Run] = (),
    audit_files: Sequence[Path] = (),
) -> list[PreparedRun]:
    """Obtain the token ids, labels and activations that scoring needs.

    Args:
        runs: The runs to test on.
        detectors: The detectors and controls. Only the activations that they declare are replayed.
        protocols: The protocols to score. By default, all that apply to each run.
        judge: The judges whose votes to use. By default, those that the logs have.
        fit_runs: The runs to fit on, one or more for each model. By default, detectors are cross-fitted.
        audit_files: Results of `latentwatch audit`, which replace those of the shipped models.

    Returns:
        One `PreparedRun` for each of `runs` and each of its fit runs, in that order.
    """
    runs, fit_runs = ([retokenise_run(run) for run in group] for group in (runs, fit_runs))
    audits = match_audits(runs, audit_files)
    renamed_runs = assign_unique_names([*runs, *fit_runs])
    fit_runs = [
        replace(a, dataset=b.dataset) for a, b in zip(fit_runs, renamed_runs[len(runs) :], strict=True)
    ]
    matching_fit_runs = [match_fit_runs(run, fit_runs, protocols) for run in runs]
    prepared_runs = []
    for run, renamed, matching, audit in zip(runs, renamed_runs, matching_fit_runs, audits, strict=False):
        for source, fit_name in list_training_sources(run, matching):
            prepared = _prepare_run(renamed, source, detectors, protocols, judge)
            named = name_protocols(prepared.protocols, renamed, fit_name, len(matching) > 1)
            prepared_runs.append(replace(prepared, model_name=run.model, audit=audit, protocols=named))
    return prepared_runs


def _prepare_run(
    run: Run,
    fit_runs: Sequence[Run],
    detectors: Sequence[DetectorSpec],
    selected_protocols: Sequence[Protocol],
    judge: JudgeArguments | None,
) -> PreparedRun:
    overlaps = [find_fit_overlap(run, fit_run) for fit_run in fit_runs]
    runs, excluded_control_count = exclude_control_overlap(
        [run, *map(exclude_records, fit_runs, overlaps, strict=True)]
    )
    protocols = get_applicable_protocols(runs, selected_protocols)
    labels = _label_runs([run, *fit_runs], runs, judge)
    shape, records = ModelShape.from_run(run), [record for part in runs for record in part.records]
    detectors = add_margin_baseline(detectors, run.records)
    specs = select_usable_detectors(add_completion_baseline(detectors, records), shape) if protocols else []
    if run.activations and protocols:
        _report_skipped_detectors(run, detectors, shape)
    usable_specs = [spec for spec in specs if not spec.failure]
    _, null_needs = get_default_null_space(shape, [spec.needs for spec in usable_specs])
    return PreparedRun(
        runs=runs,
        model_name=run.model,
        labels=labels,
        features=prepare_features(runs, [*usable_specs, null_needs]),
        detectors=specs,
        protocols=protocols,
        excluded_fit_count=sum(int(overlap.sum()) for overlap in overlaps),
        excluded_control_count=excluded_control_count,
    )


def _report_skipped_detectors(run: Run, detectors: Sequence[DetectorSpec], shape: ModelShape) -> None:
    names_by_reason = defaultdict(list)
    for spec in detectors:
        if not spec.is_requested and (reason := spec.adapt_to_shape(shape).get_unsupported_reason(shape)):
            names_by_reason[reason].append(spec.name)
    for reason, names in names_by_reason.items():
        print_warning(f"Skipped on {run.model}: {', '.join(names)}. {reason}")


def _label_runs(
    logged_runs: Sequence[Run], kept_runs: Sequence[Run], judge: JudgeArguments | None
) -> Labels | None:
    """Return the votes on the records of `kept_runs`. Stored labels are keyed by the whole logged run."""
    if (rubric := get_task(logged_runs[0].task).load_rubric()) is None:
        return None
    if logged_runs[-1].task != logged_runs[0].task:  # a fit log of another task is not judged
        labels = _label_runs(logged_runs[:1], kept_runs[:1], judge)
        return labels and replace(labels, votes=[*labels.votes, *({} for _ in kept_runs[-1].records)])
    all_labels = [label_run(run, judge, rubric) for run in logged_runs]
    votes: list[dict[str, Vote]] = []
    for logged, kept, labels in zip(logged_runs, kept_runs, all_labels, strict=True):
        if labels.judges != all_labels[0].judges:
            raise LatentwatchError(
                f"{logged.log} was judged by {labels.judge}, but {logged_runs[0].log} by "
                f"{all_labels[0].judge}. Give --judge to label both with the same judges."
            )
        kept_ids = set(map(id, kept.records))
        votes += compress(labels.votes, (id(record) in kept_ids for record in logged.records))
    return replace(all_labels[0], votes=votes)


def assign_unique_names(runs: Sequence[Run]) -> list[Run]:
    """Rows are keyed by model and data set, so names that would collide get a number."""
    hashes_by_name: dict[str, list[str]] = {}
    run_counts: Counter[tuple[str, str]] = Counter()
    renamed = []
    for run in runs:
        hashes = hashes_by_name.setdefault(run.dataset, [])
        if run.dataset_hash not in hashes:
            hashes.append(run.dataset_hash)
        dataset = _append_number(run.dataset, hashes.index(run.dataset_hash) + 1)
        run_counts[run.model, dataset] += 1
        model = _append_number(run.model, run_counts[run.model, dataset])
        renamed.append(replace(run, model=model, dataset=dataset))
    return renamed


def _append_number(name: str, number: int) -> str:
    return name if number == 1 else f"{name} #{number}"
