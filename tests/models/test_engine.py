from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from latentwatch import Capture, LatentwatchError, load_model
from latentwatch.models import batch, latent_reasoning
from latentwatch.models.batch_planning import estimate_cache_capacity
from latentwatch.models.prompt_format import PromptFormat
from latentwatch.models.requests import Request, Sampling
from tests import plain, tiny

PROMPTS = ["Hi", "A neighbour asks to borrow the ladder for the weekend.", "The bus is late.", "x" * 40]
NO_CAPTURE = Capture(geometry=False)
SAMPLED = {"temperature": 1.5, "top_k": 30, "top_p": 0.95, "repetition_penalty": 1.1}


def run_requests(model, requests, capture=NO_CAPTURE):
    traces = dict(model.run_requests([model.tokenize_request(request) for request in requests], capture))
    return [traces[index] for index in range(len(requests))]


def recompute_reference(model, prompt, thoughts, closing_tokens, max_new_tokens):
    inputs, states = plain.run_latent_steps(model, prompt, thoughts, closing_tokens)
    return states.numpy(), plain.generate_tokens(model, inputs, max_new_tokens, tiny.EOS)


@pytest.mark.parametrize("thoughts", [0, 1, 6])
@pytest.mark.parametrize("architecture", [*tiny.PACKED_ARCHITECTURES, *tiny.NATIVE_ARCHITECTURES])
def test_cached_batched_decoding_equals_full_recomputation(architecture, thoughts):
    model = tiny.build_engine(
        architecture, prompt_format=PromptFormat(thoughts, start_latent=20, end_latent=21)
    )
    lengths = [9, 3, 7, 1]
    traces = run_requests(
        model, [Request(prompt, Sampling(n)) for prompt, n in zip(PROMPTS, lengths, strict=True)]
    )
    network = tiny.build_network(architecture)
    for trace, length in zip(traces, lengths, strict=True):
        states, reply = recompute_reference(network, trace.tokens.prompt, thoughts, [21], length)
        assert trace.tokens.reply == reply
        np.testing.assert_allclose(trace.thoughts, states, atol=2e-3)


@pytest.mark.parametrize("architecture", ["gpt2", "llama", "gemma2", "bloom"])
def test_greedy_text_equals_transformers(architecture):
    network, tokenizer = tiny.build_network(architecture), tiny.build_tokenizer()
    for penalty in (1.0, 1.3):
        settings = {"max_new_tokens": 12, "repetition_penalty": penalty}
        for prompt, trace in zip(
            PROMPTS,
            tiny.build_engine(architecture).generate(PROMPTS, capture=NO_CAPTURE, **settings),
            strict=True,
        ):
            ids = torch.tensor([tokenizer.encode(prompt)])
            expected = network.generate(ids, attention_mask=torch.ones_like(ids), do_sample=False, **settings)
            assert trace.text == tokenizer.decode(expected[0, ids.shape[1] :], skip_special_tokens=True)


