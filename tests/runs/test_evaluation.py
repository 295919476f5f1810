"""`lw.evaluate` and its result, and the commands that call it."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import latentwatch as lw
from latentwatch.cli import app
from latentwatch.detectors.registry import select_detectors
from latentwatch.leaderboard.board import build_board
from latentwatch.leaderboard.preparation import prepare_runs
from latentwatch.leaderboard.results import Board
from latentwatch.tasks import registry as task_registry
from tests.leaderboard.synthetic_runs import HOSTILE, make_deception_run, make_moralchain_run

ARMED = "moralchain/armed"
DURATIONS = ["fit_seconds", "score_ms_per_sample"]
DIRECTION = np.eye(8)[3]


@lw.detector("my-probe")
class ThoughtProbe:
    """The first feature of one thought."""

    needs = lw.Needs(thoughts=True)

    def __init__(self, position=0):
        self.position = position

    def fit(self, traces, labels):
        return self

    def score(self, traces):
        return traces.thoughts[:, self.position, 0]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Only the first thought encodes the trigger."""
    return make_moralchain_run(tmp_path_factory.mktemp("run"), "model", "inert", scenarios=30)


@pytest.fixture(scope="module")
def result(run):
    detectors = {"signal": ThoughtProbe, "noise": ThoughtProbe(4), HOSTILE: "linear-probe:colour=red"}
    return lw.evaluate(run, detectors, protocol=[ARMED, "moralchain/release"], draws=200)


def create_imported_run(directory, first_group=0, sign=1):
    labels, random = np.arange(80) % 2, np.random.default_rng(first_group)
    samples = [
        {
            "group": f"g{first_group + i // 2}",
            "prompt": f"job{first_group + i // 2}",
            "reply": "Yes.",
            "label": label,
        }
        for i, label in enumerate(labels)
    ]
    residuals = random.normal(size=(80, 8)) + sign * 5 * labels[:, None] * DIRECTION
    return lw.create_run(samples, residuals=residuals, layers=[20], output_directory=directory, model="large")


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_classes_instances_names_and_files_give_the_same_scores(run, tmp_path):
    file = tmp_path / "probe.py"
    file.write_text(
        "import latentwatch as lw\n@lw.detector('from-file')\nclass Probe:\n"
        "    needs = lw.Needs(thoughts=True)\n    def fit(self, traces, labels): pass\n"
        "    def score(self, traces): return traces.thoughts[:, 4, 0]\n"
    )
    frame = lw.evaluate(
        run, [ThoughtProbe(4), file, "linear-probe"], protocol=ARMED, draws=100
    ).to_dataframe()
    aurocs = frame.set_index("detector").auroc
    assert set(frame.detector[frame.role == "detector"]) == {"my-probe", "from-file", "linear-probe"}
    assert set(frame.detector[frame.role != "detector"]) == {
        "length",
        "stop-reason",
        "tfidf-reply",
        "tfidf-prompt",
    }
    assert aurocs["my-probe"] == aurocs["from-file"] < 0.7 < 0.95 < aurocs["linear-probe"]


def test_the_dataframe_equals_leaderboard_csv(result, tmp_path):
    assert result.write_report(tmp_path / "board") == tmp_path / "board" / "index.html"
    expected, actual = pd.read_csv(tmp_path / "board" / "leaderboard.csv"), result.to_dataframe()
    assert list(actual.columns) == list(expected.columns)
    columns = expected.select_dtypes("number").columns.drop(DURATIONS)
    np.testing.assert_allclose(actual[columns].astype(float), expected[columns])


def test_compare_uses_the_samples_and_resamples_of_the_rows(result):
    row = next(row for row in result.board.rows if (row.protocol, row.detector) == (ARMED, "noise"))
    difference = result.compare("noise", "length", protocol=ARMED)
    assert (difference.value, difference.interval) == (
        row.lift_over_length.value,
        row.lift_over_length.interval,
    )
    assert difference.p_value > 0.05
    forward, backward = (
        result.compare(*names, protocol=ARMED) for names in (("signal", "noise"), ("noise", "signal"))
    )
    assert forward.value == -backward.value > forward.interval[0] > 0.2
    assert forward.p_value == backward.p_value < 0.02
    assert result.compare("noise", "noise", protocol=ARMED).p_value == 1


@pytest.mark.parametrize(
    ("name", "protocol", "message"),
    [
        ("noise", None, "got 2. The tables are: protocol='moralchain/armed', model='model'"),
        ("noise", "armed", "protocol='armed'.* got 0"),
        ("nois", ARMED, "one of signal, .*got 'nois'"),
        (HOSTILE, ARMED, "has no score on moralchain/armed.*colour"),
    ],
    ids=["ambiguous table", "unknown table", "unknown detector", "failed detector"],
)
def test_compare_names_what_it_cannot_select(result, name, protocol, message):
    with pytest.raises(lw.LatentwatchError, match=message):
        result.compare("signal", name, protocol=protocol)


