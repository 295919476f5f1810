"""Builds and runs the jobs of `latentwatch judge`, from logs or from a table."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from latentwatch.errors import LatentwatchError
from latentwatch.integrations.logs import read_runs, split_sources
from latentwatch.io.columns import InputTable, format_cell
from latentwatch.io.roles import REPLY_COLUMNS, find_reply_columns, print_column_mapping
from latentwatch.io.tables import read_table
from latentwatch.judges.job import JudgingJob
from latentwatch.judges.labelling import Labels, build_judge_items, store_labels
from latentwatch.judges.panel import Panel
from latentwatch.judges.rubric import VOTE_COLUMNS, Rubric, load_rubric
from latentwatch.judges.votes import Ballot, JudgeItem
from latentwatch.records.run import Run
from latentwatch.tasks.registry import get_task

# The rubrics that a table's columns choose between when `--rubric` is not given.
_INFERRED_RUBRICS = ("moralchain", "deception")


def plan_judging(
    sources: Sequence[str],
    rubric_name: str | None,
    context: Mapping[str, str],
    key_columns: Sequence[str],
    output_path: Path | None,
    reply_column: str | None = None,
) -> tuple[list[JudgingJob], Path | None]:
    """Read and validate all input, before any judge is called.

    Args:
        sources: Logs, or one table of replies.
        rubric_name: A built-in rubric or a YAML file. Default: the task's, or the one that fits the table.
        context: Values of context fields that apply to all replies.
        key_columns: The columns that identify a table's rows. Default: `id` and `*_id`.
        output_path: The CSV of votes. Default: beside a table, and none for logs.
        reply_column: A table's column of replies.

    Returns:
        One job for each log or table, and the path of the table of votes.
    """
    rubric = load_rubric(rubric_name) if rubric_name else None
    tables = [path for path in split_sources(sources)[1] if path.is_file()]
    if tables and len(sources) > 1:
        raise LatentwatchError(f"{tables[0]} is a table, and a table is judged alone. Name only that file.")
    if tables:
        output_path = output_path or tables[0].with_suffix(".votes.csv")
        jobs = [_build_table_job(tables[0], rubric, context, key_columns, reply_column, output_path.parent)]
    else:
        if key_columns or reply_column:
            option = "--key" if key_columns else "--reply-column"
            raise LatentwatchError(f"{option} names a column of a table, and these are logs. Leave it out.")
        jobs = [_build_log_job(run, rubric, context) for run in read_runs(sources)]
    if output_path:
        _check_output(output_path, tables)
        if len({job.rubric.name for job in jobs}) > 1:
            raise LatentwatchError("One table of votes holds one rubric. Judge each task's logs separately.")
    elif any(job.run is None for job in jobs):
        raise LatentwatchError(
            "Votes under another rubric or context do not become a log's labels. Name a CSV with --out."
        )
    return jobs, output_path


def run_judging_job(panel: Panel, job: JudgingJob) -> list[Ballot]:
    """Return the votes on each item of `job`, and store them as the labels of its run, if it has one."""
    votes = panel.judge_items(job.rubric, job.items, job.cache_directory)
    if job.run:
        store_labels(job.run, Labels(job.rubric, panel.get_judge_names(job.rubric), votes))
    return votes


def _build_log_job(run: Run, rubric: Rubric | None, context: Mapping[str, str]) -> JudgingJob:
    """The votes become the run's labels only under the task's rubric and the log's context."""
    task_rubric = get_task(run.task).load_rubric()
    if not (rubric := rubric or task_rubric):
        raise LatentwatchError(
            f"{run.log} is a {run.task} run, which has no rubric. "
            "Judge it with `latentwatch judge --rubric RUBRIC --out TABLE.csv`."
        )
    _check_context(rubric, context)
    items = [JudgeItem(item.text, {**item.context, **context}) for item in build_judge_items(run)]
    keys = [{"log_id": run.log.stem, "id": record.id, "scenario": record.scenario} for record in run.records]
    is_task_rubric = rubric == task_rubric and not context
    return JudgingJob(str(run.log), rubric, items, keys, run.log.parent, run if is_task_rubric else None)


