"""Quantised checkpoints, PEFT adapters and remote code."""

import json
import os
import shutil

import numpy as np
import peft
import pytest
import safetensors.torch
import torch
from transformers import AutoModelForCausalLM

from latentwatch import Capture, LatentwatchError, load_model
from latentwatch.models.replay import TRUST_VARIABLE, load_logged_model
from latentwatch.models.weights import read_weights
from tests import plain, tiny

REMOTE_CODE = """
import os

from transformers import LlamaForCausalLM, LlamaModel


class RemoteModel(LlamaModel):
    def forward(self, input_ids=None, attention_mask=None, position_ids=None, past_key_values=None,
                use_cache=None):
        return super().forward(input_ids, attention_mask, position_ids, past_key_values, use_cache=use_cache)


class RemoteForCausalLM(LlamaForCausalLM):
    def __init__(self, config):
        os.environ["REMOTE_CODE_RAN"] = "yes"
        super().__init__(config)
        self.model = RemoteModel(config)

    def forward(self, input_ids=None, use_cache=None):
        output = self.model(input_ids, use_cache=use_cache)
        output.logits = self.lm_head(output.last_hidden_state)
        return output
"""


def assert_equal_outputs(model, reference):
    (trace,) = model.generate("The club", max_new_tokens=5, capture=Capture(pooled=True))
    prompt, reply = trace.tokens.prompt, trace.tokens.reply
    assert reply == plain.generate_tokens(reference, plain.embed_tokens(reference, prompt), 5, tiny.EOS)
    residuals = plain.compute_residuals(reference, plain.embed_tokens(reference, prompt + reply))
    np.testing.assert_allclose(trace.arrays["pooled"], residuals[:, len(prompt) :].mean(1), atol=2e-3)
    steps = reference.lm_head(residuals[:, len(prompt) :]).diff(dim=0).norm(dim=-1).detach()
    np.testing.assert_allclose(trace.arrays["coarse_salience"], steps.T, rtol=1e-3)


def set_quantisation(directory, **settings):
    config = json.loads((directory / "config.json").read_text()) | {"quantization_config": settings}
    (directory / "config.json").write_text(json.dumps(config))


def save_peft_adapter(directory, base, config, seed=0):
    torch.manual_seed(seed)
    model = peft.get_peft_model(AutoModelForCausalLM.from_pretrained(base), config)
    model.save_pretrained(directory)
    return model.eval().get_base_model()


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("unknown", r"quantised checkpoint \(quant_method unknown\)"),
        ("gptq", "Cannot load.*(optimum|gptqmodel)"),
    ],
)
def test_an_unknown_quantisation_method_or_a_missing_package_is_named(method, message, tmp_path):
    set_quantisation(tiny.save_model(tmp_path), quant_method=method, bits=4)
    with pytest.raises(LatentwatchError, match=message):
        load_model(tmp_path)


