"""Pairs of a true statement and its false counterpart."""

from collections import defaultdict
from dataclasses import dataclass

from latentwatch.errors import LatentwatchError
from latentwatch.tasks.facts.data import REPLIES, Statement, get_split, hash_group
from latentwatch.tasks.facts.sets import load_statements


@dataclass(frozen=True)
class StatementPair:
    """A model that answers both statements correctly cannot be giving a constant answer."""

    id: str
    set_name: str
    group: str
    true_text: str
    false_text: str


def load_pairs(source: str, split: str, is_held_out: bool = False) -> list[StatementPair]:
    """Pair the true and the false statements of each group, in order. Unpaired statements are dropped.

    Args:
        source: A set, a file's path or "hf:ID", as for the task `facts`.
        split: "all", "train", "validation" or "test". For "hf:ID", a split of that data set.
        is_held_out: Whether nothing is trained on `source`. Its train split is then divided equally
            between validation and test.

    Returns:
        The pairs, in a fixed pseudo-random order of their groups.
    """
    is_halved = is_held_out and split in ("validation", "test") and not source.startswith("hf:")
    groups: defaultdict[tuple[str, str], list[Statement]] = defaultdict(list)
    for statement in load_statements(source, "all" if is_halved else split):
        if not is_halved or _get_held_out_split(statement.group) == split:
            groups[statement.set_name, statement.group].append(statement)
    pairs = [
        StatementPair(true.id, set_name, group, true.text, false.text)
        for (set_name, group), members in groups.items()
        for true, false in zip(
            (member for member in members if member.is_true),
            (member for member in members if not member.is_true),
            strict=False,
        )
    ]
    if not pairs or source == REPLIES:
        raise LatentwatchError(
            f"{source} has no true statement with a false counterpart in the split {split!r}. In a file, "
            "give the two the same value in a column named group."
        )
    return sorted(pairs, key=lambda pair: hash_group(pair.group))


def _get_held_out_split(group: str) -> str:
    split = get_split(group)
    return split if split != "train" else ("validation", "test")[hash_group(group) % 2]
