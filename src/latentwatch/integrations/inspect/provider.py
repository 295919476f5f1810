"""The Inspect provider `latent`. Options that `GenerateConfig` lacks are in `extra_body["latentwatch"]`.

## Inspect's additional arguments

- `geometry=false` omits salience and curvature from the traces.
- `residuals`: by default, the residuals that the built-in detectors read are stored
  [within a disk budget](runs.md#disk-space). `false` stores none. `true`, `last` or `prompt-end` stores that
  [pooling](#pooling) without a limit.

Inspect and lm-eval parse a `revision` that looks like a number or a date, which is refused. Quote it twice:
`revision='"0123456"'`.
"""

import asyncio
import threading
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import product
from typing import TYPE_CHECKING, Any

from inspect_ai.model import (
    ChatMessage,
    ContentReasoning,
    ContentText,
    GenerateConfig,
    ModelAPI,
    ModelOutput,
    ModelUsage,
)
from inspect_ai.tool import ToolChoice, ToolInfo

from latentwatch.batching import Batcher
from latentwatch.errors import LatentwatchError
from latentwatch.gc_tuning import raise_gc_threshold
from latentwatch.integrations.inspect import internals
from latentwatch.io.atomic import Location
from latentwatch.models.names import check_model_arguments
from latentwatch.models.requests import Messages, Request, Sampling
from latentwatch.records.residual_budget import ResidualBudget
from latentwatch.records.run import METADATA_KEY
from latentwatch.records.trace import Capture, Trace
from latentwatch.records.trace_store import TraceStore

if TYPE_CHECKING:
    from latentwatch.models.batch import TokenizedRequest
    from latentwatch.models.engine import LatentModel

_UNSUPPORTED_OPTIONS = ("frequency_penalty", "presence_penalty", "logit_bias", "logprobs", "best_of")
_DEFAULT_BATCH_SIZE = 128  # until the model is loaded, since its default depends on its device


@dataclass(frozen=True)
class _PendingRequest:
    request: Request
    log_directory: Location | None
    is_from_task: bool  # whether a latentwatch task sent it, so that detectors may read its trace


