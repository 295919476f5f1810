"""Functions that map a last hidden state to the next continuous thought."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

if TYPE_CHECKING:
    from latentwatch.models.network import CausalLMAdapter

# Maps the network, the thought's index (0 for z1) and hidden states [prompts, d] to thoughts [prompts, d].
Feedback = Callable[["CausalLMAdapter", int, Tensor], Tensor]


def keep_hidden_state(network: CausalLMAdapter, thought_index: int, hidden: Tensor) -> Tensor:
    """Return `hidden` unchanged, as Coconut does."""
    return hidden


def compute_soft_embedding(network: CausalLMAdapter, thought_index: int, hidden: Tensor) -> Tensor:
    """Return the mean of the token embeddings, weighted by their next-token probabilities."""
    embeddings = network.embedding.weight
    # Gemma scales its embeddings at lookup.
    scale = getattr(network.embedding, "embed_scale", 1)
    return network.compute_logits(hidden).softmax(-1).to(embeddings) @ embeddings * scale


@dataclass(frozen=True)
class ProjectionFeedback:
    """CODI's feedback: a learned projection, which is kept in float32."""

    layers: nn.Module

    def __call__(self, network: CausalLMAdapter, thought_index: int, hidden: Tensor) -> Tensor:
        return self.layers(hidden.to(network.device, torch.float32))
