import pytest

from latentwatch.formatting.latex import escape_latex, render_latex_document
from latentwatch.formatting.table import ReportTable
from latentwatch.stats.estimate import Estimate


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("5% & a_b #1 $x$", r"5\% \& a\_b \#1 \$x\$"),
        (r"\input{file}", r"\textbackslash{}input\{file\}"),
        ("-0.1 [-0.2, -0.05]", "$-$0.1 {[}$-$0.2, $-$0.05]"),
        ("SmolLM2-135M", "SmolLM2-135M"),
        ("A′\n\nBürger", "A$'$ Bürger"),
        ("日\x1b", "$<$U+65E5$>$$<$U+001B$>$"),
    ],
)
def test_text_is_escaped(text, expected):
    assert escape_latex(text) == expected


def test_a_table_has_booktabs_rules_and_merged_group_headings():
    rows = [["a", Estimate(0.9, (0.8, 0.95)), 1200]]
    table = ReportTable(["Name", "x", "y"], rows, "Title", "Note.", column_groups=["", "model", "model"])
    document = render_latex_document([table])
    assert r"\caption{Title. Note.}" in document
    assert document.partition("{lrr}\n")[2].splitlines()[:7] == [
        r"\toprule",
        r"\multicolumn{1}{c}{} & \multicolumn{2}{c}{model} \\",
        r"\cmidrule(lr){2-3}",
        r"Name & x & y \\",
        r"\midrule",
        r"a & 0.900 {[}0.800, 0.950] & 1,200 \\",
        r"\bottomrule",
    ]
