"""The plots of an agreement report."""

from textwrap import fill

import numpy as np
from markupsafe import Markup
from matplotlib.ticker import PercentFormatter

from latentwatch.agreement.results import DimensionAgreement
from latentwatch.reports.agreement.tables import get_panel_estimates
from latentwatch.reports.plots import COLOURS, MUTED_COLOUR, create_figure, render_svg

_MAX_LABEL_WIDTH = 22
_HATCHES = ("", "///", "...")  # distinguish labels that share a colour


def plot_intervals(dimension: DimensionAgreement) -> Markup:
    """Plot the panel's estimates, for all labels and for the binary labels."""
    names = list(get_panel_estimates(dimension))
    panels = {"All labels": dimension, **({"Binary": dimension.binary} if dimension.binary else {})}
    fig, axes = create_figure(4.8, 0.9 + 0.3 * len(names))
    for index, (title, panel) in enumerate(panels.items()):
        offset = 0.28 * (index - (len(panels) - 1) / 2)
        estimates = {names.index(name) + offset: e for name, e in get_panel_estimates(panel).items()}
        values = [estimate.value for estimate in estimates.values()]
        axes.plot(values, list(estimates), "os"[index], markersize=4, label=title)
        for y, estimate in estimates.items():
            if estimate.interval:
                axes.hlines(y, *estimate.interval, color=COLOURS[index])
    axes.axvline(0, color=MUTED_COLOUR, linewidth=0.8)
    axes.set_yticks(range(len(names)), names)
    axes.set(xlim=(min(-0.03, axes.get_xlim()[0]), 1.03), ylim=(len(names) - 0.5, -0.5))
    axes.grid(axis="x")
    if dimension.binary:
        fig.legend(loc="outside upper right", ncols=2)
    return render_svg(fig, "The panel's metrics with their 95% intervals")


def plot_label_fractions(dimension: DimensionAgreement) -> Markup:
    """Plot each judge's distribution of labels as a stacked bar."""
    judges, labels = dimension.judges, dimension.labels
    fig, axes = create_figure(4.8, 0.7 + 0.42 * len(judges) + 0.2 * -(-len(labels) // 3))
    left = np.zeros(len(judges))
    bars = []
    for index, label in enumerate(labels):
        fractions = [(summary.shares or {}).get(label, 0) for summary in judges.values()]
        hatch = _HATCHES[index // len(COLOURS) % len(_HATCHES)]
        bars.append(axes.barh(range(len(judges)), fractions, 0.65, left, edgecolor="white", hatch=hatch))
        left += fractions
    axes.set_yticks(range(len(judges)), [fill(judge, _MAX_LABEL_WIDTH, max_lines=2) for judge in judges])
    axes.set(xlim=(0, 1), ylim=(len(judges) - 0.5, -0.5))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    legend_labels = [fill(label, _MAX_LABEL_WIDTH, max_lines=2) for label in labels]
    fig.legend(bars, legend_labels, loc="outside upper right", ncols=3)
    return render_svg(fig, "Each judge's distribution of labels")
