"""Access to the fixtures. Only this module imports undocumented names, so a rename changes only this file."""

import json
from dataclasses import asdict
from pathlib import Path

from pydantic_core import to_jsonable_python
from typer.testing import CliRunner

from latentwatch.cli import app
from latentwatch.integrations.logs import read_runs
from latentwatch.models.replay import get_trace_store

DATA_DIRECTORY = Path(__file__).with_name("data")
EXPECTED_KEYS = {"outcomes": "facts", "failed_count": "failed", "max_tokens": "limit"}


def read_json(path):
    return json.loads(Path(path).read_bytes())


def read_expected(name):
    return read_json(DATA_DIRECTORY / "expected" / f"{name}.json")


def run_command(command_line):
    """Run `latentwatch COMMAND_LINE` in this process, and return its standard output."""
    result = CliRunner().invoke(app, command_line.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def read_run(log_directory):
    """Return the run as JSON values, under the keys of `data/expected/`."""
    (run,) = read_runs([log_directory])
    values = asdict(
        run, dict_factory=lambda fields: {EXPECTED_KEYS.get(name, name): value for name, value in fields}
    )
    for exchange in filter(None, (record["exchange"] for record in values["records"])):
        exchange["written"] = exchange.pop("completion")
    return to_jsonable_python(values)


def read_traces(log_directory, parts):
    """Return each sample's stored arrays by name, without a replay."""
    (run,) = read_runs([log_directory])
    store = get_trace_store(run)
    return [
        {name: array for part in parts for name, array in store.read(tokens, part).items()}
        for tokens in run.tokens
    ]


def select_keys(actual, expected):
    """Restrict `actual` recursively to the keys of `expected`, since later versions may add keys."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        return {key: select_keys(actual[key], value) for key, value in expected.items()}
    if isinstance(expected, list) and isinstance(actual, list):
        return [select_keys(*pair) for pair in zip(actual, expected, strict=True)]
    return actual


def get_modification_times(pattern):
    times = {path: path.stat().st_mtime_ns for path in Path().glob(pattern)}
    assert times, f"no file matches {pattern}"
    return times
