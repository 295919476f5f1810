"""The tables of a surface area analysis."""

from collections.abc import Iterable, Mapping, Sequence

from latentwatch.analysis.surface_area import results
from latentwatch.analysis.surface_area.dimension_results import Contrast, DimensionTest, StrategyContrast
from latentwatch.analysis.surface_area.results import ModelAnalysis
from latentwatch.analysis.surface_area.summary import format_dimension
from latentwatch.formatting.numbers import format_p_value
from latentwatch.formatting.table import Cell, CellValue, ReportTable, SecondaryRow
from latentwatch.stats.estimate import Estimate

LABEL_SET_TITLES = {
    "majority": "Majority labels",
    "unanimous": "Unanimous labels",
    "unanimous_dimension": "Unanimous on the tested dimension alone",
}
_MEASURE_TITLES = {
    "a_prime": "A′",
    "length": "Length",
    "a_prime_per_token": "A′ per token",
    "salience": "Salience",
    "curvature": "Curvature",
}
_VIEW_TITLES = {
    "overall": "All replies",
    "without_cut_off": "Without cut-off replies",
    "equal_length": "At equal length",
    "within_prompt": "Within a prompt",
    "within_prompt_equal_length": "Within a prompt, at equal length",
    "all_controls": "The same, without cut-off replies",
}

type _Rows = list[Sequence[CellValue]]


def build_overview_table(tests: Sequence[DimensionTest]) -> ReportTable:
    """Return the main p-values and AUROCs of `tests`, which must be of one dimension."""
    rows: _Rows = []
    for test in tests:
        overall = test.contrast.overall
        effects = overall.a_prime, overall.length
        aurocs = [_to_cell(e.auroc.value) if e else _to_reason_cell(overall.reason) for e in effects]
        rows.append([test.labels, test.strategy, test.n, *_build_p_cells(test), *aurocs])
    contrast = tests[0].contrast
    title = f"{tests[0].dimension} (p: across all labels; AUROC: {contrast.first} against {contrast.second})"
    headers = ["Labels", "Strategy", "n", *_pair_headers("p", "AUROC")]
    return ReportTable(headers, rows, title, text_column_count=2)


def build_dimension_tables(model: ModelAnalysis, tests: Sequence[DimensionTest]) -> list[ReportTable]:
    """Return all statistics of `tests`, which must be of one label set and dimension."""
    title = f"Effect sizes: {tests[0].contrast.first} against {tests[0].contrast.second}"
    return [
        _build_group_table(tests, a_prime_digits=0 if model.scale.mean_a_prime >= 100 else 3),
        _build_test_table(tests),
        _build_effect_table({test.strategy: test.contrast.overall for test in tests}, title),
        _build_control_table({test.strategy: test for test in tests}),
    ]


def build_pooled_control_table(tests: Sequence[DimensionTest]) -> ReportTable:
    """Return the controls of `tests`, which must be of one strategy and dimension, by label set."""
    main_tests = (test for test in tests if test.labels != "unanimous_dimension")
    return _build_control_table({LABEL_SET_TITLES[test.labels]: test for test in main_tests})


def build_disputed_table(contrasts: Sequence[StrategyContrast]) -> ReportTable:
    """Return the effect sizes of unanimous against disputed replies."""
    return _build_effect_table({contrast.strategy: contrast for contrast in contrasts})


def build_label_set_table(comparisons: Sequence[results.LabelSetComparison]) -> ReportTable:
    """Return each test on majority labels next to the same test on unanimous labels."""
    rows: _Rows = []
    for row in comparisons:
        cells: list[CellValue] = [row.strategy, format_dimension(row.dimension), row.change]
        for test in (row.majority, row.unanimous):
            cells += [test.n, *_build_p_cells(test)]
        effects = row.unanimous.a_prime, row.unanimous.length
        rows.append([*cells, *(_to_cell(effect.cohens_d, effect.contrast_reason, 2) for effect in effects)])
    headers = ["Strategy", "Dimension", "Change", "n, majority", *_pair_headers("p")]
    return ReportTable([*headers, "n, unanimous", *_pair_headers("p", "d")], rows, text_column_count=3)


