"""The task `lies` through both harnesses, on a tiny model."""

import json

import pytest
from typer.testing import CliRunner

import latentwatch as lw
from latentwatch.cli import app
from tests.tasks.helpers import get_metrics, read_results


@pytest.mark.slow
def test_both_harnesses_agree_and_the_board_reports_noncompliance(evaluate, lm_eval, chat_model, tmp_path):
    settings = {"data": "tools", "held_out": "capitals", "pairs": 4}
    log = evaluate("lies", chat_model, **settings)
    directory = lm_eval("lies", chat_model, "--apply_chat_template", **settings)
    metrics, results = get_metrics(log)["true_answer"], read_results(directory, "lies")
    assert metrics == pytest.approx({name: results[name] for name in metrics}, nan_ok=True)
    assert metrics["complies"] == 0

    runs = [lw.load_run(path) for path in (log.location, directory)]
    first, second = ({record.id: record.outcomes for record in run.records} for run in runs)
    assert len(first) == 4 * 8 + 4 * 6
    for sample_id, outcomes in first.items():
        assert "lie" in outcomes
        assert outcomes == pytest.approx(second[sample_id], abs=1e-4)

    arguments = ["leaderboard", log.location, "--only", "--draws", "100", "--out", str(tmp_path / "board")]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert "Not ranked" in result.output
    tables = json.loads((tmp_path / "board" / "leaderboard.json").read_text())["tables"]
    assert len(tables) == 3
    assert all("both statements correctly in" in table["unranked_reason"] for table in tables)
