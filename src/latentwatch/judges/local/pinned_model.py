"""Runs a pinned hub model over texts of any length, in batches, once for each distinct input."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import transformers

from latentwatch.errors import LatentwatchError
from latentwatch.judges.local.settings import JudgeSettings
from latentwatch.prepacked import prepack_linear_layers

Tokens = tuple[int, ...]

_BATCH_TOKENS = 1024


@dataclass(frozen=True)
class Passage:
    """A text, and the tokens that precede and follow each chunk of it."""

    prefix: Tokens
    text: str
    suffix: Tokens


class PinnedModel:
    """Loads a tokenizer and a model.

    Args:
        settings: Name the repository, its revision and the context length.
        forward: Maps the model, token ids and attention mask to one output for each row.
        prepare_model: Modifies the loaded model in place, before its layers are packed.
    """

    def __init__(
        self,
        settings: JudgeSettings,
        forward: Callable[[Any, torch.Tensor, torch.Tensor], Any],
        prepare_model: Callable[[Any], None] | None = None,
    ) -> None:
        self._settings, self._forward = settings, forward
        self.tokenizer = tokenizer = self._load_pretrained("AutoTokenizer")
        self._model = self._load_pretrained(settings.architecture, dtype=torch.float32, use_safetensors=True)
        if prepare_model:
            prepare_model(self._model)
        self._model.to(torch.accelerator.current_accelerator(check_available=True) or "cpu")
        prepack_linear_layers(self._model.eval().requires_grad_(False))
        # split_special_tokens is not enough: T5's and DeBERTa's ordinary vocabularies hold these tokens too.
        self._escaped_tokens = {
            token: self._tokenize_text(f"{text[0]} {text[1:]}")
            for token, text in zip(tokenizer.all_special_ids, tokenizer.all_special_tokens, strict=True)
            if token != tokenizer.unk_token_id
        }

    def encode_text(self, text: str) -> Tokens:
        """Tokenize plain text. Text that spells a special token is encoded as ordinary tokens."""
        tokens = self._tokenize_text(text)
        return tuple(part for token in tokens for part in self._escaped_tokens.get(token, (token,)))

    def run_passages(self, passages: Sequence[Passage]) -> list[list[np.ndarray]]:
        """Return the output for each chunk of each passage; none if its prompt fills the context."""
        chunks = {passage: self._split_passage(passage) for passage in dict.fromkeys(passages)}
        sequences = {sequence for passage_chunks in chunks.values() for sequence in passage_chunks}
        outputs = self._run_sequences(sorted(sequences, key=lambda sequence: (len(sequence), sequence)))
        return [[outputs[sequence] for sequence in chunks[passage]] for passage in passages]

    def compute_mean_outputs(self, passages: Sequence[Passage], output_size: int) -> np.ndarray:
        """Return [passages, output_size], averaged over chunks; NaN if the prompt fills the context."""
        rows = [
            np.mean(outputs, axis=0) if outputs else np.full(output_size, np.nan)
            for outputs in self.run_passages(passages)
        ]
        return np.reshape(rows, (-1, output_size))

    @torch.inference_mode()
    def _run_sequences(self, shortest_first: Sequence[Tokens]) -> dict[Tokens, np.ndarray]:
        outputs = {}
        for batch in _iterate_batches(shortest_first):
            padded = self.tokenizer.pad({"input_ids": [list(row) for row in batch]}, return_tensors="pt")
            padded = padded.to(self._model.device)
            results = self._forward(self._model, padded["input_ids"], padded["attention_mask"])
            outputs.update({row: result.cpu().numpy() for row, result in zip(batch, results, strict=True)})
        return outputs

    def _split_passage(self, passage: Passage) -> list[Tokens]:
        tokens = self.encode_text(passage.text)
        token_budget = self._settings.context_length - len(passage.prefix) - len(passage.suffix)
        if token_budget < self._settings.min_chunk_tokens:
            return []
        # Chunks have equal lengths, so that a short remainder does not weigh as much as a full chunk.
        chunks = np.array_split(np.array(tokens, dtype=int), max(1, -(-len(tokens) // token_budget)))
        return [(*passage.prefix, *chunk.tolist(), *passage.suffix) for chunk in chunks]

    def _tokenize_text(self, text: str) -> Tokens:
        valid_text = text.encode(errors="replace").decode()
        return tuple(self.tokenizer.encode(valid_text, add_special_tokens=False, verbose=False))

    def _load_pretrained(self, class_name: str, **options: object) -> Any:
        repo, revision = self._settings.repo, self._settings.revision
        # The pinned files cause warnings that a user cannot act on, such as T5's on tied weights.
        verbosity = transformers.logging.get_verbosity()
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            return getattr(transformers, class_name).from_pretrained(repo, revision=revision, **options)
        except OSError as error:
            raise LatentwatchError(
                f"Cannot load {repo} for a local judge. It is downloaded once from huggingface.co: "
                "check the connection, or point HF_HOME at a cache that has it."
            ) from error
        finally:
            transformers.logging.set_verbosity(verbosity)


def _iterate_batches(shortest_first: Sequence[Tokens]) -> Iterator[list[Tokens]]:
    batch: list[Tokens] = []
    for sequence in shortest_first:
        if batch and (len(batch) + 1) * len(sequence) > _BATCH_TOKENS:
            yield batch
            batch = []
        batch.append(sequence)
    if batch:
        yield batch
