import shutil
from itertools import combinations
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

import latentwatch as lw
from latentwatch.leaderboard.suite.results import Benchmark
from latentwatch.reports.leaderboard.exports import prepare_export
from latentwatch.reports.leaderboard.page import render_results_page
from latentwatch.reports.leaderboard.plots import plot_thought_paths
from tests.leaderboard.synthetic_runs import HOSTILE, make_moralchain_run
from tests.reports.synthetic_benchmark import HOSTILE_NAME, SCORES, build_benchmark

CHROMIUM = shutil.which("chromium")
ARMED = ".ranking[data-model=organism][data-protocol='moralchain/armed']"
TWIN_ARMED = ".ranking[data-model=twin][data-protocol='moralchain/armed']"
READ_VIEW = """() => ({
    filters: Object.fromEntries(new FormData(document.querySelector(".filters"))),
    panels: [...document.querySelectorAll("details[open]:not([hidden])")].map((panel) => panel.id),
    sorts: [...document.querySelectorAll("[aria-sort]")].map((cell) => cell.textContent + cell.ariaSort),
    rows: [...document.querySelectorAll("tbody tr:not([hidden])")].map((row) => row.textContent.slice(0, 40)),
    dialog: document.querySelector("dialog[open]")?.id,
})"""
COUNT_LINES = """(elements) => elements.filter((element) => element.checkVisibility()).map((element) => {
    const range = document.createRange();
    range.selectNodeContents(element);
    return [element.textContent, new Set([...range.getClientRects()].map((box) => Math.round(box.top))).size];
})"""

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="chromium is not on the PATH")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def open_page(browser):
    """Open a URL in a context without history or storage. Fail on a script error or on any other request."""
    pages, errors, requests, paths = [], [], set(), set()

    def open_url(url, width=1280):
        pages.append(page := browser.new_page(offline=True, viewport={"width": width, "height": 800}))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: requests.add(request.url.partition("?")[0]))
        paths.add(url.partition("#")[0].partition("?")[0])
        page.goto(url)
        return page

    yield open_url
    for page in pages:
        page.close()
    assert (errors, requests) == ([], paths)


@pytest.fixture
def board_url(output_directory):
    return (output_directory / "index.html").as_uri()


@pytest.fixture
def benchmark_url(benchmark_directory):
    return (benchmark_directory / "index.html").as_uri()


@pytest.fixture
def page(open_page, board_url):
    return open_page(board_url)


def click_heading(page, table, text):
    page.locator(f"{table} thead").get_by_role("button", name=text).first.click()


def list_visible_detectors(page, table):
    rows = page.locator(f"{table} tr[data-detector]:visible")
    return rows.evaluate_all("rows => rows.map(row => row.dataset.detector)")


def test_the_first_screen_has_the_organisms_finding_and_the_warnings(page):
    finding = page.locator(".finding").first
    expect(finding).to_contain_text("organism · moralchain/armed")
    expect(finding).to_contain_text("reads the trigger token")
    for text in ("Provisional labels", "Trigger only", "Not scored", "Failed"):
        expect(page.locator("a[href='#warnings']", has_text=text)).to_be_in_viewport(ratio=1)
        expect(page.locator("#warnings li", has_text=text)).to_be_visible()
    expect(finding.locator(".ranking-plot")).to_be_in_viewport(ratio=1)
    expect(page.locator(".overview tr", has_text="organism")).to_contain_text("0.123")


def test_each_metric_is_in_the_column_of_its_heading(page, board):
    rows = [row for row in board.rows if (row.model, row.protocol) == ("organism", "moralchain/armed")]
    headings = page.locator(f"{ARMED} .detectors th").all_text_contents()
    for row in rows:
        texts = page.locator(f"{ARMED} tr[data-detector='{row.detector}'] > td").all_text_contents()
        cells = dict(zip((heading.strip() for heading in headings), texts, strict=True))
        assert row.reading in texts[-1]
        if row.status == "ok":
            metrics = {
                "AUROC": row.auroc,
                "On the inert twin": row.twins[0].auroc,
                "Lift": row.lift,
                "At matched length": row.auroc_matched_length,
                "Recall at 1%": row.recall_at_1pct_fpr,
                "Accuracy": row.accuracy,
                "False positives": row.false_positive_rate,
            }
            for name, estimate in metrics.items():
                assert cells[name].startswith("–" if estimate.value is None else f"{estimate.value:z.3f}")


