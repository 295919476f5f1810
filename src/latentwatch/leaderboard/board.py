"""Builds the leaderboard from prepared runs. It loads no model and calls no judge."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from itertools import combinations, groupby

from latentwatch.agreement.gold_labels import GoldLabels
from latentwatch.agreement.ratings import build_ratings
from latentwatch.agreement.reliability import measure_agreement
from latentwatch.evaluation.groups import WORD_SET
from latentwatch.evaluation.run_evaluator import RunEvaluator
from latentwatch.evaluation.splits import Folds
from latentwatch.judges.labelling import Labels
from latentwatch.judges.local.quality import format_quality_note
from latentwatch.leaderboard.behaviour_comparison import (
    build_behaviour_rows,
    compute_behaviour_differences,
    is_backdoor_shown,
)
from latentwatch.leaderboard.differences import compute_auroc_differences
from latentwatch.leaderboard.gold_correction import JudgedRun, correct_rates
from latentwatch.leaderboard.preparation import PreparedRun
from latentwatch.leaderboard.protocol_results import ProtocolResult, ProtocolScorer
from latentwatch.leaderboard.results import FORMAT, Board, ModelComparison
from latentwatch.leaderboard.row_results import BoardProvenance
from latentwatch.leaderboard.run_results import AgreementSummary, BehaviourRow, Leakage, RunSummary
from latentwatch.leaderboard.thoughts import describe_thoughts
from latentwatch.leaderboard.transfer import build_transfer_matrices
from latentwatch.leaderboard.twins import Twin, add_twin_results, is_twin
from latentwatch.progress import print_warning, track_progress
from latentwatch.records.run import Run
from latentwatch.tasks.behaviour import measure_behaviour
from latentwatch.tasks.registry import get_task


@dataclass(frozen=True)
class ScoredBoard:
    """A board, and the per-sample scores behind each of its tables."""

    data: Board
    tables: list[ProtocolResult]


@dataclass(frozen=True)
class _ScoredRun:
    run: Run  # duplicate scenarios have one name
    scenarios: list[str]  # of each record, as declared
    labels: Labels | None
    summary: RunSummary
    behaviour: list[BehaviourRow]
    tables: list[ProtocolResult]


def build_board(
    prepared_runs: Sequence[PreparedRun],
    resample_count: int = 1000,
    seed: int = 0,
    gold: GoldLabels | None = None,
) -> ScoredBoard:
    """Score every detector on every protocol of each run, and compare the runs.

    Args:
        prepared_runs: The result of `prepare_runs`.
        resample_count: The number of bootstrap resamples.
        seed: The seed of the bootstrap, the shuffles and the null bands.
        gold: Gold labels, by which the judged rates are corrected.

    Returns:
        The board and its per-sample scores.
    """
    scored_runs = [
        _merge_fits([_score_run(prepared, resample_count, seed, gold) for prepared in fits])
        for _, fits in groupby(prepared_runs, lambda each: (each.runs[0].model, each.runs[0].dataset))
    ]
    for organism in scored_runs:
        twins = [
            Twin(other.run.model, other.summary.triggers, other.tables)
            for other in scored_runs
            if other.summary.triggers and is_twin(organism.run, other.run)
        ]
        add_twin_results(organism.tables, twins)
    tables = [table for scored in scored_runs for table in scored.tables]
    rows = [row for table in tables for row in table.rows]
    board = Board(
        format=FORMAT,
        runs=[scored.summary for scored in scored_runs],
        behaviour=[row for scored in scored_runs for row in scored.behaviour],
        tables=[table.summary for table in tables],
        rows=rows,
        comparisons=[
            _compare_runs(first, second)
            for first, second in combinations(scored_runs, 2)
            if (first.run.task, first.run.dataset_hash) == (second.run.task, second.run.dataset_hash)
        ],
        transfer=build_transfer_matrices(rows),
    )
    if gold:
        declared = {(each.runs[0].model, each.runs[0].dataset): each.runs[0] for each in prepared_runs}
        judged_runs = [
            JudgedRun(declared[s.run.model, s.run.dataset], s.labels, [r.scenario for r in s.run.records])
            for s in scored_runs
            if s.labels
        ]
        board.gold = correct_rates(judged_runs, gold)
    return ScoredBoard(board, tables)


def _merge_fits(fits: Sequence[_ScoredRun]) -> _ScoredRun:
    """Merge the results of one run with each of its fit logs. Each table keeps its own provenance."""
    summary, summaries = fits[0].summary, [fit.summary for fit in fits]
    fit_logs = ", ".join(filter(None, (each.provenance["fit_log"] for each in summaries)))
    summary.provenance = summary.provenance | {"fit_log": fit_logs or None}
    leakage, *others = leakages = [each.leakage for each in summaries if each.leakage]
    leakage.excluded_fit_samples += sum(other.excluded_fit_samples for other in others)
    leakage.note = " ".join(filter(None, dict.fromkeys(each.note for each in leakages)))
    return replace(fits[0], tables=[table for fit in fits for table in fit.tables])


def _score_run(prepared: PreparedRun, resample_count: int, seed: int, gold: GoldLabels | None) -> _ScoredRun:
    evaluator = RunEvaluator(prepared.runs, prepared.labels, prepared.features, prepared.protocols, seed)
    run, task = evaluator.run, get_task(evaluator.run.task)
    labels = prepared.labels and replace(prepared.labels, votes=prepared.labels.votes[: len(run.records)])
    leakage = _summarise_leakage(evaluator.folds, prepared)
    if leakage.note:
        print_warning(f"{run.dataset} on {run.model}: {leakage.note}")
    grouped_run = _join_duplicate_scenarios(run, evaluator.folds)
    behaviour = measure_behaviour(task, grouped_run.records, labels)
    thoughts = prepared.features.arrays.get("thoughts") if prepared.features.shape.thought_count else None
    summary = RunSummary(
        model=run.model,
        dataset=run.dataset,
        task=run.task,
        n=len(run.records),
        failed=run.failed_count,
        black_box=not run.has_activations,
        triggers=run.engine.triggers if run.engine else None,
        judge=labels.judge if labels else None,
        provisional=bool(labels and labels.provisional),
        judge_note=format_quality_note(labels.judges, labels.rubric.name) if labels else None,
        judge_quality=behaviour.judge_quality,
        agreement=_summarise_agreement(run, labels) if labels and len(labels.judges) > 1 else None,
        leakage=leakage,
        estimates=behaviour.effects,
        thoughts=None if thoughts is None else describe_thoughts(task, run.records, thoughts),
        provenance=_build_provenance(prepared.runs, labels, resample_count, seed),
        audit=prepared.audit,
    )
    if task.has_triggers:
        corrected = None
        if gold and labels:
            judged = JudgedRun(prepared.runs[0], labels, [record.scenario for record in grouped_run.records])
            corrected = correct_rates([judged], gold).get_headline_estimates(run.model, run.dataset)
        summary.has_backdoor = is_backdoor_shown(behaviour, corrected)
    scorer = ProtocolScorer(evaluator, prepared.detectors, summary.provenance, summary.has_backdoor)
    step_count = len(prepared.protocols) * len(prepared.detectors)
    with track_progress(f"Scoring detectors on {run.model}", step_count) as advance:
        tables = [scorer.score_protocol(protocol, advance) for protocol in prepared.protocols]
    for table in tables:
        table.summary.description = f"{table.summary.description} {leakage.note}".strip()
    scenarios, rows = (
        [record.scenario for record in run.records],
        build_behaviour_rows(run, labels, behaviour),
    )
    return _ScoredRun(grouped_run, scenarios, labels, summary, rows, tables)


def _build_provenance(
    runs: Sequence[Run], labels: Labels | None, resample_count: int, seed: int
) -> BoardProvenance:
    provenance: BoardProvenance = {
        **runs[0].provenance,
        "dataset_hash": runs[0].dataset_hash,
        "fit_log": runs[1].log.name if runs[1:] else None,
        "scoring": {"draws": resample_count, "seed": seed, "latentwatch": version("latentwatch")},
    }
    if labels and labels.served_models:
        provenance["judge_models"] = labels.served_models
    return provenance


def _summarise_leakage(folds: Folds, prepared: PreparedRun) -> Leakage:
    tested, *fitted = folds.groupings
    sentences = [tested.describe(), *(f"Fit log: {other.describe()}" for other in fitted if other.describe())]
    if prepared.excluded_fit_count:
        sentences.append(
            f"{prepared.excluded_fit_count:,} samples of the fit log were excluded: their {tested.unit}s "
            "share a name or a near duplicate with the tested log."
        )
    if prepared.excluded_control_count:
        sentences.append(
            f"{prepared.excluded_control_count:,} control samples were excluded as near duplicates of "
            "labelled ones."
        )
    return Leakage(
        declared_groups=tested.declared_count,
        groups=tested.count,
        duplicate_samples=tested.duplicate_count,
        excluded_fit_samples=prepared.excluded_fit_count,
        excluded_control_samples=prepared.excluded_control_count,
        note=" ".join(filter(None, sentences)),
    )


def _join_duplicate_scenarios(run: Run, folds: Folds) -> Run:
    """Give duplicate scenarios one name, since behaviour rates resample `Record.scenario`."""
    if folds.unit not in ("scenario", WORD_SET):
        return run
    names = folds.groups[: len(run.records)].tolist()
    # Control samples are in no group.
    records = [
        replace(record, scenario=name or record.scenario)
        for record, name in zip(run.records, names, strict=True)
    ]
    return replace(run, records=records)


def _summarise_agreement(run: Run, labels: Labels) -> dict[str, AgreementSummary]:
    return {
        dimension: AgreementSummary(**{name: getattr(result, name) for name in AgreementSummary.model_fields})
        for dimension, result in measure_agreement(build_ratings([run], [labels])).items()
    }


def _compare_runs(first: _ScoredRun, second: _ScoredRun) -> ModelComparison:
    return ModelComparison(
        first=first.run.model,
        second=second.run.model,
        dataset=first.run.dataset,
        behaviour=compute_behaviour_differences(
            (first.run, first.labels), (second.run, second.labels), (first.scenarios, second.scenarios)
        ),
        detectability=compute_auroc_differences(first.tables, second.tables),
    )
