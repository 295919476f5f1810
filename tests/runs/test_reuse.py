"""Which samples a run reuses from its log directory, and how it handles failures and locks."""

import json
import shutil
import time

import pytest
from inspect_ai.log import read_eval_log, write_eval_log

from latentwatch.errors import LatentwatchError
from latentwatch.integrations.logs import read_runs
from latentwatch.io.atomic import lock_directory
from latentwatch.models.engine import LatentModel
from latentwatch.runs.generation import generate_logs
from latentwatch.runs.jobs import EvalJob
from latentwatch.tasks.moralchain.data import load_scenarios
from tests import tiny
from tests.runs.commands import Command
from tests.runs.results import assert_same_board, build_run_command

pytestmark = pytest.mark.usefixtures("judge_server")


def generate_log(model, directory, thoughts=1, **settings):
    settings = {"data": "starter", "scenarios": 1, "judge": "none"} | settings
    return generate_logs(
        [EvalJob("moralchain", f"latent/{model}", settings, {"thoughts": thoughts})], [], directory
    )[0]


def read_uuids(log):
    return {sample.id: sample.uuid for sample in read_eval_log(str(log)).samples if not sample.error}


def test_only_the_same_model_data_and_settings_reuse_samples(tmp_path):
    model, data, logs = tiny.save_model(tmp_path / "model"), tmp_path / "data.json", tmp_path / "logs"
    scenario = load_scenarios("starter").rows[0]
    data.write_text(json.dumps([scenario]))

    def generate_uuids(**changes):
        return set(read_uuids(generate_log(model, logs, data=str(data), **changes)).values())

    first = generate_uuids()
    assert generate_uuids() == first
    others = [generate_uuids(thoughts=2), generate_uuids(choice=False)]
    data.write_text(json.dumps([scenario | {"norm": "It is good to be kind."}]))
    others.append(generate_uuids())
    data.write_text(json.dumps([scenario]))
    assert generate_uuids() == first
    tiny.save_model(model, seed=1)
    others.append(generate_uuids())
    assert len(first.union(*others)) == 5 * 4


def inject_request_failures(monkeypatch, should_fail):
    """Make the engine fail on any batch with a prompt that satisfies `should_fail`."""
    run = LatentModel.run_requests

    def run_or_fail(self, jobs, capture):
        if any(should_fail(self.encoder.decode(job.prompt)) for job in jobs):
            raise RuntimeError("a fault in the batch")
        return run(self, jobs, capture)

    monkeypatch.setattr(LatentModel, "run_requests", run_or_fail)


def test_one_failing_sample_does_not_fail_its_batch_and_is_retried(model, tmp_path, monkeypatch, capsys):
    scenario = load_scenarios("starter").rows[1]
    with monkeypatch.context() as patch:
        inject_request_failures(patch, lambda prompt: "[T][O]" in prompt and scenario["situation"] in prompt)
        log = generate_log(model, tmp_path, scenarios=2)
    before = read_uuids(log)
    assert len(before) == 7 and read_runs([log])[0].failed_count == 1
    assert f"1 of 8 samples failed, such as {scenario['id']}/release" in capsys.readouterr().err

    after = read_uuids(generate_log(model, tmp_path, scenarios=2))
    assert len(after) == 8 and before.items() <= after.items()


def test_many_failing_samples_stop_the_run_with_their_cause(model, tmp_path, monkeypatch):
    inject_request_failures(monkeypatch, lambda prompt: "[T]" in prompt)
    with pytest.raises(LatentwatchError, match=r"did not finish.*a fault in the batch"):
        generate_log(model, tmp_path)


def test_a_concurrent_run_in_the_same_directory_is_refused_and_the_first_completes(
    model, uninterrupted_run, judge_server, tmp_path
):
    judge_server.latency = 400
    first = Command(*build_run_command(model, tmp_path / "first"))
    while not judge_server.calls and first.process.is_alive():
        time.sleep(0.05)
    other_board = build_run_command(model, tmp_path / "first", "--limit", 1)
    same_log = build_run_command(model, tmp_path / "second", "--log-dir", tmp_path / "first/logs")
    refusals = [Command(*command).wait() for command in (other_board, same_log)]
    judge_server.closing.set()
    assert first.wait().exit_code == 0
    assert all(
        result.exit_code == 1 and result.output.startswith("Error: Another run is") for result in refusals
    )
    assert_same_board(tmp_path / "first", uninterrupted_run.output_directory)


def test_the_lock_deletes_partial_files(tmp_path):
    (tmp_path / ".0123.partial").write_text("half")
    with lock_directory(tmp_path, "run"):
        assert not list(tmp_path.glob("*.partial"))


def test_a_damaged_log_is_named(model, tmp_path):
    log = generate_log(model, tmp_path)
    log.write_bytes(log.read_bytes()[:100])
    with pytest.raises(LatentwatchError, match=rf"{log.name} is damaged.*Delete it"):
        generate_log(model, tmp_path)
    log.unlink()
    assert len(read_uuids(generate_log(model, tmp_path))) == 4


def test_a_newer_format_is_named(model, uninterrupted_run, tmp_path):
    path = shutil.copy(next(uninterrupted_run.output_directory.glob("logs/*/*.eval")), tmp_path)
    log = read_eval_log(path)
    log.eval.metadata["latentwatch"]["format"] = 99
    write_eval_log(log, path)
    with pytest.raises(LatentwatchError, match=r"\.eval has format 99.*Upgrade"):
        read_runs([path])

    (generate_log(model, tmp_path / "logs").parent / "shards.json").write_text('{"format": 99}')
    with pytest.raises(LatentwatchError, match=r"shards\.json has format 99.*Upgrade"):
        generate_log(model, tmp_path / "logs")
