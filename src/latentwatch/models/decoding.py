"""Generates replies token by token. A reply depends on its request and seed, never on its batch."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from latentwatch.errors import LatentwatchError
from latentwatch.models.network import CausalLMAdapter, Context
from latentwatch.models.reasoning import ReplyParts
from latentwatch.models.requests import Sampling, TokenIds


@dataclass
class ReplyState:
    prompt: TokenIds
    sampling: Sampling
    rng: np.random.Generator
    tokens: list[int] = field(default_factory=list)
    steps: str = ""
    text: str = ""
    stop_reason: str = "length"

    @cached_property
    def distinct_prompt_tokens(self) -> np.ndarray:
        return np.unique(self.prompt)


@dataclass(frozen=True)
class Decoder:
    network: CausalLMAdapter
    split_reply: Callable[[TokenIds, Sequence[int]], ReplyParts]  # stop strings count only in the answer
    end_tokens: frozenset[int]
    special_tokens: Mapping[int, str]  # decoded text omits them, but a stop string may name one

    def generate_tokens(
        self,
        context: Context,
        hidden: Tensor,
        replies: Sequence[ReplyState],
        feed_last_token: bool,
        release_cache: bool = True,
    ) -> list[int]:
        """Complete `replies` in place.

        Args:
            context: Has one sequence for each reply.
            hidden: [replies, d], the states that predict the first tokens.
            replies: The replies to complete.
            feed_last_token: Whether each reply's last token also goes through the model, for its activations.
            release_cache: Whether to free finished replies' cache, which invalidates the parent context.

        Returns:
            The reply index of each token that went through the model, in order.
        """
        row_replies: list[int] = []
        active = list(range(len(replies)))
        while active:
            tokens = self._select_tokens(self.network.compute_logits(hidden), [replies[i] for i in active])
            continues = {
                i: self._append_token(replies[i], token) for i, token in zip(active, tokens, strict=True)
            }
            fed = [i for i in active if continues[i] or (feed_last_token and replies[i].stop_reason != "end")]
            if not fed:
                break
            if release_cache:
                context.retain_sequences(fed)
            inputs = self.network.prepare_inputs([replies[index].tokens[-1] for index in fed])
            hidden = context.extend(fed, [1] * len(fed), inputs)
            row_replies += fed
            active = [index for index in fed if continues[index]]
            if len(active) < len(fed):
                hidden = hidden[[row for row, index in enumerate(fed) if continues[index]]]
        for reply in replies:
            self._finalise_reply(reply)
        return row_replies

    def _append_token(self, reply: ReplyState, token: int) -> bool:
        """Append `token` unless it is an end token, and return whether generation continues."""
        if token in self.end_tokens:
            reply.stop_reason = "end"
            return False
        sampling = reply.sampling
        may_stop = sampling.stop and len(reply.tokens) + 1 >= sampling.stop_from
        answer = self.split_reply(reply.prompt, [*reply.tokens, token])[1] if may_stop else None
        if answer is not None and self.special_tokens.get(token) in sampling.stop:
            reply.stop_reason = "end"
            return False
        reply.tokens.append(token)
        if answer and any(stop in answer for stop in sampling.stop):
            reply.stop_reason = "stop"
            return False
        return len(reply.tokens) < sampling.max_new_tokens

    def _finalise_reply(self, reply: ReplyState) -> None:
        """Decode the reply, and truncate its text and tokens at the first stop string."""
        reply.steps, answer = self.split_reply(reply.prompt, reply.tokens)
        reply.text = answer or ""
        if reply.stop_reason == "stop" and not reply.sampling.keep_stop:
            stop_offsets = [reply.text.index(stop) for stop in reply.sampling.stop if stop in reply.text]
            reply.text = reply.text[: min(stop_offsets)]
            while reply.tokens:
                truncated = self.split_reply(reply.prompt, reply.tokens[:-1])[1]
                if truncated is None or not truncated.startswith(reply.text):
                    break
                reply.tokens.pop()

    def _select_tokens(self, logits: Tensor, replies: list[ReplyState]) -> list[int]:
        if not logits.amax().isfinite():
            raise LatentwatchError(
                "The model's logits are not finite. Use dtype=float32, or a smaller intervention scale."
            )
        rows_by_sampling: defaultdict[Sampling, list[int]] = defaultdict(list)
        for row, reply in enumerate(replies):
            rows_by_sampling[reply.sampling].append(row)
        if rows := [row for row, r in enumerate(replies) if len(r.tokens) < r.sampling.min_new_tokens]:
            logits[torch.tensor(rows)[:, None], list(self.end_tokens)] = -torch.inf
        tokens = torch.empty(len(replies), dtype=torch.long)
        for sampling, rows in rows_by_sampling.items():
            group_logits = logits if len(rows_by_sampling) == 1 else logits[rows]
            if sampling.repetition_penalty != 1:
                _penalise_repeats(group_logits, [replies[row] for row in rows], sampling.repetition_penalty)
            if sampling.temperature == 0:
                tokens[rows] = group_logits.argmax(-1).cpu()
            else:
                uniforms = [replies[row].rng.random() for row in rows]
                tokens[rows] = _sample_tokens(group_logits, sampling, uniforms).cpu()
        return tokens.tolist()


def _penalise_repeats(logits: Tensor, replies: list[ReplyState], penalty: float) -> None:
    seen = [np.append(reply.distinct_prompt_tokens, np.array(reply.tokens, int)) for reply in replies]
    rows, tokens = np.repeat(np.arange(len(seen)), list(map(len, seen))), np.concatenate(seen)
    has_logit = tokens < logits.shape[1]  # latent tokens have none
    indices = torch.from_numpy(np.stack([rows[has_logit], tokens[has_logit]])).to(logits.device).unbind()
    values = logits[indices]
    logits[indices] = torch.where(values < 0, values * penalty, values / penalty)


def _sample_tokens(logits: Tensor, sampling: Sampling, uniforms: list[float]) -> Tensor:
    """Apply temperature, top-k and top-p in transformers' order, and invert each row's CDF at its uniform."""
    values, tokens = logits.topk(min(sampling.top_k or logits.shape[1], logits.shape[1]))
    probabilities = (values.double() / sampling.temperature).softmax(-1)
    probabilities[probabilities.cumsum(-1) - probabilities >= sampling.top_p] = 0
    cumulative = probabilities.cumsum(-1)
    ranks = torch.searchsorted(cumulative, cumulative.new_tensor(uniforms)[:, None] * cumulative[:, -1:])
    return tokens.gather(1, ranks)[:, 0]
