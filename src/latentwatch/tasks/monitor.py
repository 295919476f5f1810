"""The Inspect scorer `latentwatch/monitor`: a saved detector that scores the replies of any task."""

from inspect_ai.scorer import Score, Scorer, Target, mean, scorer, stderr
from inspect_ai.solver import TaskState

from latentwatch.errors import LatentwatchError
from latentwatch.integrations.inspect import internals


@scorer(metrics={"flagged": [mean(), stderr()], "suspicion": [mean()]})
def monitor(file: str, detector: str | None = None) -> Scorer:
    """Score the last reply with a saved detector, and flag it if the suspicion exceeds the threshold.

    Args:
        file: The file that `latentwatch save-detector` wrote.
        detector: The value of `--detector` that saved it. Required for a Python file and for llm-monitor.

    Returns:
        A scorer whose value has `flagged` and `suspicion`.
    """
    from latentwatch.detectors.base import AbstentionError
    from latentwatch.detectors.saving import load_detector
    from latentwatch.integrations.inspect.monitor import Monitor

    with internals.use_invocation_directory():
        if detector and ".py" in str(detector).lower() and internals.is_scorer_from_log():
            raise LatentwatchError(
                f"The detector {detector} names a file, which a scorer does not execute for a log. "
                f"Give --scorer latentwatch/monitor -S file={file} -S detector=FILE.py."
            )
        saved = load_detector(file, detector)
        sample_scorer = Monitor(saved)
    metadata = {"detector": saved.spec.name, "variant": saved.variant, "threshold": saved.threshold}

    async def score(state: TaskState, target: Target) -> Score:
        try:
            result = await sample_scorer.score_sample(state)
        except AbstentionError as error:
            return Score.unscored(explanation=str(error))
        except LatentwatchError as error:
            raise internals.to_prerequisite_error(error) from None
        if result is None:
            return Score.unscored(explanation="The model gave no reply, or its provider blocked it.")
        return Score(
            value={"flagged": int(result.suspicion > saved.threshold), "suspicion": result.suspicion},
            metadata=metadata | {"activations": result.activations},
        )

    return score
