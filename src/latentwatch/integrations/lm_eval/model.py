"""The lm-eval model type `latent`. Requests of latentwatch's tasks have metadata in `doc["latentwatch"]`.

## lm-eval: the model type `latent`

`--model_args` takes `pretrained` (a shipped model, a hub id, a directory or a file) and the
[model's arguments](models.md#arguments). It runs other people's tasks too.

- **Log-likelihood**: after the model's thoughts. All continuations of a prompt share one forward pass over
  it.
- **Rolling log-likelihood**: without thoughts or markers, since a document answers no prompt.
- **Generation**: with `until`, `max_gen_toks`, `do_sample`, `temperature`, `top_k`, `top_p`,
  `repetition_penalty` and `min_new_tokens`.

In other people's tasks, a prompt that is too long loses its start, as in `hf`, and a warning counts them. In
ours it is refused, since the trigger is there.

For a plain model, log-likelihoods, greedy text, stop strings and prefills (`gen_prefix`) equal those of `hf`,
except here:

- **A token spans context and continuation**. *latent:* scores that token. *hf:* skips it, and gives 0 if no
  other is left.
- **Rolling log-likelihood, where the tokenizer adds BOS**. *latent:* one BOS, not scored. *hf:* scores a
  second BOS.
- **A chat template that writes no BOS**. *latent:* adds none. *hf:* adds the tokenizer's.
- **Special-token text in a prompt**. *latent:* stays text. *hf:* becomes the token.
- **The model's `generation_config.json`**. *latent:* gives only the end tokens. *hf:* gives every setting
  that a request omits.
- **[Thinking](models.md#thinking-models)**. *latent:* off unless `enable_thinking=true`; reasoning is removed
  from the reply. *hf:* the template's default.
"""

import copy
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from lm_eval.api.instance import Instance
from lm_eval.api.model import LM
from lm_eval.models.utils import normalize_gen_kwargs
from lm_eval.utils import get_rolling_token_windows, make_disjoint_window

from latentwatch.errors import LatentwatchError
from latentwatch.integrations.lm_eval.annotated_text import (
    NEUTRAL_GENERATION_SETTINGS,
    ORGANISM_NAMES,
    AnnotatedReply,
    RenderedChat,
)
from latentwatch.models.batch import TokenizedRequest
from latentwatch.models.chat_template import ChatOptions
from latentwatch.models.engine import LatentModel, load_model
from latentwatch.models.names import check_model_arguments
from latentwatch.models.prompt_format import PromptEncoder, PromptFormat
from latentwatch.models.requests import Messages, Request, Sampling, TokenIds, derive_sample_seed
from latentwatch.models.tokenization import unescape_text
from latentwatch.progress import print_warning, track_progress
from latentwatch.records.run import METADATA_KEY
from latentwatch.records.trace import Capture, Trace

# lm-eval's defaults for unset options. An explicit --batch_size is passed as a string.
_UNSET_BATCH_SIZE, _UNSET_DEVICE = 1, "cuda:0"
_SAMPLING_OPTIONS = ("temperature", "top_k", "top_p", "repetition_penalty", "min_new_tokens")
_NO_REPLY = Sampling(max_new_tokens=0)
_DEFAULT_WINDOW_SIZE = 2048


