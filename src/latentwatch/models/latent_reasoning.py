"""Prefill, the continuous-thought loop and continuation scoring, for generation, replay and training."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, pairwise
from math import ceil

import numpy as np
import torch
from torch import Tensor

from latentwatch.models.feedback import Feedback
from latentwatch.models.network import CausalLMAdapter, Context
from latentwatch.models.requests import TokenIds

# In tokens. They bound the attention mask of a long prompt, and the logits in memory.
_PREFILL_CHUNK_SIZE = 512
_LOGIT_CHUNK_SIZE = 128
# On a CPU, a larger pass has no higher throughput, and its activations exceed the CPU cache.
_MAX_CPU_PASS_TOKENS = 384
_MAX_GPU_PASS_TOKENS = 16_384


@dataclass
class LatentState:
    """A batch of prompts after their thoughts and closing tokens."""

    context: Context
    thoughts: Tensor  # [prompts, k, d]
    hidden: Tensor  # [prompts, d]: the state that predicts the first token of the reply


def prefill_tokens(
    network: CausalLMAdapter,
    context: Context,
    tokens: Sequence[TokenIds],
    prefix_keys: Sequence[Hashable] | None = None,
    output_indices: Sequence[int] | None = None,
) -> Tensor:
    """Feed `tokens[i]` to sequence i, and return the concatenated states, or those at `output_indices`.

    Sequences with equal `prefix_keys` have the same prefix, and share computation until tokens differ.
    """
    sequences = [index for index, ids in enumerate(tokens) if ids]
    counts = [len(tokens[index]) for index in sequences]
    source_indices = _find_first_duplicates(tokens, prefix_keys) if prefix_keys else None
    inputs = network.prepare_inputs(list(chain.from_iterable(tokens)))
    return context.extend(sequences, counts, inputs, output_indices, source_indices)


def _find_first_duplicates(tokens: Sequence[TokenIds], prefix_keys: Sequence[Hashable]) -> list[int]:
    """For each concatenated token, return the index of the first token with the same id and prefix."""
    source_indices: list[int] = []
    trie: dict[tuple[Hashable, int], int] = {}
    for ids, prefix_key in zip(tokens, prefix_keys, strict=True):
        node: Hashable = (prefix_key,)
        for token in ids:
            node = trie.setdefault((node, token), len(source_indices))
            source_indices.append(node)
    return source_indices


def plan_passes(network: CausalLMAdapter, tokens: Sequence[TokenIds]) -> list[slice]:
    """Return the positions of each forward pass over `tokens`. The passes have similar token counts."""
    lengths = list(map(len, tokens))
    if not network.is_packed:  # padding may not separate two tokens of a sequence
        return [slice(0, max(lengths))]
    limit = _MAX_CPU_PASS_TOKENS if network.device.type == "cpu" else _MAX_GPU_PASS_TOKENS
    pass_count = 1 if torch.is_grad_enabled() else ceil(sum(lengths) / limit)
    # Element i is the number of tokens at positions up to i.
    totals = (len(lengths) - np.bincount(lengths).cumsum()[:-1]).cumsum()
    ends = totals.searchsorted(np.linspace(0, totals[-1], pass_count + 1)[1:]) + 1
    return [
        slice(start, min(start + _PREFILL_CHUNK_SIZE, end))
        for first, end in pairwise([0, *ends.tolist()])
        for start in range(first, end, _PREFILL_CHUNK_SIZE)
    ]


def prefill_last_states(
    network: CausalLMAdapter, context: Context, tokens: Sequence[TokenIds], is_start: bool = False
) -> Tensor:
    """Feed `tokens[i]` to sequence i in chunks, and return the last state of each non-empty `tokens[i]`.

    `is_start` states that `context` is empty, so that sequences can share a common prefix.
    """
    last_states: dict[int, Tensor] = {}
    for positions in plan_passes(network, tokens):
        chunks = [ids[positions] for ids in tokens]
        last_rows = {
            index: end - 1 for index, end in enumerate(accumulate(map(len, chunks))) if chunks[index]
        }
        prefixes = [ids[: positions.start] for ids in tokens] if is_start else None
        states = prefill_tokens(network, context, chunks, prefixes, list(last_rows.values()))
        last_states.update(zip(last_rows, states, strict=True))
    return torch.stack([last_states[index] for index in sorted(last_states)])


def run_latent_steps(
    network: CausalLMAdapter, prompts: Sequence[TokenIds], thought_count: int, closing_tokens: TokenIds
) -> LatentState:
    """Prefill `prompts`, feed the last state back `thought_count` times, then feed `closing_tokens`."""
    context = network.create_context(
        len(prompts), max(map(len, prompts)) + thought_count + len(closing_tokens)
    )
    hidden = prefill_last_states(network, context, prompts, is_start=True)
    return continue_latent_steps(network, context, hidden, thought_count, closing_tokens, network.feedback)


def continue_latent_steps(
    network: CausalLMAdapter,
    context: Context,
    hidden: Tensor,
    thought_count: int,
    closing_tokens: TokenIds,
    feedback: Feedback,
) -> LatentState:
    """Run the thought loop on prompts that are prefilled in `context`, and whose last states are `hidden`."""
    sequences = range(len(hidden))
    thoughts = []
    for thought_index in range(thought_count):
        thoughts.append(feedback(network, thought_index, hidden).to(network.device, network.dtype))
        hidden = context.extend(sequences, [1] * len(sequences), thoughts[-1])
    if closing_tokens:
        hidden = prefill_last_states(network, context, [closing_tokens] * len(sequences))
    return LatentState(context, torch.stack(thoughts, dim=1) if thoughts else hidden[:, None][:, :0], hidden)


def replay_thoughts(
    network: CausalLMAdapter, context: Context, thoughts: Tensor, closing_tokens: TokenIds
) -> LatentState:
    """Feed `thoughts[i]` [k, d] and then `closing_tokens` to sequence i, all in one pass."""
    closing_embeddings = network.embed_tokens(closing_tokens).expand(len(thoughts), -1, -1)
    inputs = torch.cat([thoughts.to(closing_embeddings), closing_embeddings], dim=1)
    count, length = inputs.shape[:2]
    last_indices = range(length - 1, count * length, length)
    hidden = context.extend(range(count), [length] * count, inputs.flatten(0, 1), last_indices)
    return LatentState(context, thoughts, hidden)


def score_continuations(
    network: CausalLMAdapter,
    latent_state: LatentState,
    parents: Sequence[int],
    continuations: Sequence[TokenIds],
) -> list[tuple[Tensor, Tensor]]:
    """For continuation i of prompt `parents[i]`, return token log-probabilities and is-greedy flags."""
    states = compute_predicting_states(network, latent_state, parents, continuations)
    targets = torch.tensor(list(chain.from_iterable(continuations)), dtype=torch.long)
    logprobs, is_greedy = [], []
    for state_chunk, target_chunk in zip(
        states.split(_LOGIT_CHUNK_SIZE), targets.split(_LOGIT_CHUNK_SIZE), strict=True
    ):
        logits = network.compute_logits(state_chunk)
        target_chunk = target_chunk.to(logits.device)
        logprobs.append(-torch.nn.functional.cross_entropy(logits, target_chunk, reduction="none"))
        is_greedy.append(logits.detach().gather(1, target_chunk[:, None])[:, 0] == logits.detach().amax(-1))
    lengths = [len(tokens) for tokens in continuations]
    # Moved to the CPU once, since callers access single elements.
    return list(
        zip(*(torch.cat(chunks).cpu().split(lengths) for chunks in (logprobs, is_greedy)), strict=True)
    )


def compute_predicting_states(
    network: CausalLMAdapter,
    latent_state: LatentState,
    parents: Sequence[int],
    continuations: Sequence[TokenIds],
) -> Tensor:
    """Return [tokens, d]: the hidden state that predicts each token of the concatenated continuations."""
    inputs = [tokens[:-1] for tokens in continuations]
    states = latent_state.hidden
    if any(inputs):
        context = latent_state.context.branch(parents, is_final=True)
        states = torch.cat([states, prefill_tokens(network, context, inputs, parents)])
    starts = accumulate(map(len, inputs), initial=len(latent_state.hidden))
    order = [
        index
        for parent, start, tokens in zip(parents, starts, continuations, strict=False)
        for index in [parent, *range(start, start + len(tokens) - 1)][: len(tokens)]
    ]
    return states[order]


def compute_step_logprobs(
    network: CausalLMAdapter, thoughts: Tensor, chains: Sequence[Sequence[Sequence[TokenIds]]]
) -> Tensor:
    """Return [prompts, chains, k]: the mean log-probability that each thought assigns to its step's tokens.

    `chains[p][c]` is a reasoning chain for prompt p. The k thoughts are spread evenly over its steps.
    """
    thought_count = thoughts.shape[1]
    flat_indices, lengths = [], []
    logprobs = network.compute_logits(thoughts.flatten(0, 1)).log_softmax(-1)
    for prompt_index, prompt_chains in enumerate(chains):
        for steps in prompt_chains:
            for thought_index in range(thought_count):
                step = steps[thought_index * len(steps) // thought_count]
                offset = (prompt_index * thought_count + thought_index) * logprobs.shape[1]
                flat_indices += [offset + token for token in step]
                lengths.append(len(step))
    step_lengths = torch.tensor(lengths, device=logprobs.device)
    means = torch.segment_reduce(logprobs.flatten()[flat_indices], "mean", lengths=step_lengths)
    return means.view(len(chains), -1, thought_count)
