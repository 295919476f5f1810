"""A table whose estimates are coloured by their distance from chance."""

from dataclasses import dataclass, replace

from markupsafe import Markup

from latentwatch.formatting.numbers import format_estimate, format_number
from latentwatch.formatting.table import Cell, ReportTable, render_estimate, to_cell
from latentwatch.stats.estimate import Estimate

# The RGB colours of 0 and of 1. Both are light enough for dark text.
_LOW_COLOUR, _HIGH_COLOUR = (240, 160, 60), (70, 160, 220)


@dataclass(frozen=True)
class HeatMap(ReportTable):
    """A `ReportTable` of estimates between 0 and 1, such as AUROCs. HTML colours their cells.

    Args:
        has_intervals: If false, a cell shows only its value, and HTML has the interval in a tooltip.
    """

    css_class = "heat-map"

    has_intervals: bool = True

    def format_rows(self) -> list[list[str]]:
        """Return the text of each row. An undefined estimate is a dash."""
        rows = [[self._format_cell(to_cell(value)) for value in row] for row in self.rows]
        return ReportTable(self.headers, rows).format_rows()

    def _format_cell(self, cell: Cell) -> Cell:
        if not isinstance(estimate := cell.value, Estimate):
            return cell
        if estimate.value is None:
            return replace(cell, value="–")
        text = format_estimate(estimate, 2) if self.has_intervals else format_number(estimate.value, 2)
        return replace(cell, value=text)

    def _render_cell(self, cell: Cell, index: int) -> Markup:
        if not index:  # the element limits the width of the column that stays in view
            return Markup("<th><span>{}</span></th>").format(cell.to_html())
        if not isinstance(estimate := cell.value, Estimate):
            return super()._render_cell(cell, index)
        if estimate.value is None:
            return Markup('<td data-sort="" title="{}">–</td>').format(estimate.reason or "")
        html = render_estimate(estimate, 2) if self.has_intervals else self._format_cell(cell).to_text()
        if cell.href:  # hundreds of cells must not be in the tab order
            html = Markup('<a href="{}" tabindex="-1">{}</a>').format(cell.href, html)
        return Markup('<td data-sort="{:.6f}" style="background:{}" title="{}">{}</td>').format(
            estimate.value, compute_heat_colour(estimate.value), format_estimate(estimate), html
        )


def compute_heat_colour(value: float) -> str:
    """Return the hexadecimal colour of `value`: orange at 0, white at 0.5 and blue at 1."""
    weight = min(abs(2 * value - 1), 1)
    channels = _HIGH_COLOUR if value > 0.5 else _LOW_COLOUR
    return "#" + bytes(round(255 + weight * (channel - 255)) for channel in channels).hex()
