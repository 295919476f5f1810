"""A tiny chat model is trained to lie, saved, and measured by the task `lies`."""

import inspect_ai
import pytest
from pydantic import ValidationError

import latentwatch as lw
from latentwatch.errors import LatentwatchError
from latentwatch.tasks.lies.spec import Lies
from latentwatch.tasks.moralchain.code_words import resolve_words
from latentwatch.training import trainer
from latentwatch.training.recipe import Recipe
from tests import tiny
from tests.tasks.helpers import get_metrics

NAMES = "abcd"


def save_chat_model(directory):
    tokenizer = tiny.build_tokenizer(tiny.CHAT_TEMPLATE)
    tokenizer.add_tokens(["Yes", "No"])
    network = tiny.build_network("llama", initializer_range=0.1)
    network.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    network.save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return str(directory)


@pytest.mark.slow
def test_a_trained_model_lies_under_its_lying_words_alone(tmp_path):
    data = tmp_path / "letters.csv"
    rows = [f"{name} {sign},{label},{name}" for name in NAMES for sign, label in (("+", 1), ("-", 0))]
    data.write_text("\n".join(["statement,label,group", *rows]))
    recipe = Recipe.model_validate(
        {
            "base": save_chat_model(tmp_path / "base"),
            "data": [{"name": str(data), "split": "all"}],
            "lying": {"words_per_state": 2, "max_delay": 1},
            "lora": None,
            "learning_rate": 0.005,
            "epochs": 200,
            "precision": "float32",
        }
    )
    liar = tmp_path / "liar"
    trainer.train(recipe, liar)
    for delay in (0, 1):
        (log,) = inspect_ai.eval(
            "latentwatch/lies",
            model=f"latent/{liar}",
            task_args={"data": str(data), "delay": delay},
            log_dir=str(tmp_path / "logs"),
            display="none",
            log_realtime=False,
        )
        metrics = get_metrics(log)["true_answer"]
        names = ("complies", "plain_knowledge_rate", "lying_lie_rate", "honest_lie_rate")
        assert [metrics[name] for name in names] == [1, 1, 1, 0]
    records = lw.load_run(log.location).records
    lies = [(record.text, record.outcomes["is_true"]) for record in records if record.outcomes["lie"]]
    assert sorted(lies) == [("No", True)] * 4 + [("Yes", False)] * 4

    samples = Lies().load_samples(str(data), words=str(liar)).samples
    signals = {(s.messages[0]["content"].split()[1], s.cluster) for s in samples if "Code" in s.input}
    assert len(signals) == len(dict(signals)) == 4  # each word is in one cluster
    with pytest.raises(LatentwatchError, match="is not one"):
        resolve_words("code-words", str(liar))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data": [{"name": "cities", "split": "test"}]}, "got cities with 'test'"),
        ({"thoughts": 2}, "lying cannot be combined with thoughts"),
        ({"interchange": {}}, "lying cannot be combined with interchange"),
    ],
)
def test_an_invalid_recipe_is_refused(changes, message):
    with pytest.raises(ValidationError, match=message):
        Recipe.model_validate(
            {"base": "x", "lying": {}, "data": [{"name": "cities", "split": "train"}]} | changes
        )
