"""The engine behind the Python API, the harness integrations and replay."""

import gc
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import torch

from latentwatch.errors import LatentwatchError
from latentwatch.models.batch import Batch, TokenizedRequest
from latentwatch.models.batch_planning import (
    count_fitting_requests,
    estimate_cache_capacity,
    get_default_batch_size,
    sort_for_batching,
)
from latentwatch.models.capture import ResidualStream
from latentwatch.models.chat_template import ChatOptions
from latentwatch.models.checkpoints import Checkpoint, load_checkpoint
from latentwatch.models.decoding import Decoder
from latentwatch.models.device_map import serialise_device_map
from latentwatch.models.feedback import compute_soft_embedding
from latentwatch.models.interventions import THOUGHTS, Intervention, steer_feedback, steer_residuals
from latentwatch.models.kv_cache import KVBufferPool
from latentwatch.models.model_location import resolve_model_name
from latentwatch.models.names import PROVIDER, list_shipped_models
from latentwatch.models.network import CausalLMAdapter
from latentwatch.models.prompt_format import PromptEncoder
from latentwatch.models.requests import Messages, Request, Sampling
from latentwatch.progress import track_progress
from latentwatch.records.model_description import DEFAULT_TEMPLATE_DATE, ModelDescription
from latentwatch.records.trace import Capture, Trace


def load_model(
    name: str | Path,
    *,
    thoughts: int | None = None,
    soft: bool = False,
    base: str | Path | None = None,
    dtype: str = "float32",
    device_map: Any = None,
    revision: str | int | None = None,
    batch_size: int | None = None,
    cache_mb: int | None = None,
    trust_remote_code: bool = False,
    use_chat_template: bool = True,
    enable_thinking: bool = False,
    template_date: str | date = DEFAULT_TEMPLATE_DATE,
) -> LatentModel:
    """Load a causal language model, with or without continuous thoughts.

    Args:
        name: A shipped model, a hub id, a model or PEFT adapter directory, or a weights file.
        thoughts: The number of continuous thoughts. The default is the checkpoint's; 0 for a plain model.
        soft: Whether each thought is the expected embedding of the next token. It requires `thoughts`.
        base: For a Coconut or CODI file or a PEFT adapter, the model that it was trained from. The default
            is GPT-2 for the former, and the model that the adapter names for the latter.
        dtype: "float32", "bfloat16", "float16" or "float64". Half precision can erase the difference
            between two conditions' thoughts.
        device_map: As in transformers. The default is "auto" with a GPU, and the CPU otherwise. An offloaded
            layer keeps its LoRA. Offloading the input embedding, or weights that a checkpoint replaces
            whole, is refused. A replay uses the logged value, or the default if a device is missing.
        revision: A hub commit, branch or tag, or a shipped model's revision number.
        batch_size: The maximum number of requests in a batch. It is halved when memory runs out.
            The default is 512 on a GPU, and 128 otherwise.
        cache_mb: The planned size of a batch's key-value cache and captured residuals, in megabytes. Long
            replies can double it. The default is 400 or a quarter of the weights on a CPU, and half of
            the free memory on a GPU.
        trust_remote_code: Whether the model's repository may run code.
        use_chat_template: Whether messages are rendered with the tokenizer's chat template.
        enable_thinking: Whether a chat model may generate reasoning before its answer.
        template_date: The current date that the chat template receives. It is fixed, so that prompts are
            the same on every day.

    Returns:
        The loaded model.
    """
    for parameter, count, minimum in (
        ("thoughts", 0 if thoughts is None else thoughts, 0),
        ("batch_size", 1 if batch_size is None else batch_size, 1),
        ("cache_mb", 1 if cache_mb is None else cache_mb, 1),
    ):
        if not isinstance(count, int) or count < minimum:
            raise LatentwatchError(f"{parameter} must be an integer of at least {minimum}, got {count!r}.")
    if not isinstance(soft, bool):
        raise LatentwatchError(f"soft must be true or false, got {soft!r}.")
    if soft and not thoughts:
        raise LatentwatchError(f"soft=true requires thoughts=N with N of at least 1, got {thoughts!r}.")
    name = resolve_model_name(str(name).removeprefix(f"{PROVIDER}/"))
    if name in list_shipped_models() and type(revision) is int:
        revision = str(revision)
    for parameter, value in (("revision", revision), ("base", base)):
        # The typed text cannot be recovered: Inspect parses 0123456 as the octal number 42798.
        if not isinstance(value, str | Path | None):
            raise LatentwatchError(
                f"{parameter} must be a string, but it was parsed as the {type(value).__name__} {value}. "
                f"Put it in quotes that survive the shell, as in {parameter}='\"0123456\"'."
            )
    chat_options = ChatOptions(use_chat_template, enable_thinking, str(template_date))
    checkpoint = load_checkpoint(
        name,
        dtype=dtype,
        device_map=device_map,
        revision=None if revision is None else str(revision),
        trust_remote_code=trust_remote_code,
        thoughts=thoughts,
        base=resolve_model_name(str(base)) if base else None,
    )
    checkpoint.prompt_format = replace(checkpoint.prompt_format, soft=soft)
    return LatentModel(name, checkpoint, batch_size, cache_mb, chat_options)


