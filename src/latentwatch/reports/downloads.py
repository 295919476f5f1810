"""The files for a paper: tables as LaTeX, and the ranking and the heat map as SVG and PDF."""

import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure

from latentwatch.formatting.heat_map import HeatMap, compute_heat_colour
from latentwatch.formatting.latex import POSTAMBLE, PREAMBLE, render_latex_document
from latentwatch.formatting.numbers import format_estimate
from latentwatch.formatting.table import ReportTable, to_cell
from latentwatch.io.atomic import write_atomic
from latentwatch.io.outputs import Matcher
from latentwatch.reports.plots import COLOURS, FIGURE_CREATOR, MUTED_COLOUR, TEXT_COLOUR, render_figure
from latentwatch.reports.summary import Figures, RankingPlot
from latentwatch.stats.estimate import Estimate

# All lengths are in inches. The layout is computed here, as Matplotlib's takes longer than the drawing.
_FONT_SIZE = 8
_CHARACTER_WIDTH = 0.068
_ROW_HEIGHT = 0.2
_AXIS_WIDTH = 3.0
_CELL_WIDTH = 0.42
_MARGIN = 0.1
_GRID_COLOUR = "#e3e7ec"


def _is_own_figure(path: Path) -> bool:
    content = path.read_bytes()
    return FIGURE_CREATOR.encode() in content and b"inkscape" not in content


def _is_own_latex(path: Path) -> bool:
    text = path.read_text("utf-8")
    return text.startswith(PREAMBLE) and text.endswith(POSTAMBLE)


DOWNLOAD_MATCHERS: dict[str, Matcher] = {"tables.tex": _is_own_latex} | {
    f"{stem}.{suffix}": _is_own_figure for stem in ("ranking", "heat-map") for suffix in ("svg", "pdf")
}


def write_downloads(directory: Path, tables: Iterable[ReportTable], figures: Figures) -> list[str]:
    """Write the files of `DOWNLOAD_MATCHERS` that have content into `directory`, and return their names."""
    files: dict[str, bytes | str] = {}
    if tables := list(tables):
        files["tables.tex"] = render_latex_document(tables)
    drawings = {
        "ranking": _draw_rankings(figures.rankings) if figures.rankings else None,
        "heat-map": _draw_heat_maps(figures.heat_maps) if figures.heat_maps else None,
    }
    for stem, fig in drawings.items():
        if fig:
            files |= {f"{stem}.{suffix}": render_figure(fig, suffix) for suffix in ("svg", "pdf")}
    for name, content in files.items():
        write_atomic(directory / name, content)
    return list(files)


def _draw_rankings(plots: Sequence[RankingPlot]) -> Figure:
    entries = [entry for plot in plots for entry in plot.entries]
    left = 0.35 + _estimate_width(entry.name for entry in entries)
    label_left = left + _AXIS_WIDTH + 0.2 + _estimate_width(format_estimate(e.estimate) for e in entries)
    width = label_left + _estimate_width(", ".join(entry.labels) for entry in entries)
    width = max(width, _estimate_width(plot.title for plot in plots) * 1.15)
    fig, axes = _create_canvas(width, sum(len(plot.entries) + 4 for plot in plots) * _ROW_HEIGHT)
    top = 0.0
    for plot in plots:
        _draw_text(axes, 0, top + _ROW_HEIGHT / 2, plot.title, weight="bold")
        top += _ROW_HEIGHT * 1.25
        bottom = top + len(plot.entries) * _ROW_HEIGHT
        lowest = plot.ticks[0]

        def compute_x(value: float, lowest: float = lowest) -> float:
            return left + _AXIS_WIDTH * max(value - lowest, 0) / (1 - lowest)

        for tick in plot.ticks:
            colour = MUTED_COLOUR if tick == 0.5 else _GRID_COLOUR
            axes.plot([compute_x(tick)] * 2, [top, bottom], color=colour, linewidth=0.7)
            _draw_text(axes, compute_x(tick), bottom + _ROW_HEIGHT / 2, f"{tick:g}", ha="center")
        caption = f"{plot.metric}, with its 95% interval"
        _draw_text(axes, left + _AXIS_WIDTH / 2, bottom + _ROW_HEIGHT * 1.4, caption, ha="center")
        for index, entry in enumerate(plot.entries):
            y, value = top + (index + 0.5) * _ROW_HEIGHT, entry.estimate.value or 0
            colour = COLOURS[0] if entry.role == "detector" else MUTED_COLOUR
            if entry.starts_tier:
                axes.plot([0, width], [y - _ROW_HEIGHT / 2] * 2, ":", color=MUTED_COLOUR, linewidth=0.7)
            low, high = entry.estimate.interval or (value, value)
            points = [compute_x(low), compute_x(value), compute_x(high)]
            axes.plot(points, [y] * 3, "o-", markevery=[1], color=colour, markersize=4, linewidth=1.3)
            _draw_text(axes, 0.18, y, str(entry.rank or ""), ha="right")
            _draw_text(axes, 0.28, y, entry.name)
            _draw_text(axes, left + _AXIS_WIDTH + 0.15, y, format_estimate(entry.estimate))
            _draw_text(axes, label_left, y, ", ".join(entry.labels), color=MUTED_COLOUR)
        top = bottom + 2.75 * _ROW_HEIGHT
    return fig


