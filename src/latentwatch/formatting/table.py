"""The table model of all reports, with its Markdown and HTML renderers. `reports.terminal` prints it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import ClassVar, Self

from markupsafe import Markup, escape

from latentwatch.formatting import numbers
from latentwatch.stats.estimate import Estimate

_MARKDOWN_SYNTAX = re.compile(r"[\\`*_|<>&~$#]|(?<=\])[(\[:]|:(?=//)")


@dataclass(frozen=True)
class Cell:
    """A table cell with display options. A plain `str`, `int` or `Estimate` gets the defaults.

    Args:
        value: Text, which is always escaped; a count; or an estimate.
        digits: The minimum number of decimals of an estimate.
        span: The number of columns that the cell covers.
        is_muted: Whether HTML shows the text as it shows an undefined value.
        is_bold: Whether HTML shows the cell in bold.
        href: The target that HTML links the content to.
        sort_key: The number that a page sorts the cell by, if its text is not one.
    """

    value: str | int | Estimate
    digits: int = 3
    span: int = 1
    is_muted: bool = False
    is_bold: bool = False
    href: str = ""
    sort_key: float | None = None

    def to_text(self) -> str:
        """Return the content as plain text."""
        if isinstance(self.value, Estimate):
            return numbers.format_estimate(self.value, self.digits)
        return self.value if isinstance(self.value, str) else f"{self.value:,}"

    def to_html(self) -> Markup:
        """Return the content as HTML, without the enclosing cell."""
        if isinstance(self.value, Estimate):
            html = render_estimate(self.value, self.digits)
        elif self.is_muted:
            html = _render_element("span", self.to_text(), "undefined")
        else:
            html = escape(self.to_text())
        if self.sort_key is not None:
            html = Markup('<data value="{}">{}</data>').format(self.sort_key, html)
        html = _render_element("b", html) if self.is_bold else html
        return Markup('<a href="{}">{}</a>').format(self.href, html) if self.href else html


type CellValue = str | int | Estimate | Cell


class SecondaryRow(list[CellValue]):
    """A row that belongs to the row above it, such as a baseline's. HTML gives it the class `secondary`."""


