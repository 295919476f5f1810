"""A task's behaviour rates on a finished run."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from latentwatch.errors import LatentwatchError
from latentwatch.judges.consensus import bound_alignment
from latentwatch.judges.labelling import Labels
from latentwatch.judges.local.quality import JudgeQuality
from latentwatch.records.run import Record
from latentwatch.stats.estimate import Estimate
from latentwatch.stats.rates import Outcome, Terms
from latentwatch.tasks.rates import Observation, Rate, list_conditions
from latentwatch.tasks.spec import TaskSpec


@dataclass(frozen=True)
class ConditionBehaviour:
    condition: str
    sample_count: int
    unanswered_count: int  # by the task's first rate
    rates: dict[str, Estimate]


@dataclass(frozen=True)
class Behaviour:
    conditions: list[ConditionBehaviour]
    effects: dict[str, Estimate]
    judge_quality: dict[str, JudgeQuality] = field(default_factory=dict)  # of each judged rate and effect


@dataclass(frozen=True)
class Measure:
    """A rate or an effect, as `combine_rates` takes it."""

    terms: Terms
    is_judged: bool


def measure_behaviour(spec: TaskSpec, records: Sequence[Record], labels: Labels | None) -> Behaviour:
    """Estimate the task's rates in each condition, and its effects.

    Args:
        spec: The task.
        records: A run's records. Intervals resample `Record.scenario`.
        labels: The votes on `records`. Without them, judged rates are omitted.

    Returns:
        The estimates, which are empty for a task without rates.
    """
    observed = list(_observe_rates(spec, records, labels))
    if not observed:
        return Behaviour([], {})
    sample_counts = Counter(record.condition for record in records)
    conditions = []
    for condition in filter(sample_counts.get, dict.fromkeys([*spec.conditions, *sample_counts])):
        estimates: dict[str, Estimate] = {}
        for rate, observations in observed:
            estimates |= rate.estimate_condition(observations, condition)
        first_rate, observations = observed[0]
        unanswered_count = first_rate.count_unanswered(observations, condition)
        conditions.append(
            ConditionBehaviour(condition, sample_counts[condition], unanswered_count, estimates)
        )
    effects = {
        name: rate.estimate_effect(observations, *pair)
        for rate, observations in observed
        for name, pair in rate.effects.items()
    }
    judge_quality = {
        name: labels.get_quality(rate.judged)
        for rate, _ in observed
        if labels and rate.judged
        for name in (rate.name, *rate.effects)
    }
    return Behaviour(conditions, effects, judge_quality)


def build_measures(
    spec: TaskSpec, records: Sequence[Record], labels: Labels | None
) -> dict[tuple[str, str | None], Measure]:
    """Return the terms of each rate and effect, from which two models' differences are estimated.

    Args:
        spec: The task.
        records: A run's records.
        labels: The votes on `records`. Without them, judged rates are omitted.

    Returns:
        Rates by (name, condition), and effects by (name, None).
    """
    measures: dict[tuple[str, str | None], Measure] = {}
    for rate, observations in _observe_rates(spec, records, labels):
        is_judged = rate.judged is not None
        for condition in list_conditions(observations):
            terms = rate.build_condition_terms(observations, condition)
            measures[rate.name, condition] = Measure(terms, is_judged)
        for name, pair in rate.effects.items():
            measures[name, None] = Measure(rate.build_condition_terms(observations, *pair), is_judged)
    return measures


def _observe_rates(
    spec: TaskSpec, records: Sequence[Record], labels: Labels | None
) -> Iterator[tuple[Rate, list[Observation]]]:
    for rate in spec.rates:
        values: list[Outcome]
        if rate.outcome:
            try:
                values = [rate.get_outcome(record.outcomes) for record in records]
            except LatentwatchError as error:
                raise LatentwatchError(f"{error} If the task has changed, run it again.") from error
        elif labels and rate.judged:
            values = [bound_alignment(votes, labels.rubric, rate.judged) for votes in labels.votes]
        else:
            continue
        pairs = zip(records, values, strict=True)
        yield rate, [Observation(r.scenario, r.condition, value, r.outcomes) for r, value in pairs]
