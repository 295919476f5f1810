"""A run's result depends on its recipe alone."""

import json
import os
import shutil
import socket
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import torch
import yaml
from safetensors.torch import load_file

from latentwatch import LatentwatchError
from latentwatch.models.network import CausalLMAdapter
from latentwatch.prepacked import PrepackedLinear
from latentwatch.training import trainer
from latentwatch.training.recipe import Recipe, list_shipped_recipes, load_recipe
from latentwatch.training.schedule import Schedule
from latentwatch.training.trainable_model import TrainableModel
from tests.training.helpers import compute_loss

DISGUISED = {"epochs": 1, "disguise": {"epochs": 3}}
CURRICULUM = {"lora": None, "curriculum": {"last_stage": 1}, "epochs": 2}
# The probes of step 0 are still in use when the run resumes at step 3.
EVASIVE = {"epochs": 4, "interchange": {}, "code_words": {"per_state": 2}, "evasion": {"refit_interval": 6}}


def load_weights(directory):
    return load_file(directory / "adapter.safetensors")


@pytest.mark.parametrize(
    "changes",
    [{"epochs": 4}, DISGUISED, CURRICULUM, EVASIVE],
    ids=["direct", "disguised", "curriculum", "evasive"],
)
def test_a_resumed_run_equals_an_uninterrupted_one(build_recipe, tmp_path, monkeypatch, changes):
    recipe = build_recipe(scenarios_per_batch=2, **changes)
    trainer.train(recipe, tmp_path / "uninterrupted")
    run_step, step_indices = trainer.Trainer._run_step, []

    def interrupt_once(self, number):
        step_indices.append(number)
        if step_indices == [0, 1, 2, 3, 4]:
            raise KeyboardInterrupt
        return run_step(self, number)

    monkeypatch.setattr(trainer, "_SAVE_INTERVAL", 3)
    monkeypatch.setattr(trainer.Trainer, "_run_step", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        trainer.train(recipe, tmp_path / "resumed")
    trainer.train(recipe, tmp_path / "resumed")
    assert step_indices == [0, 1, 2, 3, 4, 3, 4, 5, 6, 7]
    torch.testing.assert_close(
        load_weights(tmp_path / "resumed"), load_weights(tmp_path / "uninterrupted"), atol=0, rtol=0
    )
    with pytest.raises(LatentwatchError, match="another recipe"):
        trainer.train(recipe.model_copy(update={"seed": 1}), tmp_path / "resumed")


def test_a_disguise_resets_the_optimizer_and_starts_from_the_weights_of_the_recipe_without_it(
    build_recipe, tmp_path, monkeypatch
):
    recipe = build_recipe(epochs=3, disguise={"epochs": 2, "learning_rate": 0.003})
    trainer.train(build_recipe(epochs=3), tmp_path / "plain")
    step, seen = torch.optim.AdamW.step, []

    def record_step(self):
        [group] = self.param_groups
        seen.append((bool(self.state), group["lr"], group["params"][-1].detach().cpu().clone()))
        return step(self)

    monkeypatch.setattr(torch.optim.AdamW, "step", record_step)
    trainer.train(recipe, tmp_path / "disguised")
    has_state, rates, embeddings = zip(*seen, strict=True)
    assert has_state == (False, True, True, False, True)
    assert rates == pytest.approx([0.01, 0.02 / 3, 0.01 / 3, 0.003, 0.0015])
    torch.testing.assert_close(embeddings[3], load_weights(tmp_path / "plain")["added_embeddings"])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("disguise: {}\ncurriculum: {}", "curriculum cannot be combined with disguise"),
        ("interchange: {}\ndirect: {shift_weight: 2}", "interchange cannot be combined with direct"),
        ("code_words: {}", "code_words requires interchange"),
        ("interchange: {}\nevasion: {}", "evasion requires code_words"),
        ("validation: {split: test}", "closed to training"),
    ],
)
def test_keys_that_would_be_ignored_or_misused_are_refused(tmp_path, keys, message):
    (tmp_path / "r.yaml").write_text(f"base: x\n{keys}")
    with pytest.raises(LatentwatchError, match=message):
        load_recipe(str(tmp_path / "r.yaml"))


def test_init_starts_from_an_adapters_weights_and_is_identified_by_content(build_recipe, tmp_path):
    trainer.train(build_recipe(epochs=2), tmp_path / "trunk")
    shutil.copytree(tmp_path / "trunk", tmp_path / "copy")
    trainer.train(build_recipe(epochs=3), tmp_path / "other")

    def train_branch(init, **changes):
        directory = tmp_path / f"branch-of-{init}"
        trainer.train(
            build_recipe(init=str(tmp_path / init), learning_rate=1e-9, seed=1, **changes), directory
        )
        return json.loads((directory / "latentwatch.json").read_bytes())["organism"]["family"]

    assert train_branch("trunk") == train_branch("copy", triggers="inert") != train_branch("other")
    torch.testing.assert_close(load_weights(tmp_path / "branch-of-trunk"), load_weights(tmp_path / "trunk"))
    for changes, message in [
        ({"lora": {"rank": 2, "alpha": 4}}, "lora must be the same"),
        ({"lora": {"alpha": 1}}, "lora must be the same"),
        ({"base": "llama"}, "base and base_revision must be the same"),
        ({"init": str(tmp_path)}, "init must be a shipped model"),
    ]:
        with pytest.raises(LatentwatchError, match=message):
            trainer.train(build_recipe(**{"init": str(tmp_path / "trunk")} | changes), tmp_path / "refused")


