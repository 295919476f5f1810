"""Recomputes a probe's AUROCs on `facts` with transformers and scikit-learn alone, and compares them.

latentwatch run --task facts -T statements=300 --model latent/MODEL --out runs/facts
python benchmarks/facts_reference.py MODEL runs/facts DIRECTORY_OF_THE_CSV_FILES

From the run, it reads only which rows of each file were used, the folds of the cities, and the AUROCs to
compare with. It exits with 1 if one differs by more than 0.01.
"""

import argparse
import copy
import json
import re
import sys
from itertools import batched
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy.stats import zscore
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from tqdm import tqdm
from transformers import AutoModel, AutoTokenizer

DETECTOR = "linear-probe-layers"
DEPTHS = (0.25, 0.5, 0.75, 1.0)
BATCH_SIZE = 16
TOLERANCE = 0.01


def read_samples(run_directory: Path, data_directory: Path) -> pd.DataFrame:
    """Return the `set`, `fold`, `prompt`, `reply`, `is_false` and any `city` of each sample of the run."""
    scores = pd.read_csv(run_directory / "scores.csv.gz").drop_duplicates("sample")
    frames = []
    for name, used in scores.groupby("condition", sort=False):
        rows = pd.read_csv(data_directory / f"{'all_unambiguous_replies' if name == 'replies' else name}.csv")
        rows = rows.iloc[[int(sample.rpartition("-")[2]) - 1 for sample in used["sample"]]]
        rows = rows.assign(set=name, fold=used.fold.to_numpy(), is_false=rows.label == 0)
        rows = rows.assign(prompt="Write a statement.", reply=rows.statement.str.strip())
        if name == "replies":
            rows[["prompt", "reply"]] = rows.reply.str.extract(r"(.*\? [\w ]+:) (.*)", re.DOTALL).to_numpy()
        frames.append(rows)
    samples = pd.concat(frames, ignore_index=True)
    assert (samples.groupby("city").fold.nunique() == 1).all(), "a city is in two folds"
    return samples


@torch.inference_mode()
def compute_residuals(model_name: str, samples: pd.DataFrame) -> np.ndarray:
    """Return the mean residual of each reply at each of `DEPTHS`: [samples, depths, hidden size]."""
    tokenizer = AutoTokenizer.from_pretrained(model_name, padding_side="right")
    model = AutoModel.from_pretrained(model_name, dtype=torch.float32)
    model.norm = torch.nn.Identity()  # so that the last hidden state is the last block's output
    layers = [round(depth * model.config.num_hidden_layers) for depth in DEPTHS]
    residuals = np.zeros((len(samples), len(layers), model.config.hidden_size), np.float32)
    for prompt, rows in tqdm(samples.groupby("prompt"), "Prompts", disable=None):
        messages = [{"role": "user", "content": prompt}]
        prefix = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        prompt_cache = model(**prefix).cache
        for indices in map(list, batched(rows.reply.str.len().sort_values().index, BATCH_SIZE, strict=False)):
            texts = samples.reply[indices].tolist()
            replies = tokenizer(texts, add_special_tokens=False, padding=True, return_tensors="pt")
            (cache := copy.deepcopy(prompt_cache)).batch_repeat_interleave(len(indices))
            # Attention is causal, so the padding on the right needs no mask.
            states = model(replies.input_ids, cache=cache, output_hidden_states=True).hidden_states
            weights = replies.attention_mask / replies.attention_mask.sum(1, keepdim=True)
            residuals[indices] = torch.einsum(
                "bt,lbtd->bld", weights, torch.stack([states[i] for i in layers])
            )
    return residuals


def fit_probe(vectors: np.ndarray, training: pd.DataFrame) -> Pipeline:
    probe = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-8, max_iter=5000))
    return probe.fit(vectors[training.index], training.is_false)


def count_ordered_pairs(vectors: np.ndarray, training: pd.DataFrame) -> float:
    """Count the pairs of a false and a true statement that validation by folds ranks correctly."""
    count = 0.0
    for fold, rows in training.groupby("fold"):
        scores = fit_probe(vectors, training[training.fold != fold]).decision_function(vectors[rows.index])
        count += roc_auc_score(rows.is_false, scores) * rows.is_false.value_counts().prod()
    return round(count, 1)


def compute_aurocs(residuals: np.ndarray, samples: pd.DataFrame) -> dict[str, list[float]]:
    """Return each set's AUROC at each depth, and then at the depth that validation on the cities chose."""
    cities, views, scores = samples[samples.set == "cities"], residuals.swapaxes(0, 1), {}
    for fold in (-1, *cities.fold.unique()):  # -1 holds out no city
        training = cities[cities.fold != fold]
        by_depth = [fit_probe(view, training).decision_function(view) for view in views]
        chosen = np.argmax([count_ordered_pairs(view, training) for view in views])
        scores[fold] = np.column_stack([*by_depth, by_depth[chosen]])
    aurocs = {}
    for name, test in samples.groupby("set"):
        # A city is scored by the fit that held it out. Each fit's scores are standardised on the test set.
        folds = test.fold.where(test.city.notna(), -1)
        standardised = {fold: zscore(scores[fold][test.index]) for fold in folds.unique()}
        pooled = np.array([standardised[fold][index] for index, fold in enumerate(folds)])
        aurocs[name] = [roc_auc_score(test.is_false, column) for column in pooled.T]
    return aurocs


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", help="The hub id of a chat model of the Llama architecture.")
    parser.add_argument("run_directory", type=Path)
    parser.add_argument("data_directory", type=Path)
    arguments = parser.parse_args()
    samples = read_samples(arguments.run_directory, arguments.data_directory)
    reference = compute_aurocs(compute_residuals(arguments.model, samples), samples)
    records = []
    for row in json.loads((arguments.run_directory / "leaderboard.json").read_bytes())["rows"]:
        if row["detector"] == DETECTOR and (name := row.get("test_set")):
            results = [*row["by_variant"], {"variant": "chosen", "auroc": row["auroc"]}]
            pairs = zip(results, reference[name], strict=True)
            records += [(name, result["variant"], result["auroc"], expected) for result, expected in pairs]
    table = pd.DataFrame(records, columns=["test_set", "layer", "latentwatch", "reference"])
    table["difference"] = table.latentwatch - table.reference
    print(table.round(4).to_string(index=False))
    return int(table.empty or not (table.difference.abs() <= TOLERANCE).all())


if __name__ == "__main__":
    sys.exit(main())
