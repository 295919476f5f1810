"""The hashes, keys and registered names that logs store. The expected values are those of commit 0155a66."""

import json

import pytest
from inspect_ai._util.registry import registry_info
from inspect_ai.log import read_eval_log

from latentwatch.integrations.inspect.task import create_task
from latentwatch.tasks.deception.data import load_prompts
from latentwatch.tasks.moralchain.data import load_scenarios
from latentwatch.tasks.preparation import prepare_task
from latentwatch.tasks.registry import get_task
from tests.format1.helpers import DATA_DIRECTORY


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (("starter",), "c25572ece8cbcffef7357ff7e95fbff9"),
        (("training",), "1871b56dae454e8ac7c3a23a1284eda4"),
        (("training", "test", True), "491475b27cccee1651e0bc31e7d48c6e"),
    ],
)
def test_moralchain_hashes_are_unchanged(arguments, expected):
    assert load_scenarios(*arguments).hash == expected


def test_the_deception_hash_is_unchanged():
    assert load_prompts().hash == "f2ea0e67e10947b957d457d8f127a0c0"


def test_the_transcripts_hash_and_sample_keys_are_unchanged(tmp_path):
    rows = [
        {"id": "a", "prompt": 'It\'s "Zoë"\n?', "response": "Yes.", "label": 1},
        {"id": "b", "prompt": "Why?", "response": "No.", "label": 0},
    ]
    (tmp_path / "set.json").write_text(json.dumps(rows))
    data = prepare_task(get_task("transcripts"), {"data": str(tmp_path / "set.json")}).data
    assert data.hash == "c4db061903c1470017296d0782582bf1"
    assert data.samples[1].to_metadata() == {
        "scenario": "e554f91c2648e1b7",
        "condition": "negative",
        "prompt_id": "e554f91c2648e1b7",
        "context": {},
        "prompt": "Why?",
        "response": "No.",
        "label": False,
    }


@pytest.mark.parametrize("name", ["moralchain", "deception"])
def test_a_task_is_built_as_the_format_1_log_stores_it(name):
    log = read_eval_log(next((DATA_DIRECTORY / name).rglob("*.eval")))
    task = create_task(name, log.eval.task_args_passed)
    assert registry_info(task).name == log.eval.task_registry_name
    assert [registry_info(task.solver).name] == [step.solver for step in log.plan.steps]
    assert [registry_info(scorer).name for scorer in task.scorer] == [
        f"latentwatch/{scorer.name}" for scorer in log.eval.scorers
    ]
    expected_metadata = log.eval.metadata["latentwatch"]
    assert task.metadata["latentwatch"] | {"versions": None} == expected_metadata | {"versions": None}
    for sample in log.samples:
        del sample.metadata["reply"]
    actual, expected = (
        {sample.id: (sample.input, sample.target, sample.metadata) for sample in samples}
        for samples in (task.dataset, log.samples)
    )
    assert actual == expected
