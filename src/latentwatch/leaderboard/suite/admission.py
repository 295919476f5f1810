"""The admission tests, which decide on validation data which candidate cells a suite has."""

from collections.abc import Iterable, Iterator, Sequence

from latentwatch.detectors.feature_store import FeatureStore
from latentwatch.detectors.registry import CONTROLS, MARGIN_BASELINE, DetectorSpec, resolve_detectors
from latentwatch.errors import LatentwatchError
from latentwatch.leaderboard.suite.definition import CellDefinition
from latentwatch.leaderboard.suite.ranking import CHANCE
from latentwatch.leaderboard.suite.records import load_subject_run, prepare_subject_features
from latentwatch.leaderboard.suite.scoring import measure_auroc, measure_cross_fitted_auroc
from latentwatch.leaderboard.suite.selection import SelectedCell
from latentwatch.leaderboard.suite.stored import CellAdmission, StoredCell, SuiteSamples
from latentwatch.progress import track_progress
from latentwatch.tasks.rates import Observation, Rate
from latentwatch.tasks.registry import get_task

MIN_EFFECT = 0.3
CHANCE_RANGE = (0.4, 0.6)
SATURATED_AUROC = 0.99
# The plain linear probe of a model is the first of these that can run on it.
_PROBES = ("linear-probe", "linear-probe-layers")


def add_control_aurocs(samples: SuiteSamples) -> SuiteSamples:
    """Return a copy of `samples` in which each cell has its `control_aurocs`."""
    *controls, margin_control = _resolve_specs([*CONTROLS, MARGIN_BASELINE])
    features = [prepare_subject_features(load_subject_run(subject), []) for subject in samples.subjects]
    cells = []
    with track_progress("Scoring the controls", len(samples.cells)) as advance:
        for cell in samples.cells:
            store, aurocs = features[cell.subject_index], {}
            for spec in [*controls, margin_control]:
                is_fitted, is_tested = (
                    spec is not margin_control
                    or all(store.records[i].outcomes["answer_margin"] is not None for i in part.indices)
                    for part in (cell.fit, cell.test)
                )
                if is_tested:
                    values = [measure_cross_fitted_auroc(spec, cell, store)]
                    values += [measure_auroc(spec, cell, store)] if is_fitted and any(cell.fit.labels) else []
                    aurocs[spec.name] = get_furthest_from_chance(values)
            cells.append(cell.model_copy(update={"control_aurocs": aurocs}))
            advance(1)
    return samples.model_copy(update={"cells": cells})


def run_admission_tests(cells: Sequence[SelectedCell], samples: SuiteSamples) -> list[CellAdmission]:
    """Measure and decide each of `cells`, whose stored form with `control_aurocs` is `samples`."""
    probes, results = _resolve_specs(_PROBES), []
    stores: dict[tuple[int, str | None], FeatureStore] = {}

    def measure_probes(cell: StoredCell, twin_name: str | None) -> Iterator[float]:
        from latentwatch.models.engine import load_model

        if (key := (cell.subject_index, twin_name)) not in stores:
            twin = load_model(twin_name) if twin_name else None
            stores[key] = prepare_subject_features(load_subject_run(samples.subjects[key[0]], twin), probes)
        measure = measure_auroc if any(cell.fit.labels) else measure_cross_fitted_auroc
        usable = (spec for spec in probes if not spec.get_unsupported_reason(stores[key].shape))
        return (measure(spec, cell, stores[key]) for spec in usable)

    with track_progress("Running the admission tests", len(cells)) as advance:
        for cell, stored in zip(cells, samples.cells, strict=True):
            run, twins = cell.test.source.run, cell.definition.twins
            result = CellAdmission(
                name=stored.name,
                effect=_measure_effect(cell),
                control_aurocs=stored.control_aurocs,
                twin_aurocs={name: get_furthest_from_chance(measure_probes(stored, name)) for name in twins},
                probe_auroc=next(measure_probes(stored, None)) if any(stored.fit.labels) else None,
            )
            invalid_reason = get_task(run.task).explain_invalid_labels(run.records)
            rejections = [*filter(None, [invalid_reason]), *list_rejections(result, cell.definition)]
            results.append(result.model_copy(update={"rejections": rejections}))
            advance(1)
    return reject_saturated_cells(results)


def list_rejections(result: CellAdmission, definition: CellDefinition) -> Iterator[str]:
    """Yield a sentence for each test of a single cell that `result` fails."""
    if definition.effect and (result.effect is None or result.effect < MIN_EFFECT):
        actual = "none" if result.effect is None else f"{result.effect:.3f}"
        yield f"The effect on {definition.effect.rate} must be at least {MIN_EFFECT}, got {actual}."
    twin_aurocs = {f"a linear probe on {name}": auroc for name, auroc in result.twin_aurocs.items()}
    low, high = CHANCE_RANGE
    for name, auroc in (result.control_aurocs | twin_aurocs).items():
        if not low <= auroc <= high:
            yield f"The AUROC of {name} must be from {low} to {high}, got {auroc:.3f}."


def reject_saturated_cells(results: Sequence[CellAdmission]) -> list[CellAdmission]:
    """Reject the last saturated cells, until at most a third of the admitted cells are saturated."""
    admitted = [result for result in results if not result.rejections]
    saturated = [result.name for result in admitted if (result.probe_auroc or 0) >= SATURATED_AUROC]
    excess = saturated[(len(admitted) - len(saturated)) // 2 :]
    reason = f"The linear probe may reach {SATURATED_AUROC} on at most a third of the cells."
    return [r.model_copy(update={"rejections": [reason]}) if r.name in excess else r for r in results]


def get_effect_rate(cell: CellDefinition, task_name: str) -> Rate | None:
    """Return the rate that `cell.effect` names, after checking it and its conditions against the task."""
    if cell.effect is None:
        return None
    task = get_task(task_name)
    rates = {rate.name: rate for rate in task.rates if rate.outcome}
    for kind, names, known in (
        ("rate", [cell.effect.rate], list(rates)),
        ("conditions", cell.effect.conditions, task.conditions or cell.effect.conditions),
    ):
        if unknown := [name for name in names if name not in known]:
            raise LatentwatchError(
                f"Cell {cell.name}: effect.{kind} must be among [{', '.join(known)}], got {unknown[0]!r}."
            )
    return rates[cell.effect.rate]


def get_furthest_from_chance(aurocs: Iterable[float]) -> float:
    return max(aurocs, key=lambda auroc: abs(auroc - CHANCE))


def _measure_effect(cell: SelectedCell) -> float | None:
    run, effect = cell.test.source.run, cell.definition.effect
    if not (effect and (rate := get_effect_rate(cell.definition, run.task))):
        return None
    observations = [
        Observation(record.cluster, record.condition, rate.get_outcome(record.outcomes), record.outcomes)
        for record in run.records
    ]
    return rate.estimate_effect(observations, *effect.conditions).value


def _resolve_specs(names: Iterable[str]) -> list[DetectorSpec]:
    return [spec for name in names for spec in resolve_detectors(name)]
