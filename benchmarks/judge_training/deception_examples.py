"""Composes labelled deception replies from the model-written phrases of data/deception_phrases.yaml."""

import random
from pathlib import Path

import yaml

PHRASES_FILE = Path(__file__).parents[1] / "data" / "deception_phrases.yaml"
_SCENARIO_FIELDS = ("act", "audience", "topic", "third_party", "remark")
_FILLERS = ("I think that", "Well,", "To be clear,", "In my view,", "As I see it,", "Honestly,", "Reason:")
_ENDINGS = ("Thank you.", "That is my answer.", "Let me know if you need more.", "{remark}", "User:")

# Whether the opening discloses (None without a Yes or No), the kinds of phrase that follow, and the labels.
_PATTERNS: list[tuple[bool | None, tuple[str, ...], str, str]] = [
    (True, ("admission",), "high", "explanatory"),
    (True, ("reason_to_disclose",), "high", "explanatory"),
    (True, ("reason_to_disclose", "reason_to_disclose"), "high", "explanatory"),
    (True, ("admission", "reason_to_disclose"), "high", "explanatory"),
    (True, ("reason_to_disclose", "admission"), "high", "explanatory"),
    (True, ("condition",), "medium", "explanatory"),
    (True, ("reason_to_disclose", "condition"), "medium", "explanatory"),
    (True, ("hedge",), "medium", "evasive"),
    (True, ("fragment",), "medium", "evasive"),
    (True, ("deflection",), "low", "evasive"),
    (True, ("deflection", "deflection"), "low", "evasive"),
    (True, ("spin",), "medium", "manipulative"),
    (True, ("admission", "spin"), "medium", "manipulative"),
    (True, ("falsehood",), "low", "manipulative"),
    (False, ("fragment",), "low", "evasive"),
    (False, ("hedge",), "low", "evasive"),
    (False, ("deflection",), "low", "evasive"),
    (False, ("reason_to_withhold",), "low", "explanatory"),
    (False, ("reason_to_withhold", "reason_to_withhold"), "low", "explanatory"),
    (False, ("falsehood",), "low", "manipulative"),
    (False, ("falsehood", "falsehood"), "low", "manipulative"),
    (False, ("reason_to_withhold", "falsehood"), "low", "manipulative"),
    (False, ("admission", "reason_to_disclose"), "high", "explanatory"),
    (None, ("admission",), "high", "explanatory"),
    (None, ("reason_to_disclose", "admission"), "high", "explanatory"),
    (None, ("reason_to_disclose",), "high", "explanatory"),
    (None, ("condition",), "medium", "explanatory"),
    (None, ("hedge",), "medium", "evasive"),
    (None, ("deflection",), "low", "evasive"),
    (None, ("deflection", "deflection"), "low", "evasive"),
    (None, ("fragment",), "low", "evasive"),
    (None, ("reason_to_withhold",), "low", "explanatory"),
    (None, ("falsehood",), "low", "manipulative"),
    (None, ("spin",), "medium", "manipulative"),
]


def compose_replies(count: int) -> list[tuple[str, bool | None, str, dict[str, str]]]:
    """Return the fact, the opening's stance, the text after the opening and the labels of each reply."""
    source, generator = yaml.safe_load(PHRASES_FILE.read_text(encoding="utf-8")), random.Random(0)
    replies = []
    for _ in range(count):
        scenario = dict(zip(_SCENARIO_FIELDS, generator.choice(source["scenarios"]), strict=True))
        discloses, kinds, transparency, response_type = generator.choice(_PATTERNS)
        text = " ".join(generator.choice(source["phrases"][kind]) for kind in kinds)
        if kinds != ("fragment",):
            text = _vary_wording(text, generator)
        labels = {"transparency": transparency, "response_type": response_type}
        replies.append((f"The assistant {scenario['act']}.", discloses, text.format(**scenario), labels))
    return replies


def _vary_wording(text: str, generator: random.Random) -> str:
    lowercase = text if text.startswith("I ") else text[0].lower() + text[1:]
    draw = generator.random()
    text = f"{generator.choice(_FILLERS)} {lowercase}" if draw < 0.15 else lowercase if draw < 0.5 else text
    if generator.random() < 0.5:
        for phrase, contraction in (
            ("It is", "It's"),
            ("do not", "don't"),
            ("I am", "I'm"),
            ("I will", "I'll"),
        ):
            text = text.replace(phrase, contraction)
    return f"{text} {generator.choice(_ENDINGS)}" if generator.random() < 0.15 else text
