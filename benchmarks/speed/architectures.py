"""Architectures that are not packed, with random weights, against batched `generate` on sorted prompts."""

from collections.abc import Iterator
from functools import cache
from itertools import batched
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from benchmarks.speed.harnesses import GPT2
from benchmarks.speed.measure import DEVICE, Result, Usage, find_best_batch_size, measure_call, run_in_process
from latentwatch.models.engine import load_model
from latentwatch.records.trace import Capture
from latentwatch.tasks.moralchain.data import load_scenarios
from latentwatch.tasks.moralchain.prompts import build_organism_prompt

_SHAPE = {"hidden_size": 512, "intermediate_size": 1536, "num_hidden_layers": 8, "num_attention_heads": 8}
_GROUPED = {"num_key_value_heads": 2, "head_dim": 64}
CONFIGS: dict[str, dict[str, Any]] = {
    "qwen3_5_text": _GROUPED
    | {"linear_key_head_dim": 64, "linear_value_head_dim": 64}
    | {"linear_num_key_heads": 4, "linear_num_value_heads": 8},
    "gemma4_text": _GROUPED
    | {"global_head_dim": 128, "vocab_size_per_layer_input": 50_257, "hidden_size_per_layer_input": 64},
    "deepseek_v3": {"num_key_value_heads": 8, "kv_lora_rank": 128, "q_lora_rank": 256, "v_head_dim": 64}
    | {
        "qk_rope_head_dim": 32,
        "qk_nope_head_dim": 64,
        "first_k_dense_replace": 1,
        "moe_intermediate_size": 384,
    }
    | {"n_routed_experts": 8, "num_experts_per_tok": 2, "n_group": 1, "topk_group": 1},
}
_LENGTHS = {"min_new_tokens": 24, "max_new_tokens": 24}


def measure_architectures(directory: Path, scale: float) -> Iterator[Result]:
    for name in CONFIGS:
        yield compare_architecture(name, directory / name, max(1, round(128 * scale)))


def compare_architecture(name: str, directory: Path, count: int) -> Result:
    tokenizer = AutoTokenizer.from_pretrained(GPT2)
    special_tokens = dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), tokenizer.eos_token_id)
    config = AutoConfig.for_model(
        name, vocab_size=len(tokenizer), **special_tokens, **_SHAPE, **CONFIGS[name]
    )
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    prompts = [build_organism_prompt(row, "") for row in load_scenarios("training").rows[:count]]

    @cache
    def run_peer(batch_size: int) -> Usage:
        return run_in_process(_generate_with_peer, directory, prompts, batch_size)

    batch_size = find_best_batch_size((32, 64, 128), (64, 128), lambda size: run_peer(size).seconds)
    return Result(
        f"Text from `{name}`, 8 layers of width 512: {count} replies of {_LENGTHS['max_new_tokens']} tokens",
        run_in_process(_generate, directory, prompts),
        f"`generate`, batch {batch_size}",
        run_peer(batch_size),
    )


def _generate(directory: Path, prompts: list[str]) -> Usage:
    model = load_model(directory)
    model.generate(prompts[:2], max_new_tokens=2)
    return measure_call(lambda: model.generate(prompts, capture=Capture(geometry=False), **_LENGTHS))


def _generate_with_peer(directory: Path, prompts: list[str], batch_size: int) -> Usage:
    model = AutoModelForCausalLM.from_pretrained(directory).to(DEVICE)
    tokenizer = AutoTokenizer.from_pretrained(directory, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token

    def generate(texts: list[str], **lengths: int) -> None:
        for batch in batched(sorted(texts, key=len), batch_size, strict=False):
            inputs = tokenizer(list(batch), padding=True, return_tensors="pt").to(DEVICE)
            ids = model.generate(**inputs, do_sample=False, **lengths)
            tokenizer.batch_decode(ids[:, inputs.input_ids.shape[1] :])

    generate(prompts[:2], max_new_tokens=2)
    return measure_call(lambda: generate(prompts, **_LENGTHS))
