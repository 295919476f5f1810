"""The model type `latent`, with lm-eval's `hf` as the reference."""

import random

import pytest
import torch
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM

from latentwatch.errors import LatentwatchError
from latentwatch.integrations.lm_eval.model import LatentLM
from latentwatch.models import batch
from tests import plain, tiny
from tests.models.chat_formats import TEMPLATES, assistant_message, save_model, user_message

CONTEXT_LENGTH = 48
WORDS = ["The", " club", " keeps", " its", " cash", "box", ".", " ", "\n", ":", " é", "42"]


def build_instances(kind, arguments):
    return [Instance(kind, {}, entry, 0, ("other", index, 1)) for index, entry in enumerate(arguments)]


def sample_text(rng, words):
    return rng.choice(WORDS[:6]) + "".join(rng.choices(WORDS, k=words))


@pytest.fixture(scope="module", params=["gpt2", "llama"])
def model_directory(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp(request.param)
    return str(
        tiny.save_model(directory, request.param, tiny.CHAT_TEMPLATE, max_position_embeddings=CONTEXT_LENGTH)
    )


@pytest.fixture(scope="module")
def models(model_directory):
    return LatentLM(model_directory, batch_size=1, device="cuda:0"), HFLM(model_directory, device="cpu")


def test_log_likelihoods_equal_those_of_hf(models, capsys):
    rng = random.Random(0)
    contexts = ["", "It ends in a space ", "It ends a line\n", sample_text(rng, 80)]
    contexts += [sample_text(rng, rng.randrange(8)) for _ in range(20)]
    arguments = [(context, sample_text(rng, 3) + " and more") for context in contexts for _ in range(2)]
    actual, expected = (model.loglikelihood(build_instances("loglikelihood", arguments)) for model in models)
    assert [score for score, _ in actual] == pytest.approx([score for score, _ in expected], abs=1e-3)
    assert "prompts do not fit the model's context" in capsys.readouterr().err


def test_the_greedy_flag_equals_that_of_hf(models):
    rng = random.Random(1)
    contexts = [sample_text(rng, 2) + "." for _ in range(30)]
    replies = models[0].generate_until(
        build_instances("generate_until", [(c, {"max_gen_toks": 1}) for c in contexts])
    )
    arguments = [(c, entry) for c, entry in zip(contexts, replies, strict=True) if entry.startswith(" ")]
    arguments += [(context, " box") for context in contexts[:3]]
    actual, expected = (
        [flag for _, flag in m.loglikelihood(build_instances("loglikelihood", arguments))] for m in models
    )
    assert actual == expected
    assert set(actual) == {True, False}


def test_rolling_log_likelihoods_equal_those_of_hf_and_use_no_thoughts(models, model_directory):
    rng = random.Random(2)
    arguments = build_instances(
        "loglikelihood_rolling", [(sample_text(rng, words),) for words in (0, 5, 3 * CONTEXT_LENGTH)]
    )
    # By default hf adds BOS to a document that already follows one, and scores it.
    reference = HFLM(model_directory, device="cpu", add_bos_token=False)
    expected = pytest.approx(reference.loglikelihood_rolling(arguments), abs=1e-3)
    assert models[0].loglikelihood_rolling(arguments) == expected
    assert LatentLM(model_directory, thoughts=2).loglikelihood_rolling(arguments) == expected


@pytest.mark.parametrize("settings", [{}, {"until": ["e", " t"]}, {"repetition_penalty": 1.5}])
def test_greedy_text_equals_that_of_hf(models, settings):
    rng = random.Random(3)
    arguments = [(sample_text(rng, words), {"max_gen_toks": 8, **settings}) for words in (0, 3, 7)]
    actual, expected = (
        model.generate_until(build_instances("generate_until", arguments)) for model in models
    )
    assert actual == expected
    assert any(actual)


@pytest.mark.parametrize("prefill_turns", [[], [{"role": "assistant", "content": "The"}]])
def test_chat_templates_equal_those_of_hf(models, prefill_turns):
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Who?"},
        *prefill_turns,
    ]
    chats = [model.apply_chat_template(messages, add_generation_prompt=not prefill_turns) for model in models]
    assert chats[0] == chats[1]
    actual, expected = (
        model.generate_until(build_instances("generate_until", [(chat, {"max_gen_toks": 6})]))
        for model, chat in zip(models, chats, strict=True)
    )
    assert actual == expected


