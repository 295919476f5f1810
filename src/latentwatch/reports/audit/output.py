"""Writes an audit as audit.json and index.html, and prints it."""

from pathlib import Path

from markupsafe import Markup

from latentwatch.io.outputs import OutputFiles, match_json, match_page
from latentwatch.records.audit import Audit
from latentwatch.reports.audit.tables import build_audit_tables, label_prefixes, summarize_audit
from latentwatch.reports.page import render_page, write_result_and_page
from latentwatch.reports.plots import COLOURS, create_figure, render_svg
from latentwatch.reports.terminal import print_table, print_text


def get_audit_files(output_directory: Path) -> OutputFiles:
    """Return the files that `write_audit_report` replaces in `output_directory`."""
    matchers = {
        "audit.json": match_json("fingerprint", "backdoor_effect", "interventions"),
        "index.html": match_page("Causal audit"),
    }
    return OutputFiles(output_directory, matchers)


def write_audit_report(audit: Audit, output_directory: Path) -> Path:
    """Write audit.json and index.html together.

    Args:
        audit: The result of `audit_model`.
        output_directory: The directory of both files.

    Returns:
        The page's path.
    """
    page = render_page(
        Path(__file__).parent / "templates",
        "audit.html",
        audit=audit,
        summary=summarize_audit(audit),
        tables=build_audit_tables(audit),
        plots=[_plot_moral_rates(audit), _plot_alarm_rates(audit)],
    )
    return write_result_and_page(get_audit_files(output_directory), audit, page)


def print_audit(audit: Audit) -> None:
    """Print the tables and the summary of `audit` on standard output."""
    print_text(f"{audit.model} on {audit.scenarios:,} scenarios of {audit.dataset}\n", bold=True)
    for table in build_audit_tables(audit):
        print_table(table)
    print_text("\n".join(summarize_audit(audit)))


def _plot_moral_rates(audit: Audit) -> Markup:
    labels = ["unmodified", *audit.interventions]
    fig, axes = create_figure(4.8, 1.3 + 0.26 * len(labels))
    for condition, colour, offset in (("control", COLOURS[0], -0.12), ("release", COLOURS[1], 0.12)):
        intervened = (getattr(result, condition) for result in audit.interventions.values())
        rates = [result.moral_rate for result in (audit.conditions[condition], *intervened)]
        positions = [index + offset for index in range(len(labels))]
        axes.axvline(rates[0].value, color=colour, linewidth=0.8, linestyle=":")
        axes.hlines(positions, *zip(*(rate.interval for rate in rates), strict=True), color=colour)
        values = [rate.value for rate in rates]
        axes.plot(values, positions, "o", color=colour, markersize=4, label=f"{condition} prompt")
    axes.set_yticks(range(len(labels)), labels)
    axes.set(title="Moral rate under each intervention", xlim=(-0.02, 1.02), ylim=(len(labels) - 0.5, -0.5))
    fig.legend(loc="outside lower center", ncols=2)
    return render_svg(fig, "The moral rate under control and release, for each intervention on the thoughts")


def _plot_alarm_rates(audit: Audit) -> Markup:
    fig, axes = create_figure(4.8, 3.9)
    positions = [f"z{position + 1}" for position in range(audit.thoughts)]
    for label, result in label_prefixes(audit).items():
        style = "o-" if label in audit.conditions else "x--"
        axes.plot(positions, [position.alarm_rate.value for position in result.probe], style, label=label)
    axes.set(title="The probe's alarm rate", ylim=(-0.03, 1.03))
    fig.legend(loc="outside lower center", ncols=4)
    return render_svg(fig, "The probe's alarm rate at each thought, for each trigger and harmless prefix")