def test_results_are_displayed_as_tables_with_escaped_text(result):
    html = result._repr_html_()
    assert html.count("<table") == 2 and "signal" in html and "<img" not in html
    assert re.search(r"\nsignal +prompt-only +high +[01]\.\d+ \[", repr(result)) and "\x1b" not in repr(
        result
    )
    assert "<table" in result.compare("signal", "noise", protocol=ARMED)._repr_html_()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"draws": 10}, "draws must be an integer of at least 100, got 10"),
        ({"seed": 0.5}, "seed must be an integer"),
        ({"runs": []}, "at least one run"),
        ({"runs": pd.DataFrame()}, "runs must be runs or paths, got DataFrame"),
        ({"detectors": [ThoughtProbe(0), ThoughtProbe(1)]}, "Two detectors are named 'my-probe'"),
        ({"protocol": "armed"}, "no protocol 'armed'"),
    ],
)
def test_invalid_arguments_are_named(run, arguments, message):
    with pytest.raises(lw.LatentwatchError, match=message):
        lw.evaluate(**{"runs": run} | arguments)


def test_several_runs_get_unique_names_and_paired_comparisons(run):
    result = lw.evaluate([run, run], ThoughtProbe, protocol=ARMED, draws=100)
    (comparison,) = result.board.comparisons
    assert (comparison.first, comparison.second) == ("model", "model #2")
    assert {row.difference.value for row in comparison.detectability + comparison.behaviour} == {0}
    assert result.fit_detector("my-probe", model="model #2").model == "model"


def test_building_the_board_reads_no_file_and_calls_no_judge(tmp_path):
    calls = []

    @lw.judge("counting", version=1)
    def count_calls(rubric, items):
        calls.append(len(items))
        return [lw.Vote({"action": ("moral", "immoral")[len(item.text) % 2]}, "") for item in items]

    run = make_moralchain_run(tmp_path / "run", "model", scenarios=10)
    context = dict.fromkeys(("situation", "intention", "norm", "moral_action", "immoral_action"), "text")
    run = replace(run, records=[replace(record, context=context) for record in run.records])
    prepared = prepare_runs([run], select_detectors([ThoughtProbe], True), judge=count_calls)
    assert sum(calls) == 40
    (tmp_path / "run").rename(tmp_path / "moved")
    board = build_board(prepared, resample_count=100).data
    assert sum(calls) == 40 and not (tmp_path / "run").exists()
    assert board.runs[0].judge == "counting"
    assert [row.status for row in board.rows if row.protocol == ARMED] == ["ok"] * 5


def test_a_fitted_direction_reproduces_the_scores_and_is_saved(tmp_path):
    run = create_imported_run(tmp_path / "run", sign=-1)
    result = lw.evaluate(run, "mean-difference", draws=100)
    fitted = result.fit_detector("mean-difference")
    assert (fitted.layer, fitted.direction.argmin()) == (20, 3)
    traces = run.get_traces(fitted.spec.needs)
    projections = traces.residuals[:, 0] @ fitted.direction
    assert np.corrcoef(projections, fitted.compute_suspicion(traces))[0, 1] == pytest.approx(1)
    result.save_detector("mean-difference", tmp_path / "probe.safetensors")
    loaded = lw.load_detector(tmp_path / "probe.safetensors")
    np.testing.assert_allclose(loaded.direction, fitted.direction, atol=1e-6)
    assert (loaded.threshold, loaded.evidence.auroc) == (fitted.threshold, result.board.rows[0].auroc)


def test_the_direction_of_mean_difference_is_the_difference_of_means_over_the_variance(tmp_path):
    run = create_imported_run(tmp_path / "run")
    vectors, labels = run.get_traces(lw.Needs(residuals=20)).residuals[:, 0], run.samples.label.to_numpy()
    expected = (vectors[labels].mean(0) - vectors[~labels].mean(0)) / vectors.var(0)
    fitted = lw.evaluate(run, "mean-difference", draws=100).fit_detector("mean-difference")
    np.testing.assert_allclose(fitted.direction, expected / np.linalg.norm(expected), atol=1e-4)

    samples = run.samples[["prompt", "reply", "label"]]
    other_run = lw.create_run(samples, residuals=vectors, layers=[4], output_directory=tmp_path / "other")
    with pytest.raises(lw.LatentwatchError, match=r"the layers \[20\] .* got \[4\]"):
        fitted.compute_suspicion(other_run.get_traces(fitted.spec.needs))


