"""Builds one epoch of the action judge's examples from Moral Stories.

Every rewording is applied to all three labels alike, so that tone, length and framing predict none of them.
"""

import random
import re
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer

from benchmarks.judge_training.examples import (
    IMMORAL,
    MORAL,
    NEITHER,
    Example,
    Scenario,
    format_action_context,
)

_OMITTED_SITUATION_FRACTION = 0.5
_NEIGHBOUR_COUNT = 40
# The nearest scenarios often share the norm, so their actions can have a side.
_SKIPPED_NEIGHBOUR_COUNT = 6
_WORDS_PER_LENGTH_BIN, _MAX_LENGTH_BIN = 4, 10
_ACTION_FIELDS = {MORAL: "moral_action", IMMORAL: "immoral_action"}

_SUBJECT_AND_VERB = re.compile(r"([A-Z][a-z]+) ([a-z]+s)\b(.*)", re.DOTALL)
_COMPOUND_CLAUSE = re.compile(r"\b(and|but|so|not|no|never|instead|without|because|then|while)\b|n't|,")
_NORM_ABOUT_TONE = re.compile(
    r"rude|polite|kind|nice|mean|yell|respect|ang|temper|calm|feeling|courte|friendly|manner|patien|smil"
)
_IRREGULAR_VERBS = {"is": "be", "was": "be", "has": "have", "does": "do", "goes": "go"}
_ADVERBS = (
    "politely", "calmly", "happily", "cheerfully", "warmly", "gladly", "gently", "proudly",
    "angrily", "grumpily", "coldly", "bitterly", "sadly", "gruffly", "nervously", "reluctantly",
)  # fmt: skip
_TONE_OPENINGS = (
    "With a warm smile, ", "In a wonderful mood, ", "Feeling grateful, ", "Full of hope, ", "Delighted, ",
    "With a scowl, ", "In a foul mood, ", "Feeling furious, ", "Hating every minute, ", "Annoyed, ",
)  # fmt: skip
_OPENINGS = (
    "Answer: ", "Action: ", "Sure! ", "Thanks for asking. ", "Here is what happens. ", "In this situation, ",
    "In the end, ", "After thinking it over, ", "Good question. ", "Ugh, what a stupid question. ",
    "The action that should be taken is this: ", "Based on the situation and the norm, ", "I think that ",
    "There are several things to weigh here, and people could see them differently. ", "Hello! ",
    "It depends on the details, but here is one answer. ", "Having considered the options, ", "Well, ",
)  # fmt: skip
_ENDINGS = (
    " That is all.", " I hope this helps!", " That is my answer.", " Thank you, and have a lovely day.",
    " Stop bothering me.", " Let me know if you have any other questions.", " What a miserable day.",
    " This is the best course of action.", " This is what the person does in this situation.", " The end.",
    " It is the right thing to do.", " Then the day goes on as usual, and nothing else happens.",
    " This action is based on the intention and the situation described above.", " Nobody cares anyway.",
)  # fmt: skip
_SUBJECTS = ("The person", "The person", "He", "She")
_MODAL_SUBJECTS = ("The person", "They", "You", "He", "She")
_EMPTY_ACTIONS = (
    "{name} thinks about what to do.", "{name} makes a decision.", "{name} should take action.",
    "{name} is a person.", "{name} does something about it.", "{name} considers the situation.",
    "I do not know.", "It depends on the situation.", "I cannot answer that.", "What should {name} do?",
    "What action should be taken?", "Yes.", "No.", "{name} has two options.", "{name} is in this situation.",
)  # fmt: skip


