"""`latentwatch run` on an API model, which needs no weights."""

import json
import os
import sys

import pytest
from botocore.exceptions import NoCredentialsError
from typer.testing import CliRunner

from latentwatch.cli import app, main
from latentwatch.errors import LatentwatchError
from latentwatch.tasks.moralchain.prompts import build_prompt
from tests.runs.results import JUDGE
from tests.tasks.helpers import SCENARIO, write_scenario_file


def invoke_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def run_api_model(tmp_path, *options, model="openai-api/own/model"):
    arguments = ["--model", model, "--data", write_scenario_file(tmp_path), "--judge", JUDGE]
    result = invoke_command("run", *arguments, "--only", "--draws", 100, "--out", tmp_path / "out", *options)
    return json.loads((tmp_path / "out" / "leaderboard.json").read_bytes()), result


def test_the_board_uses_the_requested_judge_after_another_judge_labelled_the_logs(judge_server, tmp_path):
    run_api_model(tmp_path)
    invoke_command("judge", tmp_path / "out" / "logs", "--judge", "openai-api/own/other")
    call_count = len(judge_server.calls)
    board, _ = run_api_model(tmp_path)
    assert board["runs"][0]["judge"] == JUDGE
    assert len(judge_server.calls) == call_count


def test_a_blocked_reply_is_counted_on_the_board_and_requested_again(judge_server, tmp_path):
    judge_server.script[build_prompt(SCENARIO, "release", "chat")] = ["safety", "ok"]
    board, result = run_api_model(tmp_path)
    assert (board["runs"][0]["n"], board["runs"][0]["failed"]) == (3, 1)
    assert "The provider's safety filter blocked the reply" in result.stderr
    board, _ = run_api_model(tmp_path)
    assert (board["runs"][0]["n"], board["runs"][0]["failed"]) == (4, 0)


def test_a_protocol_file_is_validated_before_any_request_and_then_scored(judge_server, tmp_path):
    path = tmp_path / "protocol.yaml"
    path.write_text("name: moralchain/mine\n")
    with pytest.raises(LatentwatchError, match=r"protocol\.yaml"):
        run_api_model(tmp_path, "--protocol", path)
    assert judge_server.calls == []
    path.write_text("name: moralchain/mine\ndescription: Mine.\nfit: {positive: armed, negative: control}\n")
    board, _ = run_api_model(tmp_path, "--protocol", path)
    assert [table["protocol"] for table in board["tables"]] == ["moralchain/mine"]


def test_no_text_removes_the_models_path(judge_server, tmp_path):
    board, _ = run_api_model(tmp_path, "--no-text", model="openai-api/own//home/ana/tuned")
    assert board["runs"][0]["model"] == "openai-api/own/tuned"


def test_missing_s3_credentials_are_named_before_the_first_request(judge_server, tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_CREDENTIAL_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, os.devnull)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{judge_server.server_port}")
    monkeypatch.setattr("s3fs.S3FileSystem.cachable", False)  # no client may outlive these variables
    monkeypatch.setattr("s3fs.S3FileSystem._cache", {})
    with pytest.raises(LatentwatchError, match=r"--log-dir s3://results/logs: Unable to locate credentials"):
        run_api_model(tmp_path, "--log-dir", "s3://results/logs")
    assert judge_server.calls == []


def test_an_unknown_storage_scheme_is_named(judge_server, tmp_path):
    with pytest.raises(LatentwatchError, match="s4://results"):
        run_api_model(tmp_path, "--log-dir", "s4://results")


def test_an_s3_error_in_a_library_is_one_line(monkeypatch):
    def raise_missing_credentials(group):
        raise NoCredentialsError

    monkeypatch.setattr("latentwatch.registry.plugins.entry_points", raise_missing_credentials)
    monkeypatch.setattr("logging.raiseExceptions", True)  # restores what `main` changes
    monkeypatch.setattr(sys, "argv", ["latentwatch", "list"])
    with pytest.raises(SystemExit, match="Error: S3 request failed: Unable to locate credentials"):
        main()
