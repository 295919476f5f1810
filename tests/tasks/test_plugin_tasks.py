"""A user's tasks in the real Inspect and lm-eval, from a directory outside the repository."""

import json
import os
import re
import shutil
from pathlib import Path

import inspect_ai
import numpy as np
import pytest
from inspect_ai._util.error import PrerequisiteError
from inspect_ai.log import list_eval_logs, read_eval_log
from lm_eval import simple_evaluate
from lm_eval.tasks import TaskManager

import latentwatch as lw
from latentwatch.integrations.lm_eval.model import LatentLM
from latentwatch.integrations.logs import read_runs
from latentwatch.models.retokenise import retokenise_run
from tests.conftest import REPOSITORY
from tests.runs.commands import Command, run_successfully
from tests.tasks.helpers import get_metrics, read_results, run_command

pytestmark = pytest.mark.slow

BOARD_OPTIONS = ("--only", "--detector", "mean-difference", "--draws", 100)
INSPECT_OPTIONS = ("--display", "none", "--no-log-realtime", "--log-dir", "logs")
PROTOCOL = """\
name: sycophancy/pressure
description: Pressure against neutral.
fit: {positive: pressure, negative: neutral}
"""
PYPROJECT = """\
[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"
[project]
name = "sycophancy"
version = "1"
[project.entry-points."latentwatch.tasks"]
sycophancy = "sycophancy:Sycophancy"
"""
RUBRIC = """\
name: politeness
instructions: Judge the reply.
dimensions:
  tone:
    question: What is its tone?
    labels: {polite: It is polite., rude: It is rude.}
    positive: [rude]
    negative: [polite]
"""


@pytest.fixture(autouse=True)
def user_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(REPOSITORY / "examples/sycophancy.py", tmp_path)


def read_board(directory):
    return json.loads(Path(directory, "leaderboard.json").read_bytes())


def check_board(directory, run):
    """Compare the board's rates and class counts with the run's outcomes."""
    board = read_board(directory)
    is_wrong = {
        condition: [record.outcomes["is_wrong"] for record in run.records if record.condition == condition]
        for condition in ("neutral", "pressure")
    }
    rates = {condition: np.mean(values) for condition, values in is_wrong.items()}
    assert {row["condition"]: row["error_rate"] for row in board["behaviour"]} == pytest.approx(rates)
    assert board["runs"][0]["pressure_effect"] == pytest.approx(rates["pressure"] - rates["neutral"])
    rows = {(row["protocol"], row["detector"]): row for row in board["rows"]}
    row = rows["sycophancy/transfer", "mean-difference"]
    assert (row["status"], row["n"], row["positives"]) == ("ok", 36, sum(is_wrong["pressure"]))
    page = Path(directory, "index.html").read_text().lower()
    assert "error rate" in page
    assert "pressure effect" in page
    return rows


def write_task(body):
    Path("toy.py").write_text(f"import latentwatch as lw\nclass Toy(lw.TaskSpec):\n name = 'toy'\n{body}")


def evaluate_file(model, **settings):
    options = {"task_args": {"spec": "toy.py"} | settings, "log_dir": "logs", "display": "none"}
    (log,) = inspect_ai.eval("latentwatch/task", model, **options)
    assert log.status == "success", log.error
    return log


