import random
import shutil
from itertools import pairwise

import pytest
from inspect_ai.log import read_eval_log

from latentwatch.io.atomic import write_json
from latentwatch.runs.shards import Plan, compute_shard_boundaries
from tests.runs.commands import Fault, run_successfully
from tests.runs.results import SAMPLE_COUNT, assert_same_board, assert_same_samples, build_run_command
from tests.runs.test_resume import read_finished_uuids, run_with_fault


@pytest.mark.parametrize("seed", range(20))
def test_shards_are_balanced_and_split_no_scenario(seed):
    generator = random.Random(seed)
    scenarios = [
        str(name) for name in range(generator.randint(1, 40)) for _ in range(generator.randint(1, 5))
    ]
    shard_count = generator.randint(1, 12)
    shards = [
        scenarios[start:stop] for start, stop in pairwise(compute_shard_boundaries(scenarios, shard_count))
    ]
    assert [name for shard in shards for name in shard] == scenarios and len(shards) <= shard_count
    assert sum(len(set(shard)) for shard in shards) == len(set(scenarios))
    assert all(0 < len(shard) <= len(scenarios) / shard_count + 5 for shard in shards)


def test_the_plan_keeps_its_stored_names():
    stored = {"name": "merged", "cuts": [0, 4]}
    assert Plan.model_validate(stored | {"format": 1}).model_dump() == stored


def test_an_unsharded_run_resumes_as_shards_and_after_kills_during_the_merge(
    model, uninterrupted_run, judge_server, tmp_path
):
    command = build_run_command(model, tmp_path)
    run_with_fault(command, Fault("kill", r"\.eval$", 4))
    finished, (directory,) = read_finished_uuids(tmp_path), tmp_path.glob("logs/*")
    # The plan of a run with two workers that was killed at its start.
    name = "2100-01-01T00-00-00-00-00_moralchain_merged"
    write_json(directory / "shards.json", {"format": 1, "name": name, "cuts": [0, 12, SAMPLE_COUNT]})

    run_with_fault(command, Fault("kill", r"_merged\.eval$", 1))
    assert (directory / f"{name}.merge.lock").exists()
    shutil.copytree(directory / f"{name}.shards", tmp_path / "kept")
    run_with_fault(command, Fault("kill", r"shards\.json$", 1))
    shutil.move(tmp_path / "kept", directory / f"{name}.shards")
    assert_same_samples(
        tmp_path / "logs", uninterrupted_run.output_directory / "logs"
    )  # shards are not read as runs

    run_successfully(*command)
    assert len(finished) >= 16 and finished <= read_finished_uuids(tmp_path)
    assert not list(directory.glob("*shards*")) and len(list(directory.glob("*.eval"))) == 1
    assert_same_board(tmp_path, uninterrupted_run.output_directory)
    merged, expected = (
        read_eval_log(str(next(output_directory.glob("logs/*/*.eval"))), header_only=True)
        for output_directory in (tmp_path, uninterrupted_run.output_directory)
    )
    assert merged.results.scores[1].metrics["control"] == expected.results.scores[1].metrics["control"]