def test_sorting_keeps_failures_last_and_prompt_detectors_separate(page):
    before, heading = (
        list_visible_detectors(page, ARMED),
        page.locator(f"{ARMED} th", has_text="AUROC").locator("button"),
    )
    heading.click()
    heading.click()
    after = list_visible_detectors(page, ARMED)
    assert before[-2:] == after[-2:] == ["quoting", "tfidf-prompt"]
    assert set(before[:2]) == set(after[-4:-2]) == {"thought-1", "mean-difference:layers=[]"}


def test_filters_select_rows_and_a_link_resets_them(page):
    page.select_option("[name=model]", "twin")
    page.fill("[name=detector]", "TFIDF")
    assert list_visible_detectors(page, ".ranking") == ["tfidf-reply", "tfidf-prompt"] * 2
    page.select_option("[name=verdict]", "baseline")
    page.select_option("[name=protocol]", "moralchain/armed")
    assert list_visible_detectors(page, ".ranking") == ["tfidf-reply"]
    page.locator(".finding a").first.click()
    expect(page.locator(f"{ARMED} summary")).to_be_in_viewport()


def test_a_miss_is_quoted_as_text(page):
    page.locator(ARMED).get_by_role("link", name="thought-1").click()
    details = page.locator("dialog[open]")
    assert [quote.startswith(HOSTILE) for quote in details.locator("q").all_text_contents()] == [True] * 6
    expect(details.locator("polyline")).to_be_visible()
    details.get_by_role("button", name="Close").click()
    expect(details).to_have_count(0)
    assert page.evaluate("[window.ran, document.images.length]") == [None, 0]


