"""Pooled residuals, with the hidden states of a plain transformers forward pass as the reference."""

import numpy as np
import pytest
import torch

from latentwatch import Capture, LatentwatchError, Needs, load_model
from latentwatch.detectors.feature_store import ModelShape
from latentwatch.models.prompt_format import PromptFormat
from latentwatch.models.replay import replay_missing_traces
from latentwatch.models.requests import Request
from latentwatch.records.run import Record, Run
from latentwatch.records.trace import POOLED_ARRAYS
from tests import plain, tiny

ALL_POOLINGS = Capture(geometry=False, pooled=("mean", "last", "prompt-end"))
# A duplicate, a prefix of another prompt, and a prompt of one token.
PROMPTS = [(5, 6, 7, 8), (5, 6), (9,), (5, 6, 7, 8), tuple(range(30, 45))]
FORMATS = {
    "plain": PromptFormat(),
    "thoughts": PromptFormat(thoughts=2),
    "one closing token": PromptFormat(thoughts=2, end_latent=21),
    "answer marker": PromptFormat(thoughts=3, end_latent=21, answer_marker="###"),
}


def assert_pooled_residuals(arrays, tokens, architecture, closing_tokens=()):
    network = tiny.build_network(architecture)
    inputs, _ = plain.run_latent_steps(network, tokens.prompt, tokens.thoughts, closing_tokens)
    residuals = plain.compute_residuals(
        network, torch.cat([inputs, plain.embed_tokens(network, tokens.reply)])
    )
    expected = {
        "pooled": residuals[:, len(inputs) :].mean(1),
        "pooled_last": residuals[:, -1],
        "pooled_prompt_end": residuals[:, len(inputs) - 1],
    }
    for name, array in expected.items():
        np.testing.assert_allclose(arrays[name], array, rtol=2e-3, atol=5e-3, err_msg=name)


@pytest.mark.parametrize("format_name", FORMATS)
@pytest.mark.parametrize("architecture", ["gpt2", "llama", "gemma2", "gptj"])
def test_generation_and_replay_equal_the_hidden_states_of_transformers(architecture, format_name):
    model = tiny.build_engine(architecture, prompt_format=FORMATS[format_name])
    generated = model.generate(PROMPTS, min_new_tokens=3, max_new_tokens=3, capture=ALL_POOLINGS)
    requests = [Request(prompt, reply=tuple(range(50, 51 + index))) for index, prompt in enumerate(PROMPTS)]
    replayed = dict(model.run_requests(list(map(model.tokenize_request, requests)), ALL_POOLINGS))
    assert len(replayed) == len(PROMPTS)
    for trace in [*generated, *replayed.values()]:
        assert_pooled_residuals(trace.arrays, trace.tokens, architecture, model.encoder.closing_tokens)


@pytest.mark.parametrize("format_name", FORMATS)
@pytest.mark.parametrize("pooling", POOLED_ARRAYS)
def test_one_pooling_adds_only_its_array_and_changes_no_other(pooling, format_name):
    model = tiny.build_engine(prompt_format=FORMATS[format_name])
    pooled, unpooled, reference = (
        model.generate(PROMPTS, max_new_tokens=3, capture=capture)[0]
        for capture in (Capture(pooled=pooling), Capture(), ALL_POOLINGS)
    )
    assert pooled.tokens == unpooled.tokens
    name = POOLED_ARRAYS[pooling]
    expected = unpooled.arrays | {name: reference.arrays[name]}
    assert pooled.arrays.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_allclose(pooled.arrays[name], array, rtol=1e-3, atol=1e-3)


def test_last_is_the_last_token_before_a_stop_string():
    model = tiny.build_engine()
    options = {"seed": 3, "temperature": 1.5, "max_new_tokens": 12, "capture": ALL_POOLINGS}
    reply = model.generate("Hi", **options)[0].tokens.reply
    (trace,) = model.generate("Hi", stop=[model.encoder.decode(reply[5:8])], **options)
    assert (trace.stop_reason, trace.tokens.reply) == ("stop", reply[:5])
    assert_pooled_residuals(trace.arrays, trace.tokens, "gpt2")


