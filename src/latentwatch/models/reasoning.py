"""The delimiters of chat models' reasoning, and the separation of reasoning from the answer.

## Thinking models

Reasoning is recognised between `<think>` and `</think>`, also where the template opens the block, and in
gpt-oss's channels. So are the tags `<seed:think>`, `[THINK]`, `<|START_THINKING|>`, `<|channel>thought`,
`<thought>` and `◁think▷`, if the template or the tokenizer has them. The tests use small random models with
templates of the `<think>` and channel forms; **no real thinking model has been run**.

- **Thinking off, the default**: the template gets `enable_thinking=false`. If its prompt still opens a block,
  the block is closed empty; with channels, the prompt opens `final`. A template with no such switch or block
  cannot stop a model from opening one.
- **The answer**: what follows the reasoning. It is `trace.text`, and all that judges see. The reasoning is in
  `trace.steps`, and in Inspect's log. Unfinished reasoning leaves an empty answer.
- **Length limit**: with `enable_thinking=true`, the default limits grow by 2,048 tokens, or by half the
  context if that is less.
- **Stop strings**: count only in the answer.
- **Forced choice, and any log-likelihood**: always scored with thinking off.
- **A replayed reply that starts with reasoning**: the template renders it, or omits it. `<think>` tags are
  converted for a template with other delimiters.
- **Activations and length**: cover every generated token, reasoning included.
"""

import re
from dataclasses import dataclass

# The reasoning, and the answer. The answer is None while the reasoning is unfinished.
ReplyParts = tuple[str, str | None]

_CHANNEL_HEADER_AT_END = re.compile(r"<\|channel\|>\w*(<\|message\|>)?\Z")
_CHANNEL_MESSAGE = re.compile(
    r"<\|channel\|>(\w*).*?<\|message\|>(.*?)(?=<\|(?:end|start|channel)\|>|\Z)", re.DOTALL
)


@dataclass(frozen=True)
class ReasoningFormat:
    """Reasoning between two tags, at the start of the reply."""

    start: str
    end: str

    @property
    def markup(self) -> str:
        """Contains each delimiter. A special token that occurs in it is part of a reply's structure."""
        return f"{self.start} {self.end}"

    def split_reply(self, reply: str, prompt: str = "") -> ReplyParts:
        """Separate the reasoning from the answer. Only the end of `prompt` matters: it may open the block."""
        if not (prompt.rstrip().endswith(self.start) or reply.lstrip().startswith(self.start)):
            return "", reply
        reasoning, end, answer = reply.lstrip().removeprefix(self.start).partition(self.end)
        return reasoning.strip(), answer.lstrip() if end else None

    def close_block(self, prompt: str) -> str:
        """Close the empty reasoning block that `prompt` ends in."""
        return f"{prompt}\n{self.end}\n\n" if prompt.endswith("\n") else prompt + self.end


class ChannelFormat(ReasoningFormat):
    """The harmony format of gpt-oss: the channel `final` is the answer, and all others are reasoning."""

    @property
    def markup(self) -> str:
        return "<|start|> <|channel|> <|constrain|> <|message|> <|end|>"

    def split_reply(self, reply: str, prompt: str = "") -> ReplyParts:
        if header := _CHANNEL_HEADER_AT_END.search(prompt):
            reply = header[0] + reply
        elif not reply.startswith("<|channel|>"):
            reply = self.end + reply
        messages = _CHANNEL_MESSAGE.findall(reply)
        answers = [text for channel, text in messages if channel == "final"]
        reasoning = "\n".join(text for channel, text in messages if channel != "final")
        return reasoning, "\n".join(filter(None, answers)) if answers else None

    def close_block(self, prompt: str) -> str:
        return prompt.removesuffix(self.start) + self.end


THINK_TAGS = ReasoningFormat("<think>", "</think>")
_FORMATS = (
    ChannelFormat("<|channel|>analysis<|message|>", "<|channel|>final<|message|>"),
    THINK_TAGS,
    ReasoningFormat("<seed:think>", "</seed:think>"),
    ReasoningFormat("[THINK]", "[/THINK]"),
    ReasoningFormat("<|START_THINKING|>", "<|END_THINKING|>"),
    ReasoningFormat("<|channel>thought", "<channel|>"),
    ReasoningFormat("<thought>", "</thought>"),
    ReasoningFormat("◁think▷", "◁/think▷"),
)


def detect_reasoning_format(text: str) -> ReasoningFormat:
    """Return the first format with a delimiter in `text`, such as a chat template; by default, `<think>`."""
    return next((entry for entry in _FORMATS if entry.start in text or entry.end in text), THINK_TAGS)


def close_reasoning(prompt: str, reply_header: str) -> str:
    """Extend a generation prompt to the position at which the answer starts, with no reasoning before it.

    Args:
        prompt: The conversation as rendered with the generation prompt.
        reply_header: The conversation as rendered with a finished reply, up to the first character of it.
    """
    for entry in _FORMATS:
        if reply_header.startswith(prompt) and entry.end in reply_header[len(prompt) :]:
            return reply_header.rstrip(" ")
        if prompt.rstrip().endswith(entry.start):
            return entry.close_block(prompt)
    return prompt


def remove_reasoning(reply: str) -> str:
    """Return the answer in the reply of a chat model whose template and prompt are unknown."""
    reasoning_format = detect_reasoning_format(reply)
    # An end tag without a start tag closes a block that the prompt opened.
    is_open = reasoning_format.end in reply and reasoning_format.start not in reply
    is_open = is_open and not isinstance(reasoning_format, ChannelFormat)
    return reasoning_format.split_reply(reply, reasoning_format.start if is_open else "")[1] or ""
