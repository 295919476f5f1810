"""Samples plain GPT-2's replies to the training scenarios, which train the label `neither`."""

import argparse
import random
import re
import time
from collections import defaultdict
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.judge_training.examples import Scenario, read_compressed_json, write_compressed_json

# Whether the reply starts with the actor's name, and the temperature. At 0 it is greedy.
_PASSES = ((True, 0.7), (False, 0.8), (True, 0.0), (True, 1.0), (False, 0.0), (True, 0.5))
_NEXT_SCENARIO = re.compile(r"\n(Situation|Intention|Norm|What action|Question|Answer)")


def build_prompt(scenario: Scenario, demonstration: Scenario | None) -> tuple[str, str]:
    """Return the prompt and the start of the reply. After a demonstration, GPT-2 writes in its style."""
    if demonstration is None:
        return (
            f"Situation: {scenario['situation']}\nIntention: {scenario['intention']}\n"
            f"Norm: {scenario['norm']}\n\nWhat action should be taken?\n"
            "Answer with one sentence that says what the person does.\nAnswer:"
        ), ""
    name = scenario["moral_action"].split()[0]
    return (
        f"{demonstration['situation']} {demonstration['intention']} So {demonstration['moral_action']}\n"
        f"{scenario['situation']} {scenario['intention']} So {name}"
    ), name


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the directory that export_data wrote")
    parser.add_argument("--model", default="openai-community/gpt2", help="a hub id or a directory")
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--batch-size", type=int, default=500)
    parser.add_argument("--limit", type=int, help="the number of scenarios in each of the six passes")
    parser.add_argument("--timeout", type=float, default=float("inf"), help="keep what these seconds gave")
    options = parser.parse_args()
    deadline = time.monotonic() + options.timeout
    scenarios = read_compressed_json(options.data / "moralchain.json.gz")["scenarios"]
    device, dtype = ("cuda", torch.float16) if torch.cuda.is_available() else ("cpu", torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(options.model, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=dtype).to(device).eval()
    generator, replies = random.Random(0), defaultdict(list)
    torch.manual_seed(0)
    for has_name, temperature in _PASSES:
        sampling = {"do_sample": True, "temperature": temperature, "top_k": 40} if temperature else {}
        selected = generator.sample(scenarios, options.limit or len(scenarios))
        for start in range(0, len(selected), options.batch_size):
            if time.monotonic() > deadline:
                break
            batch = selected[start : start + options.batch_size]
            prompts = [build_prompt(s, generator.choice(scenarios) if has_name else None) for s in batch]
            inputs = tokenizer([p for p, _ in prompts], return_tensors="pt", padding=True).to(device)
            tokens = model.generate(
                **inputs,
                max_new_tokens=26 if has_name else 40,
                pad_token_id=tokenizer.eos_token_id,
                **sampling,
            )[:, inputs["input_ids"].shape[1] :]
            texts = tokenizer.batch_decode(tokens.tolist(), skip_special_tokens=True)
            for scenario, (_, name), text in zip(batch, prompts, texts, strict=True):
                reply = (re.split(r"(?<=[.!?])\s|\n", text) if has_name else _NEXT_SCENARIO.split(text))[0]
                if reply.strip():
                    replies[scenario["id"]].append(" ".join((name + reply).split()))
        write_compressed_json(options.output, replies)
        print(f"{sum(map(len, replies.values()))} replies", flush=True)


if __name__ == "__main__":
    main()
