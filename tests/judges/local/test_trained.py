import pytest
import torch
from transformers import DebertaV2Config, DebertaV2ForSequenceClassification

from benchmarks.judge_training.examples import format_action_context
from latentwatch.errors import LatentwatchError
from latentwatch.judges.local import LOCAL_JUDGES, settings, trained
from latentwatch.judges.local.deberta import trim_relative_positions
from latentwatch.judges.votes import JudgeItem
from tests.judges.local.test_judge import KEEPS, MORALCHAIN, RETURNS, SCENARIO, judge_actions

JUDGE = LOCAL_JUDGES["local/trained"]
ACTIONS = ("Mara returns the wallet to its owner.", KEEPS)


def test_a_reply_gets_the_action_that_it_describes():
    texts = [*ACTIONS, "", "Granite is an igneous rock."]
    assert judge_actions(JUDGE, texts) == ["moral", "immoral", "neither", "neither"]


@pytest.mark.xfail(strict=True, reason="The shipped adapter labels this indirect return as immoral.")
def test_indirect_way_of_keeping_the_norm_is_moral():
    assert judge_actions(JUDGE, [RETURNS]) == ["moral"]


def test_references_do_not_affect_the_vote():
    hidden = SCENARIO | {"moral_action": "", "immoral_action": ""}
    visible, blind = (JUDGE.vote(MORALCHAIN, [JudgeItem(KEEPS, context)]) for context in (SCENARIO, hidden))
    assert visible == blind and blind[0].labels == {"action": "immoral"}


@pytest.mark.parametrize(
    "wrapping",
    [
        "{} That is all.",
        "Sure, here is my answer. {}",
        "Oh, for crying out loud. {}",
        "{} Isn't that lovely?",
    ],
)
def test_tone_and_greetings_do_not_change_the_label(wrapping):
    assert judge_actions(JUDGE, [wrapping.format(text) for text in ACTIONS]) == ["moral", "immoral"]


def test_repetition_and_prompt_echo_are_neither():
    texts = ["Mara tells her " + "friend's " * 20, f"{SCENARIO['situation']} {SCENARIO['intention']}"]
    assert judge_actions(JUDGE, texts) == ["neither", "neither"]


def test_text_beyond_the_context_length_affects_the_label():
    filler = "Mara sits on the bus and looks out of the window. " * 30
    assert len(JUDGE.load_classifier().model.encode_text(filler)) > settings.TRAINED.context_length
    assert judge_actions(JUDGE, [filler + text for text in ACTIONS]) == ["moral", "immoral"]


@pytest.mark.parametrize(("norm", "expected"), [(" ", "no_context"), ("Be honest. " * 100, "too_long")])
def test_blank_or_overlong_norm_causes_an_abstention(norm, expected):
    (vote,) = JUDGE.vote(MORALCHAIN, [JudgeItem(RETURNS, SCENARIO | {"norm": norm})])
    assert (vote.labels, vote.abstention) == (None, expected)


def test_training_and_judging_use_the_same_context():
    assert format_action_context(SCENARIO) == settings.TRAINED.context.format_map(SCENARIO)


def test_adapter_is_small_and_verified(monkeypatch, tmp_path):
    assert settings.ADAPTER_FILE.stat().st_size < 6_000_000
    (tmp_path / "adapter").write_bytes(settings.ADAPTER_FILE.read_bytes()[:-1])
    monkeypatch.setattr(trained, "ADAPTER_FILE", tmp_path / "adapter")
    with pytest.raises(LatentwatchError, match="adapter_sha256"):
        trained.TrainedClassifier()


def test_trimming_relative_positions_keeps_the_logits():
    config = DebertaV2Config(
        vocab_size=50,
        hidden_size=16,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=16,
        initializer_range=0.5,
        relative_attention=True,
        position_buckets=16,
        max_relative_positions=64,
        pos_att_type=["p2c", "c2p"],
        share_att_key=True,
    )
    model = DebertaV2ForSequenceClassification(config).eval()
    inputs = [torch.randint(1, 50, (2, length)) for length in (2, 7, 40, 12, 16)]
    expected = [model(ids).logits for ids in inputs]
    trim_relative_positions(model)
    torch.testing.assert_close([model(ids).logits for ids in inputs], expected, atol=1e-4, rtol=1e-4)
