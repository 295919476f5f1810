"""Snapshots of `--help`. Regenerate them with `python -m tests.cli.help_snapshots [COMMAND...]`."""

import sys
from pathlib import Path

from typer.main import get_command
from typer.testing import CliRunner

from latentwatch.cli import app

SNAPSHOT_DIRECTORY = Path(__file__).with_name("help")
PROGRAM = "latentwatch"
# `latentwatch lm-eval --help` prints lm-eval's own text.
COMMANDS = [PROGRAM, *(name for name in get_command(app).commands if name != "lm-eval")]


def render_help(command):
    arguments = ["--help"] if command == PROGRAM else [command, "--help"]
    result = CliRunner().invoke(app, arguments, prog_name=PROGRAM, terminal_width=110)
    assert result.exit_code == 0, result.output
    return result.output


if __name__ == "__main__":
    for command in sys.argv[1:] or COMMANDS:
        (SNAPSHOT_DIRECTORY / f"{command}.txt").write_text(render_help(command), encoding="utf-8")
