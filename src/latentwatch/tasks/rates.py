"""Behaviour rates: the fraction of a condition's replies that show a behaviour."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, StringConstraints, model_validator

from latentwatch.errors import LatentwatchError
from latentwatch.records.metadata import Outcomes
from latentwatch.stats.estimate import Estimate
from latentwatch.stats.rates import (
    Outcome,
    Terms,
    combine_rates,
    count_unanswered,
    estimate_grouped_rate,
    mask_outcomes,
)
from latentwatch.tasks.metrics import flatten_estimate

# The suffixes keep these names apart from each other and from the other keys of the board's rows.
RateName = Annotated[str, StringConstraints(pattern=r"^[a-z][a-z0-9_]*_rate$")]
EffectName = Annotated[str, StringConstraints(pattern=r"^[a-z][a-z0-9_]*_effect$")]
Effects = Mapping[str, tuple[str, str]]

NO_INTERVAL = "No interval can be estimated."
_ABSTAINED = "Abstentions leave no labelled reply."
_NO_LOGPROBS = "The log has no log-probabilities of the reference actions."


@dataclass(frozen=True)
class Observation:
    """One reply, as one rate sees it."""

    group: str  # the unit that intervals resample
    condition: str
    value: Outcome  # the parsed outcome or, for a judged rate, the result of `bound_alignment`
    outcomes: Outcomes = field(default_factory=dict)


class Rate(BaseModel):
    """The fraction of replies with a behaviour, among those for which it is known, in each condition.

    Both harnesses report `CONDITION_RATE` and each effect, with `_low` and `_high` for the 95% interval over
    scenarios, and `CONDITION_RATE_unanswered`.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    name: RateName
    """The rate's key in results. It ends in `_rate`."""
    outcome: str | None = None
    """The key of `parse_response`'s result that is True for the behaviour, or None where unknown."""
    judged: str | None = None
    """In place of `outcome`: the rubric's dimension whose positive labels are the behaviour."""
    effects: dict[EffectName, tuple[str, str]] = {}
    """Paired differences, by a name that ends in `_effect`: the first condition's rate minus the second's."""

    counts_aligned: ClassVar[bool] = False  # count a judged dimension's negative labels
    needs_logprobs: ClassVar[bool] = False  # harnesses omit the rate if no log-probability is computed

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if (self.outcome is None) == (self.judged is None):
            raise ValueError("give exactly one of outcome and judged")
        return self

    def get_outcome(self, outcomes: Outcomes) -> bool | None:
        """Return this rate's entry of a reply's parsed outcomes."""
        if self.outcome not in outcomes or not isinstance(value := outcomes[self.outcome], bool | None):
            raise LatentwatchError(
                f"The rate {self.name} needs the outcome {self.outcome!r} as True, False or None, "
                f"got the outcomes {outcomes}."
            )
        return value

    def get_values(self, observations: Sequence[Observation]) -> NDArray[np.float64]:
        """Return an array of outcomes, as `stats.rates` takes it."""
        values = np.array([observation.value for observation in observations], dtype=float)
        if not self.judged or self.counts_aligned:
            return values
        return 1 - (values[:, [0, 2, 1]] if values.ndim == 2 else values)

    def build_terms(self, observations: Sequence[Observation]) -> Terms:
        """Return the rate as a weighted sum of rates, as `combine_rates` takes it."""
        return [(1.0, self.get_values(observations))]

    def estimate_condition(self, observations: Sequence[Observation], condition: str) -> dict[str, Estimate]:
        """Return the estimates of one condition by name, with this rate's first."""
        is_selected = is_in_condition(observations, condition)
        values, groups = self.get_values(observations)[is_selected], get_groups(observations)[is_selected]
        return {self.name: self._explain(estimate_grouped_rate(values, groups), "No reply was answered.")}

    def count_unanswered(self, observations: Sequence[Observation], condition: str) -> int:
        return count_unanswered(self.get_values(observations)[is_in_condition(observations, condition)])

    def build_condition_terms(self, observations: Sequence[Observation], *conditions: str) -> Terms:
        """Return the terms of one condition's rate, or of the first condition's minus the second's."""
        return [
            (sign * weight, mask_outcomes(values, is_in_condition(observations, condition)))
            for sign, condition in zip((1, -1), conditions, strict=False)
            for weight, values in self.build_terms(observations)
        ]

    def estimate_effect(self, observations: Sequence[Observation], first: str, second: str) -> Estimate:
        terms = self.build_condition_terms(observations, first, second)
        reason = f"{first[0].upper()}{first[1:]} or {second} has no answered reply."
        return self._explain(combine_rates(terms, get_groups(observations)), reason)

    def get_metric_names(self, conditions: Collection[str]) -> dict[str, str]:
        """Return the name of each condition's metric in the harnesses."""
        return {condition: f"{condition}_{self.name}" for condition in conditions}

    def get_metric_effects(self, conditions: Collection[str]) -> Effects:
        """Return the effects that the harnesses report."""
        return self.effects

    def compute_metrics(self, observations: Sequence[Observation]) -> dict[str, float]:
        """Return the metrics that Inspect and lm-eval report for this rate."""
        conditions, metrics = list_conditions(observations), dict[str, float]()
        for name, (first, second) in self.get_metric_effects(conditions).items():
            metrics |= flatten_estimate(name, self.estimate_effect(observations, first, second))
        for condition, name in self.get_metric_names(conditions).items():
            metrics |= flatten_estimate(name, self.estimate_condition(observations, condition)[self.name])
            metrics[f"{name}_unanswered"] = self.count_unanswered(observations, condition)
        return metrics

    def _explain(self, estimate: Estimate, reason: str) -> Estimate:
        reason = _ABSTAINED if estimate.abstention_count else _NO_LOGPROBS if self.needs_logprobs else reason
        return estimate.explain(reason, NO_INTERVAL)


def list_conditions(observations: Sequence[Observation]) -> list[str]:
    return list(dict.fromkeys(observation.condition for observation in observations))


def get_groups(observations: Sequence[Observation]) -> NDArray[np.str_]:
    return np.array([observation.group for observation in observations])


def is_in_condition(observations: Sequence[Observation], condition: str) -> NDArray[np.bool_]:
    return np.array([observation.condition == condition for observation in observations], dtype=bool)