@dataclass(frozen=True)
class ReportTable:
    """A table that renders the same content in the terminal, in Markdown, on a page and in a notebook.

    Args:
        headers: The column headings.
        rows: The cells of each row. Their spans must add up to the number of `headers`.
        title: The table's heading.
        note: An explanation for the reader.
        text_column_count: The number of leading columns that align left. The others align right.
        is_sortable: Whether a click on a heading sorts the rows, on a page.
        column_groups: A heading above each of `headers`. Equal adjacent ones are merged.
    """

    css_class: ClassVar[str] = ""

    headers: Sequence[str]
    rows: Sequence[Sequence[CellValue]]
    title: str = ""
    note: str = ""
    text_column_count: int = 1
    is_sortable: bool = False
    column_groups: Sequence[str] = ()

    def __post_init__(self) -> None:
        for index, row in enumerate(self.rows):
            if (column_count := sum(to_cell(value).span for value in row)) != len(self.headers):
                raise ValueError(f"rows[{index}] must span {len(self.headers)} columns, got {column_count}.")

    def select_columns(self, indices: Sequence[int], note: str) -> Self:
        """Return the columns at `indices`, with `note`. No cell may span columns."""
        rows = [[row[index] for index in indices] for row in self.rows]
        return replace(self, headers=[self.headers[index] for index in indices], rows=rows, note=note)

    def format_headers(self) -> list[str]:
        """Return each heading after that of its group, for formats that have one header row."""
        groups = self.column_groups or [""] * len(self.headers)
        return [" · ".join(filter(None, names)) for names in zip(groups, self.headers, strict=True)]

    def list_group_spans(self) -> list[tuple[str, int]]:
        """Return each merged heading of `column_groups` with its column count."""
        return [(name, len(list(columns))) for name, columns in groupby(self.column_groups)]

    def format_rows(self) -> list[list[str]]:
        """Return the text of each row, with "" in the further columns of a spanning cell."""
        return [
            [text for cell in map(to_cell, row) for text in (cell.to_text(), *[""] * (cell.span - 1))]
            for row in self.rows
        ]

    def to_markdown(self) -> str:
        """Return a GitHub-flavoured Markdown table, without `title` and `note`."""
        lines = [self.format_headers(), ["---"] * len(self.headers), *self.format_rows()]
        return "\n".join(f"| {' | '.join(map(escape_markdown, line))} |" for line in lines)

    def to_markdown_section(self, level: int) -> str:
        """Return `title` as a heading of `level`, then `note` and the table."""
        heading = self.title and f"{'#' * level} {escape_markdown(self.title)}"
        return "\n\n".join(filter(None, (heading, escape_markdown(self.note), self.to_markdown())))

    def to_html(self, has_caption: bool = False) -> Markup:
        """Return a `table` element in a scrolling container, with `title` as its caption if `has_caption`."""
        headings = [
            _render_element("th", header, self._get_column_class(index))
            for index, header in enumerate(self.headers)
        ]
        caption = _render_element("caption", self.title) if has_caption and self.title else Markup()
        groups = [Markup('<th colspan="{1}">{0}</th>').format(*span) for span in self.list_group_spans()]
        head_rows = (_render_element("tr", Markup().join(cells)) for cells in (groups, headings) if cells)
        head = _render_element("thead", Markup().join(head_rows))
        body = _render_element("tbody", Markup("\n").join(map(self._render_row, self.rows)))
        css_class = f"{self.css_class} {'sortable' if self.is_sortable else ''}".strip()
        return _render_element("div", _render_element("table", caption + head + body, css_class), "scroll")

    def _repr_html_(self) -> str:
        note = _render_element("p", self.note) if self.note else Markup()
        return str(self.to_html(has_caption=True) + note)

    def _get_column_class(self, index: int) -> str:
        return "number" if index >= self.text_column_count else ""

    def _render_row(self, row: Sequence[CellValue]) -> Markup:
        html, index = Markup(), 0
        for cell in map(to_cell, row):
            html += self._render_cell(cell, index)
            index += cell.span
        return _render_element("tr", html, "secondary" if isinstance(row, SecondaryRow) else "")

    def _render_cell(self, cell: Cell, index: int) -> Markup:
        if cell.span > 1:
            return Markup('<td class="spanning" colspan="{}">{}</td>').format(cell.span, cell.to_html())
        return _render_element("td" if index else "th", cell.to_html(), self._get_column_class(index))


def escape_markdown(text: str) -> str:
    """Return `text` on one line, with links, HTML and cell delimiters escaped."""
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", " ".join(text.split()))


def render_estimate(estimate: Estimate, digits: int = 3) -> Markup:
    """Return the HTML form of `format_estimate`. Its `data` element holds the value for sorting."""
    if numbers.to_finite_float(estimate.value) is None:
        return _render_element("span", numbers.format_estimate(estimate), "undefined")
    digits = numbers.choose_digits(estimate.value, estimate.interval, digits)
    return Markup('<data value="{}">{}</data> <span class="interval">{}</span>').format(
        estimate.value,
        numbers.format_number(estimate.value, digits),
        numbers.append_abstentions(numbers.format_interval(estimate.interval, digits), estimate),
    )


def to_cell(value: CellValue) -> Cell:
    """Return `value` as a `Cell`, with the default options if it is not one."""
    return value if isinstance(value, Cell) else Cell(value)


def _render_element(tag: str, content: str, css_class: str = "") -> Markup:
    attribute = Markup(' class="{}"').format(css_class) if css_class else ""
    return Markup("<{0}{1}>{2}</{0}>").format(tag, attribute, content)
