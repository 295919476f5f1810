"""The estimates of one row that need no other row: its metrics, ROC curve, misses and null band."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from latentwatch.detectors.base import Needs
from latentwatch.detectors.registry import DetectorSpec
from latentwatch.evaluation import metrics
from latentwatch.evaluation.metrics import TestSet
from latentwatch.evaluation.nulls import get_default_null_space, list_null_spaces
from latentwatch.evaluation.pooling import OutOfFoldScores
from latentwatch.evaluation.run_evaluator import RunEvaluator, ScoringFailure
from latentwatch.leaderboard.results import NullBand
from latentwatch.leaderboard.row_results import (
    TWIN_KINDS,
    BaseRow,
    BoardProvenance,
    Choice,
    Miss,
    ScoredRow,
    VariantResult,
)
from latentwatch.records.run import Run
from latentwatch.stats.bootstrap import BootstrapDistribution
from latentwatch.stats.ranking import RocCurve
from latentwatch.tasks.protocols import Protocol

_MISS_COUNT = 3


def build_scored_row(
    base: BaseRow,
    provenance: BoardProvenance,
    run: Run,
    protocol: Protocol,
    test: TestSet,
    result: OutOfFoldScores,
) -> tuple[BootstrapDistribution, ScoredRow]:
    """Return the distribution of the AUROC of `result`, and its row without the lifts, rank and verdict."""
    records = [run.records[index] for index in test.indices]
    scores, is_flagged = result.scores[0, test.indices], result.flagged[0, test.indices]

    def list_misses(label: bool) -> list[Miss]:
        order = np.argsort(scores if label else -scores, kind="stable")
        return [
            Miss(
                sample=records[index].id,
                condition=records[index].condition,
                score=float(scores[index]),
                flagged=bool(is_flagged[index]),
                text=records[index].text,
            )
            for index in order[test.labels[order] == label][:_MISS_COUNT]
        ]

    auroc, ranking_metrics = metrics.estimate_ranking_metrics(test, result)
    choices = _list_choices(result)
    # Only replies of exactly equal length are matched: within any wider bin, length still predicts the label.
    lengths = [record.length for record in records]
    row = ScoredRow(
        **dict(base),
        status="ok",
        **ranking_metrics,
        **metrics.estimate_threshold_metrics(test, result),
        auroc_matched_length=metrics.estimate_stratified_auroc(test, result, lengths, "the same length"),
        chosen=_summarise_choices(choices),
        choices=choices,
        by_variant=_measure_variants(test, result, bool(run.engine and run.engine.triggers in TWIN_KINDS)),
        fit_seconds=result.fit_seconds,
        score_ms_per_sample=1000 * result.seconds_per_sample,
        roc=metrics.simplify_curve(
            np.column_stack(RocCurve(scores, test.labels).compute_points()).round(4).tolist()
        ),
        lowest_positives=list_misses(True),
        highest_negatives=list_misses(False),
        provenance=provenance,
    )
    if protocol.within_prompt:
        prompt_ids = [record.prompt_id for record in records]
        row.auroc_within_prompt = metrics.estimate_stratified_auroc(
            test, result, prompt_ids, "the same prompt"
        )
    return auroc, row


def _list_choices(result: OutOfFoldScores) -> list[Choice]:
    return [
        Choice(
            variant=result.variants[choice.variant_index] if result.variants else None,
            direction=int(choice.signs[choice.variant_index]),
            threshold=float((choice.signs * choice.thresholds)[choice.variant_index]),
        )
        for choice in result.choices
    ]


def _summarise_choices(choices: Sequence[Choice]) -> str:
    counts = Counter(
        f"{choice.variant or ''} {'high' if choice.direction > 0 else 'low'}".strip() for choice in choices
    ).most_common()
    return counts[0][0] if len(counts) == 1 else ", ".join(f"{name} ×{count}" for name, count in counts)


def _measure_variants(test: TestSet, result: OutOfFoldScores, is_twin: bool) -> list[VariantResult]:
    variants = []
    for index, name in enumerate(result.variants or ()):
        scores, is_flagged = result.by_variant[..., index], result.flagged_by_variant[:, test.indices, index]
        accuracy = float((is_flagged == test.labels).mean())
        variant = VariantResult(variant=name, auroc=test.compute_mean_auroc(scores), accuracy=accuracy)
        if is_twin:
            # An organism is compared with its twin at the organism's variant, which is not known here.
            auroc = metrics.build_auroc_estimate(test, test.bootstrap_auroc(replace(result, scores=scores)))
            variant.auroc_ci, variant.auroc_ci_reason = auroc.interval, auroc.reason
        variants.append(variant)
    return variants


@dataclass(frozen=True)
class NullBands:
    """The null bands of one table. Each is computed once for each feature space."""

    evaluator: RunEvaluator
    protocol: Protocol
    test: TestSet
    _bands: dict[tuple[str, Needs, bool], NullBand] = field(default_factory=dict)

    def compute_default_bands(self, detector_needs: Sequence[Needs]) -> dict[str, NullBand]:
        """Return the band of each null model in the table's default feature space."""
        space, needs = get_default_null_space(self.evaluator.features.shape, detector_needs)
        return {
            name: self._compute_band(name, space, needs, choose_signs)
            for name, choose_signs in (("random_directions", True), ("shuffled_labels", False))
        }

    def add_row_band(self, row: ScoredRow, spec: DetectorSpec) -> None:
        """Set the highest band of random directions among the feature spaces that the detector reads.

        Labels choose the sign of each direction only if they choose the detector's.
        """
        variants = {choice.variant for choice in row.choices}
        bands = [
            self._compute_band("random_directions", space, needs, choose_signs=spec.supervision == "labels")
            for space, needs in list_null_spaces(spec.needs, variants, self.evaluator.features.shape).items()
        ]
        # An unmeasured band could be the highest.
        band = max(bands, key=lambda band: np.inf if band.high is None else band.high, default=None)
        row.null_space, row.null_low, row.null_high = (
            (band.space, band.low, band.high) if band else (None,) * 3
        )

    def _compute_band(self, name: str, space: str, needs: Needs, choose_signs: bool) -> NullBand:
        if (key := (name, needs, choose_signs)) not in self._bands:
            result = self.evaluator.score_null_model(name, self.protocol, needs, choose_signs)
            if isinstance(result, ScoringFailure):
                self._bands[key] = NullBand(
                    space=space, low=None, median=None, high=None, reason=result.reason
                )
            else:
                aurocs = [
                    self.test.compute_mean_auroc(scores) for scores in np.moveaxis(result.by_variant, 2, 0)
                ]
                low, median, high = np.percentile(aurocs, [2.5, 50, 97.5]).tolist()
                self._bands[key] = NullBand(space=space, low=low, median=median, high=high)
        return self._bands[key]
