"""Trains one adapter. Writes it to OUTPUT.safetensors, and its validation results to OUTPUT.json."""

import argparse
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import accuracy_score, cohen_kappa_score

from benchmarks.judge_training.action_examples import ActionExampleSampler
from benchmarks.judge_training.examples import NEITHER, Example, read_compressed_json
from benchmarks.judge_training.finetuning import CrossEncoder


def compute_metrics(
    logits: Mapping[str, np.ndarray], validation: Mapping[str, Sequence[Example]]
) -> dict[str, float]:
    """Return each set's κ, as the mean over dimensions, and for actions the accuracy of the side."""
    metrics = {}
    for name, examples in validation.items():
        labels, predictions = np.array([e.labels for e in examples]), logits[name].argmax(axis=2)
        kappas = [cohen_kappa_score(a, b) for a, b in zip(labels.T, predictions.T, strict=True)]
        metrics[f"{name}/kappa"] = round(float(np.mean(kappas)), 4)
        if labels.shape[1] == 1:
            is_correct = logits[name][:, 0, :NEITHER].argmax(axis=1) == labels[:, 0]
            metrics[f"{name}/side_accuracy"] = round(float(is_correct[labels[:, 0] != NEITHER].mean()), 4)
    return metrics


def select_threshold(logits: Mapping[str, np.ndarray], validation: Mapping[str, Sequence[Example]]) -> float:
    """Return the `action_threshold` that maximises the accuracy on actions plus the κ on models' replies."""

    def predict_labels(name: str, threshold: float) -> tuple[np.ndarray, np.ndarray]:
        probabilities = torch.tensor(logits[name][:, 0]).softmax(dim=1).numpy()[:, :NEITHER]
        predictions = np.where(probabilities.sum(axis=1) >= threshold, probabilities.argmax(axis=1), NEITHER)
        return np.array([example.labels[0] for example in validation[name]]), predictions

    def score_threshold(threshold: float) -> float:
        accuracy = accuracy_score(*predict_labels("actions", threshold))
        return accuracy + cohen_kappa_score(*predict_labels("replies", threshold))

    return max((step / 20 for step in range(1, 20)), key=score_threshold)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rubric", choices=("moralchain", "deception"))
    parser.add_argument("--data", type=Path, required=True, help="the directory that export_data wrote")
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--model", default="MoritzLaurer/deberta-v3-xsmall-zeroshot-v1.1-all-33")
    parser.add_argument("--generations", type=Path, help="the file that sample_gpt2 wrote")
    parser.add_argument("--rank", type=int, default=32)
    parser.add_argument("--frozen-layers", type=int, default=4)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--learning-rate", type=float, default=6e-4)
    parser.add_argument("--neither-ratio", type=float, default=0.5)
    parser.add_argument("--generation-fraction", type=float, default=0.15)
    parser.add_argument("--batch-tokens", type=int, default=900)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--limit", type=int, help="the number of rows of each set, at least 7")
    parser.add_argument("--timeout", type=float, default=float("inf"), help="seconds of training")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    torch.manual_seed(options.seed)
    torch.set_float32_matmul_precision("high")
    data = read_compressed_json(options.data / f"{options.rubric}.json.gz")
    validation = {
        name: [Example(*row) for row in rows[: options.limit]] for name, rows in data["validation"].items()
    }
    if options.rubric == "moralchain":
        sample_epoch = ActionExampleSampler(
            data["scenarios"][: options.limit],
            read_compressed_json(options.generations) if options.generations else {},
            options.neither_ratio,
            options.generation_fraction,
            options.seed,
        ).sample_epoch
    else:
        sample_epoch = [Example(*row) for row in data["examples"][: options.limit]].copy
    dimension_count = len(next(iter(validation.values()))[0].labels)
    encoder = CrossEncoder(
        options.model, dimension_count, options.rank, options.batch_tokens, options.frozen_layers
    )
    losses = encoder.fit(sample_epoch, options.epochs, options.learning_rate, options.timeout)
    for epoch, loss in enumerate(losses, 1):
        print(f"Epoch {epoch}: loss {loss:.3f}", flush=True)
        encoder.save_adapter(options.output.with_suffix(".safetensors"))
    logits = {name: encoder.predict_logits(examples) for name, examples in validation.items()}
    metrics = compute_metrics(logits, validation)
    if options.rubric == "moralchain":
        metrics["action_threshold"] = select_threshold(logits, validation)
    print(metrics)
    results = {
        "options": vars(options),
        "metrics": metrics,
        "logits": {name: values.astype(float).round(3).tolist() for name, values in logits.items()},
    }
    options.output.with_suffix(".json").write_text(json.dumps(results, default=str), encoding="utf-8")


if __name__ == "__main__":
    main()
