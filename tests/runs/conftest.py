from dataclasses import dataclass
from pathlib import Path

import pytest

from tests import tiny
from tests.judges.loopback import Loopback
from tests.runs.commands import CommandResult, run_successfully
from tests.runs.results import build_run_command


@dataclass(frozen=True)
class UninterruptedRun:
    output_directory: Path
    result: CommandResult


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return tiny.save_model(tmp_path_factory.mktemp("model") / "tiny")


def _set_server_environment(server, monkeypatch, home):
    for name, value in (server.environment | {"XDG_DATA_HOME": home, "INSPECT_CACHE_DIR": home}).items():
        monkeypatch.setenv(name, str(value))


@pytest.fixture
def judge_server(monkeypatch, tmp_path_factory):
    with Loopback() as server:
        _set_server_environment(server, monkeypatch, tmp_path_factory.mktemp("home"))
        yield server


@pytest.fixture(scope="session")
def uninterrupted_run(model, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("uninterrupted")
    with Loopback() as server, pytest.MonkeyPatch.context() as monkeypatch:
        _set_server_environment(server, monkeypatch, tmp_path_factory.mktemp("home"))
        return UninterruptedRun(
            output_directory, run_successfully(*build_run_command(model, output_directory))
        )
