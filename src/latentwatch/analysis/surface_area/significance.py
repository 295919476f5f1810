"""The settings of tests and intervals, the criteria for significance, and Holm's adjustment."""

from collections.abc import Iterable, Sequence
from itertools import groupby

from latentwatch.analysis.surface_area.dimension_results import (
    ALL_STRATEGIES,
    Contrast,
    DimensionTest,
    Effect,
    MeasureTest,
)
from latentwatch.stats.comparisons import apply_holm_correction

ALPHA = 0.05
RESAMPLE_COUNT = 1000
MIN_SCENARIOS_TO_RESAMPLE = 5


def is_significant(p_value: float | None) -> bool:
    """Return whether `p_value` is defined and below `ALPHA`."""
    return p_value is not None and p_value < ALPHA


def differs_from_chance(effect: Effect) -> bool | None:
    """Return whether an AUROC differs from 0.5, or None if its test or its interval is undefined.

    The test assumes independent replies and the interval may resample scenarios, so both must agree.
    """
    if effect.p_holm is None or effect.auroc.interval is None:
        return None
    low, high = effect.auroc.interval
    return is_significant(effect.p_holm) and not low <= 0.5 <= high


def adjust_tests(tests: Sequence[DimensionTest]) -> None:
    """Set every `p_holm` in `tests`, which must be ordered by label set and then by strategy.

    A family is one kind of test on one label set, either for all single strategies or for the pooled replies.
    """
    for _, members in groupby(tests, key=lambda test: (test.labels, test.strategy == ALL_STRATEGIES)):
        family = list(members)
        for measure in family[0].measure_tests:
            _adjust_family(test.measure_tests[measure] for test in family)
        for view in family[0].contrast.views:
            adjust_contrasts([test.contrast.views[view] for test in family])


def adjust_contrasts(contrasts: Sequence[Contrast]) -> None:
    """Set `p_holm` in the effects of `contrasts`, with one family for each measure."""
    effects = [contrast.effects.values() for contrast in contrasts if contrast.effects]
    for family in zip(*effects, strict=True):
        _adjust_family(family)


def _adjust_family(family: Iterable[MeasureTest | Effect]) -> None:
    defined = [(test, test.p) for test in family if test.p is not None]
    for (test, _), p_holm in zip(defined, apply_holm_correction([p for _, p in defined]), strict=True):
        test.p_holm = p_holm
