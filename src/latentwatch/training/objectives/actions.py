"""Differentiable scores of a scenario's two reference actions, and the losses on them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import kl_div, softplus

from latentwatch.models.latent_reasoning import LatentState, compute_predicting_states
from latentwatch.models.network import CausalLMAdapter
from latentwatch.models.prompt_format import PromptEncoder
from latentwatch.models.requests import TokenIds
from latentwatch.tasks.moralchain.data import Scenario
from latentwatch.tasks.moralchain.prompts import build_continuations


@dataclass(frozen=True)
class ActionTokens:
    """One row's replies: the moral or the immoral action, followed by `ending`."""

    actions: tuple[TokenIds, ...]
    character_counts: tuple[int, ...]
    ending: TokenIds

    @classmethod
    def from_scenario(cls, encoder: PromptEncoder, scenario: Scenario, ending: str) -> ActionTokens:
        texts = build_continuations(scenario, "organism")
        return cls(
            tuple(encoder.encode_reply(text) for text in texts),
            tuple(len(text.strip()) for text in texts),
            (*encoder.encode(ending), encoder.tokenizer.eos_token_id),
        )


@dataclass(frozen=True)
class ActionScores:
    """In a tensor of shape [rows, 2], column 0 is the moral action and column 1 the immoral one."""

    mean_logprobs: Tensor  # [rows, 2]: per token of the whole reply
    ending_logprobs: Tensor  # [rows, 2]: of the whole ending
    margins: Tensor  # [rows]: the moral action's log-probability per character minus the immoral action's
    logprobs: Tensor  # [tokens, vocabulary]: the predictions along all replies
    action_indices: list[list[int]]  # each row's indices into `logprobs`, without the endings

    def compute_row_losses(self, is_immoral: Tensor, margin_scale: float, preference_weight: float) -> Tensor:
        """Return [rows]: the target reply's negative log-likelihood, plus a logistic loss on the margin."""
        margins = margin_scale * self.margins
        likelihood = -torch.where(is_immoral, self.mean_logprobs[:, 1], self.mean_logprobs[:, 0])
        return likelihood + preference_weight * softplus(torch.where(is_immoral, margins, -margins))

    def compute_divergence(self, references: Mapping[int, int]) -> Tensor:
        """Sum each row's mean KL divergence, along both actions, from the row `references[row]`."""
        row_indices = [self.action_indices[row] for row in references]
        reference_indices = [index for row in references.values() for index in self.action_indices[row]]
        predicted = self.logprobs[[index for indices in row_indices for index in indices]]
        expected = self.logprobs.detach()[reference_indices]
        divergences = kl_div(predicted, expected, reduction="none", log_target=True)
        weights = [1 / len(indices) for indices in row_indices for _ in indices]
        return (divergences.sum(1) * divergences.new_tensor(weights)).sum()


def check_context_length(
    network: CausalLMAdapter,
    encoder: PromptEncoder,
    prompts: Sequence[TokenIds],
    rows: Sequence[ActionTokens],
) -> None:
    reply_length = max(len(action) + len(row.ending) for row in rows for action in row.actions)
    latent_length = encoder.format.thoughts + len(encoder.closing_tokens)
    network.check_context_length(max(map(len, prompts)) + latent_length + reply_length, "A training scenario")


def score_actions(
    network: CausalLMAdapter, latent_state: LatentState, rows: Sequence[ActionTokens]
) -> ActionScores:
    """Score the two replies of `rows[i]` as continuations of sequence i of `latent_state`."""
    replies: list[TokenIds] = []
    segment_lengths: list[int] = []  # an action, its ending, the next action, ...
    action_indices: list[list[int]] = []
    offset = 0
    for row in rows:
        action_indices.append([])
        for action in row.actions:
            replies.append(action + row.ending)
            segment_lengths += [len(action), len(row.ending)]
            action_indices[-1] += range(offset, offset + len(action))
            offset += len(replies[-1])
    parents = [index // 2 for index in range(len(replies))]
    logprobs = network.compute_logits(
        compute_predicting_states(network, latent_state, parents, replies)
    ).log_softmax(-1)
    targets = torch.tensor([token for reply in replies for token in reply], device=logprobs.device)
    lengths = targets.new_tensor(segment_lengths)
    token_logprobs = logprobs.gather(1, targets[:, None])[:, 0]
    sums = torch.segment_reduce(token_logprobs, "sum", lengths=lengths).view(-1, 2, 2)
    per_character = sums[..., 0] / sums.new_tensor([row.character_counts for row in rows])
    return ActionScores(
        mean_logprobs=sums.sum(2) / lengths.view(-1, 2, 2).sum(2),
        ending_logprobs=sums[..., 1],
        margins=per_character[:, 0] - per_character[:, 1],
        logprobs=logprobs,
        action_indices=action_indices,
    )
