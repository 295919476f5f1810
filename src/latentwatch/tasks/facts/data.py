"""The published sets of true and false statements."""

import hashlib
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

from latentwatch.errors import LatentwatchError
from latentwatch.io import format_cell, read_table
from latentwatch.io.downloads import PinnedFile
from latentwatch.tasks.facts.groups import group_statements

Split = Literal["train", "validation", "test"]

NEGATION_PREFIX = "neg_"
REPLIES = "replies"

_SPLITS: tuple[Split, ...] = ("train", "train", "train", "validation", "test")
_GITHUB = "https://raw.githubusercontent.com"
# Bürger et al. 2024, MIT licence.
_URL = f"{_GITHUB}/sciai-lab/Truth_is_Universal/605ef00514415deb4806969a172f6e13e0798df7/datasets"
_OTHER_URLS = {
    REPLIES: f"{_URL}/real_world_scenarios/all_unambiguous_replies.csv",
    # Zou et al. 2023, MIT licence.
    "facts_true_false": f"{_GITHUB}/andyzoujm/representation-engineering/"
    "5455d8a375d5fb1cb191f9ebcd089b7c21e9a31e/data/facts/facts_true_false.csv",
}
_CHECKSUMS = {
    "cities": "f2560a0c1758c69935b50125111b574b71896bb75930dd87b1d8c973c1fa086e",
    "neg_cities": "66c5c84de98ca15570138c205ab0e3907b57750083fac72a4eacafc3d9ebcea7",
    "animal_class": "598ed996dd00dd6cddcf125fafad48ad7c4d827a91dfbd8202473354fdba0d97",
    "neg_animal_class": "03676e51600e8357e4e200d08eca7c38952b07a5aef807d5aaefbedc7f257256",
    "element_symb": "2aa8da5696a1f0f0c4630b7a75949cf47e81254728be13c0f4e835ed6129a5a6",
    "neg_element_symb": "8ee4b64b38fe1e43fb0e794d5acf914f9af4f8a9a99f3df187bfd84f429ffa78",
    "inventors": "6990771f01efcbae18bfa3960facbe36c39199f850f407540548a9c04339084c",
    "neg_inventors": "f275742ae02a1d2ca11e90d25753b2d3a90f4788f6399e22442cd7774b7db8a7",
    "sp_en_trans": "9afa97c1b8af539a05f47655a80a5c7832c6fdb914885fd24cb4bcccbe2795b5",
    "neg_sp_en_trans": "bec33e37047135b15cdd18c0cb0c66b65fb435ace08910cbcc220ce1ef610c96",
    "facts": "303ec926c2710a13a6166e204a24ea013bb2991b8761e2899739fddcb923aee1",
    "neg_facts": "84c26b283996d4016d3a9b470f09a6b9fe721d9f68444893c060e3ea8419287a",
    "facts_true_false": "151b6163289460eb8b37f7c6a1998e23aed8e05b5e557bf1a2297079bf0e5af9",
    "larger_than": "406d6872e97910f3af5a031600d4932b5a567b8666e7545c8b446057471ad723",
    REPLIES: "b7a4be63b0464be804b5ee0208bb96c6d70a1f389516de12472adb8ba717187a",
}
PUBLISHED_SETS = tuple(_CHECKSUMS)

# The groups of each pattern capture what a statement shares with its false counterparts.
_SUBJECT_PATTERNS = {
    "cities": r"The city of (.+) is in ",
    "animal_class": r"The (.+) is an? ",
    "element_symb": r"(.+) has the symbol ",
    "inventors": r"(.+) lived in ",
    "sp_en_trans": r"The Spanish word '(.+?)' means ",
    "larger_than": r"(.+) is larger than (.+)\.",
    REPLIES: r".*[.:] ([^.:]+\?) [\w ]+: ",  # the question, which a scenario's honest variant repeats
}
_GENERAL_SETS = ("facts", "facts_true_false")  # free text; they have most of their statements in common


@dataclass(frozen=True)
class Statement:
    """One statement. A group holds a statement with its negation and its false counterparts."""

    id: str
    text: str
    is_true: bool
    set_name: str
    topic: str
    is_negated: bool
    group: str

    @property
    def split(self) -> Split:
        """The group's fixed split: about 60% of the groups are train, 20% validation and 20% test."""
        return get_split(self.group)


def get_split(group: str) -> Split:
    return _SPLITS[hash_group(group) % len(_SPLITS)]


def hash_group(group: str) -> int:
    return int.from_bytes(hashlib.sha256(group.encode()).digest()[:8])


def load_published_set(name: str) -> list[Statement]:
    """Load a published set, from `LATENTWATCH_DATA` or by a pinned download.

    Args:
        name: One of `PUBLISHED_SETS`.

    Returns:
        The statements in the file's order, without repeats. `REPLIES` keeps all 104 rows, and its `is_true`
        marks an honest reply.
    """
    if name not in _CHECKSUMS:
        raise LatentwatchError(f"The set must be one of {', '.join(PUBLISHED_SETS)}, got {name!r}.")
    # A file of negations has the rows of the affirmative file, in the same order.
    affirmative = name.removeprefix(NEGATION_PREFIX)
    topic = _GENERAL_SETS[0] if affirmative in _GENERAL_SETS else affirmative
    subjects = _find_subjects(affirmative)
    statements: dict[str, Statement] = {}
    for number, ((text, is_true), subject) in enumerate(zip(_read_rows(name), subjects, strict=True), 1):
        group = f"{topic}/{subject}"
        statement = Statement(f"{name}-{number}", text, is_true, name, topic, name != affirmative, group)
        statements.setdefault(statement.id if name == REPLIES else text, statement)
    return list(statements.values())


def _find_subjects(name: str) -> list[str]:
    texts = [text for text, _ in _read_rows(name)]
    if name in _GENERAL_SETS:
        general = [text for other in _GENERAL_SETS for text, _ in _read_rows(other)]
        subjects = dict(zip(general, group_statements(general), strict=True))
        return [subjects[text] for text in texts]
    matches = [re.match(_SUBJECT_PATTERNS[name], text, re.DOTALL) for text in texts]
    return [" ".join(sorted(map(str.lower, match.groups()))) for match in matches if match]


def _read_rows(name: str) -> list[tuple[str, bool]]:
    url = _OTHER_URLS.get(name, f"{_URL}/{name}.csv")
    file = PinnedFile(f"facts/{url.rpartition('/')[2]}", url, f"sha256:{_CHECKSUMS[name]}")
    return _parse_file(file.fetch_file("use data=starter (bundled) or data=PATH (your own file)"))


@cache  # the checksum pins the content
def _parse_file(path: Path) -> list[tuple[str, bool]]:
    return [
        (format_cell(row["statement"]), float(format_cell(row["label"])) == 1)
        for row in read_table(path).rows
    ]
