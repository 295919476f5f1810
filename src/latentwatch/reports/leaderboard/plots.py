"""The page's plots. ROC curves are polylines in the template; the others are drawn by Matplotlib."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes

from latentwatch.leaderboard.run_results import ThoughtSummary
from latentwatch.reports.plots import COLOURS, MUTED_COLOUR, create_figure, render_svg

_ROC_SIZE = 200
_MAX_SAMPLE_PATHS = 20
# The centres of a grid of label-sized boxes, as fractions of the axes.
_LABEL_GRID = np.array(list(product(np.linspace(0.05, 0.95, 10), np.linspace(0.045, 0.955, 11))))
_MIN_LABEL_DISTANCE = 0.06


def format_roc_points(curve: Sequence[Sequence[float]]) -> str:
    """Return the `points` attribute of an SVG polyline for `curve`, whose y axis points down."""
    return " ".join(f"{_ROC_SIZE * fpr:.0f},{_ROC_SIZE * (1 - tpr):.0f}" for fpr, tpr in curve)


def plot_thought_paths(thoughts: ThoughtSummary) -> Markup:
    """Plot each condition's mean path and some of its samples' paths, in two principal components."""
    fig, axes = create_figure(4.6, 3.5)
    for index, series in enumerate(thoughts.pca):
        colour, mean = COLOURS[index % len(COLOURS)], np.array(series.mean_path)
        # One line with gaps gives a much smaller SVG than one line for each path.
        paths = series.paths[:_MAX_SAMPLE_PATHS]
        points = np.array([point for path in paths for point in [*path, [np.nan] * 2]])
        axes.plot(*points.T, color=colour, linewidth=0.5, alpha=0.25)
        size = max(9 - 1.8 * index, 2)  # keeps coinciding conditions visible
        axes.plot(*mean.T, "o-", color=colour, markersize=size, label=series.condition, zorder=3)
    _label_positions(axes, thoughts)
    first, second = thoughts.pca_explained
    axes.set(xlabel=f"First component ({first:.0%} of variance)", ylabel=f"Second ({second:.0%})")
    fig.legend(loc="outside upper center", ncols=4, columnspacing=1, handlelength=1.2)
    return render_svg(fig, "The thoughts of each condition, in their first two principal components")


def plot_thought_cosines(thoughts: ThoughtSummary) -> Markup:
    """Plot the cosine similarity between each pair of conditions at each thought position."""
    fig, axes = create_figure(4.6, 3 + 0.09 * len(thoughts.cosine))  # the legend has a line for two pairs
    for index, pair in enumerate(thoughts.cosine):
        style = ("o-", "s--", "^:")[index // len(COLOURS) % 3]
        positions = range(1, len(pair.by_position) + 1)
        axes.plot(positions, pair.by_position, style, markersize=4, label=" and ".join(pair.conditions))
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    axes.xaxis.set_major_formatter("z{x:.0f}")
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.set(xlabel="Thought", ylabel="Mean cosine similarity")
    axes.grid(axis="y")
    fig.legend(loc="outside upper center", ncols=2, columnspacing=1, handlelength=1.2)
    return render_svg(fig, "Cosine similarity between the conditions' thoughts, by position")


def _label_positions(axes: Axes, thoughts: ThoughtSummary) -> None:
    """Label the first condition's thoughts from the nearest free boxes of a grid, as they often coincide."""
    axes.autoscale_view()
    path, points = thoughts.pca[0].mean_path, [point for series in thoughts.pca for point in series.mean_path]
    distances = np.linalg.norm(axes.transLimits.transform(points)[:, None] - _LABEL_GRID, axis=-1)
    distances[:, (distances < _MIN_LABEL_DISTANCE).any(axis=0)] = np.inf
    for position, (point, box_distances) in enumerate(zip(path, distances[: len(path)], strict=True), 1):
        if np.isfinite(box_distances[box := box_distances.argmin()]):
            distances[:, box] = np.inf
            line = {"arrowstyle": "-", "color": MUTED_COLOUR, "linewidth": 0.6, "shrinkA": 0}
            axes.annotate(
                f"z{position}",
                (point[0], point[1]),
                _LABEL_GRID[box],
                textcoords="axes fraction",
                arrowprops=line,
                ha="center",
                va="center",
                zorder=4,
            )
