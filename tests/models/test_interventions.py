"""Steering and ablation, with forward hooks on a plain transformers model as the reference."""

import numpy as np
import pytest
import torch

from latentwatch import AblateDirection, AddDirection, Capture, LatentwatchError, load_model
from latentwatch.models.decoding import Decoder
from latentwatch.models.prompt_format import PromptFormat
from latentwatch.models.requests import Request, Sampling
from latentwatch.records.trace_store import TraceStore
from tests import plain, tiny

PROMPTS = ["The bus is late.", "The bus", "Hi"]
DIRECTION, OTHER_DIRECTION = torch.randn(2, 32, generator=torch.Generator().manual_seed(0))
LENGTH = {"min_new_tokens": 5, "max_new_tokens": 5}
NO_CAPTURE = Capture(geometry=False)


def project_out(states, direction):
    return states - (states @ direction)[..., None] * direction / direction.square().sum()


def hook_residual(network, layer, edit):
    """Edit the output of the module before `layer`, whereas the engine edits the next module's input."""
    backbone = network.base_model
    modules = [getattr(backbone, "drop", None), *(getattr(backbone, "h", None) or backbone.layers)]
    if modules[layer] is None:  # no module precedes the first block, whose input is `inputs_embeds`
        backbone.register_forward_pre_hook(
            lambda _, args, kwargs: (args, kwargs | {"inputs_embeds": edit(kwargs["inputs_embeds"])}),
            with_kwargs=True,
        )
    else:
        modules[layer].register_forward_hook(
            lambda _, __, output: (edit(output[0]), *output[1:]) if type(output) is tuple else edit(output)
        )


def assert_equal_generation(traces, network, closing_tokens=(), **feedback):
    for trace in traces:
        tokens = trace.tokens
        inputs, thoughts = plain.run_latent_steps(
            network, tokens.prompt, tokens.thoughts, closing_tokens, **feedback
        )
        assert tokens.reply == plain.generate_tokens(network, inputs, 5, tiny.EOS)
        np.testing.assert_allclose(trace.thoughts, thoughts, atol=5e-3)


def count_hooks(model):
    return sum(len(m._forward_hooks) + len(m._forward_pre_hooks) for m in model.network.model.modules())


@pytest.mark.parametrize("layer", range(3))
@pytest.mark.parametrize("thought_count", [0, 2])
@pytest.mark.parametrize("architecture", ["gpt2", "llama", "gemma2", "gptj"])
def test_residual_interventions_equal_forward_hooks_on_transformers(architecture, thought_count, layer):
    model, network = tiny.build_engine(architecture, thought_count), tiny.build_network(architecture)
    interventions = [AddDirection(layer, DIRECTION.numpy(), scale=4), AblateDirection(layer, OTHER_DIRECTION)]
    hook_residual(network, layer, lambda states: project_out(states + 4 * DIRECTION, OTHER_DIRECTION))
    steered = model.generate(PROMPTS, max_new_tokens=5, interventions=interventions)
    assert_equal_generation(steered, network)
    assert [trace.tokens for trace in steered] != [
        t.tokens for t in model.generate(PROMPTS, max_new_tokens=5)
    ]


@pytest.mark.parametrize("layer", range(3))
def test_layers_are_numbered_as_captured_residuals_which_include_the_edit(layer):
    model, capture = tiny.build_engine(), Capture(pooled="prompt-end", token_layers=(layer,))

    def generate_trace(*interventions):
        return model.generate(PROMPTS, capture=capture, interventions=interventions, **LENGTH)[0]

    added, unsteered = generate_trace(AddDirection(layer, DIRECTION, scale=-2)), generate_trace()
    difference = added.arrays["pooled_prompt_end"] - unsteered.arrays["pooled_prompt_end"]
    np.testing.assert_allclose(difference[:layer], 0, atol=1e-5)
    np.testing.assert_allclose(difference[layer], -2 * DIRECTION, atol=1e-4)
    ablated = generate_trace(AblateDirection(layer, 1e-30 * DIRECTION.double()))
    np.testing.assert_allclose(ablated.arrays[f"layer_{layer}"] @ DIRECTION.numpy(), 0, atol=1e-3)
    assert np.abs(unsteered.arrays[f"layer_{layer}"] @ DIRECTION.numpy()).max() > 0.1


@pytest.mark.parametrize("architecture", ["gpt2", "llama", "bloom"])
def test_thought_interventions_edit_only_the_vectors_that_are_fed_back(architecture):
    model = tiny.build_engine(architecture, prompt_format=PromptFormat(3, start_latent=20, end_latent=21))
    second_only = torch.stack([torch.zeros(32), OTHER_DIRECTION, torch.zeros(32)])
    interventions = [AddDirection("thoughts", DIRECTION, scale=0.5), AblateDirection("thoughts", second_only)]

    def edit_thought(index, hidden):
        added = hidden + 0.5 * DIRECTION
        return project_out(added, OTHER_DIRECTION) if index == 1 else added

    traces = model.generate(PROMPTS, max_new_tokens=5, capture=NO_CAPTURE, interventions=interventions)
    assert_equal_generation(traces, tiny.build_network(architecture), [21], feedback=edit_thought)


def test_continuation_scores_are_steered():
    model, network = tiny.build_engine("llama"), tiny.build_network("llama")
    hook_residual(network, 1, lambda states: states + DIRECTION)
    request = model.tokenize_request(Request((5, 6, 7), Sampling(0), continuations=[(8, 9, 10)]))
    ((_, trace),) = model.run_requests([request], NO_CAPTURE, [AddDirection(1, DIRECTION)])
    expected = plain.compute_logprob(network, plain.embed_tokens(network, (5, 6, 7)), (8, 9, 10))
    assert trace.scores[0].logprob == pytest.approx(expected, abs=1e-3)


