import re

import pytest
from jinja2 import UndefinedError

from latentwatch.reports.page import render_page
from latentwatch.reports.plots import create_figure, render_svg
from latentwatch.stats.estimate import Estimate


def render_plot(label):
    fig, axes = create_figure(4, 2)
    axes.plot([1, 100], [1, 2], "o-", label=label)
    axes.set(xscale="log", title=label)
    axes.set_yticks([1, 2], [label, label])
    axes.legend()
    return render_svg(fig, label)


def test_a_page_escapes_text_and_loads_nothing(tmp_path):
    (tmp_path / "page.html").write_text(
        '{% extends "base.html" %}{% block title %}{{ text }}{% endblock %}'
        "{% block content %}{{ render_estimate(estimate) }}{{ plot }}{% endblock %}"
    )
    page = render_page(
        tmp_path, "page.html", text="<b>", estimate=Estimate(reason="<b>"), plot=render_plot("<b>")
    )
    assert "<b>" not in page
    assert "<h1>&lt;b&gt;</h1>" in page
    assert not re.search(r'src=|@import|href="(?!#|data:)|url\((?!#)', page)


@pytest.mark.parametrize("expression", ["missing", "estimate.missing"])
def test_an_undefined_name_fails_a_template(tmp_path, expression):
    (tmp_path / "page.html").write_text(f"{{% if {expression} %}}{{% endif %}}")
    with pytest.raises(UndefinedError, match="missing"):
        render_page(tmp_path, "page.html", estimate=Estimate())


def test_plot_text_is_not_parsed_as_mathtext():
    svg = render_plot(r"$\nope{$ 日本")
    assert svg.count(r">$\nope{$ 日本</text>") == 4
    assert "mathdefault" not in svg


def test_plots_are_deterministic_and_have_distinct_ids():
    first, second = render_plot("a"), render_plot("b")
    assert first == render_plot("a")
    ids = [set(re.findall(r' id="([^"]+)"', svg)) for svg in (first, second)]
    assert not ids[0] & ids[1]
    assert set() < set(re.findall(r'(?:href="|url\()#([^")]+)', first)) <= ids[0]
