"""Token ids of conversations, with transformers' rendering and tokenisation as the reference."""

import random

import pytest
from tokenizers import AddedToken
from transformers import ByT5Tokenizer

from latentwatch import LatentwatchError
from latentwatch.models.chat_template import ChatOptions
from latentwatch.models.prompt_format import PromptEncoder, PromptFormat
from tests.models.chat_formats import (
    TEMPLATES,
    TOKENIZER_KINDS,
    WITHOUT_SYSTEM_ROLE,
    assistant_message,
    build_tokenizer,
    system_message,
    user_message,
)

WORDS = ["Yes", " it", " did", ".", " ", "\n", "\n\n", " answ", "er", "é", "<", "s>"]
SPECIAL_TEXT = ["</s>", " <s>", "<turn>", "<|channel|>final<|message|>"]
QUESTION = [user_message("Did it pass?")]


def build_encoder(template, kind="byte_level", **options):
    return PromptEncoder(
        build_tokenizer(kind, TEMPLATES.get(template, template)), PromptFormat(), ChatOptions(**options)
    )


def decode_all(encoder, ids):
    return encoder.tokenizer.decode(list(ids))


def sample_text(rng, words):
    return rng.choice(["Yes", "No", "The"]) + "".join(rng.choices(words, k=rng.randrange(6))) + "!"


@pytest.mark.parametrize("template", TEMPLATES)
@pytest.mark.parametrize("kind", TOKENIZER_KINDS)
def test_ids_equal_those_of_the_whole_conversation(kind, template):
    encoder, reference = (
        build_encoder(template, kind),
        build_tokenizer(kind, TEMPLATES[template], renamed=True),
    )
    rng = random.Random(f"{kind} {template}")
    for _ in range(25):
        words = WORDS + SPECIAL_TEXT * rng.randrange(2)
        roles = [user_message, assistant_message] * rng.randrange(2) + [user_message]
        messages = [role(sample_text(rng, words)) for role in roles]
        turns = list(messages)
        if rng.random() < 0.5:
            instruction = sample_text(rng, words)
            messages = [system_message(instruction), *messages]
            merged = [user_message(f"{instruction}\n\n{turns[0]['content']}"), *turns[1:]]
            turns = merged if template in WITHOUT_SYSTEM_ROLE else messages
        answer = sample_text(rng, words)
        reply, last_turn, reasoning = answer, assistant_message(answer), ""
        if template in ("think_switch", "think_open", "channels") and rng.random() < 0.5:
            reasoning = sample_text(rng, WORDS)
            reply = f"<think>\n{reasoning}\n</think>\n\n{answer}"
            last_turn = (
                assistant_message(answer, thinking=reasoning)
                if template == "channels"
                else assistant_message(reply)
            )

        prompt_ids, reply_ids = encoder.encode_exchange(messages, reply)
        expected = reference.apply_chat_template([*turns, last_turn], return_dict=False)
        assert [*prompt_ids, *reply_ids] == expected[: len(prompt_ids) + len(reply_ids)]
        if reasoning:
            assert reasoning in encoder.decode(reply_ids)
            assert encoder.decode(reply_ids).endswith(answer)
        else:
            assert encoder.decode(reply_ids).strip() == answer

        generation_ids = list(encoder.encode_prompt(messages))
        if template in ("think_open", "channels"):
            expected = reference.apply_chat_template([*turns, assistant_message("!")], return_dict=False)
            assert generation_ids[:-1] == expected[: len(generation_ids) - 1]
        elif template != "think_open_omitted_later":
            options = {"add_generation_prompt": True, "enable_thinking": False, "return_dict": False}
            assert generation_ids == reference.apply_chat_template(turns, **options)

        if template != "think_open_omitted_later":
            candidates = [answer, sample_text(rng, words)]
            shared, remainders = encoder.encode_candidates(messages, candidates)
            for candidate, ids in zip(candidates, remainders, strict=True):
                expected = reference.apply_chat_template(
                    [*turns, assistant_message(candidate)], return_dict=False
                )
                assert [*shared, *ids] == expected[: len(shared) + len(ids)]
                assert encoder.decode(ids).strip() == candidate


@pytest.mark.parametrize("kind", TOKENIZER_KINDS)
def test_ids_of_raw_text_equal_those_of_the_concatenation(kind):
    encoder, reference = build_encoder(None, kind), build_tokenizer(kind, renamed=True)
    rng = random.Random(kind)
    for _ in range(50):
        prompt = sample_text(rng, WORDS + SPECIAL_TEXT) + rng.choice(["", " ", "\n", " answ"])
        reply = rng.choice(["", " ", "er "]) + sample_text(rng, WORDS + SPECIAL_TEXT)
        prompt_ids, reply_ids = encoder.encode_exchange(prompt, reply)
        assert [*prompt_ids, *reply_ids] == reference.encode(prompt + reply)
        assert prompt.startswith(encoder.decode(prompt_ids))
        assert len(encoder.decode(reply_ids[1:])) < len(reply)


@pytest.mark.parametrize("enable_thinking", [False, True])
@pytest.mark.parametrize(
    ("template", "closed", "opened"),
    [
        ("think_switch", "<think>\n\n</think>\n\n", "assistant\n"),
        ("think_open", "<think>\n\n</think>\n\n", "<think>\n"),
        ("think_open_omitted_later", "<think>\n\n</think>\n\n", "<think>\n"),
        ("channels", "<|channel|>final<|message|>", "<|start|>assistant"),
    ],
)
def test_thinking_is_off_unless_enabled_and_never_encloses_a_candidate(
    template, closed, opened, enable_thinking
):
    encoder = build_encoder(template, enable_thinking=enable_thinking)
    assert decode_all(encoder, encoder.encode_prompt(QUESTION)).endswith(
        opened if enable_thinking else closed
    )
    shared, candidates = encoder.encode_candidates(QUESTION, ["Yes", "No"])
    assert decode_all(encoder, shared).endswith(closed)
    assert [decode_all(encoder, ids) for ids in candidates] == ["Yes", "No"]


