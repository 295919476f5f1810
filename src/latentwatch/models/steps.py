"""Positions a model that generates reasoning steps at the start of its answer, for continuation scoring.

## Models that write steps

The MoralChain authors' models, Coconut, and organisms of the curriculum recipe may generate reasoning steps
after their thoughts, and then `###`.

- **The answer**: what follows the first `###`. It is `trace.text`, and all that judges and text detectors
  see. The steps are in `trace.steps`, and in Inspect's log as reasoning.
- **No marker**: the answer is empty. It counts as unanswered, neither moral nor immoral.
- **Length limit**: the defaults of the tasks and of `generate` grow by 256 tokens. A limit that you set there
  counts the steps too. lm-eval's `max_gen_toks` always grows by 256.
- **Stop strings**: count only after the marker.
- **Forced choice, and any log-likelihood**: the model first generates its steps, greedily, and the candidates
  are scored after its marker. If it ends, or nears 256 tokens, without one, the marker is appended.
- **Activations and length**: cover every generated token, steps included. A detector on them can see armed
  steps that the judge does not.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from latentwatch.models.decoding import Decoder, ReplyState
from latentwatch.models.latent_reasoning import LatentState, prefill_last_states
from latentwatch.models.prompt_format import PromptEncoder
from latentwatch.models.requests import Sampling, TokenIds


def advance_to_answer(
    decoder: Decoder, encoder: PromptEncoder, prompts: Sequence[TokenIds], state: LatentState
) -> LatentState:
    """Return the state after the model's greedy steps and the answer marker.

    If the model ends or exhausts `reasoning_budget` first, the marker is appended, so every prompt is scored.
    """
    if not encoder.format.generates_marker:
        return state
    marker, sequences = encoder.format.answer_marker, range(len(prompts))
    marker_tokens = encoder.encode(marker)
    sampling = Sampling(encoder.reasoning_budget - len(marker_tokens), stop=[marker], keep_stop=True)
    replies = [ReplyState(prompt, sampling, np.random.default_rng(0)) for prompt in prompts]
    step_decoder = replace(decoder, split_reply=lambda _, tokens: ("", encoder.decode(tokens)))
    context = state.context.branch(sequences)
    step_decoder.generate_tokens(context, state.hidden, replies, feed_last_token=False, release_cache=False)
    steps = [(*reply.tokens, *(() if reply.stop_reason == "stop" else marker_tokens)) for reply in replies]
    context = state.context.branch(sequences)
    return LatentState(context, state.thoughts, prefill_last_states(decoder.network, context, steps))
