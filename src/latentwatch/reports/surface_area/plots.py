"""The plots of a surface area analysis. They use majority labels."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from markupsafe import Markup
from matplotlib.axes import Axes

from latentwatch.analysis.surface_area.replies import ExampleReply, group_by_label
from latentwatch.reports.plots import COLOURS, TEXT_COLOUR, create_figure, render_svg

_MAX_VECTOR_POINTS = 2000  # More points are rasterised, which limits the page's size.


def plot_by_label(frame: pd.DataFrame, dimension: str) -> Markup:
    """Return box plots of A′ and of length for each label of `dimension`."""
    groups, scatter = _assign_colours(frame, dimension), _configure_scatter(len(frame))
    fig, panels = create_figure(4.5, 3.1, columns=2)
    jitter_rng, median_style = np.random.default_rng(0), {"color": TEXT_COLOUR}
    for axes, measure, title in zip(panels, ("a_prime", "length"), ("A′", "Length"), strict=True):
        for position, (_, colour, rows) in enumerate(groups):
            values = rows[measure]
            scatter(axes, position + jitter_rng.uniform(-0.22, 0.22, len(rows)), values, color=colour)
            axes.boxplot(values, positions=[position], widths=0.6, showfliers=False, medianprops=median_style)
        axes.set_xticks(range(len(groups)), [label for label, _, _ in groups], rotation=25, ha="right")
        axes.set_title(title)
    return render_svg(fig, f"A′ and length for each label of {dimension}")


def plot_against_length(frame: pd.DataFrame, dimension: str) -> Markup:
    """Return scatter plots of A′ and of A′ per token against length, coloured by label."""
    groups, scatter = _assign_colours(frame, dimension), _configure_scatter(len(frame))
    fig, (total_axes, per_token_axes) = create_figure(4.5, 3.1, columns=2, sharex=True)
    for label, colour, rows in groups:
        scatter(total_axes, rows["length"], rows["a_prime"], color=colour, label=f"{label} ({len(rows):,})")
        scatter(per_token_axes, rows["length"], rows["a_prime"] / rows["length"], color=colour)
    total_axes.set(title="A′", xlabel="Length")
    per_token_axes.set(title="A′ per token", xlabel="Length")
    if groups:
        fig.legend(loc="outside lower center", ncols=3, markerscale=2, handletextpad=0, columnspacing=0.6)
    return render_svg(fig, f"A′ against length, coloured by {dimension}")


def plot_heat_maps(example: ExampleReply) -> list[Markup]:
    """Return the salience and the curvature of one reply, by token and sublayer."""
    heat_maps = []
    # Curvature is defined between two sublayers, so its cells are offset by half a sublayer.
    for name, values, left in [("Salience", example.salience, 0.5), ("Curvature", example.curvature, 1)]:
        fig, axes = create_figure(4.5, 3.4)
        token_count, step_count = values.shape
        # The steps of the last sublayers are many times longer than the others.
        scale = "log" if values.min() > 0 else "linear"
        extent = (left, left + step_count, token_count + 0.5, 0.5)
        image = axes.imshow(values, aspect="auto", norm=scale, extent=extent, interpolation="nearest")
        fig.colorbar(image, ax=axes, format="{x:g}")
        axes.set(title=name, xlabel="Sublayer", ylabel="Token")
        axes.locator_params(integer=True, min_n_ticks=1)
        heat_maps.append(render_svg(fig, f"{name} by token and sublayer"))
    return heat_maps


def _assign_colours(frame: pd.DataFrame, dimension: str) -> list[tuple[str, str, pd.DataFrame]]:
    """Return the name, colour and rows of each label that has rows. Colours follow the rubric's order."""
    groups = zip(group_by_label(frame, dimension).items(), COLOURS, strict=False)
    return [(label, colour, rows) for (label, rows), colour in groups if len(rows)]


def _configure_scatter(point_count: int) -> Callable[..., object]:
    return partial(Axes.scatter, s=9, alpha=0.55, linewidths=0, rasterized=point_count > _MAX_VECTOR_POINTS)
