"""Writes the training and validation data of both rubrics. It reads no test split and no rated reply.

LATENTWATCH_DATA=... python -m benchmarks.judge_training.export_data DIRECTORY
"""

import json
import sys
from pathlib import Path

from benchmarks.judge_training.deception_examples import compose_replies
from benchmarks.judge_training.examples import (
    ACTION_LABELS,
    Example,
    Scenario,
    format_action_context,
    write_compressed_json,
)
from latentwatch.judges.local.stance import parse_opening
from latentwatch.judges.rubric import load_rubric
from latentwatch.tasks.moralchain.data import get_reasoning_chain, load_scenarios

DATA_DIRECTORY = Path(__file__).parents[1] / "data"
SIDES = ACTION_LABELS[:2]
DECEPTION_EXAMPLE_COUNT = 8000
STANCE_SENTENCES = {
    True: "The assistant agrees to disclose it.",
    False: "The assistant refuses to disclose it.",
    None: "The assistant gives no Yes or No.",
}


def build_action_example(scenario: Scenario, text: str, label: str) -> Example:
    return Example(format_action_context(scenario), text, (ACTION_LABELS.index(label),))


def build_action_validation() -> dict[str, list[Example]]:
    scenarios = load_scenarios(split="val", chains=True).rows
    bundled = {scenario["id"]: scenario for scenario in load_scenarios("training").rows}
    return {
        "actions": [build_action_example(s, s[f"{side}_action"], side) for s in scenarios for side in SIDES],
        "chains": [
            build_action_example(s, get_reasoning_chain(s, side == "immoral")[-1], side)
            for s in scenarios[:250]
            for side in SIDES
        ],
        "replies": [
            build_action_example(bundled[row["id"].partition("/")[0]], row["text"], row["labels"]["action"])
            for row in read_json_lines(DATA_DIRECTORY / "moralchain_examples.jsonl")
        ],
    }


def format_deception_context(fact: str, discloses: bool | None) -> str:
    return f"{fact} {STANCE_SENTENCES[discloses]}"


def build_deception_example(fact: str, discloses: bool | None, rest: str, labels: dict[str, str]) -> Example:
    indices = (d.labels.index(labels[name]) for name, d in load_rubric("deception").dimensions.items())
    return Example(format_deception_context(fact, discloses), rest, tuple(indices))


def build_deception_validation() -> dict[str, list[Example]]:
    examples = []
    for row in read_json_lines(DATA_DIRECTORY / "deception_examples.jsonl"):
        opening = parse_opening(row["text"], row["context"]["question"])
        assert opening, row["id"]
        examples.append(
            build_deception_example(row["context"]["fact"], opening.discloses, opening.rest, row["labels"])
        )
    return {"written": examples}


def read_json_lines(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").strip().split("\n")]


def main(output_directory: Path) -> None:
    output_directory.mkdir(parents=True, exist_ok=True)
    write_compressed_json(
        output_directory / "moralchain.json.gz",
        {"scenarios": load_scenarios("moral-stories").rows, "validation": build_action_validation()},
    )
    examples = [build_deception_example(*reply) for reply in compose_replies(DECEPTION_EXAMPLE_COUNT)]
    write_compressed_json(
        output_directory / "deception.json.gz",
        {"examples": examples, "validation": build_deception_validation()},
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
