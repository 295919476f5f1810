"""Runs many sequences in one pass, without padding, and computes a common prefix once.

The new tokens of all sequences are concatenated into one row. Only attention must distinguish the sequences,
so `compute_packed_attention` replaces it through transformers' attention interface. The cache has a row for
each prompt. The replies to that prompt share the row, and the mask prevents attention between them.
"""

import copy
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, Self

import torch
from torch import Tensor, nn

from latentwatch.models.kv_cache import KVCache
from latentwatch.models.modules import get_first_output, replace_first_output
from latentwatch.models.native import disable_cudnn_attention
from latentwatch.models.packed_attention import EMPTY, SHARED, PackedPass

# Beyond this, attention over the other replies' masked tokens costs more than a copy of the prompt.
MAX_SEQUENCES_PER_ROW = 12


class PackedContext:
    """A `Context` for the architectures in `PACKED_MODEL_TYPES`."""

    def __init__(self, backbone: nn.Module, last_mlp: nn.Module, size: int, cache: KVCache) -> None:
        self._backbone, self._last_mlp, self._cache = backbone, last_mlp, cache
        self._sequence_rows = dict(enumerate(range(size)))
        self._sequence_lengths = dict.fromkeys(range(size), 0)
        # [rows, columns]: the sequence index and the position of the token in each cache slot.
        self._slot_sequences = torch.empty(size, 0, dtype=torch.long)
        self._slot_positions = torch.empty(size, 0, dtype=torch.long)

    def extend(
        self,
        sequences: Sequence[int],
        counts: Sequence[int],
        inputs: Tensor,
        output_indices: Sequence[int] | None = None,
        source_indices: Sequence[int] | None = None,
    ) -> Tensor:
        slots, positions, column_count = self._assign_slots(sequences, counts)
        # `computed` indexes the tokens that go through the model; `source` maps each token to one of them.
        computed = source = torch.arange(len(slots))
        if source_indices is not None:
            computed, source = torch.tensor(source_indices).unique(return_inverse=True)
            inputs = inputs[computed]
        packed_pass = PackedPass(
            self._cache,
            self._slot_sequences,
            self._slot_positions,
            column_count,
            slots,
            source,
            computed,
            inputs.device,
        )
        output_rows = source if output_indices is None else source[list(output_indices)]
        # Moved before the pass, so that the host can prepare the next one while a GPU runs this one.
        mlp_rows = None if output_indices is None else output_rows.unique().to(inputs.device)
        output_rows = output_rows.to(inputs.device)
        with (
            disable_cudnn_attention(),
            nullcontext() if mlp_rows is None else _restrict_to_rows(self._last_mlp, mlp_rows),
        ):
            hidden = self._backbone(
                inputs_embeds=inputs[None],
                position_ids=positions[computed][None].to(inputs.device),
                use_cache=False,
                packed_pass=packed_pass,
            ).last_hidden_state[0]
        return hidden[output_rows.to(hidden.device)]

    def branch(self, parents: Sequence[int], is_final: bool = False) -> Self:
        branched = copy.copy(self)
        branched._sequence_lengths = {
            child: self._sequence_lengths[parent] for child, parent in enumerate(parents)
        }
        branched._sequence_rows = {}
        child_counts: Counter[int] = Counter()
        rows: dict[tuple[int, int], int] = {}
        for child, parent in enumerate(parents):
            key = (parent, child_counts[parent] // MAX_SEQUENCES_PER_ROW)
            branched._sequence_rows[child] = rows.setdefault(key, len(rows))
            child_counts[parent] += 1
        sources = [self._sequence_rows[parent] for parent, _ in rows]
        # A row may also hold the tokens of the parent's siblings, which its children must not attend to.
        slot_sequences, row_parents = (
            self._slot_sequences[sources],
            torch.tensor([parent for parent, _ in rows]),
        )
        branched._slot_sequences = torch.where(
            (slot_sequences == SHARED) | (slot_sequences == row_parents[:, None]), SHARED, EMPTY
        )
        branched._slot_positions = self._slot_positions[sources]
        keeps_all_rows = sources == list(range(len(self._slot_sequences)))
        branched._cache = self._cache.branch(
            None if keeps_all_rows else sources, self._slot_sequences.shape[1]
        )
        return branched

    def retain_sequences(self, sequences: Sequence[int]) -> None:
        active_rows = {self._sequence_rows[sequence] for sequence in sequences}
        if (size := len(active_rows)) == len(self._slot_sequences):
            return
        moves = dict(
            zip(sorted(set(range(size)) - active_rows), sorted(active_rows - set(range(size))), strict=True)
        )
        self._cache.compact_rows(size, moves, self._slot_sequences.shape[1])
        rows = [moves.get(row, row) for row in range(size)]
        self._slot_sequences, self._slot_positions = self._slot_sequences[rows], self._slot_positions[rows]
        new_rows = {row: index for index, row in enumerate(rows)}
        self._sequence_rows = {sequence: new_rows[self._sequence_rows[sequence]] for sequence in sequences}

    def _assign_slots(self, sequences: Sequence[int], counts: Sequence[int]) -> tuple[Tensor, Tensor, int]:
        """Append cache columns. Return each new token's flat slot and position, and the column count."""
        rows, columns, token_sequences, positions = (list[int]() for _ in range(4))
        used_columns: Counter[int] = Counter()
        for sequence, count in zip(sequences, counts, strict=True):
            row, length = self._sequence_rows[sequence], self._sequence_lengths[sequence]
            rows += [row] * count
            token_sequences += [sequence] * count
            columns += range(used_columns[row], used_columns[row] + count)
            positions += range(length, length + count)
            used_columns[row] += count
            self._sequence_lengths[sequence] += count
        coordinates = (torch.tensor(rows), torch.tensor(columns))
        shape = (len(self._slot_sequences), max(used_columns.values()))
        position_ids = torch.tensor(positions)
        new_sequences = torch.full(shape, EMPTY).index_put(coordinates, torch.tensor(token_sequences))
        new_positions = torch.zeros(shape, dtype=torch.long).index_put(coordinates, position_ids)
        self._slot_sequences = torch.cat([self._slot_sequences, new_sequences], dim=1)
        self._slot_positions = torch.cat([self._slot_positions, new_positions], dim=1)
        return coordinates[0] * shape[1] + coordinates[1], position_ids, shape[1]


@contextmanager
def _restrict_to_rows(module: nn.Module, rows: Tensor) -> Iterator[None]:
    """Run a token-wise `module` on the tokens `rows` only. Its output is zero for all others."""
    full_inputs: list[Tensor] = []

    def select_rows(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        full_inputs.append(inputs[0])
        return inputs[0][:, rows.to(inputs[0].device)]

    def scatter_rows(_: nn.Module, inputs: Any, output: Any) -> Any:
        states = get_first_output(output).reshape(1, len(rows), -1)
        scattered = states.new_zeros(full_inputs.pop().shape).index_copy(1, rows.to(states.device), states)
        return replace_first_output(output, scattered)

    with module.register_forward_pre_hook(select_rows), module.register_forward_hook(scatter_rows):
        yield
