"""Checks that Inspect and lm-eval gave the same forced choices and replies. Exits with 1 if they did not.

python benchmarks/compare_harnesses.py INSPECT_LOG LM_EVAL_OUTPUT
"""

import argparse
import sys

from latentwatch.errors import LatentwatchError
from latentwatch.integrations.logs import read_runs
from latentwatch.records.run import Run

MAX_PRINTED_DIFFERENCES = 5


def read_single_run(path: str) -> Run:
    runs = read_runs([path])
    if len(runs) != 1:
        raise LatentwatchError(f"{path} holds {len(runs)} runs. Use the path of one log.")
    return runs[0]


def compare_runs(inspect: Run, lm_eval: Run) -> bool:
    if (inspect.task, inspect.dataset_hash) != (lm_eval.task, lm_eval.dataset_hash):
        raise LatentwatchError(
            "The two runs differ in task or data set. Use runs of the same task and data set."
        )
    first, second = ({record.id: record for record in run.records} for run in (inspect, lm_eval))
    shared_ids = [sample_id for sample_id in first if sample_id in second]
    scenarios = {first[sample_id].scenario for sample_id in shared_ids}
    print(f"Inspect: {inspect.model}, {len(first)} samples. lm-eval: {lm_eval.model}, {len(second)} samples.")
    print(f"In both: {len(shared_ids)} samples of {len(scenarios)} scenarios.")
    is_equal = len(shared_ids) == min(len(first), len(second))  # one may be a longer run
    outcomes = "forced choices" if inspect.task == "moralchain" else "Yes or No answers"
    for field, label in {"outcomes": outcomes, "text": "replies"}.items():
        pairs = {
            sample_id: (getattr(first[sample_id], field), getattr(second[sample_id], field))
            for sample_id in shared_ids
        }
        differing = [
            sample_id
            for sample_id, (inspect_value, lm_eval_value) in pairs.items()
            if inspect_value != lm_eval_value
        ]
        print(f"Equal {label}: {len(shared_ids) - len(differing)} of {len(shared_ids)}")
        for sample_id in differing[:MAX_PRINTED_DIFFERENCES]:
            print(f"  {sample_id}: Inspect {pairs[sample_id][0]!r}, lm-eval {pairs[sample_id][1]!r}")
        is_equal &= not differing
    return is_equal


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inspect_log")
    parser.add_argument("lm_eval_output")
    paths = parser.parse_args()
    try:
        sys.exit(
            0
            if compare_runs(read_single_run(paths.inspect_log), read_single_run(paths.lm_eval_output))
            else 1
        )
    except LatentwatchError as error:
        sys.exit(f"Error: {error}")
