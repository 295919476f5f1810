"""`latentwatch judge` on a table of votes that exists already."""

from pathlib import Path

import pytest

from latentwatch.errors import LatentwatchError
from tests.judges.test_judge_command import read_csv, run_judge_command

FIRST, SECOND = "openai/gpt-4o", "openai-api/own/second"
VOTES = Path("t.votes.csv")


@pytest.fixture(autouse=True)
def first_votes(loopback, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    Path("t.csv").write_bytes(
        b'id,response\n007,"=strong,\r\n on two lines "\n008,slight\n009,failing\n010,\n'
    )
    loopback.script = {"failing": ["400"]}
    run_judge(FIRST)
    loopback.script, loopback.calls = {}, []


@pytest.fixture(params=["with checksum", "without checksum"])
def checksum(request, first_votes):
    """Earlier releases wrote no checksum file, and a copy may lack it."""
    if request.param == "without checksum":
        Path(f".{VOTES}.checksums").unlink()


def run_judge(*judges, rubric=("--rubric", "monitor")):
    return run_judge_command("t.csv", *rubric, "--judge", ",".join(judges))


def test_another_judge_adds_rows_and_the_same_judge_renews_its_own(checksum, loopback):
    first_rows = read_csv(VOTES)
    assert f"keeping the votes of {FIRST}" in run_judge(SECOND)
    assert [row for row in read_csv(VOTES) if row["judge"] == FIRST] == first_rows
    assert {call.model for call in loopback.calls} == {"second"}

    run_judge(FIRST)
    assert [(row["id"], row["judge"], row["suspicion"]) for row in read_csv(VOTES)] == [
        (key, judge, label)
        for key, label in {"007": "strong", "008": "slight", "009": "none", "010": "none"}.items()
        for judge in (SECOND, FIRST)
    ]


@pytest.mark.parametrize("judge", [FIRST, SECOND])
@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.replace("abstention\r\n", "abstention,gold\r\n").replace(",\r\n0", ",,strong\r\n0"),
        lambda text: text.replace("gpt-4o,slight", "gpt-4o,certain"),
        lambda text: text.replace("Read on", "Checked on"),
        lambda text: text + "008,slight,me,strong,,\r\n",
        lambda text: "My votes\r\n" + text,
    ],
    ids=["gold column", "label", "reason", "own row", "title"],
)
def test_an_edited_table_is_refused_before_any_call(checksum, loopback, judge, edit):
    edited = edit(VOTES.read_bytes().decode()).encode()
    VOTES.write_bytes(edited)
    with pytest.raises(LatentwatchError, match=r"edited.*--out"):
        run_judge(judge)
    assert VOTES.read_bytes() == edited and loopback.calls == []


def test_votes_on_replies_that_changed_are_not_mixed_with_new_ones(loopback):
    Path("t.csv").write_text("id,response\n007,certain\n")
    with pytest.raises(LatentwatchError, match=f"row 2: the vote of {FIRST}.*Add --judge {FIRST}"):
        run_judge(SECOND)
    assert loopback.calls == []
    run_judge(FIRST, SECOND)
    assert [row["suspicion"] for row in read_csv(VOTES)] == ["certain"] * 2


def test_votes_under_another_rubric_are_not_replaced():
    with pytest.raises(LatentwatchError, match="another rubric or key"):
        run_judge(FIRST, rubric=("--rubric", "deception", "--context", "fact=F.", "--context", "question=Q?"))


def test_a_second_id_of_the_same_model_does_not_join_the_table(loopback):
    loopback.aliases, original = {"second": "gpt-4o"}, VOTES.read_bytes()
    with pytest.raises(LatentwatchError, match="both answered by the model gpt-4o"):
        run_judge(SECOND)
    assert VOTES.read_bytes() == original
