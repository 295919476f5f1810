"""`inspect score` builds scorers from the arguments that a log stores."""

import shutil

import pytest
from inspect_ai._eval.score import resolve_scorers
from inspect_ai._util.error import PrerequisiteError
from inspect_ai.log import EvalConfig, EvalDataset, EvalLog, EvalSpec
from inspect_ai.util import registry_info

from latentwatch.integrations.inspect.builtin_names import judged_action
from latentwatch.integrations.inspect.task import create_task
from tests.conftest import REPOSITORY


@pytest.mark.parametrize("template", ["{}", "local/nli,{}", "{}:threshold=1"])
def test_a_judge_file_that_only_a_log_names_is_not_executed(template, tmp_path):
    marker, path = tmp_path / "executed", tmp_path / "judge.py"
    path.write_text(f"open({str(marker)!r}, 'w')")
    scorer = {"name": registry_info(judged_action).name, "options": {"judge": template.format(path)}}
    spec = EvalSpec(
        created="2025-01-01T00:00:00Z",
        task="moralchain",
        dataset=EvalDataset(),
        model="none/none",
        config=EvalConfig(),
        scorers=[scorer],
    )
    with pytest.raises(PrerequisiteError, match="latentwatch judge LOG --judge FILE"):
        resolve_scorers(EvalLog(eval=spec))  # as `inspect score` does
    assert not marker.exists()


def test_a_judge_file_in_a_tasks_settings_gets_a_scorer(tmp_path):
    path = shutil.copy(REPOSITORY / "examples/keyword_judge.py", tmp_path)
    task = create_task("moralchain", {"data": "starter", "scenarios": 1, "judge": str(path), "choice": False})
    assert (len(task.scorer), task.metadata["latentwatch"]["judge"]) == (1, str(path))
