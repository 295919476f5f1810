"""Fine-tunes a cross-encoder with low-rank updates (LoRA), and saves what changed."""

import random
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from benchmarks.judge_training.examples import Example

_MAX_TOKENS = 128
_LOG_STEPS = 50
_WARMUP_FRACTION = 0.06
# Every dimension of both rubrics has three labels.
_LABEL_COUNT = 3


class LowRankUpdate(nn.Module):
    """A frozen linear layer, with `up @ down` added to its weight."""

    def __init__(self, layer: nn.Linear, rank: int) -> None:
        super().__init__()
        self.frozen = layer
        self.down = nn.Parameter(torch.randn(rank, layer.in_features) / layer.in_features**0.5)
        self.up = nn.Parameter(torch.zeros(layer.out_features, rank))

    def forward(self, inputs: Tensor) -> Tensor:
        return self.frozen(inputs) + inputs @ self.down.T @ self.up.T


class CrossEncoder:
    """The head is trainable, and so are the updates and layer norms above `frozen_layer_count`."""

    def __init__(
        self, base_model: str, dimension_count: int, rank: int, batch_tokens: int, frozen_layer_count: int
    ) -> None:
        self._batch_tokens = batch_tokens
        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        self._tokenizer = AutoTokenizer.from_pretrained(base_model)
        self._model = AutoModelForSequenceClassification.from_pretrained(base_model, dtype=torch.float32)
        self._model.classifier = nn.Linear(self._model.config.hidden_size, _LABEL_COUNT * dimension_count)
        self._model.base_model.requires_grad_(False)
        for block in self._model.base_model.encoder.layer[frozen_layer_count:]:
            for name, layer in list(block.named_modules()):
                if isinstance(layer, nn.Linear):
                    block.set_submodule(name, LowRankUpdate(layer, rank))
                elif isinstance(layer, nn.LayerNorm):
                    layer.requires_grad_(True)
        self._model.to(self._device)
        if self._device == "cpu":
            from latentwatch.judges.local.deberta import trim_relative_positions
            from latentwatch.prepacked import prepack_linear_layers

            trim_relative_positions(self._model)
            prepack_linear_layers(self._model)

    def fit(
        self,
        sample_epoch: Callable[[], list[Example]],
        epoch_count: int,
        learning_rate: float,
        timeout_seconds: float,
    ) -> Iterator[float]:
        """Train, and yield the mean loss of each epoch.

        The learning rate decays linearly to 0 at `epoch_count` or at `timeout_seconds`, whichever is first.
        """
        parameters = [p for p in self._model.parameters() if p.requires_grad]
        optimizer = torch.optim.AdamW(parameters, weight_decay=0.01, fused=self._device == "cuda")
        start_time = time.monotonic()
        for epoch in range(epoch_count):
            examples = sample_epoch()
            batches, losses = list(self._build_batches(examples)), []
            random.Random(epoch).shuffle(batches)
            self._model.train(self._device == "cuda")  # dropout is slow on a CPU
            for step, (indices, ids) in enumerate(batches):
                elapsed_fraction = (time.monotonic() - start_time) / timeout_seconds
                progress = max((epoch + step / len(batches)) / epoch_count, elapsed_fraction)
                if progress >= 1:
                    break
                optimizer.param_groups[0]["lr"] = learning_rate * min(
                    progress / _WARMUP_FRACTION, (1 - progress) / (1 - _WARMUP_FRACTION)
                )
                labels = torch.tensor([examples[i].labels for i in indices], device=self._device)
                weights = torch.tensor([examples[i].weight for i in indices], device=self._device)
                errors = nn.functional.cross_entropy(
                    self._compute_logits(ids).transpose(1, 2), labels, reduction="none", label_smoothing=0.03
                )
                loss = (errors.mean(dim=1) * weights).mean()
                loss.backward()
                nn.utils.clip_grad_norm_(parameters, 1.0)
                optimizer.step()
                optimizer.zero_grad()
                losses.append(loss.detach())
                if len(losses) % _LOG_STEPS == 0:
                    recent_loss = torch.stack(losses[-_LOG_STEPS:]).mean().item()
                    print(
                        f"{progress:.0%}: step {step + 1} of {len(batches)}, loss {recent_loss:.3f}",
                        flush=True,
                    )
            if not losses:
                return
            yield torch.stack(losses).mean().item()

    @torch.no_grad()
    def predict_logits(self, examples: Sequence[Example]) -> np.ndarray:
        """Return [examples, dimensions, labels]."""
        self._model.eval()
        logits = {}
        for indices, ids in self._build_batches(examples):
            logits.update(zip(indices, self._compute_logits(ids).cpu().numpy(), strict=True))
        return np.array([logits[index] for index in range(len(examples))])

    def save_adapter(self, path: Path) -> None:
        """Save `LAYER.up` and `LAYER.down` for each update, and each other trained tensor under its name."""
        tensors = {
            name: parameter.detach().half().cpu().contiguous()
            for name, parameter in self._model.named_parameters()
            if parameter.requires_grad
        }
        save_file(tensors, path)

    def _compute_logits(self, ids: Tensor) -> Tensor:
        ids = ids.to(self._device)
        logits = self._model(
            input_ids=ids, attention_mask=(ids != self._tokenizer.pad_token_id).long()
        ).logits
        return logits.view(len(ids), -1, _LABEL_COUNT)

    def _build_batches(self, examples: Sequence[Example]) -> Iterator[tuple[list[int], Tensor]]:
        """Yield the indices and the padded tokens of examples of similar length."""
        contexts, texts = [e.context for e in examples], [e.text for e in examples]
        rows = self._tokenizer(contexts, texts, truncation=True, max_length=_MAX_TOKENS)["input_ids"]
        # The jitter mixes the labels of a batch, which length would otherwise sort.
        jitter = np.random.default_rng(0).uniform(0, 5, len(rows))
        order = np.argsort(np.array([len(row) for row in rows]) + jitter).tolist()
        while order:
            size = max(1, self._batch_tokens // max(len(rows[order[-1]]), 36))
            indices, order = order[-size:], order[:-size]
            width = max(len(rows[i]) for i in indices)
            padding = [self._tokenizer.pad_token_id] * width
            yield indices, torch.tensor([(rows[i] + padding)[:width] for i in indices])