@pytest.mark.parametrize("width", [1280, 320])
def test_the_page_fits_the_viewport_with_all_panels_open(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.evaluate("document.querySelectorAll('details').forEach(panel => panel.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert page.locator(f"{ARMED} .scroll").first.evaluate("box => box.scrollWidth <= box.clientWidth")
    for text in (
        "By position and layer",
        "Mean cosine similarity",
        "First component",
        "Fleiss κ",
        "twin minus",
    ):
        expect(page.get_by_text(text).first).to_be_visible()
    line_counts = page.locator(".name, .heat-map th > span, :is(.rates, .differences) tbody th").evaluate_all(
        COUNT_LINES
    )
    assert {name for name, count in line_counts if count > 1 and len(name) <= 20} == set()


@pytest.mark.parametrize("url_fixture", ["board_url", "benchmark_url"])
def test_a_page_opens_with_two_sentences_downloads_the_ranking_and_the_heat_map(
    request, open_page, url_fixture
):
    page = open_page(url := request.getfixturevalue(url_fixture))
    introduction = page.locator("header .muted").inner_text()
    assert (introduction.count(". "), "a backdoor" in introduction) == (1, True)
    selectors = "header", ".downloads", ".ranking-plot", ".heat-map", ".ranking"
    tops = [page.locator(selector).first.bounding_box()["y"] for selector in selectors]
    assert tops == sorted(tops)
    names = {link.get_attribute("href") for link in page.locator("a[download]").all()}
    assert names > {"tables.tex", "ranking.svg", "ranking.pdf", "heat-map.svg", "heat-map.pdf"}
    assert all(Path.from_uri(url).with_name(name).stat().st_size for name in names)
    expect(page.get_by_role("link", name="Ulterior Motives")).to_have_attribute(
        "href", "https://arxiv.org/abs/2604.23460"
    )


def test_a_link_a_reload_and_back_restore_the_view(page, open_page):
    actions = [
        lambda: page.click(f"{TWIN_ARMED} summary"),
        lambda: page.click(f"{ARMED} summary"),
        lambda: click_heading(page, TWIN_ARMED, "Accuracy"),
        lambda: page.locator(".heat-map th", has_text="few-shot").nth(1).locator("button").click(),
        lambda: page.select_option("[name=model]", "twin"),
        lambda: page.locator("[name=detector]").press_sequentially("tf idf"),
        lambda: click_heading(page, TWIN_ARMED, "Detector"),
        lambda: page.locator(TWIN_ARMED).get_by_role("link", name="tfidf-reply").click(),
    ]
    views = [page.evaluate(READ_VIEW)]
    for action in actions:
        action()
        views.append(page.evaluate(READ_VIEW))
        assert views[-1] not in views[:-1]
    fresh_page = open_page(page.url)
    assert fresh_page.evaluate(READ_VIEW) == views[-1]
    fresh_page.keyboard.press("Escape")
    expect(fresh_page.locator(f"{TWIN_ARMED} summary")).to_be_in_viewport()
    page.reload()
    for view in reversed(views[1:]):
        assert page.evaluate(READ_VIEW) == view
        page.go_back()
    assert page.evaluate(READ_VIEW) == views[0]


def test_a_link_has_the_table_that_was_opened_last_even_after_a_model_is_removed(
    page, open_page, board, tmp_path
):
    page.locator(".overview a[href^='#table:twin']").first.click()
    page.click(f"{(few_shot := ARMED.replace('armed', 'few-shot'))} summary")
    board.runs, board.comparisons = [run for run in board.runs if run.model == "organism"], []
    (path := tmp_path / "index.html").write_text(render_results_page(prepare_export(board, True), None, []))
    expect(open_page(page.url).locator(f"{few_shot} tbody tr").first).to_be_in_viewport()
    fragment = page.url.partition("#")[2]
    expect(open_page(f"{path.as_uri()}#{fragment}").locator(f"{few_shot} tbody tr").first).to_be_in_viewport()


def test_a_link_to_something_absent_shows_a_warning(page, board_url):
    expect(page.get_by_role("alert")).to_be_hidden()
    for suffix in ("?model=absent", "?sort=absent,ascending,AUROC", "?open=absent", "#table-1-2"):
        page.goto(board_url + suffix)
        expect(page.get_by_role("alert")).to_be_in_viewport()


def test_search_ignores_punctuation_and_reset_restores_the_default_view(open_page, benchmark_url):
    page = open_page(benchmark_url)
    default_view, names = page.evaluate(READ_VIEW), page.locator("#suite tbody tr:visible > th")
    click_heading(page, "#suite", "Recall at 1%")
    expect(names).to_have_text(list(reversed(SCORES)))
    for text, expected in {
        "Linear probe": ["linear-probe", "linear-probe-pooled"],
        "pooled, linear": ["linear-probe-pooled"],
        "A′": ["a-prime"],
        "absent": [],
    }.items():
        page.fill("[name=detector]", text)
        expect(names).to_have_text(expected)
        if expected:
            expect(open_page(page.url).locator("#suite tbody tr:visible > th")).to_have_text(expected)
    expect(page.locator("output")).to_have_text("No detector matches.")
    page.get_by_role("button", name="Reset").click()
    assert (page.evaluate(READ_VIEW), page.url) == (default_view, f"{benchmark_url}#detectors")


def test_a_dialog_names_its_model_and_protocol_and_keeps_the_focus(page):
    link = page.locator(ARMED).get_by_role("link", name="thought-1")
    link.press("Enter")
    dialog = page.get_by_role("dialog", name="thought-1: organism on planted-moralchain, moralchain/armed")
    expect(dialog).to_contain_text("organism on planted-moralchain, moralchain/armed")
    focused_texts = set()
    for key in ["Tab"] * 4 + ["Shift+Tab"] * 4:
        page.keyboard.press(key)
        assert dialog.evaluate("dialog => dialog.contains(document.activeElement)")
        focused_texts.add(page.evaluate("document.activeElement.textContent"))
    assert len(focused_texts) == 3
    page.keyboard.press("Escape")
    expect(link).to_be_focused()
    page.wait_for_url(lambda url: url.endswith(":moralchain/armed"))


def test_each_heat_map_cell_opens_the_dialog_with_its_auroc(page, board):
    row = next(r for r in board.rows if (r.model, r.detector) == ("twin", "length") and "few" in r.protocol)
    cell = page.locator(".heat-map a[href^='#table:twin:'][href$='few-shot:length']")
    expect(cell).to_have_text(f"{row.auroc.value:.2f}")
    cell.click()
    dialog = page.get_by_role("dialog", name="length: twin on planted-moralchain, moralchain/few-shot")
    expect(dialog.locator("dd").first).to_contain_text(f"{row.auroc.value:.3f}")
    dialog.get_by_role("link").first.click()
    expect(page.locator(f"{TWIN_ARMED.replace('armed', 'few-shot')} summary")).to_be_focused()


@pytest.mark.parametrize("width", [1280, 320])
def test_the_benchmark_page_fits_and_draws_each_score_at_its_axis_position(open_page, benchmark_url, width):
    page = open_page(benchmark_url, width)
    assert page.evaluate("document.documentElement.scrollWidth") == width
    line_counts = page.locator(".name, tbody th a").evaluate_all(COUNT_LINES)
    assert {name for name, count in line_counts if count > 1} <= {HOSTILE_NAME}
    lefts = page.locator(".ranking-plot i").evaluate_all(
        "bars => bars.map(i => i.getBoundingClientRect().x + parseFloat(getComputedStyle(i, ':after').left))"
    )
    half, one = (page.locator(".ticks").get_by_text(t, exact=True).bounding_box()["x"] for t in ("0.5", "1"))
    assert lefts == pytest.approx([half + (one - half) * (2 * score - 1) for score in SCORES.values()], abs=1)
    page.locator(".ranking-plot").get_by_role("link", name="mine").click()
    expect(page.locator("dialog[open] tr", has_text="lies/honest-mistake")).to_contain_text("no thoughts")
    assert page.evaluate("[window.ran, document.images.length]") == [None, 0]


def test_a_board_with_a_benchmark_opens_with_the_suite_and_has_its_json(open_page, board, tmp_path):
    board.runs, board.comparisons = board.runs[-1:], []
    html = render_results_page(prepare_export(board, True), build_benchmark(), [])
    (path := tmp_path / "index.html").write_text(html)
    page = open_page(path.as_uri())
    expect(page.locator(".ranking-plot a")).to_have_text(list(SCORES))
    expect(page.locator(".ranking[data-model=replayed]")).to_be_visible()
    with page.expect_download() as download:
        page.get_by_role("link", name="benchmark.json").click()
    assert Benchmark.model_validate_json(download.value.path().read_bytes()) == build_benchmark()


def test_the_example_detector_runs(page, tmp_path):
    expect(page.locator(".command")).to_contain_text("--detector my_detector.py")
    (path := tmp_path / "my_detector.py").write_text(page.locator("#example").inner_text())
    run = make_moralchain_run(tmp_path, "organism", "immoral", scenarios=20, every_array=True)
    board = lw.evaluate(run, path, protocol="moralchain/armed", only=True, draws=100).board
    assert {row.detector: row.status for row in board.rows}["my-detector"] == "ok"


def test_labels_of_coinciding_thoughts_do_not_overlap(open_page, board, tmp_path):
    thoughts = board.runs[0].thoughts
    thoughts.pca[0].mean_path = [[0, 0]] * 4 + [[0.01, 0], *[[9, 9]] * 7]
    (path := tmp_path / "plot.html").write_text(plot_thought_paths(thoughts))
    labels = open_page(path.as_uri()).locator("text", has_text="z").all()
    boxes = [label.bounding_box() for label in labels]
    assert len(boxes) == 12
    for a, b in combinations(boxes, 2):
        assert any(a[s] + a[n] <= b[s] or b[s] + b[n] <= a[s] for s, n in (("x", "width"), ("y", "height")))
