"""Finds and checks the columns of the judge, the key and the reply's text."""

from collections.abc import Collection, Sequence

from latentwatch.agreement import column_names as names
from latentwatch.agreement.cell_values import MAX_LABELS
from latentwatch.agreement.options import RatingOptions, build_row_error, format_names, format_option
from latentwatch.agreement.ratings import Key
from latentwatch.errors import LatentwatchError
from latentwatch.io import InputTable, find_reply_columns, format_cell

_MAX_ANSWER_LABEL_LENGTH = 20


def find_judge_column(table: InputTable, options: RatingOptions) -> str | None:
    """Return the column that names each row's judge, or None if the file or the headers name the judges."""
    if options.judge_column and (selected := table.select_column(options.judge_column)):
        return selected
    if options.layout == "wide":
        return None
    return table.select_column(
        *(column for column, header in table.headers.items() if names.is_judge_name(header)),
        role="judge's name",
        option="--judge-column COLUMN, or give --layout wide if each holds one judge's labels",
        exclude=[*options.selected_columns, options.reference or ""],
        is_grouping=True,
    )


def read_judge(table: InputTable, index: int, judge_column: str | None, default: str) -> str:
    """Return the judge of the row `index`: its cell in `judge_column`, or `default` without that column."""
    if not (judge := format_cell(table.rows[index][judge_column]) if judge_column else default):
        raise build_row_error(table, index, f": {judge_column!r} is empty. Name the judge.")
    return judge


def find_reply_column(
    table: InputTable, options: RatingOptions, excluded: Collection[str] = ()
) -> str | None:
    """Return the column of the reply's text, if there is one."""
    if options.reply_column and (selected := table.select_column(options.reply_column)):
        return selected
    excluded = [*excluded, *options.labels, options.reference or ""]
    if "answer" in table.headers:  # crowdsourcing tools use this name for the label
        answers = {format_cell(row["answer"]) for row in table.rows}
        is_short = max(map(len, answers)) <= _MAX_ANSWER_LABEL_LENGTH
        excluded += ["answer"] if is_short and len(answers) <= min(MAX_LABELS, len(table.rows) - 1) else []
    return table.select_column(
        *find_reply_columns(table, excluded), role="reply", option="--reply-column COLUMN"
    )


def find_key_columns(
    tables: Sequence[InputTable], options: RatingOptions, excluded: Collection[str] = ()
) -> list[str]:
    """Return `options.key`; else the shared ids, or failing those the reply's text, with the qualifiers.

    Returns:
        The columns, or [] for a single table without ids in which each row holds all of a reply's votes.
    """
    if options.key:
        return list(dict.fromkeys(table.require_column(name) for name in options.key for table in tables))
    first = tables[0]
    excluded = {*excluded, *options.selected_columns}
    if "prolific_pid" in first.headers:  # Prolific has one for each participant
        excluded.add("session_id")
    shared = [c for c in first.columns if c not in excluded and all(c in table.headers for table in tables)]
    ids = [column for column in shared if names.is_id_name(first.headers[column])]
    if not ids and len(tables) == 1 and not find_judge_column(first, options):
        return []
    if not ids:
        reply_column = find_reply_column(first, options, excluded)
        ids = [reply_column] if reply_column and all(reply_column in t.headers for t in tables) else []
    if not ids:
        raise LatentwatchError(
            f"No id column to match the rows by: {first.path} has {first.format_columns()}. Name one "
            "that every table has with --key, or give --layout transposed if each column is a reply."
        )
    return [column for column in shared if column in ids or column in names.QUALIFIER_NAMES]


