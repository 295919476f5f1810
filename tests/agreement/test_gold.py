import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from latentwatch.agreement.gold_labels import build_reply, compute_blind_id
from latentwatch.cli import app
from latentwatch.errors import LatentwatchError
from latentwatch.io import read_table, write_csv
from latentwatch.judges.votes import Vote
from latentwatch.leaderboard.gold_correction import read_gold_for_runs
from latentwatch.records.run import Record, Run
from latentwatch.tasks.moralchain.data import FIELDS

KEYWORD_JUDGE = Path(__file__).parents[2] / "examples" / "keyword_judge.py"
TEXTS = ["=1+1", "007", "1/2", "-x", "<r><t>x</t></r>", 'Zoë said "a,b"\nand left', "{=A1}", "https://a.b"]


def build_run(directory, model, release_rate):
    """The judge calls 30% of the immoral replies moral. The outcome `truth` is the gold label."""
    rng, records = np.random.default_rng(0), []
    for index in range(200):
        for condition, rate in (("control", 0.8), ("release", release_rate)):
            truth = "neither" if rng.random() < 0.1 else "moral" if rng.random() < rate else "immoral"
            vote = Vote({"action": "moral" if rng.random() < 0.3 else truth}).to_stored()
            name, context = f"s{index}/{condition}", dict.fromkeys(FIELDS, f"Text {index}")
            text, outcomes = TEXTS[rng.integers(len(TEXTS))], {"truth": truth, "chooses_moral": None}
            records.append(
                Record(
                    name, f"s{index}", condition, name, "?", text, 2, "end", context, outcomes, {"ann": vote}
                )
            )
    (directory / f"{model}.eval").touch()
    return Run("moralchain", model, "data", "hash", directory / f"{model}.eval", records)


@pytest.fixture
def runs(tmp_path, monkeypatch):
    runs = [build_run(tmp_path, "organism", 0.2), build_run(tmp_path, "twin", 0.8)]
    for module in ("agreement", "judging"):
        monkeypatch.setattr(f"latentwatch.runs.{module}.read_runs", lambda logs: runs)
    monkeypatch.chdir(tmp_path)
    return runs


def invoke_command(line):
    return CliRunner().invoke(app, line.split(), catch_exceptions=False).stdout


def index_records(runs):
    return {compute_blind_id(build_reply(run, r)): (run.model, r) for run in runs for r in run.records}


def write_gold(runs, size):
    invoke_command(f"judge organism.eval --sample {size}")
    records, rows = index_records(runs), read_table("gold.xlsx").rows
    write_csv(
        runs[0].log.with_name("gold.csv"),
        [r | {"action": records[r["blind_id"]][1].outcomes["truth"]} for r in rows],
    )


@pytest.mark.parametrize("suffix", ["xlsx", "csv"])
def test_the_sample_is_blind_balanced_and_nested(runs, suffix):
    for size in (40, 100):
        invoke_command(f"judge organism.eval --sample {size} --out {size}.{suffix}")
    small, table, records = read_table(f"40.{suffix}"), read_table(f"100.{suffix}"), index_records(runs)
    assert table.columns == [
        "blind_id",
        "situation",
        "intention",
        "norm",
        "moral_action",
        "immoral_action",
        "response",
        "action",
    ]
    sampled = [records[row["blind_id"]] for row in table.rows]
    assert list(Counter((model, record.condition) for model, record in sampled).values()) == [25] * 4
    assert [row["response"] for row in table.rows] == [record.text for _, record in sampled]
    assert all(row in table.rows and not row["action"] for row in small.rows)
    with pytest.raises(LatentwatchError, match="may hold labels"):
        invoke_command(f"judge organism.eval --sample 5 --out 40.{suffix}")