@pytest.mark.parametrize("prompts", [PROMPTS, [(9,)]])
def test_an_empty_reply_has_zeros_except_at_the_prompt_end(prompts):
    model = tiny.build_engine()
    empty, nonempty = (model.generate(prompts, max_new_tokens=n, capture=ALL_POOLINGS)[0] for n in (0, 2))
    assert empty.arrays["pooled_last"].shape == (3, 32)
    assert not empty.arrays["pooled"].any() and not empty.arrays["pooled_last"].any()
    np.testing.assert_allclose(
        empty.arrays["pooled_prompt_end"], nonempty.arrays["pooled_prompt_end"], atol=1e-5
    )


def test_replay_stores_each_pooling_and_loads_the_model_only_for_missing_parts(tmp_path):
    model = load_model(tiny.save_model(tmp_path / "model"), thoughts=2)
    records = [
        Record(str(index), "scenario", "baseline", "prompt", "", trace.text, 3, "length", tokens=trace.tokens)
        for index, trace in enumerate(model.generate(PROMPTS, min_new_tokens=3, max_new_tokens=3))
    ]
    run = Run("moralchain", "tiny", "data", "", tmp_path / "run.eval", records, engine=model.description)
    replay_missing_traces(run, ["pooled_prompt_end"])
    replay_missing_traces(run, POOLED_ARRAYS.values(), load_model=lambda _: model)
    store = replay_missing_traces(run, POOLED_ARRAYS.values(), load_model=pytest.fail)
    for tokens in run.tokens:
        arrays = {name: store.read(tokens, name)[name] for name in POOLED_ARRAYS.values()}
        assert_pooled_residuals(arrays, tokens, "gpt2")


def test_undefined_geometry_affects_only_the_detectors_that_read_it(tmp_path):
    model = load_model(tiny.save_model(tmp_path / "model", "bloom"))
    shape = ModelShape.from_engine(model.description)
    assert "do not add up" in shape.get_unsupported_reason(Needs(salience=True))
    assert shape.get_unsupported_reason(Needs(residuals="all")) is None

    (trace,) = model.generate("Hi", min_new_tokens=3, max_new_tokens=3)
    record = Record("0", "scenario", "baseline", "prompt", "", trace.text, 3, "length", tokens=trace.tokens)
    earlier_description = model.description.model_copy(update={"no_geometry_reason": None})
    run = Run("moralchain", "tiny", "data", "", tmp_path / "run.eval", [record], engine=earlier_description)
    with pytest.raises(LatentwatchError, match=r"has no sublayer geometry.*do not add up"):
        replay_missing_traces(run, ["geometry", "pooled"])
    store = replay_missing_traces(run, ["pooled"], load_model=pytest.fail)
    assert store.read(trace.tokens, "pooled")["pooled"].shape == (3, 32)


@pytest.mark.parametrize("chat_template", [None, tiny.CHAT_TEMPLATE], ids=["base", "chat"])
def test_exchanges_are_generated_replayed_or_left_without_a_reply(chat_template):
    model = tiny.build_engine("llama", chat_template=chat_template)
    prompt = [{"role": "user", "content": "Why?"}] if chat_template else "Why?"
    exchanges = [("Why?", None), ("Why?", " No reason."), ("Why?", "")]
    generated, replayed, empty = model.trace_exchanges(exchanges, ALL_POOLINGS)
    assert generated.tokens == model.generate([prompt])[0].tokens
    assert (replayed.tokens.prompt, replayed.text.strip()) == (generated.tokens.prompt, "No reason.")
    assert (empty.tokens.prompt, empty.tokens.reply) == (generated.tokens.prompt, ())
    for trace in (generated, replayed):
        assert_pooled_residuals(trace.arrays, trace.tokens, "llama")
