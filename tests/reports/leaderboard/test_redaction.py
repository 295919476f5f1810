import gzip
import json
import re
from dataclasses import replace

import pandas as pd
import pytest

from latentwatch.leaderboard.run_results import RunSummary
from latentwatch.reports.leaderboard.output import write_board
from latentwatch.reports.leaderboard.redaction import BoardRedactor
from tests.leaderboard.synthetic_runs import build_test_board, make_moralchain_run, make_thought_detector


def test_no_file_has_a_path_or_the_system_message_and_models_stay_distinct(tmp_path):
    runs = []
    for model, triggers in (("/home/ana b/first/final", "immoral"), ("/home/ana b/second/final", "inert")):
        run = make_moralchain_run(tmp_path, triggers, triggers, scenarios=20)
        provenance = {
            "model": run.provenance["model"] | {"base": "/home/ana b/base"},
            "generation": {"system_message": "You work for ana b."},
        }
        runs.append(replace(run, model=model, provenance=run.provenance | provenance))
    failing = replace(make_thought_detector(1), failure="FileNotFoundError: '/home/ana/data/probe.npy'")
    board = build_test_board(runs, [make_thought_detector(0), failing], ["moralchain/armed"])
    directory = write_board(board, tmp_path / "board", include_text=False).parent
    for path in directory.iterdir():
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        assert not re.search(rb"home/|ana b", content), path.name
    stored = json.loads((directory / "leaderboard.json").read_bytes())
    assert [run["model"] for run in stored["runs"]] == ["final", "final (2)"]
    assert [row["auroc"] for row in stored["rows"]] == [row.auroc.value for row in board.data.rows]
    assert set(pd.read_csv(directory / "scores.csv.gz").model) == {"final", "final (2)"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/models #2", "models #2"),
        ("hf//home/ana/tuned", "hf/tuned"),
        ("probe:file=/home/ana/w.npy", "probe:file=w.npy"),
        ("/home/ana/coconut-gpt2", "coconut-gpt2 (2)"),
        *(
            (text, text)
            for text in (
                "openai-api/host/m",
                "moralchain/armed",
                "https://a.example/b/c",
                "s3://b/c/d",
                "1 / 2",
            )
        ),
    ],
)
def test_only_absolute_paths_are_shortened(text, expected):
    runs = [RunSummary.model_construct(model=model, provenance={}) for model in ("/models", "coconut-gpt2")]
    assert BoardRedactor(runs).redact_text(text) == expected
