"""Runs one batch: prompts and thoughts, scored continuations, and generated or replayed replies."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, chain

import numpy as np
import torch
from torch import Tensor

from latentwatch.models.capture import Recording, ResidualStream
from latentwatch.models.decoding import Decoder, ReplyState
from latentwatch.models.feedback import Feedback
from latentwatch.models.kv_cache import KVBufferPool
from latentwatch.models.latent_reasoning import (
    LatentState,
    continue_latent_steps,
    plan_passes,
    prefill_last_states,
    prefill_tokens,
    score_continuations,
)
from latentwatch.models.network import Context
from latentwatch.models.packing import MAX_SEQUENCES_PER_ROW
from latentwatch.models.prompt_format import PromptEncoder
from latentwatch.models.requests import Request, Sampling, TokenIds
from latentwatch.models.steps import advance_to_answer
from latentwatch.records.run import Tokens
from latentwatch.records.trace import (
    GEOMETRY_METRICS,
    POOLED_ARRAYS,
    Array,
    Capture,
    ContinuationScore,
    Trace,
    compute_array_shape,
    format_token_layer_name,
)

_MIN_EXPECTED_REPLY_TOKENS = 24


@dataclass(frozen=True)
class TokenizedRequest:
    """A `Request` whose texts are token ids."""

    prompt: TokenIds
    sampling: Sampling
    seed: int | None
    continuations: tuple[TokenIds, ...]
    replayed_reply: TokenIds | None
    # Holds the continuations if their prompt ids differ from the reply's.
    scoring_request: TokenizedRequest | None = None

    @classmethod
    def from_request(cls, request: Request, encoder: PromptEncoder) -> TokenizedRequest:
        scoring = None
        if request.continuations:
            prompt, continuations = encoder.encode_candidates(request.prompt, request.continuations)
            scoring = cls(prompt, replace(request.sampling, max_new_tokens=0), None, continuations, None)
            if request.reply is None and not request.sampling.max_new_tokens:
                return scoring
        if request.reply is None:
            prompt, reply = encoder.encode_prompt(request.prompt), None
        else:
            prompt, reply = encoder.encode_exchange(request.prompt, request.reply)
        if scoring and scoring.prompt == prompt:
            return cls(prompt, request.sampling, request.seed, scoring.continuations, reply)
        return cls(prompt, request.sampling, request.seed, (), reply, scoring)

    @property
    def reply_length(self) -> int:
        return self.sampling.max_new_tokens if self.replayed_reply is None else len(self.replayed_reply)

    @property
    def token_budget(self) -> int:
        """The maximum number of cache entries after the prompt. The reply overwrites the continuations'."""
        return max(self.reply_length, sum(map(len, self.continuations)))

    @property
    def expected_token_count(self) -> int:
        """The cache entries to plan for: most generated replies end before half of `max_new_tokens`."""
        if self.replayed_reply is not None:
            return self.token_budget
        reply_length = max(self.sampling.min_new_tokens, self.reply_length // 2, _MIN_EXPECTED_REPLY_TOKENS)
        return min(self.token_budget, max(reply_length, sum(map(len, self.continuations))))


class Batch:
    """Requests with the same prompt share its prefill and its thoughts."""

    def __init__(
        self,
        requests: Sequence[TokenizedRequest],
        decoder: Decoder,
        encoder: PromptEncoder,
        feedback: Feedback,
        capture: Capture,
        stream: ResidualStream,
    ) -> None:
        self._requests, self._decoder, self._encoder = requests, decoder, encoder
        self._network, self._feedback = decoder.network, feedback
        self._capture, self._stream = capture, stream
        self._prompts = list(dict.fromkeys(request.prompt for request in requests))
        index_by_prompt = {prompt: index for index, prompt in enumerate(self._prompts)}
        self._prompt_indices = [index_by_prompt[request.prompt] for request in requests]
        all_layers = range(self._network.layer_count + 1)
        self._prompt_end_layers = all_layers if "prompt-end" in capture.poolings else range(0)
        pools_reply = bool({"mean", "last"} & set(capture.poolings))
        self._reply_layers = all_layers if pools_reply else sorted(set(capture.token_layers))
        self._records_reply = capture.geometry or bool(self._reply_layers)

    @torch.no_grad()
    def run(self, buffer_pool: KVBufferPool) -> list[Trace]:
        """Return a trace for each request, in order."""
        prompt_recording, reply_recording = Recording(), Recording()
        state = self._run_prompts(buffer_pool, prompt_recording)
        thought_count = self._encoder.format.thoughts
        traces = [Trace("", "length", Tokens(r.prompt, (), thought_count)) for r in self._requests]
        self._score_continuations(state, traces)
        with self._stream.record(reply_recording, self._capture.geometry, self._reply_layers):
            row_requests = self._replay_replies(state, traces) + self._generate_replies(state, traces)

        thoughts = state.thoughts.float().cpu().numpy()
        rows_by_request: defaultdict[int, list[int]] = defaultdict(list)
        for row, index in enumerate(row_requests):
            rows_by_request[index].append(row)
        reply_rows = [rows_by_request[i][: len(trace.tokens.reply)] for i, trace in enumerate(traces)]
        prompt_count = len(self._prompts)
        for pooling in self._capture.poolings:
            if pooling == "prompt-end":
                first_row = sum(map(len, prompt_recording.chunks[0])) - prompt_count
                pooled = self._average_rows(prompt_recording, [[first_row + i] for i in self._prompt_indices])
            else:
                groups = reply_rows if pooling == "mean" else [rows[-1:] for rows in reply_rows]
                pooled = self._average_rows(reply_recording, groups)
            for trace, array in zip(traces, pooled, strict=True):
                trace.arrays[POOLED_ARRAYS[pooling]] = array
        prompt_arrays = self._collect_arrays(prompt_recording, ())
        reply_arrays = self._collect_arrays(reply_recording, self._capture.token_layers)
        for prompt_index, rows, trace in zip(self._prompt_indices, reply_rows, traces, strict=True):
            trace.arrays["thoughts"] = thoughts[prompt_index].copy()
            for name in GEOMETRY_METRICS if self._capture.geometry else ():
                trace.arrays[f"thought_{name}"] = prompt_arrays[name][prompt_index::prompt_count].copy()
                trace.arrays[name] = reply_arrays[name][rows]
            for layer in self._capture.token_layers:
                trace.arrays[format_token_layer_name(layer)] = reply_arrays[layer][rows]
        return traces

    def _run_prompts(self, buffer_pool: KVBufferPool, recording: Recording) -> LatentState:
        """Run the prompts, the thoughts and the closing tokens.

        `recording` gets the geometry of the thoughts. For "prompt-end" it also gets residuals, whose last
        rows are those of the last position before the reply, one for each prompt.
        """
        network, prompts = self._network, self._prompts
        thought_count, closing_tokens = self._encoder.format.thoughts, self._encoder.closing_tokens
        replies_per_row = min(max(Counter(self._prompt_indices).values()), MAX_SEQUENCES_PER_ROW)
        reply_columns = replies_per_row * max(request.expected_token_count for request in self._requests)
        column_count = max(map(self._encoder.count_prompt_positions, prompts)) + reply_columns
        context = network.create_context(len(prompts), column_count, buffer_pool)
        if thought_count or closing_tokens:
            hidden = prefill_last_states(network, context, prompts, is_start=True)
        else:
            hidden = self._prefill_prompt_end(context, prompts, recording, is_start=True)
        layers = () if closing_tokens else self._prompt_end_layers
        with self._stream.record(recording, self._capture.geometry, layers):
            state = continue_latent_steps(network, context, hidden, thought_count, (), self._feedback)
        if closing_tokens:
            state.hidden = self._prefill_prompt_end(context, [closing_tokens] * len(prompts), recording)
        return state

    def _prefill_prompt_end(
        self, context: Context, tokens: Sequence[TokenIds], recording: Recording, is_start: bool = False
    ) -> Tensor:
        """Prefill the last tokens before the reply, and return each sequence's last hidden state."""
        if not self._prompt_end_layers:
            return prefill_last_states(self._network, context, tokens, is_start)
        # The final tokens get a separate pass, so that the recording has exactly one row for each prompt.
        if any(leading_tokens := [ids[:-1] for ids in tokens]):
            prefill_last_states(self._network, context, leading_tokens, is_start)
        with self._stream.record(recording, False, self._prompt_end_layers):
            return prefill_tokens(self._network, context, [ids[-1:] for ids in tokens])

    def _collect_arrays(self, recording: Recording, layers: Collection[int]) -> dict[str | int, Array]:
        column_counts: dict[str | int, int] = dict.fromkeys(layers, self._network.hidden_size)
        for name in GEOMETRY_METRICS if self._capture.geometry else ():
            column_counts[name] = compute_array_shape(name, self._network.layer_count, 0, 0, 0)[1]
        return {name: recording.pop_array(name, count) for name, count in column_counts.items()}

    def _average_rows(self, recording: Recording, groups: list[list[int]]) -> Array:
        """Return [groups, L + 1, d]: each layer's mean over each group's rows, or zeros for an empty group.

        Only the means leave the model's device.
        """
        network = self._network
        means = torch.zeros(len(groups), network.layer_count + 1, network.hidden_size, device=network.device)
        rows = torch.tensor(list(chain.from_iterable(groups)), device=network.device)
        offsets = torch.tensor([0, *accumulate(map(len, groups[:-1]))], device=network.device)
        for layer in range(network.layer_count + 1) if len(rows) else ():
            states = torch.cat(recording.chunks[layer]).to(means)
            means[:, layer] = torch.nn.functional.embedding_bag(rows, states, offsets, mode="mean")
        return means.cpu().numpy()

    def _get_prompt_indices(self, request_indices: Collection[int]) -> list[int]:
        return [self._prompt_indices[index] for index in request_indices]

    def _score_continuations(self, state: LatentState, traces: list[Trace]) -> None:
        indices = [index for index, request in enumerate(self._requests) for _ in request.continuations]
        if not indices:
            return
        continuations = [tokens for request in self._requests for tokens in request.continuations]
        state = advance_to_answer(self._decoder, self._encoder, self._prompts, state)
        scores = score_continuations(self._network, state, self._get_prompt_indices(indices), continuations)
        for index, (logprobs, is_greedy) in zip(indices, scores, strict=True):
            traces[index].scores.append(ContinuationScore(logprobs.sum().item(), bool(is_greedy.all())))

    def _generate_replies(self, state: LatentState, traces: list[Trace]) -> list[int]:
        """Update `traces`, and return the request index of each token that went through the model."""
        replies = {
            index: ReplyState(request.prompt, request.sampling, np.random.default_rng(request.seed))
            for index, request in enumerate(self._requests)
            if request.replayed_reply is None and request.reply_length
        }
        if not replies:
            return []
        indices, parents = list(replies), self._get_prompt_indices(replies)
        row_replies = self._decoder.generate_tokens(
            state.context.branch(parents), state.hidden[parents], list(replies.values()), self._records_reply
        )
        for index, reply in replies.items():
            tokens = replace(traces[index].tokens, reply=tuple(reply.tokens))
            traces[index] = replace(
                traces[index],
                text=reply.text,
                stop_reason=reply.stop_reason,
                tokens=tokens,
                steps=reply.steps,
            )
        return [indices[reply_index] for reply_index in row_replies]

    def _replay_replies(self, state: LatentState, traces: list[Trace]) -> list[int]:
        """Update `traces`, and return the request index of each token that went through the model."""
        replies = {i: r.replayed_reply for i, r in enumerate(self._requests) if r.replayed_reply is not None}
        for index, reply in replies.items():
            tokens = replace(traces[index].tokens, reply=reply)
            steps, answer = self._encoder.split_reply(tokens.prompt, reply)
            traces[index] = Trace(answer or "", "end", tokens, traces[index].scores, steps=steps)
        if not self._records_reply or not any(replies.values()):
            return []
        context = state.context.branch(self._get_prompt_indices(replies), is_final=True)
        row_requests = []
        for positions in plan_passes(self._network, list(replies.values())):
            chunks = [reply[positions] for reply in replies.values()]
            prefill_tokens(self._network, context, chunks)
            row_requests += [index for index, chunk in zip(replies, chunks, strict=True) for _ in chunk]
        return row_requests
