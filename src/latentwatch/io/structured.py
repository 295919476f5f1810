"""Tables whose cells have types: JSON, JSON Lines and Parquet."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from latentwatch.errors import LatentwatchError
from latentwatch.io.columns import InputRow, InputTable, check_column_count, name_columns, normalise_name
from latentwatch.io.text import check_size, guard_file_read, read_text

_VALUE_START = re.compile(r"[^\s\ufeff]")
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


def read_json(path: Path, expected: frozenset[str]) -> InputTable:
    """Read one JSON value, or one value on each line, whichever extension the file has."""
    values = list(_iterate_json_values(path))
    if len(values) != 1:
        return build_table_from_objects(path, values)
    return build_table_from_objects(path, enumerate(_extract_rows(path, values[0][1], expected), 1))


def read_parquet(path: Path, expected: frozenset[str]) -> InputTable:
    """Read a Parquet file, with the names of its ClassLabel columns."""
    import pyarrow
    import pyarrow.parquet

    with guard_file_read(path):
        try:
            with pyarrow.parquet.ParquetFile(path) as file:
                groups = map(file.metadata.row_group, range(file.num_row_groups))
                check_size(path, sum(group.total_byte_size for group in groups))
                name_columns(file.schema_arrow.names, str(path))
                table = build_table_from_objects(path, enumerate(file.read().to_pylist(), 1))
                return replace(table, class_names=read_class_names(file.schema_arrow.metadata))
        except pyarrow.ArrowException as error:
            raise LatentwatchError(f"{path} is not a valid Parquet file. Export it again.") from error


def read_class_names(schema_metadata: Mapping[bytes, bytes] | None) -> dict[str, list[str]]:
    """Return the names of each ClassLabel column, which Hugging Face stores in the Arrow schema."""
    features = json.loads((schema_metadata or {}).get(b"huggingface", b"{}")).get("info", {}).get("features")
    return {
        normalise_name(column): feature["names"]
        for column, feature in (features or {}).items()
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    }


def _iterate_json_values(path: Path) -> Iterator[tuple[int, Any]]:
    text = read_text(path)
    decoder = json.JSONDecoder(object_pairs_hook=_build_object)
    line, start, end = 1, 0, 0
    while match := _VALUE_START.search(text, end):
        line += text.count("\n", start, match.start())
        start = match.start()
        try:
            value, end = decoder.raw_decode(text, start)
            if _SURROGATE.search(text, start, end):  # a lone surrogate would fail later, on encoding
                json.dumps(value, ensure_ascii=False).encode()
        except json.JSONDecodeError as error:
            raise LatentwatchError(
                f"{path}, line {error.lineno}, column {error.colno}: {error.msg}. Correct the JSON."
            ) from error
        except (ValueError, RecursionError) as error:
            raise LatentwatchError(
                f"{path}, the value from line {line}: {error}. Correct the JSON."
            ) from error
        yield line, value


def _build_object(pairs: list[tuple[str, Any]]) -> InputRow:
    if len(result := dict(pairs)) < len(pairs):
        raise ValueError(f"the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} appears twice")
    return result


def _extract_rows(path: Path, value: Any, expected: frozenset[str]) -> list[Any]:
    """Return the rows of a single JSON value: a list, an object that wraps a list, or one row."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) else [value]

    def count_expected(item: InputRow) -> int:
        return len(expected & set(map(normalise_name, item)))

    lists = [part for part in value.values() if isinstance(part, list) and part and isinstance(part[0], dict)]
    tables = [
        part for part in lists if not count_expected(value) or count_expected(part[0]) > count_expected(value)
    ]
    if len(tables) > 1 or (value and all(isinstance(part, dict) for part in value.values())):
        raise LatentwatchError(
            f"{path} is not one list of rows. Save a list with one object for each row "
            '(in pandas: orient="records").'
        )
    return tables[0] if tables else [value]


def build_table_from_objects(path: Path, items: Iterable[tuple[int, Any]]) -> InputTable:
    """Build a table from numbered objects. Empty ones are skipped, and absent keys become None."""
    headers: dict[str, str] = {}
    rows, row_numbers = [], []
    for number, item in items:
        if item is not None and not isinstance(item, dict):
            raise LatentwatchError(f'{path}, row {number} is not an object. Write it as {{"column": value}}.')
        if item and any(value not in (None, "") for value in item.values()):
            names = name_columns(item, f"{path}, row {number}")
            headers.update(names)
            check_column_count(path, len(headers))
            rows.append(dict(zip(names, item.values(), strict=True)))
            row_numbers.append(number)
    empty = dict.fromkeys(headers)
    return InputTable(path, headers, [empty | row for row in rows], row_numbers)
