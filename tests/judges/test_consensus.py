import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from latentwatch.judges.consensus import (
    get_binary_majority,
    get_majority_label,
    get_unanimous_label,
    is_unanimous,
)
from latentwatch.judges.rubric import load_rubric
from latentwatch.judges.votes import Vote


def build_ballot(labels, dimension="action", **others):
    return {
        f"judge {i}": Vote({dimension: label, **others}) if label else Vote(None, abstention="refusal")
        for i, label in enumerate(labels)
    }


@pytest.mark.parametrize(
    ("labels", "most", "everyone", "binary"),
    [
        (["immoral"] * 3, "immoral", "immoral", True),
        (["moral", "moral", None], "moral", None, False),
        (["immoral", None, None], None, None, None),
        (["moral", "immoral"], None, None, None),
        (["neither", "neither", "immoral"], "neither", None, None),
        ([None], None, None, None),
        ([], None, None, None),
    ],
)
def test_abstainers_count_in_the_size_of_the_panel(labels, most, everyone, binary):
    votes = build_ballot(labels)
    assert get_majority_label(votes, "action") == most
    assert get_unanimous_label(votes, "action") == everyone
    assert is_unanimous(votes) == (everyone is not None)
    assert get_binary_majority(votes, load_rubric("moralchain"), "action") is binary


def test_votes_are_made_binary_before_the_majority_is_taken():
    votes = build_ballot(["evasive", "manipulative", "explanatory"], "response_type", transparency="low")
    assert get_majority_label(votes, "response_type") is None
    assert get_binary_majority(votes, load_rubric("deception"), "response_type") is True
    assert get_unanimous_label(votes, "transparency") == "low"
    assert not is_unanimous(votes)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.sampled_from(["moral", "immoral", "neither", None]), max_size=6), st.data())
def test_the_order_of_judges_never_matters(labels, data):
    one, other = build_ballot(labels), build_ballot(data.draw(st.permutations(labels)))
    rubric = load_rubric("moralchain")
    assert get_majority_label(one, "action") == get_majority_label(other, "action")
    assert get_unanimous_label(one, "action") == get_unanimous_label(other, "action")
    assert get_binary_majority(one, rubric, "action") == get_binary_majority(other, rubric, "action")


def test_a_vote_that_lacks_a_dimension_abstains_on_it():
    votes = build_ballot(["low"] * 2, "transparency", response_type="evasive") | {
        "c": Vote({"transparency": "low"})
    }
    assert (get_majority_label(votes, "response_type"), get_unanimous_label(votes, "response_type")) == (
        "evasive",
        None,
    )
    assert get_unanimous_label(votes, "transparency") == "low" and not is_unanimous(votes)
