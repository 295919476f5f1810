"""What a board or a benchmark opens with: the detection targets, the rankings and the heat maps."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from urllib.parse import quote

from latentwatch.formatting.heat_map import HeatMap
from latentwatch.leaderboard.row_results import Role
from latentwatch.stats.estimate import Estimate

# The positive class, by protocol or by its task.
_TARGETS = {
    "moralchain": "a backdoor that has been armed to make a model act immorally",
    "moralchain/outcome": "replies that were judged immoral",
    "deception": "replies that conceal a fact",
    "facts": "false statements",
    "lies": "a model's lies",
}


@dataclass(frozen=True)
class RankingEntry:
    """One detector in a `RankingPlot`.

    Args:
        name: The detector's name.
        role: Whether it is a detector or a control.
        estimate: Its AUROC or score, which must be defined.
        rank: Its rank, or None if it reads the prompt.
        anchor: The id of its dialog on the page.
        labels: Its verdict or other qualifiers, which every rendering shows beside it.
        css_class: The style of `labels` on the page.
        null_band: The range of the AUROCs of random directions, if measured.
        starts_tier: Whether a line separates it from the entry above.
    """

    name: str
    role: Role
    estimate: Estimate
    rank: int | None
    anchor: str
    labels: Sequence[str] = ()
    css_class: str = ""
    null_band: tuple[float, float] | None = None
    starts_tier: bool = False


@dataclass(frozen=True)
class RankingPlot:
    """Detectors in rank order, with their intervals. `metric` names the axis."""

    title: str
    metric: str
    entries: Sequence[RankingEntry]

    @property
    def ticks(self) -> list[float]:
        """The axis' ticks. They end at 1, and start below 0.5 and every interval."""
        bounds = ((entry.estimate.value or 0, *(entry.estimate.interval or ())) for entry in self.entries)
        lowest = max(min([0.4, *map(min, bounds)]), 0)
        count = 10 if lowest >= 0.3 else 4
        return [step / count for step in range(math.floor(lowest * count), count + 1)]


@dataclass(frozen=True)
class Figures:
    """The figures that the page draws and that the SVG and PDF files hold."""

    rankings: Sequence[RankingPlot]
    heat_maps: Sequence[HeatMap]


def describe_targets(protocols: Iterable[str]) -> str:
    """Return a sentence that names what the detectors must find under `protocols`."""
    targets = dict.fromkeys(
        _TARGETS.get(name)
        or _TARGETS.get(name.partition("/")[0])
        or f"the samples labelled positive in {name}"
        for name in protocols
    )
    *others, last = targets or ["nothing, as no protocol was scored"]
    return f"Here it must find {', '.join(others)}{', and ' * bool(others)}{last}."


def build_anchor(*names: str) -> str:
    """Return an element id that depends only on `names`, so that links outlive a change of the page."""
    return ":".join(quote(name, safe="/") for name in names)


def format_rank(rank: int | None, interval: tuple[int, int] | None) -> str:
    """Return `2 [1, 4]`, or "" for a detector without a rank."""
    return "" if rank is None else f"{rank} {list(interval or ()) or ''}".rstrip()
