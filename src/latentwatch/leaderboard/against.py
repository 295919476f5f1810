"""`--against`: each detector's paired difference from one reference detector, in every table of a board.

## Differences from one detector

With `--against NAME`, every other row of a table has its paired `difference` from that detector. The
intervals and p-values hold for all rows of the table at once, by [the benchmark's method](benchmark.md), but
not across tables. Under cross-fitting they are also widened by 1.5, which costs power: prefer `--fit`.
"""

from collections.abc import Collection, Sequence

import numpy as np

from latentwatch.errors import LatentwatchError
from latentwatch.leaderboard.protocol_results import ProtocolResult
from latentwatch.progress import print_warning
from latentwatch.stats.bootstrap import compute_small_sample_widening
from latentwatch.stats.simultaneous import MIN_GROUPS, JointDistribution, Stratum, compute_saturation_margin


def check_reference_name(against: str | None, names: Collection[str]) -> None:
    """Raise `LatentwatchError` unless `against` is None or one of the scored detectors' `names`."""
    if against is not None and against not in names:
        raise LatentwatchError(
            f"against must be one of the scored detectors ({', '.join(sorted(names))}), got {against!r}. "
            "To score another, also give it as --detector."
        )


def add_differences(tables: Sequence[ProtocolResult], against: str) -> None:
    """Set `against`, `difference` and `difference_p_value` on the other rows of each table."""
    for table in tables:
        if against in table.aurocs:
            _add_table_differences(table, against)
        elif table.scored_rows:
            summary = table.summary
            print_warning(f"{against} has no score on {summary.protocol} of {summary.model} to compare with.")


def _add_table_differences(table: ProtocolResult, against: str) -> None:
    rows, group_count = (
        [row for row in table.scored_rows if row.detector != against],
        table.test.min_group_count,
    )
    aurocs = [table.aurocs[name] for name in (against, *(row.detector for row in rows))]
    values = np.array([auroc.value for auroc in aurocs])
    # Only the widening for cross-fitting is kept, since `JointDistribution` has its own for few groups.
    widening = max(auroc.widening for auroc in aurocs)
    widening /= compute_small_sample_widening(group_count) if group_count >= MIN_GROUPS else 1
    deviations = widening * np.array([auroc.resamples - auroc.value for auroc in aurocs])
    margins = compute_saturation_margin(values, group_count)
    distribution = JointDistribution(values, [Stratum(deviations, group_count)], margins)
    results = distribution.compare_pairs([(index + 1, 0) for index in range(len(rows))])
    for row, result in zip(rows, results, strict=True):
        row.against, row.difference, row.difference_p_value = against, result.difference, result.p_value