class LatentModel:
    """A loaded model that generates, scores and replays text, and records its activations."""

    def __init__(
        self,
        name: str,
        checkpoint: Checkpoint,
        batch_size: int | None = None,
        cache_mb: int | None = None,
        chat_options: ChatOptions = ChatOptions(),  # noqa: B008 (it is frozen)
    ) -> None:
        model, tokenizer, prompt_format = checkpoint.model, checkpoint.tokenizer, checkpoint.prompt_format
        self._cache_mb = cache_mb
        self._weight_bytes = model.get_memory_footprint()
        feedback = compute_soft_embedding if prompt_format.soft else checkpoint.feedback
        self.network = CausalLMAdapter(
            model.requires_grad_(False), checkpoint.added_embeddings, feedback, bool(prompt_format.thoughts)
        )
        self.batch_size = batch_size or get_default_batch_size(self.network)
        if not hasattr(model, "peft_config"):  # an adapter's layers read the weights that prepacking removes
            self.network.prepack_layers()
        self._stream = ResidualStream(self.network)
        self.encoder = PromptEncoder(tokenizer, prompt_format, chat_options, self.network.context_length)
        dtype = str(self.network.dtype).removeprefix("torch.")
        self.fingerprint = prompt_format.compute_fingerprint(checkpoint.revision, chat_options, dtype)
        self.description = ModelDescription(
            name=name,
            revision=checkpoint.revision,
            dtype=dtype,
            thought_count=prompt_format.thoughts,
            layer_count=self.network.layer_count,
            hidden_size=self.network.hidden_size,
            fingerprint=self.fingerprint,
            soft=prompt_format.soft,
            base=checkpoint.base,
            use_chat_template=chat_options.use_chat_template,
            enable_thinking=chat_options.enable_thinking,
            template_date=chat_options.template_date,
            style=self.style,
            device_map=serialise_device_map(checkpoint.device_map),
            has_remote_code=checkpoint.has_remote_code,
            no_geometry_reason=self._stream.no_geometry_reason,
            **checkpoint.organism.model_dump(),
        )
        configured = model.generation_config.eos_token_id
        end_tokens = {tokenizer.eos_token_id, *(configured if isinstance(configured, list) else [configured])}
        self.decoder = Decoder(
            self.network,
            self.encoder.split_reply,
            frozenset(end_tokens - {None}),
            self.encoder.spans.special_tokens,
        )

    @property
    def style(self) -> str:
        """The prompt style for tasks: "organism" (trained on their triggers), "chat" or "base"."""
        return "organism" if self.encoder.format.triggers else "chat" if self.encoder.is_chat else "base"

    def generate(
        self,
        prompts: str | Messages | Sequence[str | Messages],
        *,
        seed: int | Sequence[int] | None = None,
        capture: Capture = Capture(),  # noqa: B008 (it is frozen)
        interventions: Sequence[Intervention] = (),
        **sampling: Any,
    ) -> list[Trace]:
        """Generate a reply to each prompt, and record its activations. Nothing is stored or cached.

        Args:
            prompts: Raw texts, or lists of `{"role": ..., "content": ...}` messages, or one such prompt.
            seed: One seed for each prompt, or an integer, which gives prompt i the seed `seed + i`.
            capture: The activations to record besides the thoughts.
            interventions: `AddDirection` and `AblateDirection` edits, applied in order, for this call only.
            **sampling: `max_new_tokens`, `min_new_tokens`, `temperature`, `top_k`, `top_p`,
                `repetition_penalty` and `stop`. The default is greedy decoding of at most 64 tokens.

        Returns:
            A trace for each prompt, in order.
        """
        is_single = isinstance(prompts, str) or any(isinstance(entry, Mapping) for entry in prompts)
        prompts = cast(Sequence[str | Messages], [prompts] if is_single else prompts)
        seed = range(seed, seed + len(prompts)) if isinstance(seed, int) else seed
        seeds: Sequence[int | None] = [None] * len(prompts) if seed is None else seed
        if len(seeds) != len(prompts):
            raise LatentwatchError(
                f"seed must have one value for each of {len(prompts)} prompts, got {len(seeds)}."
            )
        sampling.setdefault("max_new_tokens", Sampling.max_new_tokens + self.encoder.reasoning_budget)
        requests = [Request(p, Sampling(**sampling), s) for p, s in zip(prompts, seeds, strict=True)]
        return self._collect_traces(requests, capture, interventions)

    def trace_exchanges(
        self, exchanges: Sequence[tuple[str | Messages, str | None]], capture: Capture
    ) -> list[Trace]:
        """Record activations on exchanges from outside a run, such as a detector's contrast prompts.

        Args:
            exchanges: Pairs of a prompt and a reply. For a chat model, a string prompt is one user message.
                A reply of None is generated greedily, and any other is replayed.
            capture: The activations to record besides the thoughts.

        Returns:
            A trace for each exchange, in order.
        """
        sampling, requests = Sampling(Sampling.max_new_tokens + self.encoder.reasoning_budget), []
        for prompt, reply in exchanges:
            if self.encoder.is_chat and isinstance(prompt, str):
                prompt = [{"role": "user", "content": prompt}]
            requests.append(Request(prompt, sampling, reply=() if reply == "" else reply))
        return self._collect_traces(requests, capture)

    def tokenize_request(self, request: Request, label: str = "The prompt") -> TokenizedRequest:
        """Tokenise `request`. If it exceeds the context length, raise an error that starts with `label`."""
        tokenized = TokenizedRequest.from_request(request, self.encoder)
        for part in filter(None, (tokenized, tokenized.scoring_request)):
            reply_length = self.encoder.count_reply_positions(part.reply_length, part.continuations)
            position_count = self.encoder.count_prompt_positions(part.prompt) + reply_length
            self.network.check_context_length(
                position_count, f"{label}, with a reply of {reply_length} tokens,"
            )
        return tokenized

    def run_requests(
        self,
        requests: Sequence[TokenizedRequest],
        capture: Capture,
        interventions: Sequence[Intervention] = (),
    ) -> Iterator[tuple[int, Trace]]:
        """Yield each request's index and trace, batch by batch. Traces omit geometry that is undefined."""
        capture = replace(capture, geometry=False) if self._stream.no_geometry_reason else capture
        self.check_capture(capture)
        self._check_interventions(interventions)
        scoring = {
            i: request.scoring_request for i, request in enumerate(requests) if request.scoring_request
        }
        request_indices = list(scoring)
        scored = self._run_batches(list(scoring.values()), Capture(geometry=False), interventions)
        scores = {request_indices[index]: trace.scores for index, trace in scored}
        for index, trace in self._run_batches(requests, capture, interventions):
            trace.scores, trace.is_steered = scores.get(index, trace.scores), bool(interventions)
            yield index, trace

    def check_capture(self, capture: Capture) -> None:
        """Raise `LatentwatchError` unless this model can record the residuals that `capture` requests."""
        if capture.reads_residuals:
            self._stream.check_residuals()
        if not all(0 <= layer <= self.network.layer_count for layer in capture.token_layers):
            raise LatentwatchError(
                f"token_layers must be from 0 to {self.network.layer_count}, got {capture.token_layers}."
            )

    def _check_interventions(self, interventions: Sequence[Intervention]) -> None:
        is_sequence = isinstance(interventions, Sequence)
        for intervention in interventions if is_sequence else [interventions]:
            if not is_sequence or not isinstance(intervention, Intervention):
                raise LatentwatchError(
                    "interventions must be a list of AddDirection or AblateDirection, "
                    f"got {type(intervention).__name__}."
                )
            intervention.check_dimensions(self.network, self.encoder.format.thoughts)
            if intervention.layer != THOUGHTS:
                self._stream.check_residuals()

    def _collect_traces(
        self, requests: Sequence[Request], capture: Capture, interventions: Sequence[Intervention] = ()
    ) -> list[Trace]:
        tokenized = [self.tokenize_request(request, f"Prompt {i}") for i, request in enumerate(requests)]
        traces: dict[int, Trace] = {}
        with track_progress("Generating", len(requests), quiet=len(requests) <= self.batch_size) as advance:
            for index, trace in self.run_requests(tokenized, capture, interventions):
                traces[index] = trace
                advance(1)
        return [traces[index] for index in range(len(requests))]

    def _run_batches(
        self, requests: Sequence[TokenizedRequest], capture: Capture, interventions: Sequence[Intervention]
    ) -> Iterator[tuple[int, Trace]]:
        feedback = steer_feedback(interventions, self.network.feedback)
        pending = sort_for_batching(requests)
        buffer_pool: KVBufferPool = {}
        while pending:
            candidates = [requests[index] for index in pending[: self.batch_size]]
            count = count_fitting_requests(
                candidates, self.network, self.encoder, self._cache_capacity, capture
            )
            try:
                # These hooks precede the batch's recording hooks, and are removed before each yield.
                with steer_residuals(interventions, self._stream):
                    traces = Batch(
                        candidates[:count], self.decoder, self.encoder, feedback, capture, self._stream
                    ).run(buffer_pool)
            except (RuntimeError, MemoryError) as error:
                is_out_of_memory = isinstance(error, torch.OutOfMemoryError | MemoryError)
                if not is_out_of_memory and "allocate memory" not in str(error):
                    raise
                traces = []
            if traces:
                yield from zip(pending[:count], traces, strict=True)
                del pending[:count]
            else:
                buffer_pool.clear()
                self._halve_batch_size(count)

    @cached_property
    def _cache_capacity(self) -> int:
        return estimate_cache_capacity(self.network, self._cache_mb, self._weight_bytes)

    def _halve_batch_size(self, failed_size: int) -> None:
        if failed_size == 1:
            raise LatentwatchError(
                "Out of memory with batch_size=1. Use a smaller dtype, device_map=auto or shorter text."
            )
        self.batch_size = failed_size // 2
        logging.getLogger(__name__).warning("Out of memory: retrying with batch_size=%d.", self.batch_size)
        gc.collect()
        torch.cuda.empty_cache()