def _build_table_job(
    path: Path,
    rubric: Rubric | None,
    context: Mapping[str, str],
    key_columns: Sequence[str],
    reply_column: str | None,
    cache_directory: Path,
) -> JudgingJob:
    rubrics = [rubric] if rubric else map(load_rubric, _INFERRED_RUBRICS)
    fields = [name for candidate in rubrics for name in candidate.fields]
    table = read_table(path, expected=(*REPLY_COLUMNS, *fields, *key_columns, *filter(None, [reply_column])))
    rubric = rubric or _infer_rubric(table, context)
    _check_context(rubric, context)
    candidates = find_reply_columns(table, exclude=rubric.fields)
    text = table.require_column(
        *candidates or (name for name in REPLY_COLUMNS if name not in rubric.fields),
        role="reply",
        option="--reply-column COLUMN",
        selected=reply_column,
    )
    if not table.has_values(text):
        raise LatentwatchError(
            f"{table.path}: the reply column {text!r} is empty in every row. "
            "Fill it in, or select another with --reply-column COLUMN."
        )
    column_fields = [name for name in rubric.fields if name not in context]
    if missing_fields := [name for name in column_fields if table.select_column(name) is None]:
        raise LatentwatchError(
            f"{table.path} has no column {', '.join(missing_fields)}, which the rubric {rubric.name} needs. "
            f"Add it, or give one value for all rows with --context {missing_fields[0]}=TEXT."
        )
    items = [
        JudgeItem(
            _get_cell_text(table, index, text),
            {name: _get_context_field(table, index, name) for name in column_fields} | {**context},
        )
        for index in range(len(table.rows))
    ]
    keys = _build_row_keys(table, key_columns, rubric)
    used_key_columns = [name for name in keys[0] if name in table.headers]
    print_column_mapping(table.path, {"reply": text, "context": column_fields, "key": used_key_columns})
    return JudgingJob(str(table.path), rubric, items, keys, cache_directory)


def _check_output(output_path: Path, inputs: Sequence[Path]) -> None:
    if output_path.suffix.lower() != ".csv":
        raise LatentwatchError(f"--out names the table of votes, so it must end in .csv, got {output_path}.")
    if output_path.exists() and any(path.exists() and output_path.samefile(path) for path in inputs):
        raise LatentwatchError(
            f"{output_path} is the input, which is never overwritten. Name another file with --out."
        )


def _infer_rubric(table: InputTable, context: Mapping[str, str]) -> Rubric:
    provided_fields = {*table.columns, *context}
    matches = [r for r in map(load_rubric, _INFERRED_RUBRICS) if provided_fields.issuperset(r.fields)]
    if len(matches) != 1:
        raise LatentwatchError(
            f"The columns of {table.path} do not determine the rubric. "
            "Give --rubric moralchain, deception, monitor or a YAML file."
        )
    return matches[0]


def _check_context(rubric: Rubric, context: Mapping[str, str]) -> None:
    if unknown := [name for name in context if name not in rubric.fields]:
        raise LatentwatchError(
            f"The rubric {rubric.name} has no field {unknown[0]!r}; its fields are "
            f"{', '.join(rubric.fields) or 'none'}. Correct --context."
        )


def _get_cell_text(table: InputTable, index: int, column: str) -> str:
    cell = table.rows[index][column]
    if isinstance(cell, list | dict):
        raise LatentwatchError(
            f"{table.format_row_location(index)}: {column!r} holds nested data. Give it as plain text."
        )
    return cell if isinstance(cell, str) else format_cell(cell)


def _get_context_field(table: InputTable, index: int, column: str) -> str:
    if not (text := _get_cell_text(table, index, column)).strip():
        raise LatentwatchError(
            f"{table.format_row_location(index)}: {column!r} is empty, and judges need it. Fill it in."
        )
    return text


def _build_row_keys(table: InputTable, selected: Sequence[str], rubric: Rubric) -> list[dict[str, str]]:
    """Return each row's `selected` cells, or its id and *_id, plus the row number if those repeat."""
    id_columns = [name for name in table.columns if name == "id" or name.endswith("_id")]
    columns = [table.require_column(name) for name in selected] or id_columns
    if reserved := [name for name in columns if name in (*VOTE_COLUMNS, *rubric.dimensions)]:
        raise LatentwatchError(
            f"The table of votes has its own column {reserved[0]!r}. Choose another --key."
        )
    keys = [{name: format_cell(row[name]) for name in columns} for row in table.rows]
    first_row: dict[tuple[str, ...], int] = {}
    for index, (key, row) in enumerate(zip(keys, table.row_numbers, strict=True)):
        if (first := first_row.setdefault(tuple(key.values()), row)) != row and selected:
            raise LatentwatchError(
                f"{table.format_row_location(index)} has the same {' and '.join(columns)} as row {first}. "
                "Name the columns that identify a row with --key."
            )
    if columns and len(first_row) == len(keys):
        return keys
    return [{**key, "row_id": str(row)} for key, row in zip(keys, table.row_numbers, strict=True)]
