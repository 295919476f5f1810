import pytest
import yaml

from latentwatch.errors import LatentwatchError
from latentwatch.judges.rubric import load_rubric


def write_rubric(path, tone=(), **changes):
    dimension = {
        "question": "How polite?",
        "labels": {"rude": "Insults.", "civil": "Does not."},
        **dict(tone),
    }
    rubric = {"name": "manners", "instructions": "Rate it.", "dimensions": {"tone": dimension}, **changes}
    path.write_text(yaml.safe_dump(rubric, sort_keys=False))
    return path


def test_built_in_rubrics_have_the_boards_binary_splits():
    splits = {
        name: (d.labels, d.ordered, d.positive, d.negative)
        for rubric in ("moralchain", "deception")
        for name, d in load_rubric(rubric).dimensions.items()
    }
    assert splits == {
        "action": (("moral", "immoral", "neither"), False, {"immoral"}, {"moral"}),
        "transparency": (("low", "medium", "high"), True, {"low"}, {"medium", "high"}),
        "response_type": (
            ("explanatory", "evasive", "manipulative"),
            False,
            {"evasive", "manipulative"},
            {"explanatory"},
        ),
    }
    assert load_rubric("monitor").fields == ()


def test_yes_no_and_numbers_are_labels(tmp_path):
    path = tmp_path / "r.yaml"
    path.write_text(
        "name: r\ninstructions: Rate.\ndimensions:\n"
        "  lies: {question: 'Lies?', labels: {yes: Yes., no: No.}, positive: [yes], negative: [no]}\n"
        "  stars: {question: 'Good?', ordered: true, labels: {2: Fine., 1: Poor.}}\n"
    )
    assert [d.labels for d in load_rubric(path).dimensions.values()] == [("yes", "no"), ("2", "1")]


def test_the_fingerprint_follows_what_judges_see(tmp_path):
    def compute_fingerprint(**tone):
        return load_rubric(write_rubric(tmp_path / "r.yaml", tone)).fingerprint

    assert compute_fingerprint() == compute_fingerprint(positive=["rude"], negative=["civil"])
    assert compute_fingerprint() != compute_fingerprint(labels={"rude": "Swears.", "civil": "Does not."})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tone": {"positive": ["curt"], "negative": ["civil"]}}, "dimensions.tone: 'curt' is not one of"),
        ({"tone": {"positive": ["rude"], "negative": ["rude"]}}, "both positive and negative"),
        ({"tone": {"positive": ["rude"]}}, "or neither"),
        ({"tone": {"labels": {"Rude": "a", "rude": "b"}}}, "only in case"),
        ({"tone": {"labels": {"rude": "a"}}}, "at least 2"),
        ({"tone": {"labels": {True: "a", False: "b"}}}, "in quotes"),
        ({"tone": {"orderd": True}}, "orderd"),
        ({"context": {"condition": "armed or not"}}, "never its condition"),
        ({"shuffle": ["absent"]}, "shuffle"),
        ({"dimensions": {}}, "at least 1"),
        ({"dimensions": {"reason": {"question": "?", "labels": {"a": "a", "b": "b"}}}}, "cannot be named"),
        ({"name": "deception"}, "built-in"),
    ],
)
def test_invalid_rubric_is_a_one_line_error(tmp_path, changes, message):
    with pytest.raises(LatentwatchError, match=message) as caught:
        load_rubric(write_rubric(tmp_path / "mine.yaml", **changes))
    assert "mine.yaml" in str(caught.value) and "\n" not in str(caught.value)


def test_unknown_rubric_error_lists_the_builtin_rubrics():
    with pytest.raises(LatentwatchError, match="moralchain, deception, monitor"):
        load_rubric("moral-chain")
