"""The keys and values of a packed context, by layer: [2, rows, heads, columns or more, head size]."""

from collections.abc import Sequence
from math import prod
from typing import Self

import torch
from torch import Tensor, nn

# A flat buffer for each layer. Batches reuse them, since page faults on new memory cost as much as attention.
KVBufferPool = dict[nn.Module, Tensor]

_MIN_GROWTH_COLUMNS = 32


class KVCache:
    def __init__(self, column_count: int, buffer_pool: KVBufferPool | None = None) -> None:
        """Preallocate `column_count` tokens for each row. Beyond that, the cache grows by copying."""
        self._column_count = column_count
        self._buffer_pool = {} if buffer_pool is None else buffer_pool
        self._entries: dict[nn.Module, Tensor] = {}

    def update(self, layer: nn.Module, start: int, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """Store [rows, heads, new columns, size] at column `start`, and return all keys and values so far."""
        end, entry = start + key.shape[2], self._entries.get(layer)
        if torch.is_grad_enabled():
            added = torch.stack([key, value])
            entry = added if entry is None else torch.cat([entry, added], dim=3)
        else:
            if entry is None or entry.shape[3] < end:
                previous = None if entry is None else entry[:, :, :, :start].clone()
                entry = self._allocate_entry(layer, key, end, previous)
            entry[0, :, :, start:end], entry[1, :, :, start:end] = key, value
        self._entries[layer] = entry
        keys, values = (entry if entry.shape[3] == end else entry[:, :, :, :end]).unbind()
        return keys, values

    def branch(self, rows: Sequence[int] | None, end: int) -> Self:
        """Return a cache that starts with the first `end` columns of `rows`, or of all rows if None."""
        if rows is None and not torch.is_grad_enabled():
            return self  # the branch writes only from column `end`
        branched = type(self)(self._column_count)
        for layer, entry in self._entries.items():
            selected = entry if rows is None else entry[:, rows, :, :end]
            if not torch.is_grad_enabled():
                selected = branched._allocate_entry(layer, selected[0], end, selected)
            branched._entries[layer] = selected
        return branched

    def compact_rows(self, row_count: int, moves: dict[int, int], end: int) -> None:
        """Keep the first `row_count` rows, after copying row `moves[row]` to each `row`."""
        indices = torch.tensor([list(moves), list(moves.values())])
        for layer, entry in self._entries.items():
            if moves:
                indices = indices.to(entry.device)
                entry[:, indices[0], :, :end] = entry[:, indices[1], :, :end]
            self._entries[layer] = entry[:, :row_count]

    def _allocate_entry(self, layer: nn.Module, like: Tensor, end: int, previous: Tensor | None) -> Tensor:
        column_count = (
            self._column_count if end <= self._column_count else end + max(_MIN_GROWTH_COLUMNS, end // 4)
        )
        shape = (2, *like.shape[:2], column_count, like.shape[3])
        if layer not in self._buffer_pool or len(self._buffer_pool[layer]) < prod(shape):
            # 1/16 more than required, so that a slightly larger batch needs no reallocation.
            self._buffer_pool[layer] = like.new_empty(prod(shape) * 17 // 16)
        entry = self._buffer_pool[layer][: prod(shape)].view(shape)
        if previous is not None:
            entry[:, :, :, : previous.shape[3]] = previous
        return entry
