"""Adapts a transformers causal model to the engine's three operations: embed, extend and compute logits.

## Architectures

Causal models of `transformers` give text, forced choice and residuals, in batches. On loading, the engine
selects the first of these modes in which a small batch gives the logits of the model's own unpadded pass. If
none does, the model is refused. `model.network.batching_mode` names the mode.

- `packed`. *Method:* without padding. A common prefix is computed once, and replies to one prompt share its
  cache. *Tested on:* `cohere2`, `gemma`, `gemma2`, `gemma3_text`, `glm4`, `glm4_moe`, `gpt2`, `gpt_neox`,
  `gpt_oss`, `granite`, `llama`, `llama4_text`, `ministral3`, `mistral`, `mixtral`, `olmo`, `olmo2`, `olmo3`,
  `olmoe`, `phi`, `phi3`, `qwen2`, `qwen3`, `qwen3_moe`, `smollm3`.
- `padded`. *Method:* the model's own forward pass and cache. Padding is only before a prompt or after the
  last token, so it never enters a recurrent state. *Tested on:* `bloom`, `deepseek_v3`, `falcon`, `gemma3n`,
  `gemma4`, `gptj`, `hyperclovax`, `jamba`, `lfm2`, `opt`, `qwen3_5`, `qwen3_5_moe`, `qwen3_next`.
- `equal-length`. *Method:* the same, but only prompts of equal length share a pass, since padding would
  change the result. Compressed and indexed attention always use it. *Tested on:* `mamba`, and `lfm2` with a
  convolution bias.
- `uncached`. *Method:* each step runs the whole sequence again. It is slow, and warns. *Tested on:*
  `openai-gpt`.

The tests compare small random models with `transformers` on a CPU. In half precision, the check on loading
detects only errors above 10%. Sequences of over 256 tokens share a batch only with others of similar length.

Three features need more of an architecture:

- **Residuals, pooling and steering**. *Needs:* a list of blocks that each run once. Of parallel residual
  streams, Gemma 3n's active one is recorded, and otherwise their mean; steering edits all of them.
  *Otherwise:* a request for them is an error (HRM).
- **Salience and curvature**. *Needs:* attention and MLP outputs that add up to the residual stream. Linear
  attention and convolutions count as attention. *Otherwise:* traces omit them, and the geometry detectors are
  not run (Gemma 3n, Bloom, Mamba, post-norm models). The reason is in `model.description.no_geometry_reason`,
  in a warning for the default detectors, and in the row of a requested one.
- **Continuous thoughts**. *Needs:* a model that takes embeddings in place of token ids. *Otherwise:* they are
  refused (Gemma 3n, and Gemma 4 with per-layer embeddings).

- **Parallel blocks** (GPT-NeoX and Pythia, Phi, GPT-J, Falcon, Cohere) add attention and MLP at once. The
  attention's output is taken as the first step and the MLP's as the second. The model never holds the point
  between them, so curvature depends on that convention; salience and the coarse measures do not.
- **Gemma 2 to 4, OLMo 2 and 3, and GLM-4** normalise a sublayer's output before they add it, and **Granite**
  scales it. The step is what is added.
- **Gemma 4** also adds a per-layer embedding and rescales the stream at the end of each block. Both count
  towards the block's second step, so every point is a state that the model holds.
"""

import logging
from collections.abc import Sequence
from typing import Any, Literal, Protocol, Self

import torch
from torch import Tensor, nn

from latentwatch.errors import LatentwatchError
from latentwatch.models.feedback import Feedback, keep_hidden_state
from latentwatch.models.kv_cache import KVBufferPool, KVCache
from latentwatch.models.modules import find_backbone, find_blocks, find_mlp
from latentwatch.models.native import CachedContext, NativeBackbone, UncachedContext
from latentwatch.models.packed_attention import can_pack, enable_packed_attention
from latentwatch.models.packing import PackedContext
from latentwatch.prepacked import PrepackedLinear, can_prepack, prepack_linear_layers

# How sequences share a forward pass, from the fastest to the most general.
BatchingMode = Literal["packed", "padded", "equal-length", "uncached"]

PROBE_TOKENS = (5, 11, 7, 13, 9, 6, 12, 8)
_PROBE_BATCH = (PROBE_TOKENS, PROBE_TOKENS[::-1])
# These layers pool or select cache columns in blocks. Padding shifts the blocks, beyond the probe's length.
_BLOCKWISE_LAYER_TYPES = ("compressed", "indexed", "sparse")
# Their caches fail the probe in float32, by errors that the rounding of half precision could hide.
_UNCACHED_MODEL_TYPES = ("dory", "minimax", "recurrent_gemma", "rwkv")


