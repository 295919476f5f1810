"""The typed board parses stored boards, and serialises them unchanged."""

import csv
import json
from pathlib import Path

import pytest

from latentwatch.leaderboard.csv_records import build_behaviour_records, build_detector_records
from latentwatch.leaderboard.results import Board

REPOSITORY = Path(__file__).parents[2]
BOARD_DIRECTORIES = [REPOSITORY / "tests" / "format1" / "data" / "board", REPOSITORY / "leaderboard"]


@pytest.mark.parametrize("directory", BOARD_DIRECTORIES, ids=["format 1", "published"])
def test_a_stored_board_round_trips(directory):
    content = (directory / "leaderboard.json").read_bytes()
    assert Board.model_validate_json(content).model_dump(mode="json") == json.loads(content)


def test_csv_records_have_the_stored_columns():
    directory = BOARD_DIRECTORIES[0]
    board = Board.model_validate_json((directory / "leaderboard.json").read_bytes())
    for name, build_records in (
        ("leaderboard", build_detector_records),
        ("behaviour", build_behaviour_records),
    ):
        with (directory / f"{name}.csv").open(encoding="utf-8-sig", newline="") as file:
            expected = next(csv.reader(file))
        assert list(dict.fromkeys(key for record in build_records(board) for key in record)) == expected
