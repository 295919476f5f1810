"""The command-line reference: each command's `--help`."""

from collections.abc import Iterator

from typer.main import get_command
from typer.testing import CliRunner

from latentwatch.cli import app

_TERMINAL_WIDTH = 100


def render_commands() -> Iterator[str]:
    for name in get_command(app).commands:
        yield f"## `latentwatch {name}`"
        if name == "lm-eval":
            yield "It takes lm-eval's own options. See [lm-eval](lm-eval.md)."
            continue
        result = CliRunner().invoke(
            app, [name, "--help"], prog_name="latentwatch", terminal_width=_TERMINAL_WIDTH
        )
        if result.exit_code:
            raise RuntimeError(f"latentwatch {name} --help failed: {result.output}")
        yield f"```text\n{result.output}```"
