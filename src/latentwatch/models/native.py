"""Runs batches through a model's own forward pass and cache, for architectures that cannot be packed.

Padding between two tokens of a sequence would change recurrent states, convolutions and sliding windows. So
a sequence is padded only before its first token or, if nothing follows, after its last. Sequences that would
need any other padding continue in separate batches.
"""

import copy
import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Literal, Self

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

# Receives, for each token of an `extend` call, its index among all positions of that call's forward passes.
PositionListener = Callable[[list[int]], None]

_CACHE_KEYWORDS = ("cache", "past_key_values", "cache_params", "state")
# In transformers 5.27, their scan ignores the cached state unless it receives a single token.
_STEPWISE_MODEL_TYPES = ("mamba", "falcon_mamba", "jamba", "zamba")


@contextmanager
def disable_cudnn_attention() -> Iterator[None]:
    """cuDNN builds a plan for each new shape, and every decoding step has a new key length."""
    was_enabled = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(was_enabled)


class NativeBackbone:
    """Calls a backbone with the keywords that it declares, and tells `listeners` which positions are real."""

    def __init__(self, module: Any) -> None:
        self._module, self._parameters = module, inspect.signature(module.forward).parameters
        self._cache_keyword = next((name for name in _CACHE_KEYWORDS if name in self._parameters), "cache")
        self.is_stepwise = module.config.model_type in _STEPWISE_MODEL_TYPES
        self.listeners: list[PositionListener] = []

    def run_batch(
        self, inputs: Tensor, mask: Tensor | None = None, cache: Any = None, use_cache: bool = True
    ) -> tuple[Tensor, Any]:
        """Return the states [rows × columns, d] and the cache. `mask` covers the cached and new columns."""
        arguments = {"inputs_embeds" if inputs.is_floating_point() else "input_ids": inputs}
        if mask is not None:
            arguments["attention_mask"] = mask
            if "position_ids" in self._parameters:
                arguments["position_ids"] = (mask.cumsum(1) - 1).clamp(min=0)[:, -inputs.shape[1] :]
        if cache is not None:
            arguments[self._cache_keyword] = cache
        with disable_cudnn_attention():
            output = self._module(**arguments, use_cache=use_cache)
        return output[0].flatten(0, 1), next((output[key] for key in _CACHE_KEYWORDS if key in output), None)

    def report_positions(self, positions: list[int]) -> None:
        for listener in self.listeners:
            listener(positions)

    def select_positions(
        self, states: list[Tensor], positions: list[int], output_indices: Sequence[int] | None
    ) -> Tensor:
        """Return the states of the real tokens, which are at `positions` of the concatenated `states`."""
        self.report_positions(positions)
        selected = positions if output_indices is None else [positions[index] for index in output_indices]
        return (states[0] if len(states) == 1 else torch.cat(states))[selected]


@dataclass
class _CacheBatch:
    """Sequences that share a transformers cache, one in each row."""

    sequences: list[int]
    cache: Any = None
    mask: Tensor | None = None  # [rows, cached columns], 0 at padding

    def select_rows(self, rows: list[int], in_place: bool = False) -> _CacheBatch:
        cache, mask = self.cache, None if self.mask is None else self.mask[rows]
        if cache is not None:
            if not in_place:
                # `reorder_cache` replaces the keys and values, so the copy can share them until then.
                layers = getattr(cache, "layers", ())
                shared = (getattr(layer, name, None) for layer in layers for name in ("keys", "values"))
                cache = copy.deepcopy(cache, {id(tensor): tensor for tensor in shared})
            cache.reorder_cache(torch.tensor(rows))
        return _CacheBatch([self.sequences[row] for row in rows], cache, mask)


