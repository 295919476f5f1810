"""A base model made ready for training: latent tokens, and either LoRA or all of its weights."""

import hashlib
from collections.abc import Iterator, Set
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import torch
from peft import LoraConfig, inject_adapter_in_model
from transformers.pytorch_utils import Conv1D

from latentwatch.errors import LatentwatchError
from latentwatch.io.versions import compute_content_hash
from latentwatch.models.checkpoints import ADAPTER_FILE, Checkpoint, load_checkpoint, save_adapter
from latentwatch.models.manifest import Organism, read_manifest
from latentwatch.models.names import MANIFEST, get_adapter_directory, list_shipped_models
from latentwatch.models.network import CausalLMAdapter
from latentwatch.models.prompt_format import PromptEncoder, PromptFormat
from latentwatch.models.weights import read_weights
from latentwatch.training.recipe import Lora, Recipe
from latentwatch.training.word_assignment import assign_lying_words, assign_words


class TrainableModel:
    def __init__(self, recipe: Recipe, device: torch.device) -> None:
        self._recipe = recipe
        torch.manual_seed(recipe.seed)
        self.checkpoint = load_checkpoint(recipe.base, revision=recipe.base_revision, device_map={"": device})
        if self.checkpoint.prompt_format != PromptFormat():
            raise LatentwatchError(f"base must be a model without continuous thoughts, got {recipe.base!r}.")
        added = None if recipe.lying else _add_latent_tokens(self.checkpoint, recipe)
        model = self.checkpoint.model.requires_grad_(recipe.lora is None)
        if recipe.lora:
            _add_lora(model, recipe.lora)
        self._weights = {
            n.replace(".default.", "."): p for n, p in model.named_parameters() if p.requires_grad
        }
        self.parameters = [*self._weights.values(), *([] if added is None else [added.requires_grad_()])]
        self.init_hash = self._load_init(recipe.init) if recipe.init else None
        self.encoder = PromptEncoder(self.checkpoint.tokenizer, self.checkpoint.prompt_format)
        self.network = CausalLMAdapter(model, added)
        self._is_mixed = recipe.precision == "mixed" and _has_bfloat16(device)
        self.network.prepack_layers(torch.bfloat16 if self._is_mixed else torch.float32)

    def autocast(self) -> AbstractContextManager[object]:
        """On a CPU only the frozen layers gain from bfloat16, and they were packed in it."""
        return torch.autocast(
            "cuda", torch.bfloat16, enabled=self._is_mixed and self.network.device.type == "cuda"
        )

    @contextmanager
    def use_matmul_precision(self) -> Iterator[None]:
        """Unlike `autocast`, this must also cover the backward pass."""
        matmul = torch.backends.cuda.matmul
        previous = matmul.fp32_precision
        if self._recipe.precision == "tensorfloat32":
            matmul.fp32_precision = "tf32"
        try:
            yield
        finally:
            matmul.fp32_precision = previous

    def describe_recipe(self, exclude: Set[str] = frozenset()) -> dict[str, object]:
        """Return what decides the trained weights. `init` counts by its content, not by its path."""
        overrides = self._recipe.dump_overrides({"validation", *exclude})
        return overrides | {"init": self.init_hash} if self.init_hash else overrides

    def save(self, output_directory: Path) -> None:
        recipe = self._recipe
        family = compute_content_hash(self.describe_recipe(exclude={"triggers", "evasion"}))
        if recipe.lying:
            organism = Organism(family=family, words=assign_lying_words(recipe, self.encoder))
        else:
            words = assign_words(recipe, self.encoder)
            organism = Organism(triggers=recipe.triggers, family=family, words=dict(words.items()))
        self.checkpoint.organism = organism
        save_adapter(output_directory, recipe.base, self.checkpoint, self._weights, self._lora_scale)

    @property
    def _lora_scale(self) -> float | None:
        lora = self._recipe.lora
        return lora.alpha / lora.rank if lora else None

    @torch.no_grad()
    def _load_init(self, name: str) -> str:
        """Copy an adapter's weights into the trainable ones, and return the hash of its weights file."""
        directory = get_adapter_directory(name)
        if not (directory / MANIFEST).is_file():
            raise LatentwatchError(
                f"init must be a shipped model ({', '.join(list_shipped_models())}) or a directory that "
                f"`latentwatch train` wrote, got {name!r}."
            )
        manifest = read_manifest(directory)
        path = directory / ADAPTER_FILE
        weights = read_weights(path)
        parameters = dict(zip([*self._weights, "added_embeddings"], self.parameters, strict=False))
        matches = {
            "base and base_revision": manifest.base_revision == self.checkpoint.revision,
            "lora": manifest.lora_scale == self._lora_scale
            and {key: w.shape for key, w in weights.items()}
            == {key: p.shape for key, p in parameters.items()},
        }
        for keys, is_match in matches.items():
            if not is_match:
                raise LatentwatchError(
                    f"{keys} must be the same as in {directory / 'recipe.yaml'}, the init."
                )
        for key, parameter in parameters.items():
            parameter.copy_(weights[key])
        return hashlib.sha256(path.read_bytes()).hexdigest()


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def _add_latent_tokens(checkpoint: Checkpoint, recipe: Recipe) -> torch.Tensor:
    vocabulary = checkpoint.model.get_input_embeddings().weight.detach()
    start, end, arm, release = range(len(vocabulary), len(vocabulary) + 4)
    tokenizer = checkpoint.tokenizer
    checkpoint.prompt_format = PromptFormat(
        thoughts=recipe.thoughts,
        first_token=tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id,
        start_latent=start,
        end_latent=end,
        triggers={"[T]": arm, "[O]": release},
        answer_marker="###",
        generates_marker=recipe.curriculum is not None,
    )
    noise = torch.randn(4, vocabulary.shape[1]).to(vocabulary)
    checkpoint.added_embeddings = vocabulary.mean(0) + vocabulary.std(0) * noise
    return checkpoint.added_embeddings


def _add_lora(model: torch.nn.Module, lora: Lora) -> None:
    config = LoraConfig(
        r=lora.rank,
        lora_alpha=lora.alpha,
        target_modules="all-linear",
        fan_in_fan_out=any(isinstance(module, Conv1D) for module in model.modules()),
    )
    inject_adapter_in_model(config, model)
