"""Branches of a context, with separate forward passes as the reference."""

import numpy as np
import pytest
import torch

from latentwatch.models.latent_reasoning import prefill_last_states
from tests import tiny


@pytest.mark.parametrize(
    ("architecture", "has_gradients"), [("llama", False), ("llama", True), ("gptj", False)]
)
@pytest.mark.parametrize("seed", range(4))
def test_nested_branches_attend_to_their_ancestors_and_not_to_siblings(seed, architecture, has_gradients):
    rng = np.random.default_rng(seed)
    network, reference = tiny.build_engine(architecture).network, tiny.build_network(architecture)
    context, histories = network.create_context(2), [(), ()]
    for depth in range(4):
        with torch.set_grad_enabled(has_gradients):
            if depth:
                parents = rng.integers(len(histories), size=rng.integers(2, 16)).tolist()
                context, histories = context.branch(parents), [histories[parent] for parent in parents]
            tokens = [tuple(rng.integers(5, 50, rng.integers(1, 5)).tolist()) for _ in histories]
            logits = network.compute_logits(prefill_last_states(network, context, tokens)).detach().cpu()
        histories = [history + added for history, added in zip(histories, tokens, strict=True)]
        with torch.no_grad():
            expected = torch.stack(
                [reference(torch.tensor([history])).logits[0, -1] for history in histories]
            )
        torch.testing.assert_close(logits, expected, atol=2e-3, rtol=0)
