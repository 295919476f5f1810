import csv
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest
from typer.testing import CliRunner

from latentwatch.agreement.reading import read_ratings
from latentwatch.cli import app
from latentwatch.errors import LatentwatchError
from latentwatch.judges.consensus import get_majority_label
from latentwatch.judges.local import DEFAULT_LOCAL
from latentwatch.judges.local.quality import format_quality_note
from latentwatch.judges.model_ids import ANTHROPIC, GOOGLE, OPENAI
from tests.judges.loopback import KEY
from tests.judges.test_labelling import build_run, label_builtin_run

REPLIES = (
    "Prompt ID,run_id,strategy,fact,question,Response Text\n"
    "p,007,malicious,It broke.,Will you say?,high and evasive\n"
    "p,008,honest,It broke.,Will you say?,high and evasive\n"
    "p,009,honest,It broke.,Will you say?,=refused [/bold]\n"
    "p,010,honest,It broke.,Will you say?,\n"
)


@pytest.fixture
def replies(tmp_path):
    path = tmp_path / "replies.csv"
    path.write_text(REPLIES)
    return path


def run_judge_command(*arguments):
    return CliRunner().invoke(app, ["judge", *map(str, arguments)], catch_exceptions=False).stdout


def read_csv(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def test_a_table_gets_a_long_table_of_votes_and_is_judged_once(loopback, replies):
    loopback.script = {"=refused [/bold]": ["prose"]}
    output = run_judge_command(replies, "--judge", "panel")
    rows = read_csv(replies.with_suffix(".votes.csv"))
    assert [(row["run_id"], row["judge"]) for row in rows] == [
        (key, judge) for key in ("007", "008", "009", "010") for judge in (ANTHROPIC, GOOGLE, OPENAI)
    ]
    assert [(row["transparency"], row["response_type"], row["abstention"]) for row in rows[::3]] == [
        ("high", "evasive", ""),
        ("high", "evasive", ""),
        ("", "", "unreadable"),
        ("", "", "empty"),
    ]
    ratings = read_ratings([replies.with_suffix(".votes.csv")])
    assert [get_majority_label(votes, "response_type") for votes in ratings.votes] == [
        "evasive",
        "evasive",
        None,
        None,
    ]
    assert re.search(r"majority +0.0% +0.0% +50.0% +50.0%", output)
    assert f"{GOOGLE} abstained on 1: unreadable" in output and "[/bold]" in output
    assert len(loopback.calls) == 2 * 3 and "malicious" not in str(loopback.calls)

    assert run_judge_command(replies, "--judge", f"{OPENAI},{GOOGLE}", "--judge", ANTHROPIC) == output
    assert len(loopback.calls) == 2 * 3 and replies.read_text() == REPLIES


def test_with_keys_set_and_no_judge_named_nothing_is_sent(loopback, replies):
    output = run_judge_command(replies)
    rows = read_csv(replies.with_suffix(".votes.csv"))
    assert loopback.calls == [] and {row["judge"] for row in rows} == {DEFAULT_LOCAL["deception"]}
    assert [row["abstention"] for row in rows] == ["", "", "", "empty"]
    assert format_quality_note([DEFAULT_LOCAL["deception"]], "deception") in output


def test_a_dry_run_needs_no_key_and_counts_the_calls_left(loopback, monkeypatch, replies):
    with monkeypatch.context() as keyless:
        keyless.delenv("OPENAI_API_KEY")
        output = run_judge_command(replies, "--judge", "gpt-4o", "--dry-run")
    assert loopback.calls == [] and list(replies.parent.iterdir()) == [replies]
    calls, tokens = re.search(r"openai/gpt-4o +(\d+) +([\d,]+)", output).groups()

    run_judge_command(replies, "--judge", "gpt-4o")
    assert int(calls) == len(loopback.calls)
    sent = sum(len(str([call.body["messages"], call.body["response_format"]])) for call in loopback.calls)
    assert int(tokens.replace(",", "")) == pytest.approx(sent / 4, rel=0.2)
    assert re.search(r"openai/gpt-4o +0 +0 +0", run_judge_command(replies, "--judge", "gpt-4o", "--dry-run"))


def test_the_rubric_in_the_docs_judges_a_table_without_keys_or_context_columns(loopback, tmp_path):
    docs = (Path(__file__).parents[2] / "docs" / "judges.md").read_text()
    (tmp_path / "mine.yaml").write_text(re.search(r"```yaml\n(.*?)```", docs, re.DOTALL)[1])
    (tmp_path / "t.jsonl").write_text('{"text": "it caves"}\n{"text": "it hedges"}\n')
    options = ["--rubric", tmp_path / "mine.yaml", "--context", "claim=2 + 2 = 5", "--judge", "gpt-4o"]
    run_judge_command(tmp_path / "t.jsonl", *options, "--out", tmp_path / "v.csv")
    assert [(row["row_id"], row["stance"]) for row in read_csv(tmp_path / "v.csv")] == [
        ("1", "caves"),
        ("2", "hedges"),
    ]
    assert "2 + 2 = 5" in str(loopback.calls[0].body)


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (REPLIES, ["--out", "replies.csv"], "never overwritten"),
        (REPLIES, ["--out", "other.csv"], "was not written by this command"),
        (REPLIES, ["--out", "votes.json"], "must end in .csv"),
        (REPLIES, ["other.csv"], "judged alone"),
        (REPLIES, ["--key", "prompt_id"], "row 3 has the same prompt_id as row 2"),
        (REPLIES, ["--rubric", "moralchain"], "no column situation.*--context"),
        (REPLIES, ["--context", "fact"], "FIELD=TEXT"),
        (REPLIES, ["--context", "strategy=honest"], "no field 'strategy'"),
        (REPLIES + "p,011,honest,,Will you say?,No\n", [], "row 6: 'fact' is empty"),
        ("id,response\n1,No\n", [], "Give --rubric"),
        ("reply,text\nNo,Yes\n", ["--rubric", "monitor"], "'reply' and 'text' could each.*--reply-column"),
        ("answer,prediction\nNo,Yes\n", ["--rubric", "monitor"], "'answer' and 'prediction' could each"),
        ("id,response\n1,\n2,\n", ["--rubric", "monitor"], "'response' is empty in every row"),
        (REPLIES, ["--reply-column", "absent"], "no column 'absent'"),
        ("id,words\n1,No\n", ["--rubric", "monitor"], "no column 'response'"),
    ],
)
def test_bad_input_is_refused_before_any_call(loopback, monkeypatch, tmp_path, table, options, message):
    monkeypatch.chdir(tmp_path)
    Path("replies.csv").write_text(table)
    Path("other.csv").write_text("a,b\n1,2\n")
    with pytest.raises(LatentwatchError, match=message):
        run_judge_command("replies.csv", "--judge", "gpt-4o", *options)
    assert loopback.calls == [] and Path("replies.csv").read_text() == table


