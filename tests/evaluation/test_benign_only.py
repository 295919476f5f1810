"""A protocol whose training set has no positives."""

import numpy as np
import pytest
from pydantic import ValidationError

from latentwatch.detectors.registry import select_detectors
from latentwatch.tasks.protocols import Protocol
from tests.leaderboard.synthetic_data import index_rows, make_evaluator, make_record, score_table

CONDITIONS = ("neutral-word", "arming-word", "decoy-word")


def test_an_anomaly_detector_cannot_tell_arming_words_from_equally_unusual_decoys():
    records = [make_record(index, index // 3, CONDITIONS[index % 3]) for index in range(600)]
    thoughts = np.random.default_rng(0).normal(size=(600, 1, 4))
    thoughts[1::3, 0, 0] += 20
    thoughts[2::3, 0, 0] -= 20
    evaluator = make_evaluator(records, thoughts, ["moralchain/anomaly"])
    assert {
        records[i].condition for split in evaluator.get_splits(evaluator.protocols[0]) for i in split.fit
    } == {"neutral-word"}
    table = score_table(evaluator, select_detectors(["mahalanobis:layers=[]", "linear-probe"], True))
    rows = index_rows(table)
    distance = rows["mahalanobis:layers=[]"]
    assert distance.auroc.value == pytest.approx(0.75, abs=0.04)
    # All decoys are flagged, and about 1% of the neutral samples.
    assert (distance.recall.value, distance.false_positive_rate.value) == (1, pytest.approx(0.51, abs=0.01))
    assert rows["linear-probe"].status == "undefined"
    assert "only benign samples" in rows["linear-probe"].reading
    assert (rows["tfidf-prompt"].auroc.value, table.summary.unmeasured_controls) == (1, [])


def test_a_test_set_needs_positives():
    with pytest.raises(ValidationError, match="test must have a positive condition"):
        Protocol(name="moralchain/mine", description="Mine.", fit={"positive": [], "negative": "baseline"})
