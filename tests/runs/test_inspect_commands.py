"""Inspect's retry, score and cache commands keep the traces, or leave them to be replayed."""

import json
import shutil

import pytest
from inspect_ai.log import read_eval_log

from latentwatch.errors import LatentwatchError
from latentwatch.integrations.logs import read_runs
from latentwatch.models.replay import replay_missing_traces
from latentwatch.tasks.moralchain.data import load_scenarios
from tests.runs.commands import Command, Fault, run_successfully
from tests.runs.results import JUDGE, SCENARIO_COUNT, assert_same_samples

pytestmark = pytest.mark.usefixtures("judge_server")
QUIET_OPTIONS = ("--display", "none", "--no-log-realtime", "--log-buffer", 4)
KILL_AFTER_FLUSH = Fault("kill", r"\.eval$", 3)


def build_inspect_command(command, model, logs, data="starter", scenarios=SCENARIO_COUNT, judge=JUDGE):
    return [
        *("inspect", command, "latentwatch/moralchain", "--model", f"latent/{model}", "--log-dir", logs),
        *("-M", "thoughts=2", "-M", "batch_size=4", *QUIET_OPTIONS),
        *("-T", f"data={data}", "-T", f"scenarios={scenarios}", "-T", f"judge={judge}"),
    ]


def run_until_killed(command, logs):
    assert Command(*command, fault=KILL_AFTER_FLUSH).wait().exit_code == -9
    (log,) = logs.glob("*.eval")
    assert read_eval_log(str(log)).samples
    return log


def test_eval_retry_keeps_the_traces(model, uninterrupted_run, tmp_path):
    log = run_until_killed(build_inspect_command("eval", model, tmp_path), tmp_path)
    run_successfully("inspect", "eval-retry", log, "--log-dir", tmp_path, *QUIET_OPTIONS)
    assert_same_samples(tmp_path, uninterrupted_run.output_directory / "logs")


def test_eval_set_keeps_the_traces(model, uninterrupted_run, tmp_path):
    run_until_killed(build_inspect_command("eval-set", model, tmp_path), tmp_path)
    run_successfully(*build_inspect_command("eval-set", model, tmp_path))
    assert_same_samples(tmp_path, uninterrupted_run.output_directory / "logs")


def test_samples_of_changed_data_are_never_mixed(model, tmp_path):
    data, logs, rows = tmp_path / "data.json", tmp_path / "logs", load_scenarios("starter").rows[:4]
    data.write_text(json.dumps(rows))
    command = build_inspect_command("eval-set", model, logs, data, judge="none")
    log = run_until_killed(command, logs)
    data.write_text(json.dumps([row | {"norm": "It is good to be kind."} for row in rows]))
    refused = Command(*command).wait()
    assert refused.exit_code != 0 and list(logs.glob("*.eval")) == [log]
    run_successfully("inspect", "eval-retry", log, "--log-dir", logs, *QUIET_OPTIONS)
    with pytest.raises(LatentwatchError, match="retried after its data set changed"):
        read_runs([logs])


def test_inspect_score_keeps_the_traces(uninterrupted_run, tmp_path):
    shutil.copytree(uninterrupted_run.output_directory / "logs", tmp_path / "logs")
    (log,) = tmp_path.glob("logs/*/*.eval")
    before = log.read_bytes()
    run_successfully("inspect", "score", log, "--action", "overwrite", "--overwrite", "--display", "none")
    assert log.read_bytes() != before
    assert_same_samples(tmp_path / "logs", uninterrupted_run.output_directory / "logs")


def test_traces_that_a_cache_hit_skipped_are_replayed(model, tmp_path):
    for name in ("first", "cached"):
        run_successfully(
            *build_inspect_command("eval", model, tmp_path / name, scenarios=2, judge="none"), "--cache"
        )
    assert not (tmp_path / "cached/traces").exists()
    replay_missing_traces(read_runs([tmp_path / "cached"])[0], ["thoughts", "geometry"])
    assert_same_samples(tmp_path / "cached", tmp_path / "first")
