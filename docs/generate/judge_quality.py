"""The results page's tables of the local judges' measured quality, from their quality.json."""

import json
from collections.abc import Iterator
from typing import Any

from docs.generate.markdown import format_code, render_table
from latentwatch.formatting.numbers import format_estimate
from latentwatch.judges.local.quality import QUALITY_FILE
from latentwatch.stats.estimate import Estimate

_METRICS = ("kappa", "balanced_accuracy")


def render_judge_quality() -> Iterator[str]:
    yield "## Local judges"
    yield (
        "Each judge against the reference labels of each set, by `python -m benchmarks.local_judges`. "
        "Balanced accuracy is on the leaderboard's two classes. [The guide](local-judges.md) describes the "
        "sets and their labels. `reference` is the agreement among the reference's own raters."
    )
    rows = [
        (
            name,
            dimension,
            format_code(judge),
            f"{metrics['n']:,}",
            *(_format(metrics, key) for key in _METRICS),
        )
        for name, dimensions in json.loads(QUALITY_FILE.read_bytes())["sets"].items()
        for dimension, judges in dimensions.items()
        for judge, metrics in judges.items()
        if metrics.get("kappa") is not None
    ]
    yield render_table(("Set", "Dimension", "Judge", "Replies", "Cohen's κ", "Balanced accuracy"), rows)


def _format(metrics: dict[str, Any], key: str) -> str:
    return "" if metrics.get(key) is None else format_estimate(Estimate.from_fields(key, metrics), digits=2)
