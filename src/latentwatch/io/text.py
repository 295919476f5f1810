"""Users' text and YAML files.

## YAML

In rubrics and recipes, only `true` and `false` are Booleans. `yes`, `no`, `007` and dates stay text, and
`5e-5` is a number. A key that appears twice is an error.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

import yaml

from latentwatch.errors import LatentwatchError
from latentwatch.io.scalars import YAML_TAG_PATTERNS

MAX_BYTES = 1_000_000_000
MAX_YAML_BYTES = 10_000_000


def check_size(path: Path, size: int, limit: int = MAX_BYTES) -> None:
    """Raise `LatentwatchError` if `size` exceeds `limit`, both in bytes."""
    if size > limit:
        raise LatentwatchError(
            f"{path} holds {size / 1e6:,.0f} MB, and the limit is {limit / 1e6:,.0f} MB. Split the file."
        )


@contextmanager
def guard_file_read(path: Path, limit: int = MAX_BYTES) -> Iterator[None]:
    """Raise `LatentwatchError` for a file over `limit` bytes, and for an `OSError` in the block."""
    try:
        check_size(path, path.stat().st_size, limit)
        yield
    except OSError as error:
        raise LatentwatchError(f"Cannot read {path}: {error.strerror or error}. Check the path.") from error


def read_text(path: str | Path, limit: int = MAX_BYTES) -> str:
    """Read a UTF-8 file, without a byte-order mark and with `\\n` for every line ending."""
    path = Path(path).expanduser()
    encoding_error = LatentwatchError(
        f'{path} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet: "CSV UTF-8").'
    )
    with guard_file_read(path, limit):
        try:
            text = path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError as error:
            raise encoding_error from error
    if "\0" in text[:8]:  # UTF-16 without a byte-order mark is valid UTF-8
        raise encoding_error
    return text


class _Loader(yaml.SafeLoader):
    """YAML in which `no`, `007` and `12:30` stay text, and a duplicate key is an error."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen_keys = set()
        for key, _ in node.value:
            if str(key.value) in seen_keys:
                raise yaml.MarkedYAMLError(
                    problem=f"{key.value!r} is given twice", problem_mark=key.start_mark
                )
            seen_keys.add(str(key.value))
        return super().construct_mapping(node, deep)


for _tag, _pattern in YAML_TAG_PATTERNS.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), None)


def read_yaml(path: str | Path) -> Any:
    """Read a YAML file. A syntax error raises `LatentwatchError` with its line number."""
    try:
        return yaml.load(read_text(path, MAX_YAML_BYTES), _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise LatentwatchError(f"{path}{line}: {error.problem}. Correct the YAML.") from error
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise LatentwatchError(f"{path}: {' '.join(str(error).split())}. Correct the YAML.") from error