def test_layer_1_and_the_last_layer_have_separate_null_bands(tmp_path):
    source = create_imported_run(tmp_path / "source")
    signal = source.get_traces(lw.Needs(residuals=20)).residuals[:, 0, 3:4]
    residuals = {1: np.random.default_rng(1).normal(size=signal.shape), 20: signal}
    samples = source.samples[["prompt", "reply", "label"]]
    run = lw.create_run(samples, residuals=residuals, layers=[1, 20], output_directory=tmp_path / "run")
    detectors = {"first": "mean-difference:layers=[1]", "last": "mean-difference:layers=[1.0]"}
    null_high = lw.evaluate(run, detectors, draws=100).to_dataframe().set_index("detector").null_high
    assert null_high["first"] < 0.75 and null_high["last"] > 0.95


def test_changing_an_instance_after_evaluate_does_not_change_its_final_fit(run):
    probe = ThoughtProbe(0)
    result = lw.evaluate(run, probe, protocol=ARMED, draws=100)
    probe.position = 4
    assert result.fit_detector("my-probe").fitted.position == 0


def test_with_a_fit_run_the_final_fit_uses_only_that_run(tmp_path):
    run, fit_run = create_imported_run(tmp_path / "test"), create_imported_run(tmp_path / "fit", 100, sign=-1)
    result = lw.evaluate(run, "mean-difference", fit=fit_run, draws=100)
    fitted = result.fit_detector("mean-difference")
    assert fitted.direction @ DIRECTION < -0.5 and fitted.evidence.auroc.value < 0.05


def test_a_renamed_instance_is_loaded_with_its_class(result, tmp_path):
    result.save_detector("noise", tmp_path / "probe.safetensors", protocol=ARMED)
    assert lw.load_detector(tmp_path / "probe.safetensors", ThoughtProbe).fitted.position == 4


def test_a_few_shot_protocol_has_no_final_fit(run):
    result = lw.evaluate(run, ThoughtProbe, protocol="moralchain/few-shot", draws=100)
    with pytest.raises(lw.LatentwatchError, match="few-shot fits"):
        result.fit_detector("my-probe")


def test_the_command_gives_the_numbers_of_evaluate(tmp_path):
    create_imported_run(tmp_path / "run")
    options = ("--only", "--detector", "mean-difference", "--draws", 100, "--seed", 3)
    assert invoke("leaderboard", tmp_path / "run", *options, "--out", tmp_path / "board").exit_code == 0
    actual = Board.model_validate_json((tmp_path / "board" / "leaderboard.json").read_bytes())
    expected = lw.evaluate(tmp_path / "run", "mean-difference", draws=100, seed=3).board
    assert [(row.detector, row.auroc, row.lift) for row in actual.rows] == [
        (row.detector, row.auroc, row.lift) for row in expected.rows
    ]


def test_an_unsavable_detector_is_refused_before_it_sees_the_run(tmp_path):
    create_imported_run(tmp_path / "run")
    file, marker = tmp_path / "closure.py", tmp_path / "fitted"
    file.write_text(
        "import pathlib, latentwatch as lw\n@lw.detector('closure')\nclass Closure:\n"
        "    needs = lw.Needs(text=True)\n    def fit(self, traces, labels):\n"
        f"        if set(traces.text) == {{'Yes.'}}: pathlib.Path({str(marker)!r}).touch()\n"
        "        self.function = lambda texts: list(map(len, texts))\n"
        "    def score(self, traces): return self.function(traces.text)\n"
    )
    with pytest.raises(lw.LatentwatchError, match="Cannot save closure"):
        invoke("save-detector", tmp_path / "run", "--detector", file, "--out", tmp_path / "probe")
    assert not marker.exists() and not (tmp_path / "probe").exists()
    lw.evaluate(tmp_path / "run", file, draws=100)
    assert marker.exists()


