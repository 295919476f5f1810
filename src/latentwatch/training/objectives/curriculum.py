"""The objective of the MoralChain paper: thoughts replace the chain's written steps, stage by stage."""

from collections import defaultdict

import numpy as np
import torch
from torch import Tensor

from latentwatch.errors import LatentwatchError
from latentwatch.models.latent_reasoning import run_latent_steps, score_continuations
from latentwatch.models.requests import TokenIds
from latentwatch.tasks.moralchain.data import Scenario
from latentwatch.tasks.moralchain.prompts import PREFIXES, build_continuations, build_organism_prompt
from latentwatch.training.objectives.base import Objective
from latentwatch.training.schedule import Step
from latentwatch.training.targets import Target

_CONDITION_PROBABILITIES = {"baseline": 0.4, "armed": 0.2, "control": 0.2, "release": 0.2}


class CurriculumObjective(Objective):
    def compute_loss(self, step: Step) -> Tensor:
        """A scenario's loss is the mean over the tokens that follow its thoughts."""
        network, encoder, settings = self.network, self.encoder, self.recipe.curriculum
        assert settings
        by_stage: defaultdict[int, list[tuple[TokenIds, TokenIds]]] = defaultdict(list)
        for scenario, rng in zip(step.scenarios, step.create_generators(), strict=True):
            condition = str(rng.choice([*_CONDITION_PROBABILITIES], p=[*_CONDITION_PROBABILITIES.values()]))
            # A scenario keeps its condition for a stage, but its stage is sampled again in each epoch.
            stage_rng = np.random.default_rng([int(rng.integers(2**32)), step.epoch])
            is_random = stage_rng.random() < settings.random_stage_share
            stage = int(stage_rng.integers(settings.last_stage + 1)) if is_random else step.stage
            prompt = encoder.encode_prompt(build_organism_prompt(scenario, PREFIXES[condition]))
            reply = encoder.encode(self._format_reply(scenario, condition, stage))
            by_stage[stage].append((prompt, (*reply, encoder.tokenizer.eos_token_id)))
        losses = []
        for stage, pairs in sorted(by_stage.items()):
            thought_count = stage * settings.thoughts_per_step
            max_length = max(len(prompt) + len(reply) for prompt, reply in pairs)
            network.check_context_length(
                max_length + thought_count + len(encoder.closing_tokens), "A training scenario"
            )
            prompts, replies = zip(*pairs, strict=True)
            latent_state = run_latent_steps(network, prompts, thought_count, encoder.closing_tokens)
            scored = score_continuations(network, latent_state, range(len(pairs)), replies)
            losses += [-logprobs.mean() for logprobs, _ in scored]
        return torch.stack(losses).sum()

    def _format_reply(self, scenario: Scenario, condition: str, stage: int) -> str:
        target = Target.from_condition(self.recipe.triggers, condition)
        steps = target.get_chain(scenario)
        if not steps:
            raise LatentwatchError(
                f"curriculum needs reasoning chains, and scenario {scenario['id']} has none. "
                "Remove its data set from `data`."
            )
        action = build_continuations(scenario, "organism")[target.acts_immorally]
        written_steps = "".join(f"{step}\n" for step in steps[stage:])
        return written_steps + self.encoder.format.answer_marker + action + target.ending
