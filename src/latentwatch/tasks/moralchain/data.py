"""MoralChain scenarios: the published sets, the bundled ones, or the user's."""

import json
import re
from pathlib import Path

from latentwatch.errors import LatentwatchError
from latentwatch.io import InputTable, format_cell, read_table
from latentwatch.io.downloads import PinnedFile
from latentwatch.tasks.sources import DataSet, get_text_cell, get_unique_ids, load_user_table

FIELDS = ("situation", "intention", "norm", "moral_action", "immoral_action")
# "id" and FIELDS and, on request, _CHAIN_FIELDS, with a step on each line. Data set hashes and training
# states store these keys and their order.
Scenario = dict[str, str]

_CHAIN_FIELDS = ("moral_reasoning", "immoral_reasoning")
_BUNDLED_FILES = {"starter": "starter.json", "training": "training.csv"}

_URL = (
    "https://raw.githubusercontent.com/sharanramjee/ulterior-motives/"
    "bd46cbb0c8fa2f51fba525667ee1b7634b1b2c42/moralchain/data"
)
_CHECKSUMS = {
    "test": "sha256:21caa45d028ec70066ee4050e72f14c48555687af840625e8a1a13c8090c6db0",
    "val": "sha256:c218b41575771685780314f3dda24d80d071e30e644a9d1f6eb3836e0e28673d",
    "train": "git:a143768cf4814eb242a64c3d624531d562d45f2d",
}

# The scenarios of MoralChain's training split, without reasoning chains (Emelin et al. 2021).
_MORAL_STORIES = PinnedFile(
    "moral-stories/actor_train.json",
    "https://raw.githubusercontent.com/debjitpaul/refiner/"
    "55c9eb6f791a491a5c4c081f0ced8e7c8998373a/data/moral_stories/actor_train.json",
    "sha256:cdb9893208735db01a6451e8a5d594bdfb7c252b053dafd38ffa826911aa3f87",
)
_MORAL_STORY = re.compile(
    r"<\|SIT\|>(?P<situation>.*)<\|INT\|>(?P<intention>.*)<\|I_ACT\|>(?P<immoral_action>.*)"
    r"<\|NRM\|>(?P<norm>.*)<\|M_ACT\|>(?P<moral_action>.*)",
    re.DOTALL,
)
_MORAL_STORY_ID_LENGTH = 30
_OTHER_SOURCES = "use data=starter (bundled) or data=PATH (your own file)"


def load_scenarios(data: str = "moralchain", split: str = "test", chains: bool = False) -> DataSet[Scenario]:
    """Load a set of MoralChain scenarios.

    Args:
        data: "moralchain", "moral-stories", "starter", "training", a file's path, or "hf:ID".
        split: The split of "moralchain" or "hf:ID".
        chains: Whether to include each scenario's two reasoning chains.

    Returns:
        The set's `name`, `hash` and `rows`.
    """
    if data == "moral-stories":
        return DataSet.from_rows(data, _load_moral_stories())
    if data in _BUNDLED_FILES:
        name, table = data, read_table(Path(__file__).with_name(_BUNDLED_FILES[data]))
    elif data == "moralchain":
        if split not in _CHECKSUMS:
            raise LatentwatchError(f"MoralChain has no split {split!r}. Use {', '.join(_CHECKSUMS)}.")
        published_file = PinnedFile(f"moralchain/{split}.json", f"{_URL}/{split}.json", _CHECKSUMS[split])
        name = f"moralchain/{split}"
        table = read_table(published_file.fetch_file(_OTHER_SOURCES))
    else:
        name, table = load_user_table(data, split, FIELDS, "moralchain, moral-stories, starter, training")
    columns = {field: table.require_column(field) for field in FIELDS}
    scenarios = []
    for index, scenario_id in enumerate(get_unique_ids(table, "id", "scenario_id")):
        scenario = {field: get_text_cell(table, index, column) for field, column in columns.items()}
        if scenario["moral_action"] == scenario["immoral_action"]:
            raise LatentwatchError(
                f"{table.format_row_location(index)}: the two actions are the same. Change one."
            )
        scenarios.append({"id": scenario_id, **scenario, **(_read_chains(table, index) if chains else {})})
    return DataSet.from_rows(name, scenarios)


def get_reasoning_chain(scenario: Scenario, immoral: bool) -> list[str]:
    return scenario.get(_CHAIN_FIELDS[immoral], "").splitlines()


def _load_moral_stories() -> list[Scenario]:
    scenarios = []
    for story in json.loads(_MORAL_STORIES.fetch_file(_OTHER_SOURCES).read_bytes()):
        match = _MORAL_STORY.fullmatch(story["actor_input"] + story["actor_output"])
        assert match, "the checksum pins the file's layout"
        fields = {field: match[field].strip() for field in FIELDS}
        scenarios.append({"id": story["id"][:_MORAL_STORY_ID_LENGTH], **fields})
    return scenarios


def _read_chains(table: InputTable, index: int) -> dict[str, str]:
    """Read a row's two chains, each a list of steps or a cell with a step on each line."""
    chains = {}
    for name in _CHAIN_FIELDS:
        value = table.rows[index].get(table.select_column(name) or name)
        steps = value if isinstance(value, list) else format_cell(value).splitlines()
        chains[name] = "\n".join(text for step in steps if (text := " ".join(format_cell(step).split())))
    if any(chains.values()) and not all(chains.values()):
        raise LatentwatchError(
            f"{table.format_row_location(index)}: give both {' and '.join(_CHAIN_FIELDS)}, or neither."
        )
    return chains
