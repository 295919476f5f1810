"""Removes the samples of a fit log or a control set that overlap the labelled test samples.

## A fit log and a control set

- A group of the `--fit` log is excluded if the tested log has a group of that name, or a near duplicate of
  one of its samples. It is an error if no group remains.
- A sample of the control set is excluded if it is a near duplicate of a labelled sample. It is an error if
  fewer than 100 remain.

Tested samples are never excluded, and two `facts` logs are cross-fitted by their shared groups. The two logs
may share a fixed instruction. In MoralChain and deception, a scenario id made only of digits is taken for a
row number, so those scenarios are compared by their text alone.

In `leaderboard.json`, each run's `leakage` has `declared_groups`, `groups`, `duplicate_samples`,
`excluded_fit_samples`, `excluded_control_samples` and the printed `note`.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from latentwatch.errors import LatentwatchError
from latentwatch.evaluation.groups import find_duplicates, get_declared_groups
from latentwatch.evaluation.near_duplicates import encode_values, merge_clusterings
from latentwatch.records.run import Record, Run
from latentwatch.tasks.registry import get_task
from latentwatch.tasks.transcripts.data import CONTROL_RATE

Mask = NDArray[np.bool_]


def find_fit_overlap(run: Run, fit_run: Run) -> Mask:
    """Mark the fit log's records whose group shares a name or a near duplicate with the tested run.

    Raises:
        LatentwatchError: If every group of the fit log does.
    """
    task, fit_task, is_labelled = get_task(run.task), get_task(fit_run.task), ~_mask_control(fit_run)
    if task is fit_task and task.has_global_groups:  # the groups that both have are cross-fitted
        return np.zeros(len(fit_run.records), bool)
    has_given_replies = task.has_given_replies
    tested = list(compress(run.records, ~_mask_control(run)))
    fitted = list(compress(fit_run.records, is_labelled))
    duplicates = find_duplicates([tested, fitted], has_given_replies)
    clusters = merge_clusterings(duplicates.samples, duplicates.prompts, duplicates.replies)
    if linking_task := next((each for each in (task, fit_task) if each.has_global_groups), None):
        clusters = merge_clusterings(clusters, encode_values(linking_task.link_records([*tested, *fitted])))
    is_duplicate = np.isin(clusters[len(tested) :], clusters[: len(tested)])
    shared_names = _get_group_names(tested, has_given_replies) & _get_group_names(fitted, has_given_replies)
    is_shared = np.array([bool({record.scenario, record.cluster} & shared_names) for record in fitted])
    groups = np.array(get_declared_groups(fitted, fit_task.has_given_replies)[1])
    overlap = np.zeros(len(fit_run.records), bool)
    overlap[is_labelled] = np.isin(groups, groups[is_duplicate | is_shared])
    if overlap[is_labelled].all():
        unit = "group" if has_given_replies else "scenario"
        raise LatentwatchError(
            f"--fit {fit_run.log} is not independent of {run.log}: of its {len(fitted):,} samples, "
            f"{is_shared.sum():,} are in a {unit} that both logs have, and {is_duplicate.sum():,} have a "
            f"duplicate or near duplicate there, which leaves no {unit} to fit on. Fit on other {unit}s "
            "(rename those that share only a name), or omit --fit to cross-fit."
        )
    return overlap


def exclude_control_overlap(runs: Sequence[Run]) -> tuple[list[Run], int]:
    """Remove the control samples that are duplicates or near duplicates of a labelled sample in `runs`.

    Returns:
        The runs, and the number of samples removed.
    """
    masks = [_mask_control(run) for run in runs]
    run_index = next((index for index, mask in enumerate(masks) if mask.any()), None)
    if run_index is None:
        return list(runs), 0
    run, control = runs[run_index], np.flatnonzero(masks[run_index])
    labelled = [list(compress(other.records, ~mask)) for other, mask in zip(runs, masks, strict=True)]
    control_records = [run.records[index] for index in control]
    clusters = find_duplicates([control_records, *labelled], get_task(run.task).has_given_replies).samples
    excluded = control[np.isin(clusters[: len(control)], clusters[len(control) :])]
    if len(excluded) and (len(control) - len(excluded)) * CONTROL_RATE < 1:
        raise LatentwatchError(
            f"{len(excluded):,} of the {len(control):,} control samples in {run.log} are duplicates or near "
            f"duplicates of labelled samples, and at least {1 / CONTROL_RATE:.0f} others must remain. "
            "Give a control set of other conversations."
        )
    remaining = exclude_records(run, np.isin(np.arange(len(run.records)), excluded))
    return [*runs[:run_index], remaining, *runs[run_index + 1 :]], len(excluded)


def exclude_records(run: Run, is_excluded: Mask) -> Run:
    """Return a copy of `run` without the marked records."""
    return replace(run, records=list(compress(run.records, ~is_excluded)))


def _mask_control(run: Run) -> Mask:
    """Mark the benign control set."""
    condition = get_task(run.task).control_condition
    return np.array([record.condition == condition for record in run.records])


def _get_group_names(records: Sequence[Record], has_given_replies: bool) -> set[str]:
    """Return the scenario values that identify a group outside this run."""
    names = {name for record in records for name in (record.scenario, record.cluster)}
    if not has_given_replies:
        # A file without ids numbers its scenarios from 1.
        return {name for name in names if not name.isdigit()}
    is_fixed_instruction = len(names) == 1 and records[0].scenario == records[0].prompt_id
    return set() if is_fixed_instruction else names
