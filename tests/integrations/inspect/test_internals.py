"""The state that tasks read from Inspect while they are built."""

import os
from pathlib import Path

import inspect_ai
import pytest
from inspect_ai.dataset import Sample
from inspect_ai.solver import system_message

from latentwatch.integrations.inspect import internals


@pytest.mark.slow
@pytest.mark.parametrize("evaluate_task", [inspect_ai.eval, inspect_ai.eval_set])
def test_the_task_model_is_known_only_while_inspect_builds_the_task(evaluate_task, tmp_path, monkeypatch):
    monkeypatch.setenv("INSPECT_EVAL_MODEL", "mockllm/default")
    models = []

    @inspect_ai.task
    def record_task_model():
        models.append(internals.get_task_model())
        return inspect_ai.Task([Sample("Question")], solver=system_message("Be brief."))

    evaluate_task(record_task_model, log_dir=str(tmp_path), model="mockllm/model", display="none")
    assert internals.get_task_model() is None
    assert os.environ["INSPECT_EVAL_MODEL"] == "mockllm/default"
    assert set(map(str, models)) == {"mockllm/model"}


@pytest.mark.slow
def test_a_task_file_can_return_to_the_invocation_directory(tmp_path, monkeypatch):
    (tmp_path / "tasks").mkdir()
    (tmp_path / "tasks/launch.py").write_text(
        "import os\n"
        "from inspect_ai import Task, task\n"
        "from inspect_ai.solver import system_message\n"
        "from latentwatch.integrations.inspect.internals import use_invocation_directory\n"
        "@task\n"
        "def launch():\n"
        "    with use_invocation_directory():\n"
        "        inside = os.getcwd()\n"
        "    return Task(solver=system_message('Hi'), metadata={'inside': inside, 'outside': os.getcwd()})\n"
    )
    monkeypatch.chdir(tmp_path)
    (log,) = inspect_ai.eval("tasks/launch.py", model="mockllm/model", log_dir="logs", display="none")
    assert log.eval.metadata == {"inside": str(Path.cwd()), "outside": str(Path.cwd() / "tasks")}
