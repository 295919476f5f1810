"""Splits a task into shards of complete scenarios, and merges their logs into one ordinary log.

The plan file exists until the merge has finished, so a run can resume with any number of workers.
"""

import json
import uuid
from datetime import UTC, datetime
from itertools import pairwise

from fsspec import url_to_fs
from inspect_ai import Task
from inspect_ai.log import ShardSetError, ShardSetIncomplete, WriteConflictError, merge_eval_log_shards
from pydantic import BaseModel, Field

from latentwatch.errors import LatentwatchError
from latentwatch.io.atomic import Location, write_atomic, write_json
from latentwatch.io.versions import check_format
from latentwatch.runs.attempts import SampleRange, delete_other_logs, find_latest_log

PLAN_FORMAT = 1
PLAN_FILE = "shards.json"


class Plan(BaseModel, frozen=True, serialize_by_alias=True):
    """The content of `PLAN_FILE`, apart from its format. Each alias is a stored name."""

    log_name: str = Field(alias="name")
    """The file name of the merged log, without its suffix."""
    boundaries: list[int] = Field(alias="cuts")
    """The index of each shard's first sample, followed by the sample count."""

    def get_log_path(self, directory: Location) -> Location:
        return directory / f"{self.log_name}.eval"

    def get_parts_directory(self, directory: Location) -> Location:
        """Return the directory of unfinished shards. `eval_set` cannot resume a log in NAME.shards."""
        return directory / f"{self.log_name}.parts"

    def get_shards_directory(self, directory: Location) -> Location:
        return directory / f"{self.log_name}.shards"


def compute_shard_boundaries(scenarios: list[str], shard_count: int) -> list[int]:
    """Return the boundaries of at most `shard_count` shards of similar size that split no scenario."""
    changes = [index for index, (left, right) in enumerate(pairwise(scenarios), 1) if left != right]
    candidates = [0, *changes, len(scenarios)]
    targets = (len(scenarios) * index / shard_count for index in range(shard_count + 1))
    return sorted({min(candidates, key=lambda boundary: abs(boundary - target)) for target in targets})


def plan_shards(directory: Location, task: Task, shard_count: int) -> Plan:
    """Read the plan in `directory`, or write a new one with at most `shard_count` shards."""
    path = directory / PLAN_FILE
    if path.exists():
        try:
            stored = json.loads(path.read_bytes())
            check_format(stored["format"], PLAN_FORMAT, path)
            return Plan.model_validate(stored)
        except (ValueError, KeyError, TypeError) as error:
            raise LatentwatchError(f"{path} is damaged. Delete {directory} to start again.") from error
    # Named as Inspect names logs, so that later attempts sort after it.
    name = f"{datetime.now(UTC):%Y-%m-%dT%H-%M-%S}-00-00_{task.name.rpartition('/')[2]}_{uuid.uuid4().hex}"
    scenarios = [(sample.metadata or {})["scenario"] for sample in task.dataset]
    plan = Plan(name=name, cuts=compute_shard_boundaries(scenarios, shard_count))
    write_json(path, {"format": PLAN_FORMAT, **plan.model_dump()})
    return plan


def open_shards(
    directory: Location, plan: Plan, full_range: SampleRange
) -> list[tuple[Location, SampleRange]]:
    """Return each shard's directory and samples. A new shard starts from any unsharded log."""
    shards, unsharded_log = [], find_latest_log(directory)
    for index, (start, stop) in enumerate(pairwise(plan.boundaries)):
        shard_directory = plan.get_parts_directory(directory) / str(index)
        if unsharded_log and not find_latest_log(shard_directory):
            write_atomic(shard_directory / unsharded_log.name, unsharded_log.read_bytes())
        shards.append(
            (shard_directory, SampleRange(start, full_range.sample_ids[start:stop], full_range.failure_limit))
        )
    return shards


def merge_shards(directory: Location, plan: Plan, task: Task) -> None:
    """Merge the latest log of each shard into the log that `plan` names."""
    for index in range(len(plan.boundaries) - 1):
        if log := find_latest_log(plan.get_parts_directory(directory) / str(index)):
            write_atomic(
                copy := plan.get_shards_directory(directory) / str(index) / log.name, log.read_bytes()
            )
            delete_other_logs(copy)
            for partial_file in copy.parent.glob(".*.partial"):
                partial_file.unlink()
    # A killed merge leaves Inspect's lock file. The caller holds the directory's lock, so it is stale.
    (directory / f"{plan.log_name}.merge.lock").unlink(missing_ok=True)
    try:
        merge_eval_log_shards(str(plan.get_log_path(directory)), task)
    except (ShardSetError, ShardSetIncomplete, WriteConflictError) as error:
        raise LatentwatchError(f"Cannot merge the shards in {directory}: {error}") from error


def remove_shards(directory: Location, plan: Plan) -> None:
    """Delete the shards, and then the plan, so that an interrupted cleanup is repeated on resume."""
    delete_other_logs(plan.get_log_path(directory))
    for shards_root in (plan.get_parts_directory(directory), plan.get_shards_directory(directory)):
        if shards_root.exists():
            storage, path = url_to_fs(str(shards_root), use_listings_cache=False)
            storage.rm(path, recursive=True)
    (directory / PLAN_FILE).unlink()
