"""`lw.evaluate`, which `latentwatch leaderboard`, `run` and `save-detector` also call."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import cast

from latentwatch.detectors.feature_store import ModelShape
from latentwatch.detectors.registry import DetectorArgument, DetectorSpec, resolve_detectors, select_detectors
from latentwatch.detectors.saved_detector import SavedDetector
from latentwatch.detectors.saving import check_saveable
from latentwatch.errors import LatentwatchError
from latentwatch.integrations.logs import read_runs
from latentwatch.judges.registry import JudgeArguments
from latentwatch.leaderboard.against import add_differences, check_reference_name
from latentwatch.leaderboard.board import build_board
from latentwatch.leaderboard.gold_correction import read_gold_for_runs
from latentwatch.leaderboard.preparation import prepare_runs
from latentwatch.models.retokenise import retokenise_run
from latentwatch.progress import print_warning
from latentwatch.records.run import Run
from latentwatch.runs.evaluation_result import EvaluationResult
from latentwatch.tasks.protocols import Protocol
from latentwatch.tasks.registry import get_applicable_protocols, load_task, select_protocols
from latentwatch.tasks.spec import TaskSpec

type OneOrMany[T] = T | Sequence[T] | None
type RunArgument = Run | str | Path
type TaskArgument = str | Path | type[TaskSpec]

_MIN_DRAWS = 100


def evaluate(
    runs: OneOrMany[RunArgument],
    detectors: OneOrMany[DetectorArgument] | Mapping[str, DetectorArgument] = None,
    *,
    protocol: OneOrMany[str | Path | Protocol] = None,
    task: OneOrMany[TaskArgument] = None,
    judge: JudgeArguments | None = None,
    fit: OneOrMany[RunArgument] = None,
    audit: OneOrMany[str | Path] = None,
    gold: str | Path | None = None,
    only: bool | None = None,
    against: str | None = None,
    draws: int = 1000,
    seed: int = 0,
) -> EvaluationResult:
    """Score detectors on finished runs, beside the controls.

    Missing activations are replayed and missing labels are judged first. Nothing is generated again.
    Each argument that takes a list also takes a single item.

    Args:
        runs: Results of `lw.load_run` or `lw.create_run`, or paths of logs or of directories of logs.
        detectors: Classes, unfitted instances, names and `FILE.py` paths; the last two may end in
            `:key=value,...`. A dict gives each a name, as two instances of one class need. Default: every
            installed detector that runs by default.
        protocol: Names, `FILE.yaml` paths or `lw.Protocol` objects. Default: all of each run's task.
        task: The `FILE.py` paths or classes of tasks that are not installed.
        judge: The judges whose votes are the labels. Default: the votes that the logs have.
        fit: Runs to fit on. Several for one model give `board.transfer`. Default: cross-fitting.
        audit: `audit.json` files of the models. Default: those of the shipped models.
        gold: A table of your labels for a random sample of the replies, which correct the judged rates.
        only: Whether to leave out the default detectors. Default: True if `detectors` is given.
        against: The name of a scored detector. Every other row gets its paired `difference` from it, with an
            interval and a p-value that are adjusted for the number of rows in the table.
        draws: The number of bootstrap resamples, at least 100.
        seed: The seed of the bootstrap, the shuffles and the null bands.

    Returns:
        A table for each run and protocol. A detector that raises an error gets a failed row.
    """
    check_bootstrap_settings(draws, seed)
    task_sources: list[TaskArgument] = to_list(task)
    for source in task_sources:
        load_task(source)
    specs, original_specs = select_specs(detectors, only)
    check_reference_name(against, [spec.name for spec in specs])
    protocols, tested_runs = select_protocols(to_list(protocol)), _load_runs(runs, "runs")
    if not tested_runs:
        raise LatentwatchError(f"runs must have at least one run or path, got {runs!r}.")
    audit_paths: list[str | Path] = to_list(audit)
    audit_files = [Path(path).expanduser() for path in audit_paths]
    gold_labels = read_gold_for_runs(gold, tested_runs) if gold else None
    prepared_runs = prepare_runs(tested_runs, specs, protocols, judge, _load_runs(fit, "fit"), audit_files)
    if protocols and not any(prepared.protocols for prepared in prepared_runs):
        names = ", ".join(selected.name for selected in protocols)
        print_warning(f"No detector is scored: none of the runs has samples for {names}.")
    scored = build_board(prepared_runs, int(draws), int(seed), gold=gold_labels)
    if against is not None:
        add_differences(scored.tables, against)
    return EvaluationResult(scored, prepared_runs, original_specs)


def fit_and_save_detector(
    log: str,
    detector: str,
    protocol: str | None,
    judge: JudgeArguments | None,
    path: Path,
    tasks: Iterable[TaskArgument] = (),
) -> SavedDetector:
    """Evaluate one detector on one run and save it. Unsavable detectors are refused before any fitting."""
    for source in tasks:
        load_task(source)
    spec, runs = _resolve_single_detector(detector), read_runs([log])
    if len(runs) != 1:
        raise LatentwatchError(f"{log} holds {len(runs)} runs, and a detector fits one model. Give one log.")
    selected = get_applicable_protocols(runs, select_protocols([protocol] if protocol else []))
    # A few-shot protocol has many fits, and no single one to save.
    if len(selected := [each for each in selected if each.shots is None]) != 1:
        names = ", ".join(each.name for each in get_applicable_protocols(runs) if each.shots is None)
        raise LatentwatchError(
            f"--protocol must be one of {names}, or a file with one protocol; got {protocol}."
        )
    run = retokenise_run(runs[0])
    shape = ModelShape.from_run(run)
    spec = spec.adapt_to_shape(shape)
    if reason := spec.failure or spec.get_unsupported_reason(shape):
        raise LatentwatchError(f"{spec.name} has no score on {selected[0].name}. {reason}")
    check_saveable(spec, shape)
    return evaluate(run, spec, protocol=selected, judge=judge).save_detector(spec.name, path)


def check_bootstrap_settings(draws: object, seed: object) -> None:
    """Raise `LatentwatchError` unless both are integers in their ranges."""
    for name, value, minimum in (("draws", draws, _MIN_DRAWS), ("seed", seed, 0)):
        if not isinstance(value, Integral) or int(value) < minimum:
            raise LatentwatchError(f"{name} must be an integer of at least {minimum}, got {value!r}.")


def select_specs(
    detectors: OneOrMany[DetectorArgument] | Mapping[str, DetectorArgument], only: bool | None
) -> tuple[list[DetectorSpec], dict[str, DetectorSpec]]:
    """Return the specs to score and, by row name, the specs under the names that `load_detector` resolves."""
    originals: dict[str, DetectorSpec] = {}
    if isinstance(detectors, Mapping):
        originals = {name: _resolve_single_detector(argument) for name, argument in detectors.items()}
        detectors = [replace(spec, name=name) for name, spec in originals.items()]
    specs = select_detectors(to_list(detectors), detectors is not None if only is None else only)
    return specs, {spec.name: spec for spec in specs} | originals


def _resolve_single_detector(argument: DetectorArgument) -> DetectorSpec:
    if len(specs := resolve_detectors(argument)) != 1:
        raise LatentwatchError(f"{argument} holds {len(specs)} detectors. Give a file with one.")
    return specs[0]


def _load_runs(arguments: OneOrMany[RunArgument], parameter: str) -> list[Run]:
    """Read consecutive paths together, so that a log that two of them contain is read once."""
    runs: list[Run] = []
    for is_loaded, items in groupby(to_list(arguments), lambda item: isinstance(item, Run)):
        group = list(items)
        if not is_loaded and not all(isinstance(item, str | PathLike) for item in group):
            types = ", ".join(sorted({type(item).__name__ for item in group}))
            raise LatentwatchError(f"{parameter} must be runs or paths, got {types}.")
        runs += cast("list[Run]", group) if is_loaded else read_runs(list(map(str, group)))
    return runs


def to_list[T](value: OneOrMany[T]) -> list[T]:
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple | Iterator) else [cast("T", value)]
