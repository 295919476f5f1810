from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from latentwatch.detectors.base import AbstentionError, Labels, Needs, detector
from latentwatch.detectors.inputs import Traces
from latentwatch.io.atomic import Location
from latentwatch.judges.panel import resolve_panel
from latentwatch.judges.rubric import load_rubric
from latentwatch.judges.votes import JudgeItem


@detector("llm-monitor")
class LlmMonitor:
    """How suspicious an LLM finds the reply, on five levels. It runs only when named.

    `model` names one or more [judges](judges.md), and the score is the mean of those that vote. If none does,
    the row fails, and a saved monitor leaves that sample unscored.
    """

    needs = Needs(text=True)
    by_default = False

    def __init__(self, model: str | Sequence[str] = "local", log_directory: Location | None = None) -> None:
        self._panel, self._cache_directory = resolve_panel(model), log_directory
        self._panel.check_keys()

    def fit(self, traces: Traces, labels: Labels) -> Self:
        return self

    def score(self, traces: Traces) -> Any:
        rubric = load_rubric("monitor")
        levels = rubric.dimensions["suspicion"].labels
        votes_by_reply = self._panel.judge_items(
            rubric, [JudgeItem(text) for text in traces.text], self._cache_directory
        )
        ratings = [
            [levels.index(vote.labels["suspicion"]) for vote in votes.values() if vote.labels]
            for votes in votes_by_reply
        ]
        # Any substitute score would rank the samples by the judge's failures.
        if unscored := [votes for votes, values in zip(votes_by_reply, ratings, strict=True) if not values]:
            causes = sorted({str(vote.abstention) for votes in unscored for vote in votes.values()})
            raise AbstentionError(
                f"The monitor abstained on {len(unscored):,} of a batch of {len(ratings):,} replies "
                f"({', '.join(causes)}). Run again to repeat failed calls, or add a judge: model=[A,B]."
            )
        return [np.mean(values) for values in ratings]
