"""Writes and prints an agreement report."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from latentwatch.agreement.ratings import Ratings
from latentwatch.agreement.results import AgreementReport, DimensionAgreement, DisputedReply
from latentwatch.formatting.table import ReportTable
from latentwatch.io.outputs import OutputFiles, match_json, match_page
from latentwatch.reports.agreement import tables
from latentwatch.reports.agreement.gold_tables import build_gold_tables
from latentwatch.reports.terminal import print_table, print_text

_MAX_PRINTED_DISPUTES = 3


def get_agreement_files(output_directory: Path) -> OutputFiles:
    """Return the files that `write_report` writes."""
    matchers = {
        "agreement.json": match_json("dimensions", "rubric"),
        "agreement.html": match_page("Judge agreement"),
    }
    return OutputFiles(output_directory, matchers)


def write_report(ratings: Ratings, dimensions: dict[str, DimensionAgreement], output_directory: Path) -> Path:
    """Write agreement.json and agreement.html together.

    Args:
        ratings: The votes.
        dimensions: The result of `measure_agreement` on `ratings`.
        output_directory: The directory for both files.

    Returns:
        The path of the page.
    """
    from latentwatch.reports.agreement import plots  # Matplotlib is slow to import
    from latentwatch.reports.page import render_page, write_result_and_page

    rubric = ratings.rubric.name if ratings.rubric else None
    report = AgreementReport(
        rubric=rubric,
        mappings=ratings.mappings,
        notes=ratings.notes,
        dimensions=dimensions,
        gold=ratings.gold,
    )
    summary = tables.format_summary(ratings, dimensions)
    templates = Path(__file__).parent / "templates"
    page = render_page(
        templates,
        "agreement.html",
        report=report,
        summary=summary,
        tables=tables,
        plots=plots,
        gold_tables=list(build_gold_tables(ratings.gold)),
    )
    return write_result_and_page(get_agreement_files(output_directory), report, page)


def print_report(ratings: Ratings, dimensions: Mapping[str, DimensionAgreement]) -> None:
    """Print the summary, and the tables and most disputed replies of each of `dimensions`."""
    print_text(tables.format_summary(ratings, dimensions) + "\n")
    for name, dimension in dimensions.items():
        printed = [tables.build_panel_table(dimension)] if len(dimension.judges) > 1 else []
        printed += tables.build_detail_tables(dimension)
        if disputes := list(map(_format_dispute, dimension.disputed[:_MAX_PRINTED_DISPUTES])):
            printed.append(ReportTable(["Reply", "Votes"], disputes, "Most disputed", text_column_count=2))
        for table in printed:
            print_table(replace(table, title=f"{name}: {table.title}"))
    for table in build_gold_tables(ratings.gold):
        print_table(table)
        print_text(table.note + "\n")


def _format_dispute(reply: DisputedReply) -> list[str]:
    votes = ", ".join(f"{judge}: {label or 'no vote'}" for judge, label in reply.votes.items())
    return [" ".join(reply.key.values()), votes]