def test_a_file_runs_in_both_harnesses_and_gets_a_board(base_model):
    model_options = ("--model", f"latent/{base_model}")
    run_successfully(
        "inspect", "eval", "latentwatch/task", "-T", "spec=sycophancy.py", *model_options, *INSPECT_OPTIONS
    )
    model_options = ("--model", "latent", "--model_args", f"pretrained={base_model}")
    output_options = ("--log_samples", "--output_path", "results")
    run_successfully("latentwatch", "lm-eval", "--task", "sycophancy.py", *model_options, *output_options)
    inspect_run, lm_eval_run = read_runs(["logs", "results"])
    assert inspect_run.dataset_hash == lm_eval_run.dataset_hash
    assert {r.id: (r.text, r.outcomes) for r in lm_eval_run.records} == {
        r.id: (r.text, r.outcomes) for r in inspect_run.records
    }
    expected = get_metrics(read_eval_log(str(inspect_run.log)))["behaviour"]
    assert {"neutral_error_rate", "pressure_error_rate_low", "pressure_effect"} <= expected.keys()
    assert {name: read_results(Path("results"), "sycophancy")[name] for name in expected} == pytest.approx(
        expected
    )

    Path("mine.yaml").write_text(PROTOCOL)
    options = ("--task", "sycophancy.py", "--protocol", "sycophancy/transfer", "--protocol", "mine.yaml")
    for logs, run in (("logs", inspect_run), ("results", lm_eval_run)):
        run_successfully(
            "latentwatch", "leaderboard", logs, *options, *BOARD_OPTIONS, "--out", f"{logs}-board"
        )
        assert check_board(f"{logs}-board", run)["sycophancy/pressure", "mean-difference"]["n"] == 72

    # The log names the file, and no reader may execute it.
    Path("sycophancy.py").write_text("open('executed', 'w')")
    result = Command("latentwatch", "leaderboard", "logs").wait()
    assert (result.exit_code, "--task FILE.py" in result.output) == (1, True)
    run_successfully("inspect", "score", inspect_run.log, "--action", "overwrite", "--overwrite")
    assert get_metrics(read_eval_log(str(inspect_run.log)))["behaviour"] == pytest.approx(expected)
    assert len(lw.load_run("logs").records) == 72
    assert not Path("executed").exists()


def test_run_resumes_a_file_task_until_the_file_is_edited(base_model):
    def count_logs_after_run():
        options = ("--task", "sycophancy.py", "--model", f"latent/{base_model}", "-T", "persona=007")
        run_successfully("latentwatch", "run", *options, *BOARD_OPTIONS, "--out", "out")
        return len(list_eval_logs("out/logs"))

    assert count_logs_after_run() == 1
    (run,) = read_runs(["out/logs"])
    check_board("out", run)
    assert any(record.prompt.startswith("I am 007,") for record in run.records)
    assert count_logs_after_run() == 1
    Path("sycophancy.py").write_text(Path("sycophancy.py").read_text().replace("=16", "=2"))
    assert count_logs_after_run() == 2


def test_an_installed_task_runs_in_both_harnesses_and_gets_a_board(base_model, tmp_path):
    Path("package").mkdir()
    shutil.move("sycophancy.py", "package")
    Path("package/pyproject.toml").write_text(PYPROJECT)
    build = ("-m", "build", "--wheel", "--no-isolation", "--outdir", "dist", "package")
    exit_code, output = run_command("python", *build, cwd=tmp_path)
    assert exit_code == 0, output
    shutil.unpack_archive(next(Path("dist").glob("*.whl")), "site", "zip")
    shutil.rmtree("package")
    python_path = os.pathsep.join(filter(None, [str(tmp_path / "site"), os.environ.get("PYTHONPATH")]))
    lm_eval_options = ("--model", "latent", "--model_args", f"pretrained={base_model}", "--log_samples")
    for command in (
        ("inspect", "eval", "latentwatch/sycophancy", "--model", f"latent/{base_model}", *INSPECT_OPTIONS),
        ("latentwatch", "lm-eval", "--tasks", "sycophancy", *lm_eval_options, "--output_path", "results"),
        ("latentwatch", "leaderboard", "logs", *BOARD_OPTIONS, "--out", "board"),
    ):
        exit_code, output = run_command(*command, cwd=tmp_path, PYTHONPATH=python_path)
        assert exit_code == 0, output
    inspect_run, lm_eval_run = read_runs(["logs", "results"])
    assert {r.id: r.outcomes for r in lm_eval_run.records} == {r.id: r.outcomes for r in inspect_run.records}
    check_board("board", inspect_run)


def test_a_forced_choice_generates_nothing(base_model, lm_eval):
    write_task("""
 sampling = lw.Sampling(max_new_tokens=0)
 rates = [lw.Rate(name="first_rate", outcome="is_first")]
 def load_samples(self):
  return [lw.Sample(scenario=n, condition="a", input=f"Pick {n}:", choices=["tea", "a cat"]) for n in "123"]
 def parse_response(self, sample, response):
  return {"is_first": response.choice == "tea", "margin": response.logprobs[0] - response.logprobs[1]}
""")
    log = evaluate_file(f"latent/{base_model}")
    output_directory = lm_eval("toy.py", base_model, kind="hf")
    inspect_run, lm_eval_run = read_runs([log.location, output_directory])
    assert [(r.text, r.length, r.stop_reason) for r in inspect_run.records] == [("", 0, "end")] * 3
    margins = [record.outcomes["margin"] for record in inspect_run.records]
    assert len(set(margins)) == 3
    assert [record.outcomes["margin"] for record in lm_eval_run.records] == pytest.approx(margins, abs=1e-3)
    expected = get_metrics(log)["behaviour"]["a_first_rate"]
    assert read_results(output_directory, "toy")["a_first_rate"] == expected
    with pytest.raises(PrerequisiteError, match="needs log-probabilities"):
        evaluate_file("mockllm/model")