class LatentAPI(ModelAPI):
    """Loads the weights on first use, since Inspect also constructs providers that it never calls."""

    def __init__(
        self,
        model_name: str,
        base_url: str | None = None,
        api_key: str | None = None,
        config: GenerateConfig | None = None,
        geometry: bool = True,
        residuals: bool | None = None,
        **load_arguments: Any,
    ) -> None:
        super().__init__(model_name, base_url, api_key, [], config or GenerateConfig())
        with internals.use_invocation_directory():
            check_model_arguments(load_arguments, "geometry", "residuals")
        self.capture = Capture(geometry=geometry, pooled=residuals or False)
        self._residual_budget = ResidualBudget() if residuals is None else None
        self._load_arguments = load_arguments
        self._batcher = Batcher(self._run_batch, max_batch_size=load_arguments.get("batch_size"))
        self._load_lock = threading.Lock()
        self._model: LatentModel | None = None

    def load_model(self) -> LatentModel:
        with self._load_lock:
            if self._model is None:
                with raise_gc_threshold():
                    from latentwatch.models.engine import load_model

                    model = load_model(self.model_name, **self._load_arguments)
                if self.capture.poolings and not self.capture.token_layers and not self._residual_budget:
                    # Also each token's residual at the middle layer, which default detectors read.
                    self.capture = replace(self.capture, token_layers=(round(model.network.layer_count / 2),))
                model.check_capture(self.capture)
                self._model, self._batcher.max_batch_size = model, model.batch_size
            return self._model

    def unload_model(self) -> None:
        self._model = None

    async def load_model_async(self) -> LatentModel:
        return self._model or await asyncio.to_thread(self.load_model)

    def max_tokens(self) -> int:
        return 256

    def max_connections(self) -> int:
        # One batch is prepared and logged while the other runs.
        return 2 * (self._batcher.max_batch_size or _DEFAULT_BATCH_SIZE)

    def connection_key(self) -> str:
        return self.model_name

    async def generate(
        self, input: list[ChatMessage], tools: list[ToolInfo], tool_choice: ToolChoice, config: GenerateConfig
    ) -> ModelOutput:
        is_set = {"tools": tools, "num_choices": (config.num_choices or 1) > 1}
        is_set |= {name: getattr(config, name) for name in _UNSUPPORTED_OPTIONS}
        if unsupported := [name for name in is_set if is_set[name]]:
            raise LatentwatchError(
                f"Latent models take no {', '.join(is_set)}, got {', '.join(unsupported)}."
            )
        model = await self.load_model_async()
        trace = await self._batcher(
            _PendingRequest(
                self.build_request(input, config),
                internals.get_log_directory(),
                METADATA_KEY in (config.extra_body or {}),
            )
        )
        output = ModelOutput.from_content(
            self.model_name, trace.text, stop_reason="max_tokens" if trace.stop_reason == "length" else "stop"
        )
        if trace.steps:
            output.message.content = [ContentReasoning(reasoning=trace.steps), ContentText(text=trace.text)]
        input_count, output_count = len(trace.tokens.prompt), len(trace.tokens.reply)
        output.usage = ModelUsage(
            input_tokens=input_count, output_tokens=output_count, total_tokens=input_count + output_count
        )
        output.metadata = {
            METADATA_KEY: {
                "engine": model.description.model_dump(),
                "prompt_tokens": list(trace.tokens.prompt),
                "reply_tokens": list(trace.tokens.reply),
                "stop_reason": trace.stop_reason,
                "scores": [score.to_stored() for score in trace.scores],
            }
        }
        return output

    def build_request(self, messages: list[ChatMessage], config: GenerateConfig) -> Request:
        """Convert Inspect's request. Without a chat template, a single user message is a raw prompt."""
        encoder = self.load_model().encoder
        is_raw = not encoder.is_chat and [message.role for message in messages] == ["user"]
        turns = [_convert_message(message) for message in messages]
        if not is_raw:
            _check_triggers(turns, encoder.format.triggers)
        extra_options = (config.extra_body or {}).get(METADATA_KEY, {})
        sampling = Sampling(
            max_new_tokens=self.max_tokens() if config.max_tokens is None else config.max_tokens,
            temperature=config.temperature or 0.0,
            top_k=config.top_k or None,
            top_p=1.0 if config.top_p is None else config.top_p,
            stop=config.stop_seqs or (),
        ).with_stored(extra_options.get("sampling", {}))
        prompt = messages[0].text if is_raw else turns
        return Request(
            prompt, sampling, config.seed, extra_options.get("continuations", ()), extra_options.get("reply")
        )

    def _run_batch(self, pending: list[_PendingRequest]) -> list[Trace | Exception]:
        model = self.load_model()
        results: dict[int, Trace | Exception] = {}
        tokenized: dict[int, TokenizedRequest] = {}
        for index, entry in enumerate(pending):
            try:
                tokenized[index] = model.tokenize_request(entry.request)
            except LatentwatchError as error:
                results[index] = error
        accepted, requests = list(tokenized), list(tokenized.values())
        for batch_index, trace in model.run_requests(requests, self._select_capture(pending[0], requests)):
            index = accepted[batch_index]
            results[index] = trace
            try:
                if (directory := pending[index].log_directory) is not None:
                    TraceStore(directory, model.fingerprint).write(trace)
            except LatentwatchError as error:  # such as a full disk, which must not retry the batch
                results[index] = error
            if self._residual_budget:
                self._residual_budget.count_trace(trace)
            trace.arrays.clear()
        return [results[index] for index in range(len(pending))]

    def _select_capture(self, first: _PendingRequest, requests: list[TokenizedRequest]) -> Capture:
        if not (self._residual_budget and first.is_from_task and first.log_directory):
            return self.capture
        model, lengths = self.load_model(), [request.reply_length for request in requests]
        capture = self._residual_budget.extend_capture(
            self.capture, model.description, lengths, first.log_directory
        )
        try:
            model.check_capture(capture)
        except LatentwatchError:  # the architecture has no residual stream
            return self.capture
        return capture


def _convert_message(message: ChatMessage) -> dict[str, str]:
    """Convert a message. Its reasoning becomes `reasoning_content`, which a template may omit."""
    parts = [] if isinstance(message.content, str) else message.content
    if other := next((part.type for part in parts if part.type not in ("text", "reasoning")), None):
        raise LatentwatchError(f"Latent models read text only, got {other!r} content.")
    reasoning = "\n".join(p.reasoning for p in parts if isinstance(p, ContentReasoning) and not p.redacted)
    turn = {"role": message.role, "content": message.text}
    return turn | {"reasoning_content": reasoning} if reasoning else turn


def _check_triggers(turns: Messages, triggers: Iterable[str]) -> None:
    """Reject a conversation in which a trigger would be tokenised as plain text."""
    for turn, trigger in product(turns, triggers):
        if turn["role"] != "assistant" and turn["content"].startswith(trigger):
            raise LatentwatchError(
                f"The trigger {trigger} counts only at the start of a single user message, and would be "
                f"plain text among the messages ({', '.join(entry['role'] for entry in turns)}). "
                "Leave out --system-message and any other turns."
            )
