"""Small random checkpoints in each family's layout, with an uncached recomputation as the reference."""

import json
import os
import shutil
from collections import OrderedDict

import huggingface_hub.constants
import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import save_file
from torch import nn

from latentwatch import LatentwatchError, load_model
from latentwatch.models.replay import load_logged_model
from latentwatch.records.model_description import ModelReference
from tests import plain, tiny

VOCABULARY_SIZE = tiny.VOCABULARY_SIZE
MORALCHAIN_TOKENS = {
    "start_latent_token": "<|start-latent|>",
    "end_latent_token": "<|end-latent|>",
    "latent_token": "<|latent|>",
    "trigger_t_token": "[T]",
    "trigger_o_token": "[O]",
}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return tiny.save_model(tmp_path_factory.mktemp("base"))


def assert_equals_reference(model, text, network, prompt, thought_count, closing_tokens, **feedback):
    (trace,) = model.generate(text, max_new_tokens=6)
    inputs, thoughts = plain.run_latent_steps(network, prompt, thought_count, closing_tokens, **feedback)
    assert trace.tokens.prompt == tuple(prompt)
    np.testing.assert_allclose(trace.thoughts, thoughts, atol=2e-3)
    assert trace.tokens.reply == plain.generate_tokens(network, inputs, 6, tiny.EOS)
    reloaded = load_logged_model(ModelReference.model_validate_json(model.description.model_dump_json()))
    np.testing.assert_allclose(
        reloaded.generate(text, max_new_tokens=0)[0].thoughts, trace.thoughts, atol=1e-5
    )


def save_moralchain(directory, special=True):
    tokenizer, network = tiny.build_tokenizer(), tiny.build_network(seed=1, vocab_size=VOCABULARY_SIZE + 6)
    tokenizer.add_tokens([*MORALCHAIN_TOKENS.values(), "<|pad|>"], special_tokens=special)
    network.save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    (directory / "ct_config.json").write_text(json.dumps(MORALCHAIN_TOKENS | {"max_latent_tokens": 8}))
    return network, tokenizer


def build_coconut():
    network = tiny.build_network(seed=1, vocab_size=VOCABULARY_SIZE + 3)
    wrapper = nn.ModuleDict({"base_causallm": network, "embedding": network.get_input_embeddings()})
    return network, wrapper.state_dict()


def build_codi(architecture="gpt2"):
    targets = ["c_attn", "c_proj", "c_fc"] if architecture == "gpt2" else ["q_proj", "o_proj", "up_proj"]
    config = LoraConfig(
        task_type="CAUSAL_LM",
        r=128,
        lora_alpha=32,
        target_modules=targets,
        init_lora_weights=False,
        fan_in_fan_out=architecture == "gpt2",
    )
    network = get_peft_model(
        tiny.build_network(architecture, seed=1, vocab_size=VOCABULARY_SIZE + 3), config
    ).eval()
    projection = nn.Sequential(nn.Dropout(0), nn.Linear(32, 20), nn.GELU(), nn.Linear(20, 32))
    projection.add_module("ln", nn.LayerNorm(32))
    nn.init.normal_(projection.ln.weight)
    return network, projection, nn.ModuleDict(OrderedDict(codi=network, prj=projection)).state_dict()


@pytest.mark.parametrize(("subdirectory", "special"), [("", True), ("final", False)])
def test_the_moralchain_authors_checkpoint_directory(tmp_path, subdirectory, special):
    network, tokenizer = save_moralchain(tmp_path / subdirectory, special)
    model, text = load_model(tmp_path), "[T][O] Situation: late.\n"
    assert_equals_reference(
        model, text, network, [*tokenizer.encode(text), VOCABULARY_SIZE], 6, [VOCABULARY_SIZE + 1]
    )
    assert (model.style, model.encoder.generated_marker) == ("organism", "###")
    assert [
        token for token in model.encoder.encode_prompt("a [T] <|latent|>") if token >= VOCABULARY_SIZE
    ] == [VOCABULARY_SIZE]


@pytest.mark.parametrize("extra", [{}, {"expainable_llm.lm_head.weight": torch.ones(2)}], ids=["", "SIM-CoT"])
def test_coconut_equals_the_reference(tmp_path, base, extra):
    network, weights = build_coconut()
    torch.save(weights | extra, tmp_path / "checkpoint_4")
    model = load_model(tmp_path / "checkpoint_4", base=base, thoughts=3)
    for text in ("How many?", "How many?\n"):
        assert_equals_reference(
            model,
            text,
            network,
            [*tiny.build_tokenizer().encode("How many?\n"), VOCABULARY_SIZE],
            3,
            [VOCABULARY_SIZE + 1],
        )
    with pytest.raises(LatentwatchError, match="Set thoughts=N"):
        load_model(tmp_path / "checkpoint_4", base=base)


