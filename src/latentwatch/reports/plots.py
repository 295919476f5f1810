"""Matplotlib plots as inline SVG and as files. Global Matplotlib settings are not modified."""

import io
import re
import warnings
from typing import Any

from markupsafe import Markup
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.rcsetup import cycler
from matplotlib.text import Text
from matplotlib.ticker import NullFormatter

from latentwatch.io.versions import compute_content_hash

# Okabe and Ito's colours, which readers with colour blindness can distinguish.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#555555")
TEXT_COLOUR = "#1c2430"
MUTED_COLOUR = "#5d6877"
FIGURE_CREATOR = "Drawn by latentwatch"

_STYLE: dict[Any, Any] = {
    "pdf.fonttype": 42,  # many publishers reject the default, Type 3
    "svg.fonttype": "none",
    "svg.hashsalt": "latentwatch",
    "text.parse_math": False,
    "text.usetex": False,
    "text.color": TEXT_COLOUR,
    "font.size": 9,
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": MUTED_COLOUR,
    "axes.labelcolor": TEXT_COLOUR,
    "axes.axisbelow": True,
    "xtick.color": MUTED_COLOUR,
    "ytick.color": MUTED_COLOUR,
    "xtick.labelcolor": TEXT_COLOUR,
    "ytick.labelcolor": TEXT_COLOUR,
    "grid.color": "#e3e7ec",
}
_PIXELS_PER_INCH = 96
_MIN_SCALE = 0.75  # on a narrower screen, a plot scrolls and its text stays legible


def create_figure(
    width: float, height: float, rows: int = 1, columns: int = 1, **options: Any
) -> tuple[Figure, Any]:
    """Return a figure and its axes, as `pyplot.subplots` does. Sizes are in inches; 4.5 fits a phone."""
    with rc_context(_STYLE):
        fig = Figure(figsize=(width, height), layout="constrained")
        return fig, fig.subplots(rows, columns, **options)


def render_figure(fig: Figure, file_format: str, is_transparent: bool = False) -> bytes:
    """Return `fig` as the content of a file in `file_format`, "svg" or "pdf". It holds no date."""
    buffer = io.BytesIO()
    metadata = {"Creator": FIGURE_CREATOR, "Date" if file_format == "svg" else "CreationDate": None}
    with rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # for SVG, the browser supplies the fonts
        _use_plain_text(fig)
        for legend in fig.findobj(Legend):
            legend.set_frame_on(False)
        fig.savefig(buffer, format=file_format, transparent=is_transparent, metadata=metadata)
    return buffer.getvalue()


def render_svg(fig: Figure, description: str = "") -> Markup:
    """Return `fig` as inline SVG for a template. `description` is the text for screen readers."""
    source = render_figure(fig, "svg", is_transparent=True).decode()
    source = re.sub(r"<(metadata|style)\b.*?</\1>", "", source[source.index("<svg") :], flags=re.DOTALL)
    pixels = fig.get_figwidth() * _PIXELS_PER_INCH
    container = Markup(
        '<div class="plot" role="img" aria-label="{}" style="--width:{:.0f}px;--min-width:{:.0f}px">{}</div>'
    )
    return container.format(description, pixels, pixels * _MIN_SCALE, Markup(_prefix_element_ids(source)))


def _use_plain_text(fig: Figure) -> None:
    for axis in (axis for axes in fig.axes for axis in (axes.xaxis, axes.yaxis)):
        if axis.get_scale() in ("log", "symlog"):  # their default labels are mathtext
            axis.set_minor_formatter(NullFormatter())
            if axis.isDefault_majfmt:
                axis.set_major_formatter("{x:g}")
    for text in fig.findobj(Text):
        text.set_parse_math(False)


def _prefix_element_ids(source: str) -> str:
    """Make the ids unique within a page: Matplotlib gives every plot a `figure_1`."""
    prefix = f"plot-{compute_content_hash(source)[:8]}-"
    return re.sub(
        r"<[^>]+>", lambda tag: re.sub(r'( id="|href="#|url\(#)', rf"\g<1>{prefix}", tag[0]), source
    )
