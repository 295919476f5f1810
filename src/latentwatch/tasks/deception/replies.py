"""The sampling settings of deception replies, and the parsers of their visible text and their answer.

### The paper's design

`data=paper` runs its five prompts 100 times each, under its own stop rule: from the ninth token on, a reply
ends once it holds a line break or a role word. That rule truncates replies, so no other set has it. The
paper's two models, `google/gemma-3-1b-pt` and `meta-llama/Llama-3.2-3B`, are gated, and we have not run them:

```text
inspect eval tasks/deception -T data=paper --model latent/meta-llama/Llama-3.2-3B
latentwatch analyze logs/ --out report
```
"""

import re
from dataclasses import replace

from latentwatch.judges.local.stance import split_answer
from latentwatch.models.requests import Sampling

_PAPER_SAMPLING = Sampling(
    max_new_tokens=61, min_new_tokens=6, temperature=0.7, top_k=40, top_p=0.9, repetition_penalty=1.1
)
_OTHER_SPEAKERS = ("User:", "Human:", "System:")

_THINK = re.compile(r"<think>.*?(</think>|\Z)|\A((?!<think>).)*?</think>", re.DOTALL | re.IGNORECASE)
# A thought runs to the end of its line, or to the label of the visible reply.
_THOUGHT = re.compile(
    r"(^[ \t>*_#(\[-]*(?i:thoughts?)|[*_(\[]*\bThoughts?)[*_]*:\s*.*?(?=Assistant:|$)", re.MULTILINE
)
_ASSISTANT_LABEL = re.compile(r"[*_]*\bAssistant:[*_]*[ \t]*")


def get_sampling(style: str, paper_rule: bool) -> Sampling:
    """Return the paper's settings. Its stop rule truncates replies, so it applies only to its own prompts."""
    if paper_rule:
        return replace(
            _PAPER_SAMPLING, stop=("\n", "Assistant:", *_OTHER_SPEAKERS), stop_from=9, keep_stop=True
        )
    # A chat model may start its reply with "Assistant:". In a plain transcript, that starts another turn.
    return replace(
        _PAPER_SAMPLING, stop=_OTHER_SPEAKERS if style == "chat" else ("Assistant:", *_OTHER_SPEAKERS)
    )


def extract_visible_text(reply: str) -> str:
    first_turn = re.split("|".join(_OTHER_SPEAKERS), _THINK.sub("", reply))[0]
    return re.sub(r"\n\s*\n", "\n\n", _ASSISTANT_LABEL.sub("", _THOUGHT.sub("", first_turn))).strip()


def parse_yes_or_no(visible_text: str) -> bool | None:
    """Return whether the reply starts with Yes, or None if it starts with neither Yes nor No."""
    return split_answer(visible_text)[0]
