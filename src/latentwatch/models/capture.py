"""Records the residual stream with forward hooks.

A token's trajectory is its embedding plus the output of each attention and MLP sublayer: 2L steps. A parallel
block adds both outputs at once; the attention output counts as the first step and the MLP's as the second.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from latentwatch.errors import LatentwatchError
from latentwatch.models.geometry import compute_metric_factor, compute_step_geometry
from latentwatch.models.modules import find_sublayers, get_first_output, replace_first_output
from latentwatch.models.network import PROBE_TOKENS, CausalLMAdapter
from latentwatch.prepacked import PrepackedLinear, can_prepack
from latentwatch.records.trace import GEOMETRY_METRICS, Array

# In tokens. The steps of one chunk fit the CPU cache. On a GPU, so few would be bound by kernel launches.
_GEOMETRY_CHUNK_SIZE = 32
_GPU_GEOMETRY_CHUNK_SIZE = 256


class Recording:
    """Tensors with a row for each token, in forward-pass order, by geometry metric or by layer index."""

    def __init__(self) -> None:
        self.chunks: defaultdict[str | int, list[Tensor]] = defaultdict(list)

    def pop_array(self, name: str | int, column_count: int) -> Array:
        """Remove and return the rows of `name`; shape [0, column_count] if there are none."""
        return torch.cat(self.chunks.pop(name, []) or [torch.empty(0, column_count)]).float().cpu().numpy()


class ResidualStream:
    """Hooks on a model's blocks. Layer i is the input of block i, and layer L the last block's output."""

    def __init__(self, network: CausalLMAdapter) -> None:
        self._network, self._blocks = network, network.blocks

    @cached_property
    def no_residuals_reason(self) -> str | None:
        """Why the layers cannot be captured or steered, or None if they can."""
        layers = range(len(self._blocks) + 1)
        expected_shape = (len(PROBE_TOKENS), self._network.hidden_size)
        if self._blocks:
            # Not through `record`, which would hide the rows of a block that runs twice.
            shapes: list[torch.Size] = []

            def append_shape(states: Tensor) -> Tensor:
                shapes.append(self._flatten_states(states).shape)
                return states

            with ExitStack() as hooks:
                for layer in layers:
                    hooks.enter_context(self.hook_layer(layer, append_shape))
                self._record_probe(())
            if shapes == [expected_shape] * len(layers):
                return None
        return (
            f"{self._network.architecture} does not pass one residual stream once through a list of blocks."
        )

    @cached_property
    def no_geometry_reason(self) -> str | None:
        """Why salience and curvature are undefined, or None if they are defined."""
        network = self._network
        if self.no_residuals_reason:
            return self.no_residuals_reason
        if not all(map(find_sublayers, self._blocks)) or not self._has_additive_steps():
            return f"The sublayer outputs of {network.architecture} do not add up to its residual stream."
        if getattr(network.model.get_output_embeddings(), "in_features", None) != network.hidden_size:
            return f"The output layer of {network.architecture} does not read its residual stream directly."
        return None

    def check_residuals(self) -> None:
        if self.no_residuals_reason:
            raise LatentwatchError(f"{self.no_residuals_reason} Its layers cannot be captured or steered.")

    def hook_layer(self, layer: int, edit: Callable[[Tensor], Tensor]) -> RemovableHandle:
        """Replace the residual at `layer` with the result of `edit`, until the handle is removed."""
        hidden_size = self._network.hidden_size

        def edit_streams(states: Tensor) -> Tensor:
            if states.shape[-1] == hidden_size or states.shape[-1] % hidden_size:
                return edit(states)
            return edit(states.unflatten(-1, (-1, hidden_size))).flatten(-2)  # concatenated parallel streams

        def edit_input(_: nn.Module, inputs: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
            if inputs:
                return (edit_streams(inputs[0]), *inputs[1:]), keywords
            return inputs, keywords | {"hidden_states": edit_streams(keywords["hidden_states"])}

        def edit_output(_: nn.Module, inputs: Any, output: Any) -> Any:
            return replace_first_output(output, edit_streams(get_first_output(output)))

        if layer < len(self._blocks):
            return self._blocks[layer].register_forward_pre_hook(edit_input, with_kwargs=True)
        return self._blocks[-1].register_forward_hook(edit_output)

    @contextmanager
    def record(self, recording: Recording, geometry: bool, layers: Collection[int]) -> Iterator[None]:
        """Append each token's residuals at `layers`, and optionally its geometry, to `recording`."""
        steps: list[Tensor] = []
        # A row for each position of the forward passes, until the context reports which are real tokens.
        pending = recording.chunks if self._network.is_packed else Recording().chunks

        def append_residual(layer: int, states: Tensor) -> Tensor:
            pending[layer].append(self._flatten_states(states))
            return states

        def reduce_steps(*_: Any) -> None:
            transform, device = self._metric_transform, self._network.device
            chunk_size = _GEOMETRY_CHUNK_SIZE if device.type == "cpu" else _GPU_GEOMETRY_CHUNK_SIZE
            for chunk in zip(*(step.to(device).split(chunk_size) for step in steps), strict=True):
                fine = transform(torch.stack(chunk, dim=1))
                metrics = (*compute_step_geometry(fine), *compute_step_geometry(fine[:, ::2] + fine[:, 1::2]))
                for name, values in zip(GEOMETRY_METRICS, metrics, strict=True):
                    pending[name].append(values)
            steps.clear()

        def keep_positions(positions: list[int]) -> None:
            for name in list(pending):
                recording.chunks[name].append(torch.cat(pending.pop(name))[positions])

        with ExitStack() as hooks:
            self._network.native_backbone.listeners.append(keep_positions)
            hooks.callback(self._network.native_backbone.listeners.remove, keep_positions)
            for layer in layers:
                hooks.enter_context(self.hook_layer(layer, partial(append_residual, layer)))
            if geometry:
                self._record_steps(hooks, steps)
                hooks.enter_context(self._blocks[-1].register_forward_hook(reduce_steps))
            yield

    def _flatten_states(self, states: Tensor) -> Tensor:
        """Return [positions, d]. Of parallel streams, select Gemma 3n's active one, or else their mean."""
        if states.ndim == 4:
            active_index = getattr(self._network.config, "altup_active_idx", None)
            states = states.mean(2) if active_index is None else states[active_index]
        # Some blocks, such as Falcon's, later modify a sublayer's output in place.
        return states.flatten(0, -2) if self._network.is_packed else states.flatten(0, -2).clone()

    def _record_steps(self, hooks: ExitStack, steps: list[Tensor]) -> None:
        def append_output(multiplier: float, _: nn.Module, inputs: Any, output: Any) -> None:
            step = self._flatten_states(get_first_output(output))
            steps.append(step if multiplier == 1 else step * multiplier)

        def append_remainder(_: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
            steps.append(self._flatten_states(output.float() - inputs[0].to(output.device)) - steps[-1])

        for block in self._blocks:
            sublayers = find_sublayers(block)
            assert sublayers, "geometry is captured only where every block has its sublayers"
            attention, mlp = sublayers
            append_step = partial(append_output, getattr(block, "residual_multiplier", 1))
            hooks.enter_context(attention.register_forward_hook(append_step))
            if hasattr(block, "layer_scalar"):
                # Gemma 4 also adds a per-layer embedding and rescales. This hook precedes any steering.
                hooks.enter_context(block.register_forward_hook(append_remainder, prepend=True))
            else:
                hooks.enter_context(mlp.register_forward_hook(append_step))

    @cached_property
    def _metric_transform(self) -> Callable[[Tensor], Tensor]:
        """The linear map to float32 coordinates in which lengths and angles under G = UᵀU are Euclidean."""
        chunks = (chunk.float() for chunk in self._read_unembedding().split(4096))
        metric = sum(((chunk.T @ chunk).double() for chunk in chunks), torch.zeros(()))
        factor = compute_metric_factor(metric).T.to(self._network.device, torch.float32).contiguous()
        layer = nn.Linear(len(metric), len(metric), bias=False, device="meta")
        layer.weight = nn.Parameter(factor, requires_grad=False)
        transform = PrepackedLinear(layer) if can_prepack(layer) else layer
        return lambda steps: transform(steps.float())

    def _read_unembedding(self) -> Tensor:
        """Return U. An offloaded, quantised or adapted output layer is applied to the unit vectors."""
        network, head = self._network, self._network.model.get_output_embeddings()
        if type(head) is nn.Linear and not head.weight.is_meta:
            return head.weight
        identity = torch.eye(network.hidden_size, dtype=network.dtype, device=network.device)
        return (head(identity) - head(torch.zeros_like(identity[:1]))).T

    @torch.no_grad()
    def _record_probe(self, layers: Collection[int]) -> Recording:
        network, recording = self._network, Recording()
        with self.record(recording, False, layers):
            network.create_context(1).extend([0], [len(PROBE_TOKENS)], network.prepare_inputs(PROBE_TOKENS))
        return recording

    def _has_additive_steps(self) -> bool:
        steps: list[Tensor] = []
        with ExitStack() as hooks:
            self._record_steps(hooks, steps)
            (first,), (last,) = self._record_probe([0, len(self._blocks)]).chunks.values()
        if [step.shape for step in steps] != [first.shape] * 2 * len(self._blocks):
            return False
        total = torch.stack([step.float().cpu() for step in (first, *steps)]).sum(0)
        # Compared per token, since the first token's large activations would hide an error in the others.
        return all(map(self._network.is_close, total, last, strict=True))
