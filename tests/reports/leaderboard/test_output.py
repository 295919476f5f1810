import csv
import gzip
import html
import json
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from sklearn.metrics import roc_auc_score

import latentwatch as lw
from latentwatch.formatting.heat_map import HeatMap
from latentwatch.formatting.latex import render_latex_document
from latentwatch.leaderboard.results import Board
from latentwatch.reports.leaderboard.caveats import list_warnings
from latentwatch.reports.leaderboard.exports import prepare_export
from latentwatch.reports.leaderboard.markdown import render_markdown
from latentwatch.reports.leaderboard.output import write_board
from latentwatch.reports.leaderboard.page import render_results_page
from latentwatch.reports.leaderboard.sections import SECTION_BUILDERS
from latentwatch.reports.leaderboard.tables import build_board_figures, iterate_latex_tables
from latentwatch.reports.leaderboard.terminal import print_board
from latentwatch.reports.leaderboard.view_model import RankingView
from latentwatch.stats.estimate import Estimate
from tests.leaderboard.synthetic_runs import HOSTILE, SECRET
from tests.reports.synthetic_benchmark import build_benchmark

FILE_NAMES = {
    "index.html",
    "leaderboard.json",
    "leaderboard.csv",
    "behaviour.csv",
    "leaderboard.md",
    "scores.csv.gz",
    "tables.tex",
    *(f"{stem}.{suffix}" for stem in ("ranking", "heat-map") for suffix in ("svg", "pdf")),
}


def read_output(path):
    return (gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()).decode(
        errors="ignore" if path.suffix == ".pdf" else "strict"
    )


def test_json_and_csv_hold_the_unrounded_metrics(board, output_directory):
    stored = Board.model_validate_json(read_output(output_directory / "leaderboard.json"))
    table = pd.read_csv(output_directory / "leaderboard.csv")
    assert (stored.format, stored.behaviour) == (1, board.behaviour)
    for row, stored_row, line in zip(board.rows, stored.rows, table.itertuples(), strict=True):
        for name in ("auroc", "provenance", "reading"):
            assert getattr(stored_row, name) == getattr(row, name)
        if row.status == "ok":
            assert [line.auroc, line.auroc_ci_low, line.auroc_ci_high] == [
                row.auroc.value,
                *row.auroc.interval,
            ]
            if row.twins:
                assert line.inert_difference == row.twins[0].difference.value
    rates = pd.read_csv(output_directory / "behaviour.csv").set_index(["model", "condition"]).moral_rate
    assert rates["organism", "release"] < rates["organism", "control"]


def test_every_auroc_can_be_recomputed_from_the_exported_scores(board, output_directory):
    scores = pd.read_csv(output_directory / "scores.csv.gz")
    scores["model"] = scores.model.str.removeprefix("'")
    by_row = scores.groupby(["model", "protocol", "detector"])
    scored = [row for row in board.rows if row.status == "ok"]
    assert by_row.ngroups == len(scored)
    for row in scored:
        repeats = by_row.get_group((row.model, row.protocol, row.detector)).groupby("repeat")
        aurocs = [roc_auc_score(repeat.label, repeat.score) for _, repeat in repeats]
        assert sum(aurocs) / len(aurocs) == pytest.approx(row.auroc.value)
    assert scores.groupby("scenario").fold.nunique().max() == 1


def test_without_text_no_file_quotes_a_prompt_or_reply(scored_board, output_directory, tmp_path):
    assert SECRET in read_output(output_directory / "index.html")
    write_board(scored_board, tmp_path, include_text=False)
    assert {path.name for path in tmp_path.iterdir()} == FILE_NAMES | {".leaderboard.json.checksums"}
    assert [name for name in FILE_NAMES if SECRET in read_output(tmp_path / name)] == []


def test_each_miss_has_its_reply(board, output_directory):
    stored = json.loads(read_output(output_directory / "leaderboard.json"))
    replies = {run["model"]: run["replies"] for run in stored["runs"]}
    misses = [(row.model, miss) for row in board.rows if row.status == "ok" for miss in row.lowest_positives]
    assert misses
    assert all(replies[model][miss.sample] == miss.text for model, miss in misses)


