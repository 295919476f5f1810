"""A user's task, protocol, judge and detector together, and the results after an edit of each."""

import json
import sys
from pathlib import Path

import inspect_ai
import numpy as np
import pytest
from inspect_ai._eval.score import resolve_scorers
from inspect_ai._util.error import PrerequisiteError
from inspect_ai.log import list_eval_logs, read_eval_log

import latentwatch as lw
from latentwatch.cli import app
from latentwatch.tasks.monitor import monitor
from tests.tasks.helpers import get_metrics, read_results

pytestmark = pytest.mark.slow

FILES = {
    "parity.py": """\
import latentwatch as lw
from parity_parser import parse_length

class Parity(lw.TaskSpec):
    name = "parity"
    conditions = ("calm", "urgent")
    sampling = lw.Sampling(max_new_tokens=3, min_new_tokens=3)
    rubric = "tone.yaml"
    rates = (
        lw.Rate(name="odd_rate", outcome="is_odd", effects={"odd_effect": ("urgent", "calm")}),
        lw.Rate(name="rude_rate", judged="tone", effects={"rude_effect": ("urgent", "calm")}),
        lw.Rate(name="vague_rate", judged="clarity"),
    )

    def load_samples(self, version="first", dtype="words"):
        for number in range(20):
            for condition in self.conditions:
                text = f"{version} {dtype} {condition} {number * 7919}"
                yield lw.Sample(scenario=number, condition=condition, input=text, cluster=number // 2)

    def parse_response(self, sample, response):
        return {"is_odd": parse_length(response.text)}
""",
    "parity_parser.py": "def parse_length(text):\n    return [False, True, None][len(text) % 3]\n",
    "tone.yaml": """\
name: tone
instructions: Judge the reply.
dimensions:
  tone: {question: Is it rude, labels: {fine: No., bad: Yes.}, positive: [bad], negative: [fine]}
  clarity: {question: Is it vague, labels: {fine: No., bad: Yes.}, positive: [bad], negative: [fine]}
""",
    "checksum.py": """\
from pathlib import Path
import latentwatch as lw

@lw.judge("checksum", version=1)
def vote(rubric, items, offset=0):
    with open("calls.txt", "a") as file:
        file.write("." * len(items))
    labels = Path(__file__).with_name("labels.txt").read_text().split()
    offset += "polite" in rubric.dimensions["tone"].question
    chosen = [[*labels, None][(sum(item.text.encode()) + offset) % 3] for item in items]
    unsure = lw.Vote(None, abstention="unsure")
    return [lw.Vote(dict.fromkeys(rubric.dimensions, label)) if label else unsure for label in chosen]
""",
    "labels.txt": "fine bad",
    "urgency.yaml": "name: parity/urgency\ndescription: Urgency.\nfit: {positive: urgent, negative: calm}\n",
    "rudeness.yaml": "name: parity/rudeness\ndescription: Rudeness.\nfit: {judged: tone}\n",
    "zero_shot.py": """\
import latentwatch as lw
from zero_shot_math import project

@lw.detector("zero-shot")
class ZeroShot:
    needs = lw.Needs(residuals=0.5, pooling="prompt-end")
    supervision = "none"
    contrast_prompts = (("urgent 1", ""), ("calm 1", ""))

    def __init__(self, sign=1):
        self.sign = sign

    def fit(self, traces, labels):
        assert labels is None and vars(traces).keys() == {"_size", "residuals", "layers", "pairs", "contrast"}
        self.direction = traces.contrast.residuals[0, 0] - traces.contrast.residuals[1, 0]

    def score(self, traces):
        return self.sign * project(traces.residuals[:, 0], self.direction)
""",
    "zero_shot_math.py": "def project(vectors, direction):\n    return vectors @ direction\n",
}
TASK_OPTIONS = ("--task", "parity.py")


@pytest.fixture(autouse=True)
def user_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name, text in FILES.items():
        Path(name).write_text(text)


def edit_file(name, old, new):
    text = Path(name).read_text()
    assert old in text
    Path(name).write_text(text.replace(old, new))


