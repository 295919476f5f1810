"""Renders tables as LaTeX with booktabs."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from string import ascii_letters

from latentwatch.formatting.table import ReportTable

PREAMBLE = r"""% Written by latentwatch. Compile this file, or copy a table: it needs booktabs and graphicx.
\documentclass{article}
\usepackage[margin=2cm]{geometry}
\usepackage{booktabs,graphicx}
\begin{document}
"""
POSTAMBLE = "\\end{document}\n"

_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[*`"}  # syntax after `\\`, or part of a ligature
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", '"': "''"}
    | {"<": "$<$", ">": "$>$", "|": "$|$", "′": "$'$", "−": "$-$", "–": "--", "·": r"$\cdot$"}
    | {"Δ": r"$\Delta$", "α": r"$\alpha$", "γ": r"$\gamma$", "κ": r"$\kappa$"}
)
# A table is scaled down to the line width, but never up.
_FIT_TO_WIDTH = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"


def escape_latex(text: str) -> str:
    """Return `text` on one line. A character that pdfLaTeX may lack is written as `<U+65E5>`."""
    text = unicodedata.normalize("NFC", " ".join(text.split()))
    text = re.sub(r"[^ -~′−–·Δαγκ]", _replace_unsupported_character, text).translate(_ESCAPES)
    return re.sub(r"(?<![^\s(}])-(?=\d)", "$-$", text)


def render_latex_document(tables: Iterable[ReportTable]) -> str:
    """Return a document with each of `tables` on a page of its own."""
    return PREAMBLE + "".join(f"\n{_render_table(table)}\n\\clearpage\n" for table in tables) + POSTAMBLE


def _replace_unsupported_character(match: re.Match[str]) -> str:
    is_accented_latin = match[0] <= "ÿ" and unicodedata.normalize("NFD", match[0])[0] in ascii_letters
    return match[0] if is_accented_latin else f"<U+{ord(match[0]):04X}>"


def _render_table(table: ReportTable) -> str:
    alignment = "".join(
        "l" if index < table.text_column_count else "r" for index in range(len(table.headers))
    )
    caption = f"{table.title}. {table.note}" if table.title and table.note else table.title or table.note
    lines = [
        r"\begin{table}[ht]",
        r"\centering",
        rf"\caption{{{escape_latex(caption)}}}",
        r"\smallskip",
        _FIT_TO_WIDTH,
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        *_render_groups(table),
        _render_row(table.headers),
        r"\midrule",
        *map(_render_row, table.format_rows()),
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines)


def _render_row(cells: Sequence[str]) -> str:
    return " & ".join(map(escape_latex, cells)) + r" \\"


def _render_groups(table: ReportTable) -> list[str]:
    cells, rules, start = [], "", 1
    for name, span in table.list_group_spans():
        cells.append(rf"\multicolumn{{{span}}}{{c}}{{{escape_latex(name)}}}")
        rules += rf"\cmidrule(lr){{{start}-{start + span - 1}}}" if name else ""
        start += span
    return [" & ".join(cells) + r" \\", rules] if cells else []
