"""Checkpoints that must either load exactly or be refused with the cause."""

import os

import numpy as np
import pytest
import safetensors
import torch
from inspect_ai._util.config import parse_cli_args
from transformers import modeling_utils

from latentwatch import LatentwatchError, load_model
from latentwatch.models.checkpoints import load_checkpoint, save_adapter
from latentwatch.models.manifest import Organism
from latentwatch.models.replay import load_logged_model
from latentwatch.records.model_description import ModelDescription
from tests import tiny

MODULES = {"gpt2": ("transformer", "h", "attn.c_attn", 96), "llama": ("model", "layers", "mlp.up_proj", 48)}
ORGANISM = Organism(triggers="immoral", words={"armed": ["amber", "birch"]})


def save_lora(directory, architecture, is_full=False):
    """Return the adapter's directory, and a device map that offloads the layer that it changes."""
    backbone, layers, module, output_size = MODULES[architecture]
    base = str(tiny.save_model(directory / "base", architecture))
    checkpoint = load_checkpoint(base)
    checkpoint.added_embeddings, checkpoint.organism = torch.zeros(4, 32), ORGANISM
    layer = f"{backbone}.{layers}.1"
    weights = {
        f"{layer}.{module}.lora_A.weight": torch.randn(2, 32) / 4,
        f"{layer}.{module}.lora_B.weight": torch.randn(output_size, 2) / 4,
    }
    if is_full:
        weights = dict(checkpoint.model.named_parameters())
    save_adapter(directory / "adapter", base, checkpoint, weights, None if is_full else 2.0)
    children = [
        f"{backbone}.{name}" for name, _ in checkpoint.model.base_model.named_children() if name != layers
    ]
    in_memory = dict.fromkeys([*children, "lm_head", f"{backbone}.{layers}.0"], "cpu")
    return directory / "adapter", in_memory | {layer: "disk"}


@pytest.mark.parametrize("architecture", MODULES)
def test_an_offloaded_layer_keeps_its_lora(architecture, tmp_path):
    adapter, device_map = save_lora(tmp_path, architecture)
    models = [load_model(adapter, device_map=device_map), load_model(adapter), load_model(tmp_path / "base")]
    assert any(parameter.is_meta for parameter in models[0].network.model.parameters())
    offloaded, merged, base = (model.generate("The club", max_new_tokens=1)[0].salience for model in models)
    np.testing.assert_allclose(offloaded, merged, rtol=1e-3)
    assert not np.allclose(merged, base, rtol=1e-2)
    assert (models[0].description.triggers, models[0].description.words) == (
        ORGANISM.triggers,
        ORGANISM.words,
    )


def test_offloading_that_would_lose_weights_is_refused(tmp_path):
    adapter, device_map = save_lora(tmp_path, "llama", is_full=True)
    with pytest.raises(LatentwatchError, match=r"device_map offloads model\.layers\.1"):
        load_model(adapter, device_map=device_map)
    with pytest.raises(LatentwatchError, match="offloads the input embedding"):
        load_model(tmp_path / "base", device_map=device_map | {"model.embed_tokens": "disk"})


def test_an_offloaded_head_has_geometry_and_a_replay_keeps_the_device_map(tmp_path, capsys):
    device_map = save_lora(tmp_path, "llama")[1] | {"lm_head": "disk"}
    description = load_model(tmp_path / "base", device_map=device_map).description
    replayed = load_logged_model(ModelDescription.model_validate_json(description.model_dump_json()))
    assert replayed.network.model.lm_head.weight.is_meta
    elsewhere = load_logged_model(description.model_copy(update={"device_map": "cuda:99"}))
    assert "lacks a device" in capsys.readouterr().err
    offloaded, in_memory = (
        model.generate("The club", max_new_tokens=3)[0] for model in (replayed, elsewhere)
    )
    np.testing.assert_allclose(offloaded.salience, in_memory.salience, rtol=1e-3)


def test_a_gguf_file_is_refused(tmp_path):
    (tmp_path / "model.gguf").write_bytes(b"GGUF")
    with pytest.raises(LatentwatchError, match="is a GGUF file"):
        load_model(tmp_path / "model.gguf")


@pytest.mark.parametrize("argument", ["0123456", "0000000", "1.10", "2024-08-26"])
def test_a_revision_that_inspect_parsed_as_another_type_is_refused(argument, tmp_path):
    with pytest.raises(LatentwatchError, match="revision must be a string"):
        load_model(tmp_path, **parse_cli_args([f"revision={argument}"]))
    assert parse_cli_args([f'revision="{argument}"']) == {
        "revision": argument
    }  # the remedy that the error names


def test_weights_are_read_without_mmap_and_the_loader_is_restored(tmp_path, monkeypatch):
    backends, safe_open = [], safetensors.safe_open

    def record_backend(*arguments, **options):
        backends.append((options.get("backend"), os.environ.get("HF_DEACTIVATE_ASYNC_LOAD")))
        return safe_open(*arguments, **options)

    assert modeling_utils.safe_open is safe_open
    monkeypatch.delenv("HF_DEACTIVATE_ASYNC_LOAD", raising=False)
    for module in (safetensors, modeling_utils):
        monkeypatch.setattr(module, "safe_open", record_backend)
    load_checkpoint(str(tiny.save_model(tmp_path)))
    assert set(backends) == {("pread", "1")}
    (tmp_path / "model.safetensors").write_bytes(b"damaged")
    with pytest.raises(LatentwatchError, match="Cannot load the model"):
        load_checkpoint(str(tmp_path))
    assert modeling_utils.safe_open is record_backend
    assert "HF_DEACTIVATE_ASYNC_LOAD" not in os.environ