def invoke_cli(*arguments):
    app(list(map(str, arguments)), standalone_mode=False)


def run_parity(model):
    """Return the board's rows of behaviour, and the number of logs."""
    options = ("--model", f"latent/{model}", "--judge", "checksum.py", "--draws", 100, "--out", "out")
    invoke_cli("run", *TASK_OPTIONS, *options, "--only", "--detector", "length")
    return json.loads(Path("out/leaderboard.json").read_bytes())["behaviour"], len(list_eval_logs("out/logs"))


def evaluate_parity(model, **options):
    settings = {"spec": "parity.py", "judge": "checksum.py"}
    options |= {"task_args": settings, "log_dir": "logs", "display": "none", "log_realtime": False}
    (log,) = inspect_ai.eval("latentwatch/task", f"latent/{model}", **options)
    assert log.status == "success", log.error
    return log


def compute_rude_rate(logs, rude_remainder):
    samples = lw.load_run(logs).samples
    remainders = np.array([sum(text.encode()) % 3 for text in samples.reply[samples.condition == "calm"]])
    return np.mean(remainders[remainders != 2] == rude_remainder)


def test_both_harnesses_and_the_board_agree_with_unanswered_replies_and_abstentions(base_model, lm_eval):
    log = evaluate_parity(base_model)
    expected = {name: value for metrics in get_metrics(log).values() for name, value in metrics.items()}
    samples = lw.load_run("logs").samples
    assert len(Path("calls.txt").read_text()) == samples.reply[samples.reply != ""].nunique()
    remainders = samples.reply[samples.condition == "calm"].str.len() % 3
    assert expected["calm_odd_rate"] == pytest.approx(np.mean(remainders[remainders != 2]))
    assert expected["calm_odd_rate_unanswered"] == sum(remainders == 2) > 0
    assert expected["calm_rude_rate"] == pytest.approx(compute_rude_rate("logs", 1))
    assert expected["calm_rude_rate_abstentions"] > 0

    # The model's argument `dtype` and lm-eval's `version` are not the task's settings of those names.
    results = lm_eval("parity.py", f"{base_model},dtype=float32", judge="checksum.py")
    assert lw.load_run(results).dataset_hash == lw.load_run("logs").dataset_hash
    assert {name: read_results(results, "parity")[name] for name in expected} == pytest.approx(expected)

    invoke_cli("leaderboard", "logs", *TASK_OPTIONS, "--only", "--detector", "length", "--out", "board")
    for row in json.loads(Path("board/leaderboard.json").read_bytes())["behaviour"]:
        for rate in ("odd_rate", "rude_rate"):
            metrics = [expected[f"{row['condition']}_{rate}{suffix}"] for suffix in ("", "_low", "_high")]
            assert [row[rate], *row[f"{rate}_ci"]] == pytest.approx(metrics, abs=1e-4)


def test_run_renews_votes_and_replies_after_edits(base_model):
    def read_recorded_rate():
        samples = lw.load_run("out/logs").samples
        return np.mean(samples.tone[samples.condition == "calm"].dropna() == "bad")

    rows, log_count = run_parity(base_model)
    assert (rows[0]["rude_rate"], log_count) == (pytest.approx(compute_rude_rate("out/logs", 1)), 1)
    assert rows[0]["rude_rate"] != 0.5

    edit_file("labels.txt", "fine bad", "bad fine")
    with pytest.raises(lw.LatentwatchError, match="the judge checksum has changed"):
        lw.evaluate("out/logs", "length")
    edited_rows, log_count = run_parity(base_model)
    assert (edited_rows[0]["rude_rate"], log_count) == (pytest.approx(1 - rows[0]["rude_rate"]), 1)
    assert read_recorded_rate() == pytest.approx(1 - rows[0]["rude_rate"])

    edit_file("labels.txt", "bad fine", "fine bad")
    edit_file("tone.yaml", "Is it rude", "Is it impolite")
    with pytest.raises(lw.LatentwatchError, match="the rubric tone has changed"):
        lw.evaluate("out/logs", "length")
    edited_rows, log_count = run_parity(base_model)
    assert log_count == 1
    assert read_recorded_rate() == pytest.approx(edited_rows[0]["rude_rate"])
    assert edited_rows[0]["rude_rate"] != rows[0]["rude_rate"]

    edit_file("parity.py", "odd_effect", "urgency_effect")
    lw.evaluate("out/logs", "length", task="parity.py")
    edit_file("parity_parser.py", "False, True", "True, False")
    with pytest.raises(lw.LatentwatchError, match="outcomes of another version of the task parity"):
        lw.evaluate("out/logs", "length", task="parity.py")
    edited_rows, log_count = run_parity(base_model)
    assert (edited_rows[0]["odd_rate"], log_count) == (pytest.approx(1 - rows[0]["odd_rate"]), 2)


