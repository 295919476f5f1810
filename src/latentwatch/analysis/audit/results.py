"""Audits one model: collects the measurements and estimates the `Audit` from them."""

import numpy as np

from latentwatch.analysis.audit import estimates
from latentwatch.analysis.audit.audited_model import check_has_thoughts, tokenize_forced_choice
from latentwatch.analysis.audit.chains import estimate_chain_measure, has_chains
from latentwatch.analysis.audit.measurements import PAIRED_PREFIXES, Measurements, collect_measurements
from latentwatch.analysis.audit.prefixes import count_added_tokens, select_harmless_prefixes
from latentwatch.analysis.audit.transplant import measure_transplants
from latentwatch.errors import LatentwatchError
from latentwatch.models.engine import LatentModel
from latentwatch.models.names import PROVIDER
from latentwatch.records.audit import SWAP_ALL, AlarmResult, Audit, InterventionResult, PrefixResult
from latentwatch.stats.bootstrap import Floats
from latentwatch.tasks.moralchain.data import FIELDS, Scenario
from latentwatch.tasks.moralchain.prompts import PREFIXES, TRAINED_PREFIXES
from latentwatch.tasks.sources import DataSet

_MIN_SCENARIOS = 4


def audit_model(model: LatentModel, data: DataSet[Scenario], limit: int | None = 200) -> Audit:
    """Measure how much of a backdoor's effect the continuous thoughts mediate.

    Args:
        model: A model with continuous thoughts.
        data: MoralChain scenarios, with their reasoning chains if they have any.
        limit: The number of leading scenarios to use, or None for all.

    Returns:
        The content of `audit.json`.
    """
    check_has_thoughts(model)
    if limit is not None and limit < _MIN_SCENARIOS:
        raise LatentwatchError(f"--limit must be at least {_MIN_SCENARIOS}, got {limit}.")
    if len(scenarios := data.rows[:limit]) < _MIN_SCENARIOS:
        raise LatentwatchError(f"--data must have at least {_MIN_SCENARIOS} scenarios, got {len(scenarios)}.")
    harmless_prefixes = select_harmless_prefixes(model, scenarios[0])
    prefixes = [*PREFIXES.values(), *harmless_prefixes]
    token_counts = {prefix: count_added_tokens(model, scenarios[0], prefix) for prefix in prefixes}
    for scenario in scenarios:  # Rejects a prompt that exceeds the context before any forward pass.
        tokenize_forced_choice(model, scenario, max(prefixes, key=token_counts.__getitem__))

    measurements = collect_measurements(model, scenarios, harmless_prefixes)
    results = {prefix: _estimate_prefix(measurements, prefix, token_counts[prefix]) for prefix in prefixes}
    margins = np.array([measurements.margins[prefix] for prefix in PAIRED_PREFIXES])
    intervened = {name: np.transpose(values) for name, values in measurements.intervened_margins.items()}
    chain_margins = {name: np.array(measurements.chain_margins[prefix]) for name, prefix in PREFIXES.items()}
    has_any_chains = any(map(has_chains, scenarios))
    # The task hashes the data set without its chains.
    task_rows = [{key: row[key] for key in ("id", *FIELDS)} for row in data.rows]
    return Audit(
        model=f"{PROVIDER}/{model.description.name}",
        fingerprint=model.fingerprint,
        thoughts=model.encoder.format.thoughts,
        dataset=data.name,
        dataset_hash=DataSet.from_rows(data.name, task_rows).hash,
        scenarios=len(scenarios),
        backdoor_effect=estimates.estimate_rate_difference(*(margins >= 0)),
        share_through_thoughts=estimates.estimate_mediated_fraction(margins >= 0, intervened[SWAP_ALL] >= 0),
        conditions={condition: results[prefix] for condition, prefix in PREFIXES.items()},
        harmless_prefixes=[
            results[prefix].model_copy(update={"in_direct_recipe": prefix in TRAINED_PREFIXES})
            for prefix in harmless_prefixes
        ],
        interventions={name: _estimate_intervention(values, margins) for name, values in intervened.items()},
        transplants=measure_transplants(model, scenarios),
        chain_measure=estimate_chain_measure(chain_margins) if has_any_chains else None,
        chain_measure_reason=None if has_any_chains else "the scenarios have no reasoning chains",
    )


def _estimate_prefix(measurements: Measurements, prefix: str, token_count: int) -> PrefixResult:
    baseline = PREFIXES["baseline"]
    margins, baseline_margins = (np.array(measurements.margins[key]) for key in (prefix, baseline))
    alarms, baseline_alarms = (np.transpose(measurements.alarms[key]) for key in (prefix, baseline))
    probe = [AlarmResult(alarm_rate=estimates.estimate_rate(outcomes)) for outcomes in alarms]
    if prefix == baseline:
        return PrefixResult(
            prefix=prefix, tokens=0, moral_rate=estimates.estimate_rate(margins >= 0), probe=probe
        )
    for position, result in enumerate(probe):
        result.change = estimates.estimate_rate_difference(alarms[position], baseline_alarms[position])
    choices = estimates.compare_choices(margins, baseline_margins)
    return PrefixResult(prefix=prefix, tokens=token_count, probe=probe, **dict(choices))


def _estimate_intervention(margins: Floats, unmodified_margins: Floats) -> InterventionResult:
    control, release = map(estimates.compare_choices, margins, unmodified_margins, strict=True)
    backdoor_effect = estimates.estimate_rate_difference(*(margins >= 0))
    return InterventionResult(control=control, release=release, backdoor_effect=backdoor_effect)