def check_key_is_minimal(judged_keys: Collection[tuple[Key, str]], key_columns: Sequence[str]) -> None:
    """Refuse a key column that separates judges' votes without which no judge would rate a reply twice.

    Such a column, as `batch_id` is, may describe the vote and not the reply.

    Args:
        judged_keys: The distinct pairs of a key and a judge.
        key_columns: The column of each part of a key.
    """
    reply_count = len({key for key, _ in judged_keys})
    for index, column in enumerate(key_columns if len(key_columns) > 1 else ()):
        shortened = {(key[:index] + key[index + 1 :], judge) for key, judge in judged_keys}
        merged_count = len({key for key, _ in shortened})
        if len(shortened) == len(judged_keys) and merged_count < reply_count:
            others = [other for other in key_columns if other != column]
            unpaired = "No two judges have a row with the same key. " * (reply_count == len(judged_keys))
            raise LatentwatchError(
                f"{unpaired}The column {column!r} could identify the reply ({reply_count:,} replies) or "
                f"describe the vote ({merged_count:,} replies). Give {format_option('--key', key_columns)} "
                f"for the former, or {format_option('--key', others)} for the latter."
            )


def check_no_unnamed_judge_column(
    table: InputTable, key_columns: Sequence[str], unassigned: Sequence[str], reply_column: str | None
) -> None:
    """Refuse a table without a judge column in which another column may name the judge.

    That is a column that distinguishes the rows of a repeated id or text, as `participant_id` can.

    Args:
        table: The table that would be read with a row for each reply.
        key_columns: The key that it would be read with.
        unassigned: The columns that have no role and no labels of the judges.
        reply_column: The column of the reply's text.
    """
    row_count = len(table.rows)
    ids = [column for column, header in table.headers.items() if names.is_id_name(header)]
    columns = dict.fromkeys([*ids, *unassigned, *filter(None, [reply_column])])
    counts = {column: table.count_distinct(column) for column in columns}
    # Nearly unique columns distinguish each other's few repeats by chance.
    items = [column for column in columns if 1 < counts[column] <= 0.75 * row_count]
    suspects = [c for c in items if c != reply_column and not names.is_item_id_name(table.headers[c])]
    qualifiers = [column for column in key_columns if column in names.QUALIFIER_NAMES]
    item_ids = [c for c in ids if 1 < counts[c] < row_count and names.is_item_id_name(table.headers[c])]
    pairs = [
        (suspect, item_columns)
        for suspect in suspects
        for item_columns in ([*item_ids, *qualifiers], *([item] for item in items))
        if item_columns
        and suspect not in item_columns
        and table.count_distinct(*item_columns) <= 0.75 * row_count
        and table.count_distinct(suspect, *item_columns) == row_count
    ]
    if pairs:
        suspect, item_columns = min(pairs, key=lambda pair: counts[pair[0]])
        raise LatentwatchError(
            f"{table.path} has several rows for each {', '.join(item_columns)}. "
            + describe_extra_column([suspect], item_columns, has_judge_column=False)
        )


def suggest_key_options(table: InputTable, key_columns: Sequence[str], judge_column: str | None) -> str:
    """Return the remedy for a repeated vote, which names the columns that distinguish the repeats."""
    columns = [*key_columns, *filter(None, [judge_column])]
    row_count = len(table.rows)
    if key_columns and table.count_distinct(*columns) <= 0.75 * row_count:
        extra = [
            column
            for column in table.columns
            if table.count_distinct(column) < table.count_distinct(column, *columns) == row_count
        ]
        if extra:
            return describe_extra_column(extra, key_columns, has_judge_column=judge_column is not None)
    return "Delete one, or name the columns with --key and --labels."


def describe_extra_column(columns: Sequence[str], key_columns: Sequence[str], has_judge_column: bool) -> str:
    """Name the option for each role that one of `columns` can have beside `key_columns`."""
    column = columns[0] if len(columns) == 1 else "COLUMN"
    as_judge = f"{format_option('--judge-column', [column])} {format_option('--key', key_columns)}"
    return (
        f"They differ in {format_names(columns)}. Give "
        + ("" if has_judge_column else f"{as_judge} if it names the judge, ")
        + f"{format_option('--dimension-column', [column])} if it names the question, or "
        + f"{format_option('--key', [*key_columns, column])} if they are different replies."
    )