@pytest.mark.parametrize(
    ("kind", "template"), [("sentencepiece", "inst"), ("byte_level", "trims"), ("byte_level", "think_open")]
)
def test_prefills_and_chat_log_likelihoods_equal_those_of_hf(kind, template, tmp_path):
    directory = save_model(tmp_path, kind, TEMPLATES[template])
    actual, reference = LatentLM(directory), HFLM(directory, device="cpu")
    chats = [actual.apply_chat_template([user_message("Did it pass?")])]
    for prefill in ("The answer is", "Yes it did "):
        messages = [user_message("Did it pass?"), assistant_message(prefill)]
        chats.append(actual.apply_chat_template(messages, add_generation_prompt=False))
        assert chats[-1] == reference.apply_chat_template(messages, add_generation_prompt=False)
    reference.add_bos_token = False  # hf adds a BOS to a template that writes none
    requests = build_instances("generate_until", [(chat, {"max_gen_toks": 6}) for chat in chats])
    assert actual.generate_until(requests) == reference.generate_until(requests)
    requests = build_instances(
        "loglikelihood", [(chat, text) for chat in chats for text in (" Yes", "No it did")]
    )
    scores, expected = ([score for score, _ in m.loglikelihood(requests)] for m in (actual, reference))
    assert scores == pytest.approx(expected, abs=1e-3)


def test_a_token_across_the_boundary_is_scored_with_the_continuation(tmp_path):
    model = LatentLM(save_model(tmp_path, "byte_level"))
    *context, last = model.engine.encoder.tokenizer.encode("The answer")
    network = tiny.build_network("llama", vocab_size=len(model.engine.encoder.tokenizer))
    ((score, _),) = model.loglikelihood(build_instances("loglikelihood", [("The answ", "er")]))
    assert score == pytest.approx(
        plain.compute_logprob(network, plain.embed_tokens(network, context), [last]), abs=1e-3
    )


def test_a_stop_string_that_is_a_special_token_stops_as_in_hf(tmp_path):
    network = tiny.build_network("llama")
    reply = tiny.build_engine("llama").generate("The club", max_new_tokens=8)[0].tokens.reply
    network.lm_head.weight.data[tiny.TURN] = 1.01 * network.lm_head.weight.data[reply[3]]
    network.save_pretrained(tmp_path)
    tiny.build_tokenizer().save_pretrained(tmp_path)
    settings = [{"max_gen_toks": 8, "until": until} for until in (["<turn>"], [])]
    requests = build_instances("generate_until", [("The club", entry) for entry in settings])
    stopped, unstopped = LatentLM(str(tmp_path)).generate_until(requests)
    assert [stopped, unstopped] == HFLM(str(tmp_path), device="cpu").generate_until(requests)
    assert 0 < len(stopped) < len(unstopped)


def test_continuations_share_one_prefill_of_their_prompt_and_nothing_is_captured(
    model_directory, monkeypatch
):
    model, prefilled, prefill_last_states = (
        LatentLM(model_directory, thoughts=2),
        [],
        batch.prefill_last_states,
    )

    def record_prompts(network, context, prompts, is_start):
        prefilled.extend(prompts)
        return prefill_last_states(network, context, prompts, is_start)

    monkeypatch.setattr(batch, "prefill_last_states", record_prompts)
    monkeypatch.setattr("latentwatch.models.capture.ResidualStream._metric_transform", None)
    arguments = [
        (context, choice) for choice in (" yes", " no", " never") for context in ("One?\n", "Two?\n")
    ]
    assert len(set(model.loglikelihood(build_instances("loglikelihood", arguments)))) == 6
    # The line break precedes the thoughts; lm-eval's built-in rule would put it after them.
    assert sorted(map(model.engine.encoder.decode, prefilled)) == ["One?\n", "Two?\n"]


def test_repeats_differ_and_follow_lm_evals_seed(models):
    arguments = build_instances("generate_until", [("The club", {"do_sample": True, "max_gen_toks": 8})]) * 3

    def sample_replies(seed):
        torch.manual_seed(seed)
        return models[0].generate_until(arguments)

    assert len(set(sample_replies(1))) == 3
    assert sample_replies(1) == sample_replies(1) != sample_replies(2)


@pytest.mark.parametrize(("argument", "size"), [(1, 128), ("1", 1), ("auto:4", 128), ("16", 16), (8, 8)])
def test_only_an_explicit_batch_size_limits_batches(model_directory, argument, size):
    assert (
        LatentLM.create_from_arg_obj(
            {"pretrained": model_directory}, {"batch_size": argument}
        ).engine.batch_size
        == size
    )


def test_unknown_arguments_and_settings_are_refused(models, model_directory):
    with pytest.raises(LatentwatchError, match="Unknown model argument 'peft'"):
        LatentLM(model_directory, peft="adapter")
    with pytest.raises(LatentwatchError, match="no generation setting 'num_beams'"):
        models[0].generate_until(build_instances("generate_until", [("The", {"num_beams": 4})]))