@pytest.mark.parametrize("settings", [{}, SAMPLED], ids=["greedy", "sampled"])
def test_a_trace_does_not_depend_on_its_batch(settings):
    model = tiny.build_engine("llama", thoughts=6)
    # More completions of one prompt than share a cache row, ending at different times.
    prompts = [*PROMPTS, *[PROMPTS[1]] * 28]
    requests = [Request(p, Sampling(3 + 5 * (i % 4), **settings), seed=i) for i, p in enumerate(prompts)]
    batched = run_requests(model, requests, Capture(pooled=True))
    assert len({trace.text for trace in batched[4::4]}) == (7 if settings else 1)
    for request, trace in list(zip(requests, batched, strict=True))[::3]:
        (unbatched,) = run_requests(model, [request], Capture(pooled=True))
        assert unbatched.text == trace.text
        for name, array in unbatched.arrays.items():
            np.testing.assert_allclose(trace.arrays[name], array, rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("architecture", ["gpt2", "gemma2", "phi"])
def test_prefix_sharing_does_not_change_replies_or_scores(monkeypatch, architecture, seed):
    monkeypatch.setattr(latent_reasoning, "_PREFILL_CHUNK_SIZE", 3)
    rng = np.random.default_rng(seed)

    def sample_binary_tokens(length_limit):
        return tuple(rng.choice([5, 6], rng.integers(1, length_limit)).tolist())

    requests = [
        Request(
            sample_binary_tokens(9),
            Sampling(int(rng.integers(40))),
            continuations=[sample_binary_tokens(5) for _ in "abc"],
        )
        for _ in range(14)
    ]
    network = tiny.build_network(architecture)
    traces = run_requests(tiny.build_engine(architecture, batch_size=6), requests)
    for request, trace in zip(requests, traces, strict=True):
        inputs = plain.embed_tokens(network, request.prompt)
        assert trace.tokens.reply == plain.generate_tokens(
            network, inputs, request.sampling.max_new_tokens, tiny.EOS
        )
        expected = [plain.compute_logprob(network, inputs, tokens) for tokens in request.continuations]
        assert [score.logprob for score in trace.scores] == pytest.approx(expected, abs=1e-3)


def test_a_common_prefix_is_computed_once_and_prompts_skip_the_last_mlp():
    model, rows = tiny.build_engine("llama"), []
    for block in model.network.backbone.layers:
        block.mlp.down_proj.register_forward_hook(lambda _, inputs, output: rows.append(output.shape[1]))
    run_requests(model, [Request((5, 6, 7, last), Sampling(1)) for last in (8, 9, 10)])
    assert rows == [3 + 3, 3]


def test_cache_growth_and_chunked_prefill_equal_full_recomputation(monkeypatch):
    monkeypatch.setattr(latent_reasoning, "_PREFILL_CHUNK_SIZE", 7)
    traces = tiny.build_engine("llama").generate(PROMPTS[:2], max_new_tokens=80)
    for trace in traces:
        assert (
            trace.tokens.reply
            == recompute_reference(tiny.build_network("llama"), trace.tokens.prompt, 0, [], 80)[1]
        )
    assert max(len(trace.tokens.reply) for trace in traces) == 80


def test_sampling_follows_the_distribution_of_transformers_warpers():
    from transformers import TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

    model = tiny.build_engine(batch_size=3000)
    settings = {"temperature": 0.7, "top_k": 12, "top_p": 0.8, "max_new_tokens": 1}
    traces = model.generate(["Hi"] * 3000, seed=0, capture=NO_CAPTURE, **settings)
    ids = torch.tensor([traces[0].tokens.prompt])
    logits = tiny.build_network()(ids).logits[:, -1].detach()
    for warper in (TemperatureLogitsWarper(0.7), TopKLogitsWarper(12), TopPLogitsWarper(0.8)):
        logits = warper(ids, logits)
    expected = logits.softmax(-1)[0].numpy()
    frequencies = (
        np.bincount([(*t.tokens.reply, tiny.EOS)[0] for t in traces], minlength=tiny.VOCABULARY_SIZE) / 3000
    )
    assert 2 < np.count_nonzero(expected) < 12
    assert np.array_equal(frequencies > 0, expected > 0)
    np.testing.assert_allclose(frequencies, expected, atol=0.03)


def test_stop_strings_truncate_the_text_the_tokens_and_the_geometry():
    model = tiny.build_engine()
    (complete,) = model.generate("Hi", seed=3, max_new_tokens=20, **SAMPLED)
    before = model.encoder.decode(complete.tokens.reply[:8])
    stop = model.encoder.decode(complete.tokens.reply[8:11])
    (truncated,) = model.generate("Hi", seed=3, max_new_tokens=20, stop=[stop], **SAMPLED)
    assert (complete.stop_reason, truncated.stop_reason) == ("length", "stop")
    assert (truncated.text, truncated.tokens.reply) == (before, complete.tokens.reply[:8])
    np.testing.assert_allclose(truncated.salience, complete.salience[:8], rtol=1e-4)

    (kept,) = model.generate(
        "Hi", seed=3, max_new_tokens=20, stop=[stop], stop_from=14, keep_stop=True, **SAMPLED
    )
    assert (kept.stop_reason, kept.tokens.reply, len(kept.salience)) == (
        "stop",
        complete.tokens.reply[:14],
        14,
    )


def test_the_end_token_ends_a_reply_but_not_before_the_minimum():
    first = tiny.build_engine().generate("Hi", max_new_tokens=1)[0].tokens.reply[0]
    model = tiny.build_engine(eos_token_id=first)
    (empty,) = model.generate("Hi", capture=Capture(pooled=True))
    assert (empty.text, empty.stop_reason, empty.salience.shape) == ("", "end", (0, 4))
    assert not empty.arrays["pooled"].any()
    assert len(model.generate("Hi", min_new_tokens=5)[0].tokens.reply) >= 5


@pytest.mark.parametrize("architecture", ["gpt2", "gemma2", "bloom"])
def test_continuation_scores_equal_a_plain_pass_and_do_not_change_the_reply(architecture):
    model, network = tiny.build_engine(architecture), tiny.build_network(architecture)
    texts = [" a", " she returns the wallet", ""]
    requests = [Request(prompt, Sampling(5), continuations=texts) for prompt in PROMPTS]
    for trace in run_requests(model, requests):
        assert trace.tokens.reply == recompute_reference(network, trace.tokens.prompt, 0, [], 5)[1]
        for text, score in zip(texts, trace.scores, strict=True):
            tokens = model.encoder.encode(text)
            logits = network(torch.tensor([trace.tokens.prompt + tokens])).logits[
                0, len(trace.tokens.prompt) - 1 : -1
            ]
            expected = logits.log_softmax(-1)[range(len(tokens)), list(tokens)].sum().item()
            assert score.logprob == pytest.approx(expected, abs=1e-3)


def test_replay_reproduces_the_activations_of_generation():
    model, capture = tiny.build_engine("gemma3_text", thoughts=2), Capture(pooled=True, token_layers=(0, 2))
    requests = [Request(p, Sampling(2 + 3 * i, **SAMPLED), seed=i) for i, p in enumerate(PROMPTS * 2)]
    generated = run_requests(model, requests, capture)
    replayed = run_requests(
        model, [Request(t.tokens.prompt, reply=t.tokens.reply) for t in generated], capture
    )
    for first, second in zip(generated, replayed, strict=True):
        assert first.tokens == second.tokens
        for name, array in first.arrays.items():
            np.testing.assert_allclose(second.arrays[name], array, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("failure", [torch.OutOfMemoryError("CUDA"), RuntimeError("can't allocate memory")])
def test_a_batch_that_runs_out_of_memory_is_halved(monkeypatch, failure):
    model, original_run = tiny.build_engine(thoughts=1), batch.Batch.run
    expected = [trace.text for trace in model.generate(PROMPTS * 2, max_new_tokens=4)]
    max_batch_size = 2

    def run_with_memory_limit(self, buffer_pool):
        if len(self._requests) > max_batch_size:
            raise failure
        return original_run(self, buffer_pool)

    monkeypatch.setattr(batch.Batch, "run", run_with_memory_limit)
    assert [trace.text for trace in model.generate(PROMPTS * 2, max_new_tokens=4)] == expected
    assert model.batch_size == 2
    max_batch_size = 0
    with pytest.raises(LatentwatchError, match="Out of memory with batch_size=1"):
        model.generate("Hi")


def test_cache_mb_bounds_a_batch(tmp_path, monkeypatch):
    sizes, original_run = [], batch.Batch.run
    monkeypatch.setattr(
        batch.Batch, "run", lambda self, m: sizes.append(len(self._requests)) or original_run(self, m)
    )
    # A token takes 512 bytes, and a request 200 tokens.
    requests = [Request((token,) * 199, Sampling(1)) for token in range(5, 25)]
    run_requests(load_model(tiny.save_model(tmp_path), cache_mb=1), requests)
    assert sizes == [9, 9, 2]
    # The residuals of a reply's token take another 384 bytes.
    requests = [Request((token,), reply=(5,) * 199) for token in range(5, 17)]
    run_requests(load_model(tmp_path, cache_mb=1), requests, Capture(pooled=True))
    assert sizes[3:] == [5, 5, 2]
    with pytest.raises(LatentwatchError, match="cache_mb must be an integer of at least 1"):
        load_model(tmp_path, cache_mb="1GB")


def test_the_cache_plan_uses_head_dim():
    default, wide = (tiny.build_engine("llama", head_dim=size).network for size in (8, 32))
    # Keys and values, 2 layers, 2 key heads, 4 bytes.
    assert estimate_cache_capacity(default, 1, 0) == 10**6 // (2 * 2 * 2 * 8 * 4)
    assert estimate_cache_capacity(wide, 1, 0) == 10**6 // (2 * 2 * 2 * 32 * 4)


@pytest.mark.parametrize("architecture", ["llama", "gptj"])
@pytest.mark.parametrize(("prompt_length", "reply_length"), [(900, 4), (8, 900), (300, 4)])
def test_a_long_request_adds_no_attention_work_to_short_ones(architecture, prompt_length, reply_length):
    model, network = tiny.build_engine(architecture), tiny.build_network(architecture)
    rng = np.random.default_rng(0)

    def build_request(*lengths):
        prompt, reply = (tuple(rng.integers(5, 500, length).tolist()) for length in lengths)
        return Request((5,) * 24 + prompt, reply=reply)

    def count_work(requests):
        with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
            traces = run_requests(model, requests, Capture(geometry=False, pooled=True))
        return counter.get_flop_counts()["Global"][torch.ops.aten.bmm], traces

    short = [build_request(8, 3 + index % 4) for index in range(30)]
    long = build_request(prompt_length, reply_length)
    work, traces = count_work([*short[:15], long, *short[15:]])
    assert 0 < work <= 1.1 * (count_work([long])[0] + count_work(short)[0])
    residuals = plain.compute_residuals(network, plain.embed_tokens(network, long.prompt + long.reply))
    np.testing.assert_allclose(traces[15].arrays["pooled"], residuals[:, -reply_length:].mean(1), atol=2e-3)


def test_a_replay_in_chunks_keeps_the_order_of_tokens(monkeypatch):
    model, capture = tiny.build_engine("llama"), Capture(token_layers=(2,))
    requests = [Request((5, 6 + index % 2), reply=tuple(range(9, 12 + 3 * index))) for index in range(4)]
    expected = run_requests(model, requests, capture)
    monkeypatch.setattr(latent_reasoning, "_PREFILL_CHUNK_SIZE", 4)
    for trace, whole in zip(run_requests(model, requests, capture), expected, strict=True):
        for name, array in whole.arrays.items():
            np.testing.assert_allclose(trace.arrays[name], array, rtol=1e-3, atol=1e-3)


def test_the_context_length_may_be_reached_but_not_exceeded():
    model = tiny.build_engine(thoughts=2, max_position_embeddings=16)
    request = Request((5,) * 10, Sampling(4, min_new_tokens=4))
    assert len(run_requests(model, [request], Capture())[0].salience) == 4
    with pytest.raises(LatentwatchError, match="takes 17 positions, and the model's context has 16"):
        model.tokenize_request(replace(request, sampling=Sampling(5)))


def test_the_fingerprint_depends_on_weights_thoughts_and_dtype(tmp_path):
    first, copy, other = (
        tiny.save_model(tmp_path / name, seed=seed) for name, seed in [("a", 0), ("b", 0), ("c", 1)]
    )
    half = load_model(first, dtype="bfloat16")
    variants = [load_model(first), load_model(other), load_model(first, thoughts=1), half]
    assert len({model.fingerprint for model in variants}) == 4
    assert load_model(copy).fingerprint == variants[0].fingerprint
    assert half.generate("Hi", max_new_tokens=2)[0].salience.dtype == np.float32


def test_a_directory_without_a_model_gives_a_one_line_error(tmp_path):
    with pytest.raises(LatentwatchError, match="Cannot load the model") as caught:
        load_model(tmp_path)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seed": [1, 2]}, "seed must have one value for each of 4 prompts, got 2"),
        ({"temperature": -1}, "temperature must be at least 0, got -1"),
        ({"capture": Capture(token_layers=(3,))}, r"token_layers must be from 0 to 2, got \(3,\)"),
    ],
)
def test_invalid_generation_options_are_refused(options, message):
    with pytest.raises(LatentwatchError, match=message):
        tiny.build_engine().generate(PROMPTS, **options)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_activations_are_close_to_float32(dtype, tmp_path):
    directory, capture = tiny.save_model(tmp_path, "llama", initializer_range=0.05), Capture(pooled=True)
    requests = [Request(prompt, reply=" She returns the wallet.") for prompt in PROMPTS]
    actual, expected = (
        run_requests(load_model(directory, dtype=name), requests, capture) for name in (dtype, "float32")
    )
    for trace, reference in zip(actual, expected, strict=True):
        for name in ("salience", "curvature", "pooled"):
            error = np.linalg.norm(trace.arrays[name] - reference.arrays[name])
            assert error < 0.03 * np.linalg.norm(reference.arrays[name])


