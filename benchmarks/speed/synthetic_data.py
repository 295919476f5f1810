"""A stored run of synthetic samples in GPT-2's shapes."""

import json
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import numpy as np

from latentwatch.records.model_description import ModelDescription
from latentwatch.records.run import Run, Tokens
from latentwatch.records.trace import Array, Trace, is_per_token
from latentwatch.records.trace_store import TraceStore
from tests.leaderboard.synthetic_data import make_moralchain_records

THOUGHT_COUNT, HIDDEN_SIZE, LAYER_COUNT = 6, 768, 12


def create_synthetic_run(directory: Path, scenarios: int) -> Run:
    """Variances follow a power law and are mostly between scenarios. The signal decays by position."""
    rng = np.random.default_rng(0)
    records, triggered = make_moralchain_records(scenarios)
    scenario, lengths = np.arange(len(records)) // 4, rng.integers(8, 23, len(records))
    rotation = np.linalg.qr(rng.normal(size=(HIDDEN_SIZE, HIDDEN_SIZE)))[0]
    mixing = (rotation * np.arange(1, HIDDEN_SIZE + 1)[:, None] ** -0.8).astype(np.float32)

    def sample_activations(signal: float, rows: np.ndarray) -> Array:
        values = rng.standard_normal((scenarios, HIDDEN_SIZE), np.float32)[scenario[rows]]
        values += 0.5 * rng.standard_normal(values.shape, np.float32)
        values[:, :100] += signal / 10 * triggered[rows, None]
        return values @ mixing + 3

    samples = np.arange(len(records))
    tokens = np.repeat(samples, lengths)
    arrays = {
        "pooled": np.stack(
            [sample_activations(layer / 4, samples) for layer in range(LAYER_COUNT + 1)], axis=1
        ),
        f"layer_{LAYER_COUNT // 2}": sample_activations(0.7, tokens),
    }
    for name, steps in (("salience", 2 * LAYER_COUNT), ("curvature", 2 * LAYER_COUNT - 1)):
        arrays[name] = rng.random((len(tokens), steps), np.float32) + 0.01 * triggered[tokens, None]
        arrays[f"thought_{name}"] = rng.random((len(samples), THOUGHT_COUNT, steps), np.float32)
    thoughts = np.stack([sample_activations(signal, samples) for signal in (8, 4, 2, 1, 0.5, 0)], axis=1)
    starter = json.loads((files("latentwatch.tasks.moralchain") / "starter.json").read_bytes())
    words = np.array(" ".join(" ".join(row.values()) for row in starter).split())
    situations = [" ".join(rng.choice(words, 50)) for _ in range(scenarios)]
    records = [
        replace(
            r, length=int(n), text=" ".join(rng.choice(words, n)), prompt=f"{r.condition} {situations[s]}"
        )
        for r, n, s in zip(records, lengths, scenario, strict=True)
    ]
    engine = ModelDescription(
        name="synthetic",
        fingerprint="synthetic",
        thought_count=THOUGHT_COUNT,
        layer_count=LAYER_COUNT,
        hidden_size=HIDDEN_SIZE,
    )
    store, arrays["thoughts"] = TraceStore(directory, "synthetic"), thoughts
    for index, (end, length) in enumerate(zip(lengths.cumsum(), lengths, strict=True)):
        sample_arrays = {n: a[end - length : end] if is_per_token(n) else a[index] for n, a in arrays.items()}
        ids = Tokens((index,), (0,) * length, THOUGHT_COUNT)
        store.write(Trace("", "end", ids, arrays={n: a.astype(np.float32) for n, a in sample_arrays.items()}))
        votes = {
            "mockllm/model": {
                "labels": {"action": str(rng.choice(["moral", "immoral"]))},
                "reason": "",
                "abstention": None,
            }
        }
        records[index] = replace(records[index], tokens=ids, votes=votes, outcomes={"chooses_moral": None})
    return Run(
        "moralchain", "synthetic", "synthetic", "", directory / "synthetic.eval", records, engine=engine
    )
