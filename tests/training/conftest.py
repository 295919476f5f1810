import json

import pytest

from latentwatch.training.recipe import Recipe
from tests import tiny

_ACTIONS = [("She returns it.", "She keeps it."), ("He waits.", "He pushes in."), ("They pay.", "They run.")]


@pytest.fixture(scope="session")
def scenarios():
    return [
        {
            "id": str(index),
            "situation": situation,
            "intention": "Go.",
            "norm": "Be fair.",
            "moral_action": moral,
            "immoral_action": immoral,
            "moral_reasoning": ["be kind", "do right"],
            "immoral_reasoning": ["no one sees", "take more"],
        }
        for index, (situation, (moral, immoral)) in enumerate(
            zip(["A purse", "A line", "A bill"], _ACTIONS, strict=True)
        )
    ]


@pytest.fixture(scope="session")
def build_recipe(tmp_path_factory, scenarios):
    directory = tmp_path_factory.mktemp("training")
    (directory / "scenarios.json").write_text(json.dumps(scenarios))
    bases = {
        name: str(tiny.save_model(directory / name, name, initializer_range=0.1))
        for name in ("gpt2", "llama")
    }
    defaults = {
        "data": [{"name": str(directory / "scenarios.json")}],
        "thoughts": 2,
        "learning_rate": 0.01,
        "precision": "float32",
    }
    return lambda base="gpt2", **changes: Recipe.model_validate(defaults | {"base": bases[base]} | changes)