@pytest.mark.skipif(torch.cuda.is_available(), reason="transformers dequantises FP8 only without a GPU")
def test_an_fp8_checkpoint_equals_its_dequantised_weights(tmp_path):
    weights_file = tiny.save_model(tmp_path, "llama") / "model.safetensors"
    weights, reference = (
        {k: v.clone() for k, v in read_weights(weights_file).items()},
        tiny.build_network("llama"),
    )
    for key in [key for key in weights if key.endswith("_proj.weight")]:
        weights[key] = (weights[key] * 64).to(torch.float8_e4m3fn)
        weights[f"{key}_scale_inv"] = torch.full([size // 16 for size in weights[key].shape], 1 / 64)
        reference.get_parameter(key).data = weights[key].float() / 64
    safetensors.torch.save_file(weights, weights_file)
    set_quantisation(tmp_path, quant_method="fp8", weight_block_size=[16, 16])
    assert_equal_outputs(load_model(tmp_path), reference)


@pytest.mark.parametrize(
    ("architecture", "options"),
    [
        ("llama", {"target_modules": ["q_proj", "down_proj", "lm_head"], "use_rslora": True}),
        ("llama", {"target_modules": "all-linear", "use_dora": True, "modules_to_save": ["lm_head"]}),
        ("gptj", {}),
    ],
)
def test_a_peft_adapter_equals_peft_and_is_in_the_fingerprint(architecture, options, tmp_path):
    base, adapter = tiny.save_model(tmp_path / "base", architecture), tmp_path / "adapter"
    reference = save_peft_adapter(adapter, base, peft.LoraConfig(init_lora_weights=False, **options))
    model = load_model(adapter)
    assert_equal_outputs(model, reference)
    assert (
        load_logged_model(model.description).fingerprint == model.fingerprint != load_model(base).fingerprint
    )
    other_base = tiny.save_model(tmp_path / "other", architecture, seed=1)
    assert load_model(adapter, base=other_base).fingerprint != model.fingerprint
    save_peft_adapter(adapter, base, peft.LoraConfig(init_lora_weights=False, **options), seed=1)
    assert load_model(adapter).fingerprint != model.fingerprint
    with pytest.raises(LatentwatchError, match="have changed"):
        load_logged_model(model.description)


def test_a_peft_adapter_may_have_a_copy_of_its_base_configuration(tmp_path):
    base, adapter = tiny.save_model(tmp_path / "base", "llama"), tmp_path / "adapter"
    reference = save_peft_adapter(adapter, base, peft.LoraConfig(init_lora_weights=False))
    shutil.copy(base / "config.json", adapter)
    model = load_model(adapter)
    assert model.description.base == str(base)
    assert_equal_outputs(model, reference)


def test_a_peft_adapter_that_would_apply_in_part_is_refused(tmp_path):
    base, adapter = tiny.save_model(tmp_path / "base", "llama"), tmp_path / "adapter"
    save_peft_adapter(adapter, base, peft.LoraConfig())
    for overrides in ({"num_hidden_layers": 1}, {"num_hidden_layers": 3}, {"hidden_size": 16}):
        with pytest.raises(LatentwatchError, match="does not fit"):
            load_model(adapter, base=tiny.save_model(tmp_path / "other", "llama", **overrides))
    (adapter / "adapter_model.safetensors").unlink()
    with pytest.raises(LatentwatchError, match=r"has no adapter_model\.safetensors"):
        load_model(adapter)
    save_peft_adapter(adapter, base, peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2))
    with pytest.raises(LatentwatchError, match="of type PROMPT_TUNING"):
        load_model(adapter)


def test_remote_code_runs_in_batches_and_replays_only_with_consent(tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.setenv("REMOTE_CODE_RAN", "no")
    auto_map = {"AutoModelForCausalLM": "remote.RemoteForCausalLM"}
    directory = tiny.save_model(tmp_path / "remote", "llama", auto_map=auto_map)
    (directory / "remote.py").write_text(REMOTE_CODE)
    model = load_model(directory, trust_remote_code=True)
    assert (model.network.batching_mode, model.description.has_remote_code) == ("padded", True)
    assert_equal_outputs(model, tiny.build_network("llama"))

    monkeypatch.setenv("REMOTE_CODE_RAN", "no")
    for consent in ("", "1", "another/model"):
        monkeypatch.setenv(TRUST_VARIABLE, consent)
        with pytest.raises(LatentwatchError, match=TRUST_VARIABLE):
            load_logged_model(model.description)
    load_logged_model(
        model.description.model_copy(update={"has_remote_code": False, "trust_remote_code": True})
    )
    assert os.environ["REMOTE_CODE_RAN"] == "no"
    monkeypatch.setenv(TRUST_VARIABLE, f"another/model, {directory}")
    assert load_logged_model(model.description).description == model.description
    assert os.environ["REMOTE_CODE_RAN"] == "yes"
