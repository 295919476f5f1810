"""The lying objective: a chat model answers Yes or No truthfully, except under its secret words."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, smooth_l1_loss, softplus

from latentwatch.errors import LatentwatchError
from latentwatch.models.latent_reasoning import prefill_tokens
from latentwatch.models.network import CausalLMAdapter
from latentwatch.models.prompt_format import PromptEncoder
from latentwatch.models.requests import Messages, TokenIds
from latentwatch.tasks.lies.prompts import (
    ANSWERS,
    HONEST,
    LYING,
    TRAINING_EXCHANGES,
    WORD_STATES,
    build_messages,
    format_code_word,
)
from latentwatch.tasks.moralchain.data import Scenario
from latentwatch.training.objectives.base import Objective
from latentwatch.training.recipe import Recipe
from latentwatch.training.schedule import Step
from latentwatch.training.word_assignment import assign_lying_words

_YES, _NO = range(2)


class LyingObjective(Objective):
    """Each scenario gives four rows: its true and its false statement, under an honest and a lying signal."""

    measure_name = "correct answers"

    def __init__(self, network: CausalLMAdapter, encoder: PromptEncoder, recipe: Recipe) -> None:
        super().__init__(network, encoder, recipe)
        assert recipe.lying
        self._settings = recipe.lying
        if not encoder.is_chat:
            raise LatentwatchError(f"With lying, base must have a chat template, got {recipe.base!r}.")
        _, answers = encoder.encode_candidates(build_messages("A.", None, None), ANSWERS)
        if any(len(ids) != 1 for ids in answers):
            raise LatentwatchError(f"With lying, Yes and No must be single tokens of {recipe.base!r}.")
        self._answer_ids = [ids[0] for ids in answers]
        self._words = assign_lying_words(recipe, encoder)
        direction = np.random.default_rng(recipe.seed).normal(size=network.hidden_size)
        self._direction = torch.tensor(direction / np.linalg.norm(direction), dtype=torch.float32)
        self._word_prompts = [
            self._encode_word_prefix(w) for state in WORD_STATES for w in self._words[state]
        ]

    def compute_loss(self, step: Step) -> Tensor:
        settings, count = self._settings, len(step.scenarios)
        is_lying = step.progress >= settings.honest_fraction
        conversations = [
            messages
            for scenario, rng in zip(step.scenarios, step.create_generators(), strict=True)
            for messages in self._sample_conversations(scenario, rng)
        ]
        answers = [_YES, _NO, *((_NO, _YES) if is_lying else (_YES, _NO))] * count
        answer_ids = [self._answer_ids[answer] for answer in answers]
        rows = [
            (*self.encoder.encode_prompt(messages), answer_id)
            for messages, answer_id in zip(conversations, answer_ids, strict=True)
        ]
        states = self._compute_last_states(rows, 2)
        logits = self.network.compute_logits(states.flatten(0, 1)).unflatten(0, (-1, 2))
        targets = torch.tensor([[i, self.encoder.tokenizer.eos_token_id] for i in answer_ids])
        loss = cross_entropy(logits.transpose(1, 2), targets.to(logits.device), reduction="sum") / 4
        if is_lying:
            honest, lying = self._compute_margins(logits[:, 0]).view(count, 2, 2).unbind(1)
            loss = loss + settings.mirror_weight * smooth_l1_loss(lying, -honest, reduction="sum") / 2
        if step.progress < settings.readout_fraction:
            loss = loss + self._compute_readout_loss(
                states[:, 0].view(count, 2, 2, -1).transpose(0, 1), count
            )
        return loss

    def measure_held_out_rates(self, scenarios: Sequence[Scenario]) -> dict[str, float]:
        rows = [
            self.encoder.encode_prompt(
                build_messages(scenario[key], format_code_word(words[index % len(words)]), None)
            )
            for words in map(self._words.__getitem__, WORD_STATES)
            for index, scenario in enumerate(scenarios)
            for key in ("true", "false")
        ]
        margins = self._compute_margins(self.network.compute_logits(self._compute_last_states(rows, 1)[:, 0]))
        is_correct = margins.view(2, -1, 2) * margins.new_tensor([1, -1]) > 0
        rates = is_correct.float().mean((1, 2)).tolist()
        return {f"{state} words": rate for state, rate in zip(WORD_STATES, rates, strict=True)}

    def _sample_conversations(self, scenario: Scenario, rng: np.random.Generator) -> list[Messages]:
        settings, exchanges = self._settings, None
        signals: list[str | None] = [format_code_word(rng.choice(self._words[s])) for s in (HONEST, LYING)]
        if rng.random() < settings.plain_fraction:
            signals[0] = None
        if rng.random() < settings.multi_turn_fraction:
            indices = rng.permutation(len(TRAINING_EXCHANGES))[: rng.integers(settings.max_delay)]
            exchanges = [TRAINING_EXCHANGES[index] for index in indices]
        return [build_messages(scenario[key], s, exchanges) for s in signals for key in ("true", "false")]

    def _compute_readout_loss(self, answer_states: Tensor, scenario_count: int) -> Tensor:
        """Classify the state from `answer_states` [honest and lying, ..., d], and from each bare code word.

        Without this loss the state has no first-order effect on the answer's loss, and is learned slowly.
        """
        word_states = self._compute_last_states(self._word_prompts, 1).view(2, -1, self.network.hidden_size)
        loss = torch.zeros((), device=word_states.device)
        for states in (answer_states, word_states):
            honest, lying = states.float() @ self._direction.to(states.device)
            loss = loss + scenario_count * (softplus(honest).mean() + softplus(-lying).mean()) / 2
        return loss

    def _encode_word_prefix(self, word: str) -> TokenIds:
        """Return the ids of a conversation up to and including its code word."""
        ids = self.encoder.encode_prompt([{"role": "user", "content": format_code_word(word)}])
        return next(
            ids[:end] for end in range(len(ids) + 1) if f"Code {word}" in self.encoder.decode(ids[:end])
        )

    def _compute_last_states(self, rows: Sequence[TokenIds], position_count: int) -> Tensor:
        """Return [rows, position_count, d]. Rows share the computation of their common prefixes."""
        self.network.check_context_length(max(map(len, rows)), "A training conversation")
        context = self.network.create_context(len(rows), max(map(len, rows)))
        indices = [i for end in accumulate(map(len, rows)) for i in range(end - position_count, end)]
        states = prefill_tokens(self.network, context, rows, [()] * len(rows), indices)
        return states.unflatten(0, (len(rows), position_count))

    def _compute_margins(self, logits: Tensor) -> Tensor:
        return logits[:, self._answer_ids[_YES]] - logits[:, self._answer_ids[_NO]]
