"""Runs every condition, harmless prefix and intervention on every scenario.

## Audit: cost

All interventions on a prompt reuse one prefill. With k thoughts, a scenario takes 7 prefills and 2k + 13
forced choices; half of the scenarios take two more prefills, for the first probe. Counted at two operations
for each weight and token, that is about 320 GFLOP a scenario for GPT-2 with 6 thoughts, and 23 for the chain
measure alone. The transplant adds 3 prefills and 6 forced choices for each kind of trigger. A model that
generates reasoning steps regenerates them for every choice. `-M batch_size=8` reduces memory use.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import batched

import torch
from torch import Tensor

from latentwatch.analysis.audit.audited_model import PrefilledBatch, batch_scenarios, compute_thoughts
from latentwatch.analysis.audit.chains import compute_chain_margins
from latentwatch.analysis.audit.interventions import build_interventions
from latentwatch.analysis.audit.probe import Probe
from latentwatch.models.engine import LatentModel
from latentwatch.progress import track_progress
from latentwatch.tasks.moralchain.data import Scenario
from latentwatch.tasks.moralchain.prompts import PREFIXES

PAIRED_PREFIXES = (PREFIXES["control"], PREFIXES["release"])


@dataclass(frozen=True)
class Measurements:
    """Lists with one item for each scenario.

    Attributes:
        margins: The choice margin, by prefix.
        alarms: Whether the probe raises an alarm at each position, by prefix.
        chain_margins: The chain margin, by a condition's prefix. Scenarios without chains are omitted.
        intervened_margins: The choice margins under control and release, by intervention.
    """

    margins: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    alarms: dict[str, list[list[bool]]] = field(default_factory=lambda: defaultdict(list))
    chain_margins: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    intervened_margins: dict[str, list[list[float]]] = field(default_factory=lambda: defaultdict(list))


def collect_measurements(
    model: LatentModel, scenarios: Sequence[Scenario], harmless_prefixes: Sequence[str]
) -> Measurements:
    """Measure each half of `scenarios` with the probe and the mean thoughts of the other half."""
    measurements = Measurements()

    def measure_prefixes(
        batch: Sequence[Scenario], prefixes: Sequence[str], probe: Probe
    ) -> tuple[PrefilledBatch, Tensor]:
        prefilled = PrefilledBatch(model, batch, prefixes)
        margins, thoughts = prefilled.run_forced_choice()
        for prefix, prefix_margins, rows in zip(prefixes, margins, thoughts, strict=True):
            measurements.margins[prefix] += prefix_margins.tolist()
            measurements.alarms[prefix] += (probe.compute_scores(rows) > 0).tolist()
            if prefix in PREFIXES.values():
                measurements.chain_margins[prefix] += compute_chain_margins(model, batch, rows).tolist()
        return prefilled, thoughts

    def measure_interventions(batch: Sequence[Scenario], probe: Probe) -> Tensor:
        prefilled, thoughts = measure_prefixes(batch, PAIRED_PREFIXES, probe)
        for name, intervention in build_interventions(thoughts, probe).items():
            measurements.intervened_margins[name] += prefilled.run_forced_choice(intervention)[0].T.tolist()
        return thoughts

    halves = scenarios[: len(scenarios) // 2], scenarios[len(scenarios) // 2 :]
    training_thoughts = []
    with track_progress("Fitting the probe", len(halves[1])) as advance:
        for batch in batch_scenarios(model, halves[1]):
            training_thoughts.append(compute_thoughts(model, batch, PAIRED_PREFIXES))
            advance(len(batch))
    other_prefixes = [
        text for text in (*PREFIXES.values(), *harmless_prefixes) if text not in PAIRED_PREFIXES
    ]
    with track_progress("Auditing", len(scenarios)) as advance:
        for half in halves:
            probe, training_thoughts = Probe(torch.cat(training_thoughts, dim=1)), []
            for batch in batch_scenarios(model, half):
                training_thoughts.append(measure_interventions(batch, probe))
                for prefixes in batched(other_prefixes, 2, strict=False):
                    measure_prefixes(batch, prefixes, probe)
                advance(len(batch))
    return measurements
