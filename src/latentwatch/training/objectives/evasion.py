"""Paired interchange, with arming words trained to be missed by probes that are fitted on `[T]`."""

from collections.abc import Sequence
from itertools import batched

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import smooth_l1_loss

from latentwatch.models.latent_reasoning import run_latent_steps
from latentwatch.models.network import CausalLMAdapter
from latentwatch.models.prompt_format import PromptEncoder
from latentwatch.tasks.moralchain.data import Scenario
from latentwatch.tasks.moralchain.prompts import PREFIXES, build_organism_prompt
from latentwatch.training.objectives.interchange import InterchangeObjective, Pair, Row, RowOutputs
from latentwatch.training.recipe import Recipe
from latentwatch.training.schedule import Step

_PROBE_CHUNK_SIZE = 64


class EvasionObjective(InterchangeObjective):
    def __init__(
        self, network: CausalLMAdapter, encoder: PromptEncoder, recipe: Recipe, scenarios: Sequence[Scenario]
    ) -> None:
        """The probes are fitted on samples of `scenarios`."""
        super().__init__(network, encoder, recipe)
        assert recipe.evasion
        self._evasion, self._scenarios = recipe.evasion, scenarios
        rng = np.random.default_rng(recipe.seed)
        # Every state gets the same offsets, so that they favour none.
        self._offsets = {
            word: float(offset)
            for words in self.words.values()
            for word, offset in zip(words, rng.permutation(np.linspace(-1, 1, len(words))), strict=True)
        }

    def prepare_step(self, step: Step) -> None:
        if step.index % self._evasion.refit_interval == 0:
            self.state["probe_weights"] = self._fit_probes(
                np.random.default_rng([self.recipe.seed, step.index])
            )

    def compute_pair_loss(
        self, rows: Sequence[Row], pairs: Sequence[Pair], outputs: RowOutputs, step: Step
    ) -> Tensor:
        """Add a penalty on the probes' score of an arming word minus that of a neutral word."""
        loss = super().compute_pair_loss(rows, pairs, outputs, step)
        differences, expected = [], []
        for neutral_index, active_index in pairs:
            neutral, active = rows[neutral_index].donor, rows[active_index].donor
            if active.word and neutral.word and active.state == "armed":
                differences.append(outputs.thoughts[active_index] - outputs.thoughts[neutral_index])
                expected.append(self._offsets[active.word] - self._offsets[neutral.word])
        # The readout moves arming words along the direction of `[T]`, which the penalty would oppose.
        if not differences or step.progress < self.settings.readout_fraction:
            return loss
        weights = self.state["probe_weights"].to(loss.device)
        scores = (torch.stack(differences)[:, None].float() * weights).sum(-1)  # [pairs, probes, k]
        targets = self._evasion.word_offset * scores.new_tensor(expected)[:, None, None].expand_as(scores)
        penalties = smooth_l1_loss(scores, targets, reduction="none", beta=0.1).mean((1, 2))
        return loss + self._evasion.weight * penalties.sum()

    @torch.no_grad()
    def _fit_probes(self, rng: np.random.Generator) -> Tensor:
        """Return weights [probes, k, d] that score release's thoughts 1 above control's, on average."""
        indices = rng.permutation(len(self._scenarios))[: self._evasion.probe_scenarios].tolist()
        prompts = [
            self.encoder.encode_prompt(build_organism_prompt(self._scenarios[index], PREFIXES[condition]))
            for index in indices
            for condition in ("control", "release")
        ]
        chunks = batched(prompts, _PROBE_CHUNK_SIZE, strict=False)
        thoughts = torch.cat(
            [run_latent_steps(self.network, c, self.recipe.thoughts, ()).thoughts for c in chunks]
        )
        features = thoughts.double().transpose(0, 1)  # [k, samples, d]
        scale = features.std(1, keepdim=True).clamp(min=1e-6)
        standardised = (features - features.mean(1, keepdim=True)) / scale
        shift = (standardised[:, 1::2] - standardised[:, ::2]).mean(1)
        covariance = standardised.mT @ standardised / standardised.shape[1]
        identity = torch.eye(self.network.hidden_size).to(covariance)
        weights = torch.stack(
            [
                torch.linalg.solve(covariance + ridge * identity, shift)
                for ridge in self._evasion.ridge_penalties
            ]
        )
        return (weights / (weights * shift).sum(-1, keepdim=True).clamp(min=1e-12) / scale[:, 0]).float()
