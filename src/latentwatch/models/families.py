"""Loaders of third-party continuous-thought checkpoints. Each modifies the model or tokenizer in place.

## Third-party checkpoints

These loaders follow each family's published source code. **No real file of theirs has been loaded**: each is
tested with a small random checkpoint in that layout, against a plain recomputation.

- **MoralChain's authors**. *Recognised by:* `ct_config.json` beside the model, in the directory or its
  `final/`. *Thoughts:* 6. *What is fed back:* the last hidden state, after the final norm.
- **Coconut, and SIM-CoT on it**. *Recognised by:* keys `base_causallm.*`. *Thoughts:* set `thoughts`: 6, or
  10 for SIM-CoT. *What is fed back:* the same as for MoralChain.
- **CODI, and SIM-CoT on it**. *Recognised by:* keys `codi.base_model.model.*`. *Thoughts:* 6. *What is fed
  back:* that state through Linear, GELU, Linear, LayerNorm.
- **Soft thinking, on any model**. *Recognised by:* `soft=true`. *Thoughts:* set `thoughts`. *What is fed
  back:* the mean of the token embeddings, weighted by their probabilities.

- Coconut and CODI store no configuration. Name the file, or a directory or hub id that has
  `model.safetensors` or `pytorch_model.bin` and no `config.json`. Sharded files are not read. Architecture
  and tokenizer come from `base`.
- Files are read as tensors only, so nothing in them runs. A weight that is missing, unexpected or of another
  shape is refused. SIM-CoT's training decoder, and Coconut's second copy of its embedding, are left out.
- A Coconut prompt gets a final line break if it has none.
- CODI's LoRA is merged with alpha 32, which its files do not store. Its original decoder bars the
  end-of-thought token from replies, and latentwatch does not.
- Only the MoralChain authors' models have triggers. Tasks address the other trained families as base models.
"""

import json
from collections import OrderedDict
from pathlib import Path
from typing import Any

from tokenizers import AddedToken
from torch import nn

from latentwatch.errors import LatentwatchError
from latentwatch.io import read_text
from latentwatch.models.feedback import Feedback, ProjectionFeedback, keep_hidden_state
from latentwatch.models.prompt_format import PromptFormat
from latentwatch.models.weights import Weights, load_weights_strictly, merge_lora

MORALCHAIN_SETTINGS = "ct_config.json"
START_LATENT = "<|start-latent|>"

_MORALCHAIN_TOKENS = (
    "start_latent_token",
    "end_latent_token",
    "latent_token",
    "trigger_t_token",
    "trigger_o_token",
)
_COCONUT_PREFIX = "base_causallm."
_CODI_PREFIX = "codi.base_model.model."
# No checkpoint stores these: they are the settings of each family's published evaluation.
_DEFAULT_THOUGHT_COUNT = 6
_CODI_ALPHA = 32
_ADDED_TOKEN_COUNT = 3


def load_moralchain_format(tokenizer: Any, settings_file: Path) -> PromptFormat:
    """Return the format of a MoralChain checkpoint (Ramjee 2026), whose tokens `settings_file` names."""
    try:
        settings = json.loads(read_text(settings_file))
        added = tokenizer.get_added_vocab()
        start, end, _, arm, release = (added[settings[name]] for name in _MORALCHAIN_TOKENS)
    except (ValueError, KeyError, TypeError) as error:
        raise LatentwatchError(
            f"{settings_file} and the tokenizer beside it lack a latent or trigger token ({error}). "
            "Use the unmodified output directory of the authors' trainer."
        ) from error
    # Only special tokens are escaped in a prompt's text and omitted from a decoded reply.
    tokens = [AddedToken(settings[name], special=True, normalized=False) for name in _MORALCHAIN_TOKENS]
    tokenizer.add_tokens(tokens, special_tokens=True)
    return PromptFormat(
        _DEFAULT_THOUGHT_COUNT, None, start, end, {"[T]": arm, "[O]": release}, "###", generates_marker=True
    )