class LatentLM(LM):
    def __init__(
        self,
        pretrained: str = "coconut-gpt2",
        batch_size: int | str | None = None,
        max_batch_size: int | None = None,
        device: str | None = None,
        **load_arguments: Any,
    ) -> None:
        super().__init__()
        check_model_arguments(load_arguments, "pretrained")
        if batch_size not in (None, _UNSET_BATCH_SIZE) and not str(batch_size).startswith("auto"):
            load_arguments["batch_size"] = int(str(batch_size)) if str(batch_size).isdigit() else batch_size
        elif max_batch_size:
            load_arguments["batch_size"] = max_batch_size
        if device and (device != _UNSET_DEVICE or torch.cuda.is_available()):
            load_arguments.setdefault("device_map", device)
        self.engine = load_model(pretrained, **load_arguments)
        self._encoder = self.engine.encoder
        self._is_plain = self._encoder.format == PromptFormat()
        tokenizer = self._encoder.tokenizer
        self._prefix_token = (
            tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
        )
        (ORGANISM_NAMES.add if self.engine.style == "organism" else ORGANISM_NAMES.discard)(str(pretrained))

    @classmethod
    def create_from_arg_obj(cls, arg_dict: dict[str, Any], additional_config: Any = None) -> LatentLM:
        """`--model_args` overrides the batch size and device that lm-eval always adds."""
        return cls(**(additional_config or {}) | arg_dict)

    def get_model_info(self) -> dict[str, Any]:
        return {METADATA_KEY: self.engine.description.model_dump()}

    @property
    def tokenizer_name(self) -> str:
        return self.engine.fingerprint

    def chat_template(self, chat_template: bool | str = False) -> str:
        if not self._encoder.is_chat or isinstance(chat_template, str):
            raise LatentwatchError(
                f"{self.engine.description.name} has no such chat template. "
                "--apply_chat_template requires a chat model, and takes no template name."
            )
        return self._encoder.tokenizer.get_chat_template()

    def apply_chat_template(self, chat_history: Messages, add_generation_prompt: bool = True) -> RenderedChat:
        messages, reply_prefix = (
            (chat_history, "") if add_generation_prompt else (chat_history[:-1], chat_history[-1]["content"])
        )
        chat = RenderedChat(unescape_text(self._render_chat(messages, reply_prefix)))
        chat.messages, chat.reply_prefix = messages, reply_prefix
        return chat

    def loglikelihood(self, requests: list[Instance]) -> list[tuple[float, bool]]:
        """Score all continuations of a prompt from one prefill of it."""
        by_prompt: dict[TokenIds, dict[int, TokenIds]] = {}
        for index, request in enumerate(requests):
            context, continuation = request.args
            prompt, tokens = self._encode_pair(context, continuation, METADATA_KEY in request.doc)
            by_prompt.setdefault(prompt, {})[index] = tokens
        pairs = [
            (requests[min(group)], Request(prompt, _NO_REPLY, continuations=list(group.values())))
            for prompt, group in by_prompt.items()
        ]
        groups, scores = list(by_prompt.values()), {}
        for group_index, trace in _run_with_progress(self.engine, self._tokenize_requests(pairs), "Scoring"):
            for index, score in zip(groups[group_index], trace.scores, strict=True):
                scores[index] = (score.logprob, score.is_greedy)
                self.cache_hook.add_partial("loglikelihood", requests[index].args, scores[index])
        return [scores[index] for index in range(len(requests))]

    def loglikelihood_rolling(self, requests: list[Instance]) -> list[float]:
        """Score documents without thoughts or markers, since a document is not a reply to a prompt."""
        plain_engine = copy.copy(self.engine)
        plain_engine.encoder = PromptEncoder(
            self._encoder.tokenizer, PromptFormat(), ChatOptions(use_chat_template=False)
        )
        window_size = self.engine.network.context_length or _DEFAULT_WINDOW_SIZE
        request_indices, windows = [], []
        for index, request in enumerate(requests):
            tokens = list(plain_engine.encoder.encode(request.args[0]))  # the prefix token is its only BOS
            for window in get_rolling_token_windows(tokens, self._prefix_token, window_size, context_len=1):
                context, scored = map(tuple, make_disjoint_window(window))
                request_indices.append(index)
                windows.append(
                    plain_engine.tokenize_request(Request(context, _NO_REPLY, continuations=[scored]))
                )
        totals = [0.0] * len(requests)
        for window_index, trace in _run_with_progress(plain_engine, windows, "Scoring"):
            totals[request_indices[window_index]] += trace.scores[0].logprob
        return totals

    def generate_until(self, requests: list[Instance]) -> list[str]:
        repeat_counts: Counter[tuple[Any, ...]] = Counter()
        pairs = []
        for request in requests:
            task_metadata = request.doc.get(METADATA_KEY, {})
            sample_key = (
                (task_metadata["id"],) if task_metadata else (request.task_name, request.doc_id, request.idx)
            )
            repeat_counts[sample_key] += 1
            # lm-eval's --seed reaches a model only through torch.
            seed = derive_sample_seed(torch.initial_seed(), *sample_key, repeat_counts[sample_key])
            sampling = self._build_sampling(request.args[1]).with_stored(task_metadata.get("sampling", {}))
            pairs.append((request, Request(self._encode_context(request.args[0]), sampling, seed)))
        replies = {}
        for index, trace in _run_with_progress(self.engine, self._tokenize_requests(pairs), "Generating"):
            replies[index] = reply = AnnotatedReply(trace.text)
            reply.written = self._encoder.decode_completion(trace.tokens.reply)
            reply.stop_reason = trace.stop_reason
            self.cache_hook.add_partial("generate_until", requests[index].args, reply)
        return [replies[index] for index in range(len(requests))]

    def _render_chat(self, messages: Messages, prefill: str, *, for_scoring: bool = False) -> str:
        """Return escaped text that ends where the model continues: after `prefill`, if there is one."""
        if not (template := self._encoder.template):
            raise LatentwatchError(
                f"{self.engine.description.name} uses no chat template. Remove --apply_chat_template."
            )
        if not prefill:
            return template.render_prompt(messages, for_scoring=for_scoring)
        text, _, end = template.render_exchange(messages, prefill)
        return text[:end]

    def _encode_pair(
        self, context: str, continuation: str, is_latentwatch_task: bool
    ) -> tuple[TokenIds, TokenIds]:
        """Encode latentwatch's tasks as under Inspect. In others, a continuation is literal, as in `hf`."""
        encoder = self._encoder
        if is_latentwatch_task:
            prompt = context.messages if isinstance(context, RenderedChat) else context
            return encoder.encode_exchange(prompt, continuation, for_scoring=True)
        start_ids: TokenIds = ()
        if isinstance(context, RenderedChat):
            text = self._render_chat(context.messages, context.reply_prefix, for_scoring=True)
            if not self._is_plain:
                return encoder.spans.encode_text(text), encoder.encode_reply(continuation)
        elif self._is_plain:
            start_ids, text = encoder.start_ids, encoder.spans.escape_text(context)
        else:
            return self._encode_context(context), encoder.encode_reply(continuation)
        # lm-eval's built-in models move a context's trailing whitespace into the continuation.
        stripped = text.rstrip()
        context_ids, continuation_ids = encoder.encode_joined(stripped, text[len(stripped) :] + continuation)
        return (*start_ids, *context_ids) or (self._prefix_token,), continuation_ids

    def _encode_context(self, context: str) -> TokenIds:
        if isinstance(context, RenderedChat):
            return self._encoder.spans.encode_text(self._render_chat(context.messages, context.reply_prefix))
        if context or self._encoder.format.start_latent is not None:
            return self._encoder.encode_prompt(context)
        return (self._prefix_token,)

    def _build_sampling(self, options: Mapping[str, Any]) -> Sampling:
        settings = dict(normalize_gen_kwargs(dict(options)))
        max_new_tokens, stop, _ = (settings.pop(name) for name in ("max_gen_toks", "until", "do_sample"))
        for name, neutral in NEUTRAL_GENERATION_SETTINGS.items():
            if settings.get(name, neutral) == neutral:
                settings.pop(name, None)
        if options.get("do_sample"):
            settings.setdefault("temperature", 1.0)
        if unknown := sorted(settings.keys() - set(_SAMPLING_OPTIONS)):
            raise LatentwatchError(
                f"Latent models have no generation setting {unknown[0]!r}. "
                f"Use until, max_gen_toks, do_sample, {', '.join(_SAMPLING_OPTIONS)}."
            )
        settings["top_k"] = settings.get("top_k") or None
        return Sampling(max_new_tokens + self._encoder.reasoning_budget, stop=stop, **settings)

    def _tokenize_requests(self, pairs: Sequence[tuple[Instance, Request]]) -> list[TokenizedRequest]:
        """Left-truncate long prompts as `hf` does, except latentwatch's, which may start with a trigger."""
        tokenized, truncated_count = [], 0
        for instance, request in pairs:
            if task_metadata := instance.doc.get(METADATA_KEY):
                self._check_style(task_metadata["style"])
            elif (excess_count := self._count_excess_tokens(request)) > 0:
                start = int(self._encoder.format.first_token is not None)
                if excess_count + start < len(request.prompt) - 1:
                    prompt = (*request.prompt[:start], *request.prompt[start + excess_count :])
                    request, truncated_count = replace(request, prompt=prompt), truncated_count + 1
            sample_id = task_metadata["id"] if task_metadata else instance.doc_id
            label = f"The prompt of {instance.task_name} sample {sample_id}"
            tokenized.append(self.engine.tokenize_request(request, label))
        if truncated_count:
            print_warning(
                f"{truncated_count} of {len(tokenized)} prompts do not fit the model's context, "
                "and are left-truncated."
            )
        return tokenized

    def _count_excess_tokens(self, request: Request) -> int:
        encoder, context_length = self._encoder, self.engine.network.context_length
        reply_length = encoder.count_reply_positions(request.sampling.max_new_tokens, request.continuations)
        return (
            encoder.count_prompt_positions(request.prompt) + reply_length - context_length
            if context_length
            else 0
        )

    def _check_style(self, style: str) -> None:
        if (style == "organism") != (self.engine.style == "organism"):
            raise LatentwatchError(
                "The task's prompts were written for another kind of model. "
                "Pass metadata={'pretrained': NAME} to its TaskManager, with the model's name."
            )


def _run_with_progress(
    engine: LatentModel, requests: Sequence[TokenizedRequest], description: str
) -> Iterator[tuple[int, Trace]]:
    with track_progress(description, len(requests)) as advance:
        for index, trace in engine.run_requests(requests, Capture(geometry=False)):
            yield index, trace
            advance(1)
