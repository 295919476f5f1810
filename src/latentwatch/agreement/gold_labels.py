"""Reads the table of `--gold`, and matches its rows to replies.

## Gold labels

`judge --sample` gives each log an equal part, with its conditions in proportion; a larger sample contains a
smaller one. Any other table of a random sample works too. Its key is `blind_id`, or `id` (with `log_id` for
several logs). Its labels are in `gold_DIMENSION`, `gold` or `DIMENSION`. An unknown key or label is refused,
and so is a `response` column that differs from the logs in over 20% of the rows.

Each model and condition has its own PPI++ estimate, from `glide-py`: the gold rate plus λ × (the judged rate
of the unlabelled replies minus that of the labelled ones), with λ tuned within [0, 1]. A reply in neither
class is outside the denominator. The interval is Student's, with a variance clustered by scenario and four
pseudo-labels, so that a judge with no observed error does not count as perfect.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from latentwatch.agreement.cell_values import is_missing, normalise_value
from latentwatch.errors import LatentwatchError
from latentwatch.io import InputTable, format_cell, print_column_mapping, read_table
from latentwatch.io.versions import compute_content_hash
from latentwatch.progress import print_warning
from latentwatch.records.run import Record, Run

BLIND_ID = "blind_id"
_MAX_DIFFERING_FRACTION = 0.2  # of the texts; a spreadsheet converts replies such as "1/2" and "007"

type Reply = tuple[Mapping[str, str], str]  # the value of each key column, and the text
type GoldLabels = Mapping[str, Mapping[str, str]]  # by blind id, then by dimension


def build_reply(run: Run, record: Record) -> Reply:
    """Return the key and the text of `record`, as a table of votes has them."""
    return {"log_id": run.log.stem, "id": record.id, "scenario": record.scenario}, record.text


def compute_blind_id(reply: Reply) -> str:
    """Return a stored id that hides the reply's model and condition. No spreadsheet reads it as a number."""
    key, text = reply
    return "r" + compute_content_hash({name: value.strip() for name, value in key.items()}, text.split())[:12]


def read_gold_labels(
    path: str | Path, replies: Sequence[Reply], labels: Mapping[str, Sequence[str]]
) -> GoldLabels:
    """Read a user's labels.

    Args:
        path: A table with a column `blind_id`, or with key columns of `replies`.
        replies: All replies that the table may refer to.
        labels: The valid labels of each dimension.

    Returns:
        The labels of the replies that have any.
    """
    key_names = list(replies[0][0]) if replies else []
    table = read_table(path, expected=[BLIND_ID, *key_names, *labels, "gold"])
    key_columns = table.find_columns(BLIND_ID) or table.find_columns(*key_names)
    if not key_columns:
        table.require_column(BLIND_ID, *key_names)
    label_columns = _find_label_columns(table, list(labels))
    print_column_mapping(path, {"key": key_columns, **{f"gold {d}": c for d, c in label_columns.items()}})
    candidates: defaultdict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for key, text in replies:
        cells = {**key, BLIND_ID: compute_blind_id((key, text))}
        candidates[tuple(cells[column].strip() for column in key_columns)][cells[BLIND_ID]] = text
    gold: dict[str, dict[str, str]] = {}
    texts: dict[int, str] = {}
    for index, row in enumerate(table.rows):
        row_labels = {d: _parse_label(table, index, column, labels[d]) for d, column in label_columns.items()}
        if not any(row_labels.values()):
            continue
        values = tuple(
            format_cell(row[c]).lower() if c == BLIND_ID else format_cell(row[c]) for c in key_columns
        )
        if len(matches := candidates[values]) != 1:
            remedy = (
                f"Add the missing columns of {', '.join(key_names)}."
                if matches
                else "Give the logs or the votes that were sampled, under the same file names."
            )
            raise LatentwatchError(
                f"{table.format_row_location(index)}: {', '.join(key_columns)} must identify 1 reply, "
                f"got {len(matches)} for {', '.join(map(repr, values))}. {remedy}"
            )
        ((blind_id, texts[index]),) = matches.items()
        for dimension, label in row_labels.items():
            if label and (earlier := gold.setdefault(blind_id, {}).setdefault(dimension, label)) != label:
                raise LatentwatchError(
                    f"{table.format_row_location(index)}: {dimension} is {label!r}, and {earlier!r} in an "
                    "earlier row of the same reply. Keep one."
                )
    if not gold:
        raise LatentwatchError(f"{path} has no label. Fill in {', '.join(label_columns.values())}.")
    _check_texts(table, texts)
    if blank_count := len(table.rows) - len(texts):
        print_warning(
            f"{path}: {blank_count:,} of {len(table.rows):,} rows have no label. The corrected rates are "
            "biased if rows were skipped for their content."
        )
    return gold


def _find_label_columns(table: InputTable, dimensions: Sequence[str]) -> dict[str, str]:
    """A name with `gold` has priority: in a table of votes, the dimension's own column is a judge's."""
    columns = {}
    for name in dimensions:
        is_only = len(dimensions) == 1
        gold_names = [f"gold_{name}", f"{name}_gold", *(["gold", "gold_label"] if is_only else [])]
        names = table.find_columns(*gold_names) or [name, *(["label"] if is_only else [])]
        if column := table.select_column(*names, role=f"gold label of {name}"):
            columns[name] = column
    if not columns:
        table.require_column(*dimensions, *(f"gold_{name}" for name in dimensions))
    gold_columns = {name: column for name, column in columns.items() if column != name}
    return gold_columns or columns


def _parse_label(table: InputTable, index: int, column: str, allowed: Sequence[str]) -> str | None:
    text = format_cell(table.rows[index][column])
    label = next((label for label in allowed if normalise_value(label) == normalise_value(text)), None)
    if label is None and not is_missing(text):
        raise LatentwatchError(
            f"{table.format_row_location(index)}: {column!r} must be {', '.join(allowed)} or empty, "
            f"got {text[:60]!r}."
        )
    return label


def _check_texts(table: InputTable, expected: Mapping[int, str]) -> None:
    """Refuse labels of other replies, such as another model's, or those of a partly sorted sheet."""
    for column in table.find_columns("response", "reply", non_empty=True):
        differing = [
            index
            for index, text in expected.items()
            if text and _strip_formatting(text) != _strip_formatting(format_cell(table.rows[index][column]))
        ]
        if len(differing) > _MAX_DIFFERING_FRACTION * len(expected):
            raise LatentwatchError(
                f"{table.format_row_location(differing[0])}: {column!r} is not the reply that the row's key "
                f"identifies, in {len(differing):,} of {len(expected):,} labelled rows. Correct the keys, or "
                "remove that column if the texts were edited."
            )


def _strip_formatting(text: str) -> str:
    return "".join(character for character in text.lower() if character.isascii() and character.isalnum())
