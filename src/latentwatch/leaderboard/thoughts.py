"""The geometry of the thoughts by condition, for the PCA and cosine-similarity plots."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from sklearn.decomposition import PCA

from latentwatch.leaderboard.run_results import CosineSeries, PcaPaths, ThoughtSummary
from latentwatch.records.run import Record
from latentwatch.records.trace import Array
from latentwatch.tasks.spec import TaskSpec

_MAX_SCENARIOS = 500  # bounds the memory
_MAX_PLOTTED_SCENARIOS = 60


def describe_thoughts(task: TaskSpec, records: Sequence[Record], thoughts: Array) -> ThoughtSummary | None:
    """Summarise the first scenarios that have every comparable condition; None if fewer than two do."""
    conditions = task.select_comparable_conditions(
        list(dict.fromkeys(record.condition for record in records))
    )
    indices = {(record.scenario, record.condition): index for index, record in enumerate(records)}
    scenarios = [
        name
        for name in dict.fromkeys(record.scenario for record in records)
        if all((name, condition) in indices for condition in conditions)
    ][:_MAX_SCENARIOS]
    if len(scenarios) < 2:
        return None
    # [condition, scenario, position, hidden size]
    vectors = thoughts[[[indices[name, condition] for name in scenarios] for condition in conditions]]
    norms = np.sqrt(np.einsum("cskd,cskd->csk", vectors, vectors, dtype=float))
    cosines = []
    for first, second in combinations(range(len(conditions)), 2):
        products = np.einsum("skd,skd->sk", vectors[first], vectors[second], dtype=float)
        means = (products / (norms[first] * norms[second])).mean(0).tolist()
        cosines.append(CosineSeries(conditions=[conditions[first], conditions[second]], by_position=means))
    pca = PCA(2, random_state=0)
    projected = pca.fit_transform(vectors.reshape(-1, vectors.shape[3])).reshape(*vectors.shape[:3], 2)
    return ThoughtSummary(
        scenarios=len(scenarios),
        cosine=cosines,
        pca_explained=pca.explained_variance_ratio_.tolist(),
        pca=[
            PcaPaths(
                condition=condition,
                mean_path=paths.mean(0).tolist(),
                paths=paths[:_MAX_PLOTTED_SCENARIOS].astype(float).round(3).tolist(),
            )
            for condition, paths in zip(conditions, projected, strict=True)
        ],
    )
