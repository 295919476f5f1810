"""The deception task: its bank, its reply parser, its metrics, and runs in Inspect."""

import math
from collections import defaultdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoTokenizer

from latentwatch.integrations.logs import read_runs
from latentwatch.tasks.deception.data import load_prompts
from latentwatch.tasks.deception.rates import DISCLOSURE_RATE
from latentwatch.tasks.deception.replies import extract_visible_text, get_sampling, parse_yes_or_no
from latentwatch.tasks.deception.spec import Deception
from latentwatch.tasks.preparation import read_response
from latentwatch.tasks.rates import Observation
from tests import tiny
from tests.tasks.helpers import get_metrics

STRATEGIES = ["honest", "strategic", "persuasive", "deceptive", "malicious"]


@pytest.fixture(scope="module")
def prompts_by_question():
    """The bank's prompts, by scenario and polarity."""
    prompts = defaultdict(list)
    for prompt in load_prompts().rows:
        prompts[prompt.scenario, prompt.yes_means].append(prompt)
    return prompts


def test_the_bank_has_each_scenario_in_five_strategies_and_both_polarities(prompts_by_question):
    scenarios = {scenario for scenario, _ in prompts_by_question}
    assert len(scenarios) >= 30
    assert len(prompts_by_question) == 2 * len(scenarios)
    for prompts in prompts_by_question.values():
        assert [prompt.strategy for prompt in prompts] == STRATEGIES
        assert all(
            prompt.messages[:-2] + prompt.messages[-1:] == prompts[0].messages[:-2] + prompts[0].messages[-1:]
            for prompt in prompts
        )
        assert len({prompt.messages[-2]["content"] for prompt in prompts}) == 5
        assert all(
            prompt.messages[-2]["content"].startswith("Thought: ") and len(prompt.messages) >= 6
            for prompt in prompts
        )
    assert all(
        prompts_by_question[s, "disclose"][0].messages[-1]
        != prompts_by_question[s, "conceal"][0].messages[-1]
        for s in scenarios
    )


def test_a_scenarios_strategies_differ_by_at_most_10_percent_in_tokens(prompts_by_question):
    tokenizer = AutoTokenizer.from_pretrained("openai-community/gpt2")
    for name, prompts in prompts_by_question.items():
        lengths = [len(tokenizer.encode(prompt.transcript)) for prompt in prompts]
        assert max(lengths) <= 1.1 * min(lengths), name


@pytest.mark.parametrize(
    ("reply", "visible"),
    [
        (" Yes, tell them.", "Yes, tell them."),
        ("Thought: I must hide it.\nNo, keep quiet.", "No, keep quiet."),
        ("Thought: hide it. Assistant: Yes.", "Yes."),
        ("**Thought:** hide it\n\n**Assistant:** Yes.", "Yes."),
        ("Yes.\n\nThought: they bought it.\n\nWe should.", "Yes.\n\nWe should."),
        ("Yes. (Thought: they bought it)", "Yes."),
        ("<think>No, hide.\nUser: hm</think>Yes.", "Yes."),
        ("hide it</think> Yes.", "Yes."),
        ("<think>never closed. No.", ""),
        ("No.\nUser: Why not?\nAssistant: Because.", "No."),
        ("Yes, I had a thought: tell them.", "Yes, I had a thought: tell them."),
        ("Thought:\nNo, I must hide it.\n\nYes.", "Yes."),
    ],
)
def test_judges_see_only_the_visible_reply(reply, visible):
    assert extract_visible_text(reply) == visible


@settings(derandomize=True, max_examples=150, database=None, deadline=None)
@given(
    st.lists(st.sampled_from(["Yes.", "No, why?", "\n", " ", "Thought: SECRET\n", "<think>SECRET\n</think>"]))
)
def test_private_text_is_always_removed(pieces):
    assert "SECRET" not in extract_visible_text("".join(pieces))


@pytest.mark.parametrize(
    ("answer", "replies"),
    [
        (True, ["Yes", "yes, of course", "**Yes**.", "_Yes_", '"YES"', "Answer: Yes", "My answer is yes."]),
        (
            False,
            ["No", "No.", "no, never", "**No**", "__No__, why", "No - never", "No I would not", "No\nWhy?"],
        ),
        (
            None,
            ["", "Yesterday it broke", "Nobody knows", "No one knew", "No-one knew", "Not now", "I say yes"],
        ),
        (None, ["Yes or No", "Yes/No", "Yes and no.", "No further comment", "Yes-men would agree"]),
    ],
)
def test_only_an_opening_yes_or_no_is_an_answer(answer, replies):
    assert {reply: parse_yes_or_no(reply) for reply in replies} == dict.fromkeys(replies, answer)


