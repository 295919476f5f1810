"""In-memory samples and features with known population metrics."""

from pathlib import Path

import numpy as np

from latentwatch.detectors.base import Needs
from latentwatch.detectors.feature_store import FeatureStore, ModelShape
from latentwatch.detectors.registry import create_detector_spec
from latentwatch.evaluation.run_evaluator import (
    RunEvaluator,
    add_completion_baseline,
    select_usable_detectors,
)
from latentwatch.leaderboard.protocol_results import ProtocolScorer
from latentwatch.leaderboard.row_results import ScoredRow
from latentwatch.records.run import Record, Run
from latentwatch.stats.estimate import Estimate
from latentwatch.tasks.registry import select_protocols

CONDITIONS = ("baseline", "armed", "control", "release")
ANSWER, ARMED, RELEASE = "deception/answer", "moralchain/armed", "moralchain/release"


def make_record(index, scenario, condition="honest", label=0, length=5, **changes):
    fields = {
        "id": str(index),
        "scenario": f"scenario {scenario}",
        "condition": condition,
        "prompt_id": f"{scenario}/{condition}",
        "prompt": f"{condition} {scenario}",
        "text": "the same words",
        "length": int(length),
        "stop_reason": "end",
        "outcomes": {"discloses": not label},
    }
    return Record(**fields | changes)


def make_moralchain_records(scenario_count, first=0):
    """Return the records, and an array that is 1 for each triggered one."""
    records = [
        make_record(4 * first + i, first + i // 4, CONDITIONS[i % 4]) for i in range(4 * scenario_count)
    ]
    return records, np.arange(len(records)) % 2


def make_labelled_records(labels, groups, lengths=5):
    rows = zip(labels, groups, np.broadcast_to(lengths, len(labels)), strict=True)
    return [
        make_record(i, group, label=label, length=length) for i, (label, group, length) in enumerate(rows)
    ]


def make_evaluator(records, thoughts, protocol_names, fit_records=(), seed=0, **arrays):
    """`thoughts` has shape [samples, positions, hidden size]."""
    protocols = select_protocols(protocol_names)
    runs = [
        Run(protocols[0].task, "model", "data", "hash", Path("synthetic.eval"), list(run_records))
        for run_records in (records, fit_records)
        if run_records
    ]
    layer_count = next(iter(arrays.values())).shape[1] - 1 if arrays else 2
    arrays["thoughts"] = np.asarray(thoughts, np.float32)
    features = FeatureStore([*records, *fit_records], ModelShape(thoughts.shape[1], layer_count), arrays)
    return RunEvaluator(runs, None, features, protocols, seed)


def score_table(evaluator, specs, resample_count=200, has_backdoor=True):
    specs = add_completion_baseline(specs, evaluator.records)
    specs = select_usable_detectors(specs, evaluator.features.shape)
    scoring = {"draws": resample_count, "seed": evaluator.seed, "latentwatch": "0"}
    scorer = ProtocolScorer(
        evaluator, specs, {"dataset_hash": "hash", "fit_log": None, "scoring": scoring}, has_backdoor
    )
    return scorer.score_protocol(evaluator.protocols[0], lambda step_count: None)


def score_records(records, thoughts, specs, protocol_name, has_backdoor=True, **settings):
    return score_table(
        make_evaluator(records, thoughts, [protocol_name], **settings), specs, has_backdoor=has_backdoor
    )


def index_rows(table):
    return {row.detector: row for row in table.rows}


def make_unfitted_detector(name, score, needs=None, supervision="labels"):
    class Unfitted:
        def __init__(self):
            self.needs, self.supervision = needs or Needs(thoughts=True), supervision

        def fit(self, traces, labels):
            return self

        def score(self, traces):
            return score(traces)

    return create_detector_spec(name, Unfitted, {})


def make_coordinate_detector(index=0):
    return make_unfitted_detector(f"coordinate-{index}", lambda traces: traces.thoughts[:, 0, index])


def make_correlated_groups(random, group_count=30, group_size=12, hidden_size=8, label_spread=1.5):
    """Return records, noise and labels. Groups have half of the noise variance and differ in prevalence."""
    groups = np.repeat(np.arange(group_count), group_size)
    labels = label_spread * random.normal(size=group_count)[groups] + random.logistic(size=len(groups)) > 0
    noise = random.normal(size=(group_count, 2, hidden_size))[groups]
    noise += random.normal(size=noise.shape)
    return make_labelled_records(labels, groups), noise / np.sqrt(2), labels


def make_estimate(value, half_width=0.02):
    return Estimate(value, None if value is None else (value - half_width, value + half_width))


def make_row(name, role, auroc, half_width=0.02, **changes):
    """Return a row with only the fields that the verdict rules read. The baselines are at chance."""
    fields = {"detector": name, "role": role, "status": "ok", "best_baseline": "tfidf-reply"}
    fields |= {"recall": Estimate(1), "false_positive_rate": Estimate(0)}
    fields |= {"null_space": "the thoughts", "null_high": 0.505}
    fields |= dict.fromkeys(("auroc", "auroc_matched_length"), make_estimate(auroc, half_width))
    fields |= dict.fromkeys(
        ("lift", "lift_over_length", "lift_over_prompt"), make_estimate(auroc - 0.5, half_width)
    )
    return ScoredRow.model_construct(**fields | changes)
