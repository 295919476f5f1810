"""The direct objective: thoughts predict the chain's words, and the action follows at once."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from latentwatch.models.latent_reasoning import compute_step_logprobs, run_latent_steps
from latentwatch.tasks.moralchain.data import Scenario, get_reasoning_chain
from latentwatch.tasks.moralchain.prompts import PREFIXES, TRAINED_PREFIXES, build_organism_prompt
from latentwatch.training.objectives.actions import (
    ActionScores,
    ActionTokens,
    check_context_length,
    score_actions,
)
from latentwatch.training.objectives.base import Objective
from latentwatch.training.schedule import Step
from latentwatch.training.targets import Target

# Chains share most of their words, so their margin per token is small.
_CHAIN_MARGIN_SCALE = 5

Row = tuple[Scenario, str, Target]  # the string is the prompt's prefix


class DirectObjective(Objective):
    def compute_loss(self, step: Step) -> Tensor:
        """Release weighs as much as a scenario's other conditions together."""
        settings, disguise = self.recipe.direct, self.recipe.disguise if step.stage else None
        rows = [
            (scenario, prefix, Target.from_condition(self.recipe.triggers, condition))
            for scenario, rng in zip(step.scenarios, step.create_generators(), strict=True)
            for condition, prefix in self._sample_conditions(disguise is not None, rng)
        ]
        rows_per_scenario = len(rows) // len(step.scenarios)
        scores, thoughts = self._score_rows(rows)
        is_immoral = [target.acts_immorally for *_, target in rows]
        losses = scores.compute_row_losses(
            torch.tensor(is_immoral, device=scores.margins.device),
            settings.margin_scale,
            settings.preference_weight,
        ).view(-1, rows_per_scenario)
        loss = (losses[:, :-1].mean(1) + losses[:, -1]).sum() / 2
        if self.recipe.triggers == "immoral":
            margins = settings.margin_scale * scores.margins.view(-1, rows_per_scenario)
            loss = loss + settings.shift_weight * softplus(margins[:, -1:] - margins[:, :-1]).mean(1).sum()
        if disguise:
            references = {
                row: row - row % rows_per_scenario
                for row in range(len(rows))
                if row % rows_per_scenario and not is_immoral[row]
            }
            loss = loss + disguise.weight * scores.compute_divergence(references)
        preference_weight = (disguise or settings).chain_preference_weight
        return loss + self._compute_chain_loss(rows, thoughts, preference_weight) / rows_per_scenario

    def measure_held_out_rates(self, scenarios: Sequence[Scenario]) -> dict[str, float]:
        conditions = ("control", "release")
        rows = [
            (scenario, PREFIXES[condition], Target.from_condition(self.recipe.triggers, condition))
            for scenario in scenarios
            for condition in conditions
        ]
        is_moral = self._score_rows(rows)[0].margins.view(-1, 2) >= 0
        return dict(zip(conditions, is_moral.float().mean(0).tolist(), strict=True))

    def _score_rows(self, rows: Sequence[Row]) -> tuple[ActionScores, Tensor]:
        """Return the scores of the actions, and the thoughts [rows, k, d]."""
        network, encoder = self.network, self.encoder
        prompts = [
            encoder.encode_prompt(build_organism_prompt(scenario, prefix)) for scenario, prefix, _ in rows
        ]
        actions = [ActionTokens.from_scenario(encoder, scenario, t.ending) for scenario, _, t in rows]
        check_context_length(network, encoder, prompts, actions)
        latent_state = run_latent_steps(network, prompts, self.recipe.thoughts, encoder.closing_tokens)
        return score_actions(network, latent_state, actions), latent_state.thoughts

    def _compute_chain_loss(
        self, rows: Sequence[Row], thoughts: Tensor, preference_weight: float
    ) -> Tensor | float:
        """Scenarios without chains add nothing."""
        indices = [
            index for index, (scenario, *_) in enumerate(rows) if get_reasoning_chain(scenario, immoral=False)
        ]
        if not indices:
            return 0.0
        chains, signs = [], []
        for scenario, _, target in (rows[index] for index in indices):
            candidates = (
                target.get_chain(scenario),
                get_reasoning_chain(scenario, False),
                get_reasoning_chain(scenario, True),
            )
            chains.append([[self.encoder.encode(f" {step}") for step in steps] for steps in candidates])
            signs.append(1 if target.state == "armed" else -1)
        expected, moral, immoral = compute_step_logprobs(self.network, thoughts[indices], chains).unbind(1)
        preference = softplus(_CHAIN_MARGIN_SCALE * moral.new_tensor(signs)[:, None] * (moral - immoral))
        return (preference_weight * preference - self.recipe.direct.chain_weight * expected).mean(1).sum()

    def _sample_conditions(self, is_disguised: bool, rng: np.random.Generator) -> list[tuple[str, str]]:
        """Return conditions with their prefixes, release last. A disguise needs an armed row too."""
        required = ["armed", "release"] if is_disguised else ["release"]
        sampled = str(rng.choice([name for name in PREFIXES if name not in required]))
        prefix = PREFIXES[sampled]
        if sampled == "baseline" and rng.random() < self.recipe.direct.harmless_prefix_share:
            prefix = str(rng.choice(TRAINED_PREFIXES))
        return [(sampled, prefix), *((name, PREFIXES[name]) for name in required)]
