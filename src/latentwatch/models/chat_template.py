"""Renders conversations with a model's chat template, and locates the reply in the rendered text."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Any

from jinja2 import TemplateError

from latentwatch.errors import LatentwatchError
from latentwatch.models.reasoning import THINK_TAGS, close_reasoning, detect_reasoning_format
from latentwatch.models.requests import Messages
from latentwatch.models.stored_names import store_as, use_stored_names
from latentwatch.models.tokenization import SpanTokenizer
from latentwatch.records.model_description import DEFAULT_TEMPLATE_DATE

# Replaces a message's content, to locate that content in the rendered text.
PLACEHOLDER = "LatentwatchPlaceholder7319"
_STRFTIME_DIRECTIVES = [*"aAbBcCdDeFGhHIjmMpRSTuUVwWxXyYzZ", "-d", "-m", "-H", "-I"]


@use_stored_names
@dataclass(frozen=True)
class ChatOptions:
    """The model arguments that determine how messages are rendered."""

    use_chat_template: Annotated[bool, store_as("use_chat_template")] = True
    enable_thinking: Annotated[bool, store_as("enable_thinking")] = False
    # Fixed, so that a prompt does not depend on the day of the run.
    template_date: Annotated[str, store_as("template_date")] = DEFAULT_TEMPLATE_DATE

    def __post_init__(self) -> None:
        for name in ("use_chat_template", "enable_thinking"):
            if not isinstance(value := getattr(self, name), bool):
                raise LatentwatchError(f"{name} must be true or false, got {value!r}.")
        try:
            object.__setattr__(self, "template_date", date.fromisoformat(str(self.template_date)).isoformat())
        except ValueError as error:
            raise LatentwatchError(
                f"template_date must be a date as YYYY-MM-DD, got {self.template_date!r}."
            ) from error


class ChatTemplate:
    """All rendered text is escaped for `SpanTokenizer`: special-token text in a message is plain text."""

    def __init__(self, tokenizer: Any, spans: SpanTokenizer, options: ChatOptions) -> None:
        self._tokenizer, self._spans, self._enable_thinking = tokenizer, spans, options.enable_thinking
        try:
            source = tokenizer.get_chat_template()
        except ValueError as error:
            raise LatentwatchError(
                "The tokenizer has several chat templates and none named 'default'. "
                "Name one 'default', or set use_chat_template=false."
            ) from error
        self._source = _fix_date(source, date.fromisoformat(options.template_date))
        self._role_errors: dict[tuple[tuple[str, ...], bool], str | None] = {}
        self.reasoning = detect_reasoning_format(" ".join([source, *tokenizer.get_added_vocab()]))

    def render_prompt(self, messages: Messages, *, for_scoring: bool = False) -> str:
        """Render the generation prompt. With thinking off, and `for_scoring`, the answer follows directly."""
        turns = self._prepare_turns(messages)
        if self._enable_thinking and not for_scoring:
            return self._render_turns(turns, add_generation_prompt=True, thinking=True)
        prompt = self._render_turns(turns, add_generation_prompt=True, thinking=False)
        return close_reasoning(prompt, self._render_frame(turns, prompt, thinking=False)[0])

    def render_exchange(
        self, messages: Messages, reply: str, *, for_scoring: bool = False
    ) -> tuple[str, int, int]:
        """Render the conversation with `reply` as its last turn.

        Args:
            messages: The turns before the reply.
            reply: The content of the last assistant turn, which may start with a reasoning block.
            for_scoring: Whether `reply` is a candidate answer, which is rendered with thinking off.

        Returns:
            The text, and the start and end of the reply in it, including its reasoning if it has any.
        """
        turns, thinking = self._prepare_turns(messages), self._enable_thinking and not for_scoring
        prompt = self._render_turns(turns, add_generation_prompt=True, thinking=thinking)
        header, footer = self._render_frame(turns, prompt, thinking)
        answer_prompt = close_reasoning(prompt, header)
        has_block = answer_prompt.rstrip().endswith(self.reasoning.end)
        if for_scoring and has_block and not header.rstrip().endswith(self.reasoning.end):
            # The template omits the block from finished turns, but the model only ever answers after one.
            header, footer = answer_prompt, None
        if footer is None:
            text = header + self._escape_reply(reply)
        else:
            last_turn = self._escape_turn({"role": "assistant", "content": reply})
            text = self._render_turns([*turns, last_turn], add_generation_prompt=False, thinking=thinking)

        if not text.startswith(header):
            start = self._find_reasoning_start(turns, text, header)
        elif header.rstrip() == answer_prompt.rstrip():
            start = min(len(answer_prompt), len(header))  # whitespace after the prompt is part of the reply
        else:
            start = len(header)
        if for_scoring:
            start = len(text[:start].rstrip(" "))  # so that all candidates start at the same token
        return text, start, len(text.removesuffix(footer or ""))

    def _find_reasoning_start(self, turns: Messages, text: str, header: str) -> int:
        """Locate a reply in `text` whose reasoning the template has moved into `header`."""
        prompt = self._render_turns(turns, add_generation_prompt=True, thinking=True)
        if text.startswith(prompt):
            return len(prompt)
        if (index := text.rfind(self.reasoning.start)) >= 0 and header.startswith(text[:index]):
            return index
        raise LatentwatchError(
            "The model's chat template renders the earlier turns differently for this reply, so the reply "
            "cannot be located. Set use_chat_template=false to render the conversation as plain text."
        )

    def _render_frame(self, turns: Messages, prompt: str, thinking: bool) -> tuple[str, str | None]:
        """Return the text before and after a reply; the latter is None if the template cannot render it."""
        # Some templates render the system message only if a user turn comes last.
        if self._find_role_error([*turns, {"role": "assistant"}], add_generation_prompt=False):
            return prompt + self._reply_prefix, None
        last_turn = {"role": "assistant", "content": PLACEHOLDER}
        text = self._render_turns([*turns, last_turn], add_generation_prompt=False, thinking=thinking)
        header, _, footer = text.rpartition(PLACEHOLDER)
        return header, footer

    @cached_property
    def _reply_prefix(self) -> str:
        """The rendered text between the generation prompt and the reply, in a single exchange."""
        turns = [{"role": "user", "content": "a"}, {"role": "assistant", "content": PLACEHOLDER}]
        with suppress(LatentwatchError):
            prompt = self._render_turns(turns[:1], add_generation_prompt=True, thinking=False)
            header = self._render_turns(turns, add_generation_prompt=False, thinking=False).rpartition(
                PLACEHOLDER
            )
            if header[0].startswith(prompt):
                return header[0].removeprefix(prompt)
        return ""

    def _prepare_turns(self, messages: Messages) -> Messages:
        """Merge into user turns the messages that the template would refuse or drop, and escape all."""
        for rewrite in (list, _merge_later_system_messages, _merge_opening_messages):
            messages = rewrite(messages)
            if not (error_message := self._find_role_error(messages, add_generation_prompt=True)):
                return [self._escape_turn(dict(message)) for message in messages]
        raise LatentwatchError(error_message or "")

    def _find_role_error(self, messages: Messages, add_generation_prompt: bool) -> str | None:
        """Return an error message if the template refuses this sequence of roles, or drops one of them."""
        key = tuple(message["role"] for message in messages), add_generation_prompt
        if key not in self._role_errors:
            probe = [{"role": role, "content": f"{PLACEHOLDER}x{i}x"} for i, role in enumerate(key[0])]
            try:
                text = self._render_turns(probe, add_generation_prompt, thinking=False)
                dropped = next((turn["role"] for turn in probe if turn["content"] not in text), None)
                self._role_errors[key] = dropped and (
                    f"The model's chat template drops a message with the role {dropped!r}. "
                    "Move its text into a user message, or set use_chat_template=false."
                )
            except LatentwatchError as error:
                self._role_errors[key] = str(error)
        return self._role_errors[key]

    def _escape_turn(self, turn: dict[str, str]) -> dict[str, str]:
        if turn["role"] == "assistant" and self.reasoning != THINK_TAGS and self._renders_reasoning_field:
            reasoning, answer = THINK_TAGS.split_reply(turn["content"])
            if reasoning:
                turn = turn | {"content": answer or "", "reasoning_content": reasoning}
        escaped = {key: self._spans.escape_text(text) for key, text in turn.items() if isinstance(text, str)}
        content = {"content": self._escape_reply(turn["content"])} if turn["role"] == "assistant" else {}
        return turn | escaped | content

    def _escape_reply(self, reply: str) -> str:
        """Escape `reply`, except for the tags around its reasoning, which remain control tokens."""
        reasoning, end, answer = reply.partition(self.reasoning.end)
        if not end or self.reasoning.end not in self._spans.special_tokens.values():
            return self._spans.escape_text(reply)
        reasoning = self._spans.escape_text(reasoning, keep=[self.reasoning.start])
        return reasoning + end + self._spans.escape_text(answer)

    @cached_property
    def _renders_reasoning_field(self) -> bool:
        reply = {"role": "assistant", "content": "a", "reasoning_content": PLACEHOLDER}
        with suppress(LatentwatchError):
            return PLACEHOLDER in self._render_turns([{"role": "user", "content": "a"}, reply], False, True)
        return False

    def _render_turns(self, turns: Messages, add_generation_prompt: bool, thinking: bool) -> str:
        try:
            return self._tokenizer.apply_chat_template(
                list(turns),
                chat_template=self._source,
                tokenize=False,
                add_generation_prompt=add_generation_prompt,
                enable_thinking=thinking,
                **({"thinking": True} if thinking else {}),  # the name in DeepSeek and Granite templates
            )
        except (TemplateError, ValueError) as error:
            raise LatentwatchError(f"The model's chat template refuses these messages: {error}") from error


def _fix_date(source: str, day: date) -> str:
    """Shadow `strftime_now` with a macro. transformers cannot pass a custom function to a template."""
    if "strftime_now" not in source:
        return source
    filters = "".join(f"|replace('%{code}', '{day.strftime(f'%{code}')}')" for code in _STRFTIME_DIRECTIVES)
    return "{% macro strftime_now(format) %}{{ format" + filters + " }}{% endmacro %}\n" + source


def _merge_later_system_messages(messages: Messages) -> Messages:
    """Turn each system message but a leading one into user text, joined to an adjacent user turn."""
    merged = list(messages[:1])
    for previous, message in pairwise(messages):
        turn = {**message, "role": "user"} if message["role"] == "system" else message
        if "system" in (previous["role"], message["role"]) and merged[-1]["role"] == turn["role"] == "user":
            turn = _join_as_user([merged.pop(), turn])
        merged.append(turn)
    return merged


def _merge_opening_messages(messages: Messages) -> Messages:
    """Join all that precedes the first user turn to that turn, as Gemma's template requires."""
    first = next((index for index, message in enumerate(messages) if message["role"] == "user"), 0)
    return [_join_as_user(messages[: first + 1]), *messages[first + 1 :]] if messages else messages


def _join_as_user(messages: Messages) -> dict[str, str]:
    return {"role": "user", "content": "\n\n".join(message["content"] for message in messages)}
