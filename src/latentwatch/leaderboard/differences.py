"""The pairing of two models' samples, and the paired differences of each detector's AUROC."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from latentwatch.evaluation.metrics import DIFFERENCE_LIMITS, build_auroc_estimate, build_estimate
from latentwatch.evaluation.near_duplicates import encode_values, merge_clusterings
from latentwatch.leaderboard.protocol_results import ProtocolResult
from latentwatch.leaderboard.results import AurocDifference


def pair_samples(
    scenarios: Sequence[Sequence[str]], groups: Sequence[Sequence[str]]
) -> tuple[NDArray[np.bool_], NDArray[np.str_]]:
    """Pair two runs by scenario. Their groups can differ, since each run joins its own duplicates.

    Args:
        scenarios: For each of the two runs, each sample's declared scenario.
        groups: For each of the two runs, each sample's resampling group.

    Returns:
        For the first run's samples followed by the second's: whether both runs have the sample's scenario,
        and its resampling group, which joins the scenarios that either run joins.
    """
    all_scenarios, all_groups = [*scenarios[0], *scenarios[1]], [*groups[0], *groups[1]]
    clusters = merge_clusterings(encode_values(all_scenarios), encode_values(all_groups)).tolist()
    lowest_names = dict(sorted(zip(clusters, all_groups, strict=True), reverse=True))
    is_shared = np.isin(all_scenarios, np.intersect1d(scenarios[0], scenarios[1]))
    return is_shared, np.array([lowest_names[cluster] for cluster in clusters])


def compute_auroc_differences(
    first_tables: Sequence[ProtocolResult], second_tables: Sequence[ProtocolResult]
) -> list[AurocDifference]:
    """Estimate first minus second, for each detector and each protocol that has the same judges in both."""
    return [
        difference
        for first in first_tables
        for second in second_tables
        if (first.summary.protocol, first.summary.judge) == (second.summary.protocol, second.summary.judge)
        for difference in _iterate_differences(first, second)
    ]


def _iterate_differences(first: ProtocolResult, second: ProtocolResult) -> Iterator[AurocDifference]:
    """Both test sets are restricted to their shared scenarios and have the same resamples."""
    if not (first.scores and second.scores):
        return
    groups = [table.test.groups.tolist() for table in (first, second)]
    scenarios = [[sample.scenario for sample in table.samples] for table in (first, second)]
    # A set with one scenario is grouped, and so paired, by prompt or by sample.
    has_scenarios = all(len(set(names)) > 1 for names in scenarios)
    is_shared, paired_groups = pair_samples(scenarios if has_scenarios else groups, groups)
    if not (group_count := len(set(paired_groups[is_shared]))):
        return
    first_count = len(first.samples)
    first_test = first.test.select_samples(is_shared[:first_count], paired_groups[:first_count])
    second_test = second.test.select_samples(is_shared[first_count:], paired_groups[first_count:])
    for name in filter(second.scores.__contains__, first.scores):
        first_auroc = first_test.bootstrap_auroc(first.scores[name])
        second_auroc = second_test.bootstrap_auroc(second.scores[name])
        difference = build_estimate(
            first_auroc - second_auroc, DIFFERENCE_LIMITS, "One model has a single class there."
        )
        if difference.interval and {round(first_auroc.value, 12), round(second_auroc.value, 12)} <= {0, 1}:
            # All resamples are equal, so only the two AUROCs' intervals bound the difference.
            first_bounds = build_auroc_estimate(first_test, first_auroc).interval
            second_bounds = build_auroc_estimate(second_test, second_auroc).interval
            assert first_bounds and second_bounds
            interval = first_bounds[0] - second_bounds[1], first_bounds[1] - second_bounds[0]
            difference = replace(difference, interval=interval)
        yield AurocDifference(
            protocol=first.summary.protocol, detector=name, groups=group_count, difference=difference
        )