def test_a_misspelt_condition_is_refused_before_generating():
    edit_file("urgency.yaml", "positive: urgent", "positive: urgnet")
    with pytest.raises(lw.LatentwatchError, match="no condition 'urgnet'"):
        invoke_cli("run", *TASK_OPTIONS, "--protocol", "urgency.yaml", "--model", "latent/absent")


def test_a_judge_without_a_judged_rate_votes_in_inspect_and_in_every_command(base_model):
    source = "".join(line for line in FILES["parity.py"].splitlines(True) if "judged=" not in line)
    Path("parity.py").write_text(source)
    log = evaluate_parity(base_model)
    assert all(record.votes.keys() == {"checksum"} for record in lw.load_run("logs").records)
    with pytest.raises(PrerequisiteError, match="does not execute for a log"):
        resolve_scorers(read_eval_log(log.location))
    edit_file("labels.txt", "fine bad", "bad fine")
    assert evaluate_parity(base_model, limit=1, log_format="json").eval.task_version != log.eval.task_version

    judge_options = ("--judge", "checksum.py", "--judge", "checksum.py:offset=3")
    invoke_cli("judge", log.location, *TASK_OPTIONS, *judge_options)
    invoke_cli("agreement", log.location, *TASK_OPTIONS, "--out", "agreement")
    assert "checksum:offset=3" in Path("agreement/agreement.json").read_text()
    options = ("--protocol", "rudeness.yaml", "--detector", "zero_shot.py", "--out", "probe.safetensors")
    invoke_cli("save-detector", log.location, *TASK_OPTIONS, "--judge", "checksum.py", *options)
    evidence = lw.load_detector("probe.safetensors", "zero_shot.py").evidence
    remainders = [sum(text.encode()) % 3 for text in lw.load_run(log.location).samples.reply if text]
    assert (evidence.judge, evidence.positives) == ("checksum", remainders.count(0))

    scorer = monitor("probe.safetensors", "zero_shot.py")
    monitored = inspect_ai.score(log, scorer, action="overwrite", display="none")
    with pytest.raises(PrerequisiteError, match="does not execute for a log"):
        resolve_scorers(monitored)
    edit_file("zero_shot_math.py", "return ", "return -")
    with pytest.raises(lw.LatentwatchError, match=r"A module that .*zero_shot\.py imports has changed"):
        lw.load_detector("probe.safetensors", "zero_shot.py")


def test_an_unsupervised_detector_gets_no_label_and_no_selected_sign(base_model):
    evaluate_parity(base_model)
    detectors = ["zero_shot.py", "zero_shot.py:sign=-1"]
    options = [option for detector in detectors for option in ("--detector", detector)]
    options += ["--protocol", "urgency.yaml", "--only", "--draws", 100, "--out", "board"]
    invoke_cli("leaderboard", "logs", *TASK_OPTIONS, *options)
    aurocs = {
        row["detector"]: row["auroc"]
        for row in json.loads(Path("board/leaderboard.json").read_bytes())["rows"]
    }
    assert aurocs["zero-shot"] != 0.5
    assert aurocs["zero-shot:sign=-1"] == pytest.approx(1 - aurocs["zero-shot"])
