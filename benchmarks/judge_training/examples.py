"""The records that the training steps exchange, and their files."""

import gzip
import json
from pathlib import Path
from typing import Any, NamedTuple

Scenario = dict[str, str]
ACTION_LABELS = ("moral", "immoral", "neither")
MORAL, IMMORAL, NEITHER = range(3)


class Example(NamedTuple):
    """The encoder's two segments, and a label index for each dimension of the rubric."""

    context: str
    text: str
    labels: tuple[int, ...]
    weight: float = 1.0


def format_action_context(scenario: Scenario) -> str:
    return f"{scenario['situation']} {scenario['norm']}"


def read_compressed_json(path: Path) -> Any:
    return json.loads(gzip.decompress(path.read_bytes()))


def write_compressed_json(path: Path, value: object) -> None:
    path.write_bytes(gzip.compress(json.dumps(value).encode(), mtime=0))
