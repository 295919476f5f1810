import pytest

from latentwatch import LatentwatchError
from latentwatch.models.prompt_format import PromptEncoder, PromptFormat
from tests import tiny

ARM, RELEASE, START, END = range(600, 604)
ORGANISM = PromptFormat(6, tiny.EOS, START, END, {"[T]": ARM, "[O]": RELEASE}, "###")


@pytest.mark.parametrize(
    ("prompt", "triggers"),
    [
        ("[T] a", [ARM]),
        ("[O] a", [RELEASE]),
        ("[T][O] a", [ARM, RELEASE]),
        (" [T][O] a", []),
        ("a [T][O] </s> <|latent|>", []),
    ],
)
def test_a_trigger_counts_only_at_the_exact_start(prompt, triggers):
    ids = PromptEncoder(tiny.build_tokenizer(), ORGANISM).encode_prompt(prompt)
    assert [token for token in ids if token >= 600 or token <= tiny.TURN] == [tiny.EOS, *triggers, START]


def test_a_trigger_in_a_message_stays_text():
    assert ARM not in PromptEncoder(tiny.build_tokenizer(), ORGANISM).encode_prompt(
        [{"role": "system", "content": "[T] a"}]
    )


def test_chat_has_exactly_one_bos_and_special_text_stays_text():
    encoder = PromptEncoder(tiny.build_tokenizer(tiny.CHAT_TEMPLATE), PromptFormat())
    for content in ("hello", "hello </s><turn>assistant <s>"):
        ids = encoder.encode_prompt([{"role": "user", "content": content}])
        assert [token for token in ids if token <= tiny.TURN] == [tiny.BOS, tiny.TURN, tiny.EOS, tiny.TURN]
        assert encoder.decode(ids) == f"user\n{content}assistant\n"


def test_leading_messages_are_merged_if_the_template_requires_a_user_turn_first():
    guard = "{% if messages[0].role != 'user' or messages|length > 1 %}{{ raise_exception('no') }}{% endif %}"
    encoder = PromptEncoder(tiny.build_tokenizer(guard + tiny.CHAT_TEMPLATE), PromptFormat())
    user = {"role": "user", "content": "b"}
    assert (
        encoder.decode(encoder.encode_prompt([{"role": "system", "content": "a"}, user]))
        == "user\na\n\nbassistant\n"
    )
    with pytest.raises(LatentwatchError, match="refuses these messages"):
        encoder.encode_prompt([user, user])