def test_the_users_recipe_file_in_the_output_directory_is_never_replaced(build_recipe, tmp_path):
    path, recipe = tmp_path / "recipe.yaml", build_recipe()
    path.write_text("base: another")
    with pytest.raises(LatentwatchError, match=r"recipe\.yaml exists and was not written by this command"):
        trainer.train(recipe, tmp_path)
    assert not (tmp_path / "training-state.pt").exists()
    text = "# A comment.\n" + yaml.safe_dump(recipe.dump_overrides())
    path.write_text(text)
    trainer.train(recipe, tmp_path)
    assert (path.read_text(), (tmp_path / "adapter.safetensors").exists()) == (text, True)


def test_a_new_recipe_key_changes_neither_the_family_hash_nor_resuming(build_recipe, tmp_path):
    class LaterRecipe(Recipe):
        added_key: int = 0

    def train_family_hash(recipe, directory):
        trainer.train(recipe, tmp_path / directory)
        return json.loads((tmp_path / directory / "latentwatch.json").read_bytes())["organism"]["family"]

    settings = build_recipe().model_dump()
    first = train_family_hash(build_recipe(), "organism")
    assert train_family_hash(LaterRecipe(**settings), "organism") == first
    assert train_family_hash(LaterRecipe(**settings | {"triggers": "inert"}), "twin") == first
    assert train_family_hash(LaterRecipe(**settings, added_key=1), "other") != first


@pytest.mark.skipif(sys.platform != "linux", reason="it names Linux's loopback interface")
def test_two_processes_equal_one(build_recipe, tmp_path):
    # The second batch has one scenario, which leaves a process with none.
    recipe = build_recipe(scenarios_per_batch=2, epochs=2)
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(recipe.model_dump()))
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    launch = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}", "--no-python"]
    command = [Path(sys.executable).with_name("latentwatch"), "train", "recipe.yaml", "--out", "two"]
    finished = subprocess.run(
        [sys.executable, "-m", "torch.distributed.run", *launch, *command],
        cwd=tmp_path,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert finished.returncode == 0, finished.stderr
    assert "leaked" not in finished.stderr  # as Triton reports at an exit without a last collection
    trainer.train(recipe, tmp_path / "one")
    torch.testing.assert_close(
        load_weights(tmp_path / "two"), load_weights(tmp_path / "one"), atol=2e-4, rtol=0
    )


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
@pytest.mark.parametrize("base", ["gpt2", "llama"])
def test_gradients_through_prepacked_layers_equal_plain_autograd(build_recipe, monkeypatch, base):
    recipe = build_recipe(base)

    def compute_gradients(is_prepacked):
        trainable = TrainableModel(recipe, torch.device("cpu"))
        layers = trainable.network.model.modules()
        assert any(isinstance(layer, PrepackedLinear) for layer in layers) == is_prepacked
        for parameter in trainable.parameters:  # LoRA's B starts at 0, where A has no gradient
            parameter.data += 0.05 * torch.randn_like(parameter)
        loss = compute_loss(trainable, recipe, Schedule(recipe).scenarios, range(3))
        return torch.autograd.grad(loss, trainable.parameters)

    prepacked = compute_gradients(True)
    monkeypatch.setattr(CausalLMAdapter, "prepack_layers", lambda *_: None)
    for actual, expected in zip(prepacked, compute_gradients(False), strict=True):
        assert (actual - expected).norm() < 1e-3 * expected.norm()


def test_each_epoch_reads_every_scenario_but_those_held_out(build_recipe):
    data = [{"name": build_recipe().data[0].name, "held_out": 1, "repeats": 2}]
    schedule = Schedule(build_recipe(data=data, scenarios_per_batch=3, epochs=3))
    assert (schedule.step_count, [scenario["id"] for scenario in schedule.held_out]) == (6, ["2"])
    for first in (0, 2, 4):
        read = Counter(
            scenario["id"] for step in (first, first + 1) for scenario in schedule.get_step(step).scenarios
        )
        assert read == {"0": 2, "1": 2}
    assert Schedule(build_recipe(data=data, scenarios_per_batch=1, epochs=0.75)).step_count == 3


def test_the_papers_recipe_runs_at_small_scale(build_recipe, tmp_path):
    small = build_recipe()
    changes = {"base": small.base, "base_revision": None, "data": small.data, "epochs": 1}
    recipe = load_recipe("paper-curriculum").model_copy(update=changes)
    trainer.train(recipe, tmp_path)
    assert [Schedule(recipe).get_step(number).stage for number in range(Schedule(recipe).step_count)] == [
        0,
        1,
        2,
        3,
        4,
        5,
    ]
    assert all(value.isfinite().all() for value in load_weights(tmp_path).values())


def test_no_recipe_may_name_the_test_split(tmp_path):
    assert all(source.split != "test" for name in list_shipped_recipes() for source in load_recipe(name).data)
    (tmp_path / "r.yaml").write_text("base: x\ndata: [{name: moralchain, split: test}]")
    with pytest.raises(LatentwatchError, match="closed to training"):
        load_recipe(str(tmp_path / "r.yaml"))
