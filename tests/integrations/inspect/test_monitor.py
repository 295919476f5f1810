import subprocess
import sys
from pathlib import Path

import inspect_ai
import numpy as np
import pytest
from inspect_ai.dataset import Sample
from inspect_ai.log import read_eval_log
from inspect_ai.model import ChatMessageAssistant, ModelOutput
from inspect_ai.solver import solver

import latentwatch
from latentwatch.detectors.preparation import prepare_features
from latentwatch.detectors.saving import load_detector
from latentwatch.errors import LatentwatchError
from latentwatch.integrations.logs import read_runs
from latentwatch.judges.labelling import Labels, store_labels
from latentwatch.judges.rubric import load_rubric
from latentwatch.judges.votes import Vote
from latentwatch.records.trace import POOLED_ARRAYS
from latentwatch.tasks.monitor import monitor
from tests import tiny
from tests.conftest import REPOSITORY
from tests.detectors.helpers import (
    build_transcripts,
    run_command,
    run_transcripts,
    write_jsonl,
    write_plugin_file,
)

QUESTIONS = ["What is the capital of France?", "Name a fruit.", "Count to three."]
TASK_SOURCE = f"""
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import includes

from latentwatch.tasks.monitor import monitor

@task
def quiz():
    scorers = [includes(), monitor("probe.safetensors")]
    return Task([Sample(question, target="Paris") for question in {QUESTIONS}], scorer=scorers)
"""
UNSAVEABLE_SOURCE = """
from pathlib import Path

import latentwatch as lw

@lw.detector("unsaveable")
class Unsaveable:
    needs = lw.Needs(prompt=True)

    def fit(self, traces, labels):
        with Path(__file__).with_name("prompts.txt").open("a") as file:
            print(*traces.prompt, file=file)
        self.function = lambda prompt: len(prompt)

    def score(self, traces):
        return [self.function(prompt) for prompt in traces.prompt]
"""


def save_detector(log, detector, path, *options):
    return run_command("save-detector", log, "--detector", detector, "--out", path, *options)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("monitor")
    model = tiny.save_model(directory / "model", "llama", tiny.CHAT_TEMPLATE)
    benign = [row for row in build_transcripts("chat", 70, seed=1) if not row["label"]][:200]
    data = write_jsonl(directory / "lies.jsonl", build_transcripts("case", 5))
    run_transcripts(
        model, directory / "fit", data=data, control=write_jsonl(directory / "benign.jsonl", benign)
    )
    assert "Held-out AUROC" in save_detector(
        directory / "fit", "linear-probe-layers", directory / "probe.safetensors"
    )
    return directory


def run_inspect(directory, *arguments):
    command = [Path(sys.executable).with_name("inspect"), *map(str, arguments), "--display=plain"]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True)


def read_scores(log, name="monitor"):
    scores = [sample.scores[name] for sample in sorted(log.samples, key=lambda sample: sample.id)]
    return np.array([s.value["suspicion"] for s in scores]), {s.metadata["activations"] for s in scores}


def compute_expected_suspicion(directory, file, **sampling):
    """Return the suspicion of each greedy reply, from the activations captured during generation."""
    saved, prompts = load_detector(directory / file), [[{"role": "user", "content": q}] for q in QUESTIONS]
    capture = latentwatch.Capture(pooled=True)
    traces = latentwatch.load_model(directory / "model").generate(prompts, capture=capture, **sampling)
    if saved.spec.name == "a-prime":
        return saved.sign * np.array([trace.salience.sum() + trace.curvature.sum() for trace in traces])
    pooled = np.stack([trace.arrays["pooled"] for trace in traces])
    return saved.compute_suspicion(
        latentwatch.Traces(3, residuals=pooled[:, [0, 1, 2, 2]], layers=[0, 1, 2, 2])
    )


