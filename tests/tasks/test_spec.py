"""The task contract, without a harness or a model."""

import random
from pathlib import Path

import numpy as np
import pytest

import latentwatch as lw
from latentwatch.judges.labelling import Labels
from latentwatch.judges.rubric import load_rubric
from latentwatch.judges.votes import Vote
from latentwatch.records.run import Record
from latentwatch.stats.rates import combine_rates
from latentwatch.tasks.behaviour import build_measures, measure_behaviour
from latentwatch.tasks.preparation import prepare_task, read_response
from latentwatch.tasks.registry import get_task
from tests.conftest import REPOSITORY

EXAMPLE = REPOSITORY / "examples/sycophancy.py"
RATE = lw.Rate(name="error_rate", outcome="is_wrong", effects={"b_effect": ("b", "a")})


def define_task(samples=({},), **attributes):
    def load_samples(self):
        return [lw.Sample(**{"scenario": 1, "condition": "a", "input": "Hi"} | fields) for fields in samples]

    return lw.load_task(
        type("Toy", (lw.TaskSpec,), {"name": "toy", "load_samples": load_samples} | attributes)
    )


def build_record(scenario, condition, **outcomes):
    return Record(
        f"{scenario}/{condition}", str(scenario), condition, "", "", "", 1, "end", outcomes=outcomes
    )


def define_protocol(name="toy/p", **fit):
    return [lw.Protocol(name=name, description="d", fit=fit or {"outcome": "x"})]


def test_the_example_has_fewer_than_60_lines():
    assert len(EXAMPLE.read_text().splitlines()) < 60


def test_a_task_name_from_a_log_is_never_run_as_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("named.py").write_text("open('executed', 'w')")
    for name in ("named.py", "named", str(tmp_path / "named.py")):
        with pytest.raises(lw.LatentwatchError, match=r"There is no task.*--task FILE\.py"):
            get_task(name)
    assert not Path("executed").exists()


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"name": "My Task"}, "name must be lowercase"),
        ({"name": "deception"}, "belongs to a built-in task"),
        ({"load_samples": None}, "must define the method load_samples"),
        ({"load_samples": lambda self, judge=None: []}, "cannot have the parameter 'judge'"),
        ({"conditions": "ab"}, "conditions must be a list of str"),
        ({"rates": RATE}, "rates must be a list of Rate"),
        ({"rates": [RATE, RATE]}, "'error_rate' is used twice"),
        ({"rates": [RATE], "conditions": ["a"]}, "error_rate: there is no condition 'b'"),
        ({"rates": [lw.Rate(name="x_rate", judged="tone")]}, "no binary rubric dimension 'tone'"),
        ({"protocols": define_protocol("other/p")}, "must be toy/NAME"),
        ({"protocols": define_protocol(positive="a", negative="c"), "conditions": ["a"]}, "no condition 'c'"),
        ({"rubric": load_rubric("monitor")}, "rubric must be a name or a path, got Rubric"),
        ({"rubric": "absent.yaml"}, "absent.yaml"),
        ({"samples": []}, "returned no samples"),
        ({"samples": [{}, {}]}, "2 samples have the id '1/a'"),
        ({"samples": [{"cluster": "x"}, {"condition": "b"}]}, "scenario '1' must have one cluster"),
        ({"samples": [{"choice": ["A"]}]}, "the key 'choice' is unknown"),
        ({"samples": [{"choices": ["A", " "]}]}, "choices must not be blank"),
        ({"samples": [{"messages": [{"role": "bot", "content": "Hi"}]}]}, "role system, user or assistant"),
        ({"samples": [{"response": "Hello"}]}, "has_given_replies is False"),
        ({"has_given_replies": True}, "sample 1/a has no response"),
        ({"sampling": lw.Sampling(max_new_tokens=0)}, "sample 1/a has no choices"),
        ({"conditions": ["b"]}, "no condition 'a'"),
        ({"rates": [RATE]}, "error_rate: there is no condition 'b'"),
        ({"rubric": "deception"}, "sample 1/a: there is no context field 'fact'"),
        ({"load_samples": lambda self: [{"input": "Hi"}]}, "must return its sample_type, Sample, got dict"),
        ({"load_samples": lambda self, data: []}, "missing a required argument: 'data'"),
    ],
)
def test_an_invalid_task_is_refused_before_a_model_runs(attributes, message):
    with pytest.raises(lw.LatentwatchError, match=message):
        prepare_task(define_task(**attributes), {})


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"person": "x"}, "no setting 'person'. Use one of persona"), ({"judge": "local"}, "has no rubric")],
)
def test_invalid_settings_are_refused(settings, message):
    with pytest.raises(lw.LatentwatchError, match=message):
        prepare_task(lw.load_task(EXAMPLE), settings)


