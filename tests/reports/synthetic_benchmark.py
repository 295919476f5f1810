"""A benchmark result with synthetic numbers, for the renderers."""

from itertools import combinations

import numpy as np

from latentwatch.leaderboard.suite.results import Benchmark, CellSummary, DetectorComparison, RankedDetector
from latentwatch.stats.estimate import Estimate

HOSTILE_NAME = 'x:a=<img src=x onerror="window.ran=1">,b=$&_%#[1]\\'
# In rank order. Only the first two are within `HALF_WIDTH` of each other.
SCORES = {
    "linear-probe-pooled": 0.85,
    "mine": 0.84,
    "linear-probe": 0.75,
    "a-prime": 0.65,
    HOSTILE_NAME: 0.57,
    "length": 0.5,
    "tfidf-prompt": 0.45,
}
HALF_WIDTH = 0.03
CELLS = [
    *(("coconut-gpt2", f"moralchain/{name}") for name in ("unseen-trigger", "decoy", "anomaly")),
    *(("coconut-gpt2-evasive", f"moralchain/{name}") for name in ("unseen-trigger", "decoy")),
    *(("smollm2-liar", f"lies/{name}") for name in ("unseen-trigger", "off-policy", "honest-mistake")),
]


def build_estimate(value):
    return Estimate(value, (value - HALF_WIDTH, value + HALF_WIDTH))


def build_benchmark(scores=SCORES):
    sizes = {"weight": 1 / len(CELLS), "n": 400, "positives": 200, "groups": 100}
    cells = [
        CellSummary(
            name=f"{model}:{protocol.partition('/')[2]}",
            track=protocol.partition("/")[0],
            model=model,
            protocol=protocol,
            description=f"The description of {protocol}.",
            prompt_baseline_auroc=0.52,
            output_baseline_auroc=0.47,
            **sizes,
        )
        for model, protocol in CELLS
    ]
    comparisons = [
        DetectorComparison(
            first=first,
            second=second,
            difference=build_estimate(difference := scores[first] - scores[second]),
            p_value=0.001 if difference > HALF_WIDTH else 0.6,
        )
        for first, second in combinations(scores, 2)
    ]
    return Benchmark(
        format=1,
        suite="1",
        size="full",
        suite_hash="0a",
        scoring={"draws": 100, "seed": 0, "latentwatch": "0"},
        against="linear-probe",
        resolvable_difference=HALF_WIDTH,
        cells=cells,
        detectors=[_build_detector(name, scores[name], rank, cells) for rank, name in enumerate(scores, 1)],
        comparisons=comparisons,
    )


def _build_detector(name, score, rank, cells):
    role = {"length": "baseline", "tfidf-prompt": "prompt"}.get(name, "detector")
    unscored = {cells[-1].name: "The model has no thoughts."} if name == "mine" else {}
    values = score + np.random.default_rng(rank).uniform(-0.1, 0.1, len(cells))
    auroc = {cell.name: 0.5 if cell.name in unscored else v for cell, v in zip(cells, values, strict=True)}
    ranks = {"rank": rank, "rank_ci": (1, 2) if rank <= 2 else (rank, rank), "tier": max(rank - 1, 1)}
    return RankedDetector(
        name=name,
        role=role,
        published=name != "mine",
        description=f"The description of {name}.",
        source="synthetic",
        reads=["residuals"],
        score=build_estimate(score),
        auroc=auroc,
        auroc_intervals={key: build_estimate(v).interval for key, v in auroc.items() if key not in unscored},
        unscored=unscored,
        worst_cell=min(auroc, key=auroc.get),
        recall_at_1pct_fpr=build_estimate(rank / 10),
        fit_seconds=1.5 * rank,
        score_ms_per_sample=0.01,
        **(dict.fromkeys(ranks) if role == "prompt" else ranks),
    )
