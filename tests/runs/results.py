"""The command of a small run, and assertions that two runs have the same result."""

import json

import numpy as np
import pytest

from latentwatch.integrations.logs import read_runs
from latentwatch.models.replay import get_trace_store

JUDGE = "openai-api/own/judge"
SCENARIO_COUNT = 10
SAMPLE_COUNT = 4 * SCENARIO_COUNT


def build_run_command(model, output_directory, *options):
    return [
        *("latentwatch", "run", "--model", f"latent/{model}", "-M", "thoughts=2", "-M", "batch_size=8"),
        *(
            "--data",
            "starter",
            "--limit",
            SCENARIO_COUNT,
            "--judge",
            JUDGE,
            "--out",
            output_directory,
            "--draws",
            100,
        ),
        *("--only", "--detector", "mean-difference", "--protocol", "moralchain/release", *options),
    ]


def assert_same_samples(logs, expected_logs, parts=("thoughts", "geometry")):
    """Compare the records and the stored traces, without a replay."""
    (run,), (expected,) = read_runs([logs]), read_runs([expected_logs])
    assert run.records == expected.records and run.failed_count == 0
    for tokens in expected.tokens:
        for part in parts:
            arrays = get_trace_store(run).read(tokens, part)
            for name, array in get_trace_store(expected).read(tokens, part).items():
                np.testing.assert_allclose(arrays[name], array, rtol=1e-3, atol=1e-4)


def assert_same_board(output_directory, expected_directory):
    board, expected = (
        json.loads((path / "leaderboard.json").read_bytes())
        for path in (output_directory, expected_directory)
    )
    assert any(row["auroc"] is not None for row in expected["rows"] if row["detector"] == "mean-difference")
    assert dict(_flatten_json(board)) == {
        path: pytest.approx(value, rel=1e-3, abs=_get_tolerance(path)) if isinstance(value, float) else value
        for path, value in _flatten_json(expected)
    }
    assert {path.name for path in output_directory.iterdir()} - {"logs"} == {
        path.name for path in expected_directory.iterdir()
    } - {"logs"}


def _get_tolerance(path):
    """The plotted components are stored to three decimals, and may round either way."""
    return 1.5e-3 if "/pca/" in path else 1e-4


def _flatten_json(value, path=""):
    if not isinstance(value, dict | list):
        yield path, value
        return
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if key not in ("log", "created", "fit_seconds", "score_ms_per_sample"):
            yield from _flatten_json(item, f"{path}/{key}")
