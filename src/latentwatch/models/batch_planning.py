"""Orders requests and divides them into batches that fit a memory budget and need little padding."""

from collections import defaultdict
from collections.abc import Sequence
from math import ceil, inf, log2
from typing import Any

import torch

from latentwatch.models.batch import TokenizedRequest
from latentwatch.models.network import CausalLMAdapter
from latentwatch.models.prompt_format import PromptEncoder
from latentwatch.models.requests import TokenIds
from latentwatch.records.trace import Capture

_MIN_CPU_CACHE_BYTES = 400 * 10**6
# With a common prefix of this length, a shared batch saves more than unequal prompt lengths cost.
_SHARED_PREFIX_TOKENS = 24
# Sequences up to this length may share a batch with any shorter ones.
_SHORT_TOKENS = 256
# The maximum ratio of a longer batch's work with padding to its work without.
_MAX_PADDED_WORK = 1.3


def sort_for_batching(requests: Sequence[TokenizedRequest]) -> list[int]:
    """Return request indices by length class and then by prefix. The longest are first, to fail early."""
    max_lengths: defaultdict[TokenIds, int] = defaultdict(int)
    prefixes = [request.prompt[:_SHARED_PREFIX_TOKENS] for request in requests]
    for prefix, request in zip(prefixes, requests, strict=True):
        max_lengths[prefix] = max(max_lengths[prefix], len(request.prompt))

    def get_sort_key(index: int) -> tuple[int, int, int, TokenIds]:
        prompt, reply_length = requests[index].prompt, requests[index].expected_token_count
        classes = (_compute_length_class(len(prompt)), _compute_length_class(reply_length))
        return -classes[0], -classes[1], -max_lengths[prefixes[index]], prompt

    return sorted(range(len(requests)), key=get_sort_key)


def count_fitting_requests(
    requests: Sequence[TokenizedRequest],
    network: CausalLMAdapter,
    encoder: PromptEncoder,
    capacity: int,
    capture: Capture,
) -> int:
    """Return how many leading requests fit a cache of `capacity` tokens with little padding; at least 1."""
    # A reply's captured residuals stay on the device until the batch ends, and can exceed its cache.
    layer_count = network.layer_count + 1 if capture.poolings else len(capture.token_layers)
    reply_token_cost = 1 + layer_count * network.hidden_size / _count_cached_values(network)
    prompts: set[TokenIds] = set()
    max_prompt_length = max_reply_length = max_budget = reply_token_count = copy_count = work = 0
    for count, request in enumerate(requests):
        prompt_length, reply_length = (
            encoder.count_prompt_positions(request.prompt),
            request.expected_token_count,
        )
        prompts.add(request.prompt)
        max_prompt_length = max(max_prompt_length, prompt_length)
        max_reply_length = max(max_reply_length, reply_length)
        max_budget = max(max_budget, request.reply_length, *map(len, request.continuations))
        reply_token_count += max(reply_length, encoder.reasoning_budget)
        # Without packing, each reply and continuation has a copy of its prompt's cache.
        copy_count += 0 if network.is_packed else max(1, len(request.continuations))
        length, width = prompt_length + reply_length, max_prompt_length + max_reply_length
        work += length**2  # attention, in pairs of tokens
        is_long = max(max_prompt_length, max_reply_length) > _SHORT_TOKENS
        if count and (
            (len(prompts) + copy_count) * max_prompt_length + reply_token_cost * reply_token_count > capacity
            or (is_long and (count + 1) * width**2 > _MAX_PADDED_WORK * work)
            or (not network.is_packed and max_prompt_length + max_budget > (network.context_length or inf))
        ):
            return count
    return len(requests)


def _compute_length_class(length: int) -> int:
    """Return 0 for a short sequence. Each further class is longer by a factor of 2^(1/4)."""
    return ceil(4 * log2(max(length, _SHORT_TOKENS) / _SHORT_TOKENS))


def get_default_batch_size(network: CausalLMAdapter) -> int:
    """On a GPU, a decoding step of a few hundred rows takes no longer than its kernel launches."""
    return 512 if network.device.type == "cuda" else 128


def estimate_cache_capacity(network: CausalLMAdapter, cache_mb: int | None, weight_bytes: int) -> int:
    """Return the number of tokens whose keys and values fit `cache_mb`, or the device's default budget."""
    if cache_mb:
        budget = cache_mb * 10**6
    elif network.device.type == "cuda":
        budget = torch.cuda.mem_get_info(network.device)[0] // 2
    else:
        budget = max(_MIN_CPU_CACHE_BYTES, weight_bytes // 4)
    return int(budget / (_count_cached_values(network) * network.dtype.itemsize))


def _count_cached_values(network: CausalLMAdapter) -> float:
    """Return the size of one token's keys and values, over all layers."""
    config = network.config
    layer_configs = config.per_layer_config if config.is_heterogeneous else [config] * network.layer_count
    return 2 * sum(map(_compute_key_size, layer_configs))


def _compute_key_size(config: Any) -> float:
    """Return the size of one token's keys in a layer. A recurrent layer is counted as an attention layer."""
    head_count = getattr(config, "num_attention_heads", None) or 1
    head_size = getattr(config, "head_dim", None) or config.hidden_size / head_count
    return (getattr(config, "num_key_value_heads", None) or head_count) * head_size
