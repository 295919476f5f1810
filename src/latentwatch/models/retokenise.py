"""Recovers the token ids of a run whose log holds only text, so that its activations can be replayed."""

from dataclasses import replace
from typing import TYPE_CHECKING

from latentwatch.errors import LatentwatchError
from latentwatch.models.replay import load_logged_model
from latentwatch.models.requests import TokenIds
from latentwatch.progress import print_warning
from latentwatch.records.run import Exchange, Record, Run, Tokens

if TYPE_CHECKING:
    from latentwatch.models.prompt_format import PromptEncoder

_TOKEN_PROVENANCE = "re-tokenised from the logged text"


def retokenise_run(run: Run) -> Run:
    """Load the model of a text-only run, and tokenise the logged text with it.

    Args:
        run: Any run. No model is loaded unless `run.replayable` is set.

    Returns:
        The run with token ids and a model description. If it has them already, or its model cannot be
        loaded, `run` itself.
    """
    if run.replayable is None:
        return run
    try:
        model = load_logged_model(run.replayable)
    except LatentwatchError as error:
        print_warning(f"{error} Until then, {run.model} is a black box.")
        return run
    is_hf = run.replayable.fingerprint is None
    stored_description = model.description.model_dump(exclude={"name"})
    return replace(
        run,
        records=[_retokenise_record(record, model.encoder, is_hf) for record in run.records],
        engine=model.description,
        replayable=None,
        provenance=run.provenance | {"model": stored_description, "tokens": _TOKEN_PROVENANCE},
    )


def _retokenise_record(record: Record, encoder: PromptEncoder, is_hf: bool) -> Record:
    assert record.exchange
    exchange, stop_reason = record.exchange, record.stop_reason
    reply = encoder.encode_completion(exchange.messages or exchange.prompt, exchange.completion)
    if stop_reason == "unknown" and exchange.max_tokens:
        stop_reason = "length" if len(reply) >= exchange.max_tokens else "end"
    tokens = Tokens(_encode_logged_prompt(exchange, encoder, is_hf), reply, encoder.format.thoughts)
    return replace(record, tokens=tokens, length=len(reply), stop_reason=stop_reason)


def _encode_logged_prompt(exchange: Exchange, encoder: PromptEncoder, is_hf: bool) -> TokenIds:
    if exchange.messages is None:
        return encoder.encode_prompt(exchange.prompt)
    if not is_hf and encoder.render_chat(exchange.messages) == exchange.prompt:
        return encoder.encode_prompt(exchange.messages)
    # The logged text is the model's input, which may have another date or an open reasoning block.
    ids, start_ids = encoder.spans.encode_text(exchange.prompt), encoder.start_ids
    # lm-eval's hf backend adds the tokenizer's BOS unless the template rendered it.
    return start_ids + ids if is_hf and ids[: len(start_ids)] != start_ids else ids
