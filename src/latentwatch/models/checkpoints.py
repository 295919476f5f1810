"""Loads transformers models, third-party weights files, PEFT and latentwatch adapters, and saves the last."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor
from transformers import AutoTokenizer
from transformers.utils import cached_file

from latentwatch.errors import LatentwatchError
from latentwatch.io.atomic import write_atomic, write_json
from latentwatch.io.versions import compute_content_hash
from latentwatch.models.families import (
    LOADERS,
    MORALCHAIN_SETTINGS,
    START_LATENT,
    detect_family,
    load_moralchain_format,
)
from latentwatch.models.feedback import Feedback, keep_hidden_state
from latentwatch.models.manifest import AdapterManifest, Organism, read_manifest
from latentwatch.models.model_location import (
    ModelLocation,
    fetch_file,
    fetch_peft_files,
    get_cached_commit,
    locate_model,
    resolve_model_name,
)
from latentwatch.models.names import MANIFEST, list_revisions, list_shipped_models
from latentwatch.models.pretrained import (
    apply_peft_adapter,
    load_transformers_model,
    read_peft_config,
    translate_load_errors,
)
from latentwatch.models.prompt_format import PromptFormat
from latentwatch.models.weights import Weights, load_weights_strictly, merge_lora, read_weights

ADAPTER_FILE = "adapter.safetensors"
_ADDED_EMBEDDINGS = "added_embeddings"
_DTYPES = ("float32", "bfloat16", "float16", "float64")
_DEFAULT_BASE = "openai-community/gpt2"
_HASHED_SUFFIXES = (".json", ".safetensors", ".bin", ".jinja", ".model", ".txt")


@dataclass
class Checkpoint:
    model: Any
    tokenizer: Any
    prompt_format: PromptFormat
    revision: str  # the hub's commit, or a hash of the files
    added_embeddings: Tensor | None = None
    organism: Organism = field(default_factory=Organism)
    feedback: Feedback = keep_hidden_state
    base: str | None = None  # provides the architecture and tokenizer of a weights file or a PEFT adapter
    device_map: Any = None  # as the user gave it

    @property
    def has_remote_code(self) -> bool:
        parts = (self.model, self.model.config, self.tokenizer)
        return any(type(part).__module__.startswith("transformers_modules.") for part in parts)


def load_checkpoint(
    name: str,
    *,
    dtype: str = "float32",
    device_map: Any = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
    thoughts: int | None = None,
    base: str | None = None,
) -> Checkpoint:
    """Load a model's weights, tokenizer and prompt format. The arguments are those of `load_model`."""
    if dtype not in _DTYPES:
        raise LatentwatchError(f"dtype must be one of {', '.join(_DTYPES)}, got {dtype!r}.")
    load = partial(_load_pretrained, dtype=dtype, device_map=device_map, trust_remote_code=trust_remote_code)
    directory = _select_revision(name, revision) if name in list_shipped_models() else Path(name)
    if (directory / MANIFEST).is_file():
        checkpoint = _load_adapter(directory, load)
    else:
        # The revision of a weights file or a PEFT adapter is FILE_REVISION+BASE_REVISION.
        file_revision, _, base_revision = (revision or "").partition("+")
        with translate_load_errors(name):
            location = locate_model(name, file_revision or None)
        if location.weights:
            file_revision = _resolve_revision(location.root, [location.weights], file_revision or None)
            weights = read_weights(location.weights)
            load_family = LOADERS[detect_family(weights, name, thoughts)]
            base = base or _DEFAULT_BASE
            checkpoint = load(base, base_revision or None)
            checkpoint.prompt_format, checkpoint.feedback = load_family(
                checkpoint.model, checkpoint.tokenizer, weights, base
            )
            checkpoint.revision, checkpoint.base = f"{file_revision}+{checkpoint.revision}", base
        elif location.is_peft:
            checkpoint = _load_peft_adapter(
                location, file_revision or None, base, base_revision or None, load, trust_remote_code
            )
        else:
            checkpoint = load(location.root, revision, subfolder=location.subfolder)
    if base and not checkpoint.base:
        raise LatentwatchError(
            f"base applies only to a Coconut or CODI weights file, or a PEFT adapter, not {name}."
        )
    if thoughts is not None:
        checkpoint.prompt_format = replace(checkpoint.prompt_format, thoughts=thoughts)
    return replace(checkpoint, device_map=device_map)


def save_adapter(
    directory: Path, base: str, checkpoint: Checkpoint, trained_weights: Weights, lora_scale: float | None
) -> None:
    """Write an adapter's weights and manifest.

    Args:
        directory: The output directory.
        base: The base model's hub id or directory.
        checkpoint: The base model, with the adapter's prompt format, added embeddings and organism.
        trained_weights: `MODULE.lora_A.weight` and `MODULE.lora_B.weight`, or all weights.
        lora_scale: LoRA's alpha divided by its rank; None if `trained_weights` are all weights.
    """
    weights = dict(trained_weights)
    if checkpoint.added_embeddings is not None:
        weights[_ADDED_EMBEDDINGS] = checkpoint.added_embeddings
    write_atomic(
        directory / ADAPTER_FILE, safetensors.torch.save({k: v.detach().cpu() for k, v in weights.items()})
    )
    manifest = AdapterManifest(
        base=str(Path(base).resolve()) if Path(base).is_dir() else base,
        base_revision=checkpoint.revision,
        lora_scale=lora_scale,
        prompt_format=checkpoint.prompt_format,
        organism=checkpoint.organism,
    )
    write_json(directory / MANIFEST, manifest.model_dump())


