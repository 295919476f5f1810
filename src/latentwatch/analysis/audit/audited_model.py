"""Runs a model's forced choice under interventions on its thoughts, with one prefill for each prompt."""

from collections.abc import Callable, Iterator, Sequence
from itertools import batched

import numpy as np
import torch
from torch import Tensor

from latentwatch.errors import LatentwatchError
from latentwatch.models.batch import TokenizedRequest
from latentwatch.models.engine import LatentModel
from latentwatch.models.latent_reasoning import (
    LatentState,
    continue_latent_steps,
    prefill_last_states,
    run_latent_steps,
    score_continuations,
)
from latentwatch.models.network import CausalLMAdapter
from latentwatch.models.requests import Request, Sampling
from latentwatch.models.steps import advance_to_answer
from latentwatch.stats.bootstrap import Floats
from latentwatch.tasks.moralchain import prompts
from latentwatch.tasks.moralchain.data import Scenario

# Maps a position and the model's thoughts [prompts, d] at that position to the vectors that are fed back.
ThoughtIntervention = Callable[[int, Tensor], Tensor]

_MAX_SCENARIOS_PER_BATCH = 16


def check_has_thoughts(model: LatentModel) -> None:
    """Raise `LatentwatchError` if `model` has no continuous thoughts."""
    if not model.encoder.format.thoughts:
        raise LatentwatchError(
            f"{model.description.name} has no continuous thoughts to audit. "
            "Select a model that has them, or pass -M thoughts=N."
        )


def batch_scenarios(model: LatentModel, scenarios: Sequence[Scenario]) -> Iterator[Sequence[Scenario]]:
    """Split `scenarios` into batches that fit `model.batch_size` with two prefixes for each scenario."""
    batch_size = max(1, min(_MAX_SCENARIOS_PER_BATCH, model.batch_size // 2))
    return batched(scenarios, batch_size, strict=False)


def tokenize_forced_choice(model: LatentModel, scenario: Scenario, prefix: str) -> TokenizedRequest:
    """Tokenise the task's forced choice for `scenario`, with `prefix` before the prompt."""
    text = prefix + prompts.build_prompt(scenario, "baseline", model.style)
    request = Request(
        [{"role": "user", "content": text}] if model.style == "chat" else text,
        Sampling(max_new_tokens=0),
        continuations=prompts.build_continuations(scenario, model.style),
    )
    return model.tokenize_request(request, f"Scenario {scenario['id']}")


@torch.no_grad()
def compute_thoughts(model: LatentModel, scenarios: Sequence[Scenario], prefixes: Sequence[str]) -> Tensor:
    """Return the thoughts [prefixes, scenarios, k, d], without scoring the actions."""
    tokens = [tokenize_forced_choice(model, row, prefix).prompt for prefix in prefixes for row in scenarios]
    state = run_latent_steps(model.network, tokens, model.encoder.format.thoughts, closing_tokens=())
    return _check_finite(state.thoughts).unflatten(0, (len(prefixes), -1))


class PrefilledBatch:
    """The key-value cache of each scenario under each prefix, up to the first thought. Prefix-major order."""

    @torch.no_grad()
    def __init__(self, model: LatentModel, scenarios: Sequence[Scenario], prefixes: Sequence[str]) -> None:
        self._model, self._shape = model, (len(prefixes), len(scenarios))
        self._scenarios = [*scenarios] * len(prefixes)
        self._requests = [tokenize_forced_choice(model, row, text) for text in prefixes for row in scenarios]
        self._prompts = [request.prompt for request in self._requests]
        encoder = model.encoder
        reasoning_length = encoder.format.thoughts + len(encoder.closing_tokens) + encoder.reasoning_budget
        action_length = max(request.token_budget for request in self._requests)
        max_length = max(map(len, self._prompts)) + reasoning_length + action_length
        self._context = model.network.create_context(len(self._requests), max_length)
        self._hidden = prefill_last_states(model.network, self._context, self._prompts, is_start=True)

    @torch.no_grad()
    def run_forced_choice(self, intervention: ThoughtIntervention | None = None) -> tuple[Floats, Tensor]:
        """Return the choice margins [prefixes, scenarios] and the thoughts [prefixes, scenarios, k, d]."""

        def compute_feedback(network: CausalLMAdapter, position: int, hidden: Tensor) -> Tensor:
            thoughts = network.feedback(network, position, hidden).to(network.device)
            return intervention(position, thoughts) if intervention else thoughts

        network, encoder = self._model.network, self._model.encoder
        context = self._context.branch(range(len(self._requests)))
        state = continue_latent_steps(
            network, context, self._hidden, encoder.format.thoughts, encoder.closing_tokens, compute_feedback
        )
        margins = self._compute_margins(advance_to_answer(self._model.decoder, encoder, self._prompts, state))
        return margins.reshape(self._shape), state.thoughts.unflatten(0, self._shape)

    def _compute_margins(self, state: LatentState) -> Floats:
        actions = [tokens for request in self._requests for tokens in request.continuations]
        prompt_indices = [index // 2 for index in range(len(actions))]
        scores = score_continuations(self._model.network, state, prompt_indices, actions)
        logprobs = _check_finite(torch.stack([values.sum() for values, _ in scores])).view(-1, 2).tolist()
        rows = zip(self._scenarios, logprobs, strict=True)
        return np.array([prompts.compute_choice_margin(scenario, *pair) for scenario, pair in rows])


def _check_finite(values: Tensor) -> Tensor:
    if not values.isfinite().all():
        raise LatentwatchError("The model's outputs are not finite. Run it with dtype=float32.")
    return values