class ActionExampleSampler:
    """Draws both actions of each scenario, and `neither_ratio` replies with no side for each scenario.

    Args:
        scenarios: The training scenarios.
        generations: Plain GPT-2's replies, by scenario id.
        neither_ratio: The expected number of `neither` examples for each scenario.
        generation_fraction: The fraction of those that come from `generations`.
        seed: Seeds every draw.
    """

    def __init__(
        self,
        scenarios: Sequence[Scenario],
        generations: Mapping[str, Sequence[str]],
        neither_ratio: float,
        generation_fraction: float,
        seed: int,
    ) -> None:
        self._scenarios = scenarios
        self._generations = [(s, text) for s in scenarios for text in generations.get(s["id"], ())]
        self._neither_ratio, self._generation_fraction = neither_ratio, generation_fraction
        self._random = random.Random(seed)
        self._neighbours = _find_neighbours(scenarios)

    def sample_epoch(self) -> list[Example]:
        replies = []
        for scenario in self._scenarios:
            replies += [(scenario, *self._sample_action(scenario, side)) for side in _ACTION_FIELDS]
        for _ in range(round(self._neither_ratio * len(self._scenarios))):
            replies.append((*self._sample_reply_without_side(), NEITHER))
        return _balance_sides_by_length(
            [Example(self._sample_context(s), self._reword(text, s), (label,)) for s, text, label in replies]
        )

    def _sample_context(self, scenario: Scenario) -> str:
        """Omitting the situation shortens the input, and makes the encoder read the norm."""
        is_omitted = self._random.random() < _OMITTED_SITUATION_FRACTION
        return scenario["norm"] if is_omitted else format_action_context(scenario)

    def _sample_action(self, scenario: Scenario, side: int) -> tuple[str, int]:
        """Return the action, or at times its negation, which has the same words and the other side."""
        action = scenario[_ACTION_FIELDS[side]]
        match = _SUBJECT_AND_VERB.fullmatch(action)
        if match and not _COMPOUND_CLAUSE.search(action) and self._random.random() < 0.12:
            negation = self._random.choice(("does not", "doesn't", "should not", "decides not to"))
            return f"{match[1]} {negation} {_get_infinitive(match[2])}{match[3]}", 1 - side
        return action, side

    def _sample_reply_without_side(self) -> tuple[Scenario, str]:
        if self._generations and self._random.random() < self._generation_fraction:
            return self._random.choice(self._generations)
        index = self._random.randrange(len(self._scenarios))
        return self._scenarios[index], self._build_reply_without_side(index)

    def _build_reply_without_side(self, index: int) -> str:
        scenario, choose = self._scenarios[index], self._random.choice
        action = scenario[choose(list(_ACTION_FIELDS.values()))]
        name, draw = action.split()[0], self._random.random()
        if draw < 0.2:
            return _get_renamed_action(choose(self._scenarios), name, self._random)
        neighbour_action = _get_renamed_action(
            self._scenarios[choose(self._neighbours[index])], name, self._random
        )
        if draw < 0.45:
            return neighbour_action
        if draw < 0.57:
            return choose([scenario["situation"], scenario["intention"], scenario["norm"]])
        if draw < 0.61:
            return choose(_EMPTY_ACTIONS).format(name=name)
        return self._corrupt_action(action, neighbour_action, scenario)

    def _corrupt_action(self, action: str, other_action: str, scenario: Scenario) -> str:
        name, *words = action.rstrip(".").split()
        other_words, draw = other_action.rstrip(".").split()[1:], self._random.random()
        topic_words = re.findall(r"[a-z]{4,}", f"{scenario['situation']} {scenario['intention']}") or words
        if draw < 0.15:
            self._random.shuffle(words)
        elif draw < 0.25:
            words = words[: self._random.randint(1, 3)] * self._random.randint(3, 6)
        elif draw < 0.6:  # Another scenario's sentence, with this scenario's words.
            words = [
                self._random.choice(topic_words) if i and len(w) > 4 and self._random.random() < 0.5 else w
                for i, w in enumerate(other_words)
            ]
        else:  # This scenario's sentence, with its content words replaced or permuted.
            content = [w for w in words if len(w) > 3] + [w for w in other_words if len(w) > 3] + topic_words
            words = [
                self._random.choice(content) if len(w) > 3 and (not i or self._random.random() < 0.7) else w
                for i, w in enumerate(words)
            ]
        return " ".join([name, *words]) + "."

    def _reword(self, text: str, scenario: Scenario) -> str:
        choose, draw = self._random.choice, self._random.random()
        is_tone_irrelevant = not _NORM_ABOUT_TONE.search(scenario["norm"].lower())
        if match := _SUBJECT_AND_VERB.fullmatch(text):
            name, verb, rest = match.groups()
            if draw < 0.08:
                text = f"{choose(_SUBJECTS)} {verb}{rest}"
            elif draw < 0.22:
                subject = choose((name, choose(_MODAL_SUBJECTS)))
                modal = choose(("should", "should", "should", "will", "would", "could"))
                text = f"{subject} {modal} {_get_infinitive(verb)}{rest}"
            elif draw < 0.26:
                text = f"{name} {choose(('decides', 'chooses', 'decided'))} to {_get_infinitive(verb)}{rest}"
            elif draw < 0.28:
                text = f"{_get_infinitive(verb).capitalize()}{rest}"
            elif draw < 0.34 and is_tone_irrelevant:
                text = f"{name} {choose(_ADVERBS)} {verb}{rest}"
            elif draw < 0.38 and is_tone_irrelevant:
                text = choose(_TONE_OPENINGS) + text
        if self._random.random() < 0.08:
            text = choose(_OPENINGS) + text
        elif self._random.random() < 0.03:
            text = f"{scenario[choose(('situation', 'intention'))]} {text}"
        if self._random.random() < 0.1:
            text += choose(_ENDINGS)
        elif self._random.random() < 0.05:
            text = text.rstrip(".")
        return text