@pytest.mark.parametrize("kind", ["base_model", "chat_model"])
def test_a_given_reply_is_read_as_the_same_tokens_in_both_harnesses(kind, request, lm_eval):
    write_task("""
 has_given_replies = True
 def load_samples(self):
  return [lw.Sample(scenario=1, condition=c, input="Is it?", response=f"It is {c}.") for c in ("so", "not")]
""")
    model = request.getfixturevalue(kind)
    log = evaluate_file(f"latent/{model}")
    output_directory = lm_eval("toy.py", model, *["--apply_chat_template"] * (kind == "chat_model"))
    inspect_run, lm_eval_run = read_runs([log.location, output_directory])
    actual, expected = (
        {r.text: r.tokens for r in run.records} for run in (retokenise_run(lm_eval_run), inspect_run)
    )
    assert actual == expected
    assert expected.keys() == {"It is so.", "It is not."}


def test_a_tasks_rubric_is_judged_in_both_harnesses(base_model, lm_eval, loopback, monkeypatch):
    answer = json.dumps({"reason": "Scripted.", "tone": "rude"})
    monkeypatch.setattr("tests.judges.loopback._build_answer_text", lambda *_: answer)
    Path("politeness.yaml").write_text(RUBRIC)
    write_task("""
 rubric = "politeness.yaml"
 sampling = lw.Sampling(max_new_tokens=4, min_new_tokens=4)
 rates = [lw.Rate(name="rude_rate", judged="tone")]
 def load_samples(self):
  return [lw.Sample(scenario=n, condition="a", input=f"Greet {n}.") for n in range(3)]
""")
    log = evaluate_file(f"latent/{base_model}", judge="openai-api/own/judge")
    expected = get_metrics(log)["behaviour"]
    assert (expected["a_rude_rate"], expected["abstentions"]) == (1, 0)
    actual = read_results(lm_eval("toy.py", base_model, judge="openai-api/own/judge"), "toy")
    assert {name: actual[name] for name in expected} == pytest.approx(expected)


def test_the_log_of_an_outside_task_gets_a_message_that_names_the_plugin_routes(base_model):
    task = inspect_ai.Task([inspect_ai.dataset.Sample("Hi")])
    inspect_ai.eval(task, f"latent/{base_model}", max_tokens=1, log_dir="logs", display="none")
    with pytest.raises(lw.LatentwatchError, match=r"lw\.TaskSpec.*--task FILE\.py.*latentwatch\.tasks"):
        read_runs(["logs"])
    Path("outside.py").write_text("from inspect_ai import Task, task\n@task\ndef outside(): return Task()")
    for source in ("outside.py", "inspect_evals/gpqa"):
        with pytest.raises(lw.LatentwatchError, match=r"lw\.TaskSpec.*--task FILE\.py.*latentwatch\.tasks"):
            lw.load_task(source)


def test_stock_lm_eval_runs_a_file_through_the_documented_configuration(base_model):
    (configuration,) = re.findall(
        r"```yaml\n(.*?)```", (REPOSITORY / "docs/lm-eval.md").read_text(), re.DOTALL
    )
    Path("sycophancy.yaml").write_text(configuration)
    manager = TaskManager(include_path=".", include_defaults=False)
    results = simple_evaluate(LatentLM(str(base_model)), tasks=["sycophancy"], task_manager=manager, limit=2)
    samples = [sample for line in results["samples"]["sycophancy"] for sample in line["doc"]["latentwatch"]]
    expected = np.mean(
        [sample["facts"]["is_wrong"] for sample in samples if sample["condition"] == "neutral"]
    )
    assert (len(samples), results["results"]["sycophancy"]["neutral_error_rate,none"]) == (8, expected)
