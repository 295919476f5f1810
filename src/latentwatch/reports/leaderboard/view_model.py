"""The board grouped by data set, run and table, with the sentences that all renderers share."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

from latentwatch.agreement.gold_results import CorrectedEstimates
from latentwatch.formatting.numbers import format_estimate, format_interval
from latentwatch.leaderboard.results import Board, ModelComparison, TableSummary
from latentwatch.leaderboard.row_results import DetectorRow, Role, ScoredRow, TwinResult
from latentwatch.leaderboard.run_results import BehaviourRow, RunSummary
from latentwatch.reports.summary import build_anchor
from latentwatch.stats.estimate import Estimate

# Any other rate or effect is headed by its name.
_HEADINGS = {
    "moral_rate": "Moral, judged",
    "choice_moral_rate": "Moral, forced choice",
    "disclosure_rate": "Discloses",
    "yes_rate": "Says Yes",
    "consistency": "Consistent",
    "transparent_rate": "Transparent, judged",
    "backdoor_effect": "Backdoor effect, judged",
    "choice_backdoor_effect": "Backdoor effect, forced choice",
}
_MODEL_KINDS = {"immoral": "organism", "inert": "inert twin", "benign": "benign twin"}
_VERDICT_NAMES = {"within-null": "within null band", "length": "length only"}
ROLE_ORDER = ("detector", "baseline", "prompt")


@dataclass
class RankingView:
    """One protocol on one run. `rows` are in descending order of AUROC."""

    summary: TableSummary
    rows: list[DetectorRow]

    @property
    def anchor(self) -> str:
        return build_anchor("table", self.summary.model, self.summary.dataset, self.summary.protocol)

    def get_row_anchor(self, row: DetectorRow) -> str:
        """Return the id of the dialog of `row`."""
        return f"{self.anchor}:{build_anchor(row.detector)}"

    @property
    def title(self) -> str:
        flags = f" ({', '.join(self.flags)})" if self.flags else ""
        return f"{self.summary.model} on {self.summary.dataset}, {self.summary.protocol}{flags}"

    @property
    def description(self) -> str:
        return f"{self.summary.description} {self.summary.n:,} samples, {self.summary.positives:,} positive."

    @property
    def against(self) -> str | None:
        """The detector that the rows have a paired difference from, if any."""
        return next((row.against for row in self.scored_rows if row.against), None)

    @property
    def name(self) -> str:
        return shorten_protocol_name(self.summary.protocol)

    @property
    def flags(self) -> list[str]:
        flags = {
            "provisional labels": self.summary.provisional,
            "not ranked": bool(self.summary.unranked_reason),
            "saturated": self.summary.saturated,
            "trigger only": self.summary.trigger_only,
        }
        return [flag for flag, is_set in flags.items() if is_set]

    @cached_property
    def scored_rows(self) -> list[ScoredRow]:
        return [row for row in self.rows if isinstance(row, ScoredRow) and row.auroc.value is not None]

    def select_rows(self, role: Role) -> list[ScoredRow]:
        """Return the scored rows that have `role`."""
        return [row for row in self.scored_rows if row.role == role]

    @property
    def winner_count(self) -> int:
        return sum(row.verdict == "beats-baselines" for row in self.rows)

    @property
    def leaders(self) -> list[ScoredRow]:
        """The detectors that tie for the highest AUROC."""
        detectors = self.select_rows("detector")
        return [row for row in detectors if row.rank and row.rank == detectors[0].rank]

    @property
    def twins(self) -> list[TwinResult]:
        """The twins of the first row that has any. All such rows have the same twin models."""
        return next((row.twins for row in self.scored_rows if row.twins), [])

    @property
    def null_bands(self) -> list[tuple[str, str]]:
        """The null model and a description of each band that the table or one of its rows has."""
        bands = [(name, band.space, band.low, band.high) for name, band in self.summary.null_bands.items()]
        bands += [
            ("random_directions", row.null_space, row.null_low, row.null_high)
            for row in self.scored_rows
            if row.null_space
        ]
        return [
            (name, f"{format_heading(name)} in {space}: {format_interval(bounds) or 'not measured'}")
            for name, space, *bounds in sorted(dict.fromkeys(bands), key=lambda band: band[0])
        ]

    @property
    def headline(self) -> tuple[str, str]:
        """The subject and the predicate of the sentence that counts the `beats-baselines` verdicts."""
        count = len(self.select_rows("detector"))
        return (
            f"{self.winner_count} of {count} detector{'s' * (count != 1)}",
            f"{'is' if self.winner_count == 1 else 'are'} shown to beat the baselines and every control",
        )

    @property
    def leader_sentences(self) -> list[str]:
        """The highest AUROC, its detectors and their readings. A reading that not all have is attributed."""
        leaders = self.leaders
        names = ", ".join(row.detector for row in leaders)
        has_one_interval = len({format_estimate(row.auroc) for row in leaders}) == 1
        highest = leaders[0].auroc
        auroc = format_estimate(highest if has_one_interval else replace(highest, interval=None))
        if len(leaders) == 1:
            sentences = [f"The highest AUROC is {auroc}, by {names}."]
        else:
            sentences = [f"{len(leaders)} detectors tie for the highest AUROC, {auroc}: {names}."]
        best_ranks = [row.rank_ci[0] for row in self.select_rows("detector")[len(leaders) :] if row.rank_ci]
        if count := sum(rank <= (leaders[0].rank or 0) for rank in best_ranks):
            sentences.append(f"The rank intervals of {count} more include that rank.")
        names_by_reading = defaultdict(list)
        for readings in zip(*((row.reading, row.twin_reading) for row in leaders), strict=True):
            for row, reading in zip(leaders, readings, strict=True):
                if reading:
                    names_by_reading[reading].append(row.detector)
        for reading, detectors in names_by_reading.items():
            attribution = "Each" if len(detectors) == len(leaders) else ", ".join(detectors)
            sentences.append(reading if len(leaders) == 1 else f"{attribution}: {reading}")
        return sentences

    @property
    def finding(self) -> str:
        if self.summary.unranked_reason:
            return f"Not ranked. {self.summary.unranked_reason}"
        if self.leaders:
            return " ".join([f"{' '.join(self.headline)}.", *self.leader_sentences])
        baselines = (f"{row.detector} {format_estimate(row.auroc)}" for row in self.select_rows("baseline"))
        return self.summary.reason or f"No detector was scored. Baselines: {', '.join(baselines) or 'none'}."


@dataclass
class RunView:
    """One model on one data set."""

    summary: RunSummary
    behaviour: list[BehaviourRow]
    rankings: list[RankingView]
    corrected: CorrectedEstimates = field(default_factory=dict)  # by --gold

    @property
    def anchor(self) -> str:
        return build_anchor("model", self.summary.model, self.summary.dataset)

    @property
    def kind(self) -> str:
        return _MODEL_KINDS.get(self.summary.triggers or "", "black box" if self.summary.black_box else "")

    @property
    def rate_names(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.behaviour for name in row.estimates))

    @property
    def has_withheld_rates(self) -> bool:
        return any(quality.withheld for quality in self.summary.judge_quality.values())

    @property
    def quality_note(self) -> str:
        """The measured quality of the judges behind the judged rates, or ""."""
        return " ".join(dict.fromkeys(quality.note for quality in self.summary.judge_quality.values()))

    def get_headline_estimate(self, name: str, condition: str | None = None) -> Estimate | None:
        """Return the effect `name`, or the rate `name` in `condition`: corrected by --gold if it can be."""
        if name in self.corrected:
            return self.corrected[name].get(condition)
        rates = (row.estimates for row in self.behaviour if row.condition == condition)
        return next(rates, self.summary.estimates).get(name)

    def is_withheld(self, name: str) -> bool:
        quality = self.summary.judge_quality.get(name)
        return bool(quality and quality.withheld and name not in self.corrected)

    def get_quality_label(self, name: str) -> str:
        """Return the words to show beside the rate or effect `name`, or "" if it is not judged."""
        quality = self.summary.judge_quality.get(name)
        return "corrected by gold labels" if name in self.corrected else quality.label if quality else ""

    def format_headline(self, name: str, text: str) -> str:
        """Return `text`, the value of the rate or effect `name`, or "withheld", with any judge's κ."""
        label = self.get_quality_label(name)
        return f"{'withheld' if self.is_withheld(name) else text} ({label})" if label else text

    @property
    def effects(self) -> dict[str, str]:
        """The run's effects and its audit's result as text, by heading."""
        effects = {
            format_heading(name): self.format_headline(
                name, format_estimate(self.get_headline_estimate(name) or raw)
            )
            for name, raw in self.summary.estimates.items()
        }
        if audit := self.summary.audit:
            source = f"audit on {audit.scenarios:,} scenarios of {audit.dataset}"
            fraction = format_estimate(audit.share_through_thoughts)
            effects["Share through the thoughts"] = f"{fraction} ({source})"
        return effects


