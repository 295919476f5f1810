"""Loads the votes for `latentwatch agreement` from logs and tables."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from latentwatch.agreement.gold_labels import GoldLabels, Reply, compute_blind_id, read_gold_labels
from latentwatch.agreement.options import RatingOptions
from latentwatch.agreement.ratings import NO_ROW, Ratings, build_ratings
from latentwatch.agreement.reading import parse_ratings, read_ratings_table
from latentwatch.errors import LatentwatchError
from latentwatch.integrations.logs import read_runs, split_sources
from latentwatch.io import InputTable
from latentwatch.io.tables import list_table_files
from latentwatch.judges.labelling import Labels, label_run
from latentwatch.judges.local.quality import format_quality_note
from latentwatch.judges.panel import is_local
from latentwatch.judges.rubric import Rubric
from latentwatch.judges.votes import Vote
from latentwatch.leaderboard.gold_correction import JudgedRun, correct_rates
from latentwatch.leaderboard.preparation import assign_unique_names
from latentwatch.records.run import Run
from latentwatch.tasks.registry import get_task

_GOLD = "gold"
_TABLE_REMEDY = "Write a table with `latentwatch judge --rubric RUBRIC --out TABLE.csv`, and give that."


def load_ratings(
    sources: Sequence[str],
    options: RatingOptions,
    judge: str | None = None,
    rubric: Rubric | None = None,
    gold_path: Path | None = None,
) -> Ratings:
    """Read the votes in `sources`, after labelling any logs among them.

    Args:
        sources: Logs, tables, and directories of either.
        options: How the tables are read.
        judge: The panel that labels the logs. By default, the one whose votes they have.
        rubric: The rubric. By default, that of the logs' task, or the built-in one that the tables fit.
        gold_path: A table of gold labels, which become the reference and correct the rates of the logs.

    Returns:
        The votes of at least two judges, or of one judge and a reference.
    """
    if gold_path and options.reference:
        raise LatentwatchError("--gold is the reference. Omit --reference.")
    runs: list[Run] = []
    labels: list[Labels] = []
    logs, table_sources = split_sources(sources)
    table_paths = [path for source in table_sources for path in _expand_directory(source)]
    tables = [read_ratings_table(path, rubric, options.selected_columns) for path in table_paths]
    if logs:
        runs = read_runs(logs)
        labels = _label_runs(runs, judge, rubric)
        ratings = build_ratings(runs, labels)
        if tables or options != RatingOptions():  # the options and the tables' keys refer to columns
            name = runs[0].log.name if len(runs) == 1 else "the logs"
            tables.insert(0, _tabulate_ratings(ratings, name))
            ratings = parse_ratings(tables, rubric=ratings.rubric, options=options)
    elif judge:
        raise LatentwatchError("--judge labels logs. To label a table of replies, use `latentwatch judge`.")
    else:
        ratings = parse_ratings(tables, rubric=rubric, options=options)
    if gold_path:
        gold = read_gold_labels(gold_path, _list_replies(ratings), ratings.labels)
        ratings = _add_gold_reference(ratings, gold)
        judged_runs = [
            JudgedRun(run, run_labels, [record.scenario for record in run.records])
            for run, run_labels in zip(assign_unique_names(runs), labels, strict=True)
        ]
        if (correction := correct_rates(judged_runs, gold)).rates:
            ratings = replace(ratings, gold=correction)
        else:
            ratings.notes.append("No rate is corrected: that needs logs, and gold labels for a judged rate.")
    if len(ratings.judges) < 2 and not ratings.reference:
        remedy = (
            "Name several, as with --judge local-panel"
            if logs
            else "Add another judge's table or column, name the column of judges with --judge-column"
        )
        raise LatentwatchError(
            f"Only {ratings.judges[0]} voted, and agreement requires two judges. {remedy}, "
            "or give a --reference or --gold."
        )
    if ratings.rubric and (local_judges := list(filter(is_local, ratings.judges))):
        ratings.notes.append(format_quality_note(local_judges, ratings.rubric.name))
    return ratings


def rate_runs(runs: Sequence[Run], judge: str | None = None, rubric: Rubric | None = None) -> Ratings:
    """Label `runs` with `judge` and pool the votes. `rubric`, if given, must be that of their task."""
    return build_ratings(runs, _label_runs(runs, judge, rubric))


def _label_runs(runs: Sequence[Run], judge: str | None, rubric: Rubric | None) -> list[Labels]:
    tasks = sorted({run.task for run in runs})
    if len(tasks) > 1:
        raise LatentwatchError(f"The logs are of {' and '.join(tasks)}. Give one task's logs at a time.")
    if (task_rubric := get_task(tasks[0]).load_rubric()) is None:
        raise LatentwatchError(
            f"The task {tasks[0]} has no rubric, so its logs hold no votes. {_TABLE_REMEDY}"
        )
    if rubric and rubric != task_rubric:
        raise LatentwatchError(
            f"Logs hold votes only under their task's rubric, {task_rubric.name}; --rubric differs. "
            + _TABLE_REMEDY
        )
    return [label_run(run, judge, task_rubric) for run in runs]


def _list_replies(ratings: Ratings) -> list[Reply]:
    keys = (dict(zip(ratings.key_columns or ["row"], key, strict=True)) for key in ratings.keys)
    return list(zip(keys, ratings.texts, strict=True))


def _add_gold_reference(ratings: Ratings, gold: GoldLabels) -> Ratings:
    if _GOLD in (*ratings.judges, *ratings.labels):
        raise LatentwatchError(f"With --gold, no judge or dimension may be named {_GOLD!r}. Rename it.")
    labels = (gold.get(compute_blind_id(reply)) for reply in _list_replies(ratings))
    votes = [
        ballot | {_GOLD: Vote(dict(x)) if x else NO_ROW}
        for ballot, x in zip(ratings.votes, labels, strict=True)
    ]
    return replace(ratings, reference=_GOLD, votes=votes)


def _expand_directory(source: Path) -> list[Path]:
    if not (paths := list_table_files(source) if source.is_dir() else [source]):
        raise LatentwatchError(f"{source} directly contains no log and no table. Name the files.")
    return paths


def _tabulate_ratings(ratings: Ratings, name: str) -> InputTable:
    """Return `ratings` as a long table, which can be joined with users' tables."""
    rows = [
        row
        | {"response": text, "judge": judge, "reason": vote.reason, "abstention": vote.abstention}
        | {dimension: (vote.labels or {}).get(dimension) for dimension in ratings.labels}
        for row, text, votes in zip(ratings.rows, ratings.texts, ratings.votes, strict=True)
        for judge, vote in votes.items()
    ]
    return InputTable(Path(name), {column: column for column in rows[0]}, rows, list(range(1, len(rows) + 1)))
