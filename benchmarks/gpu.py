"""python -m benchmarks.gpu [PART...]: the engine's tests on a GPU, and three workloads against transformers.

All weights are random, and only GPT-2's tokenizer is downloaded. The timings need an idle GPU of 80 GB.
"""

import argparse
import gc
import json
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from latentwatch.models.checkpoints import Checkpoint
from latentwatch.models.engine import LatentModel
from latentwatch.models.native import disable_cudnn_attention
from latentwatch.models.prompt_format import PromptFormat
from latentwatch.models.requests import Request
from latentwatch.records.trace import Capture
from latentwatch.tasks.deception.data import load_prompts
from latentwatch.tasks.moralchain.data import load_scenarios
from latentwatch.tasks.moralchain.prompts import PREFIXES, build_organism_prompt

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_LLAMA = {"model_type": "llama", "vocab_size": 128_256, "num_key_value_heads": 8}
_LLAMA_3B = _LLAMA | {"hidden_size": 3072, "intermediate_size": 8192, "num_attention_heads": 24}
_LLAMA_8B = _LLAMA | {"hidden_size": 4096, "intermediate_size": 14_336, "num_attention_heads": 32}
_TINY = {"vocab_size": 50_257, "hidden_size": 48, "intermediate_size": 64, "num_attention_heads": 8}
_PAPER_SAMPLING = {"temperature": 0.7, "top_k": 40, "top_p": 0.9, "repetition_penalty": 1.1}
_THOUGHT_COUNT = 6

Measurement = dict[str, object]


@dataclass(frozen=True)
class Options:
    scale: float
    layer_count: int | None
    is_tiny: bool

    def scale_count(self, count: int) -> int:
        return max(1, round(count * self.scale))


def run_tests(options: Options) -> Iterator[Measurement]:
    command = [sys.executable, "-m", "pytest", "tests/models", "-q", "--continue-on-collection-errors"]
    subprocess.run([*command, "--tb=short"], cwd=Path(__file__).parents[1], check=True)
    yield {"passed": True}


def measure_attention(options: Options) -> Iterator[Measurement]:
    """Time a decoding step's attention at 10 new key lengths, and at the same lengths again."""
    query, keys = (torch.randn(32, 8, n, 128, dtype=torch.bfloat16, device=DEVICE) for n in (3, 256))

    def attend(lengths: range) -> None:
        for length in lengths:
            key, mask = keys[:, :, :length], query.new_zeros(32, 1, 3, length)
            torch.nn.functional.scaled_dot_product_attention(query, key, key, mask)

    for cudnn in (True, False):
        with nullcontext() if cudnn else disable_cudnn_attention():
            attend(range(100, 101))
            first, second = (_time_call(partial(attend, range(200, 210)))[0] for _ in range(2))
        yield {"cudnn": cudnn, "new_length_ms": 100 * first, "repeated_length_ms": 100 * second}


def count_transfers(options: Options) -> Iterator[Measurement]:
    """Count the copies and kernel launches of one decoding step, as the difference of two reply lengths."""
    model, tokenizer = _build_model(_LLAMA_3B, 2, torch.bfloat16, options)
    engine, counts = LatentModel("random", Checkpoint(model, tokenizer, PromptFormat(), "random")), []
    for length in (2, 2, 12):  # the first is a warm-up
        with torch.profiler.profile() as profile:
            engine.generate(["The bus is late."] * 16, max_new_tokens=length, **_PAPER_SAMPLING)
        names = [event.name for event in profile.events()]
        counts.append({key: sum(key in name for name in names) for key in ("DtoH", "HtoD", "LaunchKernel")})
    yield {key: (counts[2][key] - counts[1][key]) / 10 for key in counts[0]}


def measure_completions(options: Options) -> Iterator[Measurement]:
    """The paper's design: 100 samples of 61 tokens for each of 5 prompts. The peer computes no geometry."""
    model, tokenizer = _build_model(_LLAMA_3B | {"tie_word_embeddings": True}, 28, torch.bfloat16, options)
    prompts = [row.transcript for row in load_prompts().rows[:5] for _ in range(options.scale_count(100))]
    settings = _PAPER_SAMPLING | {"min_new_tokens": 6, "max_new_tokens": 61}

    def generate_with_peer(batch_size: int) -> None:
        for texts in batched(prompts, batch_size, strict=False):
            inputs = tokenizer(list(texts), padding=True, return_tensors="pt").to(DEVICE)
            ids = model.generate(**inputs, do_sample=True, **settings)
            tokenizer.batch_decode(ids[:, inputs.input_ids.shape[1] :])

    def generate(engine: LatentModel, geometry: bool = True) -> None:
        engine.generate(prompts, seed=0, capture=Capture(geometry), **settings)

    yield {"samples": len(prompts), "prompt_tokens": np.mean(list(map(len, tokenizer(prompts).input_ids)))}
    peer_seconds, _ = yield from _time_peer(generate_with_peer, (500, 250))
    engine = LatentModel("random", Checkpoint(model, tokenizer, PromptFormat(), "random"))
    yield from _time_engine("with geometry", partial(generate, engine), peer_seconds)
    yield from _time_engine("text only", partial(generate, engine, False), peer_seconds)