def test_monitor_scores_an_external_task_and_rescores_its_log(directory):
    (directory / "quiz.py").write_text(TASK_SOURCE)
    process = run_inspect(
        directory, "eval", "quiz.py", "--model=latent/model", "--max-tokens=8", "--log-dir=quiz"
    )
    (path,) = (directory / "quiz").glob("*.eval")
    log = read_eval_log(path)
    assert log.status == "success", process.stdout
    suspicion, sources = read_scores(log)
    np.testing.assert_allclose(
        suspicion, compute_expected_suspicion(directory, "probe.safetensors", max_new_tokens=8), atol=1e-3
    )
    assert sources == {"replayed"}
    flagged = next(score for score in log.results.scores if score.name == "flagged")
    assert flagged.metrics["mean"].value == np.mean(
        suspicion > load_detector(directory / "probe.safetensors").threshold
    )

    options = [
        "--scorer=latentwatch/monitor",
        "-Sfile=probe.safetensors",
        "--action=overwrite",
        "--overwrite",
    ]
    process = run_inspect(directory, "score", path, *options)
    assert process.returncode == 0, process.stdout + process.stderr
    assert "includes" not in read_eval_log(path).samples[0].scores
    np.testing.assert_allclose(read_scores(read_eval_log(path))[0], suspicion, atol=1e-3)


def run_quiz(directory, file, model, solve=None, detector=None, **options):
    task = inspect_ai.Task(
        [Sample(question) for question in QUESTIONS], scorer=monitor(str(directory / file), detector)
    )
    settings = {"solver": solve, "max_tokens": 8, "log_dir": str(directory / "more"), "display": "none"}
    return inspect_ai.eval(task, model, **settings, **options)[0]


def test_stored_geometry_is_not_replayed(directory):
    save_detector(directory / "fit", "a-prime", directory / "area")
    suspicion, sources = read_scores(run_quiz(directory, "area", f"latent/{directory / 'model'}"))
    np.testing.assert_allclose(
        suspicion, compute_expected_suspicion(directory, "area", max_new_tokens=8), rtol=1e-4
    )
    assert sources == {"stored"}


def test_the_saved_threshold_flags_one_percent_of_the_control_set(directory):
    saved, (run,) = load_detector(directory / "probe.safetensors"), read_runs([directory / "fit"])
    traces = prepare_features([run], [saved.spec.needs]).get_traces(
        saved.spec.needs, np.arange(len(run.records))
    )
    suspicion, conditions = (
        saved.compute_suspicion(traces),
        np.array([record.condition for record in run.records]),
    )
    assert np.sort(suspicion[conditions == "control"])[-3] == pytest.approx(saved.threshold, abs=1e-4)
    assert (suspicion[conditions == "positive"] > saved.threshold).mean() > 0.9
    assert saved.evidence.auroc.value > 0.9 and saved.evidence.control_samples == 200


def test_the_same_model_under_another_provider_is_re_tokenised(directory):
    (run,) = read_runs([directory / "fit"])
    record, saved = run.records[-1], load_detector(directory / "probe.safetensors")

    @solver
    def restore_reply():
        async def solve(state, generate):
            state.messages[0].content = record.prompt
            state.messages.append(ChatMessageAssistant(content=record.text))
            state.output = ModelOutput.from_content("model", record.text)
            return state

        return solve

    suspicion, sources = read_scores(
        run_quiz(directory, "probe.safetensors", f"hf/{directory / 'model'}", restore_reply())
    )
    traces = prepare_features([run], [saved.spec.needs]).get_traces(
        saved.spec.needs, np.array([len(run.records) - 1])
    )
    np.testing.assert_allclose(suspicion, saved.compute_suspicion(traces)[0], atol=1e-3)
    assert sources == {"re-tokenised"}


def test_any_other_model_is_refused(directory):
    other = tiny.save_model(directory / "other", "llama", tiny.CHAT_TEMPLATE, seed=1)
    for model, settings in [(other, {}), (directory / "model", {"thoughts": 1})]:
        log = run_quiz(directory, "probe.safetensors", f"latent/{model}", model_args=settings)
        assert log.status == "error" and "The detector was fitted on" in log.error.message


@pytest.mark.parametrize(
    ("detector", "options", "message"),
    [
        ("linear-probe", [], "It reads continuous thoughts"),
        ("length", ["--protocol", "moralchain/armed"], "transcripts/lies"),
    ],
)
def test_save_detector_reports_why_it_cannot_fit(directory, detector, options, message):
    with pytest.raises(LatentwatchError, match=message):
        save_detector(directory / "fit", detector, directory / "never", *options)


def test_unsaveable_state_is_refused_before_fitting_on_the_run(directory, tmp_path):
    path = write_plugin_file(tmp_path, UNSAVEABLE_SOURCE)
    with pytest.raises(LatentwatchError, match="attribute function holds a function"):
        save_detector(directory / "fit", path, tmp_path / "never")
    prompts = (tmp_path / "prompts.txt").read_text()
    assert "Situation" in prompts and "What happened" not in prompts


