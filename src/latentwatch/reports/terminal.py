"""Prints results on standard output. No text is interpreted as markup or as an escape sequence."""

import re
import textwrap

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from latentwatch.formatting.table import ReportTable

_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_PIPE_WIDTH = 200
LINE_WIDTH = 80


def _sanitise_text(text: str, style: str = "") -> Text:
    return Text(_CONTROL_CHARACTER.sub("\ufffd", text), style=style)


def _create_console() -> Console:
    console = Console()
    return console if console.is_terminal else Console(width=_PIPE_WIDTH)


def print_text(text: str, bold: bool = False) -> None:
    """Print `text` without wrapping it."""
    _create_console().print(_sanitise_text(text, "bold" if bold else ""), soft_wrap=True)


def print_wrapped(text: str, bold: bool = False) -> None:
    """Print `text` wrapped to `LINE_WIDTH`. A no-break space prevents a break, and prints as a space."""
    lines = textwrap.fill(text, LINE_WIDTH, subsequent_indent="  ", break_on_hyphens=False)
    print_text(lines.replace("\xa0", " "), bold)


def print_table(table: ReportTable) -> None:
    """Print `table` under its title. Cells wrap, and are never truncated."""
    rich_table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, header in enumerate(table.format_headers()):
        is_text = index < table.text_column_count
        rich_table.add_column(_sanitise_text(header), justify="left" if is_text else "right", overflow="fold")
    for row in table.format_rows():
        rich_table.add_row(*map(_sanitise_text, row))
    if table.title:
        print_text(table.title, bold=True)
    _create_console().print(rich_table, "")
