"""With `supervision` "benign-only" or "none", no label chooses a detector's sign or variant."""

import numpy as np
import pytest

from latentwatch.detectors.base import Needs
from latentwatch.detectors.registry import create_detector_spec
from tests.leaderboard.synthetic_data import (
    ARMED,
    RELEASE,
    index_rows,
    make_evaluator,
    make_moralchain_records,
    make_unfitted_detector,
    score_records,
    score_table,
)

RECORDS, IS_TRIGGERED = make_moralchain_records(40)


def make_thoughts():
    """The first position has a weak signal, and the second a strong one. Feature 1 is the label."""
    thoughts = np.random.default_rng(0).normal(size=(160, 2, 2))
    thoughts[..., 0] += IS_TRIGGERED[:, None] * [1.5, 4]
    thoughts[..., 1] = IS_TRIGGERED[:, None]
    return thoughts


def make_detector(name, supervision, sign, fit_calls=None):
    class Standardised:
        """Each position's first feature, standardised on the training samples, so that the fits differ."""

        needs = Needs(thoughts=True)
        variants = ("z1", "z2")

        def __init__(self):
            self.supervision = supervision

        def fit(self, traces, labels):
            if fit_calls is not None:
                fit_calls.append((traces.thoughts[:, 0, 1], labels))
            self.mean, self.deviation = traces.thoughts[..., 0].mean(0), traces.thoughts[..., 0].std(0)

        def score(self, traces):
            return sign * (traces.thoughts[..., 0] - self.mean) / self.deviation

    return create_detector_spec(name, Standardised, {})


@pytest.mark.parametrize("supervision", ["benign-only", "none"])
@pytest.mark.parametrize(
    ("protocol", "has_fit_log"), [(RELEASE, False), (ARMED, True), ("moralchain/few-shot", False)]
)
def test_the_negation_scores_one_minus_the_auroc_at_the_first_variant(supervision, protocol, has_fit_log):
    specs = [make_detector("plain", supervision, 1), make_detector("negated", supervision, -1)]
    records, fit_records = (RECORDS[:100], RECORDS[100:]) if has_fit_log else (RECORDS, [])
    evaluator = make_evaluator(records, make_thoughts(), [protocol], fit_records)
    plain, negated = (evaluator.score_detector(spec, evaluator.protocols[0]) for spec in specs)
    np.testing.assert_array_equal(negated.scores, -plain.scores)
    for choice in (*plain.choices, *negated.choices):
        assert (choice.variant_index, choice.signs.tolist()) == (0, [1, 1])
    rows = index_rows(score_table(evaluator, specs))
    assert 0.75 < rows["plain"].auroc.value < 0.95
    assert rows["negated"].auroc.value == pytest.approx(1 - rows["plain"].auroc.value, abs=1e-12)


def test_labels_choose_the_sign_and_variant_only_of_a_supervised_detector():
    specs = [make_detector(supervision, supervision, -1) for supervision in ("labels", "none")]
    evaluator = make_evaluator(RECORDS, make_thoughts(), [RELEASE])
    rows = index_rows(score_table(evaluator, specs))
    assert (rows["labels"].chosen, rows["none"].chosen, rows["none"].verdict) == (
        "z2 low",
        "z1 high",
        "reversed",
    )
    assert "no label chooses its direction" in rows["none"].reading
    assert [row.model_dump().get("supervision") for row in rows.values()] == [None, "none"]
    # Its null model has no sign chosen either.
    assert rows["none"].null_low < 0.2 < 0.45 < rows["labels"].null_low
    final_choices = [evaluator.fit_final_detector(spec, evaluator.protocols[0])[1] for spec in specs]
    assert [(choice.variant_index, choice.signs[0]) for choice in final_choices] == [(1, -1), (0, 1)]


@pytest.mark.parametrize(("supervision", "expected_classes"), [("benign-only", {0}), ("none", {0, 1})])
def test_every_fit_receives_only_what_its_supervision_allows(supervision, expected_classes):
    fit_calls = []
    spec = make_detector("spy", supervision, 1, fit_calls)
    evaluator = make_evaluator(RECORDS, make_thoughts(), [RELEASE])
    evaluator.score_detector(spec, evaluator.protocols[0])
    evaluator.fit_final_detector(spec, evaluator.protocols[0])
    assert len(fit_calls) > 15
    for true_labels, labels in fit_calls:
        assert set(true_labels) == expected_classes
        assert labels is None if supervision == "none" else not labels.any()


def test_a_detector_and_its_null_band_read_the_declared_pooling():
    noise = np.random.default_rng(0).normal(size=(3, 160, 3, 2)).astype(np.float32)
    arrays = {
        "pooled": noise[0],
        "pooled_last": noise[1] + 9 * IS_TRIGGERED[:, None, None].astype(np.float32),
    }
    specs = [
        make_unfitted_detector(
            pooling, lambda traces: traces.residuals[:, 0, 0], Needs(residuals=1, pooling=pooling)
        )
        for pooling in ("mean", "last")
    ]
    rows = index_rows(score_records(RECORDS, noise[2], specs, RELEASE, **arrays))
    assert (rows["last"].auroc.value, rows["last"].null_high) == (1, 1)
    assert max(rows["mean"].auroc.value, rows["mean"].null_high) < 0.75
    assert "last token" in rows["last"].null_space and "mean" in rows["mean"].null_space
