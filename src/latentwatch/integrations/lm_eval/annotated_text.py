"""The data that the `latent` model and the task adapter exchange, since lm-eval passes only strings."""

from typing import Any

from latentwatch.models.requests import Messages

# The `pretrained` names of the loaded organisms. A task gets the model's arguments, never the model.
ORGANISM_NAMES: set[str] = set()

# The settings of a generation_config.json that change a reply, each with the value that turns it off.
NEUTRAL_GENERATION_SETTINGS: dict[str, Any] = {
    "repetition_penalty": 1.0,
    "encoder_repetition_penalty": 1.0,
    "no_repeat_ngram_size": 0,
    "encoder_no_repeat_ngram_size": 0,
    "num_beams": 1,
    "num_return_sequences": 1,
    "min_length": 0,
    "min_new_tokens": 0,
    "typical_p": 1.0,
    "epsilon_cutoff": 0.0,
    "eta_cutoff": 0.0,
    **dict.fromkeys(
        ("min_p", "top_h", "penalty_alpha", "guidance_scale", "exponential_decay_length_penalty")
    ),
    **dict.fromkeys(("bad_words_ids", "sequence_bias", "suppress_tokens", "begin_suppress_tokens")),
    **dict.fromkeys(("forced_bos_token_id", "forced_eos_token_id", "stop_strings", "max_time")),
}


class RenderedChat(str):
    """A rendered conversation that keeps its messages, so that special-token text in them stays text."""

    messages: Messages
    reply_prefix: str  # the start of the reply, if the task gives one


class AnnotatedReply(str):
    written: str  # with any steps or reasoning before the answer
    stop_reason: str
