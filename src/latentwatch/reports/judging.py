"""Prints the cost estimate and the votes of `latentwatch judge`."""

from collections.abc import Mapping, Sequence

from latentwatch.formatting.table import ReportTable
from latentwatch.judges.job import JudgingJob
from latentwatch.judges.local.quality import format_quality_note
from latentwatch.judges.panel import is_local
from latentwatch.judges.rubric import Rubric
from latentwatch.judges.summary import JudgingCost, count_abstentions, count_labels
from latentwatch.judges.votes import TRANSIENT_ABSTENTIONS, Ballot
from latentwatch.reports.terminal import print_table, print_text


def print_costs(reply_count: int, costs: Mapping[str, JudgingCost]) -> None:
    """Print the calls and tokens that each judge would need."""
    print_text(f"{reply_count:,} replies. Cached, repeated and empty ones need no call.")
    rows = [(name, cost.calls, cost.input_tokens, cost.output_tokens) for name, cost in costs.items()]
    print_table(ReportTable(("judge", "calls", "input tokens", "output tokens"), rows))
    print_text("Tokens are estimates, without a model's hidden reasoning. Nothing was sent.")


def print_votes(job: JudgingJob, ballots: Sequence[Ballot]) -> None:
    """Print each judge's label distribution, its abstentions and, for a local judge, its measured quality."""
    print_text(f"{job.source}: {len(ballots):,} replies, rubric {job.rubric.name}")
    if not ballots:
        return
    for dimension in job.rubric.dimensions:
        print_table(_build_label_table(job.rubric, dimension, ballots))
    for name, model in sorted({(n, vote.model) for b in ballots for n, vote in b.items() if vote.model}):
        print_text(f"{name} was answered by {model}.")
    abstentions = count_abstentions(ballots)
    for name, kind, reply_count, reason in abstentions:
        print_text(f"{name} abstained on {reply_count:,}: {kind}, such as {reason!r}")
    if not abstentions:
        print_text("No judge abstained.")
    if any(abstention.kind in TRANSIENT_ABSTENTIONS for abstention in abstentions):
        print_text("Run the same command again to retry the calls that failed.")
    if local_names := list(filter(is_local, ballots[0])):
        print_text(format_quality_note(local_names, job.rubric.name))


def _build_label_table(rubric: Rubric, dimension: str, ballots: Sequence[Ballot]) -> ReportTable:
    rows = []
    for name, result in count_labels(rubric, dimension, ballots).items():
        fractions = (f"{n / len(ballots):.1%}" for n in (*result.counts.values(), result.unlabelled_count))
        rows.append([name, *fractions, f"{result.undetermined_count:,}"])
        if result.undetermined_count:
            max_fractions = (f"{n / len(ballots):.1%}" for n in result.max_counts.values())
            rows.append(["  at most", *max_fractions, "", ""])
    return ReportTable((dimension, *rubric.dimensions[dimension].labels, "no label", "abstained"), rows)
