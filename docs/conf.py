"""The Sphinx configuration of `make docs`.

The source directory is the repository's root, so that the pages' relative links work both on the site and as
plain Markdown. The navigation is the README's table of pages.
"""

import re

from pygments.lexers.special import TextLexer
from sphinx.application import Sphinx

project = html_title = "latentwatch"
extensions = ["myst_parser"]
root_doc = "README"
include_patterns = [
    "*.md",
    "docs/*.md",
    "leaderboard/*.md",
    "src/latentwatch/models/shipped/*/README.md",
    "tests/format1/README.md",
]
exclude_patterns = [".*", "build", "logs", "runs"]
myst_heading_anchors = 4
smartquotes = False  # it would turn the `--` of an option into a dash
html_theme = "furo"
html_show_copyright = False
html_copy_source = False

_TABLE_ROW = re.compile(r"^\| (\w[^|]*) \|(.*\.md\).*)\|$", re.MULTILINE)


def setup(app: Sphinx) -> None:
    app.add_lexer("csv", TextLexer)
    app.connect("source-read", _append_navigation)


def _append_navigation(app: Sphinx, document: str, source: list[str]) -> None:
    """Add a table of contents for each row of the README's manual, and one for all other pages."""
    if document != root_doc:
        return
    rows = _TABLE_ROW.findall(source[0].partition("\n## Manual\n")[2])
    sections = {caption: re.findall(r"\]\(([^)]+)\.md\)", links) for caption, links in rows}
    sections["More"] = sorted(app.env.found_docs.difference([root_doc], *sections.values()))
    for caption, names in sections.items():
        source[0] += "\n".join(["\n```{toctree}", ":hidden:", f":caption: {caption}", *names, "```\n"])