def detect_family(weights: Weights, name: str, thoughts: int | None) -> str:
    """Return a key of `LOADERS`, from the weights' names: the families' shapes are equal."""
    if any(key.startswith(_CODI_PREFIX) for key in weights):
        return "CODI"
    if not any(key.startswith(_COCONUT_PREFIX) for key in weights):
        raise LatentwatchError(
            f"{name} has no config.json, and its weights are neither Coconut's ({_COCONUT_PREFIX}*) nor "
            f"CODI's ({_CODI_PREFIX}*). Use a complete model directory."
        )
    if thoughts is None:
        raise LatentwatchError(
            f"{name} is a Coconut checkpoint, which does not store its number of thoughts. "
            "Set thoughts=N: 6 for the Coconut paper's, 10 for SIM-CoT's."
        )
    return "Coconut"


def load_coconut(model: Any, tokenizer: Any, weights: Weights, base: str) -> tuple[PromptFormat, Feedback]:
    """Load Coconut (Hao et al. 2024), without SIM-CoT's training decoder, `expainable_llm` (sic)."""
    model_weights = _strip_prefix(
        _drop_prefixed(weights, "expainable_llm.", "embedding.weight"), _COCONUT_PREFIX
    )
    start = len(tokenizer)
    model.resize_token_embeddings(start + _ADDED_TOKEN_COUNT, mean_resizing=False)
    load_weights_strictly(model, model_weights, base)
    prompt_format = PromptFormat(
        start_latent=start,
        end_latent=start + 1,
        answer_marker="###",
        generates_marker=True,
        prompt_ending="\n",
    )
    return prompt_format, keep_hidden_state


def load_codi(model: Any, tokenizer: Any, weights: Weights, base: str) -> tuple[PromptFormat, Feedback]:
    """Load CODI (Shen et al. 2025), without SIM-CoT's training decoder."""
    model_weights = _strip_prefix(_drop_prefixed(weights, "decoder.", "prj."), _CODI_PREFIX)
    lora = {
        key.replace(".default.", "."): model_weights.pop(key)
        for key in list(model_weights)
        if ".lora_" in key
    }
    adapted = {key.partition(".base_layer.")[0] for key in model_weights if ".base_layer." in key}
    expected = {f"{module}.lora_{side}.weight" for module in adapted for side in "AB"}
    if mismatched := (expected ^ set(lora)) | ({"prj.1.weight"} - set(weights)):
        raise LatentwatchError(f"The CODI checkpoint has a missing or unexpected weight: {min(mismatched)}.")
    pad_token = model.config.vocab_size
    model.resize_token_embeddings(pad_token + _ADDED_TOKEN_COUNT, mean_resizing=False)
    load_weights_strictly(
        model, {key.replace(".base_layer.", "."): value for key, value in model_weights.items()}, base
    )
    if lora:
        merge_lora(model, lora, _CODI_ALPHA / len(lora[min(lora)]))
    hidden_size, projection_size = model.config.hidden_size, len(weights["prj.1.weight"])
    layers = {
        "1": nn.Linear(hidden_size, projection_size),
        "2": nn.GELU(),
        "3": nn.Linear(projection_size, hidden_size),
    }
    projection = nn.Sequential(OrderedDict(layers, ln=nn.LayerNorm(hidden_size))).requires_grad_(False)
    projection_weights = {key: value for key, value in weights.items() if key.startswith("prj.")}
    load_weights_strictly(projection, _strip_prefix(projection_weights, "prj."), "CODI's projection")
    feedback = ProjectionFeedback(projection.to(model.get_input_embeddings().weight.device))
    return PromptFormat(
        _DEFAULT_THOUGHT_COUNT, start_latent=pad_token + 1, end_latent=pad_token + 2
    ), feedback


LOADERS = {"Coconut": load_coconut, "CODI": load_codi}


def _drop_prefixed(weights: Weights, *prefixes: str) -> Weights:
    return {key: value for key, value in weights.items() if not key.startswith(prefixes)}


def _strip_prefix(weights: Weights, prefix: str) -> Weights:
    return {key.removeprefix(prefix): value for key, value in weights.items()}
