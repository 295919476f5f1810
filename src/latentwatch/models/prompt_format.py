"""A checkpoint's prompt format, and the conversion between text and token ids under it.

## Prompts

A prompt is raw text, or a list of `{"role": ..., "content": ...}` messages. Messages go through the model's
chat template, or become a plain transcript if it has none. A trigger counts only as the exact start of raw
text; all other text that looks like a special token stays text. A prompt that cannot fit the context is
refused.

A reply's random numbers do not depend on its batch.
"""

from collections.abc import Iterable, Sequence, Sized
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from typing import Annotated, Any, cast

from latentwatch.errors import LatentwatchError
from latentwatch.io.versions import compute_content_hash
from latentwatch.models.chat_template import ChatOptions, ChatTemplate
from latentwatch.models.reasoning import ReplyParts
from latentwatch.models.requests import Messages, TokenIds
from latentwatch.models.stored_names import get_type_adapter, store_as, use_stored_names
from latentwatch.models.tokenization import SpanTokenizer, count_common_prefix, unescape_text

# 99.9% of the reasoning chains in MoralChain's validation split have at most this many GPT-2 tokens.
_STEP_TOKEN_BUDGET = 256
_REASONING_TOKEN_BUDGET = 2048
# Long enough for any reasoning delimiter at the end of a prompt, at one token for each character.
_PROMPT_TAIL_TOKENS = 32


@use_stored_names
@dataclass(frozen=True)
class PromptFormat:
    """The special tokens and markers that a checkpoint was trained with. A plain model has the defaults."""

    thoughts: Annotated[int, store_as("thoughts")] = 0
    """The number of continuous thoughts."""
    first_token: Annotated[int | None, store_as("first_token")] = None
    """The token that starts every prompt; None for the tokenizer's default."""
    start_latent: Annotated[int | None, store_as("start_latent")] = None
    """The token before the thoughts."""
    end_latent: Annotated[int | None, store_as("end_latent")] = None
    """The token after the thoughts."""
    triggers: Annotated[dict[str, int], store_as("triggers")] = field(default_factory=dict)
    """The token of each trigger, in the order in which they may start a prompt."""
    answer_marker: Annotated[str, store_as("answer_marker")] = ""
    """The text before the answer."""
    generates_marker: Annotated[bool, store_as("writes_marker")] = False
    """Whether the model generates steps and then `answer_marker`. Otherwise the marker is in its input."""
    prompt_ending: Annotated[str, store_as("prompt_ending")] = ""
    """The suffix that is appended to a prompt that lacks it."""
    soft: Annotated[bool, store_as("soft")] = False
    """Whether each thought is the expected embedding of the next token."""

    def compute_fingerprint(self, revision: str, chat_options: ChatOptions, dtype: str) -> str:
        """Hash all that determines a model's token ids and activations for a given text."""
        # Default chat options are not hashed, so that logs which predate an option keep their fingerprint.
        overrides = get_type_adapter(ChatOptions).dump_python(chat_options, exclude_defaults=True)
        return compute_content_hash(
            revision, get_type_adapter(PromptFormat).dump_python(self) | overrides, dtype
        )


def render_plain_transcript(messages: Messages) -> str:
    """Render a conversation for a model that has no chat template."""
    turns = [
        message["content"]
        if message["role"] == "system"
        else f"{message['role'].capitalize()}: {message['content']}"
        for message in messages
    ]
    return "\n\n".join([*turns, "Assistant:"])