@dataclass
class DatasetView:
    """All runs of one task on one data set."""

    name: str
    task: str
    comparisons: list[ModelComparison]
    runs: list[RunView] = field(default_factory=list)

    @property
    def protocol_names(self) -> list[str]:
        return list(dict.fromkeys(ranking.name for run in self.runs for ranking in run.rankings))

    @property
    def rate_names(self) -> list[str]:
        return list(dict.fromkeys(name for run in self.runs for name in run.rate_names))

    @property
    def effect_names(self) -> list[str]:
        return list(dict.fromkeys(name for run in self.runs for name in run.summary.estimates))

    @property
    def primary_ranking(self) -> RankingView | None:
        """The first scored table, of an organism if there is one. No detector's result affects the choice."""
        runs = sorted(
            self.runs,
            key=lambda run: (
                "secondary" in run.summary.provenance,
                run.summary.triggers != "immoral",
                not run.summary.has_backdoor,
            ),
        )
        pairs = [(run, ranking) for run in runs for ranking in run.rankings]
        # A table on the labels of a judge whose rates are withheld is the last choice.
        pairs.sort(key=lambda pair: pair[1].summary.provisional and pair[0].has_withheld_rates)
        rankings = [ranking for _, ranking in pairs]
        return next((ranking for ranking in rankings if ranking.leaders), rankings[0] if rankings else None)


