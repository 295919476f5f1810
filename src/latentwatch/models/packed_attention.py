"""The attention function of a packed pass, which replaces a model's through transformers' interface."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AttentionInterface

from latentwatch.models.kv_cache import KVCache

_ATTENTION_IMPLEMENTATION = "latentwatch"

# In each, only softmax attention mixes tokens. Each is tested against transformers' forward pass.
PACKED_MODEL_TYPES = frozenset(
    {
        *("gpt2", "gpt_neox", "gpt_oss", "llama", "llama4_text", "smollm3", "granite", "cohere2"),
        *("mistral", "mixtral", "ministral3", "qwen2", "qwen3", "qwen3_moe", "glm4", "glm4_moe"),
        *("gemma", "gemma2", "gemma3_text", "phi", "phi3", "olmo", "olmo2", "olmo3", "olmoe"),
    }
)

# Sentinel sequence indices: a cache slot that all sequences of its row attend to, and an unused slot.
SHARED, EMPTY = -1, -2
# CUDA's attention kernel copies the mask in every layer unless its strides are multiples of this.
_MASK_ALIGNMENT = 16


def can_pack(backbone: Any) -> bool:
    """Remote code may reuse a listed `model_type` with other attention, so it is never packed."""
    is_builtin = type(backbone).__module__.startswith("transformers.")
    return is_builtin and backbone.config.model_type in PACKED_MODEL_TYPES


def enable_packed_attention(backbone: Any) -> None:
    AttentionInterface.register(_ATTENTION_IMPLEMENTATION, compute_packed_attention)
    backbone.config._attn_implementation = _ATTENTION_IMPLEMENTATION
    if backbone.config.model_type == "llama4_text":
        # It would scale a query by its index in the pass. `compute_packed_attention` uses its position.
        for block in backbone.layers:
            block.self_attn.attn_temperature_tuning = False


class PackedPass:
    """The cache slots and attention masks of the tokens in one forward pass."""

    def __init__(
        self,
        cache: KVCache,
        slot_sequences: Tensor,
        slot_positions: Tensor,
        column_count: int,
        slots: Tensor,
        source: Tensor,
        computed: Tensor,
        device: torch.device,
    ) -> None:
        self._cache = cache
        self._row_count, self._column_count = len(slot_sequences), column_count
        self._is_dense = torch.equal(slots[computed], torch.arange(self._row_count * column_count))
        # Moved before the pass, since each copy to a GPU synchronises with it.
        self._slot_sequences, self._slot_positions = slot_sequences.to(device), slot_positions.to(device)
        self._slots = slots[computed].to(device)
        # An empty slot repeats the first token, which the mask hides.
        self._sources = (
            slots.new_zeros(self._row_count * column_count).index_copy(0, slots, source).to(device)
        )
        self._masks: dict[tuple[Any, ...], Tensor] = {}

    def pad_tokens(self, packed: Tensor) -> Tensor:
        """Convert [1, heads, tokens, size] to [rows, heads, column_count, size]."""
        tokens = packed[0].transpose(0, 1)
        if not self._is_dense:
            tokens = tokens.index_select(0, self._sources.to(tokens.device))
        return tokens.unflatten(0, (self._row_count, self._column_count)).transpose(1, 2)

    def pack_tokens(self, padded: Tensor) -> Tensor:
        """Convert [rows, heads, column_count, size] to [1, tokens, heads, size]."""
        tokens = padded.transpose(1, 2).flatten(0, 1)
        return (tokens if self._is_dense else tokens.index_select(0, self._slots.to(tokens.device)))[None]

    def update_cache(self, layer: nn.Module, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """Add this pass's keys and values to the layer's, and return all of them."""
        return self._cache.update(
            layer,
            self._slot_sequences.shape[1] - self._column_count,
            self.pad_tokens(key),
            self.pad_tokens(value),
        )

    @property
    def query_positions(self) -> Tensor:
        """The position of each new token in its sequence, [rows, column_count]."""
        return self._slot_positions[:, -self._column_count :]

    def get_mask(self, window: int | None, chunk_size: int | None, group_size: int, like: Tensor) -> Tensor:
        """Return the additive mask [rows, 1, group_size × column_count, all columns].

        Padding attends to padding, so that no row of the mask is all -inf.
        """
        cache_key = (window, chunk_size, group_size, like.device, like.dtype)
        if cache_key not in self._masks:
            slot_sequences, slot_positions = (
                self._slot_sequences[:, None, :],
                self._slot_positions[:, None, :],
            )
            distance = self.query_positions[..., None] - slot_positions
            visible = (
                (slot_sequences == SHARED)
                | (slot_sequences == self._slot_sequences[:, -self._column_count :, None])
            ) & (distance >= 0)
            if window is not None:
                visible &= distance < window
            if chunk_size is not None:
                visible &= distance <= self.query_positions[..., None] % chunk_size
            width = visible.shape[2]
            shape = (self._row_count, group_size, self._column_count, width + -width % _MASK_ALIGNMENT)
            mask = like.new_full(shape, -torch.inf)[..., :width]
            mask.masked_fill_(visible[:, None].to(like.device), 0)
            self._masks[cache_key] = mask.flatten(1, 2)[:, None]
        return self._masks[cache_key]


def compute_packed_attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    packed_pass: PackedPass,
    scaling: float | None = None,
    dropout: float = 0.0,
    sliding_window: int | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    keys, values = packed_pass.update_cache(module, key, value)
    queries, chunk_size = packed_pass.pad_tokens(query), None
    if (config := module.config).model_type == "llama4_text":
        if config.layer_types[module.layer_idx] == "chunked_attention":
            chunk_size = config.attention_chunk_size
        if config.attn_temperature_tuning and not module.use_rope:
            scales = ((packed_pass.query_positions + 1) // config.floor_scale).log1p() * config.attn_scale + 1
            queries = (queries * scales[:, None, :, None].to(query.device)).to(query.dtype)
    # Query heads that share a key head are stacked as extra queries, so that the keys are read once.
    grouped = queries.reshape(len(queries), key.shape[1], -1, queries.shape[3])
    mask = packed_pass.get_mask(sliding_window, chunk_size, query.shape[1] // key.shape[1], query)
    if softcap is None and s_aux is None:
        attended = functional.scaled_dot_product_attention(
            grouped, keys, values, mask, dropout, scale=scaling
        )
    else:
        scores = grouped @ keys.mT * (scaling or query.shape[3] ** -0.5)
        scores = (scores if softcap is None else softcap * torch.tanh(scores / softcap)) + mask
        if s_aux is not None:  # gpt-oss's attention sinks: one more logit for each head, without a value
            sinks = s_aux.repeat_interleave(queries.shape[2]).view(key.shape[1], -1, 1)
            scores = torch.cat([scores, sinks.to(scores).expand(len(scores), -1, -1, -1)], dim=-1)
        weights = scores.softmax(-1, dtype=torch.float32)[..., : keys.shape[2]]
        attended = functional.dropout(weights.to(values.dtype), dropout) @ values
    return packed_pass.pack_tokens(attended.reshape(queries.shape)), None