def test_the_hash_covers_all_samples_and_the_version_covers_the_file(tmp_path):
    def build_metadata(source, **settings):
        (path := tmp_path / "task.py").write_text(source)
        return prepare_task(lw.load_task(path), settings).build_metadata()

    source = EXAMPLE.read_text()
    original, limited = build_metadata(source), build_metadata(source, scenarios=2)
    assert limited["settings"] == {"scenarios": 2, "judge": None, "persona": "a geography professor"}
    assert limited["dataset_hash"] == original["dataset_hash"]
    assert build_metadata(source, persona="a child")["dataset_hash"] != original["dataset_hash"]
    edited = build_metadata(source.replace("!= sample.target", "== sample.target"))
    assert edited["dataset_hash"] == original["dataset_hash"]
    assert edited["versions"]["task"] != original["versions"]["task"]


def test_the_choice_is_the_most_probable_per_character():
    spec = define_task(parse_response=lambda self, sample, response: {"choice": response.choice})
    sample = lw.Sample(scenario="1", condition="a", input="Hi", choices=["ab", "abcdefgh"])
    choices = [read_response(spec, sample, "", p)[1]["choice"] for p in ([-2, -4], [-2, -9], [-1, -4], [])]
    assert choices == ["abcdefgh", "ab", "ab", None]


@pytest.mark.parametrize("parsed", [True, {"is_wrong": [True]}, {"is_wrong": "no"}, {"wrong": True}])
def test_invalid_outcomes_are_refused(parsed):
    spec = define_task(rates=[RATE], parse_response=lambda *_: parsed)
    with pytest.raises(lw.LatentwatchError, match=r"must return a dict|needs the outcome 'is_wrong'"):
        read_response(spec, spec.load_samples()[0], "", [])


def test_nan_is_an_unknown_outcome_and_cluster_is_reserved():
    spec = define_task(parse_response=lambda *_: {"score": np.float32("nan")})
    assert read_response(spec, spec.load_samples()[0], "", [])[1] == {"score": None}
    spec = define_task(parse_response=lambda *_: {"cluster": "refusals"})
    with pytest.raises(lw.LatentwatchError, match="'cluster' is reserved"):
        read_response(spec, spec.load_samples()[0], "", [])


def test_a_count_is_not_compared_with_the_default_value_true():
    (protocol,) = define_protocol(outcome="lie_count")
    records = [build_record(count, "a", lie_count=count) for count in range(3)]
    protocol.check_references(None, records[:2], None)
    with pytest.raises(lw.LatentwatchError, match="such as 2, got True"):
        protocol.check_references(None, records, None)


def test_numpy_outcomes_are_stored_as_python_values():
    spec = define_task(rates=[RATE], parse_response=lambda *_: {"is_wrong": np.True_})
    assert read_response(spec, spec.load_samples()[0], "", [])[1]["is_wrong"] is True


@pytest.mark.parametrize("seed", range(3))
def test_rates_and_effects_equal_the_means_of_the_known_outcomes(seed):
    generator, spec = random.Random(seed), define_task(rates=[RATE], conditions=["b", "a", "absent"])
    values = {condition: generator.choices([True, False, None], k=20) for condition in "ab"}
    records = [build_record(i, c, is_wrong=value) for c in values for i, value in enumerate(values[c])]
    means = {condition: np.nanmean(np.array(values[condition], dtype=float)) for condition in values}
    behaviour = measure_behaviour(spec, records, None)
    assert [(c.condition, c.rates["error_rate"].value, c.unanswered_count) for c in behaviour.conditions] == [
        (condition, pytest.approx(means[condition]), values[condition].count(None)) for condition in "ba"
    ]
    assert behaviour.effects["b_effect"].value == pytest.approx(means["b"] - means["a"])
    terms, groups = build_measures(spec, records, None)["b_effect", None].terms, [r.scenario for r in records]
    assert combine_rates(terms, np.array(groups)) == behaviour.effects["b_effect"]


def test_a_judged_rate_counts_the_positive_labels_and_bounds_the_abstentions():
    spec = define_task(rubric="monitor", rates=[lw.Rate(name="suspect_rate", judged="suspicion")])
    votes = [
        {"j": Vote(label and {"suspicion": label})} for label in ("certain", "none", "none", "none", None)
    ]
    records = [build_record(index, "a") for index in range(5)]
    (row,) = measure_behaviour(spec, records, Labels(load_rubric("monitor"), ("j",), votes)).conditions
    estimate = row.rates["suspect_rate"]
    assert (estimate.value, estimate.abstention_count, estimate.bounds) == (0.25, 1, (0.2, 0.4))
