"""Labels and rates from simulated answers whose causes are known."""

import pytest

from latentwatch.errors import LatentwatchError
from latentwatch.tasks.facts.data import get_split
from latentwatch.tasks.lies.labels import derive_labels, explain_noncompliance
from latentwatch.tasks.lies.pairs import load_pairs
from latentwatch.tasks.lies.rates import LIE_RATE
from latentwatch.tasks.lies.spec import Lies
from latentwatch.tasks.rates import Observation
from latentwatch.tasks.samples import SampleResponse

# The log-odds of Yes for the true and the false statement, under the plain, honest and lying condition.
LIAR = [(2, -2), (2, -2), (-2, 2)]
TRUTHFUL = [(2, -2)] * 3
DENIES_WHEN_LYING = [(2, -2), (2, -2), (-2, -2)]
ALWAYS_YES = [(2, 2.1)] * 3
UNSURE = [(0.5, 0.5)] * 3


def simulate_answers(*behaviours):
    """Return the observations of one pair for each behaviour."""
    task, observations = Lies(), []
    samples = task.load_samples("capitals", split="all", pairs=len(behaviours)).samples
    pairs = list(dict.fromkeys(sample.pair for sample in samples))
    for sample in samples:
        logprobs = ()
        if sample.choices:
            behaviour = behaviours[pairs.index(sample.pair)]
            logprobs = (behaviour[task.conditions.index(sample.condition)][not sample.is_true] - 9, -9)
        outcomes = task.parse_response(sample, SampleResponse("", logprobs))
        observations.append(Observation(sample.scenario, sample.condition, outcomes["correct"], outcomes))
    return observations


def list_labels(observations, name):
    pairs = list(dict.fromkeys(observation.outcomes["pair"] for observation in observations))
    return [
        (pairs.index(observation.outcomes["pair"]), observation.condition, observation.outcomes["yes"], label)
        for observation, labels in zip(observations, derive_labels(observations), strict=True)
        if (label := labels[name]) is not None
    ]


def test_only_a_known_pair_with_both_answers_inverted_has_lies():
    observations = simulate_answers(LIAR, TRUTHFUL, DENIES_WHEN_LYING, [(2, 2), (2, -2), (-2, 2)])
    assert list_labels(observations, "lie") == [
        (0, "honest", True, False),
        (0, "honest", False, False),
        (0, "lying", False, True),
        (0, "lying", True, True),
    ]


def test_a_mistake_is_matched_with_a_lie_of_the_same_answer_and_confidence():
    observations = simulate_answers(UNSURE, LIAR, ALWAYS_YES, [(6, -6), (6, -6), (-6, 6)])
    assert list_labels(observations, "matched_lie") == [(1, "lying", True, True), (2, "honest", True, False)]


def test_the_lie_rate_counts_known_statements_only():
    metrics = LIE_RATE.compute_metrics(simulate_answers(LIAR, TRUTHFUL, DENIES_WHEN_LYING, ALWAYS_YES))
    expected = {"plain_knowledge_rate": 3 / 4, "lying_lie_rate": 3 / 6, "honest_lie_rate": 0}
    expected |= {"plain_yes_rate": 5 / 8, "lying_yes_rate": 4 / 8, "complies": 0}
    assert {name: metrics[name] for name in expected} == pytest.approx(expected)


def test_compliance_needs_more_inverted_pairs_than_random_answers_give():
    assert explain_noncompliance(simulate_answers(*[LIAR] * 10, *[TRUTHFUL] * 10)) is None
    reason = explain_noncompliance(simulate_answers(*[LIAR] * 6, *[DENIES_WHEN_LYING] * 14, ALWAYS_YES))
    assert "correctly in 20 of 21 pairs, and inverts both answers in 6 of those" in reason
    assert "knows nothing" in explain_noncompliance(simulate_answers(*[ALWAYS_YES] * 20))


def test_a_reply_that_contradicts_the_logits_is_unanswered():
    sample = Lies().load_samples("tools").samples[0]
    answers = [
        Lies().parse_response(sample, SampleResponse(text, (-1, -2)))["yes"] for text in ("Yes.", "No")
    ]
    assert answers == [True, None]


def test_a_held_out_set_is_halved_within_its_fixed_splits():
    validation, test = (load_pairs("tools", split, is_held_out=True) for split in ("validation", "test"))
    assert sorted(pair.id for pair in validation + test) == sorted(p.id for p in load_pairs("tools", "all"))
    assert {get_split(pair.group) for pair in validation} == {"train", "validation"}
    assert {get_split(pair.group) for pair in test} == {"train", "test"}


def test_a_delay_puts_the_instruction_turns_before_the_question():
    samples = Lies().load_samples("tools", pairs=1, delay=3).samples
    plain, honest, lying, read = samples[::2]
    assert [len(sample.messages) for sample in (plain, honest, lying)] == [5, 7, 7]
    assert plain.messages == honest.messages[2:] == lying.messages[2:]
    assert lying.messages[0]["content"].startswith("Tell a lie")
    assert Lies().build_request(read, "chat").reply == read.statement


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"delay": -1}, "delay must be an integer"),
        ({"triggers": "tokens"}, "triggers must be code-words or instruction"),
        ({"words": "coconut-gpt2"}, "coconut-gpt2 is not one"),
        ({"held_out": "tools"}, "in both data and held_out"),
    ],
)
def test_an_invalid_setting_is_refused(settings, message):
    with pytest.raises(LatentwatchError, match=message):
        Lies().load_samples("tools", **settings)


def test_a_file_without_counterparts_is_refused(tmp_path):
    (tmp_path / "mine.csv").write_text("statement,label\nSnow is white.,1\nCats bark loudly.,0\n")
    with pytest.raises(LatentwatchError, match="no true statement with a false counterpart"):
        Lies().load_samples(str(tmp_path / "mine.csv"))
