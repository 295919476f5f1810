import pytest

from tests.cli.help_snapshots import COMMANDS, SNAPSHOT_DIRECTORY, render_help


@pytest.mark.parametrize("command", COMMANDS)
def test_help_equals_its_snapshot(command):
    expected = (SNAPSHOT_DIRECTORY / f"{command}.txt").read_text(encoding="utf-8")
    assert render_help(command) == expected, f"If intended, run: python -m tests.cli.help_snapshots {command}"


def test_every_snapshot_has_a_command():
    assert {path.stem for path in SNAPSHOT_DIRECTORY.iterdir()} == set(COMMANDS)