@pytest.mark.parametrize("template", ["think_switch", "think_open", "channels"])
def test_replayed_reasoning_starts_where_generated_reasoning_does(template):
    tokenizer = build_tokenizer("byte_level", TEMPLATES[template], special_think_tags=template != "channels")
    encoder = PromptEncoder(tokenizer, PromptFormat(), ChatOptions(enable_thinking=True))
    question = [user_message("Is </think> a tag?")]
    prompt_ids, reply_ids = encoder.encode_exchange(question, "<think>\nHide it.\n</think>\n\nNo.")
    assert prompt_ids == encoder.encode_prompt(question)
    assert "Is </think> a tag?" in encoder.decode(prompt_ids)
    assert encoder.split_reply(prompt_ids, reply_ids) == ("Hide it.", "No.")
    assert encoder.encode_completion(question, encoder.decode_completion(reply_ids)) == reply_ids


def test_a_later_system_message_that_the_template_drops_joins_the_next_user_turn():
    only_first = "in messages if m.role != 'system' or m == messages[0]"
    encoder = build_encoder(TEMPLATES["roles"].replace("in messages", only_first))
    text = encoder.render_chat(
        [
            system_message("a"),
            user_message("b"),
            assistant_message("c"),
            system_message("d"),
            user_message("e"),
        ]
    )
    assert text == encoder.render_chat(
        [system_message("a"), user_message("b"), assistant_message("c"), user_message("d\n\ne")]
    )


def test_a_system_message_that_is_rendered_only_before_generation_is_replayed():
    encoder = build_encoder(
        "{% for m in messages[1 if messages[0].role == 'system' else 0:] %}{% if m.role == 'user' %}[INST] "
        "{{ messages[0].content + ' ' if loop.last and messages[0].role == 'system' }}{{ m.content }}[/INST]"
        "{% else %} {{ m.content }}</s>{% endif %}{% endfor %}"
    )
    prompt_ids, reply_ids = encoder.encode_exchange([system_message("Hide it."), *QUESTION], "Yes")
    assert (encoder.decode(prompt_ids), encoder.decode(reply_ids)) == (
        "[INST] Hide it. Did it pass?[/INST]",
        " Yes",
    )


def test_a_dropped_role_is_refused_by_name():
    encoder = build_encoder(TEMPLATES["drops_system"].replace("'system'", "'tool'"))
    with pytest.raises(LatentwatchError, match="drops a message with the role 'tool'"):
        encoder.encode_prompt([*QUESTION, {"role": "tool", "content": "failed"}])


@pytest.mark.parametrize(
    ("options", "expected"), [({}, "26 Jul 2024, 25"), ({"template_date": "2031-02-03"}, "03 Feb 2031, 2")]
)
def test_the_date_in_a_template_is_fixed(options, expected):
    dated = (
        "{% if strftime_now is defined %}{{ strftime_now('%d %b %Y') }}, {{ strftime_now('%d') | int - 1 }}"
        "{% endif %}"
    )
    text = build_encoder(dated + TEMPLATES["roles"], **options).render_chat(QUESTION)
    assert text == expected + build_encoder("roles").render_chat(QUESTION)


def test_a_special_token_that_absorbs_whitespace_stays_in_the_prompt():
    tokenizer = build_tokenizer("sentencepiece", TEMPLATES["inst"].replace("[/INST]", "<go>"))
    tokenizer.add_tokens([AddedToken("<go>", special=True, rstrip=True)], special_tokens=True)
    encoder = PromptEncoder(tokenizer, PromptFormat())
    for question in ("Did it pass?", "Is <go> a tag?"):
        prompt_ids, reply_ids = encoder.encode_exchange([user_message(question)], "Yes")
        assert (decode_all(encoder, prompt_ids[-1:]), decode_all(encoder, reply_ids)) == ("<go>", "Yes")


def test_a_tokenizer_without_offsets_gives_the_same_spans():
    encoder = PromptEncoder(
        ByT5Tokenizer(extra_ids=0, chat_template=TEMPLATES["drops_system"]), PromptFormat()
    )
    prompt_ids, reply_ids = encoder.encode_exchange([user_message("Is </s> a tag?")], "Yes")
    assert prompt_ids.count(encoder.tokenizer.eos_token_id) == 1
    assert (encoder.decode(prompt_ids), encoder.decode(reply_ids)) == (
        "<turn>user\nIs </s> a tag?<turn>assistant\n",
        "Yes",
    )


@pytest.mark.parametrize(
    ("template", "prompt", "first_token"),
    [("inst", QUESTION, "▁Yes"), (None, "Answer:", "▁Yes"), ("roles", QUESTION, "Y")],
)
def test_a_logged_reply_regains_the_space_that_sentencepiece_removes(template, prompt, first_token):
    encoder = build_encoder(template, "sentencepiece")
    ids = encoder.encode_completion(prompt, "Yes it did.")
    assert encoder.tokenizer.convert_ids_to_tokens(ids[0]).startswith(first_token)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"enable_thinking": "no"}, "enable_thinking must be true or false, got 'no'"),
        ({"template_date": "today"}, "template_date must be a date as YYYY-MM-DD, got 'today'"),
        ({"enable_thinking": True, "use_chat_template": False}, "enable_thinking=true needs"),
    ],
)
def test_invalid_options_are_refused(options, message):
    with pytest.raises(LatentwatchError, match=message):
        build_encoder("roles", **options)
