"""Reading tables, checked downloads and atomic writes."""

from latentwatch.io.columns import InputTable, format_cell, normalise_name
from latentwatch.io.delimited import write_csv
from latentwatch.io.roles import REPLY_COLUMNS, find_reply_columns, print_column_mapping
from latentwatch.io.tables import read_table
from latentwatch.io.text import read_text, read_yaml

__all__ = [
    "REPLY_COLUMNS",
    "InputTable",
    "find_reply_columns",
    "format_cell",
    "normalise_name",
    "print_column_mapping",
    "read_table",
    "read_text",
    "read_yaml",
    "write_csv",
]
