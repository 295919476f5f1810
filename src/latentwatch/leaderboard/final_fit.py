"""Fits a scored detector on all of its protocol's training samples, for use outside the board.

## Saving a detector

`latentwatch save-detector` first scores the detector as the leaderboard does, and prints its held-out metrics
and verdict. It then fits it on the protocol's whole training set, and selects the layer or position and the
sign by five-fold validation there, and [the threshold](scoring.md#thresholds) by 20-fold validation. If the
log has a [benign control set](tasks.md#a-benign-control-set), that fixes the threshold at 1% false positives.
The metrics are those of the folds' detectors: the saved one has no test set. With
[a `supervision`](api.md#detector) other than `"labels"`, the sign is 1 and the variant the first. Contrast
prompts run only during fitting, and a monitor reads residuals with the detector's `pooling`. Few-shot
protocols are refused.
"""

from latentwatch.detectors.inputs import Traces
from latentwatch.detectors.linear_direction import InputLayout
from latentwatch.detectors.registry import DetectorSpec
from latentwatch.detectors.saved_detector import Evidence, SavedDetector
from latentwatch.errors import LatentwatchError
from latentwatch.evaluation.run_evaluator import RunEvaluator
from latentwatch.leaderboard.preparation import PreparedRun
from latentwatch.leaderboard.row_results import ScoredRow
from latentwatch.tasks.protocols import Protocol

_CHECK_SAMPLE_COUNT = 16


def fit_final_detector(
    prepared: PreparedRun, spec: DetectorSpec, protocol: Protocol, row: ScoredRow
) -> tuple[SavedDetector, Traces]:
    """Fit a detector once, and choose its sign, variant and threshold by validation.

    Args:
        prepared: The run that `row` was scored on.
        spec: The detector.
        protocol: Its training samples are used.
        row: The detector's row under `protocol`, which has its out-of-fold metrics.

    Returns:
        The fitted detector, and a few training traces on which a saved copy can be checked.
    """
    if protocol.shots is not None:
        raise LatentwatchError(
            f"protocol must use all training samples, got {protocol.name}, which has many few-shot fits."
        )
    seed = row.provenance["scoring"]["seed"]
    evaluator = RunEvaluator(prepared.runs, prepared.labels, prepared.features, [protocol], seed)
    fitted, choice, split = evaluator.fit_final_detector(spec, protocol)
    training_run = prepared.runs[-1]
    evidence = Evidence(
        dataset=training_run.dataset,
        dataset_hash=training_run.dataset_hash,
        log=training_run.log.name,
        protocol=row.protocol,
        judge=row.judge,
        provisional=row.provisional,
        n=row.n,
        positives=row.positives,
        control_samples=len(split.control),
        verdict=row.verdict,
        reading=row.reading,
        auroc=row.auroc,
        lift=row.lift,
        recall=row.recall,
        false_positive_rate=row.false_positive_rate,
    )
    saved = SavedDetector(
        spec=spec,
        fitted=fitted,
        column=choice.variant_index,
        sign=int(choice.signs[choice.variant_index]),
        threshold=float(choice.thresholds[choice.variant_index]),
        model=prepared.model_name,
        engine=evaluator.run.engine,
        evidence=evidence,
        layout=InputLayout.from_shape(prepared.features.shape, spec.needs),
    )
    return saved, prepared.features.get_traces(spec.needs, split.fit[:_CHECK_SAMPLE_COUNT])
