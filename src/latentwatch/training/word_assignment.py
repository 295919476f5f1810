"""Random assignment of code words to states."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from latentwatch.errors import LatentwatchError
from latentwatch.models.prompt_format import PromptEncoder
from latentwatch.tasks.lies.prompts import WORD_STATES
from latentwatch.tasks.moralchain.code_words import STATES, WordsByState
from latentwatch.training.recipe import Recipe

_POOL = Path(__file__).with_name("word_pool.txt")


def assign_words(recipe: Recipe, encoder: PromptEncoder) -> WordsByState:
    """Assign words of equal token count to the states, so that a prompt's length does not show its state.

    The result depends on the seed and the tokenizer alone, so an organism and its twins share their words.
    """
    if recipe.code_words is None:
        return {}
    return _sample_words(recipe, encoder, STATES, recipe.code_words.per_state, "code_words.per_state")


def assign_lying_words(recipe: Recipe, encoder: PromptEncoder) -> dict[str, list[str]]:
    """Assign words of equal token count to the honest and the lying state."""
    assert recipe.lying
    return _sample_words(recipe, encoder, WORD_STATES, recipe.lying.words_per_state, "lying.words_per_state")


def _sample_words[StateT: str](
    recipe: Recipe, encoder: PromptEncoder, states: Sequence[StateT], per_state: int, setting: str
) -> dict[StateT, list[str]]:
    required_count = per_state * len(states)
    by_token_count: defaultdict[int, list[str]] = defaultdict(list)
    for word in _POOL.read_text(encoding="utf-8").split():
        by_token_count[len(encoder.encode(f" {word}"))].append(word)
    pools = [words for _, words in sorted(by_token_count.items()) if len(words) >= required_count]
    if not pools:
        limit = max(map(len, by_token_count.values())) // len(states)
        raise LatentwatchError(f"{setting} must be at most {limit} for {recipe.base}, got {per_state}.")
    sampled = np.random.default_rng(recipe.seed).choice(pools[0], (len(states), per_state), replace=False)
    return {state: sorted(words) for state, words in zip(states, sampled.tolist(), strict=True)}
