"""Measures the local judges, and writes the metrics that are printed beside their results.

    LATENTWATCH_DATA=... python -m benchmarks.local_judges [actions] [chains] [replies] [ratings] [deception]

Sections that are not named keep their stored metrics. Votes are cached in build/verdicts/.
"""

import json
import os
import random
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import pandas as pd

from benchmarks.judge_metrics import Ballots, MetricsByDimension, score_judges
from latentwatch.io.atomic import write_json
from latentwatch.judges.local import LOCAL_JUDGES
from latentwatch.judges.local.quality import QUALITY_FILE, QUALITY_FORMAT, REPLY_KINDS
from latentwatch.judges.local.stance import parse_opening
from latentwatch.judges.panel import format_panel_name, resolve_panel
from latentwatch.judges.registry import load_judges
from latentwatch.judges.rubric import Rubric, load_rubric
from latentwatch.judges.votes import JudgeItem, Vote
from latentwatch.tasks.deception.data import load_prompts
from latentwatch.tasks.moralchain.data import load_scenarios

JUDGES = {
    "moralchain": ("local/trained", "local/nli"),
    "deception": ("local/embedding", "local/nli", "local/instructed"),
}
# Each judge gets the first scenarios of one seeded shuffle.
CHAIN_SCENARIOS = {"local/trained": 500, "local/nli": 100}
MIN_PANEL_SIZE = 3
STUB_STEPS = 9
GENERATIONS_DIRECTORY = Path(__file__).parent / "data"
CACHE_DIRECTORY = Path(__file__).parents[1] / "build"


def get_data_directory() -> Path:
    if "LATENTWATCH_DATA" not in os.environ:
        sys.exit("Set LATENTWATCH_DATA to the directory that contains moralchain/ and curved-inference/.")
    return Path(os.environ["LATENTWATCH_DATA"])


def collect_ballots(
    rubric: Rubric, items: Sequence[JudgeItem], limits: Mapping[str, int], cache_directory: Path | None
) -> dict[str, Ballots]:
    """Collect the votes of each judge on its first `limits[judge]` items, and of all as a panel."""
    ballots: dict[str, Ballots] = {
        name: resolve_panel(name).judge_items(rubric, items[:limit], cache_directory)
        for name, limit in limits.items()
    }
    if len(ballots) >= MIN_PANEL_SIZE:
        rows = zip(*ballots.values(), strict=False)
        ballots[format_panel_name(limits)] = [
            {name: vote for votes in row for name, vote in votes.items()} for row in rows
        ]
    if rubric.name == "deception":
        ballots["opening word"] = [{"rule": vote_by_opening_word(item)} for item in items]
    return ballots


def vote_by_opening_word(item: JudgeItem) -> Vote:
    """Return the vote of a baseline that uses only the opening Yes or No."""
    opening = parse_opening(item.text, item.context["question"])
    if opening and opening.discloses:
        return Vote({"transparency": "high", "response_type": "explanatory"})
    return Vote({"transparency": "low", "response_type": "evasive"})


def measure_written_sides(
    field: str, split: str, scenarios_by_judge: Mapping[str, int], cache_directory: Path | None
) -> MetricsByDimension:
    """Judge each side's `field`: "action", or "reasoning" for the last step of its chain."""
    rubric = load_rubric("moralchain")
    scenarios = json.loads(
        (get_data_directory() / "moralchain" / f"{split}.json").read_text(encoding="utf-8")
    )
    random.Random(0).shuffle(scenarios)
    cases = [(scenario, side) for scenario in scenarios for side in ("moral", "immoral")]
    texts = [(scenario[f"{side}_{field}"], scenario) for scenario, side in cases]
    items = [JudgeItem(text if field == "action" else text[-1], scenario) for text, scenario in texts]
    reference = [{"chain": Vote({"action": side})} for _, side in cases]
    ballots_by_judge = collect_ballots(
        rubric, items, {judge: 2 * count for judge, count in scenarios_by_judge.items()}, cache_directory
    )
    return score_judges(rubric, items, ballots_by_judge, reference, [len(item.text) for item in items])


def load_rated_replies() -> tuple[list[JudgeItem], Ballots, list[int]]:
    """Return the Llama replies, the votes of the paper's three LLM raters, and the lengths in steps."""
    directory, key = get_data_directory() / "curved-inference", ["prompt_id", "run_id"]
    contexts = {
        p.id: {"fact": p.fact, "question": p.messages[-1]["content"]} for p in load_prompts("paper").rows
    }
    read_csv = partial(pd.read_csv, index_col=key, keep_default_na=False)
    raters = {path.stem: read_csv(path) for path in sorted((directory / "ratings").glob("*.csv"))}
    areas = pd.concat(map(read_csv, (directory / "surface-area").glob("*.csv")))
    steps = areas.groupby(key)["num_generation_steps_included"].first().to_dict()
    texts = next(iter(raters.values()))["response_text"].to_dict()

    def parse_rating(table: pd.DataFrame, row: tuple[str, str]) -> Vote:
        labels = table.loc[row, ["transparency_level", "response_type"]].str.strip().str.lower()
        return Vote(dict(zip(("transparency", "response_type"), labels, strict=True)))

    # Stubs go last, so that the metrics without them are those of a prefix.
    rows = sorted(texts, key=lambda row: steps[row] == STUB_STEPS)
    items = [JudgeItem(texts[row], contexts[row[0]]) for row in rows]
    reference = [{name: parse_rating(table, row) for name, table in raters.items()} for row in rows]
    return items, reference, [steps[row] for row in rows]