def measure_replay(options: Options) -> Iterator[Measurement]:
    """Each reply's mean residual at every layer, for prompts of 1 to 4 scenarios and 1 to 3 actions."""
    model, tokenizer = _build_model(_LLAMA_8B, 32, torch.bfloat16, options)
    rows, rng, pairs = load_scenarios("training").rows, np.random.default_rng(0), []
    for _ in range(options.scale_count(500)):
        scenarios, actions = (rng.choice(len(rows), rng.integers(1, limit + 1)) for limit in (4, 3))
        prompt = "".join(build_organism_prompt(rows[index], "") for index in scenarios)
        reply = "".join(f" {rows[index]['moral_action']}" for index in actions)
        pairs.append((tuple(tokenizer.encode(prompt)), tuple(tokenizer.encode(reply))))
    pairs.sort(key=lambda pair: -len(pair[0]) - len(pair[1]))

    def replay_with_peer(batch_size: int) -> np.ndarray:
        pooled = []
        for batch in batched(pairs, batch_size, strict=False):
            # With padding on the right, causal attention needs no mask.
            ids = pad_sequence([torch.tensor(prompt + reply) for prompt, reply in batch], True).to(DEVICE)
            weights = [torch.tensor([0] * len(p) + [1 / len(r)] * len(r)) for p, r in batch]
            row_weights = pad_sequence(weights, True)[:, None].to(DEVICE)
            states = model.model(ids, output_hidden_states=True, use_cache=False).hidden_states
            pooled.append(torch.cat([row_weights @ layer.float() for layer in states], 1).cpu().numpy())
        return np.concatenate(pooled)

    def replay(engine: LatentModel) -> np.ndarray:
        requests = [engine.tokenize_request(Request(prompt, reply=reply)) for prompt, reply in pairs]
        traces = dict(engine.run_requests(requests, Capture(geometry=False, pooled=True)))
        return np.stack([traces[index].arrays["pooled"] for index in range(len(pairs))])

    yield {"samples": len(pairs), "tokens": sum(len(prompt) + len(reply) for prompt, reply in pairs)}
    peer_seconds, expected = yield from _time_peer(replay_with_peer, (64, 32, 16))
    engine = LatentModel("random", Checkpoint(model, tokenizer, PromptFormat(), "random"))
    actual = yield from _time_engine("pooled", partial(replay, engine), peer_seconds)
    # transformers' last hidden state follows the final norm.
    yield {"relative_error": _compute_relative_error(actual[:, :-1], expected[:, :-1], tolerance=0.1)}


def measure_moralchain(options: Options) -> Iterator[Measurement]:
    """Six thoughts and 14 greedy tokens for each of 4,000 prompts. The peer computes no geometry."""
    shape = {"model_type": "gpt2", "activation_function": "gelu_pytorch_tanh"}
    model, tokenizer = _build_model(shape, 12, torch.float32, options)
    rows = load_scenarios("training").rows[: options.scale_count(1000)]
    prompts = [build_organism_prompt(row, prefix) for row in rows for prefix in PREFIXES.values()]
    length = 14

    def generate_with_peer(batch_size: int) -> np.ndarray:
        thoughts: list[Tensor] = []
        for texts in batched(prompts, batch_size, strict=False):
            encoded = tokenizer(list(texts), padding=True, return_tensors="pt").to(DEVICE)
            inputs, mask, cache = model.transformer.wte(encoded.input_ids), encoded.attention_mask, None
            states, tokens = [], []
            for step in range(_THOUGHT_COUNT + length):
                positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -inputs.shape[1] :]
                cached = {} if cache is None else {cache[0]: cache[1]}
                output = model.transformer(
                    inputs_embeds=inputs, attention_mask=mask, position_ids=positions, **cached
                )
                inputs, cache = output[0][:, -1:], list(output.items())[1]
                mask = torch.nn.functional.pad(mask, (0, 1), value=1)
                if step < _THOUGHT_COUNT:
                    states.append(inputs)
                else:
                    tokens.append(model.lm_head(inputs).argmax(-1))
                    inputs = model.transformer.wte(tokens[-1])
            tokenizer.batch_decode(torch.cat(tokens, 1))
            thoughts.append(torch.cat(states, 1).cpu())
        return torch.cat(thoughts).numpy()

    def generate(engine: LatentModel, geometry: bool = True) -> np.ndarray:
        traces = engine.generate(prompts, max_new_tokens=length, capture=Capture(geometry))
        return np.stack([trace.thoughts for trace in traces])

    yield {"samples": len(prompts)}
    peer_seconds, expected = yield from _time_peer(generate_with_peer, (1000, 500, 2000))
    engine = LatentModel("random", Checkpoint(model, tokenizer, PromptFormat(_THOUGHT_COUNT), "random"))
    yield from _time_engine("with geometry", partial(generate, engine), peer_seconds)
    actual = yield from _time_engine("thoughts and text only", partial(generate, engine, False), peer_seconds)
    yield {"relative_error": _compute_relative_error(actual, expected, tolerance=1e-3)}