def _draw_heat_maps(tables: Sequence[HeatMap]) -> Figure:
    left = _estimate_width(to_cell(row[0]).to_text() for table in tables for row in table.rows) + 0.1
    # The headings are rotated by 45 degrees.
    extents = [0.71 * _estimate_width(table.format_headers()[1:]) + 0.1 for table in tables]
    width = max(
        max(left + (len(table.headers) - 1) * _CELL_WIDTH + extent, 1.15 * _estimate_width([table.title]))
        for table, extent in zip(tables, extents, strict=True)
    )
    notes = [textwrap.wrap(table.note, int(width / _CHARACTER_WIDTH)) for table in tables]
    line_count = sum(len(table.rows) + 2 for table in tables) + sum(map(len, notes))
    fig, axes = _create_canvas(width, sum(extents) + line_count * _ROW_HEIGHT)
    top, squares, colours = 0.0, [], []
    for table, extent, note in zip(tables, extents, notes, strict=True):
        _draw_text(axes, 0, top + _ROW_HEIGHT / 2, table.title, weight="bold")
        top += _ROW_HEIGHT + extent
        for index, header in enumerate(table.format_headers()[1:]):
            x = left + (index + 0.5) * _CELL_WIDTH
            _draw_text(axes, x, top - 0.07, header, rotation=45, rotation_mode="anchor")
        for row, (name, *texts) in zip(table.rows, table.format_rows(), strict=True):
            _draw_text(axes, 0, top + _ROW_HEIGHT / 2, name)
            for index, (cell, text) in enumerate(zip(map(to_cell, row[1:]), texts, strict=True)):
                x, bottom = left + index * _CELL_WIDTH, top + _ROW_HEIGHT
                _draw_text(axes, x + _CELL_WIDTH / 2, top + _ROW_HEIGHT / 2, text, ha="center")
                if isinstance(cell.value, Estimate) and cell.value.value is not None:
                    squares.append([(x, top), (x + _CELL_WIDTH, top), (x + _CELL_WIDTH, bottom), (x, bottom)])
                    colours.append(compute_heat_colour(cell.value.value))
            top += _ROW_HEIGHT
        for line in note:
            _draw_text(axes, 0, top + _ROW_HEIGHT * 0.75, line, color=MUTED_COLOUR)
            top += _ROW_HEIGHT
        top += _ROW_HEIGHT
    axes.add_collection(PolyCollection(squares, facecolors=colours, edgecolors="white"), autolim=False)
    return fig


def _create_canvas(width: float, height: float) -> tuple[Figure, Axes]:
    """Return a figure whose axes are in inches from the top left corner, inside a margin."""
    fig = Figure(figsize=(width + 2 * _MARGIN, height + _MARGIN))
    axes = fig.add_axes((0, 0, 1, 1), xlim=(-_MARGIN, width + _MARGIN), ylim=(height, -_MARGIN))
    axes.set_axis_off()
    return fig, axes


def _draw_text(axes: Axes, x: float, y: float, text: str, **options: object) -> None:
    if text := "".join(character if character.isprintable() else "\ufffd" for character in text):
        style = {"size": _FONT_SIZE, "va": "center_baseline", "color": TEXT_COLOUR, "usetex": False}
        axes.text(x, y, text, style | options)


def _estimate_width(texts: Iterable[str]) -> float:
    return _CHARACTER_WIDTH * max(map(len, texts), default=0)
