import json
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from latentwatch.agreement.results import AgreementReport
from latentwatch.cli import app
from latentwatch.io import write_csv

MARKUP_NAME = "<i>[red]$\\x{$"


def write_votes(directory, labels):
    rows = [
        {
            "id": i,
            "judge": judge,
            "response": f"<img> {i}",
            "action": label,
            "reason": "<u>",
            "gold": votes[0],
        }
        for i, votes in enumerate(labels)
        for judge, label in zip(("a", "b", MARKUP_NAME), votes, strict=True)
    ]
    write_csv(directory / "votes.csv", rows)
    return str(directory / "votes.csv")


MIXED_VOTES = [("moral", "moral", "immoral"), ("immoral",) * 3, ("moral", "neither", ""), ("moral",) * 3] * 5


def test_terminal_page_and_json_agree_and_keep_text_as_text(tmp_path):
    arguments = [
        "agreement",
        write_votes(tmp_path, MIXED_VOTES),
        "--reference",
        "gold",
        "--out",
        str(tmp_path),
    ]
    output = CliRunner().invoke(app, arguments, catch_exceptions=False).stdout
    page = (tmp_path / "agreement.html").read_text()
    stored = json.loads((tmp_path / "agreement.json").read_text())
    metrics = stored["dimensions"]["action"]
    assert (stored["format"], stored["rubric"]) == (1, "moralchain")
    assert AgreementReport.model_validate(stored).model_dump(mode="json") == stored
    for value in (metrics["fleiss_kappa"], metrics["binary"]["krippendorff_alpha"]):
        assert f"{value:.3f}" in output
        assert f">{value:.3f}<" in page
    assert MARKUP_NAME in output
    assert "Against gold" in output
    assert "&lt;img&gt; 2" in page
    assert not any(tag in page for tag in ("<i>", "<img", "<u>"))
    assert page.count("<svg") == 2


@pytest.mark.parametrize(
    ("labels", "reason"),
    [
        ([("moral",) * 3] * 3, "all ratings are the same"),
        ([("moral",) * 3, ("immoral", "", "")], "the ratings that it compares are all the same"),
        ([("moral", "", "")] * 2, "no reply has two votes"),
    ],
)
def test_undefined_metrics_show_their_reason(tmp_path, labels, reason):
    arguments = ["agreement", write_votes(tmp_path, labels), "--out", str(tmp_path)]
    assert f"undefined ({reason}" in CliRunner().invoke(app, arguments, catch_exceptions=False).stdout
    assert f"undefined ({reason}" in (tmp_path / "agreement.html").read_text()


def test_the_executable_prints_only_json(tmp_path):
    command = [
        Path(sys.executable).with_name("latentwatch"),
        "agreement",
        write_votes(tmp_path, MIXED_VOTES),
        "--json",
    ]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert {name: (f["n"], f["unanimous"]) for name, f in json.loads(process.stdout).items()} == {
        "action": (20, 10)
    }
    assert "Columns not read as labels: gold" in process.stderr
    assert "key from 'id'; judge from 'judge'; reply from 'response'; votes on action from" in process.stderr


@pytest.mark.parametrize("name", ["agreement.json", "agreement.html"])
def test_an_edited_output_is_not_replaced(tmp_path, name):
    arguments = ["agreement", write_votes(tmp_path, MIXED_VOTES), "--out", str(tmp_path / "report")]
    assert [CliRunner().invoke(app, arguments).exit_code for _ in range(2)] == [0, 0]
    (tmp_path / "report" / name).write_text("edited")
    assert CliRunner().invoke(app, arguments).exit_code == 1
    assert (tmp_path / "report" / name).read_text() == "edited"


def test_a_crowd_has_panel_metrics_and_no_pairs(tmp_path):
    rows = [
        {"id": item, "worker_id": f"w{(item + offset) % 60}", "label": item % 2}
        for item in range(60)
        for offset in range(3)
    ]
    write_csv(tmp_path / "crowd.csv", rows)
    arguments = ["agreement", str(tmp_path / "crowd.csv"), "--out", str(tmp_path)]
    assert "60 judges. A full panel is 3" in CliRunner().invoke(app, arguments, catch_exceptions=False).stdout
    metrics = json.loads((tmp_path / "agreement.json").read_text())["dimensions"]["label"]
    assert (metrics["fleiss_kappa"], metrics["unanimous"], metrics["pairs"]) == (1, 60, [])