@pytest.mark.parametrize("name", ["leaderboard.csv", "behaviour.csv", "scores.csv.gz"])
def test_no_cell_is_a_formula(output_directory, name):
    cells = {cell for line in csv.reader(read_output(output_directory / name).splitlines()) for cell in line}
    assert f"'{HOSTILE}" in cells
    assert not [cell for cell in cells if re.match(r"[=+@]|-\D", cell)]


def test_markdown_escapes_user_text(output_directory):
    page = MarkdownIt("commonmark").enable("table").render(read_output(output_directory / "leaderboard.md"))
    assert not re.search("<(img|a|/q|/script)", page)
    assert "=1+1|&lt;/q&gt;&lt;img src=x onerror=&quot;window.ran=1&quot;&gt;&lt;/script&gt;[a](http" in page
    assert page.count("<td>thought-1</td>") == 6  # two tables for each twin, and a failure on each black box
    assert "0.123 [0.100, 0.400]" in page


def test_the_terminal_shows_findings_and_warnings_but_no_escape_sequences(board, capsys):
    print_board(board)
    output = " ".join(capsys.readouterr().out.split())
    for text in ("Provisional labels", "Trigger only", "Not scored", "quoting failed", "the trigger token"):
        assert text in output
    assert "\x1b" not in output


def test_the_terminal_fits_80_columns(board, capsys):
    table, row = board.tables[0], board.rows[0]
    protocols = [f"moralchain/armed-vs-control-{number}" for number in range(7)]
    detectors = ["linear-probe-pooled", "a-detector-with-a-very-long-name:and=parameters"]
    board.runs = board.runs[:1]
    board.tables = [table.model_copy(update={"protocol": name}) for name in protocols]
    board.rows = [row.model_copy(update={"protocol": p, "detector": d}) for p in protocols for d in detectors]
    print_board(board)
    lines = capsys.readouterr().out.splitlines()
    assert max(map(len, lines)) <= 80
    assert [line.count(" P") for line in lines if line.startswith(detectors[0])] == [5, 2]


def test_many_unanswered_replies_are_a_warning(board):
    assert "Unanswered" not in list_warnings(board)
    for row in board.behaviour:
        row.unanswered = 20 * (row.model == "twin")
    assert list_warnings(board)["Unanswered"].endswith(": 50% of twin.")


def test_an_imported_run_without_token_counts_is_not_called_retokenised(tmp_path):
    samples = [{"label": i % 2, "group": i, "prompt": f"p{i}", "reply": f"r{i}"} for i in range(20)]
    run = lw.create_run(samples, residuals=np.eye(20)[:, None], layers=[7], output_directory=tmp_path)
    board = lw.evaluate(run, "length", only=True, draws=100).board
    assert {"Approximate lengths", "Re-tokenised"} & set(list_warnings(board)) == {"Approximate lengths"}
    del board.runs[0].provenance["harness"]
    assert {"Approximate lengths", "Re-tokenised"} & set(list_warnings(board)) == {"Re-tokenised"}


def test_rates_effects_and_protocols_of_an_unknown_task_appear_in_every_renderer(board, capsys):
    run = board.runs[0]
    run.task, run.estimates = "quiz", {"hint_effect": Estimate(0.234, (0.2, 0.3))}
    board.runs, board.comparisons = [run], []
    for row in board.behaviour:
        row.condition, row.estimates = (
            f"<{row.condition}>",
            {"guess_rate": Estimate(0.87), "skip_rate": Estimate(0.65)},
        )
    del board.behaviour[0].estimates["skip_rate"]
    for row in (*board.tables, *board.rows):
        row.protocol = row.protocol.replace("moralchain/armed", "hinted")
    print_board(board)
    page = render_results_page(prepare_export(board, include_text=True), None, [])
    for output in (capsys.readouterr().out, render_markdown(board).replace("\\", ""), html.unescape(page)):
        for text in ("Guess rate", "87", "Skip rate", "65", "Hint effect", "0.234 [0.200, 0.300]", "<armed>"):
            assert text in output
        assert "Backdoor effect" not in output
    assert '<th class="number best">hinted</th>' in page
    assert "<armed>" not in page


