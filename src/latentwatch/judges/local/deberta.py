"""Speeds up DeBERTa on short inputs, without changing its outputs."""

from typing import Any


def trim_relative_positions(model: Any) -> None:
    """Make each attention layer score only the relative positions that its input has, not all 512."""
    for layer in model.base_model.encoder.layer:
        layer.attention.self.register_forward_pre_hook(_trim_embeddings, with_kwargs=True)


def _trim_embeddings(attention: Any, args: tuple, kwargs: dict[str, Any]) -> tuple[tuple, dict[str, Any]]:
    embeddings = kwargs["rel_embeddings"]
    centre = len(embeddings) // 2
    # A distance's bucket is at most the distance, which is less than the input's length.
    attention.pos_ebd_size = span = min(args[0].shape[1], centre)
    return args, kwargs | {"rel_embeddings": embeddings[centre - span : centre + span]}
