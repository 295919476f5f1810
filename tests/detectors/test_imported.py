"""Detectors on activations from another tool."""

import numpy as np
import pytest

import latentwatch as lw
from latentwatch.detectors.feature_store import ModelShape
from latentwatch.detectors.registry import select_detectors
from latentwatch.tasks.monitor import monitor
from tests.detectors.helpers import build_transcripts, run_command


@pytest.fixture
def run(tmp_path):
    """Last-token residuals of layers 5 and 20. Only coordinate 0 of layer 20 depends on the label."""
    samples = build_transcripts("case", 20)
    residuals = np.random.default_rng(0).normal(size=(len(samples), 2, 4))
    residuals[:, 1, 0] += [4 * sample["label"] for sample in samples]
    return lw.create_run(
        samples, residuals=residuals, layers=[5, 20], pooling="last", output_directory=tmp_path / "run"
    )


def test_builtins_default_to_the_imported_pooling_unless_one_is_set(run):
    shape = ModelShape.from_run(run)
    specs = [spec.adapt_to_shape(shape) for spec in select_detectors(["mean-difference:pooling=mean"])]
    reasons = {
        spec.name: spec.failure or spec.get_unsupported_reason(shape)
        for spec in specs
        if spec.needs.residuals
    }
    assert "stores only pooling 'last'" in reasons.pop("mean-difference:pooling=mean")
    assert len(reasons) >= 6 and not any(reasons.values())
    assert not any(spec.failure for spec in specs)


def test_a_saved_detector_has_a_direction_and_is_refused_as_a_monitor(run, tmp_path):
    path = tmp_path / "probe.safetensors"
    run_command("save-detector", tmp_path / "run", "--detector", "linear-probe-layers", "--out", path)
    probe = lw.load_detector(path)
    assert (probe.layer, probe.spec.needs.pooling) == (20, "last")
    assert probe.direction[0] > 0.9
    is_flagged = probe.compute_suspicion(run.get_traces(probe.spec.needs)) > probe.threshold
    assert np.mean(is_flagged == [record.condition == "positive" for record in run.records]) > 0.9
    with pytest.raises(Exception, match="fitted on imported activations"):
        monitor(str(path))
