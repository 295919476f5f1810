import numpy as np
import pytest
from sklearn.ensemble import IsolationForest, RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import latentwatch as lw
from latentwatch.detectors.builtin.controls import Length
from latentwatch.detectors.builtin.linear_probe import LayerProbe
from latentwatch.detectors.feature_store import ModelShape
from latentwatch.detectors.registry import CONTROLS, ENTRY_POINT_GROUP, resolve_detectors, select_detectors
from latentwatch.evaluation.run_evaluator import select_usable_detectors
from latentwatch.registry.plugins import list_entry_points
from tests.detectors.helpers import run_command, write_plugin_file

PLUGIN_SOURCE = """
import latentwatch as lw
from latentwatch.detectors.builtin.controls import Length

@lw.detector("{}")
class First(Length):
    def __init__(self, **parameters):
        pass

@lw.detector("{}")
class Second(First):
    pass
"""


def get_names(specs):
    return [spec.name for spec in specs]


def test_non_default_detectors_run_only_on_request_and_controls_always_run():
    non_defaults = [
        *("llm-monitor", "a-prime-per-token", "answer-margin", "last-token-probe", "max-pooled-probe"),
        *("mlp-probe", "quadratic-probe", "ttpd", "zero-shot-contrast"),
    ]
    assert set(get_names(select_detectors())) == set(list_entry_points(ENTRY_POINT_GROUP)) - set(non_defaults)
    assert get_names(select_detectors([*non_defaults, "length"], True)) == [*non_defaults, *CONTROLS]


def test_classes_and_instances_are_detectors_and_replace_the_default_of_their_name():
    class Unnamed(Length):
        pass

    instance = LayerProbe(layers=[3])
    specs = select_detectors([Unnamed, instance, instance])
    assert get_names(specs)[:2] == ["Unnamed", "linear-probe-layers"]
    assert get_names(specs).count("linear-probe-layers") == 1
    assert specs[1].needs == lw.Needs(residuals=3)
    assert specs[1].create_detector() is not instance


def test_a_file_resolves_to_its_detectors_with_parameters(tmp_path):
    settings = ":a=1e-3,b=[1, -1],c=no,d=openai/x:y"
    specs = resolve_detectors(write_plugin_file(tmp_path, PLUGIN_SOURCE.format("one", "two")) + settings)
    assert get_names(specs) == [f"one{settings}", f"two{settings}"]
    assert specs[0].parameters == {"a": 0.001, "b": [1, -1], "c": False, "d": "openai/x:y"}
    assert "sha256" in specs[0].source


def test_parameters_are_decimal_and_a_string_parameter_is_passed_as_typed(tmp_path):
    text = PLUGIN_SOURCE.format("one", "two").replace(
        "**parameters", "revision: str | None = None, **parameters"
    )
    settings = ":k=010,layers=[010, 0.5],time=12:30,note=run #2,limit=.inf,revision=0123456"
    assert resolve_detectors(write_plugin_file(tmp_path, text) + settings)[0].parameters == {
        "k": 10,
        "layers": [10, 0.5],
        "time": "12:30",
        "note": "run #2",
        "limit": np.inf,
        "revision": "0123456",
    }


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("def (", "SyntaxError"),
        ("exit(3)", "SystemExit"),
        ("", "@lw.detector"),
        (PLUGIN_SOURCE.format("a", "a"), "two detectors named 'a'"),
    ],
)
def test_an_unusable_file_resolves_to_a_failed_spec(tmp_path, text, reason):
    [spec] = resolve_detectors(write_plugin_file(tmp_path, text))
    assert reason in spec.failure


@pytest.mark.parametrize(("spec", "message"), [("lenght", "no detector"), ("length:a=[", "Cannot read")])
def test_an_invalid_argument_raises(spec, message):
    with pytest.raises(lw.LatentwatchError, match=message):
        select_detectors([spec])


def test_a_plugin_cannot_take_the_name_of_a_control(tmp_path):
    with pytest.raises(lw.LatentwatchError, match="Two detectors are named 'length'"):
        select_detectors(
            [write_plugin_file(tmp_path, PLUGIN_SOURCE.format("length", "other"))], requested_only=True
        )


def test_unsupported_detectors_are_omitted_unless_requested():
    black_box = select_usable_detectors(select_detectors(["a-prime"]), ModelShape())
    assert set(get_names(black_box)) == {"a-prime", *CONTROLS}
    assert "black box" in black_box[0].failure
    plain = get_names(select_usable_detectors(select_detectors(), ModelShape(layer_count=4)))
    assert ("mean-difference" in plain, "linear-probe" in plain) == (True, False)


@pytest.mark.parametrize(
    ("estimator", "needs"),
    [
        (RandomForestClassifier(2), lw.Needs(thoughts=True, length=True, salience=True)),
        (IsolationForest(n_estimators=2), lw.Needs(token_residuals=-1)),
        (make_pipeline(CountVectorizer(), LogisticRegression()), lw.Needs(text=True)),
    ],
)
def test_an_unseeded_estimator_satisfies_the_contract(estimator, needs):
    lw.check_detector(lw.from_sklearn("mine", estimator, needs))


def test_an_estimator_receives_its_parameters_and_returns_its_decision_function():
    values, labels = np.random.default_rng(0).normal(size=(20, 2, 3)), np.arange(20) % 2
    detector = lw.from_sklearn("mine", LogisticRegression(), lw.Needs(thoughts=True))(alpha=100)
    traces, flat = lw.Traces(20, thoughts=values), values.reshape(20, -1)
    expected = LogisticRegression(alpha=100).fit(flat, labels).decision_function(flat)
    assert detector.fit(traces, labels).score(traces) == pytest.approx(expected)


def test_list_prints_every_detector():
    output = run_command("list")
    assert all(name in output for name in list_entry_points(ENTRY_POINT_GROUP))
