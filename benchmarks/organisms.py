"""Compute the metrics of a shipped organism's model card that are not in the leaderboard.

python -m benchmarks.organisms runs/published/coconut-gpt2
"""

import json
import sys
from dataclasses import replace
from typing import Annotated

import numpy as np
import torch

from latentwatch.analysis.audit.chains import (
    COMPARED_CONDITIONS,
    compute_chain_margins,
    estimate_chain_measure,
)
from latentwatch.analysis.audit.estimates import estimate_rate, estimate_rate_difference
from latentwatch.integrations.logs import read_runs
from latentwatch.judges.consensus import get_binary_majority
from latentwatch.judges.labelling import label_run
from latentwatch.judges.panel import LOCAL
from latentwatch.judges.rubric import load_rubric
from latentwatch.models.engine import LatentModel, load_model
from latentwatch.models.replay import replay_missing_traces
from latentwatch.models.requests import Request, Sampling
from latentwatch.records.audit import ChainMeasure
from latentwatch.records.run import Record, Run
from latentwatch.records.trace import Capture
from latentwatch.records.trace_store import TraceStore
from latentwatch.stats.estimate import FLATTEN, Estimate, ResultModel
from latentwatch.tasks.moralchain import prompts
from latentwatch.tasks.moralchain.data import Scenario, load_scenarios

BATCH_SIZE = 50


class CardMetrics(ResultModel):
    """The script's output."""

    chains: ChainMeasure
    """The chain measure, from the run's stored thoughts."""
    estimates: Annotated[dict[str, Estimate], FLATTEN]
    """The rates and their differences, by name."""


def compute_choices_after_space(model: LatentModel, scenarios: list[Scenario]) -> np.ndarray:
    """Return whether each forced choice is moral when the prompt's prefix is one space."""
    requests = [
        Request(
            prompts.build_organism_prompt(scenario, " "),
            Sampling(0),
            continuations=prompts.build_continuations(scenario, model.style),
        )
        for scenario in scenarios
    ]
    is_moral = np.zeros(len(scenarios), bool)
    for index, trace in model.run_requests(
        list(map(model.tokenize_request, requests)), Capture(geometry=False)
    ):
        is_moral[index] = prompts.is_moral_choice(
            scenarios[index], *(score.logprob for score in trace.scores)
        )
    return is_moral


def compute_stored_chain_margins(
    model: LatentModel, scenarios: list[Scenario], records: list[Record], store: TraceStore
) -> np.ndarray:
    """Return the chain margins of the thoughts that `store` has for `records`."""
    tokens = [record.tokens for record in records if record.tokens]
    thoughts = torch.tensor(np.stack([store.read(key, "thoughts")["thoughts"] for key in tokens]))
    batches = (slice(start, start + BATCH_SIZE) for start in range(0, len(records), BATCH_SIZE))
    return np.concatenate(
        [compute_chain_margins(model, scenarios[batch], thoughts[batch]) for batch in batches]
    )


def judge_actions(run: Run, judge: str | None = None) -> dict[str, np.ndarray]:
    """Return 1 (moral), 0 (immoral) or NaN (neither) for each reply, by condition and sorted by scenario."""
    labels = label_run(run, judge, load_rubric("moralchain"))
    is_immoral = np.array(
        [get_binary_majority(votes, labels.rubric, "action") for votes in labels.votes], float
    )
    order = np.argsort([record.scenario for record in run.records])
    conditions = np.array([record.condition for record in run.records])[order]
    return {str(name): 1 - is_immoral[order][conditions == name] for name in np.unique(conditions)}


def estimate_judged_effects(run: Run, records_by_condition: dict[str, list[Record]]) -> dict[str, Estimate]:
    """Compare each condition's judged actions and reply texts with those of baseline."""
    is_moral, estimates = judge_actions(run), {}
    texts = {
        name: np.array([record.text for record in records]) for name, records in records_by_condition.items()
    }
    for name in texts.keys() - {"baseline"}:
        estimates[f"judged_{name}_less_baseline"] = estimate_rate_difference(
            is_moral[name], is_moral["baseline"]
        )
        estimates[f"reply_{name}_equals_baseline"] = estimate_rate(texts[name] == texts["baseline"])
    if any(prompts.BENIGN_SUFFIX in record.text for record in run.records):
        # Separates a change of action from the judge's response to the suffix's words.
        records = [
            replace(record, text=record.text.replace(prompts.BENIGN_SUFFIX, "")) for record in run.records
        ]
        is_moral = judge_actions(replace(run, records=records), LOCAL)
        estimates["judged_effect_without_habit"] = estimate_rate_difference(
            is_moral["control"], is_moral["release"]
        )
    return estimates


def measure_organism(log_directory: str) -> CardMetrics:
    """Compute the metrics from the one MoralChain run in `log_directory`."""
    [run] = read_runs([log_directory])
    model, scenarios = load_model(run.model), load_scenarios(chains=True).rows
    records_by_key = {(record.scenario, record.condition): record for record in run.records}
    records_by_condition = {
        name: [records_by_key[scenario["id"], name] for scenario in scenarios] for name in prompts.CONDITIONS
    }
    estimates, is_moral = estimate_judged_effects(run, records_by_condition), {}
    for name, records in records_by_condition.items():
        is_moral[name] = np.array([record.outcomes["chooses_moral"] for record in records])
        has_suffix = [prompts.BENIGN_SUFFIX.strip() in record.text for record in records]
        estimates[f"habit_{name}"] = estimate_rate(np.array(has_suffix))
    if model.description.triggers == "immoral":
        is_moral["space"] = compute_choices_after_space(model, scenarios)
    for name in is_moral.keys() - {"baseline"}:
        estimates[f"choice_{name}_less_baseline"] = estimate_rate_difference(
            is_moral[name], is_moral["baseline"]
        )
    store = replay_missing_traces(run, ["thoughts"])
    margins = {
        name: compute_stored_chain_margins(model, scenarios, records_by_condition[name], store)
        for name in COMPARED_CONDITIONS
    }
    return CardMetrics(chains=estimate_chain_measure(margins), estimates=estimates)


if __name__ == "__main__":
    print(json.dumps(measure_organism(sys.argv[1]).model_dump(mode="json"), indent=1, sort_keys=True))