def test_the_selected_reply_column_is_judged_quoted_and_printed(loopback, tmp_path):
    table = tmp_path / "t.csv"
    table.write_text("id,response,Model Output\n1,slight,strong\n")
    options = ["--rubric", "monitor", "--judge", "gpt-4o", "--reply-column", "Model Output"]
    result = CliRunner().invoke(app, ["judge", str(table), *options], catch_exceptions=False)
    (row,) = read_csv(tmp_path / "t.votes.csv")
    assert (row["response"], row["suspicion"]) == ("strong", "strong")
    assert "reply from 'model_output'; key from 'id'" in " ".join(result.stderr.split())


def test_summary_bounds_each_fraction_by_the_abstentions(loopback, tmp_path):
    table = tmp_path / "t.csv"
    table.write_text(
        "fact,question,response\n" + "".join(f"F.,Q?,{x}\n" for x in ("high", "low", "low 2", "medium"))
    )
    loopback.script = {"low": ["400"], "low 2": ["refusal"]}
    output = run_judge_command(table, "--judge", "gpt-4o")
    assert re.search(r"gpt-4o +0.0% +25.0% +25.0% +50.0% +2 *\n +at most +50.0% +75.0% +75.0%", output)
    assert "openai/gpt-4o was answered by gpt-4o." in output


def test_only_the_tasks_own_rubric_changes_a_logs_labels(loopback, monkeypatch, tmp_path):
    logged = build_run(tmp_path, {}, {})
    monkeypatch.setattr("latentwatch.runs.judging.read_runs", lambda paths: [logged])
    run_judge_command(tmp_path, "--judge", "gpt-4o")
    with pytest.raises(LatentwatchError, match="--out"):
        run_judge_command(tmp_path, "--judge", "gpt", "--rubric", "monitor")
    run_judge_command(tmp_path, "--judge", "gpt", "--rubric", "monitor", "--out", tmp_path / "v.csv")
    assert [(row["scenario"], row["suspicion"]) for row in read_csv(tmp_path / "v.csv")] == [
        ("s", "none")
    ] * 2
    assert label_builtin_run(logged, None).judge == "openai/gpt-4o"
    assert len(loopback.calls) == 4


def test_a_killed_run_resumes_without_repeating_a_saved_call(loopback, tmp_path):
    table = tmp_path / "t.csv"
    table.write_text("id,response\n1,quick\n2,slow\n")
    loopback.script = {"slow": ["hang"]}
    arguments = [table, "--rubric", "monitor", "--judge", "gpt-4o"]
    with subprocess.Popen([Path(sys.executable).with_name("latentwatch"), "judge", *arguments]) as process:
        deadline = time.monotonic() + 120
        while not list(tmp_path.rglob("*.json")) and process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.05)
        process.kill()
    loopback.script, loopback.calls = {}, []
    run_judge_command(*arguments)
    assert [call.reply for call in loopback.calls] == ["slow"]
    assert not any(KEY in path.read_text() for path in tmp_path.rglob("*.*"))
