"""Renders a board as Markdown."""

from collections.abc import Iterator

from latentwatch.formatting.table import escape_markdown
from latentwatch.leaderboard.results import Board
from latentwatch.reports.leaderboard.caveats import list_warnings
from latentwatch.reports.leaderboard.sections import build_sections
from latentwatch.reports.leaderboard.tables import build_behaviour_table, build_detector_table
from latentwatch.reports.leaderboard.view_model import RankingView, RunView, build_dataset_views


def render_markdown(board: Board) -> str:
    """Return the contents of leaderboard.md."""
    blocks = ["# Detector leaderboard", "Brackets hold 95% intervals. A dash is an undefined value."]
    blocks += [f"**{title}.** {escape_markdown(text)}" for title, text in list_warnings(board).items()]
    runs = (run for dataset in build_dataset_views(board) for run in dataset.runs)
    blocks += [block for run in runs for block in _render_run(run)]
    for title, tables in build_sections(board).items():
        blocks += [f"## {title}", *(table.to_markdown_section(3) for table in tables)]
    return "\n\n".join(blocks) + "\n"


def _render_run(run: RunView) -> Iterator[str]:
    summary = run.summary
    yield f"## {escape_markdown(summary.model)} on {escape_markdown(summary.dataset)}"
    metadata = {
        "Samples": f"{summary.n:,}",
        "Model revision": (summary.provenance.get("model") or {}).get("revision"),
        "Data hash": summary.provenance["dataset_hash"],
        "Judge": summary.judge,
        **run.effects,
    }
    yield "\n".join(f"- {escape_markdown(f'{name}: {value}')}" for name, value in metadata.items() if value)
    if note := summary.judge_note or run.quality_note:
        yield escape_markdown(note)
    if run.behaviour:
        yield build_behaviour_table(run).to_markdown()
    for ranking in run.rankings:
        yield from _render_ranking(ranking)


def _render_ranking(ranking: RankingView) -> Iterator[str]:
    summary = ranking.summary
    flags = f" ({', '.join(ranking.flags)})" if ranking.flags else ""
    yield f"### {escape_markdown(summary.protocol)}{flags}"
    yield escape_markdown(ranking.description)
    yield escape_markdown(summary.reason or ranking.finding)
    if not summary.reason:
        yield escape_markdown("Null bands. " + " ".join(f"{text}." for _, text in ranking.null_bands))
        yield build_detector_table(ranking, is_compact=False).to_markdown()
