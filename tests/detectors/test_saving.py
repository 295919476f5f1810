import json
from dataclasses import replace
from pkgutil import resolve_name

import inspect_ai
import numpy as np
import pytest
import safetensors.numpy
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput
from inspect_ai.solver import solver
from safetensors import safe_open

from latentwatch.detectors.base import Needs, compute_scores
from latentwatch.detectors.builtin.linear_probe import LayerProbe
from latentwatch.detectors.builtin.views import Projection
from latentwatch.detectors.feature_store import ModelShape
from latentwatch.detectors.registry import resolve_detectors
from latentwatch.detectors.saving import check_saveable, load_detector, save_detector
from latentwatch.detectors.state import StateCodec
from latentwatch.detectors.stored_names import PACKAGE, STORED_CLASSES, get_stored_class
from latentwatch.errors import LatentwatchError
from latentwatch.tasks.monitor import monitor
from tests.detectors.helpers import BUILTIN_NAMES, OFFLINE_NAMES, fit_and_save, write_plugin_file
from tests.judges.loopback import Loopback

CLASS_SOURCE = """
import latentwatch as lw

@lw.detector("custom")
class Custom:
    needs = lw.Needs(thoughts=True)

    def fit(self, traces, labels):
        centre = traces.thoughts[labels == 1, 0].mean(0)
        self.learned = {}

    def score(self, traces):
        return traces.thoughts[:, 0] @ {}
"""
ESTIMATOR_SOURCE = """
import latentwatch as lw
from sklearn import linear_model, pipeline, preprocessing, tree

Custom = lw.from_sklearn("custom", {}, lw.Needs(residuals=(0.5,)))
"""


@pytest.mark.parametrize("spec", [*OFFLINE_NAMES, "mahalanobis:shrinkage=0.5,layers=[1,2]"])
def test_each_built_in_gives_the_same_scores_after_loading(spec, tmp_path):
    saved, traces = fit_and_save(spec, tmp_path / "saved")
    loaded = load_detector(tmp_path / "saved")
    scores = compute_scores(saved.fitted, traces)
    assert np.ptp(scores) > 0
    np.testing.assert_array_equal(compute_scores(loaded.fitted, traces), scores)
    np.testing.assert_array_equal(loaded.compute_suspicion(traces), -scores[:, -1])
    assert replace(loaded, fitted=saved.fitted) == saved


def test_llm_monitor_loads_only_on_request(tmp_path, monkeypatch):
    with Loopback() as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        saved, traces = fit_and_save("llm-monitor:model=gpt-4o", tmp_path / "saved")
        with pytest.raises(LatentwatchError, match="runs only when you name it"):
            load_detector(tmp_path / "saved")
        loaded = load_detector(tmp_path / "saved", "llm-monitor:model=gpt-4o")
        np.testing.assert_array_equal(loaded.compute_suspicion(traces), saved.compute_suspicion(traces))


@pytest.mark.parametrize(
    "source",
    [
        CLASS_SOURCE.format("{(1, 2): [centre]}", "self.learned[1, 2][0]"),
        ESTIMATOR_SOURCE.format(
            "pipeline.make_pipeline(preprocessing.StandardScaler(), linear_model.Ridge())"
        ),
    ],
)
def test_a_plugin_file_loads_only_on_request_and_if_unchanged(source, tmp_path):
    saved, traces = fit_and_save(write_plugin_file(tmp_path, source), tmp_path / "saved")
    with pytest.raises(LatentwatchError, match="runs only when you name it"):
        load_detector(tmp_path / "saved")
    (moved := tmp_path / "moved").mkdir()
    loaded = load_detector(tmp_path / "saved", write_plugin_file(moved, source))
    np.testing.assert_array_equal(loaded.compute_suspicion(traces), saved.compute_suspicion(traces))
    with pytest.raises(LatentwatchError, match="Name that detector, or save it again"):
        load_detector(tmp_path / "saved", write_plugin_file(moved, f"{source}# changed"))


