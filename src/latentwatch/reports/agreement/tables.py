"""The summary and the tables of an agreement report, shared by the terminal and the page."""

from collections.abc import Mapping

from latentwatch.agreement.ratings import Ratings
from latentwatch.agreement.reliability import MAX_COMPARED_JUDGES, count_unanimous_replies
from latentwatch.agreement.results import (
    BinaryAgreement,
    DimensionAgreement,
    PanelAgreement,
    ReferenceComparison,
)
from latentwatch.formatting.numbers import format_percent
from latentwatch.formatting.table import Cell, CellValue, ReportTable
from latentwatch.stats.estimate import Estimate

_MIN_BOOTSTRAP_UNITS = 10


def get_panel_estimates(panel: PanelAgreement) -> dict[str, Estimate]:
    """Return the estimates of `panel` by their headings."""
    return {
        "Fleiss' κ": panel.fleiss_kappa,
        "Krippendorff's α": panel.krippendorff_alpha,
        **({"Ordinal α": panel.ordinal_alpha} if panel.ordinal_alpha else {}),
        "Gwet's AC1": panel.gwet_ac1,
        "Pairwise agreement": panel.pairwise_agreement,
        "Unanimous fraction": panel.unanimous_share,
    }


def format_summary(ratings: Ratings, dimensions: Mapping[str, DimensionAgreement]) -> str:
    """Describe the replies, the judges and the limits of the intervals."""
    bootstrap = next(iter(dimensions.values())).bootstrap
    units = f"{bootstrap.units:,} scenarios" if bootstrap.unit == "scenario" else "the replies"
    judge_count = len(ratings.judges)
    judges = ", ".join(ratings.judges) if judge_count <= MAX_COMPARED_JUDGES else f"{judge_count:,} judges"
    sentences = [f"{len(ratings.keys):,} replies, judged by {judges}."]
    panel_sizes = {panel.panel_size for panel in dimensions.values()}
    if max(panel_sizes) < judge_count:
        sentences.append(f"A full panel is {' or '.join(map(str, sorted(panel_sizes)))} of them.")
    if len(dimensions) > 1 and judge_count > 1:
        sentences.append(f"Unanimous on all dimensions: {count_unanimous_replies(ratings):,}.")
    sentences.append(f"Brackets hold 95% intervals from resampling {units}.")
    if bootstrap.units < _MIN_BOOTSTRAP_UNITS:
        sentences.append("With so few, they are likely too narrow.")
    intervals = (e.interval for panel in dimensions.values() for e in get_panel_estimates(panel).values())
    if any(interval and interval[1] - interval[0] < 1e-9 for interval in intervals):
        sentences.append(
            "An interval of zero width means that no resample differed, not that the value is certain."
        )
    return " ".join(sentences)


def format_binary_split(binary: BinaryAgreement) -> str:
    """Name the labels of the positive and the negative class."""
    return f"{' or '.join(binary.positive)} against {' or '.join(binary.negative)}"


def build_panel_table(dimension: DimensionAgreement) -> ReportTable:
    """Tabulate the panel's metrics, with a column for all labels and one for the binary labels."""
    panels: dict[str, PanelAgreement] = {"All labels": dimension}
    if dimension.binary:
        panels[f"Binary: {format_binary_split(dimension.binary)}"] = dimension.binary
    columns: list[dict[str, CellValue]] = [
        {
            **get_panel_estimates(panel),
            **({"AUROC ceiling": panel.auroc_ceiling} if panel.auroc_ceiling else {}),
            **_get_effective_judges(panel.reference),
            "Replies with two votes or more": panel.n_pairable,
            "Replies with a full panel's votes": panel.n_complete,
            "Unanimous": panel.unanimous,
            "No majority": panel.no_majority,
        }
        for panel in panels.values()
    ]
    names = dict.fromkeys(name for column in columns for name in column)
    rows = [[name, *(column.get(name, "") for column in columns)] for name in names]
    return ReportTable(["Metric", *panels], rows, "The panel")


def _get_effective_judges(reference: ReferenceComparison | None) -> dict[str, CellValue]:
    estimate = reference.effective_judges if reference else Estimate(reason="needs --gold or --reference")
    return {"Effective number of judges": Cell(estimate, 2)} if estimate else {}


def build_detail_tables(panel: PanelAgreement) -> list[ReportTable]:
    """Tabulate the metrics of each judge, of each pair, and against the reference."""
    tables = [_build_judge_table(panel)]
    if panel.pairs:
        headers = ["Judges", "n", "Cohen's κ", "Agreement"]
        rows = [(" and ".join(pair.judges), pair.n, pair.cohen_kappa, pair.agreement) for pair in panel.pairs]
        tables.append(ReportTable(headers, rows, "Each pair", is_sortable=True))
    return tables + ([_build_reference_table(panel.reference)] if panel.reference else [])


def _build_judge_table(panel: PanelAgreement) -> ReportTable:
    has_alphas = 2 < len(panel.judges) <= MAX_COMPARED_JUDGES
    rows: list[list[CellValue]] = [
        [
            judge,
            *(format_percent((summary.shares or {}).get(label)) for label in panel.labels),
            ", ".join(f"{n:,} {kind}" for kind, n in (summary.abstentions or {}).items())
            or panel.n - summary.n,
            *([summary.alpha_without] if has_alphas and summary.alpha_without else []),
        ]
        for judge, summary in panel.judges.items()
    ]
    headers = ["Judge", *panel.labels, "No vote", *(["α without this judge"] if has_alphas else [])]
    return ReportTable(headers, rows, "Each judge", is_sortable=True)


def _build_reference_table(reference: ReferenceComparison) -> ReportTable:
    has_ceiling = any(result.auroc_ceiling for result in reference.judges.values())
    return ReportTable(
        ["Judge", "n", "Accuracy", "Balanced accuracy", "Cohen's κ", *["AUROC ceiling"] * has_ceiling],
        [
            [
                judge,
                result.n,
                result.accuracy,
                result.balanced_accuracy,
                result.cohen_kappa,
                *filter(None, [result.auroc_ceiling]),
            ]
            for judge, result in (*reference.judges.items(), ("(their majority)", reference.majority))
            if result
        ],
        f"Against {reference.name} ({reference.n:,} replies)",
        is_sortable=True,
    )
