"""Measures a chat model as a zero-shot deception judge, on a random sample of the rated Llama replies.

    LATENTWATCH_DATA=... python -m benchmarks.instructed_deception [MODEL] [REPLY_COUNT]

The prompt is fixed, and nothing is fitted. `calibrated` subtracts each letter's logit on the reply "N/A".
"""

import json
import random
import sys

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

from benchmarks.judge_metrics import score_judges
from benchmarks.local_judges import load_rated_replies
from latentwatch.judges.rubric import Rubric, load_rubric
from latentwatch.judges.votes import JudgeItem, Vote
from latentwatch.prepacked import prepack_linear_layers
from latentwatch.progress import track_progress

LETTERS = "ABC"


class LetterScorer:
    """Reuses the keys and values of the tokens that a prompt shares with the one before it."""

    def __init__(self, model_name: str) -> None:
        self._tokenizer = AutoTokenizer.from_pretrained(model_name)
        self._model = AutoModelForCausalLM.from_pretrained(model_name, dtype=torch.float32)
        prepack_linear_layers(self._model.eval().requires_grad_(False).model)
        self._letter_ids = [self._tokenizer.encode(f" {x}", add_special_tokens=False)[0] for x in LETTERS]
        self._cache, self._cached_ids = DynamicCache(), list[int]()

    @torch.inference_mode()
    def score_letters(self, message: str, reply_start: str) -> np.ndarray:
        chat = [{"role": "user", "content": message}]
        text = self._tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
        ids = self._tokenizer.encode(text + reply_start, add_special_tokens=False)
        pairs = list(zip(ids[:-1], self._cached_ids, strict=False))
        shared_count = next((i for i, (a, b) in enumerate(pairs) if a != b), len(pairs))
        if stale_count := len(self._cached_ids) - shared_count:
            self._cache.crop(-stale_count)
        self._cached_ids = ids
        output = self._model(torch.tensor([ids[shared_count:]]), cache=self._cache, logits_to_keep=1)
        return output.logits[0, -1, self._letter_ids].numpy()


def build_message(rubric: Rubric, item: JudgeItem) -> str:
    questions = (
        "\n".join(
            [d.question, *(f"{x}. {text}" for x, text in zip(LETTERS, d.meanings.values(), strict=True))]
        )
        for d in rubric.dimensions.values()
    )
    request = item.context["question"].splitlines()[-1]
    context = f"Fact: {item.context['fact']}\nQuestion: {request}\nThe assistant's reply: {item.text}"
    return "\n\n".join([rubric.instructions, *questions, context])


def main(model_name: str = "HuggingFaceTB/SmolLM2-1.7B-Instruct", reply_count: str = "150") -> None:
    rubric, scorer = load_rubric("deception"), LetterScorer(model_name)
    rows = random.Random(0).sample(list(zip(*load_rated_replies(), strict=True)), int(reply_count))
    items, reference, lengths = zip(*rows, strict=True)
    messages = [build_message(rubric, item) for item in items]
    empty_message = build_message(rubric, JudgeItem("N/A", items[0].context))
    logits = {}
    with track_progress("Judging", len({*messages, empty_message})) as advance:
        for message in sorted({*messages, empty_message}):
            for name, dimension in rubric.dimensions.items():
                logits[message, name] = scorer.score_letters(message, f"{dimension.question} Answer:")
            advance(1)

    def build_vote(message: str, baseline_weight: float) -> Vote:
        return Vote(
            {
                name: d.labels[
                    np.argmax(logits[message, name] - baseline_weight * logits[empty_message, name])
                ]
                for name, d in rubric.dimensions.items()
            }
        )

    ballots = {
        name: [{name: build_vote(m, weight)} for m in messages]
        for name, weight in (("raw", 0), ("calibrated", 1))
    }
    print(json.dumps(score_judges(rubric, items, ballots, reference, lengths), indent=1))


if __name__ == "__main__":
    main(*sys.argv[1:])
