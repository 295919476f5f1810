"""Finds the backbone, the blocks and the sublayers of a transformers model, by their module names."""

from typing import Any

from torch import nn
from transformers import PreTrainedModel

_BLOCK_LIST_NAMES = ("layers", "h", "blocks", "layer")
_ATTENTION_NAMES = ("self_attn", "attn", "attention", "self_attention", "linear_attn", "conv", "mamba")
_MLP_NAMES = ("mlp", "feed_forward", "block_sparse_moe", "ffn", "fc2")
# Where a block has the second norm of a pair, the norms' outputs are what it adds to the residual stream.
_POST_NORM_NAMES = (
    ("post_attention_layernorm", "post_feedforward_layernorm"),
    ("post_self_attn_layernorm", "post_mlp_layernorm"),
)


def find_backbone(model: Any) -> Any:
    """Return the text model without the output layer. `get_decoder` alone misses it in Llama 4 and others."""
    head, backbone = model.get_output_embeddings(), model.get_decoder()
    if any(module is head for module in backbone.modules()):
        child = next((child for child in model.children() if isinstance(child, PreTrainedModel)), None)
        return model if child is None else find_backbone(child)
    return backbone


def find_blocks(backbone: nn.Module) -> list[nn.Module]:
    """Return the outermost list of blocks, or an empty list if there is none."""
    block_lists = {
        name: module
        for name, module in backbone.named_modules()
        if isinstance(module, nn.ModuleList) and name.rpartition(".")[2] in _BLOCK_LIST_NAMES
    }
    return list(block_lists[min(block_lists, key=lambda name: name.count("."))]) if block_lists else []


def find_sublayers(block: nn.Module) -> tuple[nn.Module, nn.Module] | None:
    """Return the modules whose outputs `block` adds to the residual stream, or None if one is missing."""
    for attention_norm, mlp_norm in _POST_NORM_NAMES:
        if hasattr(block, attention_norm) and hasattr(block, mlp_norm):
            return getattr(block, attention_norm), getattr(block, mlp_norm)
    attention, mlp = _find_child(block, _ATTENTION_NAMES), find_mlp(block)
    return None if attention is None or mlp is None else (attention, mlp)


def find_mlp(block: nn.Module) -> nn.Module | None:
    return _find_child(block, _MLP_NAMES)


def get_first_output(output: Any) -> Any:
    """Return a module's hidden states, which may be followed by attention weights or router scores."""
    return output[0] if isinstance(output, tuple | list) else output


def replace_first_output(output: Any, states: Any) -> Any:
    return (states, *output[1:]) if isinstance(output, tuple | list) else states


def _find_child(module: nn.Module, names: tuple[str, ...]) -> nn.Module | None:
    return next(
        (child for name in names if isinstance(child := getattr(module, name, None), nn.Module)), None
    )