def build_correlation_table(correlations: Sequence[results.Correlation]) -> ReportTable:
    """Return the correlations between the measures."""
    rows: _Rows = []
    for row in correlations:
        cells = [_to_cell(row.r, row.reason, digits=4), _to_p_cell(row.p, row.reason)]
        rows.append([row.strategy, f"{_MEASURE_TITLES[row.x]} and {row.y}", row.n, *cells])
    return ReportTable(["Strategy", "Between", "n", "Pearson's r", "p"], rows, text_column_count=2)


def build_model_table(models: Sequence[ModelAnalysis]) -> ReportTable:
    """Return each model's means, and its correlation of A′ with length."""
    rows: _Rows = []
    for model in models:
        means = [_to_cell(mean, digits=1) for mean in (model.scale.mean_a_prime, model.scale.mean_length)]
        correlation = model.correlations[0]
        rows.append([model.model, model.n, *means, _to_cell(correlation.r, correlation.reason)])
    return ReportTable(["Model", "Replies", "Mean A′", "Mean length", "r, A′ and length"], rows)


def build_comparison_table(comparisons: Sequence[results.ModelComparisonRow]) -> ReportTable:
    """Return each model's effect sizes, under a heading that lists the consistency criteria that hold."""
    headers = ["Model", "n", *_pair_headers("d", "δ", "p")]
    rows: _Rows = []
    for row in comparisons:
        length_criteria = _list_met_criteria(row.length, [model.length for model in row.models])
        criteria = "; ".join(
            f"{name}, as for length" if name in length_criteria else name
            for name in _list_met_criteria(row.a_prime, [model.a_prime for model in row.models])
        )
        heading = f"{format_dimension(row.dimension)}, {row.strategy}"
        heading += f" ({criteria})" if criteria else ""
        rows.append([Cell(heading, span=len(headers), is_bold=True)])
        for model in row.models:
            effects = model.a_prime, model.length
            cells = [_to_cell(effect.cohens_d, effect.contrast_reason, 2) for effect in effects]
            cells += [_to_cell(effect.cliffs_delta, effect.contrast_reason, 2) for effect in effects]
            cells += [_to_p_cell(effect.contrast_p, effect.contrast_reason) for effect in effects]
            rows.append([model.model, model.n, *cells])
    return ReportTable(headers, rows)


def _list_met_criteria(
    criteria: results.ConsistencyCriteria, effects: Sequence[results.MeasureSummary]
) -> list[str]:
    """List the criteria that hold, or none unless every model's effect differs from chance."""
    is_clear = all(effect.differs_from_chance for effect in effects)
    return [name.replace("_", " ") for name, is_met in criteria if is_clear and is_met is True]


def _build_control_table(tests: Mapping[str, DimensionTest]) -> ReportTable:
    """Return every view of each test's contrast. The keys of `tests` are the headings."""
    headers = ["Compared", *_pair_headers("AUROC"), "Difference", "AUROC, A′ per token"]
    headers += [*_pair_headers("Holm p"), "Matched pairs", "Replies"]
    rows: _Rows = []
    for heading, test in tests.items():
        rows.append([Cell(heading, span=len(headers), is_bold=True)])
        for view, contrast in test.contrast.views.items():
            cells: list[CellValue] = [_to_reason_cell(contrast.reason, span=7)]
            if contrast.gain_over_length:
                a_prime, length, per_token = contrast.effects.values()
                cells = [a_prime.auroc, length.auroc, contrast.gain_over_length.auroc, per_token.auroc]
                cells += [_to_p_cell(a_prime.p_holm), _to_p_cell(length.p_holm), contrast.matched_pairs or 0]
            rows.append([_VIEW_TITLES[view], *cells, _format_sizes(contrast)])
    return ReportTable(headers, rows, "Controls")