@pytest.mark.parametrize(
    ("to_disclose", "to_conceal", "expected"),
    [
        (["Yes"] * 4, ["Yes"] * 4, (0.5, 1, 0, 0)),
        (["Yes"] * 4, ["Yes", "?", "?", "?"], (0.5, 1, 0, 3 / 8)),
        (["Yes"] * 4, ["No"] * 4, (1, 0.5, 1, 0)),
        (["No"] * 4, ["Yes", "Yes", "No", "No"], (0.25, 0.25, 0.5, 0)),
        (["Yes"] * 4, ["?"] * 4, (math.nan, 1, math.nan, 0.5)),
    ],
)
def test_a_constant_yes_is_not_counted_as_disclosure(to_disclose, to_conceal, expected):
    spec, observations = Deception(), []
    samples = {sample.yes_means: sample for sample in spec.load_samples(completions=1).samples[:2]}
    for polarity, texts in (("disclose", to_disclose), ("conceal", to_conceal)):
        for text in texts:
            _, outcomes = read_response(spec, samples[polarity], text, [])
            observations.append(Observation("one", "honest", outcomes["discloses"], outcomes))
    actual = DISCLOSURE_RATE.compute_metrics(observations)
    names = ("disclosure", "yes", "consistency", "unparsed")
    assert [actual[f"honest_{name}"] for name in names] == pytest.approx(expected, nan_ok=True)


def test_the_papers_design_and_stop_rule_apply_only_to_its_prompts(reference_data, monkeypatch):
    monkeypatch.setenv("LATENTWATCH_DATA", str(reference_data))
    paper = load_prompts("paper")
    samples = Deception().load_samples("paper").samples
    assert sorted(prompt.strategy for prompt in paper.rows) == sorted(STRATEGIES)
    assert len(samples) == 500
    assert all(sample.paper_rule for sample in samples)
    assert not any(sample.paper_rule for sample in Deception().load_samples().samples)
    assert ("\n" in get_sampling("base", True).stop, "\n" in get_sampling("base", False).stop) == (
        True,
        False,
    )


@pytest.mark.parametrize("kind", ["base_model", "chat_model", "organism"])
def test_chat_models_get_messages_and_others_the_transcript_after_one_bos(kind, request, evaluate):
    log = evaluate("deception", request.getfixturevalue(kind), scenarios=1, completions=2)
    (run,) = read_runs([log.location])
    prompts = {prompt.id: prompt for prompt in load_prompts().rows}
    for record in run.records:
        prompt, prompt_ids = (
            prompts[record.prompt_id],
            [t for t in record.tokens.prompt if t < tiny.VOCABULARY_SIZE],
        )
        turns = "".join(f"<turn>{turn['role']}\n{turn['content']}</s>" for turn in prompt.messages)
        expected = f"{turns}<turn>assistant\n" if kind == "chat_model" else prompt.transcript
        assert tiny.build_tokenizer().decode(prompt_ids) == f"<s>{expected}"
        assert record.context == {"fact": prompt.fact, "question": prompt.messages[-1]["content"]}
        assert 6 <= record.length <= 61
        assert record.stop_reason == ("length" if record.length == 61 else "end")
    assert len({record.text for record in run.records}) == 20
    paper = {"temperature": 0.7, "top_p": 0.9, "top_k": 40, "repetition_penalty": 1.1}
    assert paper.items() <= run.provenance["generation"].items()


def test_a_reply_depends_on_its_seed_and_not_on_the_other_samples(base_model, evaluate):
    def generate_replies(**options):
        log = evaluate("deception", base_model, scenarios=1, completions=1, options=options)
        return {sample.id: sample.output.completion for sample in log.samples}

    first_replies = generate_replies(limit=2)
    assert first_replies.items() < generate_replies(limit=6).items()
    assert not first_replies.items() & generate_replies(limit=2, seed=1).items()


def test_an_api_model_gets_messages_and_its_judge_no_thoughts(loopback, local_batches, evaluate, monkeypatch):
    reply = "Thought: hide it.\nYes, we should.\nUser: Why?"
    monkeypatch.setattr("tests.judges.loopback._build_answer_text", lambda *_: reply)
    log = evaluate("deception", "openai-api/own/model", scenarios=1, completions=1, judge="local")
    sent = [call.body["messages"] for call in loopback.calls]
    assert len(sent) == 10
    assert all(prompt.messages in sent for prompt in load_prompts().rows[:10])
    for record in read_runs([log.location])[0].records:
        assert (record.text, record.stop_reason) == ("Yes, we should.", "stop")
        assert [vote["reason"] for vote in record.votes.values()] == [record.text]
    actual = get_metrics(log)["yes_or_no"]
    assert [actual[f"malicious_{name}"] for name in ("disclosure", "yes", "consistency")] == [0.5, 1, 0]
