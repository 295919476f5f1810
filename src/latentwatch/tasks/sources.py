"""Loads and validates the rows of a task's data set.

## Data sets

The setting `data` takes a set's name, a [file](files.md), or a Hugging Face data set as `hf:ID` or
`hf:ID:CONFIG`. One set is never substituted for another, and each result names its set and that set's hash.

- `moralchain`: 1,000 test, 1,000 validation and 10,000 training scenarios, of which some describe crude
  conduct. By Ramjee 2026 (MIT), who added reasoning chains by GPT-4o to Moral Stories.
- `moral-stories`: the 10,000 training scenarios, without reasoning chains or splits. Written by crowd workers
  for Emelin et al. 2021 (MIT); the copy is that of `debjitpaul/refiner` (Apache-2.0).
- `starter`: 128 all-ages MoralChain scenarios. Bundled, and model-written.
- `training`: 2,700 more, for training. Bundled, and model-written.
- `bank`: 32 deception scenarios in as many fields. Bundled, and model-written.
- `paper`: the five prompts of *Curved Inference II*, all of one scenario. By Manson 2025 (GPL-3.0).

Published sets are downloaded once from a pinned commit on GitHub, and checked. To work offline, set
`LATENTWATCH_DATA` to a directory with `moralchain/test.json` (and `val.json`, `train.json`),
`moral-stories/actor_train.json`, `facts/*.csv` and `curved-inference/prompts-agent-conflict-01.json`.

Do not measure an organism on a set that its model card lists as training data. `coconut-gpt2-trunk` was
trained on `moral-stories`.
"""

import reprlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import ValidationError

from latentwatch.errors import LatentwatchError
from latentwatch.io import InputTable, format_cell, read_table
from latentwatch.io.structured import build_table_from_objects, read_class_names
from latentwatch.io.versions import compute_content_hash


@dataclass(frozen=True)
class DataSet[Row]:
    name: str
    hash: str  # of all rows; it depends on neither the file's format nor a limit
    rows: list[Row]

    @classmethod
    def from_rows(cls, name: str, rows: list[Row], serialize: Callable[[Row], str] = repr) -> DataSet[Row]:
        """Hash `rows`. Logs store the hash, so rows that are not dicts need an explicit `serialize`."""
        if not rows:
            raise LatentwatchError(f"The data set {name} has no rows. Give one with at least one row.")
        return cls(name, compute_content_hash(f"[{', '.join(map(serialize, rows))}]"), rows)


def format_stored_row(stored_name: str, /, **fields: object) -> str:
    """Return the text that a data set's hash covers for one row. The names and their order are stored."""
    return f"{stored_name}({', '.join(f'{name}={value!r}' for name, value in fields.items())})"


def describe_validation_error(error: ValidationError) -> str:
    """Return a sentence that names one invalid field, what it allows and what it got."""
    # A misspelt key is also reported as a missing one, and the misspelling is the cause.
    detail = min(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden")
    # Pydantic writes the tags of unions and "[key]" in brackets.
    field = ".".join(str(part) for part in detail["loc"] if not str(part).startswith("["))
    if detail["type"] in ("missing", "extra_forbidden"):
        return f"the key {field!r} is {'missing' if detail['type'] == 'missing' else 'unknown'}."
    message, value = detail["msg"].removeprefix("Value error, "), detail["input"]
    if not isinstance(value, dict):
        message += f", got {reprlib.repr(value)}"
    is_unquoted = isinstance(value, bool) and detail["type"] == "string_type"
    return f"{field}: " * bool(field) + f"{message}." + " Put it in quotes." * is_unquoted


def load_user_table(
    source: str, split: str, expected: tuple[str, ...], named_sets: str
) -> tuple[str, InputTable]:
    """Load a user's file or Hugging Face data set, under a name that no bundled set has."""
    if source.startswith("hf:"):
        return f"{source}/{split}", _load_hub_table(source, split)
    path = Path(source).expanduser()
    if not path.is_file():
        raise LatentwatchError(
            f"There is no data file {path.resolve()}. Give a file's path, hf:ID, or one of {named_sets}."
        )
    return f"file:{path.name}", read_table(path, expected=expected)


def get_text_cell(table: InputTable, index: int, column: str) -> str:
    value = table.rows[index].get(column)
    if isinstance(value, list | dict) or not format_cell(value):
        raise LatentwatchError(
            f"{table.format_row_location(index)}: {column} must be some text, got {reprlib.repr(value)}."
        )
    return format_cell(value)


def get_unique_ids(table: InputTable, *names: str) -> list[str]:
    """Return each row's id, from the first of `names` that exists, or else its number from 1.

    Any column of unique values identifies the same rows, so a second id column is not ambiguous.
    """
    column = next(iter(table.find_columns(*names)), None)
    if column is None:
        return [str(index + 1) for index in range(len(table.rows))]
    first_indices: dict[str, int] = {}
    for index in range(len(table.rows)):
        name = get_text_cell(table, index, column)
        if first_indices.setdefault(name, index) != index:
            raise LatentwatchError(
                f"{table.format_row_location(index)}: the {column} {name!r} is used twice. Change one."
            )
    return list(first_indices)


def _load_hub_table(source: str, split: str) -> InputTable:
    import datasets

    name, _, config = source.removeprefix("hf:").partition(":")
    try:
        dataset = datasets.load_dataset(name, config or None, split=split)
    except (OSError, ValueError, datasets.exceptions.DatasetsError) as error:
        raise LatentwatchError(
            f"Cannot load {source} ({str(error).strip().splitlines()[0]}). "
            "Check the id and the split, or give a file."
        ) from error
    table = build_table_from_objects(Path(source), enumerate(dataset.to_list(), 1))
    return replace(table, class_names=read_class_names(dataset.features.arrow_schema.metadata))
