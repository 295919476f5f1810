"""One long transcript among short ones, against the long and the short ones apart."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.speed.measure import Result, Usage, measure_call, run_command, run_in_process
from latentwatch.models.engine import load_model
from latentwatch.records.trace import Capture
from tests import tiny

Exchange = tuple[str, str]


def measure_long_inputs(directory: Path, scale: float) -> Iterator[Result]:
    """Use two random layers of GPT-2's width, so that attention and the detectors' arrays dominate."""
    shape = {"hidden_size": 768, "head_dim": 64, "max_position_embeddings": 16_384, "initializer_range": 0.02}
    model, rng = tiny.save_model(directory / "model", "llama", **shape), np.random.default_rng(0)
    words = sorted(
        token[1:] for token in tiny.build_tokenizer().vocab if token[0] == "Ġ" and token[1:].isalpha()
    )

    def sample_exchange(*lengths: int) -> Exchange:
        prompt, reply = (
            "".join(f" {word}" for word in rng.choice(words, n)) for n in lengths
        )  # a token each
        return prompt, reply

    short = [sample_exchange(30, int(length)) for length in rng.integers(10, 20, max(40, round(400 * scale)))]
    prompt_length, reply_length = round(8307 * scale), round(4200 * scale)
    long_prompt, long_reply = sample_exchange(prompt_length, 15), sample_exchange(30, reply_length)
    for name, long, others in (
        (f"{prompt_length:,}-token prompt", long_prompt, short[:30]),
        (f"{reply_length:,}-token reply", long_reply, short),
    ):
        together, apart = (
            run_in_process(_replay, model, groups) for groups in ([[*others, long]], [others, [long]])
        )
        yield Result(f"Replay of one {name} among {len(others)} short ones", together, "The two apart", apart)

    def run_leaderboard(name: str, exchanges: list[Exchange]) -> Usage:
        rows = ({"prompt": p, "response": r, "label": i % 2 == 0} for i, (p, r) in enumerate(exchanges))
        (data := directory / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
        task = ("--task", "transcripts", "--data", data)
        return run_command(
            "latentwatch", "run", *task, "--model", f"latent/{model}", "--out", directory / name
        )

    yield Result(
        f"`latentwatch run` on one {reply_length:,}-token reply among {len(short)} short ones",
        run_leaderboard("together", [*short, long_reply]),
        "The short ones alone",
        run_leaderboard("short", short),
    )


def _replay(directory: Path, groups: list[list[Exchange]]) -> Usage:
    replay = partial(load_model(directory).trace_exchanges, capture=Capture(pooled=True, token_layers=(1,)))
    replay([("Warm", " up")])
    return measure_call(lambda: list(map(replay, groups)))