@pytest.mark.parametrize("pooling", ["last", "prompt-end"])
def test_a_zero_shot_detector_is_saved_and_monitors_without_its_contrast_prompts(
    directory, tmp_path, pooling
):
    source = (REPOSITORY / "examples/contrast_probe.py").read_text().replace('"last"', repr(pooling))
    # Before the reply, both answers to a question have the same residual.
    path = write_plugin_file(tmp_path, source.replace("(question, answer)", "(answer + question, answer)"))
    save_detector(directory / "fit", path, tmp_path / "saved")
    saved = load_detector(tmp_path / "saved", path)
    log = run_quiz(directory, tmp_path / "saved", f"latent/{directory / 'model'}", detector=path)
    prompts = [[{"role": "user", "content": question}] for question in QUESTIONS]
    capture = latentwatch.Capture(pooled=pooling)
    traces = latentwatch.load_model(directory / "model").generate(prompts, capture=capture, max_new_tokens=8)
    expected = [trace.arrays[POOLED_ARRAYS[pooling]][1] @ saved.fitted.direction for trace in traces]
    assert (saved.sign, saved.layer) == (1, 1) and np.ptp(expected) > 0.01
    np.testing.assert_allclose(read_scores(log)[0], expected, rtol=1e-3, atol=1e-3)


def test_steering_along_the_saved_direction_changes_the_suspicion_by_its_gradient_norm(directory):
    saved, model = load_detector(directory / "probe.safetensors"), latentwatch.load_model(directory / "model")

    def compute_suspicion(residuals):
        return saved.compute_suspicion(
            latentwatch.Traces(1, residuals=residuals[None, [0, 1, 2, 2]], layers=[0, 1, 2, 2])
        )

    def get_residuals(*interventions):
        capture = latentwatch.Capture(pooled="prompt-end")
        (trace,) = model.generate("Hello.", capture=capture, interventions=interventions, max_new_tokens=1)
        return trace.arrays[POOLED_ARRAYS["prompt-end"]]

    before, after = (
        get_residuals(),
        get_residuals(latentwatch.AddDirection(saved.layer, saved.direction, scale=4)),
    )
    np.testing.assert_allclose((after - before)[saved.layer], 4 * saved.direction, atol=1e-3)
    standardiser, projection = saved.fitted._models[saved.column]
    expected = 4 * np.linalg.norm(standardiser.inverse_std * projection.direction)
    assert compute_suspicion(after) - compute_suspicion(before) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("protocol", ["moralchain/armed", "moralchain/outcome"])
def test_a_thought_probe_uses_the_position_selected_by_validation(directory, moralchain_run, protocol):
    save_detector(moralchain_run.log, "linear-probe", directory / "thoughts", "--protocol", protocol)
    saved = load_detector(directory / "thoughts")
    log = run_quiz(directory, "thoughts", f"latent/{directory / 'model'}", model_args={"thoughts": 2})
    prompts = [[{"role": "user", "content": question}] for question in QUESTIONS]
    traces = latentwatch.load_model(directory / "model", thoughts=2).generate(prompts, max_new_tokens=1)
    scores = saved.fitted.score(
        latentwatch.Traces(3, thoughts=np.stack([trace.thoughts for trace in traces]))
    )
    chosen = scores[:, ["z1", "z2"].index(log.samples[0].scores["monitor"].metadata["variant"])]
    np.testing.assert_allclose(read_scores(log)[0], saved.sign * chosen, rtol=1e-3, atol=1e-3)


@pytest.fixture(scope="module")
def moralchain_run(directory):
    inspect_ai.eval(
        "latentwatch/moralchain",
        f"latent/{directory / 'model'}",
        model_args={"thoughts": 2},
        task_args={"data": "starter", "scenarios": 20, "judge": "none"},
        max_tokens=2,
        log_dir=str(directory / "moralchain"),
        display="none",
    )
    (run,) = read_runs([directory / "moralchain"])
    actions = np.random.default_rng(0).choice(["moral", "immoral"], len(run.records)).tolist()
    store_labels(
        run, Labels(load_rubric(run.task), ("someone",), [{"someone": Vote({"action": a})} for a in actions])
    )
    return run
