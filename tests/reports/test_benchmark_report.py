import re
import shutil
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from latentwatch.errors import LatentwatchError
from latentwatch.leaderboard.suite.results import Benchmark
from latentwatch.reports.benchmark.output import get_benchmark_files
from latentwatch.reports.benchmark.tables import build_detector_tables, build_ranking_table, list_findings
from latentwatch.reports.benchmark.terminal import print_benchmark
from tests.reports.synthetic_benchmark import HOSTILE_NAME, SCORES, build_benchmark


def list_svg_texts(path):
    return [element.text for element in ElementTree.parse(path).findall(".//{*}text")]


def test_the_json_file_holds_the_result(benchmark_directory):
    assert (
        Benchmark.model_validate_json((benchmark_directory / "benchmark.json").read_bytes())
        == build_benchmark()
    )


def test_findings_name_the_leader_its_close_rivals_and_the_new_detector():
    assert list_findings(build_benchmark()) == [
        "linear-probe-pooled has the highest score, 0.850 [0.820, 0.880].",
        "Not significantly below linear-probe-pooled: mine.",
        "The suite resolves a difference of about 0.030 between two scores.",
        "mine is new. It scores 0.840 [0.810, 0.870] and ranks 2 [1, 2] of 6. "
        "Its difference from linear-probe is 0.090 [0.060, 0.120], p = 0.001.",
    ]


def test_findings_report_a_clear_lead_and_a_tie():
    benchmark = build_benchmark({"a": 0.9, "b": 0.7})
    assert list_findings(benchmark)[1] == "It is significantly better than every other ranked detector."
    benchmark = build_benchmark({"a": 0.9, "b": 0.9})
    benchmark.detectors[1].rank = 1
    assert list_findings(benchmark)[0] == "a, b tie for the highest score, 0.900."


def test_differences_have_the_sign_that_their_heading_states():
    benchmark = build_benchmark()
    table = build_ranking_table(benchmark)
    rows = {row[0]: dict(zip(table.headers, row, strict=True)) for row in table.format_rows()}
    assert rows["mine"]["Minus linear-probe"] == "0.090 [0.060, 0.120]"
    assert rows["a-prime"]["Minus linear-probe"] == "-0.100 [-0.130, -0.070]"
    assert rows["mine"]["Notes"] == "new, 0.5 on 1 cell not run"
    differences = build_detector_tables(benchmark, benchmark.detectors[2])[1]
    values = {name: float(text.split()[0]) for name, text, _ in differences.format_rows()}
    assert values == pytest.approx({name: 0.75 - s for name, s in SCORES.items() if name != "linear-probe"})


def test_the_terminal_fits_80_columns_and_explains_a_cell_that_was_not_run(capsys):
    print_benchmark(build_benchmark())
    output = capsys.readouterr().out
    assert max(map(len, output.splitlines())) <= 80
    assert re.search(r"2 \[1, 2\] +mine \+! +0\.840 \[0\.810, 0\.870\] +0\.090", output)
    assert "mine gets 0.5 on smollm2-liar:honest-mistake: The model has no thoughts." in output


def test_markdown_escapes_names(benchmark_directory):
    page = MarkdownIt("commonmark").enable("table").render((benchmark_directory / "benchmark.md").read_text())
    assert (page.count("<table>"), page.count("&lt;img"), page.count("<img")) == (4, 3, 0)
    assert set(re.findall("<th>(.*)</th>", page)) > set(build_ranking_table(build_benchmark()).headers)


def test_figures_hold_each_name_and_value(benchmark_directory, output_directory):
    ranking, heat_map = (list_svg_texts(benchmark_directory / f"{n}.svg") for n in ("ranking", "heat-map"))
    assert ranking[ranking.index(HOSTILE_NAME) + 1] == "0.570 [0.540, 0.600]"
    start = heat_map.index("mine") + 1
    *aurocs, _ = build_benchmark().detectors[1].auroc.values()
    assert heat_map[start : start + 8] == [*(f"{auroc:.2f}" for auroc in aurocs), "–"]
    assert (benchmark_directory / "ranking.pdf").read_bytes().startswith(b"%PDF")
    # A model's name there has a control character, which XML forbids.
    assert "prompt only" in list_svg_texts(output_directory / "ranking.svg")


@pytest.mark.parametrize("name", ["benchmark.md", "tables.tex", "ranking.svg", "heat-map.pdf"])
def test_a_copy_without_checksums_is_replaced_but_a_foreign_file_is_not(benchmark_directory, tmp_path, name):
    directory = shutil.copytree(benchmark_directory, tmp_path / "copy", ignore=shutil.ignore_patterns(".*"))
    get_benchmark_files(directory).check_replaceable()
    (directory / name).write_text("My own file")
    with pytest.raises(LatentwatchError, match=name):
        get_benchmark_files(directory).check_replaceable()
