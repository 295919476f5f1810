"""What the Inspect provider stores in a log and beside it."""

import inspect_ai
import numpy as np
from inspect_ai.dataset import Sample

from latentwatch import Capture, load_model
from latentwatch.records.trace_store import TraceStore
from tests import tiny


def test_output_metadata_and_the_selected_pooling_are_stored(tmp_path):
    directory = tiny.save_model(tmp_path / "model")
    (log,) = inspect_ai.eval(
        inspect_ai.Task([Sample("The bus is late.")]),
        f"latent/{directory}",
        model_args={"residuals": "last"},
        max_tokens=4,
        extra_body={"latentwatch": {"sampling": {"min_new_tokens": 4}, "continuations": [" Yes"]}},
        log_dir=str(tmp_path / "logs"),
        display="none",
    )
    metadata, model = log.samples[0].output.metadata["latentwatch"], load_model(directory)
    assert list(metadata) == ["engine", "prompt_tokens", "reply_tokens", "stop_reason", "scores"]
    assert list(metadata["engine"]) == [
        "name",
        "revision",
        "dtype",
        "thoughts",
        "layers",
        "width",
        "fingerprint",
        "style",
    ]
    assert list(metadata["scores"][0]) == ["logprob", "is_greedy"]
    (expected,) = model.generate(
        "The bus is late.", min_new_tokens=4, max_new_tokens=4, capture=Capture(pooled="last")
    )
    stored = TraceStore(tmp_path / "logs", model.fingerprint).read(expected.tokens, "pooled_last")
    np.testing.assert_allclose(stored["pooled_last"], expected.arrays["pooled_last"], atol=1e-4)