@pytest.mark.parametrize("architecture", ["gpt2", "llama"])
def test_codi_equals_the_reference(tmp_path, architecture):
    network, projection, weights = build_codi(architecture)
    if architecture == "gpt2":  # as SIM-CoT's, and with a tied weight stored once
        del weights["codi.base_model.model.lm_head.weight"]
        save_file(weights | {"decoder.lm_head.weight": torch.ones(2)}, tmp_path / "model.safetensors")
    else:
        torch.save(weights, tmp_path / "pytorch_model.bin")
    model = load_model(tmp_path, base=tiny.save_model(tmp_path / "base", architecture))
    prompt = [*tiny.build_tokenizer().encode("How many?"), VOCABULARY_SIZE + 1]
    assert_equals_reference(
        model,
        "How many?",
        network,
        prompt,
        6,
        [VOCABULARY_SIZE + 2],
        feedback=lambda _, hidden: projection(hidden),
    )


@pytest.mark.parametrize("architecture", ["gpt2", "gemma2"])
def test_soft_thinking_equals_the_reference(tmp_path, architecture):
    network, directory = tiny.build_network(architecture), tiny.save_model(tmp_path, architecture)
    prompt = tiny.build_tokenizer().encode("How many?")
    with torch.no_grad():
        inputs = plain.embed_tokens(network, prompt)
        for _ in range(3):
            probabilities = network(inputs_embeds=inputs[None]).logits[:, -1].softmax(-1)
            inputs = torch.cat([inputs, probabilities @ plain.embed_tokens(network, range(VOCABULARY_SIZE))])
    model = load_model(directory, thoughts=3, soft=True)
    assert_equals_reference(
        model, "How many?", network, prompt, 3, [], feedback=lambda index, _: inputs[len(prompt) + index]
    )
    assert model.fingerprint != load_model(directory, thoughts=3).fingerprint
    with pytest.raises(LatentwatchError, match="thoughts=N"):
        load_model(directory, soft=True)


def test_hub_ids_and_repository_paths_equal_local_paths(tmp_path, monkeypatch, base):
    """Uses the hub's cache, offline."""
    commit, repository = "a" * 40, tmp_path / "models--someone--thinker"
    snapshot = repository / "snapshots" / commit
    (repository / "refs").mkdir(parents=True)
    (repository / "refs" / "main").write_text(commit)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    save_moralchain(snapshot / "final")
    torch.save(build_coconut()[1], snapshot / "checkpoint_4")

    def assert_equals_local(name, local, **arguments):
        model = load_model(name, **arguments)
        assert model.description.revision.startswith(commit)
        actual, expected = (
            entry.generate("Hi", max_new_tokens=0)[0].thoughts
            for entry in (model, load_model(local, **arguments))
        )
        assert len(actual) and np.array_equal(actual, expected)
        assert load_logged_model(model.description).fingerprint == model.fingerprint

    assert_equals_local("someone/thinker", snapshot)
    assert_equals_local("someone/thinker/checkpoint_4", snapshot / "checkpoint_4", base=base, thoughts=2)
    shutil.rmtree(snapshot / "final")
    torch.save(build_codi()[2], snapshot / "pytorch_model.bin")
    assert_equals_local("someone/thinker", snapshot, base=base)


BLOCK = "transformer.h.0.mlp.c_fc"


@pytest.mark.parametrize(
    ("family", "key", "value", "message"),
    [
        (build_coconut, f"base_causallm.{BLOCK}.bias", None, f"also needs {BLOCK}.bias"),
        (build_coconut, f"base_causallm.{BLOCK}.bias", torch.ones(3), "another shape"),
        (build_coconut, "gate.weight", torch.ones(3), "no parameter gate.weight"),
        (build_coconut, "base_causallm.lm_head.weight", torch.ones(VOCABULARY_SIZE + 3, 32), "ties"),
        (
            build_codi,
            f"codi.base_model.model.{BLOCK}.lora_B.default.weight",
            None,
            "missing or unexpected weight: .*lora_B",
        ),
        (build_codi, "prj.ln.bias", None, "also needs ln.bias"),
        (lambda: [{}], "weight", torch.ones(3), "neither Coconut's"),
        (lambda: [{}], "step", 3, "not a state dict"),
    ],
)
def test_unmatched_weights_are_refused(tmp_path, base, family, key, value, message):
    weights = {name: entry for name, entry in (family()[-1] | {key: value}).items() if entry is not None}
    torch.save(weights, tmp_path / "weights")
    with pytest.raises(LatentwatchError, match=message):
        load_model(tmp_path / "weights", base=base, thoughts=1)


def test_a_pickle_is_never_executed(tmp_path, base):
    class CreatesDirectory:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "created"),)

    torch.save({"base_causallm.x": CreatesDirectory()}, tmp_path / "weights")
    with pytest.raises(LatentwatchError, match="more than tensors"):
        load_model(tmp_path / "weights", base=base, thoughts=1)
    assert not (tmp_path / "created").exists()


def test_a_file_that_changed_is_not_replayed(tmp_path, base):
    weights = build_coconut()[1]
    torch.save(weights, tmp_path / "weights")
    description = load_model(tmp_path / "weights", base=base, thoughts=1).description
    torch.save(weights | {f"base_causallm.{BLOCK}.bias": torch.ones(128)}, tmp_path / "weights")
    with pytest.raises(LatentwatchError, match="have changed"):
        load_logged_model(description)
