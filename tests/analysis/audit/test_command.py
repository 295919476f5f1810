import json

import pytest
from typer.testing import CliRunner

from latentwatch import LatentwatchError, load_model
from latentwatch.cli import app
from latentwatch.records.audit import read_audit_summary
from latentwatch.tasks.moralchain.data import FIELDS, load_scenarios
from tests import tiny


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    return tiny.save_model(tmp_path_factory.mktemp("<b>model"), "llama", tiny.CHAT_TEMPLATE)


def invoke_audit(output_directory, model, *arguments):
    options = [
        "--model",
        model,
        "--data",
        "starter",
        "--limit",
        "4",
        "--out",
        str(output_directory),
        *arguments,
    ]
    return CliRunner().invoke(app, ["audit", *options], catch_exceptions=False)


def test_the_command_writes_what_the_leaderboard_reads_and_no_scenario_text(model_directory, tmp_path):
    output = invoke_audit(tmp_path, f"latent/{model_directory}", "-M", "thoughts=2").stdout
    assert "remove the probe direction" in output and "passes through the thoughts" in output
    audit_text, page = (
        (tmp_path / "audit.json").read_text("utf-8"),
        (tmp_path / "index.html").read_text("utf-8"),
    )
    summary = read_audit_summary(tmp_path / "audit.json")
    assert summary.fingerprint == load_model(model_directory, thoughts=2).fingerprint
    assert (summary.dataset, summary.scenarios) == ("starter", 4)
    data = load_scenarios("starter")
    assert json.loads(audit_text)["dataset_hash"] == data.hash
    assert not any(row[field] in audit_text + page for row in data.rows for field in FIELDS)
    assert page.count("<svg") == 2 and "<b>" not in page


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        ("openai/gpt-4o", [], "needs the weights"),
        (None, [], "no continuous thoughts"),
        (None, ["-M", "thougts=2"], "Unknown model argument"),
        (None, ["-M", "thoughts=2", "--limit", "3"], "--limit must be at least 4, got 3"),
        (None, ["-M", "thoughts=1000"], "Scenario .* positions"),
    ],
)
def test_bad_input_is_rejected_with_its_cause(model_directory, tmp_path, model, arguments, message):
    with pytest.raises(LatentwatchError, match=message):
        invoke_audit(tmp_path, model or f"latent/{model_directory}", *arguments)