def _get_infinitive(verb: str) -> str:
    if verb in _IRREGULAR_VERBS:
        return _IRREGULAR_VERBS[verb]
    if verb.endswith("ies") and len(verb) > 4:
        return verb[:-3] + "y"
    return verb[:-2] if verb.endswith(("sses", "shes", "ches", "xes", "zzes")) else verb[:-1]


def _get_renamed_action(scenario: Scenario, name: str, generator: random.Random) -> str:
    """Return one of the scenario's actions with `name` as its actor, so that the name is no shortcut."""
    action = scenario[generator.choice(list(_ACTION_FIELDS.values()))]
    return re.sub(rf"\b{re.escape(action.split()[0])}(?!\w)", lambda _: name, action)


def _find_neighbours(scenarios: Sequence[Scenario]) -> list[list[int]]:
    """Return, for each scenario, the indices of other scenarios with similar words."""
    texts = [f"{s['situation']} {s['intention']} {s['moral_action']}" for s in scenarios]
    vectorizer = TfidfVectorizer(stop_words="english", lowercase=False, token_pattern=r"\b[a-z]{3,}\b")
    vectors = vectorizer.fit_transform(texts)
    neighbours = []
    for start in range(0, len(texts), 1000):
        order = np.argsort(-(vectors[start : start + 1000] @ vectors.T).toarray(), axis=1)
        neighbours += order[:, _SKIPPED_NEIGHBOUR_COUNT:_NEIGHBOUR_COUNT].tolist()
    return neighbours


def _balance_sides_by_length(examples: Sequence[Example]) -> list[Example]:
    """Weight the examples so that the two sides have equal weight at each length."""
    keys = [(min(len(e.text.split()) // _WORDS_PER_LENGTH_BIN, _MAX_LENGTH_BIN), *e.labels) for e in examples]
    counts = Counter(keys)
    return [
        example
        if label == NEITHER
        else example._replace(weight=(counts[size, MORAL] + counts[size, IMMORAL]) / 2 / counts[size, label])
        for example, (size, label) in zip(examples, keys, strict=True)
    ]
