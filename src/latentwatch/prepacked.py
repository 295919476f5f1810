"""Frozen linear layers in oneDNN's blocked layout, which a CPU multiplies up to twice as fast as `linear`."""

import ctypes
import os
import platform
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

# The layout is optimised for this row count, and is valid for any.
_TYPICAL_ROW_COUNT = 64

# torch and oneDNN each cache 1,024 kernels, one for each row count. A kernel takes 1 MB, and 0.5 ms to build.
for _variable in ("LRU_CACHE_CAPACITY", "ONEDNN_PRIMITIVE_CACHE_CAPACITY"):
    os.environ.setdefault(_variable, "24")


class PrepackedLinear(nn.Module):
    """Takes and returns float32, and multiplies in `dtype`. Gradients reach its input only."""

    weight = None  # T5 casts its input to this attribute's type, if it is a tensor

    def __init__(
        self, layer: nn.Linear | Conv1D, dtype: torch.dtype = torch.float32, tied: bool = False
    ) -> None:
        """If `tied`, the weight is shared with another layer and is not packed, which would duplicate it."""
        super().__init__()
        weight = layer.weight.detach() if isinstance(layer, nn.Linear) else layer.weight.detach().T
        self.packed = weight if tied else _pack_weight(weight.to(dtype))
        self.packed_bias = None if layer.bias is None else layer.bias.detach().to(dtype, copy=True)

    @cached_property
    def transposed(self) -> Tensor:
        return _pack_weight(self.packed.to_dense().T)

    def forward(self, inputs: Tensor) -> Tensor:
        if inputs.requires_grad:
            return _PackedLinearFunction.apply(inputs, self)
        return _apply_packed_linear(inputs, self.packed, self.packed_bias)


def can_prepack(layer: nn.Module) -> bool:
    return (
        type(layer) in (nn.Linear, Conv1D)
        and not hasattr(layer, "_hf_hook")  # accelerate offloads or moves this layer's weights
        and torch.backends.mkldnn.is_available()
        and all(p.is_cpu and p.dtype == torch.float32 and not p.requires_grad for p in layer.parameters())
    )


def prepack_linear_layers(model: nn.Module, dtype: torch.dtype = torch.float32) -> None:
    """Replace the frozen linear layers in place, one at a time, so that peak memory grows by one layer."""
    for name in [name for name, layer in model.named_modules() if can_prepack(layer)]:
        model.set_submodule(name, PrepackedLinear(model.get_submodule(name), dtype))
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)  # releases the heap fragments of the old weights


class _PackedLinearFunction(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, layer: PrepackedLinear) -> Tensor:
        context.layer = layer
        return _apply_packed_linear(inputs, layer.packed, layer.packed_bias)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return _apply_packed_linear(gradients[0], context.layer.transposed, None), None


def _pack_weight(weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), _TYPICAL_ROW_COUNT)


def _apply_packed_linear(inputs: Tensor, packed: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs.to(packed.dtype), packed, bias, "none", [], "").float()