def test_a_saved_instance_keeps_its_needs(tmp_path):
    saved, traces = fit_and_save(LayerProbe(layers=[3]), tmp_path / "saved")
    loaded = load_detector(tmp_path / "saved")
    assert loaded.spec.needs == Needs(residuals=3)
    np.testing.assert_array_equal(loaded.compute_suspicion(traces), saved.compute_suspicion(traces))


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (CLASS_SOURCE.format("lambda: centre", "self.learned()"), "attribute learned holds a function"),
        (ESTIMATOR_SOURCE.format("tree.DecisionTreeClassifier()"), "attribute estimator holds a Tree"),
    ],
)
def test_unsupported_state_is_refused_in_advance_and_never_written(source, cause, tmp_path):
    path = write_plugin_file(tmp_path, source)
    with pytest.raises(LatentwatchError, match=cause):
        check_saveable(resolve_detectors(path)[0], ModelShape(2, 4, 8))
    with pytest.raises(LatentwatchError, match=cause):
        fit_and_save(path, tmp_path / "saved")
    assert not (tmp_path / "saved").exists()


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("fractions", "Fraction"),
        ("latentwatch.detectors.saving", "Path"),
        ("latentwatch.detectors.feature_store", "FeatureStore"),
        ("sklearn.utils", "Bunch"),
    ],
)
def test_decoding_refuses_other_classes(module, name):
    with pytest.raises(ValueError, match="not a class that a saved detector may contain"):
        StateCodec("home", {}).decode(
            {"module": module, "class": name, "attributes": {"keys": [], "values": []}}
        )


def test_every_builtin_has_stored_names_and_every_listed_class_exists():
    assert all(get_stored_class(resolve_detectors(name)[0].factory) for name in BUILTIN_NAMES)
    assert all(isinstance(resolve_name(PACKAGE + path), type) for path in STORED_CLASSES)


def test_a_renamed_builtin_attribute_or_class_cannot_be_saved():
    codec, projection = StateCodec("home", {}), Projection(np.ones(2))
    vars(projection)["intercept"] = vars(projection).pop("offset")
    with pytest.raises(LatentwatchError, match=r"Projection\.intercept has no stored name"):
        codec.encode(projection)
    renamed_class = type("LinearMap", (), {"__module__": Projection.__module__})
    with pytest.raises(LatentwatchError, match="cannot be saved"):
        codec.encode(renamed_class())


def test_damaged_foreign_and_newer_files_are_refused(tmp_path):
    path = tmp_path / "saved"
    fit_and_save("linear-probe", path)
    original = path.read_bytes()
    with safe_open(path, "numpy") as file:
        header = file.metadata()
    assert json.loads(header["about"])["variant"] == "z6"
    for content, message in [
        (original[:-9], "damaged"),
        (original[:-1] + bytes([original[-1] ^ 1]), "checksum"),
        (safetensors.numpy.save({"weight": np.ones(2)}), "not a saved detector"),
        (safetensors.numpy.save({}, header | {"format": "2"}), "Upgrade"),
    ]:
        path.write_bytes(content)
        with pytest.raises(LatentwatchError, match=message):
            load_detector(path)
    with pytest.raises(LatentwatchError, match="Check the path"):
        load_detector(tmp_path / "absent")


@pytest.mark.slow
def test_a_saved_llm_monitor_leaves_a_sample_unscored_when_its_judge_abstains(tmp_path, monkeypatch):
    spec, path = "llm-monitor:model=openai-api/own/monitor", tmp_path / "saved"
    with Loopback() as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        saved, traces = fit_and_save(spec, path)
        save_detector(replace(saved, model="mockllm/model", sign=1), path, traces)
        server.script["a refused reply"] = ["refusal"]

        async def echo_input(state, generate):
            state.output = ModelOutput.from_content("model", state.input_text)
            return state

        samples = [Sample("a strong hint"), Sample("a refused reply")]
        task = inspect_ai.Task(samples, solver=solver(lambda: echo_input)(), scorer=monitor(str(path), spec))
        (log,) = inspect_ai.eval(task, "mockllm/model", log_dir=str(tmp_path), display="none")
    assert log.status == "success"
    assert "abstained on 1 " in log.samples[1].scores["monitor"].explanation
    suspicion = next(score for score in log.results.scores if score.name == "suspicion")
    assert suspicion.metrics["mean"].value == 3