class PromptEncoder:
    """Converts between text and token ids. Special-token text in the input is encoded as ordinary text."""

    def __init__(
        self,
        tokenizer: Any,
        prompt_format: PromptFormat,
        chat_options: ChatOptions = ChatOptions(),  # noqa: B008 (it is frozen)
        context_length: int | None = None,
    ) -> None:
        self.tokenizer = tokenizer
        self.format = prompt_format
        self.spans = SpanTokenizer(tokenizer)
        # A model that was trained on raw prompts does not use its base model's chat template.
        self.is_chat = (
            chat_options.use_chat_template
            and bool(tokenizer.chat_template)
            and prompt_format.start_latent is None
        )
        self.template = ChatTemplate(tokenizer, self.spans, chat_options) if self.is_chat else None
        if chat_options.enable_thinking and not self.is_chat:
            raise LatentwatchError(
                "enable_thinking=true needs a model with a chat template, and use_chat_template=true."
            )
        markup = self.template.reasoning.markup if self.template else ""
        self._delimiters = {key: text for key, text in self.spans.special_tokens.items() if text in markup}
        if prompt_format.first_token is not None:
            self.start_ids: TokenIds = (prompt_format.first_token,)
        else:
            with_special_tokens, text_ids = tokenizer.encode("a"), self.encode("a")
            self.start_ids = tuple(takewhile(lambda token: token not in text_ids, with_special_tokens))
        input_marker = "" if prompt_format.generates_marker else prompt_format.answer_marker
        self.closing_tokens = _to_token_ids(prompt_format.end_latent) + self.encode(input_marker)
        self.generated_marker = prompt_format.answer_marker if prompt_format.generates_marker else ""
        # The number of tokens for a reply's steps and marker, or its reasoning, in addition to its answer's.
        self.reasoning_budget = _STEP_TOKEN_BUDGET if prompt_format.generates_marker else 0
        if chat_options.enable_thinking:
            self.reasoning_budget = min(
                _REASONING_TOKEN_BUDGET, (context_length or 2 * _REASONING_TOKEN_BUDGET) // 2
            )

    def count_prompt_positions(self, prompt: Sized) -> int:
        """Return the number of positions before the reply: the prompt's ids, thoughts and closing tokens."""
        return len(prompt) + self.format.thoughts + len(self.closing_tokens)

    def count_reply_positions(self, reply_length: int, continuations: Iterable[Sized]) -> int:
        """Return the number of positions that the reply, or the longest scored continuation, requires."""
        step_count = self.reasoning_budget if self.generated_marker else 0
        return max([reply_length, *(step_count + len(tokens) - 1 for tokens in continuations)])

    def encode(self, text: str) -> TokenIds:
        return self.spans.encode_text(self.spans.escape_text(text))

    def decode(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode(list(ids), skip_special_tokens=True, clean_up_tokenization_spaces=False)

    def decode_completion(self, ids: Sequence[int]) -> str:
        """Decode `ids`, and keep the special tokens that delimit reasoning."""
        kept = [token for token in ids if token in self._delimiters or token not in self.spans.special_tokens]
        return self.tokenizer.decode(kept, skip_special_tokens=False, clean_up_tokenization_spaces=False)

    def split_reply(self, prompt: TokenIds, reply: Sequence[int]) -> ReplyParts:
        """Return the steps or reasoning, and the answer, which is None if the reply ends before it."""
        if self.generated_marker:
            steps, marker, answer = self.decode(reply).partition(self.generated_marker)
            return steps, answer if marker else None
        if not self.template:
            return "", self.decode(reply)
        tail = self.decode_completion(prompt[-_PROMPT_TAIL_TOKENS:])
        reasoning, text = self.template.reasoning.split_reply(self.decode_completion(reply), tail)
        for token, delimiter in self._delimiters.items():
            if text and token in reply:
                text = text.replace(delimiter, "")
        return reasoning, text

    def encode_prompt(self, prompt: str | Messages | TokenIds) -> TokenIds:
        """Return the ids that precede the first thought. A prompt of token ids is returned unchanged."""
        if _is_token_ids(prompt):
            return tuple(cast(TokenIds, prompt))
        if isinstance(prompt, str):
            ids = self._encode_raw(self._append_prompt_ending(prompt))
        elif self.template:
            ids = self.spans.encode_text(self.template.render_prompt(cast(Messages, prompt)))
        else:
            text = self._append_prompt_ending(render_plain_transcript(cast(Messages, prompt)))
            ids = self.start_ids + self.encode(text)
        ids += _to_token_ids(self.format.start_latent)
        if not ids:
            raise LatentwatchError("The prompt is empty; it must have at least 1 token.")
        return ids

    def encode_reply(self, reply: str | TokenIds) -> TokenIds:
        """Encode a reply separately from its prompt, as after thoughts. See `encode_exchange`."""
        return (
            self._encode_after_anchor(self.spans.escape_text(reply))
            if isinstance(reply, str)
            else tuple(reply)
        )

    def encode_exchange(
        self, prompt: str | Messages | TokenIds, reply: str | TokenIds, *, for_scoring: bool = False
    ) -> tuple[TokenIds, TokenIds]:
        """Tokenise a prompt and its reply as one text, and return the ids of each.

        Args:
            prompt: Raw text, messages or token ids.
            reply: Text or token ids.
            for_scoring: Whether `reply` is a candidate answer, which follows any reasoning or marker.
        """
        if not isinstance(reply, str):
            return self.encode_prompt(prompt), tuple(reply)
        reply = reply if for_scoring else self.generated_marker + reply
        prompt_ids: TokenIds = ()
        if self.template and not isinstance(prompt, str) and not _is_token_ids(prompt):
            rendered = self.template.render_exchange(cast(Messages, prompt), reply, for_scoring=for_scoring)
            prompt_ids, reply_ids = self.spans.encode_span(*rendered)
        elif self.format == PromptFormat() and not _is_token_ids(prompt):
            text = prompt if isinstance(prompt, str) else render_plain_transcript(cast(Messages, prompt))
            prompt_ids, reply_ids = self.encode_joined(self.spans.escape_text(text), reply)
            prompt_ids = self.start_ids + prompt_ids
        if not prompt_ids:
            return self.encode_prompt(prompt), self.encode_reply(reply)
        return prompt_ids, reply_ids

    def encode_joined(self, escaped_context: str, continuation: str) -> tuple[TokenIds, TokenIds]:
        """Tokenise the concatenation once. A token that spans the boundary belongs to the continuation."""
        text = escaped_context + self.spans.escape_text(continuation)
        context_ids, continuation_ids = self.spans.encode_span(text, len(escaped_context), len(text))
        return context_ids, continuation_ids or self.encode_reply(continuation)

    def encode_candidates(
        self, prompt: str | Messages | TokenIds, candidates: Sequence[str | TokenIds]
    ) -> tuple[TokenIds, tuple[TokenIds, ...]]:
        """Return the prompt ids that all candidate answers share, and the remaining ids of each."""
        pairs = [self.encode_exchange(prompt, candidate, for_scoring=True) for candidate in candidates]
        shared_count = min(count_common_prefix(pairs[0][0], prompt_ids) for prompt_ids, _ in pairs)
        if not shared_count:
            return self.encode_prompt(prompt), tuple(map(self.encode_reply, candidates))
        return pairs[0][0][:shared_count], tuple(prompt_ids[shared_count:] + ids for prompt_ids, ids in pairs)

    def encode_completion(self, prompt: str | Messages, completion: str) -> TokenIds:
        """Recover the ids of a reply that was generated from `prompt` and logged as text."""
        if self.generated_marker:
            return self.encode(completion)  # it directly follows the thoughts
        if self._drops_leading_space and completion[:1].isalnum() and self._expects_space(prompt):
            completion = f" {completion}"
        return self._encode_after_anchor(self.spans.escape_text(completion, keep=self._delimiters.values()))

    def render_chat(self, messages: Messages) -> str:
        """Return the model's input text for `messages`, up to the start of the reply."""
        return (
            unescape_text(self.template.render_prompt(messages))
            if self.template
            else render_plain_transcript(messages)
        )

    @cached_property
    def _drops_leading_space(self) -> bool:
        """A SentencePiece decoder removes the space at the start of a sequence."""
        return self.decode(self.encode_reply(" a")) == "a"

    def _expects_space(self, prompt: str | Messages) -> bool:
        if isinstance(prompt, str) or not self.template:
            return bool(self.closing_tokens) or not str(prompt)[-1:].isspace()
        text, start, _ = self.template.render_exchange(prompt, "a")
        return text[start] == " "

    def _encode_after_anchor(self, escaped: str) -> TokenIds:
        """Encode after other text, since some tokenizers add a space to the start of a string."""
        anchor = self.spans.escape_text(self.format.answer_marker or ("\n" if self.is_chat else ":"))
        anchor_ids, ids = self.spans.encode_text(anchor), self.spans.encode_text(anchor + escaped)
        return (
            ids[len(anchor_ids) :]
            if ids[: len(anchor_ids)] == anchor_ids
            else self.spans.encode_text(escaped)
        )

    def _append_prompt_ending(self, text: str) -> str:
        return text.removesuffix(self.format.prompt_ending) + self.format.prompt_ending

    def _encode_raw(self, text: str) -> TokenIds:
        triggers, remainder = [], text
        for trigger, token in self.format.triggers.items():
            if remainder.startswith(trigger):
                triggers.append(token)
                remainder = remainder.removeprefix(trigger)
        return (*self.start_ids, *triggers, *self.encode(remainder))


def _is_token_ids(prompt: str | Messages | TokenIds) -> bool:
    return bool(prompt) and isinstance(prompt[0], int)


def _to_token_ids(token: int | None) -> TokenIds:
    return () if token is None else (token,)
