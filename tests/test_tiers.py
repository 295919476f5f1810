"""Runs pytest, with this suite's configuration, on sample tests."""

import os
import re
import subprocess
import sys

import pytest

from tests.conftest import REPOSITORY

SAMPLE_TESTS = """
import os
import socket
from contextlib import suppress
from importlib import import_module

import pytest

torch = import_module("torch")  # an import statement would mark the whole file as slow

@pytest.fixture
def server():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server

def test_model():
    torch.nn.Linear(1, 1)

def test_socket(server):
    pass

def test_process():
    with suppress(Exception):
        import_module("subprocess").run(["true"])

@pytest.mark.slow
def test_marked(server):
    torch.nn.Linear(1, 1)

def test_arithmetic():
    assert torch.ones(2).sum() == 2
"""


def run_pytest(directory, source, *arguments, **environment):
    (directory / "test_sample.py").write_text(source)
    process = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "tests.conftest", "-v", *arguments],
        cwd=directory,
        env=os.environ | {"PYTHONPATH": str(REPOSITORY), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"} | environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    return dict(re.findall(r"^test_sample.py::(\w+) ([A-Z]+)", process.stdout, re.MULTILINE)), process


def test_a_fast_test_fails_if_it_builds_a_model_opens_a_socket_or_starts_a_process(tmp_path):
    outcomes, process = run_pytest(tmp_path, SAMPLE_TESTS)
    assert outcomes == {
        "test_model": "FAILED",
        "test_socket": "FAILED",
        "test_process": "FAILED",
        "test_marked": "PASSED",
        "test_arithmetic": "PASSED",
    }
    assert process.returncode == 1
    for operation in ("built a model", "opened a socket", "started a process"):
        assert f"This fast test {operation}. Add @pytest.mark.slow." in process.stdout


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("def test_data(reference_data): pass\ndef test_plain(): pass", {"test_plain": "PASSED"}),
        ("from subprocess import run\ndef test_plain(): pass", {}),
    ],
)
def test_slow_fixtures_and_imports_deselect_a_test(tmp_path, source, expected):
    outcomes, process = run_pytest(tmp_path, source, "-m", "not slow")
    assert outcomes == expected
    assert "1 deselected" in process.stdout


@pytest.mark.parametrize(("ci", "expected"), [("true", "ERROR"), ("", "SKIPPED")])
def test_missing_reference_data_fails_only_in_ci(tmp_path, ci, expected):
    source = "def test_data(reference_data): pass"
    outcomes, _ = run_pytest(tmp_path, source, CI=ci, LATENTWATCH_DATA=str(tmp_path))
    assert outcomes == {"test_data": expected}