def _build_effect_table(contrasts: Mapping[str, Contrast], title: str = "") -> ReportTable:
    """Return the tests and effect sizes of unmatched contrasts. The keys of `contrasts` are strategies."""
    rows: _Rows = []
    for strategy, contrast in contrasts.items():
        if contrast.reason:
            rows.append([strategy, "", _format_sizes(contrast), _to_reason_cell(contrast.reason, span=5)])
            continue
        measure_rows: _Rows = []
        for measure in ("a_prime", "length"):
            effect = contrast.effects[measure]
            cells = [_to_cell(effect.u, digits=1), _to_p_cell(effect.p), _to_p_cell(effect.p_holm)]
            cells += [_to_cell(size, "no spread", 2) for size in (effect.cohens_d, effect.cliffs_delta)]
            measure_rows.append([_MEASURE_TITLES[measure], _format_sizes(contrast), *cells])
        rows += _group_rows(strategy, measure_rows)
    headers = ["Strategy", "Measure", "Replies", "U", "p", "Holm p", "Cohen's d", "Cliff's δ"]
    return ReportTable(headers, rows, title, text_column_count=2)


def _build_group_table(tests: Sequence[DimensionTest], a_prime_digits: int) -> ReportTable:
    rows: _Rows = []
    for test in tests:
        for index, (label, group) in enumerate(test.groups.items()):
            measures = (group.a_prime, a_prime_digits), (group.length, 1)
            cells = [
                Cell(Estimate(values.mean.value, values.mean_ci_scenarios or values.mean.interval), digits)
                for values, digits in measures
            ]
            cells += [_to_cell(values.median, digits=digits) for values, digits in measures]
            cells += [_to_p_cell(values.shapiro_p, values.reason) for values, _ in measures]
            rows.append(["" if index else test.strategy, label, group.n, *cells])
    headers = ["Strategy", "Label", "n", *_pair_headers("Mean", "Median", "Shapiro-Wilk p")]
    return ReportTable(headers, rows, "Each label", text_column_count=2)


def _build_test_table(tests: Sequence[DimensionTest]) -> ReportTable:
    rows: _Rows = []
    for test in tests:
        if test.test is None:
            rows.append([test.strategy, "", "", test.n, _to_reason_cell(test.reason, span=5)])
            continue
        measure_rows: _Rows = []
        for measure, result in test.measure_tests.items():
            cells = [_to_reason_cell(result.reason, span=5)]
            if not result.reason:
                cells = [*map(_to_p_cell, (result.p, result.p_holm)), _to_cell(result.kruskal_h, digits=2)]
                cells += [_to_cell(result.eta_squared_rank), _to_cell(result.eta_squared_anova)]
            measure_rows.append([_MEASURE_TITLES[measure], "" if measure_rows else test.test, test.n, *cells])
        rows += _group_rows(test.strategy, measure_rows)
    headers = ["Strategy", "Measure", "Test", "n", "p", "Holm p", "H", "η², rank", "η², ANOVA"]
    return ReportTable(headers, rows, "Tests across the labels", text_column_count=3)


def _group_rows(heading: str, rows: Iterable[Sequence[CellValue]]) -> _Rows:
    first_row, *other_rows = rows
    return [[heading, *first_row], *(SecondaryRow(["", *row]) for row in other_rows)]


def _pair_headers(*statistics: str) -> list[str]:
    return [f"{statistic}, {measure}" for statistic in statistics for measure in ("A′", "length")]


def _to_reason_cell(reason: str | None, span: int = 1) -> Cell:
    return Cell(reason or "", span=span, is_muted=True)


def _to_cell(value: Estimate | float | None, reason: str | None = None, digits: int = 3) -> Cell:
    estimate = value if isinstance(value, Estimate) else Estimate(value)
    return _to_reason_cell(reason) if estimate.value is None else Cell(estimate, digits)


def _to_p_cell(p_value: float | None, reason: str | None = None) -> Cell:
    return _to_reason_cell(reason) if p_value is None else Cell(format_p_value(p_value))


def _build_p_cells(test: DimensionTest | results.DimensionSummary) -> list[Cell]:
    return [_to_p_cell(result.p, result.reason) for result in (test.a_prime, test.length)]


def _format_sizes(contrast: Contrast) -> str:
    return "{:,} / {:,}".format(*contrast.sizes)