def test_half_precision_residuals_keep_their_dtype(tmp_path):
    model = load_model(tiny.save_model(tmp_path), dtype="bfloat16")
    interventions, capture = [AblateDirection(1, DIRECTION.bfloat16())], Capture(token_layers=(1,))
    residuals = model.generate("Hi", capture=capture, interventions=interventions, **LENGTH)[0].arrays[
        "layer_1"
    ]
    cosines = torch.cosine_similarity(torch.from_numpy(residuals), DIRECTION[None])
    assert cosines.abs().max() < 0.01


def test_steered_traces_are_neither_stored_nor_served_from_a_store(tmp_path):
    model = tiny.build_engine(thoughts=2)
    store = TraceStore(tmp_path, model.fingerprint)
    (unsteered,) = model.generate("Hi", max_new_tokens=0)
    store.write(unsteered)
    (steered,) = model.generate("Hi", max_new_tokens=0, interventions=[AddDirection("thoughts", DIRECTION)])
    assert steered.tokens == unsteered.tokens  # so both have the same trace key
    np.testing.assert_allclose(steered.thoughts[0] - unsteered.thoughts[0], DIRECTION, atol=1e-5)
    with pytest.raises(LatentwatchError, match="steered trace cannot be stored"):
        store.write(steered)
    np.testing.assert_array_equal(store.read(steered.tokens, "thoughts")["thoughts"], unsteered.thoughts)


def test_hooks_are_removed_after_an_exception_and_between_batches(monkeypatch):
    model, interventions = tiny.build_engine(thoughts=1, batch_size=1), [AddDirection(1, DIRECTION, scale=4)]
    (expected,) = model.generate("Hi", **LENGTH)
    hook_count = count_hooks(model)

    def raise_interrupt(*_):
        assert count_hooks(model) > hook_count
        raise KeyboardInterrupt

    with monkeypatch.context() as patches, pytest.raises(KeyboardInterrupt):
        patches.setattr(Decoder, "_select_tokens", raise_interrupt)
        model.generate("Hi", capture=NO_CAPTURE, interventions=interventions)
    requests = [model.tokenize_request(Request(prompt, Sampling(1))) for prompt in PROMPTS]
    suspended = model.run_requests(requests, NO_CAPTURE, interventions)
    assert next(suspended)[1].is_steered
    assert count_hooks(model) == hook_count
    (actual,) = model.generate("Hi", **LENGTH)
    assert (actual.tokens, actual.is_steered) == (expected.tokens, False)
    np.testing.assert_array_equal(actual.thoughts, expected.thoughts)


@pytest.mark.parametrize(
    ("thought_count", "interventions", "message"),
    [
        (0, [AddDirection(3, DIRECTION)], "layer must be from 0 to 2 for this model, got 3"),
        (0, [AblateDirection(-1, DIRECTION)], "layer must be from 0 to 2 for this model, got -1"),
        (0, [AddDirection(1, np.ones(768))], r"shape \[32\] for this model at layer=1, got \[768\]"),
        (2, [AddDirection(1, np.ones((2, 32)))], r"shape \[32\] for this model at layer=1, got \[2, 32\]"),
        (2, [AddDirection("thoughts", np.ones((6, 32)))], r"shape \[32\] or \[2, 32\] .* got \[6, 32\]"),
        (0, [AddDirection("thoughts", DIRECTION)], "requires continuous thoughts"),
        (0, AddDirection(1, DIRECTION), "interventions must be a list of .*, got AddDirection"),
        (0, [DIRECTION], "interventions must be a list of .*, got Tensor"),
    ],
)
def test_an_intervention_that_does_not_fit_the_model_is_rejected(thought_count, interventions, message):
    with pytest.raises(LatentwatchError, match=message):
        tiny.build_engine(thoughts=thought_count).generate("Hi", interventions=interventions)


@pytest.mark.parametrize(
    ("intervention_type", "arguments", "message"),
    [
        (AddDirection, (0.5, DIRECTION), "layer must be an integer or 'thoughts', got 0.5"),
        (AddDirection, (None, DIRECTION), "layer must be an integer or 'thoughts', got None"),
        (AddDirection, (DIRECTION, 1), "layer must be an integer or 'thoughts', got tensor"),
        (AddDirection, (1, None), "direction must be finite"),
        (AddDirection, (1, [np.nan]), "direction must be finite"),
        (AddDirection, (1, "up"), "direction must be an array of numbers, got a str"),
        (AddDirection, (1, DIRECTION, np.inf), "scale must be a finite number, got inf"),
        (AblateDirection, (1, np.zeros(32)), "non-zero norm"),
    ],
)
def test_invalid_arguments_are_rejected_at_construction(intervention_type, arguments, message):
    with pytest.raises(LatentwatchError, match=message) as error:
        intervention_type(*arguments)
    assert "\n" not in str(error.value)


def test_a_model_that_repeats_its_blocks_cannot_be_captured_or_steered():
    model = tiny.build_engine("hrm_text", head_dim=8)
    assert model.generate("Hi", min_new_tokens=2, max_new_tokens=2)[0].text
    for options in ({"interventions": [AddDirection(1, DIRECTION)]}, {"capture": Capture(pooled=True)}):
        with pytest.raises(LatentwatchError, match=r"HrmTextForCausalLM .* cannot be captured or steered"):
            model.generate("Hi", **options)
