"""Calls the loaders of transformers and PEFT, and rejects whatever they would load only in part.

## PEFT adapters and quantised checkpoints

A directory or hub id with `adapter_config.json` and no full weights is loaded on the base model that it
names, or on `base`. Its own tokenizer is used if it has one. The fingerprint covers the adapter's files and
the base model's. The adapter is not merged, so its results are those of `peft`. An adapter with a missing or
unexpected weight is refused, and so are those that depend on the whole prompt, such as prompt tuning and
activated LoRA.

A quantised checkpoint is loaded by `transformers`, so install the package that its method needs. The tests
cover only an FP8 checkpoint that is dequantised on a CPU; **no quantised GPU kernel has been run**.
Dequantised weights and quantised kernels give slightly different activations under one fingerprint, so replay
on the same kind of device. GGUF files, and methods that `transformers` does not know, are refused.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import safetensors
import torch
from transformers import AutoConfig, AutoModelForCausalLM, modeling_utils
from transformers.quantizers import AutoHfQuantizer
from transformers.utils import logging as transformers_logging

from latentwatch.errors import LatentwatchError
from latentwatch.models.names import list_shipped_models

_SYNCHRONOUS_LOAD_VARIABLE = "HF_DEACTIVATE_ASYNC_LOAD"
# Their effect is computed in the forward pass of PEFT's wrapper, which the engine does not call.
_WRAPPER_PEFT_TYPES = ("ADAPTION_PROMPT", "POLY", "XLORA")


def load_transformers_model(name: str, dtype: str, device_map: Any, **source: Any) -> Any:
    """Load a causal model, quantised or not. `source` has the keywords that locate its files."""
    transformers_logging.disable_progress_bar()
    with translate_load_errors(name):
        config = AutoConfig.from_pretrained(name, **source)
        _check_quantisation(name, config)
        if getattr(config, "activation_function", None) == "gelu_new":
            config.activation_function = "gelu_pytorch_tanh"  # the same function, in one kernel
        with _disable_weight_mmap():
            model, loading_info = AutoModelForCausalLM.from_pretrained(
                name,
                config=config,
                dtype=getattr(torch, dtype),
                device_map=device_map or ("auto" if torch.cuda.is_available() else None),
                weights_only=True,
                output_loading_info=True,
                **source,
            )
    if loading_info["missing_keys"]:
        raise LatentwatchError(
            f"{name} lacks the weights {min(loading_info['missing_keys'])}, which would be random. "
            "Use a complete causal language model or, for Coconut and CODI, the path of the weights file."
        )
    if model.get_input_embeddings().weight.is_meta:
        raise LatentwatchError(
            f"device_map offloads the input embedding of {name}. Use a device_map that keeps it in memory."
        )
    return model


def read_peft_config(directory: Path) -> Any:
    from peft import PeftConfig

    try:
        config = PeftConfig.from_pretrained(str(directory))
    except (ValueError, TypeError, KeyError) as error:
        raise LatentwatchError(f"{directory} has no valid PEFT configuration ({error!r:.200}).") from error
    is_activated = getattr(config, "alora_invocation_tokens", None)
    if config.is_prompt_learning or is_activated or config.peft_type in _WRAPPER_PEFT_TYPES:
        kind = "activated LoRA" if is_activated else config.peft_type.value
        raise LatentwatchError(
            f"{directory} is a PEFT adapter of type {kind}, which depends on the whole prompt. "
            "Use an adapter that changes only layers, such as LoRA."
        )
    return config


def apply_peft_adapter(model: Any, config: Any, directory: Path, token_count: int) -> Any:
    """Return `model` with the adapter's layers, unmerged: a merge would round or untie the base weights."""
    from peft import PeftModel

    if token_count > model.get_input_embeddings().weight.shape[0]:
        model.resize_token_embeddings(token_count, mean_resizing=False)
    try:
        wrapper = PeftModel(model, config)
        result = wrapper.load_adapter(str(directory), "default", strict_adapter_check="ignore")
        keys = [*result.missing_keys, *result.unexpected_keys]
        problem = f"missing or unexpected weight {min(keys)}" if keys else None
    except (RuntimeError, ValueError, KeyError, safetensors.SafetensorError) as error:
        problem = " ".join(str(error).split())[:200]
    if problem:
        raise LatentwatchError(
            f"The PEFT adapter {directory} does not fit {model.name_or_path} ({problem}). "
            "Use a complete adapter, and set base=MODEL to the model that it was trained from."
        )
    return wrapper.get_base_model()


def _check_quantisation(name: str, config: Any) -> None:
    """transformers ignores a method that it does not know, and would read the integers as weights."""
    for section in (config, config.get_text_config()):
        settings = getattr(section, "quantization_config", None)
        if settings and not AutoHfQuantizer.supports_quant_method(settings):
            raise LatentwatchError(
                f"{name} is a quantised checkpoint (quant_method {settings.get('quant_method')}), which "
                "transformers cannot load. Use another method, or the unquantised model."
            )


@contextmanager
def _disable_weight_mmap() -> Iterator[None]:
    """Make transformers read each tensor with `pread`, on this thread, so that prepacking can free it.

    It has no option for that. Its `disable_mmap` reads every shard into memory before it loads any weight,
    and copying mapped weights afterwards raises the peak memory of loading GPT-2 by 320 MB.
    """

    def open_unmapped(*arguments: Any, **options: Any) -> Any:
        return safetensors.safe_open(*arguments, **options | {"backend": "pread"})

    with ExitStack() as cleanup:
        if _SYNCHRONOUS_LOAD_VARIABLE not in os.environ:
            os.environ[_SYNCHRONOUS_LOAD_VARIABLE] = "1"
            cleanup.callback(os.environ.pop, _SYNCHRONOUS_LOAD_VARIABLE, None)
        if getattr(modeling_utils, "safe_open", None) is safetensors.safe_open:
            modeling_utils.safe_open = open_unmapped
            cleanup.callback(setattr, modeling_utils, "safe_open", safetensors.safe_open)
        yield


@contextmanager
def translate_load_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, ImportError, safetensors.SafetensorError) as error:
        raise LatentwatchError(
            f"Cannot load the model {name!r} ({str(error).strip().splitlines()[0].rstrip('.')}). Use a "
            f"shipped model ({', '.join(list_shipped_models())}), a causal model's directory or file, "
            "or an accessible hub id."
        ) from error