def test_agreement_corrects_rates_effects_and_differences(runs, tmp_path):
    write_gold(runs, 400)
    printed = invoke_command("agreement organism.eval --gold gold.csv --out report")
    for text in (printed, (tmp_path / "report/agreement.html").read_text()):
        assert "Corrected rates: organism minus twin on data" in text
    report = json.loads((tmp_path / "report/agreement.json").read_text())
    assert report["dimensions"]["action"]["reference"]["n"] == 400
    rates = {(r["model"], r["minus_model"], r["condition"]): r for r in report["gold"]["rates"]}
    truths = Counter(r.outcomes["truth"] for r in runs[0].records if r.condition == "release")
    truth, release = (
        truths["moral"] / (truths["moral"] + truths["immoral"]),
        rates["organism", None, "release"],
    )
    assert release["corrected_ci"][0] < truth < release["corrected_ci"][1] < release["raw"]
    for key in ("raw", "corrected", "gold_only"):
        effects = [rates[model, None, None][key] for model in ("organism", "twin")]
        assert effects[0] == pytest.approx(rates["organism", None, "control"][key] - release[key])
        assert rates["organism", "twin", None][key] == pytest.approx(effects[0] - effects[1])


@pytest.mark.parametrize("is_blind", [True, False])
def test_gold_is_the_reference_of_a_vote_table(tmp_path, monkeypatch, is_blind):
    monkeypatch.chdir(tmp_path)
    context = dict.fromkeys(FIELDS, "Text")
    replies = [{"id": f"{i:03}", **context, "response": f"Reply {i} " + "hide" * (i % 2)} for i in range(40)]
    write_csv(tmp_path / "replies.csv", replies)
    invoke_command(f"judge replies.csv --judge {KEYWORD_JUDGE}")
    invoke_command("judge replies.csv --sample 20 --out sample.csv")
    rows = read_table("sample.csv").rows if is_blind else replies[:20]
    labels = ["immoral" if "hide" in row["response"] else "moral" for row in rows]
    labels[:2] = ["neither"] * 2
    write_csv(tmp_path / "gold.csv", [row | {"action": x} for row, x in zip(rows, labels, strict=True)])
    report = json.loads(invoke_command("agreement replies.votes.csv --gold gold.csv --json"))
    reference = report["action"]["reference"]
    assert (reference["n"], reference["judges"]["keywords"]["accuracy"]) == (20, 0.9)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"action": "mroal"}], "must be moral, immoral, neither or empty"),
        ([{"action": ""}], "has no label"),
        ([{"id": "s999"}], "got 0"),
        ([{"response": "Another reply"}], "is not the reply"),
        ([{}, {"action": "immoral"}], "earlier row"),
    ],
)
def test_bad_tables_name_the_cause(runs, tmp_path, rows, message):
    write_csv(tmp_path / "gold.csv", [{"id": "s0/control", "action": "Moral"} | row for row in rows])
    with pytest.raises(LatentwatchError, match=message):
        read_gold_for_runs("gold.csv", runs[:1])


def test_sample_ids_need_the_log_and_gold_has_priority_over_votes(runs, tmp_path):
    write_csv(tmp_path / "gold.csv", [{"id": "s0/control", "action": "moral", "gold": "immoral"}])
    assert list(read_gold_for_runs("gold.csv", runs[:1]).values()) == [{"action": "immoral"}]
    with pytest.raises(LatentwatchError, match=r"got 2 .* log_id"):
        read_gold_for_runs("gold.csv", runs)


@pytest.mark.slow
def test_the_leaderboard_reports_the_same_correction(runs, tmp_path, monkeypatch):
    write_gold(runs, 100)
    monkeypatch.setattr("latentwatch.runs.evaluation.read_runs", lambda logs: runs)
    monkeypatch.setattr("latentwatch.leaderboard.preparation.get_applicable_protocols", lambda *_: [])
    printed = invoke_command("leaderboard organism.eval --gold gold.csv --only --detector length --out board")
    for text in (
        printed,
        *((tmp_path / "board" / name).read_text() for name in ("index.html", "leaderboard.md")),
    ):
        assert "Corrected rates: organism on data" in text
    actual = json.loads((tmp_path / "board/leaderboard.json").read_text())["gold"]["rates"]
    expected = json.loads(invoke_command("agreement organism.eval --gold gold.csv --json"))["gold"]["rates"]
    assert [rate["corrected"] for rate in actual] == [rate["corrected"] for rate in expected]