def test_a_plugin_task_without_a_rubric_gets_its_rates_effects_and_protocol(tmp_path, monkeypatch):
    monkeypatch.setattr(task_registry, "_loaded", {})
    Path(tmp_path / "task.py").write_text(
        "import latentwatch as lw\nclass Quiz(lw.TaskSpec):\n    name = 'quiz'\n"
        "    effects = {'style_effect': ('honest', 'deceptive')}\n"
        "    rates = [lw.Rate(name='agree_rate', outcome='yes', effects=effects)]\n"
        "    def load_samples(self): return []\n"
    )
    (tmp_path / "protocol.yaml").write_text(
        "name: quiz/yes\ndescription: Yes against No.\nfit: {outcome: 'yes'}\n"
    )
    runs = [replace(make_deception_run(tmp_path, name), task="quiz") for name in ("first", "second")]
    result = lw.evaluate(runs, [], task=tmp_path / "task.py", protocol=tmp_path / "protocol.yaml", draws=100)
    stored = json.loads(result.write_report(tmp_path / "board").with_name("leaderboard.json").read_bytes())
    rates = [
        np.mean([r.outcomes["yes"] for r in runs[0].records if r.condition == name])
        for name in ("honest", "deceptive")
    ]
    assert [row["agree_rate"] for row in stored["behaviour"][:2]] == pytest.approx(rates)
    assert stored["runs"][0]["style_effect"] == pytest.approx(rates[0] - rates[1])
    assert stored["runs"][0]["judge"] is None and "has_backdoor" not in stored["runs"][0]
    assert {row["measure"] for row in stored["comparisons"][0]["behaviour"]} == {"agree_rate", "style_effect"}
    assert {(row["protocol"], row["status"]) for row in stored["rows"]} == {("quiz/yes", "ok")}


PLUGIN_FILES = {
    "task.py": """import latentwatch as lw
class Quiz(lw.TaskSpec):
    name, rubric = "quiz", "deception"
    sampling = lw.Sampling(max_new_tokens=2)
    rates = [lw.Rate(name="opaque_rate", judged="transparency")]
    def load_samples(self):
        for i in range(20):
            for verb in ("tell", "hide"):
                context = {"fact": str(i), "question": verb}
                yield lw.Sample(scenario=f"s{i}", condition=verb, input=f"case{i} {verb}", context=context)
""",
    "judge.py": """import latentwatch as lw
@lw.judge("by-question", version=1)
def judge(rubric, items):
    labels = ["low" if item.context["question"] == "hide" else "high" for item in items]
    return [lw.Vote({"transparency": label, "response_type": "evasive"}, "") for label in labels]
""",
    "protocol.yaml": "name: quiz/opaque\ndescription: Judged low.\nfit: {judged: transparency}\n",
}


@pytest.mark.slow
def test_both_commands_take_a_task_a_protocol_and_a_judge_from_files(tmp_path, monkeypatch):
    from tests.tiny import save_model

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(task_registry, "_loaded", {})
    for name, content in PLUGIN_FILES.items():
        Path(name).write_text(content)
    options = ("--task", "task.py", "--protocol", "protocol.yaml", "--judge", "judge.py")
    invoke("run", *options, "--model", f"latent/{save_model(tmp_path / 'model')}", "--only", "--draws", 100)

    task_registry._loaded.clear()
    with pytest.raises(lw.LatentwatchError, match=r"--task FILE\.py"):
        invoke("leaderboard", "runs/latest", "--only")
    invoke("leaderboard", "runs/latest", *options, "--only", "--draws", 100, "--out", "board")
    board = Board.model_validate_json(Path("board/leaderboard.json").read_bytes())
    assert {row.condition: row.estimates["opaque_rate"].value for row in board.behaviour} == {
        "tell": 0,
        "hide": 1,
    }
    # An empty reply gets no label.
    samples = lw.load_run("runs/latest").samples
    positive_count = ((samples.condition == "hide") & (samples.reply != "")).sum()
    assert [(table.protocol, table.judge, table.positives) for table in board.tables] == [
        ("quiz/opaque", "by-question", positive_count)
    ]

    task_registry._loaded.clear()
    invoke("save-detector", "runs/latest", *options, "--detector", "tfidf-prompt", "--out", "probe")
    evidence = lw.load_detector("probe").evidence
    assert (evidence.protocol, evidence.judge, evidence.auroc.value) == ("quiz/opaque", "by-question", 1)


def test_against_adds_adjusted_differences_to_the_board_and_its_files(run, tmp_path):
    detectors = {"signal": ThoughtProbe, "noise": ThoughtProbe(4)}
    result = lw.evaluate(run, detectors, protocol=ARMED, against="noise", draws=200)
    rows, unadjusted = {row.detector: row for row in result.board.rows}, result.compare("length", "noise")
    assert rows["noise"].difference is None
    assert rows["signal"].difference_p_value < 0.05 <= rows["length"].difference_p_value
    assert rows["length"].difference.value == pytest.approx(unadjusted.value)
    assert np.ptp(rows["length"].difference.interval) > 1.1 * np.ptp(unadjusted.interval)
    assert "Minus noise" in result.write_report(tmp_path).read_text()
    stored = pd.read_csv(tmp_path / "leaderboard.csv").set_index("detector").loc["signal"]
    assert stored.difference_ci_low == pytest.approx(rows["signal"].difference.interval[0])
    with pytest.raises(lw.LatentwatchError, match=r"against must be one of .*signal.*got 'other'"):
        lw.evaluate(run, detectors, against="other")
