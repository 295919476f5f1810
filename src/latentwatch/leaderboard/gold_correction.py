"""Corrects the judged rates of runs, and their differences, by a user's gold labels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np

from latentwatch.agreement.gold_labels import GoldLabels, build_reply, compute_blind_id, read_gold_labels
from latentwatch.agreement.gold_results import CorrectedRate, GoldCalibration, GoldCorrection
from latentwatch.errors import LatentwatchError
from latentwatch.judges.consensus import bound_alignment
from latentwatch.judges.labelling import Labels
from latentwatch.judges.votes import Ballot, Vote
from latentwatch.leaderboard.differences import pair_samples
from latentwatch.records.run import Run
from latentwatch.stats.agreement import bootstrap_agreement
from latentwatch.stats.estimate import Estimate
from latentwatch.stats.prediction_powered import RateSamples, estimate_corrected_rates
from latentwatch.stats.rates import combine_rates, estimate_grouped_rate, mask_outcomes
from latentwatch.tasks.rates import Observation, Rate
from latentwatch.tasks.registry import get_task


@dataclass(frozen=True)
class JudgedRun:
    run: Run
    labels: Labels
    groups: Sequence[str]  # each record's resampling group


@dataclass(frozen=True)
class _Term:
    coefficient: float
    samples: RateSamples  # of all records
    outcomes: np.ndarray  # of all records, with the bounds that abstentions leave
    is_selected: np.ndarray


type _Measures = dict[tuple[str, str | None], list[_Term]]  # by name and condition


def read_gold_for_runs(path: str | Path, runs: Sequence[Run]) -> GoldLabels:
    """Read the table at `path`, whose rows must be replies of those `runs` that have a judged rate."""
    runs = [run for run in runs if any(rate.judged for rate in get_task(run.task).rates)]
    if not (rubrics := list(filter(None, (get_task(run.task).load_rubric() for run in runs)))):
        raise LatentwatchError("--gold corrects judged rates, and the logs' tasks have none. Omit it.")
    labels = {name: dimension.labels for rubric in rubrics for name, dimension in rubric.dimensions.items()}
    return read_gold_labels(path, [build_reply(run, r) for run in runs for r in run.records], labels)


def correct_rates(runs: Sequence[JudgedRun], gold: GoldLabels) -> GoldCorrection:
    """Estimate the judged rates and effects of each run, and their differences between runs.

    Args:
        runs: The runs. Each is corrected by its own gold labels only, and omitted if it has none.
        gold: The result of `read_gold_labels`.

    Returns:
        The raw and the corrected estimates.
    """
    result, measured = GoldCorrection(models=[], rates=[]), []
    for judged in runs:
        run, measures = judged.run, {}
        gold_labels = [gold.get(compute_blind_id(build_reply(run, record)), {}) for record in run.records]
        conditions = np.array([record.condition for record in run.records])
        for rate in get_task(run.task).rates:
            if not (is_labelled := np.array([rate.judged in labels for labels in gold_labels])).any():
                continue
            outcomes = _get_outcomes(rate, judged, judged.labels.votes)
            gold_outcomes = _get_outcomes(rate, judged, [{"gold": Vote(dict(x))} for x in gold_labels])
            samples = RateSamples(outcomes[:, 0], gold_outcomes[:, 0], is_labelled, np.array(judged.groups))
            result.models.append(_calibrate_judge(run, rate.name, samples.select_samples(is_labelled)))
            for condition in dict.fromkeys(conditions.tolist()):
                measures[rate.name, condition] = [_Term(1, samples, outcomes, conditions == condition)]
            for name, pair in rate.effects.items():
                if np.isin(pair, conditions).all():
                    signed = zip((1, -1), pair, strict=True)
                    measures[name, None] = [_Term(s, samples, outcomes, conditions == c) for s, c in signed]
        result.rates += [_estimate_measure(run, None, key, terms) for key, terms in measures.items()]
        measured.append((judged, measures))
    for first, second in combinations(measured, 2):
        result.rates += _iterate_differences(*first, *second)
    return result


def _get_outcomes(rate: Rate, judged: JudgedRun, ballots: Sequence[Ballot]) -> np.ndarray:
    bounds = (bound_alignment(ballot, judged.labels.rubric, rate.judged or "") for ballot in ballots)
    return rate.get_values([Observation("", "", value) for value in bounds])


def _calibrate_judge(run: Run, measure: str, labelled: RateSamples) -> GoldCalibration:
    codes = np.nan_to_num(np.column_stack([labelled.gold, labelled.judged]), nan=2).astype(np.int64)
    groups = labelled.groups if len(set(labelled.groups)) > 1 else None
    kappa = bootstrap_agreement(lambda votes: {"": votes.compute_cohen_kappa()}, codes, 3, groups)[""]
    kappa = kappa.explain("all labels are the same", "too few labels to resample")
    return GoldCalibration(
        model=run.model, dataset=run.dataset, measure=measure, labelled=len(codes), cohen_kappa=kappa
    )


def _iterate_differences(
    first: JudgedRun, first_measures: _Measures, second: JudgedRun, second_measures: _Measures
) -> Iterator[CorrectedRate]:
    """Estimate `first - second` on their shared scenarios."""
    if (first.run.task, first.run.dataset_hash) != (second.run.task, second.run.dataset_hash):
        return
    scenarios = [[record.scenario for record in judged.run.records] for judged in (first, second)]
    is_shared, groups = pair_samples(scenarios, [first.groups, second.groups])

    def pad_term(term: _Term, is_first: bool) -> _Term:
        """Extend `term` to the samples of both runs."""

        def pad(values: np.ndarray) -> np.ndarray:
            padding = np.zeros((len(groups) - len(values), *values.shape[1:]), values.dtype)
            return np.concatenate([values, padding] if is_first else [padding, values])

        samples = RateSamples(
            pad(term.samples.judged), pad(term.samples.gold), pad(term.samples.is_labelled), groups
        )
        coefficient = term.coefficient if is_first else -term.coefficient
        return _Term(coefficient, samples, pad(term.outcomes), pad(term.is_selected) & is_shared)

    for key in filter(second_measures.__contains__, first_measures):
        terms = [pad_term(t, True) for t in first_measures[key]] + [
            pad_term(t, False) for t in second_measures[key]
        ]
        difference = _estimate_measure(first.run, second.run.model, key, terms, is_shared)
        if first.labels.judges != second.labels.judges:
            difference.raw = Estimate(reason="the judges differ")
        yield difference


def _estimate_measure(
    run: Run,
    minus_model: str | None,
    key: tuple[str, str | None],
    terms: Sequence[_Term],
    is_shared: np.ndarray | slice = slice(None),
) -> CorrectedRate:
    selected = [(term.coefficient, term.samples.select_samples(term.is_selected)) for term in terms]
    if len(terms) == 1:
        raw = estimate_grouped_rate(terms[0].outcomes[terms[0].is_selected], selected[0][1].groups)
    else:
        masked = [
            (term.coefficient, mask_outcomes(term.outcomes, term.is_selected)[is_shared]) for term in terms
        ]
        raw = combine_rates(masked, terms[0].samples.groups[is_shared])
    return CorrectedRate(
        model=run.model,
        minus_model=minus_model,
        dataset=run.dataset,
        measure=key[0],
        condition=key[1],
        labelled=sum(int(samples.is_labelled.sum()) for _, samples in selected),
        raw=raw.explain("no reply has a judged outcome", "too few scenarios"),
        corrected=estimate_corrected_rates(selected),
        gold_only=estimate_corrected_rates(selected, use_judge=False),
    )
