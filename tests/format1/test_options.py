import pytest
from typer.main import get_command

from latentwatch.cli import app
from tests.format1.helpers import read_expected


@pytest.mark.parametrize(("command", "expected_flags"), read_expected("options").items())
def test_every_command_and_flag_still_exists(command, expected_flags):
    parameters = get_command(app).commands[command].params
    flags = {flag for parameter in parameters for flag in parameter.opts + parameter.secondary_opts}
    assert flags >= set(expected_flags)
