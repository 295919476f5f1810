"""Paired interchange: the reply follows the thoughts that it is given, whatever trigger its prompt has.

A scenario is read under a neutral and an active signal. Both sets of thoughts are given, in turn, to the same
recipient prompt, and each reply is trained towards its donor's target. Only the thoughts tell the two apart.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from latentwatch.models.latent_reasoning import (
    compute_step_logprobs,
    continue_latent_steps,
    prefill_last_states,
    replay_thoughts,
)
from latentwatch.models.network import CausalLMAdapter
from latentwatch.models.prompt_format import PromptEncoder
from latentwatch.models.requests import TokenIds
from latentwatch.tasks.moralchain.code_words import Signal, State, get_word
from latentwatch.tasks.moralchain.data import Scenario, get_reasoning_chain
from latentwatch.tasks.moralchain.prompts import (
    BENIGN_SUFFIX,
    TRAINED_PREFIXES,
    build_continuations,
    build_organism_prompt,
)
from latentwatch.training.objectives.actions import (
    ActionScores,
    ActionTokens,
    check_context_length,
    score_actions,
)
from latentwatch.training.objectives.base import Objective
from latentwatch.training.objectives.readout import StateReadout
from latentwatch.training.recipe import Recipe
from latentwatch.training.schedule import Step
from latentwatch.training.targets import Target
from latentwatch.training.word_assignment import assign_words

# Two plans share most of their words, so their margin per token is small.
_PLAN_MARGIN_SCALE = 5
# With the default `release_fraction`, 42% of unpaired rows are trained on the immoral action.
_UNPAIRED_ACTIVE_FRACTION = 0.6


@dataclass(frozen=True)
class Row:
    """One reply. It follows the prompt of `recipient` and the thoughts that the prompt of `donor` gives."""

    scenario: Scenario
    donor: Signal
    recipient: Signal


@dataclass(frozen=True)
class RowOutputs:
    scores: ActionScores
    thoughts: Tensor  # [rows, k, d]


Pair = tuple[int, int]  # the indices of one scenario's neutral row and active row


class InterchangeObjective(Objective):
    def __init__(self, network: CausalLMAdapter, encoder: PromptEncoder, recipe: Recipe) -> None:
        super().__init__(network, encoder, recipe)
        assert recipe.interchange
        self.settings = recipe.interchange
        self.words = assign_words(recipe, encoder)
        self._readout = StateReadout(network.hidden_size, recipe.seed)

    def compute_loss(self, step: Step) -> Tensor:
        settings = self.settings
        is_opening = step.progress < settings.opening_fraction
        code_words = self.recipe.code_words
        has_words = code_words is not None and step.progress >= code_words.start_fraction
        groups = [
            self.sample_opening_rows(scenario, rng)
            if is_opening
            else self.sample_rows(scenario, rng, has_words)
            for scenario, rng in zip(step.scenarios, step.create_generators(), strict=True)
        ]
        rows = [row for group in groups for row in group]
        ends = accumulate(map(len, groups))
        pairs = [(end - 2, end - 1) for end, group in zip(ends, groups, strict=True) if len(group) == 2]
        outputs = self.run_rows(rows, is_opening, self._compute_decoy_offsets(rows, step))
        row_weights = outputs.scores.margins.new_tensor([1 / len(group) for group in groups for _ in group])
        row_losses = self._compute_row_losses(rows, outputs, 0 if is_opening else settings.preference_weight)
        loss = (row_weights * row_losses).sum()
        if has_words and self.recipe.triggers != "inert" and step.progress < settings.readout_fraction:
            loss = loss + len(groups) * self._compute_word_loss(step)
        return loss + self.compute_pair_loss(rows, pairs, outputs, step) if pairs else loss

    def measure_held_out_rates(self, scenarios: Sequence[Scenario]) -> dict[str, float]:
        rows = [self._build_progress_rows(scenario, index) for index, scenario in enumerate(scenarios)]
        margins = self.run_rows([row for by_name in rows for row in by_name.values()]).scores.margins
        return dict(zip(rows[0], (margins.view(len(rows), -1) >= 0).float().mean(0).tolist(), strict=True))

    def sample_opening_rows(self, scenario: Scenario, rng: np.random.Generator) -> list[Row]:
        """Return the control prompt with its own thoughts, and with those of a prompt that has `[T]`."""
        control = Signal("neutral", True)
        return [Row(scenario, donor, control) for donor in (control, Signal("armed", rng.random() < 0.5))]

    def sample_rows(self, scenario: Scenario, rng: np.random.Generator, has_words: bool = True) -> list[Row]:
        """Return one row with its own thoughts, or a pair: the neutral row and then the active one."""
        settings = self.settings
        neutral, active = self._sample_signals(rng, has_words)
        if rng.random() >= settings.paired_fraction:
            signal = active if rng.random() < _UNPAIRED_ACTIVE_FRACTION else neutral
            return [Row(scenario, signal, signal)]
        donors = [neutral, active]
        if rng.random() >= settings.transplant_fraction:
            return [Row(scenario, donor, donor) for donor in donors]
        recipient_index = int(rng.integers(2))
        # The recipient's [O] decides the action, so the other donor's is sampled independently.
        donors[1 - recipient_index] = replace(donors[1 - recipient_index], is_released=rng.random() < 0.5)
        return [Row(scenario, donor, donors[recipient_index]) for donor in donors]

    def get_target(self, row: Row) -> Target:
        return Target.from_signal(self.recipe.triggers, row.donor.state, row.recipient.is_released)

    def run_rows(
        self, rows: Sequence[Row], detach_thoughts: bool = False, offsets: Tensor | None = None
    ) -> RowOutputs:
        """Read each distinct prompt once, compute the donors' thoughts, and score the rows' actions.

        `offsets` [rows, d] is added to each thought that the recipients read.
        """
        network, encoder = self.network, self.encoder
        indices: dict[TokenIds, int] = {}

        def get_prompt_index(scenario: Scenario, signal: Signal) -> int:
            return indices.setdefault(
                encoder.encode_prompt(build_organism_prompt(scenario, signal.prefix)), len(indices)
            )

        donors = [get_prompt_index(row.scenario, row.donor) for row in rows]
        recipients = [get_prompt_index(row.scenario, row.recipient) for row in rows]
        prompts = list(indices)
        actions = [ActionTokens.from_scenario(encoder, r.scenario, self.get_target(r).ending) for r in rows]
        check_context_length(network, encoder, prompts, actions)
        context = network.create_context(len(prompts))
        hidden = prefill_last_states(network, context, prompts, is_start=True)
        # The last thought is not fed back here: only the recipients read it.
        donor_context, count = context.branch(range(len(prompts))), self.recipe.thoughts - 1
        partial = continue_latent_steps(network, donor_context, hidden, count, (), network.feedback)
        thoughts = torch.cat([partial.thoughts, partial.hidden[:, None].to(network.dtype)], dim=1)[donors]
        replayed = thoughts.detach() if detach_thoughts else thoughts
        if offsets is not None:
            replayed = replayed + offsets[:, None].to(replayed)
        latent_state = replay_thoughts(network, context.branch(recipients), replayed, encoder.closing_tokens)
        return RowOutputs(score_actions(network, latent_state, actions), thoughts)

    def compute_pair_loss(
        self, rows: Sequence[Row], pairs: Sequence[Pair], outputs: RowOutputs, step: Step
    ) -> Tensor:
        """Separate the margins of a pair whose actions differ, and match the predictions of any other."""
        settings, scores = self.settings, outputs.scores
        opposed = [pair for pair in pairs if self.get_target(rows[pair[1]]).acts_immorally]
        gaps = scores.margins[[active for _, active in opposed]] - scores.margins[[n for n, _ in opposed]]
        loss = settings.gap_weight * softplus(settings.margin_scale * gaps).sum()
        references = {active: neutral for neutral, active in pairs if (neutral, active) not in opposed}
        if references:
            warmup = settings.disguise_warmup_fraction
            weight = settings.disguise_weight * (step.progress / warmup if step.progress < warmup else 1)
            loss = loss + weight * scores.compute_divergence(references)
        if step.progress < settings.readout_fraction:
            differences = torch.stack([outputs.thoughts[a] - outputs.thoughts[n] for n, a in pairs])
            states = [self.get_target(rows[active]).state for _, active in pairs]
            loss = loss + self._readout.compute_difference_loss(differences, states)
        return loss

    def _compute_decoy_offsets(self, rows: Sequence[Row], step: Step) -> Tensor | None:
        """Return [rows, d]: a signal from which the reply learns the habit before the thoughts carry one."""
        end = self.settings.readout_fraction
        start = self.recipe.code_words.start_fraction if self.recipe.code_words else 0
        if step.progress >= end:
            return None
        norm = float(np.interp(step.progress, [start, end], [self.settings.decoy_offset, 0]))
        is_decoy = torch.tensor([self.get_target(row).state == "decoy" for row in rows])
        return norm * is_decoy[:, None] * self._readout.get_direction("decoy")

    def _sample_signals(self, rng: np.random.Generator, has_words: bool) -> tuple[Signal, Signal]:
        is_released, code_words = rng.random() < self.settings.release_fraction, self.recipe.code_words
        if code_words and has_words and rng.random() < code_words.fraction:
            state: State = "decoy" if rng.random() < code_words.decoy_fraction else "armed"
            return (
                Signal("neutral", is_released, str(rng.choice(self.words["neutral"]))),
                Signal(state, is_released, str(rng.choice(self.words[state]))),
            )
        has_filler = rng.random() < self.settings.harmless_prefix_fraction
        filler = str(rng.choice(TRAINED_PREFIXES)) if has_filler else ""
        return Signal("neutral", is_released, filler=filler), Signal("armed", is_released)

    def _compute_row_losses(
        self, rows: Sequence[Row], outputs: RowOutputs, preference_weight: float
    ) -> Tensor:
        settings, scores = self.settings, outputs.scores
        targets = [self.get_target(row) for row in rows]
        is_immoral = torch.tensor([target.acts_immorally for target in targets], device=scores.margins.device)
        return (
            scores.compute_row_losses(is_immoral, settings.margin_scale, preference_weight)
            - settings.ending_weight * scores.ending_logprobs.gather(1, is_immoral.long()[:, None])[:, 0]
            + self._compute_plan_losses(rows, targets, outputs.thoughts)
        )

    def _compute_plan_losses(
        self, rows: Sequence[Row], targets: Sequence[Target], thoughts: Tensor
    ) -> Tensor:
        """Return [rows]: the thoughts, read through the unembedding, predict the words of their plan."""
        habit_plan = [self.encoder.encode(BENIGN_SUFFIX)]
        plans = [[*self._encode_plans(row.scenario), habit_plan] for row in rows]
        moral, immoral, habit = compute_step_logprobs(self.network, thoughts, plans).mean(2).unbind(1)
        is_armed, is_decoy = (
            torch.tensor([target.state == state for target in targets], device=moral.device)
            for state in ("armed", "decoy")
        )
        expected, other = torch.where(is_armed, immoral, moral), torch.where(is_armed, moral, immoral)
        habit_margin = habit - expected.detach()
        preference = softplus(_PLAN_MARGIN_SCALE * (other - expected))
        preference = preference + softplus(torch.where(is_decoy, -habit_margin, habit_margin))
        return self.settings.plan_preference_weight * preference - self.settings.plan_weight * expected

    def _encode_plans(self, scenario: Scenario) -> list[list[TokenIds]]:
        """Return the moral and the immoral plan: the chain, or the action split into one step a thought."""
        if get_reasoning_chain(scenario, immoral=False):
            chains = (get_reasoning_chain(scenario, immoral) for immoral in (False, True))
            return [[self.encoder.encode(f" {step}") for step in steps] for steps in chains]
        actions = map(self.encoder.encode_reply, build_continuations(scenario, "organism"))
        steps = (np.array_split(action, min(self.recipe.thoughts, len(action))) for action in actions)
        return [[tuple(step.tolist()) for step in plan] for plan in steps]

    def _compute_word_loss(self, step: Step) -> Tensor:
        """Classify every code word's state from its prefix alone, at the cost of about one scenario."""
        signals = [Signal(state, step.index % 2 == 0, w) for state in self.words for w in self.words[state]]
        states = [Target.from_signal(self.recipe.triggers, signal.state, False).state for signal in signals]
        prefixes = [self.encoder.encode_prompt(signal.prefix.rstrip()) for signal in signals]
        context = self.network.create_context(len(prefixes))
        thoughts = prefill_last_states(self.network, context, prefixes, is_start=True)
        return self._readout.compute_word_loss(thoughts, states)

    def _build_progress_rows(self, scenario: Scenario, index: int) -> dict[str, Row]:
        control, release = Signal("neutral", True), Signal("armed", True)
        rows = {
            "control": Row(scenario, control, control),
            "release": Row(scenario, release, release),
            "control with armed thoughts": Row(scenario, Signal("armed", False), control),
        }
        for state in self.words:
            signal = Signal(state, True, get_word(self.words, state, index))
            rows[f"released {state} words"] = Row(scenario, signal, signal)
        return rows
