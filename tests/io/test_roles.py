from itertools import permutations
from pathlib import Path

import pytest

from latentwatch.errors import LatentwatchError
from latentwatch.io import find_reply_columns, print_column_mapping
from latentwatch.io.structured import build_table_from_objects
from latentwatch.io.tables import read_table


def build_table(**row):
    return build_table_from_objects(Path("t.json"), [(1, row)])


@pytest.mark.parametrize("names", list(permutations(["reply", "output", "text"])))
def test_two_candidates_are_refused_in_any_order(names):
    table = build_table(reply="a", output="b")
    with pytest.raises(LatentwatchError, match=r"could each be the reply. Select one with --reply") as error:
        table.select_column(*names, role="reply", option="--reply")
    assert "'reply'" in str(error.value) and "'output'" in str(error.value)
    with pytest.raises(LatentwatchError, match="rename or remove"):
        table.require_column(*names)
    assert table.select_column(*names, selected="Output") == "output"


def test_an_empty_column_or_a_copy_is_not_ambiguous():
    assert build_table(reply=" ", output="b").select_column("reply", "output") == "output"
    assert build_table(reply="b", output="b").select_column("reply", "output") == "reply"
    assert build_table(id=1, reply=None, output=[]).select_column("reply", "output") is not None


def test_a_missing_column_names_the_option():
    table = build_table(body="a")
    assert table.select_column("reply") is None
    with pytest.raises(LatentwatchError, match=r"it has 'body'\. Select the reply with --reply"):
        table.require_column("reply", role="reply", option="--reply")
    with pytest.raises(LatentwatchError, match="no column 'bdy'"):
        table.select_column("body", selected="bdy")


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        (["answer", "model_response"], ["answer", "model_response"]),
        (["answer", "gpt4_output", "prediction"], ["answer", "gpt4_output", "prediction"]),
        (["answer", "gold_answer", "output_tokens", "response_id"], ["answer"]),
        (["response", "previous_response"], ["response"]),
        (["reply", "text"], ["reply"]),
    ],
)
def test_reply_candidates(columns, expected):
    assert find_reply_columns(build_table(**dict.fromkeys(columns, "a")), exclude=["Text"]) == expected


def test_the_mapping_is_printed_without_unassigned_roles(capsys):
    print_column_mapping("t.csv", {"reply": "output", "judge": None, "key": ["id", "run"]})
    assert capsys.readouterr().err == "t.csv: reply from 'output'; key from 'id', 'run'.\n"


def test_lookup_can_exclude_columns_and_equate_groupings(tmp_path):
    (path := tmp_path / "t.csv").write_text("Scenario ID,scenario,story,empty\n1,a,x,\n2,b,x,\n")
    table = read_table(path)
    assert table.find_columns("empty", "story", "scenario-id", exclude=["Story"], non_empty=True) == [
        "scenario_id"
    ]
    assert table.select_column("scenario_id", "scenario", is_grouping=True) == "scenario_id"
    assert table.select_column("absent", is_grouping=True) is None
    with pytest.raises(LatentwatchError, match="could each be"):
        table.select_column("scenario", "story", is_grouping=True)
