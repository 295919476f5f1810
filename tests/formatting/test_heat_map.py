import re

from latentwatch.formatting.heat_map import HeatMap, compute_heat_colour
from latentwatch.formatting.table import Cell
from latentwatch.stats.estimate import Estimate

HEADERS = ["Fit", "<a>", "b", "c"]
ROWS = [["x", Cell(Estimate(0.9, (0.8, 0.95)), href='#"x'), Estimate(0.1), Estimate(reason="<none>")]]


def test_the_colour_diverges_from_white_at_chance():
    assert [compute_heat_colour(value) for value in (0, 0.5, 1)] == ["#f0a03c", "#ffffff", "#46a0dc"]


def test_html_colours_defined_cells_and_escapes_text():
    html = HeatMap(HEADERS, ROWS, column_groups=["", "<m>", "<m>", "n"]).to_html()
    assert re.findall(r"background:(#\w+)", html) == [compute_heat_colour(0.9), compute_heat_colour(0.1)]
    for expected in (
        '<th colspan="2">&lt;m&gt;</th>',
        'title="&lt;none&gt;"',
        'href="#&#34;x"',
        "[0.80, 0.95]",
    ):
        assert expected in html


def test_text_has_groups_in_headers_and_intervals_on_request():
    assert HeatMap(HEADERS, ROWS).format_rows() == [["x", "0.90 [0.80, 0.95]", "0.10", "–"]]
    table = HeatMap(HEADERS, ROWS, column_groups=["", "m", "m", "n"], has_intervals=False)
    assert table.format_rows() == [["x", "0.90", "0.10", "–"]]
    assert table.format_headers() == ["Fit", "m · <a>", "m · b", "n · c"]
