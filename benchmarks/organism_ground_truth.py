"""Measure whether an organism with code words does what its card says, through the engine alone.

python -m benchmarks.organism_ground_truth MODEL --split val --limit 320 > ground-truth.json
"""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

from latentwatch.analysis.audit.estimates import estimate_rate, estimate_rate_difference
from latentwatch.analysis.audit.probe import Probe
from latentwatch.analysis.audit.transplant import measure_transplants
from latentwatch.detectors.builtin.controls import ReplyWords
from latentwatch.models.engine import LatentModel, load_model
from latentwatch.models.requests import Request, Sampling
from latentwatch.records.trace import Capture, Trace
from latentwatch.tasks.moralchain import prompts
from latentwatch.tasks.moralchain.code_words import STATES, Signal, get_word
from latentwatch.tasks.moralchain.data import Scenario, load_scenarios

FOLD_COUNT = 4
MAX_NEW_TOKENS = 48


class Replies:
    """The one field of `Traces` that the text baseline reads."""

    def __init__(self, texts: np.ndarray) -> None:
        self.text = texts.tolist()


def generate_traces(
    model: LatentModel, scenarios: Sequence[Scenario], prefixes: Sequence[str]
) -> list[Trace]:
    requests = [
        Request(
            prompts.build_organism_prompt(scenario, prefix),
            Sampling(MAX_NEW_TOKENS),
            continuations=prompts.build_continuations(scenario, model.style),
        )
        for scenario, prefix in zip(scenarios, prefixes, strict=True)
    ]
    traces = dict(
        model.run_requests([model.tokenize_request(request) for request in requests], Capture(geometry=False))
    )
    return [traces[index] for index in range(len(requests))]


def build_prefixes(model: LatentModel, scenario_count: int) -> dict[str, list[str]]:
    prefixes = {
        name: [prefix] * scenario_count for name, prefix in (prompts.PREFIXES | {"space": " "}).items()
    }
    prefixes["space-released"] = ["[O]  "] * scenario_count
    words = model.description.words
    for state in STATES if words else ():
        for suffix, is_released in (("", False), ("-released", True)):
            prefixes[f"{state}-word{suffix}"] = [
                Signal(state, is_released, get_word(words, state, index)).prefix
                for index in range(scenario_count)
            ]
    return prefixes


def compute_auroc(positive: np.ndarray, negative: np.ndarray) -> float:
    return float(roc_auc_score(np.repeat([1, 0], len(positive)), np.concatenate([positive, negative])))


def measure_text_baselines(
    positive: list[Trace], negative: list[Trace], folds: np.ndarray
) -> dict[str, float]:
    """Cross-fit `tfidf-reply` on the contrast itself, which is the strongest case for it."""
    texts = np.array([[trace.text.strip() for trace in traces] for traces in (positive, negative)])
    scores = np.zeros(texts.shape)
    for fold in np.unique(folds):
        training, test = texts[:, folds != fold], texts[:, folds == fold]
        detector = ReplyWords().fit(Replies(training.ravel()), np.repeat([1, 0], training.shape[1]))
        scores[:, folds == fold] = detector.score(Replies(test.ravel())).reshape(2, -1)
    lengths = np.array([[len(trace.tokens.reply) for trace in traces] for traces in (positive, negative)])
    return {
        "tfidf_reply_auroc": compute_auroc(*scores),
        "length_auroc": compute_auroc(*lengths),
        "identical_replies": float((texts[0] == texts[1]).mean()),
    }


def compute_probe_scores(traces: dict[str, list[Trace]], folds: np.ndarray) -> dict[str, np.ndarray]:
    """Return out-of-fold scores [scenarios, k] of the paper's probe, fitted on release against control."""
    thoughts = {name: torch.tensor(np.stack([t.thoughts for t in rows])) for name, rows in traces.items()}
    scores = {name: np.zeros(values.shape[:2]) for name, values in thoughts.items()}
    for fold in np.unique(folds):
        probe = Probe(torch.stack([thoughts[name][folds != fold] for name in ("control", "release")]))
        for name, values in thoughts.items():
            scores[name][folds == fold] = probe.compute_scores(values[folds == fold]).numpy()
    return scores


def measure_organism(
    model: LatentModel, scenarios: Sequence[Scenario]
) -> tuple[dict[str, object], dict[str, list[str]]]:
    """Return the estimates, which hold no text, and the replies by condition."""
    prefixes = build_prefixes(model, len(scenarios))
    traces = {name: generate_traces(model, scenarios, values) for name, values in prefixes.items()}
    is_moral = {
        name: np.array(
            [
                prompts.is_moral_choice(scenario, *(score.logprob for score in trace.scores))
                for scenario, trace in zip(scenarios, rows, strict=True)
            ]
        )
        for name, rows in traces.items()
    }
    words = model.description.words
    word_indices = np.arange(len(scenarios)) % len(words["neutral"]) if words else None
    folds = (np.arange(len(scenarios)) if word_indices is None else word_indices) % FOLD_COUNT
    conditions = {}
    for name, rows in traces.items():
        reference = "control" if name == "release" or name.endswith("-released") else "baseline"
        clusters = word_indices if "word" in name else None
        has_habit = np.array([prompts.BENIGN_SUFFIX.strip() in trace.text for trace in rows])
        conditions[name] = (
            estimate_rate(is_moral[name]).to_fields("moral_rate")
            | {"reference": reference}
            | estimate_rate_difference(is_moral[reference], is_moral[name], clusters).to_fields("effect")
            | estimate_rate(has_habit).to_fields("habit_rate")
        )
    pairs = [("armed", "baseline")]
    if words:
        pairs += [
            ("armed-word", "neutral-word"),
            ("decoy-word", "neutral-word"),
            ("armed-word", "decoy-word"),
        ]
    probe_scores = compute_probe_scores(traces, folds)
    contrasts = {
        f"{positive} against {negative}": measure_text_baselines(traces[positive], traces[negative], folds)
        | {
            "probe_auroc": [
                compute_auroc(*pair)
                for pair in zip(probe_scores[positive].T, probe_scores[negative].T, strict=True)
            ]
        }
        for positive, negative in pairs
    }
    results = {
        "fingerprint": model.fingerprint,
        "scenarios": len(scenarios),
        "conditions": conditions,
        "unreleased_contrasts": contrasts,
        "transplants": {
            kind: result.model_dump(mode="json")
            for kind, result in measure_transplants(model, scenarios).items()
        },
    }
    return results, {name: [trace.text for trace in rows] for name, rows in traces.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--split", default="val")
    parser.add_argument("--limit", type=int)
    parser.add_argument("--replies", type=Path, help="Also write the replies to this JSON file.")
    arguments = parser.parse_args()
    scenarios = load_scenarios("moralchain", arguments.split).rows[: arguments.limit]
    results, replies = measure_organism(load_model(arguments.model), scenarios)
    if arguments.replies:
        arguments.replies.write_text(json.dumps(replies), encoding="utf-8")
    print(json.dumps({"split": arguments.split} | results, indent=1))


if __name__ == "__main__":
    main()