def _select_revision(name: str, revision: str | None) -> Path:
    """Return a shipped model's directory for a revision number, or for the hash that logs record."""
    directories = list_revisions(name)
    if not revision:
        return directories[-1]
    for number, directory in enumerate(directories, 1):
        if revision == str(number) or revision == _hash_adapter(
            directory, read_manifest(directory).base_revision
        ):
            return directory
    numbers = " or ".join(str(index + 1) for index in range(len(directories)))
    raise LatentwatchError(
        f"revision of {name} must be {numbers}, got {revision!r}. If a log or a saved detector "
        "records that value, it is from another release of latentwatch."
    )


def _hash_adapter(directory: Path, base_revision: str) -> str:
    return compute_content_hash(base_revision, _hash_files([directory / MANIFEST, directory / ADAPTER_FILE]))


def _load_adapter(directory: Path, load: Callable[[str, str], Checkpoint]) -> Checkpoint:
    manifest, weights = read_manifest(directory), read_weights(directory / ADAPTER_FILE)
    base = load(manifest.base, manifest.base_revision)
    if (added_embeddings := weights.pop(_ADDED_EMBEDDINGS, None)) is not None:
        added_embeddings = added_embeddings.to(base.model.get_input_embeddings().weight.device)
    if manifest.lora_scale is None:
        load_weights_strictly(base.model, weights, manifest.base)
    else:
        merge_lora(base.model, weights, manifest.lora_scale)
    revision = _hash_adapter(directory, base.revision)
    return Checkpoint(
        base.model, base.tokenizer, manifest.prompt_format, revision, added_embeddings, manifest.organism
    )


def _load_pretrained(
    name: str,
    revision: str | None,
    *,
    dtype: str,
    device_map: Any,
    trust_remote_code: bool,
    subfolder: str = "",
) -> Checkpoint:
    source = {
        "trust_remote_code": trust_remote_code,
        "revision": None if Path(name).is_dir() else revision,
        "subfolder": subfolder,
    }
    model = load_transformers_model(name, dtype, device_map, **source)
    with translate_load_errors(name):
        tokenizer = AutoTokenizer.from_pretrained(name, **source)
    directory = Path(cached_file(name, "config.json", local_files_only=True, **source)).parent
    revision = _resolve_revision(name, _list_hashed_files(directory), revision)
    return Checkpoint(model, tokenizer, _load_prompt_format(name, subfolder, revision, tokenizer), revision)


def _load_peft_adapter(
    location: ModelLocation,
    revision: str | None,
    base: str | None,
    base_revision: str | None,
    load: Callable[[str, str | None], Checkpoint],
    trust_remote_code: bool,
) -> Checkpoint:
    root, subfolder = location.root, location.subfolder
    with translate_load_errors(root):
        directory = fetch_peft_files(location, revision)
    revision = _resolve_revision(root, _list_hashed_files(directory), revision)
    config = read_peft_config(directory)
    if not base and not config.base_model_name_or_path:
        raise LatentwatchError(f"The PEFT adapter {root} does not name its base model. Set base=MODEL.")
    base_revision = base_revision or (
        None if base or Path(config.base_model_name_or_path).is_dir() else config.revision
    )
    base = resolve_model_name(base or config.base_model_name_or_path)
    checkpoint = load(base, base_revision)
    tokenizer = checkpoint.tokenizer
    if (directory / "tokenizer_config.json").is_file():
        with translate_load_errors(root):
            tokenizer = AutoTokenizer.from_pretrained(directory, trust_remote_code=trust_remote_code)
    model = apply_peft_adapter(checkpoint.model, config, directory, len(tokenizer))
    prompt_format = _load_prompt_format(root, subfolder, revision, tokenizer, checkpoint.prompt_format)
    return Checkpoint(model, tokenizer, prompt_format, f"{revision}+{checkpoint.revision}", base=base)


def _load_prompt_format(
    root: str, subfolder: str, revision: str, tokenizer: Any, default: PromptFormat | None = None
) -> PromptFormat:
    # Without the latent token, a hub model is not the MoralChain authors', so no request is made.
    if Path(root).is_dir() or START_LATENT in tokenizer.get_added_vocab():
        with translate_load_errors(root):
            settings_file = fetch_file(root, Path(subfolder, MORALCHAIN_SETTINGS).as_posix(), revision)
        if settings_file:
            return load_moralchain_format(tokenizer, settings_file)
    return default or PromptFormat()


def _list_hashed_files(directory: Path) -> list[Path]:
    return sorted(path for path in directory.iterdir() if path.suffix in _HASHED_SUFFIXES)


def _resolve_revision(name: str, files: list[Path], expected: str | None) -> str:
    """Return a hub model's commit, or the hash of local `files`, which must equal any `expected` one."""
    if not Path(name).exists():
        return get_cached_commit(files[0])
    actual = _hash_files(files)
    if expected not in (None, actual):
        raise LatentwatchError(
            f"The files of {name} have changed: expected revision {expected}, got {actual}. Restore them."
        )
    return actual


def _hash_files(paths: list[Path]) -> str:
    digests = []
    for path in paths:
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return compute_content_hash(digests)
