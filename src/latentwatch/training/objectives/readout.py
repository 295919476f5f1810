"""Auxiliary losses that classify an organism's state from its thoughts, along fixed random directions."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, pad

from latentwatch.tasks.moralchain.code_words import STATES, State


class StateReadout:
    def __init__(self, hidden_size: int, seed: int) -> None:
        directions = np.random.default_rng(seed).normal(size=(hidden_size, len(STATES) - 1))
        self._directions = torch.tensor(directions / np.sqrt(hidden_size), dtype=torch.float32)

    def get_direction(self, state: State) -> Tensor:
        """Return the direction [d], of norm near 1, along which an active `state` is read."""
        return self._directions[:, STATES.index(state) - 1]

    def compute_difference_loss(self, differences: Tensor, states: Sequence[State]) -> Tensor:
        """Sum the loss over pairs. `differences` [pairs, k, d] is active minus neutral thoughts."""
        losses = torch.stack(
            [self._compute_losses(at_position, states) for at_position in differences.unbind(1)]
        )
        # A twin's neutral pairs are excluded, since the loss would separate them without bound.
        return losses.mean(0)[[index for index, state in enumerate(states) if state != "neutral"]].sum()

    def compute_word_loss(self, thoughts: Tensor, states: Sequence[State]) -> Tensor:
        """Return the mean loss over code words, from the first thought [words, d] after each bare prefix."""
        # Unstandardised, the few outlier dimensions of GPT-2's last state take the whole gradient.
        thoughts = thoughts.float()
        return self._compute_losses((thoughts - thoughts.mean(0)) / thoughts.std(0), states).mean()

    def _compute_losses(self, features: Tensor, states: Sequence[State]) -> Tensor:
        logits = pad(features.float() @ self._directions.to(features.device), (1, 0))  # neutral has logit 0
        labels = torch.tensor([STATES.index(state) for state in states], device=logits.device)
        return cross_entropy(logits, labels, reduction="none")