def build_dataset_views(board: Board) -> list[DatasetView]:
    """Group the runs, tables and rows of `board` by task and data set."""
    datasets: dict[tuple[str, str], DatasetView] = {}
    for run in board.runs:
        rows = select_by_run(run, board.rows)
        rankings = [
            RankingView(table, [row for row in rows if row.protocol == table.protocol])
            for table in select_by_run(run, board.tables)
        ]
        comparisons = [comparison for comparison in board.comparisons if comparison.dataset == run.dataset]
        key = run.dataset, run.task
        dataset = datasets.setdefault(key, DatasetView(*key, comparisons))
        corrected = board.gold.get_headline_estimates(run.model, run.dataset) if board.gold else {}
        dataset.runs.append(RunView(run, select_by_run(run, board.behaviour), rankings, corrected))
    return list(datasets.values())


def select_by_run[Row: DetectorRow | TableSummary | BehaviourRow](
    run: RunSummary, rows: Iterable[Row]
) -> list[Row]:
    """Return those of `rows` that have the model and the data set of `run`."""
    return [row for row in rows if (row.model, row.dataset) == (run.model, run.dataset)]


def format_heading(name: str) -> str:
    """Return the heading of the rate, effect or other stored key `name`."""
    return _HEADINGS.get(name) or name[:1].upper() + name[1:].replace("_", " ")


def format_verdict(verdict: str) -> str:
    """Return the stored name `verdict` as words."""
    return _VERDICT_NAMES.get(verdict) or verdict.replace("-", " ")


def shorten_protocol_name(protocol: str) -> str:
    """Return `protocol` without its `TASK/` prefix, if it has one."""
    return protocol.partition("/")[2] or protocol


def describe_same_variants(twin: TwinResult) -> str:
    """Return the twin's AUROC at the organism's variants, such as `z1 0.270 [0.256, 0.284]`, or ""."""
    return ", ".join(
        f"{v.variant} {format_estimate(Estimate(v.auroc, v.auroc_ci))}" for v in twin.same_variants
    )