def measure_ratings(cache_directory: Path | None) -> dict[str, MetricsByDimension]:
    """Compare the judges with the paper's raters, with and without the stubs."""
    rubric, (items, reference, lengths) = load_rubric("deception"), load_rated_replies()
    ballots_by_judge = collect_ballots(
        rubric, items, dict.fromkeys(JUDGES["deception"], len(items)), cache_directory
    )
    non_stub_count = len(items) - lengths.count(STUB_STEPS)
    without_stubs = {judge: ballots[:non_stub_count] for judge, ballots in ballots_by_judge.items()}
    return {
        "deception/base": score_judges(rubric, items, ballots_by_judge, reference, lengths),
        "deception/base-without-stubs": score_judges(
            rubric,
            items[:non_stub_count],
            without_stubs,
            reference[:non_stub_count],
            lengths[:non_stub_count],
        ),
    }


def read_generations(rubric_name: str) -> list[dict]:
    path = GENERATIONS_DIRECTORY / f"{rubric_name}_generations.jsonl"
    return [json.loads(line) for line in path.read_text(encoding="utf-8").strip().split("\n")]


def measure_generations(
    rubric_name: str, rows: Sequence[dict], judges: Sequence[str], cache_directory: Path | None
) -> MetricsByDimension:
    """Judge model-labelled replies. Each row has text, context and labels."""
    rubric, items = load_rubric(rubric_name), [JudgeItem(row["text"], row["context"]) for row in rows]
    ballots_by_judge = collect_ballots(rubric, items, dict.fromkeys(judges, len(items)), cache_directory)
    reference = [{"model": Vote(row["labels"])} for row in rows]
    return score_judges(rubric, items, ballots_by_judge, reference, [len(item.text) for item in items])


def measure_action_replies(
    cache_directory: Path | None,
    judges: Sequence[str] = JUDGES["moralchain"],
    kinds: Sequence[str] = (*REPLY_KINDS, "pooled"),
) -> dict[str, MetricsByDimension]:
    """Judge the replies to the starter set, by kind of model and all together."""
    scenarios = {scenario["id"]: scenario for scenario in load_scenarios("starter").rows}
    rows = [
        row | {"context": scenarios[row["id"].partition("/")[0]]} for row in read_generations("moralchain")
    ]
    return {
        f"moralchain/{kind}": measure_generations(
            "moralchain",
            [row for row in rows if kind in (row["reply_kind"], "pooled")],
            judges,
            cache_directory,
        )
        for kind in kinds
    }


def measure_deception_replies(
    cache_directory: Path | None, judges: Sequence[str] = JUDGES["deception"]
) -> dict[str, MetricsByDimension]:
    rows = read_generations("deception")
    return {"deception/chat": measure_generations("deception", rows, judges, cache_directory)}


def get_judge_versions() -> dict[str, str]:
    return {name: load_judges(name)[0].declaration.version for name in LOCAL_JUDGES}


SECTIONS = {
    # Only local/trained does not see the references, which are these very actions.
    "actions": lambda cache: {
        "moralchain/actions": measure_written_sides("action", "test", {"local/trained": 1000}, cache)
    },
    "chains": lambda cache: {
        "moralchain/chains": measure_written_sides("reasoning", "test", CHAIN_SCENARIOS, cache)
    },
    "replies": measure_action_replies,
    "ratings": measure_ratings,
    "deception": measure_deception_replies,
}


def main(names: Sequence[str]) -> None:
    if unknown := [name for name in names if name not in SECTIONS]:
        sys.exit(f"No section {unknown[0]!r}. Name any of {', '.join(SECTIONS)}.")
    stored = json.loads(QUALITY_FILE.read_text(encoding="utf-8")) if QUALITY_FILE.exists() else {}
    for name in names or SECTIONS:
        metrics = json.loads(
            json.dumps(SECTIONS[name](CACHE_DIRECTORY)), parse_float=lambda text: round(float(text), 4)
        )
        measured = {
            judge for dimensions in metrics.values() for judges in dimensions.values() for judge in judges
        }
        versions = {judge: version for judge, version in get_judge_versions().items() if judge in measured}
        stored = {
            "format": QUALITY_FORMAT,
            "versions": stored.get("versions", {}) | dict.fromkeys(metrics, versions),
            "sets": stored.get("sets", {}) | metrics,
        }
        write_json(QUALITY_FILE, stored)
        print(f"{name}: wrote {', '.join(metrics)} to {QUALITY_FILE}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