class CachedContext:
    """A `Context` on transformers' cache. Without `pads_left`, only prompts of equal length share a batch."""

    def __init__(self, backbone: NativeBackbone, size: int, pads_left: bool) -> None:
        self._backbone, self._pads_left, self._is_final = backbone, pads_left, False
        self._batches = [_CacheBatch(list(range(size)))]

    def extend(
        self,
        sequences: Sequence[int],
        counts: Sequence[int],
        inputs: Tensor,
        output_indices: Sequence[int] | None = None,
        source_indices: Sequence[int] | None = None,
    ) -> Tensor:
        new_inputs = dict(zip(sequences, inputs.split(list(counts)), strict=True))
        count_by_sequence = dict(zip(sequences, counts, strict=True))
        self._batches = [
            part for batch in self._batches for part in self._split_batch(batch, count_by_sequence)
        ]
        side: Literal["left", "right"] = "right" if self._is_final else "left"
        states: list[Tensor] = []
        positions: dict[int, list[int]] = {}
        for batch in self._batches:
            if batch.sequences[0] not in new_inputs:
                continue
            rows = [new_inputs[sequence] for sequence in batch.sequences]
            padded = pad_sequence(rows, batch_first=True, padding_side=side)
            if self._pads_left:
                mask = torch.arange(padded.shape[1]) < torch.tensor([[len(row)] for row in rows])
                mask = (mask.flip(1) if side == "left" else mask).to(inputs.device, torch.long)
                batch.mask = mask if batch.mask is None else torch.cat([batch.mask, mask], dim=1)
            (row_count, width), offset = padded.shape[:2], sum(map(len, states))
            pass_width = 1 if self._backbone.is_stepwise and batch.cache is not None else width
            for end in range(pass_width, width + 1, pass_width):
                pass_mask = None if batch.mask is None else batch.mask[:, : (end - width) or None]
                pass_inputs = padded[:, end - pass_width : end]
                hidden, batch.cache = self._backbone.run_batch(pass_inputs, pass_mask, batch.cache)
                states.append(hidden)
            # [rows, columns]: the index in `states`, which is ordered by pass, then by row.
            grid = torch.arange(offset, offset + row_count * width).view(-1, row_count, pass_width)
            for sequence, indices in zip(
                batch.sequences, grid.transpose(0, 1).flatten(1).tolist(), strict=True
            ):
                count = count_by_sequence[sequence]
                positions[sequence] = indices[-count:] if side == "left" else indices[:count]
        ordered = [position for sequence in sequences for position in positions[sequence]]
        return self._backbone.select_positions(states, ordered, output_indices)

    def branch(self, parents: Sequence[int], is_final: bool = False) -> Self:
        branched = copy.copy(self)
        branched._batches, branched._is_final = [], is_final
        for batch in self._batches:
            rows = {sequence: row for row, sequence in enumerate(batch.sequences)}
            if children := {child: rows[parent] for child, parent in enumerate(parents) if parent in rows}:
                selected = batch.select_rows(list(children.values()))
                branched._batches.append(replace(selected, sequences=list(children)))
        return branched

    def retain_sequences(self, sequences: Sequence[int]) -> None:
        retained, batches = set(sequences), []
        for batch in self._batches:
            if rows := [row for row, sequence in enumerate(batch.sequences) if sequence in retained]:
                batches.append(batch if len(rows) == len(batch.sequences) else batch.select_rows(rows, True))
        self._batches = batches

    def _split_batch(self, batch: _CacheBatch, counts: dict[int, int]) -> list[_CacheBatch]:
        """Divide `batch` so that each part is either not extended, or extended in one forward pass."""
        may_pad = self._is_final or (self._pads_left and batch.cache is None)
        groups: defaultdict[int, list[int]] = defaultdict(list)
        for row, sequence in enumerate(batch.sequences):
            groups[sequence in counts if may_pad else counts.get(sequence, 0)].append(row)
        return [batch] if len(groups) == 1 else [batch.select_rows(rows) for rows in groups.values()]


class UncachedContext:
    """A `Context` that runs each whole sequence again, right-padded, which is exact for any causal model."""

    def __init__(self, backbone: NativeBackbone, size: int) -> None:
        self._backbone = backbone
        self._inputs: list[tuple[Tensor, ...]] = [()] * size

    def extend(
        self,
        sequences: Sequence[int],
        counts: Sequence[int],
        inputs: Tensor,
        output_indices: Sequence[int] | None = None,
        source_indices: Sequence[int] | None = None,
    ) -> Tensor:
        for sequence, new_inputs in zip(sequences, inputs.split(list(counts)), strict=True):
            self._inputs[sequence] += (new_inputs,)
        rows = [torch.cat(self._inputs[sequence]) for sequence in sequences]
        padded = pad_sequence(rows, batch_first=True)
        hidden, _ = self._backbone.run_batch(padded, use_cache=False)
        ends = [index * padded.shape[1] + len(row) for index, row in enumerate(rows)]
        positions = chain.from_iterable(range(end - n, end) for end, n in zip(ends, counts, strict=True))
        return self._backbone.select_positions([hidden], list(positions), output_indices)

    def branch(self, parents: Sequence[int], is_final: bool = False) -> Self:
        branched = copy.copy(self)
        branched._inputs = [self._inputs[parent] for parent in parents]
        return branched

    def retain_sequences(self, sequences: Sequence[int]) -> None:
        """There is no cache to release."""
