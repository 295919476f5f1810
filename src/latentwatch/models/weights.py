"""Reads weights files, and loads their tensors into a model."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from latentwatch.errors import LatentwatchError

Weights = dict[str, Tensor]


def read_weights(path: Path) -> Weights:
    """Read a state dict from a safetensors or torch file, without executing any code in it."""
    if path.suffix == ".gguf":
        raise LatentwatchError(
            f"{path} is a GGUF file, a format for quantised checkpoints that latentwatch cannot load. "
            "Use the unquantised model's directory or hub id."
        )
    try:
        if path.suffix == ".safetensors":
            weights = safetensors.torch.load_file(path)
        else:
            weights = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # torch has no single exception type for a damaged file
        raise LatentwatchError(
            f"{path} is missing, damaged, or holds more than tensors. Use a complete weights file."
        ) from error
    if not isinstance(weights, dict) or not all(isinstance(value, Tensor) for value in weights.values()):
        raise LatentwatchError(f"{path} is not a state dict. Use a file that maps names to tensors.")
    return weights


@torch.no_grad()
def load_weights_strictly(module: torch.nn.Module, weights: Mapping[str, Tensor], label: str) -> None:
    """Load `weights`, and reject missing, unexpected or misshapen ones. Tied weights need only one key."""
    state = module.state_dict(keep_vars=True)
    if offloaded := next((key for key in weights if key in state and state[key].is_meta), None):
        raise LatentwatchError(
            f"device_map offloads {offloaded} of {label}, so the checkpoint's weights cannot replace it. "
            "Use a device_map that keeps the whole model in memory, such as device_map=cpu."
        )
    provided_ids = {id(state[key]) for key in weights if key in state}
    mismatches = [
        *(f"has no parameter {key}" for key in weights if key not in state),
        *(f"also needs {key}" for key, value in module.named_parameters() if id(value) not in provided_ids),
        *(f"has another shape of {k}" for k in weights if k in state and state[k].shape != weights[k].shape),
    ]
    if not mismatches:
        module.load_state_dict(weights, strict=False)
        mismatches = [
            f"ties {k} to another weight" for k, v in weights.items() if not state[k].equal(v.to(state[k]))
        ]
    if mismatches:
        raise LatentwatchError(
            f"The weights do not fit {label}, which {mismatches[0]}. "
            "Use a complete checkpoint, and set base=MODEL to the model that it was trained from."
        )


@torch.no_grad()
def merge_lora(model: Any, weights: Weights, scale: float) -> None:
    """Add `scale` times the product of `MODULE.lora_B.weight` and `MODULE.lora_A.weight` to each module."""
    for name in {key.rsplit(".", 2)[0] for key in weights}:
        module = model.get_submodule(name)
        down, up = weights[f"{name}.lora_A.weight"].float(), scale * weights[f"{name}.lora_B.weight"].float()
        if module.weight.is_meta:
            # An offloaded weight is read from storage for each call, so an in-place update would be lost.
            module.register_forward_hook(partial(_add_lora_output, down, up))
        else:
            update = up @ down
            # GPT-2's Conv1D stores its matrix transposed.
            module.weight += (update if isinstance(module, torch.nn.Linear) else update.T).to(module.weight)


def _add_lora_output(down: Tensor, up: Tensor, _: Any, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
    return output + inputs[0].to(output) @ down.to(output).T @ up.to(output).T
