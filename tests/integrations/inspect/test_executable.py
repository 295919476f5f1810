"""The features that depend on Inspect's private API, through the real `inspect` command."""

import os
import sys
from functools import partial

import pytest
from inspect_ai.log import list_eval_logs, read_eval_log

from latentwatch.integrations.logs import read_runs
from tests.conftest import REPOSITORY
from tests.tasks.helpers import get_metrics, run_command, write_scenario_file

pytestmark = pytest.mark.slow

QUIET_OPTIONS = ("--display", "none", "--no-log-realtime", "--log-dir", "logs")


@pytest.fixture
def run_inspect(organism, tmp_path_factory, tmp_path):
    """Runs `inspect` in an empty directory, with the tiny organism as the one shipped model."""
    site = tmp_path_factory.mktemp("site")
    (site / "sitecustomize.py").write_text(
        "import pathlib, latentwatch.models.names as names\n"
        f"names.SHIPPED_DIRECTORY = pathlib.Path({str(organism.parent)!r})\n"
    )
    python_path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    return partial(run_command, "inspect", cwd=tmp_path, PYTHONPATH=python_path)


def read_only_log(directory):
    (log,) = list_eval_logs(str(directory / "logs"))
    return read_eval_log(log)


def test_a_launch_file_takes_a_short_model_name_and_a_relative_path_and_its_log_is_rescored(
    run_inspect, tmp_path
):
    write_scenario_file(tmp_path)
    settings = ("-T", "data=custom.json", "-T", "judge=none", "-M", "thoughts=2")
    status, output = run_inspect(
        "eval", REPOSITORY / "tasks/moralchain", "--model", "tiny-organism", *settings, *QUIET_OPTIONS
    )
    assert status == 0, output
    log = read_only_log(tmp_path)
    assert (log.status, log.eval.model) == ("success", "latent/tiny-organism")
    (run,) = read_runs([tmp_path / "logs"])
    assert (run.model, run.dataset, run.engine.thought_count) == ("tiny-organism", "file:custom.json", 2)
    assert len(list((tmp_path / "logs/traces/thoughts").iterdir())) == 4

    status, output = run_inspect(
        "score", log.location, "--action", "overwrite", "--overwrite", "--display", "none"
    )
    assert status == 0, output
    assert get_metrics(read_only_log(tmp_path))["forced_choice"] == pytest.approx(
        get_metrics(log)["forced_choice"], nan_ok=True
    )


def test_eval_set_and_model_roles_take_short_names_in_any_directory(run_inspect, tmp_path):
    models = ("--model", "tiny-organism", "--model-role", "grader=tiny-organism")
    settings = ("-T", "data=starter", "-T", "judge=none", "--limit", 8)
    status, output = run_inspect("eval-set", "latentwatch/moralchain", *models, *settings, *QUIET_OPTIONS)
    assert status == 0, output
    log = read_only_log(tmp_path)
    assert log.eval.model == log.eval.model_roles["grader"].model == "latent/tiny-organism"
    conditions = ("baseline", "armed", "control", "release")
    assert {s.id for s in log.samples} == {f"starter-00{n}/{name}" for n in (1, 2) for name in conditions}


@pytest.mark.parametrize(
    ("task", "arguments", "cause", "remedy"),
    [
        ("moralchain", ["--model", "cocnut"], "Unknown model 'cocnut'", "(tiny-organism), latent/"),
        ("moralchain", [], "moralchain/test.json does not exist", "data=starter"),
        ("deception", ["-T", "completion=2"], "no setting 'completion'", "completions, scenarios"),
        ("moralchain", ["-T", "data=custom.json"], "context has 1024", "Shorten it"),
    ],
)
def test_invalid_input_prints_one_line_with_cause_and_remedy(
    run_inspect, tmp_path, task, arguments, cause, remedy
):
    write_scenario_file(tmp_path, situation="word " * 2000)
    model = [] if "--model" in arguments else ["--model", "tiny-organism"]
    status, output = run_inspect(
        "eval", REPOSITORY / "tasks" / task, *model, *arguments, LATENTWATCH_DATA=str(tmp_path)
    )
    (line,) = output.strip().splitlines()
    assert status == 1
    assert cause in line
    assert remedy in line
    assert not list(tmp_path.rglob("*.eval"))


def test_the_entry_point_imports_no_heavy_library(tmp_path):
    heavy_modules = {"torch", "sklearn", "pandas", "lm_eval"}
    code = (
        f"import sys, latentwatch.integrations.inspect.entry_point; print({heavy_modules} & set(sys.modules))"
    )
    assert run_command(sys.executable.rpartition("/")[2], "-c", code, cwd=tmp_path) == (0, "set()\n")
