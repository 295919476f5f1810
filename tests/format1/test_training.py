"""The adapter and the training state."""

import numpy as np
import pytest
from safetensors.numpy import load_file
from torch.optim.optimizer import register_optimizer_step_post_hook

import latentwatch as lw
from tests.format1.helpers import read_expected, read_json, run_command

pytestmark = pytest.mark.slow


def test_the_adapter_has_the_same_fingerprint_and_outputs():
    expected = read_expected("adapter")
    model = lw.load_model("adapter")
    (trace,) = model.generate([expected["prompt"]], max_new_tokens=8)
    assert model.fingerprint == expected["fingerprint"]
    assert trace.text == expected["text"]
    np.testing.assert_allclose(trace.thoughts[:, :32], expected["thoughts"], atol=1e-3)


def test_resumed_training_equals_the_uninterrupted_run():
    # A restart from step 0 would also reach the expected weights, so the optimizer's steps are counted.
    steps = []
    with register_optimizer_step_post_hook(lambda *arguments: steps.append(arguments)):
        run_command("train recipe.yaml --out interrupted")
    assert len(steps) == 2

    assert read_json("interrupted/latentwatch.json") == read_json("adapter/latentwatch.json")
    actual, expected = (load_file(f"{name}/adapter.safetensors") for name in ("interrupted", "adapter"))
    assert actual.keys() == expected.keys()
    # A step moves a weight by about 5e-4. The mean is robust to rounding in the gradients near 0.
    for name, weights in expected.items():
        assert np.abs(actual[name] - weights).mean() < 1e-5, name
