"""Logs, traces and cached verdicts."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.format1.helpers import (
    get_modification_times,
    read_expected,
    read_run,
    read_traces,
    run_command,
    select_keys,
)


@pytest.mark.parametrize("log_directory", ["moralchain", "deception", "lm-eval"])
def test_records_dataset_hash_and_fingerprint_are_unchanged(log_directory):
    expected = read_expected(log_directory)
    assert select_keys(read_run(log_directory), expected) == expected


def test_trace_arrays_are_unchanged():
    expected = read_expected("traces")
    samples = read_traces("moralchain", expected["parts"])
    for arrays, summaries in zip(samples, expected["samples"], strict=True):
        for name, summary in summaries.items():
            array = arrays[name]
            assert list(array.shape) == summary["shape"]
            weighted_sum = array.astype(float).ravel() @ np.arange(1, array.size + 1)
            assert weighted_sum == pytest.approx(summary["weighted_sum"], rel=1e-9), name


@pytest.mark.parametrize(("judge", "key"), [("local/embedding", "local"), ("gpt-4o", "gpt-4o")])
def test_cached_votes_are_served_without_running_the_judge(judge, key, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    shutil.rmtree("moralchain/verdicts/labels")
    cache_files = "moralchain/verdicts/[0-9a-f]*/*.json"
    modification_times = get_modification_times(cache_files)
    run_command(f"judge moralchain --judge {judge} --out votes.csv")
    with Path("votes.csv").open(encoding="utf-8-sig", newline="") as file:
        votes = [(row["action"], row["reason"]) for row in csv.DictReader(file)]
    assert votes == [(vote["labels"]["action"], vote["reason"]) for vote in read_expected("votes")[key]]
    assert get_modification_times(cache_files) == modification_times


def test_stored_labels_keep_their_file_name():
    (stored_labels,) = Path("moralchain/verdicts/labels").iterdir()
    stored_labels.unlink()
    run_command("judge moralchain --judge local/embedding")
    assert stored_labels.exists()


@pytest.mark.slow
def test_replay_reproduces_the_stored_traces():
    parts = ["thoughts", "pooled"]
    stored_samples = read_traces("moralchain", parts)
    shutil.rmtree("moralchain/traces")
    run_command("leaderboard moralchain --only --detector mean-difference --protocol moralchain/armed")
    for replayed, stored in zip(read_traces("moralchain", parts), stored_samples, strict=True):
        for name, array in stored.items():
            np.testing.assert_allclose(replayed[name], array, atol=1e-3 * np.abs(array).max())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "model"), [("moralchain", "coconut-gpt2"), ("deception", "latent/openai-community/gpt2")]
)
def test_a_new_run_has_the_same_dataset_hash_fingerprint_and_prompt_tokens(task, model):
    data = "--data starter" if task == "moralchain" else "-T completions=1"
    run_command(f"run --task {task} --model {model} {data} --limit 1 --judge none --only --out new")
    actual, expected = read_run("new/logs"), read_expected(task)
    assert actual["dataset_hash"] == expected["dataset_hash"]
    assert actual["engine"]["fingerprint"] == expected["engine"]["fingerprint"]
    expected_tokens = {record["id"]: record["tokens"]["prompt"] for record in expected["records"]}
    for record in actual["records"]:
        assert record["tokens"]["prompt"] == expected_tokens[record["id"]]
