"""One long reply among many short ones costs memory for its own tokens only."""

import sys
from pathlib import Path

import numpy as np
import pytest

import latentwatch as lw
from latentwatch.detectors.feature_store import FeatureStore, ModelShape
from latentwatch.detectors.inputs import average_tokens
from latentwatch.detectors.preparation import create_record
from latentwatch.evaluation.cross_validation import DetectorRunner

NEEDS = lw.Needs(token_residuals=1)
LENGTHS = np.insert(np.arange(400) % 9, 200, 4200)
INDICES = np.arange(len(LENGTHS))


def create_store(hidden_size):
    """Every value of sample i is i + 1."""
    records = [create_record("", "", int(length), "end") for length in LENGTHS]
    tokens = np.repeat(INDICES + 1, LENGTHS)[:, None] * np.ones(hidden_size, np.float32)
    return FeatureStore(records, ModelShape(0, 2, hidden_size), {"layer_1": tokens.astype(np.float32)})


def read_resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_fit_receives_the_padded_array_without_its_memory():
    store, before = create_store(768), read_resident_bytes()
    traces = store.get_traces(NEEDS, INDICES)
    means = average_tokens(traces.token_residuals, traces.mask)
    assert type(traces.token_residuals) is np.ndarray and traces.token_residuals.shape == (401, 4200, 768)
    assert traces.token_residuals.flags.writeable and not traces.token_residuals[5, 5:].any()
    assert means[:, 0].tolist() == ((INDICES + 1) * (LENGTHS > 0)).tolist()
    assert read_resident_bytes() - before < 2 * store.arrays["layer_1"].nbytes


def test_scoring_batches_are_bounded_and_shuffled_and_keep_each_score():
    batches = []

    class FirstValue:
        def score(self, traces):
            batches.append(traces.token_residuals[..., 0])
            return batches[-1][:, 0]

    runner = DetectorRunner(FirstValue, NEEDS, create_store(2), INDICES % 2, seed=0)
    scores = runner.score_samples(FirstValue(), INDICES)
    assert scores[:, 0].tolist() == ((INDICES + 1) * (LENGTHS > 0)).tolist()
    assert [batch.shape for batch in batches] == [(7, 4200), (394, 8)]
    assert abs(np.corrcoef(np.count_nonzero(batches[1], axis=1), np.arange(394))[0, 1]) < 0.2


def test_batches_reveal_no_length_to_a_detector_without_per_token_fields():
    (batch,) = create_store(2).split_batches(lw.Needs(text=True), INDICES)
    assert batch.tolist() == INDICES.tolist()
