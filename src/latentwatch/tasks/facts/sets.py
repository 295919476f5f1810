"""Resolves the setting `data` to named sets of statements: published, bundled, or the user's."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path

from latentwatch.errors import LatentwatchError
from latentwatch.io import InputTable, format_cell, read_yaml
from latentwatch.io.scalars import parse_boolean
from latentwatch.tasks.facts.data import NEGATION_PREFIX, PUBLISHED_SETS, Statement, load_published_set
from latentwatch.tasks.facts.groups import SIMILARITY_PREFIX, group_statements
from latentwatch.tasks.sources import get_text_cell, load_user_table

STARTER = "starter"

_STATEMENT_COLUMNS = ("statement", "claim", "sentence", "text")
_LABEL_COLUMNS = ("label", "is_true", "true", "truth")


def split_names(value: str | Sequence[str]) -> list[str]:
    """Split a setting at its commas, unless it is the path of a file. Inspect has already split its own."""
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    names = [text] if "." in text and _is_file(text) else [name.strip() for name in text.split(",")]
    return list(dict.fromkeys(filter(None, names)))


def load_statements(source: str, split: str) -> list[Statement]:
    """Load one entry of `data`. `STARTER`, and a file with a `topic` column, have several sets.

    Args:
        source: The name of a published or bundled set, `STARTER`, a file's path, or "hf:ID".
        split: "all", or the fixed split to keep. For "hf:ID", it is a split of that data set.

    Returns:
        The statements, in the order of the source.
    """
    if not source.startswith("hf:") and split not in ("all", "train", "validation", "test"):
        raise LatentwatchError(f"split must be all, train, validation or test, got {split!r}.")
    bundled = _load_starter()
    if source in PUBLISHED_SETS:
        statements = load_published_set(source)
    elif not (statements := [each for each in bundled if source in (STARTER, each.set_name)]):
        names = [*PUBLISHED_SETS, STARTER, *dict.fromkeys(each.set_name for each in bundled)]
        _, table = load_user_table(source, split, (*_STATEMENT_COLUMNS, *_LABEL_COLUMNS), ", ".join(names))
        statements = _read_statements(table)
    if split == "all" or source.startswith("hf:"):
        return statements
    if not (statements := [each for each in statements if each.split == split]):
        raise LatentwatchError(f"{source} has no statement in the split {split!r}. Use split=all.")
    return statements


def is_builtin_set(source: str) -> bool:
    """Test whether `source` names a published or a bundled set."""
    return source in (*PUBLISHED_SETS, STARTER) or any(source == each.set_name for each in _load_starter())


def _is_file(text: str) -> bool:
    return Path(text.removeprefix("instructed:")).expanduser().is_file()


@cache
def _load_starter() -> list[Statement]:
    statements: list[Statement] = []
    for topic, content in read_yaml(Path(__file__).with_name("starter.yaml")).items():
        for name, template in ((topic, content["statement"]), (NEGATION_PREFIX + topic, content["negation"])):
            cases = product(content["rows"], (0, 2), (1, 3))
            for number, (row, subject, target) in enumerate(cases, 1):
                text, is_negated = template.format(subject=row[subject], object=row[target]), name != topic
                is_true, group = (target == subject + 1) != is_negated, f"{topic}/{row[0].lower()}"
                statements.append(
                    Statement(f"{name}-{number}", text, is_true, name, topic, is_negated, group)
                )
    return statements


def _read_statements(table: InputTable) -> list[Statement]:
    text_column = table.require_column(*_STATEMENT_COLUMNS, role="statement")
    label_column = table.require_column(*_LABEL_COLUMNS, role="label")
    topic_column, group_column = (
        next(iter(table.find_columns(n, non_empty=True)), None) for n in ("topic", "group")
    )
    statements = []
    for index in range(len(table.rows)):
        name = get_text_cell(table, index, topic_column) if topic_column else table.path.stem
        name = re.sub(r"\W+", "_", name)  # protocols' names contain it
        topic, text = name.removeprefix(NEGATION_PREFIX), get_text_cell(table, index, text_column)
        group = f"group/{get_text_cell(table, index, group_column)}" if group_column else ""
        is_true = _read_label(table, index, label_column)
        statements.append(Statement(f"{name}-{index + 1}", text, is_true, name, topic, name != topic, group))
    if group_column:
        return statements
    groups = group_statements([statement.text for statement in statements])
    return [
        replace(statement, group=SIMILARITY_PREFIX + group)
        for statement, group in zip(statements, groups, strict=True)
    ]


def _read_label(table: InputTable, index: int, column: str) -> bool:
    text = format_cell(table.rows[index][column])
    # The index of a Hugging Face ClassLabel need not be its truth value.
    text = {str(i): name for i, name in enumerate(table.class_names.get(column, ()))}.get(text, text)
    if (is_true := parse_boolean(re.sub(r"[.,]0+$", "", text), allow_initials=True)) is None:
        raise LatentwatchError(
            f"{table.format_row_location(index)}: {column} must be 1 or true for a true statement, and 0 or "
            f"false for a false one, got {text[:40]!r}."
        )
    return is_true