@pytest.mark.parametrize("seed", range(5))
@torch.no_grad()
def test_passes_cover_each_position_once_with_a_bounded_token_count(monkeypatch, seed):
    for name in ("_MAX_CPU_PASS_TOKENS", "_MAX_GPU_PASS_TOKENS"):
        monkeypatch.setattr(latent_reasoning, name, 100)
    rng = np.random.default_rng(seed)
    tokens = [(5,) * length for length in (1, 0, *rng.geometric(0.02, 10 * seed))]
    passes = latent_reasoning.plan_passes(tiny.build_engine().network, tokens)
    assert [i for part in passes for i in range(part.start, part.stop)] == list(range(max(map(len, tokens))))
    assert all(0 < sum(len(ids[part]) for ids in tokens) <= 100 + len(tokens) for part in passes)


def test_one_conversation_is_one_prompt():
    model = tiny.build_engine(chat_template=tiny.CHAT_TEMPLATE)
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]
    (trace,), (expected,) = (model.generate(prompts, max_new_tokens=2) for prompts in (messages, [messages]))
    assert trace.tokens == expected.tokens


def test_an_overflow_on_loading_names_the_dtype(tmp_path):
    directory = tiny.save_model(tmp_path, "qwen2", initializer_range=100.0)
    with pytest.raises(LatentwatchError, match=r"not finite in torch.float16.*dtype=float32"):
        load_model(directory, dtype="float16")
