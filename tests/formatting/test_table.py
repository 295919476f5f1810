from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from latentwatch.formatting.table import Cell, ReportTable, SecondaryRow
from latentwatch.reports.terminal import print_table
from latentwatch.stats.estimate import Estimate

MARKUP_TEXT = "<img>|[red][a](http://b)*c*:smile:"
TABLE = ReportTable(
    [MARKUP_TEXT, "n", "AUROC"],
    [
        [MARKUP_TEXT, 1234, Estimate(0.75, (0.6, 0.9), abstention_count=2, bounds=(0.7, 0.8))],
        SecondaryRow(["length", Cell(Estimate(0.25), digits=2), Estimate(reason=MARKUP_TEXT)]),
        ["other", Cell("one class", span=2, is_muted=True)],
    ],
    title=MARKUP_TEXT,
    note=MARKUP_TEXT,
)
EXPECTED_TEXTS = [
    *(MARKUP_TEXT, "n", "AUROC"),
    *(MARKUP_TEXT, "1,234", "0.750 [0.600, 0.900] (2 abstained: 0.70 to 0.80)"),
    *("length", "0.25", f"undefined ({MARKUP_TEXT})"),
    *("other", "one class"),
]


def parse_html(html):
    return ElementTree.fromstring(f"<root>{html}</root>")


def list_cell_texts(html):
    texts = ("".join(cell.itertext()).strip() for row in parse_html(html).iter("tr") for cell in row)
    return list(filter(None, texts))


def test_all_renderers_show_the_same_text(capsys):
    assert list_cell_texts(TABLE.to_html()) == EXPECTED_TEXTS
    assert list_cell_texts(MarkdownIt().enable("table").render(TABLE.to_markdown())) == EXPECTED_TEXTS
    print_table(TABLE)
    output = capsys.readouterr().out.replace("─", "")
    assert output.split() == " ".join([MARKUP_TEXT, *EXPECTED_TEXTS]).split()


def test_the_notebook_display_has_the_title_and_the_note():
    root = parse_html(TABLE._repr_html_())
    assert (root.findtext(".//caption"), root.findtext("p")) == (MARKUP_TEXT, MARKUP_TEXT)
    assert root.find(".//tr[@class='secondary']/td/data").get("value") == "0.25"
    assert root.find(".//td[@colspan='2']/span").text == "one class"


def test_the_terminal_gets_no_escape_sequence(capsys):
    print_table(ReportTable(["\x1b[2J"], [["\x1b[2J"]], title="\x1b[2J"))
    assert capsys.readouterr().out.count("\ufffd[2J") == 3


def test_a_row_of_the_wrong_length_is_rejected():
    with pytest.raises(ValueError, match=r"rows\[0\] must span 2 columns, got 1"):
        ReportTable(["a", "b"], [["a"]])