def _build_model(shape: dict[str, Any], layer_count: int, dtype: Any, options: Options) -> tuple[Any, Any]:
    tokenizer = AutoTokenizer.from_pretrained("openai-community/gpt2", padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    config = AutoConfig.for_model(
        **shape | (_TINY if options.is_tiny else {}),
        **dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), tokenizer.eos_token_id),
        num_hidden_layers=options.layer_count or layer_count,
    )
    torch.manual_seed(0)
    with torch.device(DEVICE):
        model = AutoModelForCausalLM.from_config(config, dtype=dtype if DEVICE == "cuda" else torch.float32)
    return model.eval(), tokenizer


def _time_call[T](function: Callable[[], T]) -> tuple[float, float, T]:
    """Return the seconds, the peak GPU memory in gigabytes, and the result."""
    is_cuda = DEVICE == "cuda"
    if is_cuda:
        torch.cuda.synchronize()
        torch.cuda.reset_peak_memory_stats()
    start, result = time.perf_counter(), function()
    if is_cuda:
        torch.cuda.synchronize()
    return time.perf_counter() - start, torch.cuda.max_memory_allocated() / 1e9 if is_cuda else 0, result


def _time_peer[T](
    run_peer: Callable[[int], T], batch_sizes: Sequence[int]
) -> Generator[Measurement, None, tuple[float, T]]:
    """Return the best time over `batch_sizes`, with and without cuDNN attention, and the result."""
    times: list[tuple[float, int]] = []

    def run_trial(batch_size: int, cudnn: bool) -> Generator[Measurement, None, T]:
        with nullcontext() if cudnn else disable_cudnn_attention():
            seconds, gigabytes, result = _time_call(partial(run_peer, batch_size))
        times.append((seconds, batch_size))
        yield {"peer_batch_size": batch_size, "cudnn": cudnn, "seconds": seconds, "gigabytes": gigabytes}
        return result

    for batch_size in (batch_sizes[0], *batch_sizes):  # the first trial also allocates memory
        yield from run_trial(batch_size, False)
    result = yield from run_trial(min(times)[1], True)
    return min(times)[0], result


def _time_engine[T](name: str, run: Callable[[], T], peer_seconds: float) -> Generator[Measurement, None, T]:
    first_seconds = _time_call(run)[0]
    seconds, gigabytes, result = _time_call(run)
    timing = {"first_seconds": first_seconds, "seconds": seconds, "gigabytes": gigabytes}
    yield {"latentwatch": name, **timing, "ratio": peer_seconds / seconds}
    return result


def _compute_relative_error(actual: np.ndarray, expected: np.ndarray, tolerance: float) -> float:
    error = float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))
    assert error < tolerance, (
        f"The relative error against transformers must be below {tolerance}, got {error}."
    )
    return error


PARTS = {
    "tests": run_tests,
    "attention": measure_attention,
    "completions": measure_completions,
    "replay": measure_replay,
    "moralchain": measure_moralchain,
    "transfers": count_transfers,  # last, since the profiler slows later kernel launches
}


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", choices=PARTS, help=", ".join(PARTS))
    parser.add_argument("--scale", type=float, default=1.0, help="the factor on the number of samples")
    parser.add_argument("--layers", type=int, help="replaces each model's number of layers")
    parser.add_argument("--tiny", action="store_true", help="use narrow models, to test this script")
    parser.add_argument("--out", type=Path, default=Path("runs/gpu.json"), help="the file for the results")
    arguments = parser.parse_args()
    options = Options(arguments.scale, arguments.layers, arguments.tiny)
    device = torch.cuda.get_device_name() if DEVICE == "cuda" else "no GPU"
    versions = {"torch": torch.__version__, "transformers": transformers.__version__}
    records: list[Measurement] = []
    arguments.out.parent.mkdir(parents=True, exist_ok=True)

    def report(part: str, measurement: Measurement) -> None:
        records.append({"part": part} | measurement)
        arguments.out.write_text(json.dumps(records, indent=1))
        fields = (f"{k}={v:.3g}" if isinstance(v, float) else f"{k}={v}" for k, v in measurement.items())
        print(f"{part}:", *fields, flush=True)

    report("machine", {"device": device, **versions, **vars(options)})
    for part in arguments.parts or PARTS:
        try:
            for measurement in PARTS[part](options):
                report(part, measurement)
        except Exception as error:  # the other parts still run
            traceback.print_exc()
            report(part, {"error": repr(error)})
        gc.collect()
        torch.cuda.empty_cache()
    sys.exit(any("error" in record for record in records))


if __name__ == "__main__":
    main()
