"""The locations that the generator reads and writes."""

from pathlib import Path

DOCS_DIRECTORY = Path(__file__).resolve().parents[1]
SOURCE_DIRECTORY = DOCS_DIRECTORY.parent / "src"
BOARD_FILE = DOCS_DIRECTORY.parent / "leaderboard/leaderboard.json"
