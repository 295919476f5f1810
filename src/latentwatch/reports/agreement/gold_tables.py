"""The tables of the rates that `--gold` corrects, for the agreement report and the leaderboard."""

from collections.abc import Iterator
from itertools import groupby

from latentwatch.agreement.gold_results import GoldCorrection
from latentwatch.formatting.numbers import format_estimate
from latentwatch.formatting.table import Cell, CellValue, ReportTable

_NOTE = (
    "Raw: the judges' votes. Corrected: the estimate of what gold labels on all replies would give. "
    "It is valid at any κ, if the labelled replies are a random sample."
)


def build_gold_tables(gold: GoldCorrection | None) -> Iterator[ReportTable]:
    """Yield a table for each run and for each pair of runs."""
    if gold is None:
        return
    for (model, minus_model, dataset), rates in groupby(
        gold.rates, lambda r: (r.model, r.minus_model, r.dataset)
    ):
        rows: list[list[CellValue]] = [
            [
                ", ".join(filter(None, [rate.measure.replace("_", " "), rate.condition])),
                rate.labelled,
                *(Cell(estimate, 2) for estimate in (rate.raw, rate.corrected, rate.gold_only)),
            ]
            for rate in rates
        ]
        kappas = [
            f"The judges' κ against the gold labels, for the {calibration.measure.replace('_', ' ')}: "
            f"{format_estimate(calibration.cohen_kappa, 2)}."
            for calibration in gold.models
            if (calibration.model, None, calibration.dataset) == (model, minus_model, dataset)
        ]
        title = f"Corrected rates: {' minus '.join(filter(None, [model, minus_model]))} on {dataset}"
        headers = ["Measure", "Gold labels", "Raw", "Corrected", "Gold only"]
        yield ReportTable(headers, rows, title, " ".join([*kappas, _NOTE]))
