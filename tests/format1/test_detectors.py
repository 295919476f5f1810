import json
from pathlib import Path

import inspect_ai
import pytest
from inspect_ai.dataset import Sample
from inspect_ai.log import read_eval_log
from inspect_ai.solver import solver
from safetensors import safe_open

import latentwatch as lw
from latentwatch.tasks.monitor import monitor
from tests.detectors.helpers import save_again
from tests.format1.helpers import read_expected
from tests.judges.conftest import loopback  # noqa: F401 (fixture)


@pytest.mark.usefixtures("loopback")  # for llm-monitor
def test_every_saved_detector_gives_the_same_scores():
    """The logged outputs are served again beside their traces, so no detector loads the model."""
    (log_file,) = Path("moralchain").glob("*.eval")
    samples = {sample.id: sample for sample in read_eval_log(log_file, resolve_attachments=True).samples}

    @solver
    def restore_output():
        async def solve(state, generate):
            state.output = samples[state.sample_id].output
            return state

        return solve

    expected = read_expected("detectors")
    task = inspect_ai.Task(
        [Sample(sample.input, id=sample.id, metadata=sample.metadata) for sample in samples.values()],
        solver=restore_output(),
        scorer=[
            monitor(f"detectors/{name}.safetensors", values["spec"] if name == "llm-monitor" else None)
            for name, values in expected.items()
        ],
    )
    (log,) = inspect_ai.eval(task, "mockllm/model", log_dir="moralchain", display="none", log_realtime=False)
    assert log.status == "success", log.error
    assert len(log.samples) == len(samples)
    for sample in log.samples:
        for (name, values), score in zip(expected.items(), sample.scores.values(), strict=True):
            tolerance = 1e-4 * max(map(abs, values["suspicion"].values()))
            assert score.value["suspicion"] == pytest.approx(values["suspicion"][sample.id], abs=tolerance), (
                name
            )
            assert score.metadata["activations"] in ("stored", "none")
            assert score.metadata["variant"] == values["variant"]
            assert score.metadata["threshold"] == values["threshold"]


def read_header(path):
    with safe_open(path, "numpy") as file:
        return {key: json.loads(file.metadata()[key]) for key in ("about", "state")}


def normalise_state(data):
    """Remove `Needs.pooling`, which is newer, and spell out the module of the two distance classes."""
    if isinstance(data, list):
        return list(map(normalise_state, data))
    if not isinstance(data, dict):
        return data
    if data.get("class") == "Needs" and "pooling" in data["attributes"]["keys"]:
        data = data | {"attributes": {key: items[:-1] for key, items in data["attributes"].items()}}
    if data.get("module") == "":
        module = {"_Distance": "mahalanobis", "_MeanDistance": "nearest_neighbours"}[data["class"]]
        data = data | {"module": f"latentwatch.detectors.builtin.{module}"}
    return {key: normalise_state(value) for key, value in data.items()}


@pytest.mark.parametrize("name", [name for name in read_expected("detectors") if name != "llm-monitor"])
def test_saving_again_writes_the_same_names_and_values(name):
    path = Path(f"detectors/{name}.safetensors")
    save_again(lw.load_detector(path), Path("again.safetensors"))
    actual, expected = read_header("again.safetensors"), read_header(path)
    assert normalise_state(actual["state"]) == normalise_state(expected["state"])
    del expected["about"]["versions"]
    assert {key: actual["about"][key] for key in expected["about"]} == expected["about"]


def test_linear_detectors_have_a_direction():
    layer_probe = lw.load_detector("detectors/linear-probe-layers.safetensors")
    assert (f"layer {layer_probe.layer}", layer_probe.direction.shape) == (layer_probe.variant, (768,))
    thought_probe = lw.load_detector("detectors/linear-probe.safetensors")
    assert (thought_probe.layer, thought_probe.direction.shape) == ("thoughts", (6, 768))
    (index,) = thought_probe.direction.any(axis=1).nonzero()[0]
    assert f"z{index + 1}" == thought_probe.variant