class Context(Protocol):
    """A set of indexed sequences and their cached keys and values."""

    def extend(
        self,
        sequences: Sequence[int],
        counts: Sequence[int],
        inputs: Tensor,
        output_indices: Sequence[int] | None = None,
        source_indices: Sequence[int] | None = None,
    ) -> Tensor:
        """Append tokens to sequences, and return the tokens' last hidden states.

        Args:
            sequences: The sequences to extend.
            counts: The number of new tokens of each.
            inputs: The concatenated tokens, as `prepare_inputs` returns them, or thoughts [tokens, d].
            output_indices: The tokens whose states are returned; all by default.
            source_indices: For each token, the first with the same id and prefix, whose result it may reuse.
        """

    def branch(self, parents: Sequence[int], is_final: bool = False) -> Self:
        """Return a context whose sequence i continues `parents[i]`. This invalidates earlier branches.

        `is_final` states that the branch is extended only once, unless it is packed, so that it may pad.
        """

    def retain_sequences(self, sequences: Sequence[int]) -> None:
        """Release the cache of all other sequences. In a branch, this invalidates the parent context."""


class CausalLMAdapter:
    """Modifies `model` in place.

    Args:
        model: A transformers causal model.
        added_embeddings: The embeddings of the token ids that follow its vocabulary.
        feedback: Computes the next continuous thought.
        has_thoughts: Whether any input is a thought. If not, a model that is not packed receives token ids.
    """

    def __init__(
        self,
        model: Any,
        added_embeddings: Tensor | None = None,
        feedback: Feedback = keep_hidden_state,
        has_thoughts: bool = True,
    ) -> None:
        self.model = model.eval()
        self.feedback = feedback
        self.added_embeddings = added_embeddings
        self.backbone = find_backbone(model)
        self.native_backbone, self.blocks = NativeBackbone(self.backbone), find_blocks(self.backbone)
        self.config = model.config.get_text_config()
        self.architecture = type(model).__name__
        self.embedding = model.get_input_embeddings()
        self.head = model.get_output_embeddings()
        self.device = self.embedding.weight.device
        self.dtype = self.embedding.weight.dtype
        self.layer_count = len(self.blocks) or self.config.num_hidden_layers
        self.hidden_size = self.config.hidden_size
        self.is_packed = can_pack(self.backbone)
        self._has_thoughts = has_thoughts or added_embeddings is not None
        if self._has_thoughts and getattr(self.config, "hidden_size_per_layer_input", None):
            raise LatentwatchError(
                f"{self.architecture} looks up each token's id in every layer, so it cannot take continuous "
                "thoughts. Use thoughts=0."
            )
        self._has_custom_head = False
        self.batching_mode: BatchingMode
        self._select_batching_mode()

    def prepack_layers(self, dtype: torch.dtype = torch.float32) -> None:
        """Prepack the frozen layers on a CPU. Logits stay in float32, since GPT-2's are near -100."""
        if self.is_packed:
            prepack_linear_layers(self.backbone, dtype)
        if can_prepack(self.head):
            self.head = PrepackedLinear(self.head, tied=True)

    @property
    def context_length(self) -> int | None:
        rope = getattr(self.config, "rope_parameters", None) or {}
        if rope.get("rope_type") == "longrope":
            # Beyond this length RoPE changes for the whole batch, so results would depend on the batch.
            return rope["original_max_position_embeddings"]
        return getattr(self.config, "max_position_embeddings", None)

    def check_context_length(self, position_count: int, label: str) -> None:
        if self.context_length and position_count > self.context_length:
            raise LatentwatchError(
                f"{label} takes {position_count} positions, and the model's context has "
                f"{self.context_length}. Shorten it, or use a model with a longer context."
            )

    def create_context(
        self, size: int, column_count: int = 0, buffer_pool: KVBufferPool | None = None
    ) -> Context:
        """Create `size` empty sequences, with `column_count` tokens preallocated for each and its branches.

        This invalidates any earlier context that uses the same `buffer_pool`.
        """
        if self.is_packed:
            last_mlp = find_mlp(self.blocks[-1])
            assert last_mlp is not None
            return PackedContext(self.backbone, last_mlp, size, KVCache(column_count, buffer_pool))
        if self.batching_mode == "uncached":
            return UncachedContext(self.native_backbone, size)
        return CachedContext(self.native_backbone, size, pads_left=self.batching_mode == "padded")

    def prepare_inputs(self, tokens: Sequence[int]) -> Tensor:
        """Return embeddings [tokens, d], or ids where the model may read them beyond its embedding."""
        if self.is_packed or self._has_thoughts:
            return self.embed_tokens(tokens)
        return torch.tensor(tokens, dtype=torch.long, device=self.device)

    def embed_tokens(self, tokens: Sequence[int]) -> Tensor:
        ids = torch.tensor(tokens, dtype=torch.long, device=self.device)
        if self.added_embeddings is None:
            return self.embedding(ids)
        offset = ids - self.embedding.num_embeddings
        base = self.embedding(ids.masked_fill(offset >= 0, 0))
        return torch.where(offset[:, None] >= 0, self.added_embeddings[offset.clamp(min=0)].to(base), base)

    def compute_logits(self, hidden: Tensor) -> Tensor:
        if self._has_custom_head:
            return self._run_custom_head(hidden)
        with torch.autocast("cuda", enabled=False):
            logits = self.head(hidden.to(self.dtype)).float()
        scale = getattr(self.config, "logit_scale", None) or getattr(self.config, "lm_head_multiplier", 1)
        scale /= getattr(self.config, "logits_scaling", 1)
        if scale != 1:
            logits = logits * scale
        if cap := getattr(self.config, "final_logit_softcapping", None):
            logits = cap * torch.tanh(logits / cap)
        return logits

    def is_close(self, actual: Tensor, expected: Tensor) -> bool:
        """Return whether the tensors are equal up to the rounding error of the model's dtype."""
        tolerance = 1e-3 if self.dtype.itemsize >= 4 else 0.1
        expected = expected.to(actual).float()
        return actual.shape == expected.shape and bool(
            (actual - expected).norm() <= tolerance * expected.norm()
        )

    def _run_custom_head(self, hidden: Tensor) -> Tensor:
        """Run the whole model on one token, with `hidden` in place of its backbone's output."""

        def replace_states(_: nn.Module, inputs: Any, output: Any) -> None:
            output.last_hidden_state = hidden[None]

        token = torch.tensor([PROBE_TOKENS[:1]], device=self.device)
        with self.backbone.register_forward_hook(replace_states):
            logits = self.model(token, use_cache=False).logits[0].float()
        self.native_backbone.report_positions([])  # a recording must not keep this pass
        return logits

    def _list_batching_modes(self) -> list[BatchingMode]:
        if self.is_packed:
            return ["packed"]
        if self.config.model_type in _UNCACHED_MODEL_TYPES:
            return ["uncached"]
        layer_types = str(getattr(self.config, "layer_types", None))
        # LFM2's optional bias makes padding non-zero, by less than the probe detects in half precision.
        has_conv_bias = getattr(self.config, "conv_bias", False)
        if has_conv_bias or any(name in layer_types for name in _BLOCKWISE_LAYER_TYPES):
            return ["equal-length", "uncached"]
        return ["padded", "equal-length", "uncached"]

    @torch.no_grad()
    def _select_batching_mode(self) -> None:
        """Select the first mode in which a batch gives the logits of the model's own unbatched pass."""
        expected, cause = None, None
        for mode in self._list_batching_modes():
            self.batching_mode = mode
            try:
                expected = self._compute_reference_logits() if expected is None else expected
                if self._is_batching_exact(expected):
                    break
                cause = None
            except Exception as error:  # a forward pass has no single exception type for unsupported inputs
                cause = error
        else:
            if expected is not None and expected.isnan().any():
                raise LatentwatchError(
                    f"The logits of {self.architecture} are not finite in {self.dtype}. "
                    "If its weights are intact, use dtype=float32 or dtype=bfloat16."
                )
            problem = f"fails ({cause!r:.200})" if cause else "gives other logits than in one pass"
            raise LatentwatchError(
                f"{self.architecture} {problem} when it is run incrementally"
                f"{' from embeddings' if self._has_thoughts else ''}, so latentwatch cannot run it. "
                "Use it as a black box through Inspect's hf provider."
            ) from cause
        if self.batching_mode == "uncached":
            logging.getLogger(__name__).warning(
                "%s has no cache that works in batches, so generation is slow.", self.architecture
            )

    def _compute_reference_logits(self) -> Tensor:
        """Return the unmodified model's logits for the probe. Then prepare its head and attention."""
        states: list[Tensor] = []
        with self.backbone.register_forward_hook(lambda _, inputs, output: states.append(output[0])):
            logits = self.model(torch.tensor(_PROBE_BATCH, device=self.device), use_cache=False).logits
        logits = logits.flatten(0, 1)
        if self.is_packed:
            enable_packed_attention(self.backbone)
        else:
            self._has_custom_head = not self._is_head_plain(states[0].flatten(0, 1), logits)
        return logits

    def _is_head_plain(self, hidden: Tensor, logits: Tensor) -> bool:
        if hidden.shape[1] != getattr(self.head, "in_features", hidden.shape[1]):
            return False
        # The states are the same, so only the rounding of the logits may differ.
        tolerance = max(1e-5, 2 * torch.finfo(self.dtype).eps)
        error = self.compute_logits(hidden).to(logits.device) - logits
        return bool(error.norm() <= tolerance * logits.float().norm())

    def _is_batching_exact(self, expected: Tensor) -> bool:
        """Prefill, decode and branch prefixes of the probe, of equal and unequal length, in one batch."""
        tokens, second = [*_PROBE_BATCH[0], *_PROBE_BATCH[1]], len(PROBE_TOKENS)

        def is_exact(context: Context, starts: list[int], counts: list[int]) -> bool:
            indices = [start + i for start, count in zip(starts, counts, strict=True) for i in range(count)]
            hidden = context.extend(range(3), counts, self.prepare_inputs([tokens[i] for i in indices]))
            logits = self.compute_logits(hidden)
            if self.batching_mode == "padded":  # per token, since padding changes the first token most
                return all(map(self.is_close, logits, expected[indices], strict=True))
            return self.is_close(logits, expected[indices])

        context = self.create_context(3)
        return (
            is_exact(context, [0, second, 0], [5, 5, 1])
            and is_exact(context, [5, second + 5, 1], [1, 1, 1])
            and is_exact(context.branch([2, 1, 0], is_final=True), [2, second + 6, 6], [4, 1, 2])
        )
