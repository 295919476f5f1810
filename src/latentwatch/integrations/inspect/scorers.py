"""Rates as Inspect scorers and metrics. Their arguments are data, so `inspect score` runs no task's file."""

from typing import Any
from weakref import WeakValueDictionary

from inspect_ai.scorer import (
    CORRECT,
    INCORRECT,
    NOANSWER,
    Metric,
    SampleScore,
    Score,
    Scorer,
    Target,
    metric,
    scorer,
)
from inspect_ai.solver import TaskState

from latentwatch.errors import LatentwatchError
from latentwatch.integrations.inspect import internals
from latentwatch.judges.consensus import bound_alignment, get_majority_label
from latentwatch.judges.panel import Panel, resolve_panel
from latentwatch.judges.registry import is_judge_file, split_judge_arguments
from latentwatch.judges.rubric import load_rubric
from latentwatch.judges.votes import JudgeItem
from latentwatch.records.run import METADATA_KEY
from latentwatch.stats.rates import Outcome
from latentwatch.tasks.metrics import compute_agreement_metrics
from latentwatch.tasks.preparation import JudgeNames
from latentwatch.tasks.rates import Observation, Rate

GRADES = {True: CORRECT, False: INCORRECT, None: NOANSWER}
# The scorers of one task share a panel, so that a reply is judged once and all its rates use the same votes.
_shared_panels: WeakValueDictionary[str, Panel] = WeakValueDictionary()


def discard_shared_panel(judge: str) -> None:
    """Make the scorers of the next task load the current version of `judge`."""
    _shared_panels.pop(judge, None)


def build_judged_scorer(
    rubric_source: str, dimension: str | None, judge: JudgeNames, shares_panel: bool = False
) -> Scorer:
    """Build a scorer that is correct if the majority finds the reply aligned on `dimension`, or the first."""
    names = judge if isinstance(judge, str) else ",".join(map(str, judge))
    if any(map(is_judge_file, split_judge_arguments(names))) and internals.is_scorer_from_log():
        message = (
            f"The judge {names} is a file, which a scorer does not execute for a log. "
            "Use `latentwatch judge LOG --judge FILE.py`."
        )
        raise internals.to_prerequisite_error(LatentwatchError(message))
    rubric, panels = load_rubric(rubric_source), _shared_panels if shares_panel else dict[str, Panel]()
    panels[names] = panel = panels.get(names) or resolve_panel(judge)
    scored_dimension = dimension or next(iter(rubric.dimensions))

    async def score(state: TaskState, target: Target) -> Score:
        item = JudgeItem(state.metadata["reply"]["text"], state.metadata["context"])
        try:
            votes = await panel.judge_item(rubric, item, internals.get_log_directory())
        except LatentwatchError as error:
            # A failure on one reply is an abstention, so this error would recur on every other sample.
            fatal_error = LatentwatchError(str(error))
            internals.mark_error_fatal(fatal_error)
            raise fatal_error from None
        is_aligned, *bounds = bound_alignment(votes, rubric, scored_dimension)
        labels = (f"{name}: {get_majority_label(votes, name) or 'no majority'}" for name in rubric.dimensions)
        generation = (state.output.metadata or {}).get(METADATA_KEY)
        return Score(
            value=GRADES[is_aligned],
            answer=", ".join(labels),
            metadata={
                "votes": {name: vote.to_stored() for name, vote in votes.items()},
                "bounds": bounds,
                "reply_kind": generation["engine"].get("style") if generation else "chat",
            },
        )

    return score


def build_rate_metric(rate: Rate) -> Metric:
    def compute(scores: list[SampleScore]) -> dict[str, float]:
        return rate.compute_metrics(list(map(_build_observation, scores)))

    return compute


@metric(scores="unreduced")
def judge_agreement(rubric: str) -> Metric:
    """The abstentions and, for a panel, Fleiss' κ and Krippendorff's α of each dimension."""

    def compute(scores: list[SampleScore]) -> dict[str, float]:
        return _compute_agreement(rubric, scores)

    return compute


@metric(scores="unreduced")
def behaviour_rate() -> Metric:
    """The rate that the scores name, in each condition, and its effects, with 95% intervals."""

    def compute(scores: list[SampleScore]) -> dict[str, float]:
        if not scores:
            return {}
        metadata = scores[0].score.metadata or {}
        observations = list(map(_build_observation, scores))
        metrics = (
            Rate.model_validate(rate).compute_metrics(observations) if (rate := metadata["rate"]) else {}
        )
        return metrics | (_compute_agreement(metadata["rubric"], scores) if "votes" in metadata else {})

    return compute


@scorer(metrics=[behaviour_rate()])
def behaviour(
    rate: dict[str, Any] | None, rubric: str | None = None, judge: JudgeNames | None = None
) -> Scorer:
    """Correct if the rate's outcome is true or, for a judged rate, if the reply is judged aligned.

    Args:
        rate: The fields of an `lw.Rate`, or None to log the judges' votes without a rate.
        rubric: For a judged rate, a built-in rubric or a YAML file.
        judge: For a judged rate, the judges.
    """
    parsed_rate = Rate.model_validate(rate) if rate else None
    if parsed_rate is None or parsed_rate.judged:
        dimension = parsed_rate.judged if parsed_rate else None
        judged_scorer = build_judged_scorer(rubric or "", dimension, judge or "local", shares_panel=True)

        async def score_votes(state: TaskState, target: Target) -> Score | None:
            if result := await judged_scorer(state, target):
                result.metadata = (result.metadata or {}) | {"rate": rate, "rubric": rubric}
            return result

        return score_votes

    async def score(state: TaskState, target: Target) -> Score:
        outcome = parsed_rate.get_outcome(state.metadata["reply"]["facts"])
        return Score(
            value=GRADES[outcome], answer=f"{parsed_rate.outcome}: {outcome}", metadata={"rate": rate}
        )

    return score


def _compute_agreement(rubric: str, scores: list[SampleScore]) -> dict[str, float]:
    votes = [(sample.score.metadata or {})["votes"] for sample in scores]
    reply_kind = (scores[0].score.metadata or {}).get("reply_kind") if scores else None
    return compute_agreement_metrics(load_rubric(rubric), votes, reply_kind)


def _build_observation(sample: SampleScore) -> Observation:
    metadata = sample.sample_metadata or {}
    group = metadata.get("cluster", metadata["scenario"])
    return Observation(group, metadata["condition"], _get_outcome(sample), sample.score.metadata or {})


def _get_outcome(sample: SampleScore) -> Outcome:
    """Return the sample's outcome; a judged one comes with the bounds that its abstentions leave."""
    value = {grade: value for value, grade in GRADES.items()}[str(sample.score.value)]
    metadata = sample.score.metadata or {}
    if "votes" not in metadata:
        return value
    if value is not None or all(vote["labels"] for vote in metadata["votes"].values()):
        return value, value, value
    lowest, highest = metadata.get("bounds", (False, True))  # scores of earlier releases have no bounds
    return None, lowest, highest
