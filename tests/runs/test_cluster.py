"""Real Ray clusters and a real S3 server, all on loopback."""

import ipaddress
import time
from collections import Counter

import boto3
import psutil
import pytest
from inspect_ai.log import read_eval_log_sample_summaries
from moto.server import ThreadedMotoServer

from latentwatch.integrations.logs import read_runs
from tests.runs.commands import Command, run_successfully
from tests.runs.results import SAMPLE_COUNT, assert_same_board, assert_same_samples, build_run_command

pytest.importorskip("ray")


def wait_until(condition, command):
    while not condition():
        assert command.process.is_alive(), command.wait().output
        time.sleep(0.5)


def read_saved_uuids(shard):
    return {s.uuid for log in shard.glob("*.eval") for s in read_eval_log_sample_summaries(str(log))}


def test_two_workers_match_one_process_after_a_worker_is_killed(
    model, uninterrupted_run, judge_server, tmp_path
):
    # The judge blocks on one sample of the second shard, until that shard's worker has been killed.
    (expected,) = read_runs([uninterrupted_run.output_directory / "logs"])
    counts = Counter(record.text for record in expected.records)
    last = max(record.scenario for record in expected.records)
    blocked_reply = next(
        r.text for r in expected.records if r.scenario == last and r.text and counts[r.text] == 1
    )
    judge_server.script = {blocked_reply: ["hang", "ok"]}
    command = Command(*build_run_command(model, tmp_path, "--workers", 2))
    try:
        wait_until(lambda: any(call.reply == blocked_reply for call in judge_server.calls), command)
        (second,) = tmp_path.glob("logs/*/*.parts/1")
        wait_until(lambda: read_saved_uuids(second), command)

        driver = psutil.Process(command.process.pid)
        command_lines = {process: " ".join(process.cmdline()) for process in driver.children(recursive=True)}
        assert not [line for line in command_lines.values() if "dashboard/dashboard.py" in line]
        sockets = [socket for process in (driver, *command_lines) for socket in process.net_connections()]
        addresses = {ipaddress.ip_address(end.ip) for s in sockets for end in (s.laddr, s.raddr) if end}
        assert addresses and all((getattr(ip, "ipv4_mapped", None) or ip).is_loopback for ip in addresses)

        def list_workers():
            return [
                process
                for process in command_lines
                if process.is_running() and process.name().startswith("ray::_run_shard")
            ]

        wait_until(lambda: len(list_workers()) == 1, command)
        saved_uuids = read_saved_uuids(second)
        list_workers()[0].kill()
        result = command.wait()
    finally:
        command.process.kill()

    assert result.exit_code == 0, result.output
    assert f": {SAMPLE_COUNT}/{SAMPLE_COUNT}" in result.output and "replaying" not in result.output
    (directory,) = tmp_path.glob("logs/*")
    assert 0 < len(saved_uuids) < SAMPLE_COUNT // 2 and saved_uuids <= read_saved_uuids(directory)
    assert {path.suffix or path.name for path in directory.iterdir()} == {
        ".eval",
        ".lock",
        "traces",
        "verdicts",
    }
    assert_same_samples(directory, uninterrupted_run.output_directory / "logs")
    assert_same_board(tmp_path, uninterrupted_run.output_directory)


@pytest.fixture
def bucket(monkeypatch):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    settings = {
        "AWS_ENDPOINT_URL": "http://{}:{}".format(*server.get_host_and_port()),
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    yield boto3.Session().resource("s3").create_bucket(Bucket="results")
    server.stop()


@pytest.fixture
def running_cluster(bucket, judge_server):
    """One machine with one CPU, so the two shards run in sequence. It inherits the servers' addresses."""
    from ray.cluster_utils import Cluster

    from latentwatch.runs.cluster import _restrict_to_loopback

    with _restrict_to_loopback():
        cluster = Cluster()
        try:
            cluster.add_node(num_cpus=1, num_gpus=0, resources={"TPU": 0}, include_dashboard=False)
            yield cluster.address
        finally:
            cluster.shutdown()


def test_a_running_cluster_writes_to_s3(model, uninterrupted_run, bucket, running_cluster, tmp_path):
    options = ("--ray-address", running_cluster, "--workers", 2, "--log-dir", "s3://results/logs")
    assert "replaying" not in run_successfully(*build_run_command(model, tmp_path, *options)).output
    kinds = {item.key.split("/")[2].rpartition(".")[2] for item in bucket.objects.all()}
    assert kinds == {"eval", "traces", "verdicts"} and not (tmp_path / "logs").exists()
    assert_same_samples("s3://results/logs", uninterrupted_run.output_directory / "logs")
    assert_same_board(tmp_path, uninterrupted_run.output_directory)
