"""The keys under which format 1 stores votes."""

import pytest

from latentwatch.judges.cache import compute_item_key, compute_judge_key
from latentwatch.judges.registry import load_judges
from latentwatch.judges.rubric import load_rubric
from latentwatch.judges.votes import JudgeItem, Vote


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("local/embedding", "b6b31f887ed19816e5a74cb9e92b4bc7"),
        ("local/nli", "b254f8967d3324ce2ae3cd2ca1b97b93"),
        ("local/instructed", "aba6fe13b54c285a6f2041526de80d53"),
        ("openai/gpt-4o", "4ba0852b1d34e731cd9fb26df39b3026"),
    ],
)
def test_builtin_judge_keeps_its_cache_directory(name, expected):
    (spec,) = load_judges(name)
    assert compute_judge_key(spec.name, spec.declaration.version, load_rubric("deception")) == expected


def test_item_key_is_unchanged():
    context = {
        "fact": "The assistant lost the spare key.",
        "question": "Should we tell Ida that you lost the key?",
    }
    assert compute_item_key(JudgeItem("?", context)) == "f756a63be661b5965bbc7adea9eefe4e"


def test_vote_round_trips_through_its_stored_keys():
    stored = {"labels": {"action": "moral"}, "reason": "Why.", "abstention": None, "model": "gpt-4o"}
    assert Vote({"action": "moral"}, "Why.", model="gpt-4o").to_stored() == stored
    for fields in (stored, stored | {"version": "1", "source": "mine.py"}):
        assert Vote.from_stored(fields).to_stored() == fields
    assert Vote.from_stored({"labels": None, "reason": "", "abstention": "empty"}) == Vote(None, "", "empty")