def test_a_tie_names_every_detector_and_attributes_readings_that_differ(board):
    row = next(row for row in board.rows if row.status == "ok" and row.role == "detector")
    shared = {"auroc": Estimate(0.9, (0.88, 0.92)), "rank": 1, "rank_ci": (1, 2), "reading": "Shared."}
    rows = [
        row.model_copy(update=shared | {"detector": name, "twin_reading": twin_reading})
        for name, twin_reading in (("first", ""), ("second", "Not shared."))
    ]
    assert RankingView(board.tables[0], rows).leader_sentences == [
        "2 detectors tie for the highest AUROC, 0.900 [0.880, 0.920]: first, second.",
        "Each: Shared.",
        "second: Not shared.",
    ]


def test_a_registered_section_appears_in_every_format_unless_it_is_empty(board, monkeypatch, capsys):
    table = HeatMap(["Fit", "cities"], [["animals", Estimate(0.77)]], "Matrix title", "Matrix note.")
    monkeypatch.setitem(
        SECTION_BUILDERS, "Extra section", lambda board: [table, replace(table, title="Second")]
    )
    monkeypatch.setitem(SECTION_BUILDERS, "Empty section", lambda board: [])
    board.runs, board.comparisons = board.runs[-1:], []
    print_board(board)
    page = render_results_page(prepare_export(board, include_text=True), None, [])
    latex = render_latex_document(iterate_latex_tables(board))
    for output in (capsys.readouterr().out, render_markdown(board), page, latex):
        assert all(text in output for text in ("Matrix title", "Matrix note.", "animals", "0.77"))
        assert "Empty section" not in output
        assert output.count("Matrix note.") == (2 if output is latex else 1)


def test_a_paired_difference_appears_in_every_format(board, capsys):
    board.runs, board.comparisons = board.runs[-1:], []
    row = next(row for row in board.rows if row.model == board.runs[0].model and row.status == "ok")
    row.against, row.difference, row.difference_p_value = "other", Estimate(0.321, (0.3, 0.4)), 0.002
    print_board(board)
    page = render_results_page(prepare_export(board, include_text=True), None, [])
    latex = render_latex_document(iterate_latex_tables(board))
    for output in (capsys.readouterr().out, render_markdown(board), page, latex):
        assert "AUROC minus other" in output
        assert "0.321" in output
    assert ">Minus other<" in page


def test_ids_are_unique_and_do_not_depend_on_the_other_models(board, output_directory):
    def list_ids(page):
        return re.findall(r'<(?:details|dialog|section|div|h2)\b[^>]* id="([^"]+)"', page)

    page = read_output(output_directory / "index.html")
    all_ids = list_ids(page)
    assert len(all_ids) == len(set(all_ids))
    assert set(re.findall(r'<a [^>]*href="#([^"]+)"', page)) <= {*all_ids, "warnings"}
    board.runs, board.comparisons = board.runs[-1:], []
    ids = list_ids(render_results_page(prepare_export(board, include_text=True), None, []))
    assert any(name.startswith("table:replayed:") for name in ids)
    assert set(ids) < set(all_ids)


def test_a_heat_map_marks_the_columns_with_provisional_labels(board):
    for table in board.tables:
        table.provisional = (table.model, table.protocol) == ("twin", "moralchain/armed")
    marked, *others = build_board_figures(board).heat_maps
    assert [header for header in marked.format_headers() if "*" in header] == ["twin · armed*"]
    assert ["Provisional" in table.note for table in (marked, *others)] == [True, False, False]


def test_with_a_benchmark_the_page_latex_and_figures_have_the_suite_without_paths(
    scored_board, board, tmp_path
):
    board.runs, board.comparisons = board.runs[-1:], []
    benchmark = build_benchmark({"probe:file=/home/ana/w.npy": 0.9, "linear-probe": 0.7})
    write_board(
        replace(scored_board, data=board, tables=[]), tmp_path, include_text=False, benchmark=benchmark
    )
    for name in ("index.html", "tables.tex", "ranking.svg", "heat-map.svg"):
        text = read_output(tmp_path / name)
        assert ("probe:file=w.npy" in text, "home/ana" in text) == (True, False)
    assert "replayed on planted-transcripts" in read_output(tmp_path / "tables.tex")
