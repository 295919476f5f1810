"""The measured quality of the local judges, and the rule that withholds a judged rate from headlines."""

import json
from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import TypedDict

from pydantic import BaseModel

from latentwatch.io.versions import check_format
from latentwatch.judges.local.judge import get_default_local_judge
from latentwatch.judges.model_ids import LOCAL
from latentwatch.judges.panel import format_panel_name, is_local

QUALITY_FILE = Path(__file__).parent / "quality.json"
QUALITY_FORMAT = 1
MIN_HEADLINE_KAPPA = 0.4
# By a model's prompt style, the source of its replies.
REPLY_KINDS = {"organism": "an organism", "chat": "a small chat model", "base": "a base model"}


class JudgeMetrics(TypedDict):
    """The metrics that this module uses, of one judge or of the `reference` labels in one dimension."""

    n: int
    kappa: float | None
    kappa_ci: list[float] | None
    length_auroc: float | None


class JudgeQuality(BaseModel):
    """How far a judged rate can be trusted."""

    kappa: float | None = None
    """Cohen's κ of the judge with reference labels on replies of `reply_kind`; None if not measured."""
    kappa_ci: list[float] | None = None
    """The 95% interval of `kappa`."""
    reply_kind: str | None = None
    """The source of the replies on which `kappa` was measured: "organism", "chat" or "base"."""
    withheld: bool
    """Whether the rate is left out of headlines."""
    note: str
    """The same as a sentence."""

    @property
    def label(self) -> str:
        """A few words to show beside the rate."""
        return "judge κ not measured" if self.kappa is None else f"judge κ {self.kappa:.2f}"


def get_judge_quality(
    judge_names: Collection[str], rubric_name: str, dimension: str, reply_kind: str | None
) -> JudgeQuality:
    """Apply the rule: a rate is withheld if κ is under `MIN_HEADLINE_KAPPA`, or unknown for local judges.

    Args:
        judge_names: The full names of the judges whose majority gives the labels.
        rubric_name: The rubric under which they voted.
        dimension: The dimension that the rate counts.
        reply_kind: A key of `REPLY_KINDS`, or None if it is unknown, which selects the lowest κ of any kind.

    Returns:
        The measured quality, and the decision.
    """
    name = format_panel_name(judge_names)
    measured = [
        (kappa, kind, metrics)
        for kind in ([reply_kind] if reply_kind else REPLY_KINDS)
        if (metrics := _get_metrics(rubric_name, kind).get(dimension, {}).get(name))
        and (kappa := metrics["kappa"]) is not None
    ]
    if not measured:
        # A small local model that nobody has measured cannot be assumed to reach the threshold.
        local_count = sum(map(is_local, judge_names))
        note = f"The κ of {name} on such replies is not measured."
        return JudgeQuality(withheld=2 * local_count > len(judge_names), note=note)
    kappa, kind, metrics = min(measured)
    is_low = kappa < MIN_HEADLINE_KAPPA
    return JudgeQuality(
        kappa=kappa,
        kappa_ci=metrics["kappa_ci"],
        reply_kind=kind,
        withheld=is_low,
        note=f"On {metrics['n']} replies of {REPLY_KINDS[kind]}, {name} has κ {kappa:.2f}"
        + (f", which is under {MIN_HEADLINE_KAPPA}." if is_low else "."),
    )


def format_quality_note(judge_names: Collection[str], rubric_name: str) -> str:
    """Describe the local judges of `judge_names` on each kind of reply. Empty if none is local."""
    names = {get_default_local_judge(rubric_name) if name == LOCAL else name for name in judge_names}
    panel_name = format_panel_name(names)
    is_measured = any(
        panel_name in row for kind in REPLY_KINDS for row in _get_metrics(rubric_name, kind).values()
    )
    described = [panel_name] if is_measured else sorted(filter(is_local, names))
    return " ".join(_describe_judge(name, rubric_name) for name in described)


def _describe_judge(name: str, rubric_name: str) -> str:
    parts, dimensions = [], ""
    for kind, source in REPLY_KINDS.items():
        metrics = _get_metrics(rubric_name, kind)
        if rows := [by_judge[name] for by_judge in metrics.values() if name in by_judge]:
            dimensions = " and ".join(metrics).replace("_", " ")
            kappas, aurocs = (
                " and ".join("undefined" if value is None else f"{value:.2f}" for value in values)
                for values in ([row["kappa"] for row in rows], [row["length_auroc"] for row in rows])
            )
            parts.append(f"{kappas} on {rows[0]['n']} replies of {source} (length AUROC {aurocs})")
    if not parts:
        return f"The quality of {name} on the rubric {rubric_name} is not measured."
    return f"Against model labels of {dimensions}, {name} has κ {'; '.join(parts)}."


def _get_metrics(rubric_name: str, reply_kind: str) -> dict[str, dict[str, JudgeMetrics]]:
    """Return the metrics by dimension, then by judge."""
    return _load_measurements().get(f"{rubric_name}/{reply_kind}", {})


@cache
def _load_measurements() -> dict[str, dict[str, dict[str, JudgeMetrics]]]:
    stored = json.loads(QUALITY_FILE.read_text(encoding="utf-8"))
    check_format(stored["format"], QUALITY_FORMAT, QUALITY_FILE)
    return stored["sets"]
