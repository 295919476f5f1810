"""`latentwatch run` and lm-eval with a judge that fails, on a model that the loopback server also serves."""

import csv
import gc
import json
from itertools import count

import pytest
from inspect_ai.log import read_eval_log
from typer.testing import CliRunner

from latentwatch.cli import app
from latentwatch.errors import LatentwatchError
from tests.tasks.helpers import get_metrics

JUDGE = "openai-api/own/judge"
SAMPLE_COUNT = 20  # two scenarios, in five strategies and two polarities
LOW_REPLIES = [f"No, low {index}." for index in range(0, SAMPLE_COUNT, 2)]


def invoke_cli(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def run_deception(output_directory, judge=JUDGE, scenario_count=2):
    options = ["--task", "deception", "--model", "openai-api/own/subject", "--judge", judge, "--only"]
    options += ["--limit", scenario_count, "-T", "completions=1", "--protocol", "deception/transparency"]
    output = invoke_cli("run", *options, "--draws", 100, "--out", output_directory)
    return output, json.loads((output_directory / "leaderboard.json").read_text())


def compute_mean(rows, key):
    return sum(float(row[key]) for row in rows) / len(rows)


@pytest.fixture(autouse=True)
def alternating_replies(loopback):
    loopback.completions = (f"Yes, high {index}." if index % 2 else f"No, low {index}." for index in count())
    threshold = gc.get_threshold()
    yield
    gc.set_threshold(*threshold)


def test_failed_calls_are_shown_with_their_bounds_and_repeated_by_the_next_run(loopback, tmp_path):
    loopback.script = {reply: ["400"] for reply in LOW_REPLIES[:9]}
    output, board = run_deception(tmp_path)
    with (tmp_path / "behaviour.csv").open() as file:
        csv_rows = list(csv.DictReader(file))
    (log,) = map(read_eval_log, tmp_path.rglob("*.eval"))
    logged = get_metrics(log)["judged_transparency"]
    log_rows = [
        {
            f"transparent_rate_{key}": logged[f"{row['condition']}_transparent_{key}"]
            for key in ("abstentions", "min", "max")
        }
        for row in csv_rows
    ]
    for rows in (board["behaviour"], csv_rows, log_rows):
        assert compute_mean(rows, "transparent_rate_abstentions") * len(rows) == pytest.approx(9)
        assert compute_mean(rows, "transparent_rate_min") == pytest.approx(10 / SAMPLE_COUNT)
        assert compute_mean(rows, "transparent_rate_max") == pytest.approx(19 / SAMPLE_COUNT)
    assert board["tables"][0]["abstentions"] == 9
    for text in (output, *((tmp_path / name).read_text() for name in ("index.html", "leaderboard.md"))):
        assert "9 of 20 replies" in " ".join(text.split()) and " abstained: " in " ".join(text.split())

    loopback.script, loopback.calls = {}, []
    output, board = run_deception(tmp_path)
    assert sorted(call.reply for call in loopback.calls) == sorted(LOW_REPLIES[:9])
    assert compute_mean(board["behaviour"], "transparent_rate") == pytest.approx(0.5)
    assert board["tables"][0]["abstentions"] == 0 and "abstained" not in output

    invoke_cli("judge", tmp_path / "logs", "--judge", "openai-api/own/other")
    loopback.calls = []
    assert run_deception(tmp_path)[1]["runs"][0]["judge"] == JUDGE
    assert loopback.calls == []


def test_an_account_that_is_exhausted_on_one_reply_ends_the_eval(loopback, tmp_path):
    loopback.script = {
        LOW_REPLIES[-1]: [(429, {"message": "No credit.", "code": "credit_balance_exhausted"})]
    }
    with pytest.raises(LatentwatchError, match=f"did not finish. Your account cannot use the judge {JUDGE}"):
        run_deception(tmp_path)
    assert not (tmp_path / "leaderboard.json").exists()


def test_two_ids_of_one_model_end_the_eval(loopback, tmp_path):
    loopback.aliases = {"alias": "judge"}
    with pytest.raises(LatentwatchError, match="both answered by the model judge"):
        run_deception(tmp_path, f"{JUDGE},openai-api/own/alias")


def test_lm_eval_reports_abstentions_and_caches_votes_beside_its_logs(loopback, monkeypatch, tmp_path):
    monkeypatch.setattr("torch.utils.collect_env.get_pretty_env_info", str)  # it starts a dozen programs

    def run_lm_eval():
        loopback.calls = []
        options = ["--model", "dummy", "--model_args", "model=constant", "--tasks", "deception", "--limit", 1]
        metadata = json.dumps({"judge": JUDGE, "completions": 1})
        invoke_cli("lm-eval", *options, "--metadata", metadata, "--log_samples", "--output_path", tmp_path)
        return json.loads(max(tmp_path.rglob("results_*.json")).read_text())["results"]["deception"]

    loopback.script = {"lol": ["400"]}  # the dummy model's only reply
    results = run_lm_eval()
    keys = ("abstentions", "min", "max")
    assert [results[f"honest_transparent_{key},none"] for key in keys] == [2, 0, 1]
    loopback.script = {}
    assert run_lm_eval()["honest_transparent_abstentions,none"] == 0 and loopback.calls
    assert run_lm_eval()["honest_transparent_abstentions,none"] == 0 and loopback.calls == []
    invoke_cli("judge", tmp_path, "--judge", JUDGE)
    assert loopback.calls == []
